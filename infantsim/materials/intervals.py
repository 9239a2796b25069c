"""Measures time intervals that may overlap, so that simultaneous speech is counted once."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from infantsim.units import Doubles


class IntervalUnion:
    """The union of intervals on one timeline, which must be added in order of onset."""

    def __init__(self) -> None:
        self._end_s = -math.inf

    def add_intervals(self, onsets_s: ArrayLike, durations_s: ArrayLike) -> Doubles:
        """Return the part of each duration that no earlier interval covers."""
        onsets, durations = np.asarray(onsets_s, float), np.asarray(durations_s, float)
        ends_s = np.maximum.accumulate(np.concatenate([[self._end_s], onsets + durations]))
        self._end_s = float(ends_s[-1])
        uncovered_s: Doubles = durations - np.clip(ends_s[:-1] - onsets, 0, durations)
        return uncovered_s


def compute_union_duration_s(intervals_s: Iterable[tuple[float, float]]) -> float:
    """Return the duration of the union of (start, end) intervals, in any order."""
    starts_s, ends_s = np.reshape(sorted(intervals_s), (-1, 2)).T
    return float(IntervalUnion().add_intervals(starts_s, ends_s - starts_s).sum())
