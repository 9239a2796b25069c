"""Symbolic values and control flow for generating LLVM IR.

A kernel's Python body runs once, at compile time. Operations on `Value` and `Pointer` emit instructions, and
`emit_loop` and `emit_if` emit branches. Python's own loops and conditions are therefore unrolled or resolved.
"""

# mypy: allow-untyped-calls

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from infantsim.dsp.kernels.target import VECTOR_BYTES

Operand: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_ALLOW_FMA = ["contract"]
_builder: ContextVar[Any] = ContextVar("builder")


def get_llvm_type(dtype: DTypeLike, lanes: int = 1) -> Any:
    """Return the scalar or vector type for a signed integer, float32 or float64 `dtype`."""
    size = np.dtype(dtype).itemsize
    scalar = (
        ir.IntType(8 * size) if np.dtype(dtype).kind == "i" else {4: ir.FloatType, 8: ir.DoubleType}[size]()
    )
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def _define_arithmetic(integer_opcode: str, float_opcode: str) -> Callable[["Value", Operand], "Value"]:
    def emit_arithmetic(left: "Value", right: Operand) -> "Value":
        a, b = _match_operands(left, right)
        if a.dtype.kind == "f":
            return Value(getattr(_builder.get(), float_opcode)(a.node, b.node, flags=_ALLOW_FMA), a.dtype)
        return Value(getattr(_builder.get(), integer_opcode)(a.node, b.node), a.dtype)

    return emit_arithmetic


def _define_comparison(operator: str) -> Callable[["Value", Operand], "Value"]:
    def emit_comparison(left: "Value", right: Operand) -> "Value":
        (a, b), builder = _match_operands(left, right), _builder.get()
        compare = builder.fcmp_ordered if a.dtype.kind == "f" else builder.icmp_signed
        return Value(compare(operator, a.node, b.node), bool)

    return emit_comparison


class Value:
    """An immutable scalar or vector. Operands share a dtype; scalars and Python numbers are broadcast."""

    def __init__(self, node: Any, dtype: DTypeLike) -> None:
        self.node, self.dtype = node, np.dtype(dtype)
        self.lanes: int = getattr(node.type, "count", 1)

    __add__, __mul__ = _define_arithmetic("add", "fadd"), _define_arithmetic("mul", "fmul")
    __radd__, __rmul__ = __add__, __mul__
    __sub__, __truediv__ = _define_arithmetic("sub", "fsub"), _define_arithmetic("", "fdiv")
    __floordiv__, __rshift__ = _define_arithmetic("sdiv", ""), _define_arithmetic("ashr", "")
    __and__, __xor__ = _define_arithmetic("and_", ""), _define_arithmetic("xor", "")
    __lt__, __le__, __gt__, __ge__, equals, differs_from = map(
        _define_comparison, ("<", "<=", ">", ">=", "==", "!=")
    )

    def __rsub__(self, other: float) -> "Value":
        return make_constant(other, self.dtype) - self

    def __neg__(self) -> "Value":
        return Value(_builder.get().fneg(self.node), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("A Value is unknown at compile time. Use emit_if or select_value.")

    def __getitem__(self, lane: int) -> "Value":
        return Value(_builder.get().extract_element(self.node, _INT32(lane)), self.dtype)

    def convert_to(self, dtype: DTypeLike) -> "Value":
        """Convert a comparison result to an integer, or any other value to a float."""
        builder, target = _builder.get(), np.dtype(dtype)
        resize = builder.fpext if target.itemsize > self.dtype.itemsize else builder.fptrunc
        convert = {"b": builder.zext, "i": builder.sitofp, "f": resize}[self.dtype.kind]
        return Value(convert(self.node, get_llvm_type(target, self.lanes)), target)

    def reinterpret_as(self, dtype: DTypeLike) -> "Value":
        return Value(_builder.get().bitcast(self.node, get_llvm_type(dtype, self.lanes)), dtype)

    def as_pointer(self, dtype: DTypeLike) -> "Pointer":
        """Treat an integer as the address of an array."""
        return Pointer(_builder.get().inttoptr(self.node, get_llvm_type(dtype).as_pointer()), dtype)

    def broadcast_to(self, lanes: int) -> "Value":
        if self.lanes == lanes:
            return self
        vector = stack_scalars([self, self])
        return shuffle_lanes(vector, vector, [0] * lanes)

    def apply_intrinsic(self, name: str) -> "Value":
        """Apply an element-wise LLVM intrinsic, such as "sqrt" or "fabs"."""
        builder, value_type = _builder.get(), self.node.type
        name = f"llvm.{name}.{f'v{self.lanes}' if self.lanes > 1 else ''}f{8 * self.dtype.itemsize}"
        function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(value_type, [value_type]))
        return Value(builder.call(function, [self.node]), self.dtype)


