"""The inner loops of dynamic time warping: from dot products of frames to local costs, and from costs to paths."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from infantsim.dsp.kernels.codegen import (
    Pointer,
    Value,
    Variable,
    emit_loop,
    emit_vector_loop,
    make_constant,
    select_maximum,
    select_minimum,
    select_value,
    stack_scalars,
)
from infantsim.dsp.kernels.native import native_kernel
from infantsim.dsp.kernels.simd import evaluate_polynomial
from infantsim.dsp.kernels.target import VECTOR_BYTES

PAIR_LANES = VECTOR_BYTES // 8
"""Row tokens that are aligned with a column token at once."""
ARCCOS_DEGREES = {"float32": 7, "float64": 15}
"""Polynomial degrees with a maximum error in arccos(x) / pi of 2e-8 and 1e-13."""


@native_kernel
def convert_products_to_euclidean(
    products: Pointer, row_count: Value, column_count: Value, row_squares: Pointer, column_squares: Pointer
) -> None:
    """Convert dot products in place to rounded Euclidean distances, given the frames' squared norms."""
    for i in emit_loop(0, row_count):
        row, row_square = products + i * column_count, row_squares[i]
        for j, lanes in emit_vector_loop(0, column_count, products.lanes):
            squares = row_square - 2 * row.load_vector(j, lanes) + column_squares.load_vector(j, lanes)
            row[j] = squares.apply_intrinsic("sqrt").apply_intrinsic("rint")


@native_kernel
def convert_products_to_angular(
    products: Pointer,
    row_count: Value,
    column_count: Value,
    row_scales: Pointer,
    column_scales: Pointer,
    *,
    use_angle: bool,
    resolution: float,
) -> None:
    """Convert dot products in place to angle / pi if `use_angle`, else 1 - cosine, times `resolution`, rounded.

    The scales are the reciprocals of the frames' norms.
    """
    for i in emit_loop(0, row_count):
        row, row_scale = products + i * column_count, row_scales[i]
        for j, lanes in emit_vector_loop(0, column_count, products.lanes):
            cosine = row.load_vector(j, lanes) * (row_scale * column_scales.load_vector(j, lanes))
            cosine = select_minimum(select_maximum(cosine, -1), 1)
            row[j] = ((_compute_angle(cosine) if use_angle else 1 - cosine) * resolution).apply_intrinsic(
                "rint"
            )


def _compute_angle(cosine: Value) -> Value:
    """Return arccos(x) / pi, which on [0, 1] is close to a polynomial times sqrt(1 - x)."""
    degree = ARCCOS_DEGREES[cosine.dtype.name]
    fit = Chebyshev.interpolate(lambda x: np.arccos(x) / np.pi / np.sqrt(1 - x), degree, domain=[0, 1])
    coefficients, magnitude = fit.convert(kind=Polynomial).coef[::-1].tolist(), cosine.apply_intrinsic("fabs")
    acute_angle = evaluate_polynomial(coefficients, magnitude) * (1 - magnitude).apply_intrinsic("sqrt")
    return select_value(cosine >= 0, acute_angle, 1 - acute_angle)


@native_kernel
def align_token_blocks(
    costs: Pointer,
    cost_stride: Value,
    row_token_count: Value,
    row_ids: Pointer,
    row_offsets: Pointer,
    row_frames: Pointer,
    column_token_count: Value,
    column_ids: Pointer,
    column_offsets: Pointer,
    column_frames: Pointer,
    cost_offsets: Pointer,
    cells: Pointer,
    distances: Pointer,
    distance_stride: Value,
    *,
    diagonal_weight: float,
    normalize_by_path: bool,
    is_square: bool,
) -> None:
    """Write `distances` for every token pair of two blocks, in both orders if `is_square`.

    Row tokens are sorted by length. Per lane, the work buffers need one integer per frame of the longest row token
    (`cost_offsets`) and three doubles per frame of the longest column token (`cells`). A cell holds the total
    cost and, with `normalize_by_path`, the path length in each order of the two tokens.
    """
    field_count = 3 if normalize_by_path else 1
    zero, infinity = (make_constant(number, np.float64, PAIR_LANES) for number in (0, math.inf))

    def load_costs(row_starts: list[Pointer], column: Value) -> Value:
        return stack_scalars([start[column] for start in row_starts]).convert_to(np.float64)

    for first in emit_loop(0, row_token_count, PAIR_LANES):
        tokens = [select_minimum(first + lane, row_token_count - 1) for lane in range(PAIR_LANES)]
        lengths = [row_offsets[token + 1] - row_offsets[token] for token in tokens]
        for i in emit_loop(0, lengths[-1]):
            for lane, (token, length) in enumerate(zip(tokens, lengths, strict=True)):
                frame = row_frames[row_offsets[token] + select_minimum(i, length - 1)]
                cost_offsets[i * PAIR_LANES + lane] = frame * cost_stride
        last_rows = stack_scalars(lengths).convert_to(np.float64) - 1
        for y in emit_loop(0, column_token_count):
            columns, width = column_frames + column_offsets[y], column_offsets[y + 1] - column_offsets[y]
            for j in emit_loop(0, width):
                cells[j * (field_count * PAIR_LANES)] = infinity
            results = [Variable(zero) for _ in range(field_count)]
            first_costs = load_costs([costs + cost_offsets[lane] for lane in range(PAIR_LANES)], columns[0])
            corner = first_costs * (1 - diagonal_weight)  # so that the first cell has weight 1
            for i in emit_loop(0, lengths[-1]):
                row_starts = [costs + cost_offsets[i * PAIR_LANES + lane] for lane in range(PAIR_LANES)]
                diagonal, left = ([Variable(zero) for _ in range(field_count)] for _ in range(2))
                diagonal[0].value, left[0].value = select_value(i > 0, infinity, corner), infinity
                for j in emit_loop(0, width):
                    cell, cost = cells + j * (field_count * PAIR_LANES), load_costs(row_starts, columns[j])
                    above = [cell.load_vector(field * PAIR_LANES) for field in range(field_count)]
                    neighbors = [field.value for field in diagonal], [field.value for field in left], above
                    for field, value in enumerate(_extend_best_path(*neighbors, cost, diagonal_weight)):
                        cell[field * PAIR_LANES] = left[field].value = value
                        diagonal[field].value = above[field]
                for result, last_cell in zip(results, left, strict=True):
                    is_last_row = last_rows.equals(i.convert_to(np.float64))
                    result.value = select_value(is_last_row, last_cell.value, result.value)
            total, *path_lengths = (result.value for result in results)
            forward, backward = [total / length for length in path_lengths] or [total, total]
            for lane, token in enumerate(tokens):
                distances[row_ids[token] * distance_stride + column_ids[y]] = forward[lane]
                if is_square:
                    distances[column_ids[y] * distance_stride + row_ids[token]] = backward[lane]


def _extend_best_path(
    diagonal: list[Value], left: list[Value], above: list[Value], cost: Value, diagonal_weight: float
) -> list[Value]:
    """Return a cell's fields. Ties go to the diagonal, then to a step in the second token of each order."""
    via_diagonal = diagonal[0] if diagonal_weight == 1 else diagonal[0] + cost * (diagonal_weight - 1)
    total = select_minimum(select_minimum(via_diagonal, above[0]), left[0])
    lengths = [
        select_value(via_diagonal <= total, lengths[0], select_value(prefers_left, *lengths[1:])) + 1
        for prefers_left, *lengths in zip(
            (left[0] <= above[0], left[0] < above[0]), diagonal[1:], left[1:], above[1:], strict=False
        )
    ]
    return [total + cost, *lengths]
