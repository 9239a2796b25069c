"""Makes a simulation's results independent of its process, and restores that process's global state afterwards."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from infantsim.seeds import derive_seed


@contextmanager
def use_deterministic_math() -> Iterator[None]:
    """Use torch's defaults and one thread in torch and every BLAS: summation order depends on the thread count."""
    import_module("scipy.linalg")  # its bundled BLAS can be limited only after it is loaded
    with preserve_torch_settings(), threadpool_limits(1), torch.enable_grad():
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def preserve_torch_settings() -> Iterator[None]:
    """Restore torch's thread count, default dtype and gradient mode on exit."""
    thread_count, dtype = torch.get_num_threads(), torch.get_default_dtype()
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        torch.set_num_threads(thread_count)
        torch.set_default_dtype(dtype)


class ScopedGlobalRng:
    """A seeded stream for the global generators of Python, NumPy and torch, which a user's learner may use.

    Each `with` block continues the stream of the previous block, and restores the outer state on exit. The CUDA
    generator is included if `device` is a GPU, which initializes CUDA, or if CUDA is already initialized.
    """

    def __init__(self, *seed_labels: int | str, device: str) -> None:
        self._seed = derive_seed(*seed_labels, "global") % 2**32
        self._inner_states: tuple[Any, ...] | None = None
        self._has_cuda = is_cuda_device(device) or torch.cuda.is_initialized()  # type: ignore[no-untyped-call]

    def __enter__(self) -> None:
        self._outer_states = self._get_states()
        if self._inner_states is not None:
            _set_rng_states(*self._inner_states)
            return
        random.seed(self._seed)
        np.random.seed(self._seed)  # noqa: NPY002
        torch.default_generator.manual_seed(self._seed)
        if self._has_cuda:
            torch.cuda.manual_seed(self._seed)

    def __exit__(self, *error: object) -> None:
        self._inner_states = self._get_states()
        _set_rng_states(*self._outer_states)

    def _get_states(self) -> tuple[Any, ...]:
        cuda_state = torch.cuda.get_rng_state() if self._has_cuda else None
        return random.getstate(), np.random.get_state(), torch.get_rng_state(), cuda_state  # noqa: NPY002


def is_cuda_device(device: str) -> bool:
    """Return whether `device` is a GPU that torch can use. A Ray node may declare GPUs that it does not have."""
    return device != "cpu" and torch.cuda.is_available()


def _set_rng_states(
    python_state: Any, numpy_state: Any, torch_state: torch.Tensor, cuda_state: torch.Tensor | None
) -> None:
    random.setstate(python_state)
    np.random.set_state(numpy_state)  # noqa: NPY002
    torch.set_rng_state(torch_state)
    if cuda_state is not None:
        torch.cuda.set_rng_state(cuda_state)
