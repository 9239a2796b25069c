"""Compiles generated kernels with llvmlite, caches their object code, and calls them through ctypes."""

# mypy: allow-untyped-calls

import ctypes
import inspect
import math
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike, NDArray

from infantsim.dsp.kernels.codegen import Pointer, Value, emit_function, get_llvm_type
from infantsim.dsp.kernels.target import CPU_FEATURES, CPU_NAME
from infantsim.io.atomic import compute_file_digest
from infantsim.io.cache import get_cached_bytes

CACHE_LINE_BYTES = 64
_SYMBOL = "kernel"
_DATA_POINTER_OFFSET = object.__basicsize__
"""In NumPy's C ABI (`PyArray_DATA`), the data pointer follows the object header. `ndarray.ctypes` is far slower."""
_compile_lock = threading.Lock()


def native_kernel(emit_body: Callable[..., None]) -> Callable[..., None]:
    """Compile `emit_body` for each new set of argument types. Calls release the GIL and check no bounds.

    A positional argument is a C-contiguous array, received as a `Pointer`, or an int or float, received as a 64-bit
    `Value`. Keyword arguments are compile-time constants. Everything else that `emit_body` reads must be in its file
    or in this package, since only those are in the cache key.
    """
    functions: dict[object, Any] = {}

    @wraps(emit_body)
    def call_kernel(*arguments: Any, **constants: Hashable) -> None:
        types = [(a.dtype, a.flags.c_contiguous) if isinstance(a, np.ndarray) else type(a) for a in arguments]
        key = (*types, *constants.items())
        if (function := functions.get(key)) is None:
            with _compile_lock:
                function = functions[key] = functions.get(key) or _load_kernel(
                    emit_body, arguments, constants
                )
        function(*arguments)

    return call_kernel


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an uninitialized array in which no vector straddles two cache lines."""
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(
        shape, dtype, buffer, -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % CACHE_LINE_BYTES
    )


@cache
def compute_source_digests(path: Path) -> list[str]:
    """Return the digests of `path` and of this package's files."""
    return [compute_file_digest(source) for source in (path, *sorted(Path(__file__).parent.glob("*.py")))]


def _describe_argument(argument: Any) -> tuple[Any, np.dtype[Any]]:
    """Return the ctypes type and the element type of a kernel argument."""
    if not isinstance(argument, np.ndarray):
        is_float = isinstance(argument, float | np.floating)
        return (ctypes.c_double, np.dtype(np.float64)) if is_float else (ctypes.c_int64, np.dtype(np.int64))
    dtype = argument.dtype
    if not (argument.flags.c_contiguous and dtype.isnative and (dtype.kind == "i" or dtype.char in "fd")):
        raise TypeError(
            f"A kernel needs C-contiguous signed integers, float32 or float64; got dtype={dtype}, "
            f"strides={argument.strides}."
        )
    return ctypes.py_object, dtype


def _load_kernel(
    emit_body: Callable[..., None], arguments: tuple[Any, ...], constants: dict[str, Any]
) -> Any:
    signature = list(map(_describe_argument, arguments))
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    machine = llvm.Target.from_triple(triple).create_target_machine(CPU_NAME, CPU_FEATURES, jit=True)
    source_key = [emit_body.__name__, compute_source_digests(Path(inspect.getfile(emit_body)))]
    target_key = [llvmlite.__version__, triple, CPU_NAME, CPU_FEATURES, _DATA_POINTER_OFFSET]

    def build_object_code() -> bytes:
        module = llvm.parse_assembly(str(_build_module(emit_body, signature, constants)))
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.slp_vectorization = False
        pass_builder = llvm.create_pass_builder(machine, options)
        pass_builder.getModulePassManager().run(module, pass_builder)
        return bytes(machine.emit_object(module))

    object_code = None
    with suppress(OSError):  # the cache is not writable
        key = [source_key, repr(signature), repr(constants), target_key]
        object_code = get_cached_bytes("kernels", key, build_object_code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code or build_object_code()))
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(None, *(c_type for c_type, _ in signature))(
        engine.get_function_address(_SYMBOL)
    )
    function.engine = engine  # owns the machine code
    return function


def _build_module(
    emit_body: Callable[..., None], signature: list[tuple[Any, np.dtype[Any]]], constants: dict[str, Any]
) -> Any:
    module, object_type = ir.Module(), ir.IntType(8).as_pointer()
    types = [
        object_type if c_type is ctypes.py_object else get_llvm_type(dtype) for c_type, dtype in signature
    ]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), _SYMBOL)

    def unpack_argument(builder: Any, node: Any, dtype: np.dtype[Any]) -> Pointer | Value:
        if node.type is not object_type:
            return Value(node, dtype)
        field = builder.gep(node, [ir.IntType(64)(_DATA_POINTER_OFFSET)])
        return Pointer(
            builder.load(builder.bitcast(field, get_llvm_type(dtype).as_pointer().as_pointer())), dtype
        )

    def emit_kernel(builder: Any) -> None:
        nodes = zip(function.args, signature, strict=True)
        emit_body(*[unpack_argument(builder, node, dtype) for node, (_, dtype) in nodes], **constants)

    emit_function(function, emit_kernel)
    return module
