"""In-place mixed-radix FFTs of one sequence per SIMD lane, by decimation in frequency."""

import math
from collections.abc import Callable, Iterator
from functools import cache, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from infantsim.dsp.kernels.codegen import (
    Index,
    Pointer,
    Value,
    Variable,
    emit_if,
    emit_loop,
    emit_subroutine,
    make_constant,
)
from infantsim.dsp.kernels.simd import LANES, Complex, load_complex, load_row, store_row
from infantsim.units import Floats

RADICES = (4, 2, 3, 5, 7, 11, 13)
"""Radices 8, 10 and 16 are no faster, because they overflow the 16 registers of AVX2."""

Loader = Callable[[int], Complex]


class FftPlan(NamedTuple):
    radices: NDArray[np.int64]
    """The pass count, then the radix of each pass."""
    twiddles: Floats
    order: NDArray[np.int64]
    """The output row of each bin."""


def compute_phasors(cycles: ArrayLike) -> Floats:
    """Return exp(-2 pi i `cycles`), with a last axis for the real and imaginary parts."""
    angles = -2 * np.pi * np.asarray(cycles)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).astype(np.float32)


def factorize_size(size: int) -> list[int]:
    """Return radices with product `size`, in ascending order, since the last pass needs no twiddle factors."""
    radices, remainder = [], size
    for radix in RADICES:
        while remainder % radix == 0:
            radices.append(radix)
            remainder //= radix
    if remainder > 1:
        raise ValueError(f"FFT size {size} has a prime factor above {max(RADICES)}")
    return sorted(radices)


@cache
def plan_fft(size: int) -> FftPlan:
    radices = factorize_size(size)
    stride, order, cycles = size, np.zeros(1, np.int64), []
    for radix in radices:
        stride //= radix
        order = (order + stride * np.arange(radix)[:, None]).ravel()
        cycles.append(np.outer(np.arange(stride), np.arange(1, radix)).ravel() / (stride * radix))
    return FftPlan(
        np.array([len(radices), *radices], np.int64), compute_phasors(np.concatenate(cycles)), order
    )


def emit_pass(rows: Pointer, size: Index, radix: int, stride: Index, twiddles: Pointer | None) -> None:
    """Emit one pass over `size` rows. The last pass has stride 1 and no `twiddles`."""
    for first in emit_loop(0, size, stride * radix):
        for offset in emit_loop(0, stride):
            group = rows + (first + offset) * (2 * LANES)
            for k, value in _iter_dft_bins(lambda n: load_row(group, stride * n), radix):  # noqa: B023
                if twiddles is not None and k > 0:
                    value *= load_complex(twiddles + offset * (2 * radix - 2), k - 1)
                store_row(group, stride * k, value)


@emit_subroutine
def emit_planned_fft(rows: Pointer, size: Value, radices: Pointer, twiddles: Pointer) -> None:
    """Emit an FFT whose `FftPlan` is known only at run time."""
    remainder, twiddle_offset = Variable(size), Variable(make_constant(0, np.int64))
    for index in emit_loop(0, radices[0]):
        selected, factors = radices[index + 1], twiddles + twiddle_offset.value
        stride = remainder.value = remainder.value // selected
        twiddle_offset.value += stride * (selected - 1) * 2
        for radix in RADICES:
            with emit_if(selected.equals(radix) & (stride > 1)):
                emit_pass(rows, size, radix, stride, factors)
            with emit_if(selected.equals(radix) & stride.equals(1)):
                emit_pass(rows, size, radix, 1, None)


def _iter_dft_bins(load_term: Loader, size: int) -> Iterator[tuple[int, Complex]]:
    """Yield the index and value of each bin. All terms are loaded first, so bins may overwrite them."""
    if size == 2:
        a, b = map(load_term, range(2))
        return enumerate([a + b, a - b])
    if size == 4:
        a, b, c, d = map(load_term, range(4))
        rotated = (b - d).multiply_by_i()
        return enumerate([(a + c) + (b + d), (a - c) - rotated, (a + c) - (b + d), (a - c) + rotated])
    return _iter_odd_bins(load_term, size)


def _iter_odd_bins(load_term: Loader, size: int) -> Iterator[tuple[int, Complex]]:
    """Mirrored terms share a cosine and a sine, so their sums and differences are computed first."""
    first, sums, differences = load_term(0), {}, {}
    for n in range(1, size // 2 + 1):
        a, b = load_term(n), load_term(size - n)
        sums[n], differences[n] = a + b, a - b
    yield 0, reduce(add, sums.values(), first)
    for k in sums:
        angle = 2 * math.pi * k / size
        even = reduce(add, (value * math.cos(angle * n) for n, value in sums.items()), first)
        odd = reduce(add, (value * math.sin(angle * n) for n, value in differences.items())).multiply_by_i()
        yield from ((k, even - odd), (size - k, even + odd))
