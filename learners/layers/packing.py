"""Concatenates the clips of a padded batch into one sequence, so that no padding is convolved."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..updates.update import round_up_length

MIN_PACKED_FRAMES = 64


class SequencePacking(NamedTuple):
    """Index maps: NumPy arrays on the host, and tensors where the methods are called.

    A gap follows every clip. While the gaps hold zeros, a causal convolution that reaches back no further than a
    gap gives every clip the same output as it would alone.
    """

    positions: Any
    """Shape (clips, padded frames): the index in the packed sequence."""
    sources: Any
    """Shape (packed frames,): the index in the flattened batch."""
    gap_indices: Any

    def pack_frames(self, frames: Tensor) -> Tensor:
        """Map (clips, frames, ...) to (packed frames, ...), repeating frames that have a lower rate.

        The values in the gaps and after the last clip are arbitrary.
        """
        repeat_count = self.positions.shape[1] // frames.shape[1]
        return frames.flatten(0, 1).index_select(0, self.sources // repeat_count)

    def unpack_frames(self, packed: Tensor) -> Tensor:
        """Map (packed frames, ...) to (clips, frames, ...), padding every clip with its last frame."""
        return torch.unflatten(packed.index_select(0, self.positions.flatten()), 0, self.positions.shape)


def plan_packing(
    lengths: NDArray[np.int64], padded_length: int, gap_frames: int, device: torch.device
) -> SequencePacking:
    """Lay out clips of `lengths` frames. The packed length is rounded up, because each shape has a setup cost."""
    counts = lengths.clip(min=1)
    starts = np.cumsum(counts + gap_frames) - counts - gap_frames
    positions = starts[:, None] + np.minimum(np.arange(padded_length), counts[:, None] - 1)
    length = int(positions[-1, -1]) + 1
    length += -length % max(MIN_PACKED_FRAMES, 2 ** (length.bit_length() - 4))
    sources = np.zeros(length if device.type == "cpu" else round_up_length(length), np.int64)
    clips, frames = np.nonzero(np.arange(padded_length) < counts[:, None])
    sources[positions[clips, frames]] = clips * padded_length + frames
    return SequencePacking(positions, sources, ((starts + counts)[:-1, None] + np.arange(gap_frames)).ravel())
