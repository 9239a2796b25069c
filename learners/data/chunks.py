"""Regroups steps and blocks into chunks, so that training does not depend on how a day is delivered."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from infantsim.contracts import BlockObservations

from ..devices import to_device
from .arrays import Array


class Chunk(NamedTuple):
    """Consecutive whole steps. The tensors are on the learner's device, and must not be modified."""

    log_mel: Tensor
    """Shape (frames, bands)."""
    attended: NDArray[Any]
    """Shape (frames, slots)."""
    step_ends: NDArray[np.int64]
    """The frame at which each step ends."""
    images: Tensor | None
    """One image per step."""


class ChunkBuffer:
    def __init__(self, device: str) -> None:
        self.device = device
        self._blocks: list[BlockObservations] = []
        self._frame_count = 0

    def add_block(self, block: BlockObservations, get_min_frames: Callable[[], int]) -> Iterator[Chunk]:
        """Yield each chunk at the step with which it reaches `get_min_frames()`. The rest of `block` is kept."""
        (step_count, step_frames), start = block["attended"].shape[:2], 0
        keys = block.keys() & {"log_mel", "attended", "image"}
        while start < step_count:
            missing_steps = max(1, -(-(get_min_frames() - self._frame_count) // step_frames))
            end = min(start + missing_steps, step_count)
            self._blocks.append({key: block[key][start:end] for key in keys})
            self._frame_count += (end - start) * step_frames
            if end - start == missing_steps:
                yield from self.flush_chunks()
            start = end

    def flush_chunks(self) -> list[Chunk]:
        """Return the buffered steps as one chunk, if there are any."""
        blocks, self._blocks, self._frame_count = self._blocks, [], 0
        if not blocks:
            return []
        attended = [block["attended"] for block in blocks]
        step_frames = [steps.shape[1] for steps in attended for _ in range(len(steps))]
        chunk = Chunk(
            self._join_arrays([_merge_steps(block["log_mel"]) for block in blocks]).float(),
            np.concatenate(list(map(_merge_steps, attended))),
            np.cumsum(step_frames),
            self._join_arrays([block["image"] for block in blocks]) if "image" in blocks[0] else None,
        )
        return [chunk]

    def _join_arrays(self, arrays: list[Array]) -> Tensor:
        if all(isinstance(array, np.ndarray) for array in arrays):
            return to_device(np.concatenate(arrays), self.device)
        tensors = [to_device(array, self.device) for array in arrays]
        return torch.cat(tensors) if len(tensors) > 1 else tensors[0]


def _merge_steps(steps: Array) -> Array:
    return steps.reshape(-1, steps.shape[2])
