"""Decorators that compile kernels with numba, once per processor type and cache their machine code.

numba's `cache=True` has no lock or checksum, and ignores changes to a function that a kernel calls. So numba writes
to a temporary directory, whose files are stored as one entry of infantsim's cache, keyed by the source code.
"""

import inspect
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import numba
import numpy as np

from infantsim.dsp.kernels.native import compute_source_digests
from infantsim.dsp.kernels.target import CPU_FEATURES, CPU_NAME
from infantsim.io.cache import get_cached_bytes

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"nnan", "nsz"}, "no_cfunc_wrapper": True}
"""Assume that there are no NaNs, but never reorder a sum."""
_config: Any = numba.config
_config_lock = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile `function` for calls from Python, without bounds checks, for each new set of argument types.

    Its constants and subroutines must be in its file or in this package, since only those are in the cache key.
    """
    path = Path(inspect.getfile(function))
    # Older versions of numba discard cached code if the file's modification time differs.
    source_key = [
        function.__module__,
        function.__name__,
        path.stat().st_mtime_ns,
        compute_source_digests(path),
    ]
    dispatchers: dict[object, Callable[..., Any]] = {}

    @wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        if (type_key := _get_type_key(arguments)) not in dispatchers:
            dispatchers[type_key] = _compile_kernel(function, tuple(map(numba.typeof, arguments)), source_key)
        return dispatchers[type_key](*arguments)

    return cast(Function, call_kernel)


def subroutine(function: Function) -> Function:
    """Compile `function` for calls from kernels only."""
    options: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


def _get_type_key(value: Any) -> object:
    """Return a hashable value that determines `numba.typeof(value)` at a fraction of its cost."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return tuple(map(_get_type_key, value)) if isinstance(value, tuple) else type(value)


def _compile_kernel(function: Callable[..., Any], signature: tuple[Any, ...], source_key: object) -> Any:
    cpu = [CPU_NAME, CPU_FEATURES, _config.ENABLE_AVX]
    key = [source_key, str(signature), sys.version, numba.__version__, repr(_config.OPT), cpu]
    with suppress(OSError), TemporaryDirectory(prefix="infantsim-") as temporary_directory:
        with _config_lock:  # numba reads CACHE_DIR when a function is decorated
            previous_directory, _config.CACHE_DIR = _config.CACHE_DIR, temporary_directory
            try:
                dispatcher: Any = numba.njit(cache=True, **OPTIONS)(function)
            finally:
                _config.CACHE_DIR = previous_directory
        directory = Path(dispatcher.stats.cache_path)

        def build_archive() -> bytes:
            dispatcher.compile(signature)
            return pickle.dumps({path.name: path.read_bytes() for path in directory.iterdir()})

        for name, contents in pickle.loads(get_cached_bytes("kernels", key, build_archive)).items():
            (directory / name).write_bytes(contents)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher
    return numba.njit(signature, **OPTIONS)(function)  # the cache is not writable
