"""Batched DTW in torch, for GPUs. It reads the same quantized frames as the CPU kernels, in float64."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from infantsim.lab.scoring.dtw_task import COST_SCALES, DIAGONAL_WEIGHTS, DtwTask, Variant
from infantsim.lab.scoring.frame_blocks import Block, Integers

MAX_BATCH_CELLS = 2**25
"""Size of the cost matrices that are aligned at once: 256 MB."""
MAX_GATHERED_VALUES = 2**23
"""Size of the frames that are gathered for one matrix product: 64 MB for each of its operands."""


class _TokenStore:
    """The frames of many blocks on a device. Tokens are numbered consecutively across blocks."""

    def __init__(self, blocks: Sequence[Block], device: str) -> None:
        first_frames = np.cumsum([0, *(len(block.frames) for block in blocks)])
        indices = [block.frame_indices + first for block, first in zip(blocks, first_frames, strict=False)]
        self.frames, self.squared_norms, self.frame_indices, self.lengths = (
            torch.from_numpy(np.concatenate(arrays)).to(device)
            for arrays in (
                [block.frames for block in blocks],
                [block.squared_norms for block in blocks],
                indices,
                [np.diff(block.token_offsets) for block in blocks],
            )
        )
        self.starts = self.lengths.cumsum(0) - self.lengths

    def get_frame_indices(self, tokens: Tensor) -> Tensor:
        """Return (tokens, maximum length) indices in `frames`. A shorter token repeats its last frame."""
        lengths = self.lengths[tokens, None]
        positions = torch.arange(int(lengths.max()), device=tokens.device).minimum(lengths - 1)
        return self.frame_indices[self.starts[tokens, None] + positions]


def run_dtw_tasks(tasks: Sequence[DtwTask], variant: Variant, device: str) -> None:
    """Write every task's `distances`. The token pairs of all tasks are batched together, by length."""
    blocks: list[Block] = []
    token_count, positions, token_pairs = 0, [], []
    for task in tasks:
        numbers = []
        for side in [task.row_blocks] if task.is_square else [task.row_blocks, task.column_blocks]:
            numbers.append(token_count + np.argsort(np.concatenate([block.token_ids for block in side])))
            blocks += side
            token_count += len(numbers[-1])
        rows, columns = _list_positions(task)
        positions.append((rows, columns))
        token_pairs.append(np.stack([numbers[0][rows], numbers[-1][columns]]))
    pairs = torch.from_numpy(np.hstack(token_pairs)).to(device)
    results = _align_pairs(_TokenStore(blocks, device), pairs, variant).numpy(force=True)
    for task, (rows, columns) in zip(tasks, positions, strict=True):
        task.distances[rows, columns] = results[0, : len(rows)]
        if task.is_square:
            task.distances[columns, rows] = results[-1, : len(rows)]
        results = results[:, len(rows) :]


def _list_positions(task: DtwTask) -> tuple[Integers, Integers]:
    is_computed = np.ones(task.distances.shape, bool)
    rows, columns = np.nonzero(np.triu(is_computed) if task.is_square else is_computed)
    return rows, columns


def _align_pairs(store: _TokenStore, pairs: Tensor, variant: Variant) -> Tensor:
    """Return the (2, pairs) distances in both orders for `abx`, and otherwise the symmetric (1, pairs) distances."""
    sizes, order = store.lengths[pairs].amax(0).sort(descending=True)
    results = store.frames.new_empty((2 if variant == "abx" else 1, len(order)))
    start = 0
    while start < len(order):
        batch = order[start : start + max(MAX_BATCH_CELLS // (int(sizes[start]) + 3) ** 2, 1)]
        rows, columns = map(store.get_frame_indices, pairs[:, batch])
        costs = _compute_costs(store, rows, columns.flip(1), variant)
        totals, *path_lengths = _accumulate_costs(costs, store.lengths[pairs[:, batch]], variant)
        results[:, batch] = totals / torch.stack(path_lengths) if path_lengths else totals
        start += len(batch)
    return results


def _compute_costs(store: _TokenStore, rows: Tensor, columns: Tensor, variant: Variant) -> Tensor:
    """Return the rounded local costs, of shape (row frames, column frames, pairs)."""
    costs = store.frames.new_empty((rows.shape[1], columns.shape[1], len(rows)))
    length = max(costs.shape[:2])
    chunk_size = max(MAX_GATHERED_VALUES // (length * max(store.frames.shape[1], length)), 1)
    for start in range(0, len(rows), chunk_size):
        i, j = rows[start : start + chunk_size], columns[start : start + chunk_size]
        values = store.frames[i] @ store.frames[j].mT
        row_squares, column_squares = store.squared_norms[i][:, :, None], store.squared_norms[j][:, None]
        if variant == "lextest":
            values.mul_(-2).add_(row_squares).add_(column_squares).sqrt_()
        else:
            values.mul_(row_squares.sqrt().reciprocal() * column_squares.sqrt().reciprocal()).clamp_(-1, 1)
            values = values.acos_().div_(math.pi) if variant == "abx" else 1 - values
        costs[..., start : start + chunk_size] = values.mul_(COST_SCALES[variant]).round_().permute(1, 2, 0)
    return costs


def _accumulate_costs(costs: Tensor, lengths: Tensor, variant: Variant) -> Tensor:
    """Return each pair's total cost and, for `abx`, its path length in both orders, as (fields, pairs).

    The cells of an anti-diagonal are independent. The columns of `costs` are reversed, which makes them a diagonal.
    An anti-diagonal is stored as (fields, 1 + row, pairs), and is infinite outside the matrix.
    """
    height, width, pair_count = costs.shape
    shape, extra_weight = (
        (3 if variant == "abx" else 1, height + 1, pair_count),
        DIAGONAL_WEIGHTS[variant] - 1,
    )
    before_previous, previous = costs.new_full(shape, math.inf), costs.new_full(shape, math.inf)
    before_previous[:, 0] = 0
    before_previous[0, 0] -= extra_weight * costs[0, -1]  # so that the first cell has weight 1
    results, last_steps = costs.new_zeros((shape[0], pair_count)), lengths.sum(0) - 2
    last_rows = lengths[0].expand(shape[0], 1, -1)
    for step in range(height + width - 1):
        low, high = max(step - width + 1, 0), min(step + 1, height)
        cost = costs.diagonal(width - 1 - step).T
        diagonal, above, left = (
            before_previous[:, low:high],
            previous[:, low:high],
            previous[:, low + 1 : high + 1],
        )
        if extra_weight:
            diagonal[0].add_(cost, alpha=extra_weight)
        if variant == "abx":  # Ties go to the diagonal, then to a step in the second token of each order.
            is_less, is_not_greater = left[0] < above[0], left[0] <= above[0]
            side = torch.where(torch.stack([is_less, is_not_greater, is_less]), left, above)
            best = torch.where(diagonal[0] <= side[0], diagonal, side)
            best[1:] += 1
        else:
            best = diagonal.minimum(left).minimum(above)
        best[0] += cost
        before_previous, previous = previous, before_previous.fill_(math.inf)
        previous[:, low + 1 : high + 1] = best
        results = torch.where(last_steps == step, previous.gather(1, last_rows)[:, 0], results)
    return results
