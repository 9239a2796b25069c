"""F0 tracking and pitch modification, for speech engines that have no pitch control."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from infantsim.units import FRAME_SAMPLES, SAMPLE_RATE_HZ, Floats

F0Contour = NDArray[np.float64]
"""F0 in hertz every `FRAME_SAMPLES` samples, with 0 in unvoiced frames."""

_WINDOW_SAMPLES = 400
_VOICING_THRESHOLD = 0.55
_ENERGY_FLOOR = 10 ** (-35 / 10)
_MIN_F0_HZ = 50


def track_f0(audio: Floats, low_hz: float = 60, high_hz: float = 600) -> F0Contour:
    """Estimate F0 by a Viterbi search over the peaks of each frame's normalized autocorrelation."""
    from scipy import fft

    from infantsim.dsp.kernels.pitch import find_best_path, find_lag_candidates

    min_lag, max_lag = int(SAMPLE_RATE_HZ / high_hz), int(SAMPLE_RATE_HZ / max(low_hz, _MIN_F0_HZ)) + 2
    fft_size = fft.next_fast_len(_WINDOW_SAMPLES + max_lag, real=True)
    padded = np.pad(audio.astype(np.float32), (_WINDOW_SAMPLES * 5 // 8, fft_size))
    frames = sliding_window_view(padded, fft_size)[::FRAME_SAMPLES][: len(audio) // FRAME_SAMPLES + 1]
    products = fft.irfft(fft.rfft(frames) * fft.rfft(frames[:, :_WINDOW_SAMPLES], fft_size).conj(), fft_size)
    log_lags, scores, peaks = find_lag_candidates(
        padded, products[:, : max_lag + 1].copy(), FRAME_SAMPLES, _WINDOW_SAMPLES, min_lag, _ENERGY_FLOOR
    )
    contour = np.zeros(len(frames))
    for start, end in _find_voiced_runs(peaks[:, 0] > _VOICING_THRESHOLD):
        contour[start:end] = SAMPLE_RATE_HZ / 2 ** find_best_path(log_lags[start:end], scores[start:end])
    return contour


def _find_voiced_runs(is_voiced: NDArray[np.bool_]) -> list[list[int]]:
    """Return [start, end] for each run of at least three voiced frames."""
    edges = np.flatnonzero(np.diff(is_voiced, prepend=False, append=False)).reshape(-1, 2)
    return [[start, end] for start, end in edges.tolist() if end - start >= 3]


def apply_f0_contour(audio: Floats, contour: F0Contour, target: F0Contour) -> Floats:
    """Change F0 from `contour` to `target` by pitch-synchronous overlap-add, preserving timing and formants.

    `contour` must be a possible result of `track_f0(audio)`, and `target` must be positive wherever `contour` is.
    """
    from infantsim.dsp.kernels.pitch import find_pitch_marks, respace_grains

    margin = 3 * SAMPLE_RATE_HZ // _MIN_F0_HZ  # exceeds any grain, since the kernels check no bounds
    source = np.pad(audio.astype(np.float32), margin)
    output = source.copy()
    for start, end in _find_voiced_runs(contour > 0):
        offset, old_hz, new_hz = margin + FRAME_SAMPLES * start, contour[start:end], target[start:end]
        marks = np.sort(find_pitch_marks(source, offset, FRAME_SAMPLES, SAMPLE_RATE_HZ / old_hz))
        if len(marks) >= 3:
            frequencies = new_hz / SAMPLE_RATE_HZ
            respace_grains(source, output, marks, offset, FRAME_SAMPLES, frequencies, new_hz / old_hz)
    return output[margin:-margin]
