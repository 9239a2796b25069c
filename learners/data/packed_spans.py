"""Packs attention spans into one sequence and augments it on the device, with shapes that the host determines.

Every span fills a whole number of tiles of `TILE_FRAMES`, so that its transforms are matrix products per tile.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from infantsim.features import MEL_BANDS

from ..memory import dequantize_log_mel
from .augmentation import (
    BAND_INDICES,
    MAX_GAIN,
    MAX_LOG_TEMPO,
    MAX_MASKED_BANDS,
    MAX_RIPPLE_GAIN,
    RIPPLE_SHIFTS,
    RIPPLES,
    SCALE_SHIFTS,
)
from .normalization import INITIAL_MEAN

TILE_FRAMES = 16
TEMPO_JITTER_SD = 0.16
"""The SD of log tempo per tile at a strength of 1, as timing within a word varies between talkers."""
ATTENUATION = 1.0
"""Mean attenuation in log power, which also moves part of the noise below the floor."""
DENOISE_PROBABILITY, BAND_LIMIT_PROBABILITY = 0.85, 0.35
LOW_CUTOFF_BANDS, HIGH_CUTOFF_BANDS = (-2.0, 4.0), (28.0, 40.0)
"""Ranges of the band-pass cutoffs: up to 370 Hz, and from 3.3 kHz."""
WARP_DRAW_SIZES = (1, 4, 5, 1, 1)
"""The draws of `SpanAugmenter.compute_warps`: frequency scale, shifts, gains, and the mask's width and start."""
DRAW_SIZES = (10, 1, 2, 1, 1, 1)
"""Uniform draws per span, in the order in which `SpanAugmenter.forward` unpacks them."""


class TileLayout(NamedTuple):
    """NumPy arrays on the host, and tensors in an update. Rows of zeros are padding."""

    span_indices: Any
    """Shape (tiles,)."""
    source_frames: Any
    """Shape (tiles,): the number of stored frames that each tile covers before the tempo jitter."""
    tempo_noise: Any
    """Shape (tiles,), standard normal. None without augmentation."""
    first_tiles: Any
    """Shape (spans,)."""
    draws: Any
    """Shape (spans, `sum(DRAW_SIZES)`), uniform from 0 to 1. None without augmentation."""


def plan_tiles(lengths: Sequence[int], rng: np.random.Generator | None) -> TileLayout:
    """Lay out spans of `lengths` frames. With `rng`, draw each span's tempo and the other augmentations."""
    frame_counts = np.array(lengths, np.float32)
    if rng is None:
        tile_counts = np.ceil(frame_counts / TILE_FRAMES).astype(np.int64)
    else:
        tempos = np.exp(rng.uniform(-MAX_LOG_TEMPO, MAX_LOG_TEMPO, len(lengths)))
        tile_counts = np.maximum(frame_counts / (tempos * TILE_FRAMES) + 0.5, 1).astype(np.int64)
    span_indices, ends = np.arange(len(lengths)).repeat(tile_counts), tile_counts.cumsum()
    if rng is None:
        source_frames: NDArray[np.float32] = np.full(len(span_indices), TILE_FRAMES, np.float32)
        source_frames[ends - 1] += frame_counts - TILE_FRAMES * tile_counts
        return TileLayout(span_indices, source_frames, None, ends - tile_counts, None)
    return TileLayout(
        span_indices,
        (frame_counts / tile_counts).astype(np.float32)[span_indices],
        rng.standard_normal(len(span_indices), np.float32),
        ends - tile_counts,
        rng.random((len(lengths), sum(DRAW_SIZES)), np.float32),
    )


def make_tile_mask(layout: TileLayout) -> Tensor:
    """Return (spans, tiles): 1 where the tile belongs to the span, and 0 elsewhere."""
    spans = torch.arange(layout.first_tiles.shape[0], device=layout.first_tiles.device)
    mask: Tensor = (layout.span_indices == spans[:, None]) & (layout.source_frames > 0)
    return mask.float()


