"""The inner loop of the ABX test: counts of the triplets in which X is nearer to B than to A."""

import numpy as np

from infantsim.dsp.kernels.codegen import Pointer, Value, Variable, emit_if, emit_loop, make_constant
from infantsim.dsp.kernels.native import native_kernel


@native_kernel
def add_cell_errors(
    distances: Pointer,
    token_count: Value,
    run_offsets: Pointer,
    run_count: Value,
    x_runs: Pointer,
    run_table: Pointer,
    errors: Pointer,
    *,
    is_within: bool,
) -> None:
    """Add the error of every cell (A run, B run, X run) to `errors`, which has one entry per A run and B run.

    Run r is the tokens `run_offsets[r]` to `run_offsets[r + 1]`. Row r of `run_table` has the start and stop of its
    candidate X runs in `x_runs`, the start and stop of its B runs, and the index of its first entry in `errors`.
    """

    def get_bounds(run: Value) -> tuple[Value, Value]:
        return run_offsets[run], run_offsets[run + 1]

    for a_run in emit_loop(0, run_count):
        x_start, x_stop, b_start, b_stop, first_entry = (run_table[a_run * 5 + column] for column in range(5))
        for index in emit_loop(x_start, x_stop):
            x_run = x_runs[index]
            with emit_if(x_run.equals(a_run) if is_within else x_run.differs_from(a_run)):
                for b_run in emit_loop(b_start, b_stop):
                    error = _compute_cell_error(
                        distances, token_count, *map(get_bounds, (a_run, b_run, x_run))
                    )
                    errors[first_entry + b_run - b_start] += error


def _compute_cell_error(distances: Pointer, token_count: Value, *bounds: tuple[Value, Value]) -> Value:
    """Return the fraction of triplets with X farther from A than from B, in which a tie counts as 0.5."""
    (a_bounds, (b_start, b_stop), x_bounds) = bounds
    balance, triplet_count = (Variable(make_constant(0, np.int64)) for _ in range(2))
    for x in emit_loop(*x_bounds):
        row = distances + x * token_count
        for a in emit_loop(*a_bounds):
            with emit_if(a.differs_from(x)):
                triplet_count.value += b_stop - b_start
                for b in emit_loop(b_start, b_stop):
                    balance.value += (row[a] > row[b]).convert_to(np.int64) - (row[a] < row[b]).convert_to(
                        np.int64
                    )
    return 0.5 + balance.value.convert_to(np.float64) / (2 * triplet_count.value).convert_to(np.float64)
