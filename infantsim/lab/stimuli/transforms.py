"""Clip transforms that remove duration and the level contour as cues."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infantsim.dsp.time_stretch import stretch_audio
from infantsim.materials.bank import Clip, Interval
from infantsim.units import SAMPLE_RATE_HZ

ROVING_DB = 6.0
KNOT_SAMPLES = SAMPLE_RATE_HZ // 10


def stretch_clip(clip: Clip, length: int, anchors: Sequence[tuple[int, int]] = ()) -> Clip:
    """Stretch a clip and its alignments to `length` samples. `anchors` are sorted (source, target) positions."""
    sources, targets = zip((0, 0), *anchors, (len(clip.audio), length), strict=True)

    def warp_intervals(intervals: tuple[Interval, ...]) -> tuple[Interval, ...]:
        times = np.interp([span[:2] for span in intervals], sources, targets).round().astype(int).tolist()
        return tuple(Interval(a, b, span.label) for (a, b), span in zip(times, intervals, strict=True))

    audio = stretch_audio(clip.audio, sources, targets)
    return Clip(audio, warp_intervals(clip.words), warp_intervals(clip.phones))


def rove_level(clip: Clip, rng: np.random.Generator) -> Clip:
    """Apply a random gain within ±`ROVING_DB`, drawn every 100 ms and interpolated linearly in decibels."""
    knots = np.arange(-rng.integers(KNOT_SAMPLES), len(clip.audio) + KNOT_SAMPLES, KNOT_SAMPLES)
    gain_db = np.interp(np.arange(len(clip.audio)), knots, rng.uniform(-ROVING_DB, ROVING_DB, len(knots)))
    return replace(clip, audio=(clip.audio * 10 ** (gain_db / 20)).astype(np.float32))