class SpanAugmenter(nn.Module):
    """Varies tempo, frequency scale, gain and spectral shape, subtracts noise, masks bands and limits bandwidth."""

    initial_mean: Tensor
    bands: Tensor
    shift_basis: Tensor
    gain_basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        constants = {
            "initial_mean": INITIAL_MEAN,
            "bands": BAND_INDICES,
            "shift_basis": np.vstack([SCALE_SHIFTS, RIPPLE_SHIFTS.T]),
            "gain_basis": np.vstack([np.full(MEL_BANDS, MAX_GAIN), MAX_RIPPLE_GAIN * RIPPLES.T]),
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, levels: Tensor, layout: TileLayout, tile_mask: Tensor, strength: Tensor) -> Tensor:
        """Map the concatenated `levels` of the spans to mean-subtracted log-Mel of shape (tiles, frames, bands).

        `strength` scales the changes, except that tempo and frequency scale stay within the range of real talkers.
        """
        tiles: Tensor = (
            dequantize_log_mel(_resample_tiles(levels, layout, tile_mask, strength)) - self.initial_mean
        )
        if layout.draws is None:
            return tiles
        shape, denoise, band_mask, limit, low, high = layout.draws.split(DRAW_SIZES, 1)
        noise = tiles.index_select(0, layout.first_tiles).mean(1).exp() * (denoise < DENOISE_PROBABILITY)
        tiles = subtract_noise(tiles, noise.index_select(0, layout.span_indices)[:, None])

        means = tile_mask @ tiles.mean(1) / tile_mask.sum(1, keepdim=True).clamp(min=1)
        warps, offsets = self.compute_warps(torch.cat([shape, band_mask], 1), means, strength)
        band_limits = compute_band_limits(self.bands, low, high) * (limit < BAND_LIMIT_PROBABILITY * strength)
        offsets = (offsets - band_limits - ATTENUATION).index_select(0, layout.span_indices)
        return torch.bmm(tiles, warps.index_select(0, layout.span_indices)).add(offsets[:, None])

    def compute_warps(self, draws: Tensor, means: Tensor, strength: Tensor) -> tuple[Tensor, Tensor]:
        """Return every span's (bands, bands) matrix and offset. A masked band takes its value in the span's mean."""
        scale, shifts, gains, width, start = torch.split(draws, list(WARP_DRAW_SIZES), 1)
        amounts = torch.cat([(2 * scale - 1) * strength.clamp(max=1), (2 * shifts - 1) * strength], 1)
        source_bands = (self.bands + amounts @ self.shift_basis).clamp(0, MEL_BANDS - 1)
        warps = (1 - (self.bands[:, None] - source_bands[:, None]).abs()).clamp(min=0)
        width = (width * ((MAX_MASKED_BANDS * strength).round() + 1)).floor()
        start = (start * (MEL_BANDS + 1 - width)).floor()
        is_masked = (self.bands >= start) & (self.bands < start + width)
        offsets = (means[:, None] @ warps)[:, 0] * is_masked + (2 * gains - 1) * strength @ self.gain_basis
        return warps * ~is_masked[:, None], offsets


def _resample_tiles(levels: Tensor, layout: TileLayout, tile_mask: Tensor, strength: Tensor) -> Tensor:
    """Return (tiles, frames, bands). The jitter preserves each span's duration, so no shape depends on it."""
    source_frames: Tensor = layout.source_frames
    if layout.tempo_noise is not None:
        jittered = source_frames * (TEMPO_JITTER_SD * strength * layout.tempo_noise).exp()
        ratios = (tile_mask * source_frames).sum(1) / (tile_mask * jittered).sum(1).clamp(min=1e-6)
        source_frames = jittered * ratios.index_select(0, layout.span_indices)
    fractions = (torch.arange(TILE_FRAMES, device=levels.device) + 0.5) / TILE_FRAMES - 1
    positions = source_frames.cumsum(0)[:, None] + source_frames[:, None] * fractions
    indices = positions.long().clamp(0, levels.shape[0] - 1).flatten()
    return levels.index_select(0, indices).view(-1, TILE_FRAMES, MEL_BANDS)


def subtract_noise(log_power: Tensor, noise_power: Tensor) -> Tensor:
    """Apply up to 17 dB of spectral subtraction."""
    power = log_power.exp()
    return torch.maximum(power - 3 * noise_power, 0.02 * power).log()


def compute_band_limits(bands: Tensor, low_draw: Tensor, high_draw: Tensor) -> Tensor:
    """Return the attenuation in log power: up to 20 dB in the lowest bands and up to 39 dB in the highest."""
    low = LOW_CUTOFF_BANDS[0] + low_draw * (LOW_CUTOFF_BANDS[1] - LOW_CUTOFF_BANDS[0])
    high = HIGH_CUTOFF_BANDS[0] + high_draw * (HIGH_CUTOFF_BANDS[1] - HIGH_CUTOFF_BANDS[0])
    return 1.5 * (low - bands).clamp(0, 3) + 3 * (bands - high).clamp(0, 3)
