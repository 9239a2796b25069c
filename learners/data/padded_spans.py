"""Gathers attention spans into a padded batch and augments it on the device, for `crnn` and `vgs`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from infantsim.features import MEL_BANDS

from ..base import PADDING_MULTIPLE, get_padded_length
from ..devices import to_device, use_precision
from ..layers.packing import SequencePacking
from ..memory import dequantize_log_mel
from ..updates.update import round_up_length
from .augmentation import MAX_LOG_TEMPO
from .packed_spans import WARP_DRAW_SIZES, SpanAugmenter, subtract_noise

DENOISE_PROBABILITY = 0.5
NOISE_ESTIMATE_FRAMES = 15


class PaddedBatch(NamedTuple):
    """Clips of different lengths."""

    features: Tensor
    """Shape (clips, 10 ms frames, bands): softplus of the mean-subtracted log-Mel. Padding is finite and arbitrary."""
    lengths: Tensor
    packing: SequencePacking | None = None
    """For a network that convolves the clips as one sequence."""

    def get_stride(self, frames: Tensor) -> int:
        """Return the number of 10 ms frames per frame of `frames`, a layer's output for this batch."""
        return self.features.shape[1] // frames.shape[1]

    def make_mask(self, frames: Tensor) -> Tensor:
        """Return a (clips, frames, 1) mask of those `frames` that start within their clip."""
        starts = torch.arange(0, self.features.shape[1], self.get_stride(frames), device=frames.device)
        return (starts < self.lengths[:, None])[..., None]


def make_padded_batch(centered: Tensor, lengths: Tensor) -> PaddedBatch:
    """Convert mean-subtracted log-Mel. Input far below the mean counts as silence, as does all after a clip's end."""
    batch = PaddedBatch(centered, lengths)
    return batch._replace(features=nn.functional.softplus(centered) * batch.make_mask(centered))


class PaddedSpans(NamedTuple):
    """The first fields of an update's batch: NumPy arrays on the host, except `levels`, and tensors in the update."""

    levels: Tensor
    """Shape (rows, frames, bands), at each span's new tempo."""
    lengths: Any
    weights: Any
    """Shape (rows,): 1 for a span, and 0 for the rows of padding that follow."""
    draws: Any
    """Shape (rows, 1 + `sum(WARP_DRAW_SIZES)`), uniform from 0 to 1. None without augmentation."""


def pad_spans(spans: Sequence[Tensor], row_count: int, rng: np.random.Generator | None) -> PaddedSpans:
    """Gather the levels of `spans` into `row_count` rows. With `rng`, vary their tempo and draw the other changes."""
    device, span_count = spans[0].device, len(spans)
    frame_counts = np.ones(row_count, np.int64)  # a row of padding has one frame
    frame_counts[:span_count] = [levels.shape[0] for levels in spans]
    tempos, draws = np.ones(row_count), None
    if rng is not None:
        tempos[:span_count] = np.exp(rng.uniform(-MAX_LOG_TEMPO, MAX_LOG_TEMPO, span_count))
        draws = np.zeros((row_count, 1 + sum(WARP_DRAW_SIZES)), np.float32)
        rng.random(dtype=np.float32, out=draws[:span_count])
    lengths: NDArray[np.int64] = np.ceil((frame_counts - 0.5) / tempos).astype(np.int64)
    padded_length = get_padded_length(int(lengths.max()))
    if device.type != "cpu":  # every shape needs its own CUDA graph
        padded_length = PADDING_MULTIPLE * round_up_length(padded_length // PADDING_MULTIPLE)
    weights = np.arange(row_count) < span_count
    offsets = np.minimum(
        np.outer(tempos, np.arange(padded_length)).astype(np.int64), frame_counts[:, None] - 1
    )
    indices = offsets + ((frame_counts.cumsum() - frame_counts) * weights)[:, None]
    levels = torch.cat(list(spans)).index_select(0, to_device(indices.ravel(), device))
    return PaddedSpans(levels.view(row_count, -1, MEL_BANDS), lengths, weights.astype(np.float32), draws)


class PaddedSpanInput(nn.Module):
    """Varies frequency scale, gain and spectral shape, masks a few bands, and subtracts the noise of some spans."""

    def __init__(self) -> None:
        super().__init__()
        self.augmenter = SpanAugmenter()

    def forward(self, spans: PaddedSpans) -> PaddedBatch:
        frames = dequantize_log_mel(spans.levels) - self.augmenter.initial_mean
        if spans.draws is None:
            return make_padded_batch(frames, spans.lengths)
        with use_precision(frames.device, False):
            mask = PaddedBatch(frames, spans.lengths).make_mask(frames).float()
            noise = _average_frames(frames[:, :NOISE_ESTIMATE_FRAMES], mask[:, :NOISE_ESTIMATE_FRAMES]).exp()
            frames = subtract_noise(frames, (noise * (spans.draws[:, :1] < DENOISE_PROBABILITY))[:, None])
            warps, offsets = self.augmenter.compute_warps(
                spans.draws[:, 1:], _average_frames(frames, mask), frames.new_ones(())
            )
            return make_padded_batch(torch.baddbmm(offsets[:, None], frames, warps), spans.lengths)


def _average_frames(frames: Tensor, mask: Tensor) -> Tensor:
    return (mask.mT @ frames)[:, 0] / mask.sum(1)
