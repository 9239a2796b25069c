"""Array types and label grouping."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Frames = NDArray[np.floating[Any]]
Key = TypeVar("Key", bound=Hashable)


def encode_labels(labels: ArrayLike) -> Indices:
    """Replace every label by its rank among the distinct labels, preserving the shape."""
    return np.unique(np.ravel(labels), return_inverse=True)[1].reshape(np.shape(labels))


def group_indices(labels: Iterable[Key]) -> dict[Key, list[int]]:
    """Return the indices of every distinct label, in order of first occurrence."""
    indices = defaultdict(list)
    for index, label in enumerate(labels):
        indices[label].append(index)
    return indices