class Pointer:
    """The address of an array element. Indexing loads or stores, without bounds checks."""

    def __init__(self, node: Any, dtype: DTypeLike) -> None:
        self.node, self.dtype = node, np.dtype(dtype)
        self.lanes = VECTOR_BYTES // self.dtype.itemsize
        """Elements per SIMD register."""

    def __add__(self, offset: Index) -> "Pointer":
        return Pointer(_builder.get().gep(self.node, [_to_index(offset).node], inbounds=True), self.dtype)

    def __getitem__(self, index: Index) -> Value:
        return self.load_vector(index, 1)

    def __setitem__(self, index: Index, value: Value) -> None:
        _builder.get().store(value.node, self._get_address(index, value.lanes), align=self.dtype.itemsize)

    def load_vector(self, index: Index, lanes: int | None = None) -> Value:
        address = self._get_address(index, lanes or self.lanes)
        return Value(_builder.get().load(address, align=self.dtype.itemsize), self.dtype)

    def _get_address(self, index: Index, lanes: int) -> Any:
        return _builder.get().bitcast((self + index).node, get_llvm_type(self.dtype, lanes).as_pointer())


class Variable:
    """A mutable value, for state that crosses loop iterations or branches. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        with _builder.get().goto_entry_block():
            self._address, self._dtype = _builder.get().alloca(initial.node.type), initial.dtype
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(_builder.get().load(self._address), self._dtype)

    @value.setter
    def value(self, value: Value) -> None:
        _builder.get().store(value.node, self._address)


def make_constant(number: float | Sequence[int], dtype: DTypeLike, lanes: int = 1) -> Value:
    """Return `number` in every lane, or one number per lane."""
    numbers = np.broadcast_to(np.asarray(number, dtype), lanes).tolist()
    return Value(get_llvm_type(dtype, lanes)(numbers if lanes > 1 else numbers[0]), dtype)


def stack_scalars(scalars: Sequence[Value]) -> Value:
    vector = get_llvm_type(scalars[0].dtype, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = _builder.get().insert_element(vector, scalar.node, _INT32(lane))
    return Value(vector, scalars[0].dtype)


def shuffle_lanes(first: Value, second: Value, indices: Sequence[int]) -> Value:
    """Select lanes from the concatenation of `first` and `second`."""
    mask = make_constant(indices, np.int32, len(indices))
    return Value(_builder.get().shuffle_vector(first.node, second.node, mask.node), first.dtype)


def select_value(condition: Value, if_true: Value, if_false: Operand) -> Value:
    a, b = _match_operands(if_true, if_false)
    return Value(_builder.get().select(condition.node, a.node, b.node), a.dtype)


def select_minimum(first: Value, second: Operand) -> Value:
    return select_value(first < second, first, second)


def select_maximum(first: Value, second: Operand) -> Value:
    return select_value(first > second, first, second)


def emit_loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
    """Yield the index of `range(start, stop, step)` once, while the loop body is emitted. `step` is positive."""
    builder, counter = _builder.get(), Variable(_to_index(start))
    header, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(header)
    builder.position_at_end(header)
    index = counter.value
    builder.cbranch((index < stop).node, body, end)
    builder.position_at_end(body)
    yield index
    counter.value = index + step
    builder.branch(header)
    builder.position_at_end(end)


def emit_vector_loop(start: Index, stop: Value, lanes: int) -> Iterator[tuple[Value, int]]:
    """Yield an index and a lane count twice: for a loop over whole vectors, and for one over the remaining scalars."""
    tail_start = stop - ((stop - start) & (lanes - 1))
    yield from ((index, lanes) for index in emit_loop(start, tail_start, lanes))
    yield from ((index, 1) for index in emit_loop(tail_start, stop))


def emit_if(condition: Value) -> AbstractContextManager[object]:
    context: AbstractContextManager[object] = _builder.get().if_then(condition.node)
    return context


def emit_function(function: Any, emit_body: Callable[[Any], None]) -> None:
    """Define the LLVM `function`, which returns nothing, by calling `emit_body(builder)`."""
    function.attributes.add("nounwind")
    function.attributes.alignstack = VECTOR_BYTES  # a spill across two cache lines is several times slower
    builder = ir.IRBuilder(function.append_basic_block())
    token = _builder.set(builder)
    try:
        emit_body(builder)
        builder.ret_void()
    finally:
        _builder.reset(token)


def emit_subroutine(emit_body: Callable[..., None]) -> Callable[..., None]:
    """Emit `emit_body` once per kernel as a function of its `Value` and `Pointer` arguments, and emit calls to it."""

    def emit_call(*arguments: Value | Pointer) -> None:
        builder, nodes = _builder.get(), [argument.node for argument in arguments]
        if (function := builder.module.globals.get(emit_body.__name__)) is None:
            function_type = ir.FunctionType(ir.VoidType(), [node.type for node in nodes])
            function = ir.Function(builder.module, function_type, emit_body.__name__)
            function.linkage = "internal"
            function.attributes.add("noinline")
            parameters = [type(a)(node, a.dtype) for a, node in zip(arguments, function.args, strict=True)]
            emit_function(function, lambda _: emit_body(*parameters))
        builder.call(function, nodes)

    return emit_call


def _to_index(index: Index) -> Value:
    return index if isinstance(index, Value) else Value(_INT64(index), np.int64)


def _match_operands(left: Value, right: Operand) -> tuple[Value, Value]:
    if not isinstance(right, Value):
        return left, make_constant(right, left.dtype, left.lanes)
    lanes = max(left.lanes, right.lanes)
    return left.broadcast_to(lanes), right.broadcast_to(lanes)
