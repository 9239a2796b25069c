"""SIMD FFTs of complete clips, for convolution and resampling.

A clip's two halves are the real and imaginary parts of a signal of half its length, M. Bin k of that signal's DFT,
shifted down by a quarter bin, is the clip's spectrum at (k - 1/4) / M cycles per sample. These bins and their mirror
images are evenly spaced, so they determine the clip, and the product of two such spectra is a negacyclic convolution.
The DFT is Cooley and Tukey's on a matrix: short transforms down the columns, one per SIMD lane, then along the rows.
A spectrum stays in the order in which the forward transform writes it and the inverse reads it.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from infantsim.dsp.kernels.butterflies import compute_phasors, emit_planned_fft, plan_fft
from infantsim.dsp.kernels.codegen import (
    Pointer,
    Value,
    emit_loop,
    emit_vector_loop,
    make_constant,
    select_maximum,
    select_minimum,
    select_value,
)
from infantsim.dsp.kernels.native import allocate_aligned, native_kernel
from infantsim.dsp.kernels.simd import LANES, Complex, load_complex, load_row, store_row, transpose_vectors
from infantsim.units import Floats

SHIFT_BINS = -0.25
MIN_ROWS = 16
"""The lane count of the widest vector. If a dimension is no multiple of the lane count, its last two blocks overlap."""


def compute_spectrum(samples: NDArray[Any], rows: int, columns: int) -> Floats:
    """Transform `samples`, zero-padded to `2 * rows * columns` samples, for use in `convolve_samples`.

    The result has shape (blocks of rows, columns, real and imaginary part, lanes).
    """
    signal, plan = _pad_samples(samples, rows, columns, 0, 0.0), _plan_matrix_fft(rows, columns, False)
    memory = allocate_aligned((plan.memory_rows, 2, LANES), np.float32)
    _transform_signal(signal, plan.header, memory)
    return memory[:-rows].reshape(-1, columns, 2, LANES)


def convolve_samples(
    samples: NDArray[Any], response: Floats, rows: int, columns: int, echo_gain: float = 0.0
) -> Floats:
    """Convolve `samples[n] + echo_gain * samples[n - 1]` with the spectrum `response`, without normalization.

    The input is zero-padded to `2 * rows * columns` samples. The output has the padded length of `response`, so the
    input is resampled, by truncating or zero-padding its spectrum, if `response` has another column count.
    """
    block_count, output_columns = response.shape[:2]
    if block_count != -(-rows // LANES):
        raise ValueError(f"response must be a spectrum with rows={rows}")
    signal = _pad_samples(samples, rows, columns, output_columns, float(echo_gain))
    forward, inverse = _plan_matrix_fft(rows, columns, False), _plan_matrix_fft(output_columns, rows, True)
    memory = allocate_aligned((forward.memory_rows + inverse.memory_rows, 2, LANES), np.float32)
    _convolve_signal(signal, response, forward.header, inverse.header, memory, forward.memory_rows)
    return signal[: 2 * rows * output_columns]


def _pad_samples(
    samples: NDArray[Any], rows: int, columns: int, output_columns: int, echo_gain: float
) -> Floats:
    """Return the padded input in an array that can also hold the output."""
    if not 0 < len(samples) <= 2 * rows * columns or min(rows, columns) < MIN_ROWS:
        raise ValueError(f"rows={rows} and columns={columns} are invalid for {len(samples)} samples")
    signal = np.empty(2 * rows * max(columns, output_columns), np.float32)
    _copy_with_echo(np.ascontiguousarray(samples), len(samples), echo_gain, signal, len(signal))
    return signal


class _MatrixPlan(NamedTuple):
    header: NDArray[np.int64]
    """The row count, the column count, and the addresses of `tables`. One argument is faster to pass than eleven."""
    tables: list[NDArray[Any]]
    memory_rows: int
    """Complex vectors for the transposed matrix, followed by one block of columns."""


@lru_cache(256)
def _plan_matrix_fft(rows: int, columns: int, is_inverse: bool) -> _MatrixPlan:
    """Plan a DFT whose terms have a phase of (n + n0) (k + k0) / (`rows` * `columns`) cycles."""
    n0, k0 = (SHIFT_BINS, 0) if is_inverse else (0, SHIFT_BINS)
    frequencies = (np.arange(rows) + k0) / (rows * columns)
    lane_factors = allocate_aligned((rows, 2, LANES), np.float32)
    lane_factors[:] = compute_phasors(np.outer(frequencies, np.arange(LANES) + n0)).swapaxes(1, 2)
    block_starts = np.minimum(np.arange(0, columns, LANES), columns - LANES)
    block_factors = compute_phasors(np.outer(block_starts, frequencies))
    shift_size = columns if is_inverse else rows
    shift_factors = compute_phasors(np.arange(shift_size) * SHIFT_BINS / shift_size)
    tables: list[NDArray[Any]] = [
        shift_factors,
        lane_factors,
        block_factors,
        *plan_fft(rows),
        *plan_fft(columns),
    ]
    header = np.array([rows, columns, *(table.ctypes.data for table in tables)], np.int64)
    return _MatrixPlan(header, tables, -(-rows // LANES) * columns + rows)


class _MatrixFft:
    """Emits the stages of a planned transform, one block at a time. They leave their result in `transposed`."""

    def __init__(self, header: Pointer, memory: Pointer) -> None:
        self.rows, self.columns = header[0], header[1]
        dtypes = [np.float32] * 3 + [np.int64, np.float32, np.int64] * 2
        tables = [header[index].as_pointer(dtype) for index, dtype in enumerate(dtypes, 2)]
        self.shift_factors, self.lane_factors, self.block_factors = tables[:3]
        self.column_plan, self.column_order = tables[3:5], tables[5]
        self.row_plan, self.row_order = tables[6:8], tables[8]
        self.transposed = memory
        self.buffer = self.get_row_block((self.rows + (LANES - 1)) // LANES * LANES)

    def get_row_block(self, first_row: Value) -> Pointer:
        return self.transposed + first_row * self.columns * 2

    def transform_signal_columns(self, signal: Pointer) -> None:
        for first_column in emit_loop(0, self.columns, LANES):
            for row in emit_loop(0, self.rows):
                start = signal + (row * self.columns + select_minimum(first_column, self.columns - LANES))
                value = Complex(start.load_vector(0), start.load_vector(self.rows * self.columns))
                store_row(self.buffer, row, value * load_complex(self.shift_factors, row))
            self.transform_column_block(first_column)

    def transform_column_block(self, first_column: Value) -> None:
        """Transform the columns in `buffer`, apply the twiddle factors, and store them in `transposed`."""
        emit_planned_fft(self.buffer, self.rows, *self.column_plan)
        block_factors = self.block_factors + first_column // LANES * self.rows * 2
        left = select_minimum(first_column, self.columns - LANES)
        for first_row in emit_loop(0, self.rows, LANES):
            top = select_minimum(first_row, self.rows - LANES)
            order, lane_factors = self.column_order + top, self.lane_factors + top * (2 * LANES)
            tile = [
                load_row(self.buffer, order[i])
                * (load_row(lane_factors, i) * load_complex(block_factors + top * 2, i))
                for i in range(LANES)
            ]
            target = self.get_row_block(first_row) + left * (2 * LANES)
            for part, vectors in enumerate(([row.real for row in tile], [row.imag for row in tile])):
                for lane, vector in enumerate(transpose_vectors(vectors)):
                    target[(2 * lane + part) * LANES] = vector

    def transform_row_block(self, first_row: Value) -> None:
        emit_planned_fft(self.get_row_block(first_row), self.columns, *self.row_plan)


@native_kernel
def _copy_with_echo(samples: Pointer, count: Value, echo_gain: Value, signal: Pointer, size: Value) -> None:
    signal[0] = samples[0].convert_to(np.float32)
    for i, lanes in emit_vector_loop(1, count, LANES):
        previous, current = (samples.load_vector(i - lag, lanes).convert_to(np.float32) for lag in (1, 0))
        signal[i] = current + previous * echo_gain.convert_to(np.float32)
    for i, lanes in emit_vector_loop(count, size, LANES):
        signal[i] = make_constant(0, np.float32, lanes)


@native_kernel
def _transform_signal(signal: Pointer, header: Pointer, memory: Pointer) -> None:
    fft = _MatrixFft(header, memory)
    fft.transform_signal_columns(signal)
    for first_row in emit_loop(0, fft.rows, LANES):
        fft.transform_row_block(first_row)


@native_kernel
def _convolve_signal(
    signal: Pointer,
    response: Pointer,
    forward_header: Pointer,
    inverse_header: Pointer,
    memory: Pointer,
    forward_memory_rows: Value,
) -> None:
    """Convolve in place. A DFT with real and imaginary parts swapped on input and output is the inverse DFT.

    A block of the forward transform's rows is a block of the inverse's columns, so it stays in the CPU cache.
    """
    forward = _MatrixFft(forward_header, memory)
    inverse = _MatrixFft(inverse_header, memory + forward_memory_rows * (2 * LANES))
    forward.transform_signal_columns(signal)
    for first in emit_loop(0, forward.rows, LANES):
        forward.transform_row_block(first)
        _multiply_block(forward, response, inverse, first)
        inverse.transform_column_block(first)
    for first in emit_loop(0, inverse.rows, LANES):
        inverse.transform_row_block(first)
        block, output = inverse.get_row_block(first), signal + select_minimum(first, inverse.rows - LANES)
        for k in emit_loop(0, inverse.columns):
            value = load_row(block, inverse.row_order[k]) * load_complex(inverse.shift_factors, k)
            target = output + k * inverse.rows
            target[0], target[inverse.rows * inverse.columns] = value.imag, value.real


def _multiply_block(forward: _MatrixFft, response: Pointer, inverse: _MatrixFft, first_row: Value) -> None:
    """Write a block of the product of the two spectra to `inverse.buffer`, with its parts swapped.

    Negative frequencies are indexed from the end, so the bins that only one spectrum has are in its middle.
    """
    rows, input_columns, columns = forward.rows, forward.columns, inverse.rows
    shared_bins = select_minimum(input_columns, columns) * rows
    positive_end = shared_bins // 2 + 1
    negative_start = columns * rows - shared_bins + positive_end
    block, response_block = forward.get_row_block(first_row), response + first_row * columns * 2
    lane_indices = make_constant(range(LANES), np.float32, LANES)

    def load_input(column: Value) -> Complex:
        return load_row(block, forward.row_order[column])

    def store_product(column: Value, value: Complex) -> None:
        product = value * load_row(response_block, inverse.column_order[column])
        store_row(inverse.buffer, column, product.swap_parts())

    # Only the middle columns can contain a boundary, or bins that are missing from the input.
    middle_start, middle_end = positive_end // rows, negative_start // rows + 1
    for column in emit_loop(0, middle_start):
        store_product(column, load_input(column))
    for column in emit_loop(middle_start, middle_end):
        first_bin = column * rows + select_minimum(first_row, rows - LANES)
        is_positive = lane_indices < (positive_end - first_bin).convert_to(np.float32)
        is_negative = lane_indices >= (negative_start - first_bin).convert_to(np.float32)
        positive = load_input(select_minimum(column, input_columns - 1))
        negative = load_input(select_maximum(column + input_columns - columns, 0))
        parts = [
            select_value(is_positive, low, select_value(is_negative, high, 0))
            for low, high in ((positive.real, negative.real), (positive.imag, negative.imag))
        ]
        store_product(column, Complex(*parts))
    for column in emit_loop(middle_end, columns):
        store_product(column, load_input(column + input_columns - columns))
