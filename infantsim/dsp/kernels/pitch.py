"""The per-frame and per-period loops of `infantsim.dsp.pitch`."""

import numpy as np
from numpy.typing import NDArray

from infantsim.dsp.kernels.jit import kernel, subroutine
from infantsim.units import Doubles, Floats

Marks = NDArray[np.intp]
_OCTAVE_COST, _OCTAVE_JUMP_COST = 0.06, 0.6
_CANDIDATE_COUNT = 6


@kernel
def find_lag_candidates(
    samples: Floats, products: Floats, hop: int, window: int, min_lag: int, energy_floor: float
) -> Doubles:
    """Return the log2 lags, scores and heights of the best autocorrelation peaks, each (frames, candidates).

    `products` is (frames, lags from 0). A frame with `energy_floor` times the maximum energy has half the correlation.
    """
    (frame_count, lag_count), energies = products.shape, np.zeros(len(samples) + 1)
    for i in range(len(samples)):
        energies[i + 1] = energies[i] + np.float64(samples[i]) ** 2
    norms, floor = np.empty((frame_count - 1) * hop + lag_count), 1e-30
    for i in range(len(norms)):
        norms[i] = np.sqrt(energies[i + window] - energies[i])
        floor = max(floor, energy_floor * norms[i] ** 2)

    candidates, correlation = np.full((3, frame_count, _CANDIDATE_COUNT), -np.inf), np.empty(lag_count)
    for frame in range(frame_count):
        log_lags, scores, heights = candidates[0, frame], candidates[1, frame], candidates[2, frame]
        log_lags[:] = 0
        for lag in range(lag_count):
            correlation[lag] = products[frame, lag] / (norms[frame * hop] * norms[frame * hop + lag] + floor)
        for lag in range(min_lag, lag_count - 1):
            left, peak, right = correlation[lag - 1], correlation[lag], correlation[lag + 1]
            if peak > left and peak >= right:
                heights[0] = max(heights[0], peak)
                score, worst = peak - _OCTAVE_COST * np.log2(lag / min_lag), scores.argmin()
                if score > scores[worst]:
                    refined_lag = lag + 0.5 * (right - left) / (2 * peak - left - right)
                    scores[worst], log_lags[worst] = score, np.log2(max(refined_lag, min_lag))
    return candidates


@kernel
def find_best_path(log_lags: Doubles, scores: Doubles) -> Doubles:
    """Select one log2 lag per frame by the Viterbi algorithm, maximizing the total score minus the jump costs."""
    totals, backpointers = scores.copy(), np.zeros(scores.shape, np.intp)
    for frame in range(1, len(totals)):
        for current in range(_CANDIDATE_COUNT):
            best = -np.inf
            for previous in range(_CANDIDATE_COUNT):
                jump = abs(log_lags[frame, current] - log_lags[frame - 1, previous])
                total = totals[frame - 1, previous] - _OCTAVE_JUMP_COST * jump
                if total > best:
                    best, backpointers[frame, current] = total, previous
            totals[frame, current] += best
    path, current = np.empty(len(totals)), totals[-1].argmax()
    for frame in range(len(totals) - 1, -1, -1):
        path[frame], current = log_lags[frame, current], backpointers[frame, current]
    return path


@kernel
def find_pitch_marks(audio: Floats, start: int, hop: int, periods: Doubles) -> Marks:
    """Return one unsorted mark per period: the largest sample, then the best correlated positions in both directions.

    `periods[k]` is the period in samples at `start + k * hop`.
    """
    first, last = start - hop // 2, start + hop * (len(periods) - 1) + hop // 2
    marks, count = np.full(last - first + 1, first), 1
    for i in range(first, last):
        if abs(audio[i]) > abs(audio[marks[0]]):
            marks[0] = i
    for direction in (-1, 1):
        mark = marks[0]
        while True:
            period = round(_interpolate_at(periods, (mark - start) / hop))
            radius, predicted = period // 8, mark + direction * period
            if not first <= predicted <= last:
                break
            correlation = np.zeros(2 * radius + 1, np.float32)
            for i in range(-(period // 2), period // 2):
                neighbors, sample = audio[predicted - radius + i :], audio[mark + i]
                for shift in range(len(correlation)):
                    correlation[shift] += sample * neighbors[shift]
            mark = marks[count] = predicted - radius + correlation.argmax()
            count += 1
    return marks[:count]


@kernel
def respace_grains(
    source: Floats, output: Floats, marks: Marks, start: int, hop: int, frequencies: Doubles, ratios: Doubles
) -> None:
    """Subtract the grains at three or more sorted `marks` from `output`, and overlap-add them at the new spacing.

    `frequencies[k]` is the target F0 in cycles per sample at `start + k * hop`, and `ratios[k]` is target / source F0.
    """
    for index in range(len(marks)):
        _add_grain(source, output, marks, index, marks[index], -1.0)
    time, nearest = float(marks[0]), 0
    while time <= marks[-1] + (marks[-1] - marks[-2]) / 2:
        while nearest + 1 < len(marks) and marks[nearest + 1] - time < time - marks[nearest]:
            nearest += 1
        frame = (time - start) / hop
        _add_grain(source, output, marks, nearest, round(time), _interpolate_at(ratios, frame) ** -0.5)
        time += 1 / _interpolate_at(frequencies, frame)


@subroutine
def _add_grain(source: Floats, output: Floats, marks: Marks, index: int, center: int, gain: float) -> None:
    """Add grain `index`, windowed by half Hann windows that extend to the previous and next marks."""
    mark = marks[index]
    for direction, period_index in ((-1, max(index, 1)), (1, min(index + 1, len(marks) - 1))):
        period = marks[period_index] - marks[period_index - 1]
        rotation, phase = np.exp(1j * np.pi / period), 1 + 0j
        for i in range(direction, direction * period, direction):
            phase *= rotation
            output[center + i] += gain * 0.5 * (1 + phase.real) * source[mark + i]
    output[center] += gain * source[mark]


@subroutine
def _interpolate_at(values: Doubles, position: float) -> float:
    """Interpolate linearly, clamping `position` to the array."""
    position = min(max(position, 0), len(values) - 1)
    index = min(int(position), len(values) - 2)
    return float(values[index] + (position - index) * (values[index + 1] - values[index]))
