"""Decides from the waveforms whether two roughly aligned signals are copies of one recording.

Two takes of a word have similar spectra but unrelated phases. A copy preserves the phases of its strong components
through resampling, gain and lossy coding.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from infantsim.lab.leakage.hashing import RATE_HZ
from infantsim.units import Floats

MIN_PHASE_AGREEMENT = 0.72
"""docs/probes.md gives the error rates at this threshold, and the data on which it was selected."""
CONTEXT_SAMPLES = RATE_HZ // 4
"""The length that is compared on each side of a hash match."""
MAX_LAG_SAMPLES = 96
WINDOW_SAMPLES, HOP_SAMPLES = 256, 64
BINS = slice(6, 109)
"""From 190 to 3,400 Hz."""
DYNAMIC_RANGE_DB = 60.0
SILENCE_DB = -200.0
UPSAMPLING_FACTOR = 2
MIN_FRAME_COUNT, MIN_BIN_COUNT = 10, 20
"""Effective numbers of weighted frames (80 ms) and bins (625 Hz). Unrelated clicks and pure tones agree in phase."""


def compute_phase_agreement(stimulus: Floats, reference: Floats) -> float:
    """Return the weighted mean phase agreement at the best lag: 1 for a copy, and near 0 for unrelated audio.

    The signals are at `RATE_HZ`, equally long, and aligned to within `MAX_LAG_SAMPLES`. A time-frequency cell's
    weight is its level above a floor in the signal in which it is weaker, so that padding has no weight.
    """
    spectra, lag = _compute_spectra(stimulus, 0), 0
    for _ in range(2):  # the second pass has no loss from misaligned windows
        other = _compute_spectra(reference, lag)
        weights = np.minimum(_compute_weights(spectra), _compute_weights(other))
        cross = other * spectra.conj()
        summed = (weights * cross / np.maximum(np.abs(cross), 1e-30)).sum(axis=0)
        size = UPSAMPLING_FACTOR * WINDOW_SAMPLES
        correlation = np.abs(fft.ifft(summed, size, norm="forward"))
        lags = fft.fftfreq(size, 1 / WINDOW_SAMPLES)
        best = np.argmax(correlation * (np.abs(lags + lag) <= MAX_LAG_SAMPLES))
        lag += round(lags[best])
    total = weights.sum()
    for axis, min_count in ((1, MIN_FRAME_COUNT), (0, MIN_BIN_COUNT)):
        if total**2 <= min_count * np.square(weights.sum(axis)).sum():
            return 0.0
    return float(correlation[best] / total)


def _compute_spectra(signal: Floats, lag: int) -> NDArray[np.complex128]:
    """Return the STFT of `signal` advanced by `lag`. Its ends are tapered, since two cuts would agree in phase."""
    distances = np.minimum(np.arange(len(signal)), np.arange(len(signal))[::-1])
    taper = np.sin(np.pi / 2 * np.minimum(distances / (WINDOW_SAMPLES / 2), 1)) ** 2
    padded = np.roll(np.pad(signal * taper, WINDOW_SAMPLES), -lag)
    frames = sliding_window_view(padded, WINDOW_SAMPLES)[::HOP_SAMPLES] * np.hanning(WINDOW_SAMPLES)
    return np.asarray(fft.rfft(frames)[:, BINS])


def _compute_weights(spectra: NDArray[np.complex128]) -> NDArray[np.float64]:
    levels_db = 20 * np.log10(np.abs(spectra) + 1e-30)
    return np.asarray(np.maximum(levels_db - max(levels_db.max() - DYNAMIC_RANGE_DB, SILENCE_DB), 0))
