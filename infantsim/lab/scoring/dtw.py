"""Pairwise dynamic time warping (DTW) distances, by compiled kernels on the CPU and by torch on other devices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from infantsim.lab.scoring.arrays import Frames
from infantsim.lab.scoring.dtw_task import COST_SCALES, DIAGONAL_WEIGHTS, DtwTask, Variant
from infantsim.lab.scoring.frame_blocks import (
    Block,
    Integers,
    compute_euclidean_scale,
    is_float32_sufficient,
    make_block,
    split_tokens,
)
from infantsim.units import Doubles

BATCH_FRAMES = 8192
"""Consecutive token groups with up to this many frames are computed together, which fills threads and devices."""

MapFunction = Callable[..., Iterable[Any]]


class DtwOptions(NamedTuple):
    """How distances are computed. They are independent of `thread_count`, and of `device` up to 1e-7."""

    device: str = "cpu"
    """The compiled kernels run on "cpu". Any other torch device, including "cpu:0", selects the torch back end."""
    thread_count: int = 1
    allow_float32: bool = False
    """Halves the CPU time of large groups of continuous frames, and changes their `abx` distances by about 1e-7."""


class _TokenGroup(NamedTuple):
    tokens: Sequence[Frames]
    lengths: Integers
    rows: Sequence[int] | None
    scale: float | None


DEFAULT_OPTIONS = DtwOptions()


def compute_dtw_distances(
    tokens: Sequence[Frames],
    variant: Variant,
    rows: Sequence[int] | None = None,
    options: DtwOptions = DEFAULT_OPTIONS,
) -> Doubles:
    """Return the (tokens, tokens) distances from the row's token to the column's, or only the given `rows`.

    A token is a finite, non-empty (frames, dimensions) array. In the angular variants, a zero frame is orthogonal
    to all nonzero frames. `abx` is slightly asymmetric: on ties, backtracking prefers the diagonal, then a step
    back in the column's token.
    """
    with _open_thread_pool(options.thread_count) as map_tasks:
        return _compute_batch([_make_group(tokens, variant, rows)], variant, options, map_tasks)[0]


def iter_dtw_distances(
    token_groups: Iterable[Sequence[Frames]], variant: Variant, options: DtwOptions = DEFAULT_OPTIONS
) -> Iterator[Doubles]:
    """Yield `compute_dtw_distances` of every group. All tokens have the same number of dimensions."""
    batch: list[_TokenGroup] = []
    frame_count = 0
    with _open_thread_pool(options.thread_count) as map_tasks:
        for group in (_make_group(tokens, variant, None) for tokens in token_groups):
            if batch and frame_count + group.lengths.sum() > BATCH_FRAMES:
                yield from _compute_batch(batch, variant, options, map_tasks)
                batch, frame_count = [], 0
            batch.append(group)
            frame_count += group.lengths.sum()
        if batch:
            yield from _compute_batch(batch, variant, options, map_tasks)


@contextmanager
def _open_thread_pool(thread_count: int) -> Iterator[MapFunction]:
    if thread_count == 1:
        yield map
        return
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(thread_count) as executor:
        yield executor.map


def _make_group(tokens: Sequence[Frames], variant: Variant, rows: Sequence[int] | None) -> _TokenGroup:
    lengths = np.array([len(token) for token in tokens], np.int64)
    if not lengths.all():
        raise ValueError(f"tokens[{lengths.argmin()}] has no frames")
    return _TokenGroup(
        tokens, lengths, rows, compute_euclidean_scale(tokens) if variant == "lextest" else None
    )


def _compute_batch(
    groups: list[_TokenGroup], variant: Variant, options: DtwOptions, map_tasks: MapFunction
) -> list[Doubles]:
    tasks = _make_tasks(groups, map_tasks)
    if options.device == "cpu":
        for task in tasks if options.allow_float32 and variant == "abx" else []:
            if task.is_square and is_float32_sufficient(task.row_blocks):
                for index, block in enumerate(task.row_blocks):
                    task.row_blocks[index] = block._replace(frames=block.frames.astype(np.float32))
        block_pairs = [
            (task, row, column)
            for task in tasks
            for index, row in enumerate(task.row_blocks)
            for column in task.column_blocks[index if task.is_square else 0 :]
        ]
        list(map_tasks(lambda pair: _align_blocks(variant, *pair), block_pairs))
    else:
        from infantsim.lab.scoring.dtw_torch import run_dtw_tasks

        run_dtw_tasks(tasks, variant, options.device)
    for (_, lengths, rows, scale), task in zip(groups, tasks, strict=True):
        if task.is_square:
            np.fill_diagonal(task.distances, 0)
        if variant == "metaeval":
            task.distances /= (lengths if rows is None else lengths[list(rows)])[:, None] + lengths
        task.distances /= scale or COST_SCALES[variant]
    return [task.distances for task in tasks]


def _make_tasks(groups: list[_TokenGroup], map_tasks: MapFunction) -> list[DtwTask]:
    """All blocks are submitted to `map_tasks` before the first result is read."""

    def submit_blocks(tokens: Sequence[Frames], lengths: Integers, scale: float | None) -> Iterable[Block]:
        return map_tasks(partial(make_block, tokens, scale=scale), split_tokens(lengths))

    pending_columns = [submit_blocks(group.tokens, group.lengths, group.scale) for group in groups]
    tasks = []
    for (tokens, lengths, rows, scale), pending in zip(groups, pending_columns, strict=True):
        row_blocks = column_blocks = list(pending)
        if rows is not None:
            row_blocks = list(submit_blocks([tokens[i] for i in rows], lengths[list(rows)], scale))
        distances = np.empty((len(tokens if rows is None else rows), len(tokens)))
        tasks.append(DtwTask(row_blocks, column_blocks, distances))
    return tasks


def _align_blocks(variant: Variant, task: DtwTask, row: Block, column: Block) -> None:
    from infantsim.dsp.kernels import dtw as kernels

    costs = row.frames @ column.frames.T
    if variant == "lextest":
        kernels.convert_products_to_euclidean(costs, *costs.shape, row.squared_norms, column.squared_norms)
    else:
        scales = [(1 / np.sqrt(block.squared_norms)).astype(costs.dtype) for block in (row, column)]
        kernels.convert_products_to_angular(
            costs, *costs.shape, *scales, use_angle=variant == "abx", resolution=COST_SCALES[variant]
        )
    height, width = (block.token_offsets[-1] - block.token_offsets[-2] for block in (row, column))
    kernels.align_token_blocks(
        *(costs, costs.shape[1], len(row.token_ids), *row[:3], len(column.token_ids), *column[:3]),
        *(np.empty(height * kernels.PAIR_LANES, np.int64), np.zeros(3 * width * kernels.PAIR_LANES)),
        *(task.distances, task.distances.shape[1]),
        diagonal_weight=DIAGONAL_WEIGHTS[variant],
        normalize_by_path=variant == "abx",
        is_square=task.is_square,
    )
