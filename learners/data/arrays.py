"""Operations that accept NumPy arrays and tensors alike, so that spans can stay on a device."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy array or a tensor. torch is imported only for tensors, since `cm` and NumPy learners do not need it."""


def concatenate_arrays(arrays: Sequence[Array]) -> Array:
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays)
    import torch

    return torch.cat(list(arrays))


def split_array(array: Array, lengths: Sequence[int]) -> list[Array]:
    """Split along the first axis into copies, so that no part keeps the whole array alive."""
    if not lengths:
        return []
    if isinstance(array, np.ndarray):
        return [part.copy() for part in np.split(array, np.cumsum(lengths[:-1], dtype=int))]
    import torch

    return list(torch.ops.aten.split_with_sizes_copy(array, lengths))


def cast_array(array: Array, dtype_name: str) -> Array:
    if isinstance(array, np.ndarray):
        return array.astype(dtype_name)
    import torch

    return array.to(getattr(torch, dtype_name))


def to_numpy(array: Array) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else np.asarray(array.cpu().numpy())
