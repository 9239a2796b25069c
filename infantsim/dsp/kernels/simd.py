"""Operations on SIMD vectors for generated kernels. A lane's result is independent of its position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from infantsim.dsp.kernels.codegen import Index, Operand, Pointer, Value, shuffle_lanes
from infantsim.dsp.kernels.target import VECTOR_BYTES

LANES = VECTOR_BYTES // 4
"""float32 values per SIMD register."""


@dataclass(frozen=True)
class Complex:
    """A complex scalar or vector. In memory, a row is one vector of real parts, then one of imaginary parts."""

    real: Value
    imag: Value

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex | Operand") -> "Complex":
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        return Complex(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )

    def multiply_by_i(self) -> "Complex":
        return Complex(-self.imag, self.real)

    def swap_parts(self) -> "Complex":
        return Complex(self.imag, self.real)

    def compute_power(self) -> Value:
        return self.real * self.real + self.imag * self.imag


def load_complex(table: Pointer, index: Index) -> Complex:
    """Load a scalar from interleaved real and imaginary parts."""
    pair = table + index * 2
    return Complex(pair[0], pair[1])


def load_row(rows: Pointer, index: Index) -> Complex:
    row = rows + index * (2 * LANES)
    return Complex(row.load_vector(0), row.load_vector(LANES))


def store_row(rows: Pointer, index: Index, value: Complex) -> None:
    row = rows + index * (2 * LANES)
    row[0], row[LANES] = value.real, value.imag


def transpose_vectors(vectors: Sequence[Value]) -> list[Value]:
    """Transpose a square float32 matrix: within 16-byte segments, where shuffles are cheapest, then across them."""
    lanes, segment = len(vectors), 4
    rows, half = list(vectors), segment // 2
    masks = [
        [j - j % segment + first + j % segment // 2 + j % 2 * lanes for j in range(lanes)]
        for first in (0, half)
    ]
    for _ in range(half.bit_length()):  # each interleave moves one bit of the row index into the column index
        pairs = [(rows[i], rows[i + half]) for i in range(lanes) if i % segment < half]
        rows = [shuffle_lanes(*pair, mask) for pair in pairs for mask in masks]
    for bit in (segment << shift for shift in range((lanes // segment).bit_length() - 1)):
        masks = [[j ^ bit | lanes if (j ^ i) & bit else j for j in range(lanes)] for i in (0, bit)]
        rows = [shuffle_lanes(rows[i], rows[i ^ bit], masks[bool(i & bit)]) for i in range(lanes)]
    return rows


def evaluate_polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """`coefficients` start with the highest degree, which is at least 1."""
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def compute_log(x: Value) -> Value:
    """Return the natural logarithm of positive, normal float32 values, or NaN for infinity and NaN."""
    mantissa_bits, bits = 23, x.reinterpret_as(np.int32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> mantissa_bits
    mantissa = (bits - exponent * (1 << mantissa_bits)).reinterpret_as(
        np.float32
    )  # from sqrt(1/2) to sqrt(2)
    ratio = (mantissa - 1) / (mantissa + 1)  # log(mantissa) = 2 artanh(ratio)
    series = evaluate_polynomial([2 / 7, 2 / 5, 2 / 3, 2], ratio * ratio)
    return exponent.convert_to(np.float32) * math.log(2) + (ratio * series + x * 0)
