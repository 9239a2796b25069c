"""Boundary detection at the peaks of a layer's change, scored against a reference and a random baseline.

Times are sample positions on one timeline on which no two clips overlap.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from infantsim.lab.scoring.arrays import Indices
from infantsim.seeds import generator
from infantsim.units import SAMPLE_RATE_HZ, Doubles, Floats

WINDOWS_S = (0.02, 0.04, 0.08)
LAGS_S = tuple(n / 100 for n in range(-2, 13))
"""Candidate delays: a causal layer changes after the audio does."""
ROTATION_COUNT = 20


class Reference(NamedTuple):
    """Sorted, disjoint spans of speech without pauses, and the true boundaries inside them."""

    starts: Doubles
    ends: Doubles
    folds: Indices
    """The fold, 0 or 1, of every span. Parameters are tuned on one fold and tested on the other."""
    boundaries: Doubles
    tolerance: float

    def find_spans(self, times: Doubles) -> Indices:
        """Return the index of the span that contains each time, or -1."""
        spans = np.searchsorted(self.starts, times, "right") - 1
        return np.where((spans >= 0) & (times < self.ends[spans]), spans, -1)

    def count_hits(self, proposals: Doubles) -> int:
        """Count the distinct true boundaries that are nearest to a proposal and within the tolerance."""
        nearest = np.searchsorted((self.boundaries[1:] + self.boundaries[:-1]) / 2, proposals)
        matched = nearest[np.abs(self.boundaries[nearest] - proposals) <= self.tolerance]
        return int(np.count_nonzero(np.bincount(matched)))


class Peaks(NamedTuple):
    times: Doubles
    heights: Floats


class FoldResult(NamedTuple):
    """Counts in one fold, with the window and lag tuned on the other fold."""

    true_count: int
    proposal_count: int
    hits: int
    random_hits: float
    window_s: float
    lag_s: float


def compute_f_score(hits: float, proposal_count: int, true_count: int) -> float:
    return 2 * hits / (proposal_count + true_count)


def compute_change(frames: Floats, frame_rate_hz: float) -> Floats:
    """Return the (frames, windows) distances between the mean frames before and after every frame's onset."""
    widths = [max(1, round(window_s * frame_rate_hz)) for window_s in WINDOWS_S]
    margin, frame_count = widths[-1], len(frames)
    padded = np.pad(frames, ((margin, margin), (0, 0)), "edge")
    difference, norms = np.zeros_like(frames), {}
    for width in range(1, margin + 1):
        difference += padded[margin + width - 1 :][:frame_count] - padded[margin - width :][:frame_count]
        if width in widths:
            norms[width] = np.sqrt(np.einsum("ij,ij->i", difference, difference, dtype=np.float64)) / width
    return np.stack([norms[width] for width in widths], axis=1).astype(np.float32)


def find_peaks(changes: Sequence[Floats], origins: Sequence[float], frame_rate_hz: float) -> list[Peaks]:
    """Return, per window, the local maxima of all clips' change. A clip's first frame starts at its origin."""
    by_window: list[list[tuple[Doubles, Floats]]] = [[] for _ in WINDOWS_S]
    for clip, origin in zip(changes, origins, strict=True):
        for peaks, change in zip(by_window, clip.T, strict=True):
            indices = 1 + np.flatnonzero((change[1:-1] > change[:-2]) & (change[1:-1] >= change[2:]))
            peaks.append((origin + indices * SAMPLE_RATE_HZ / frame_rate_hz, change[indices]))
    return [Peaks(*map(np.concatenate, zip(*peaks, strict=True))) for peaks in by_window]


def cross_validate(peaks: Sequence[Peaks], reference: Reference) -> list[FoldResult]:
    """Score both folds with the window, lag and threshold tuned on the other fold.

    The threshold passes as many peaks as there are true boundaries, and the window and lag maximize the F-score.
    """
    counts = np.bincount(reference.folds[reference.find_spans(reference.boundaries)], minlength=2).tolist()
    best: dict[int, tuple[float, Doubles, float, float]] = {}
    for window_s, (times, heights) in zip(WINDOWS_S, peaks, strict=True):
        for lag_s in LAGS_S:
            shifted = times - round(lag_s * SAMPLE_RATE_HZ)
            spans = reference.find_spans(shifted)
            folds = np.where(spans < 0, -1, reference.folds[spans])
            for test, tuning in ((0, 1), (1, 0)):
                candidates = np.sort(heights[folds == tuning])
                is_selected = heights >= (candidates[-counts[tuning] :][0] if len(candidates) else 0)
                proposals = shifted[is_selected & (folds == tuning)]
                f_score = compute_f_score(reference.count_hits(proposals), len(proposals), counts[tuning])
                if test not in best or f_score > best[test][0]:
                    best[test] = f_score, shifted[is_selected & (folds == test)], window_s, lag_s
    results = []
    for fold, (_, proposals, window_s, lag_s) in best.items():
        hits, random_hits = reference.count_hits(proposals), _count_random_hits(proposals, reference)
        results.append(FoldResult(counts[fold], len(proposals), hits, random_hits, window_s, lag_s))
    return results


def _count_random_hits(proposals: Doubles, reference: Reference) -> float:
    """Average the hits over circular shifts within every span, which preserve the count and spacing."""
    spans = reference.find_spans(proposals)
    starts, lengths = reference.starts[spans], (reference.ends - reference.starts)[spans]
    phases = generator("boundaries").random(len(reference.starts))[spans]
    shifts = ((phases + n / ROTATION_COUNT) * lengths for n in range(ROTATION_COUNT))
    hits = [reference.count_hits(starts + (proposals - starts + shift) % lengths) for shift in shifts]
    return float(np.mean(hits))
