"""Log-Mel features: 40 Slaney bands of a 25 ms Hann window, every 10 ms.

Frame i ends at sample 160 (i + 1) and the power floor is fixed, so frames are causal and independent of chunking.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from infantsim.units import FRAME_SAMPLES, SAMPLE_RATE_HZ, Floats

MEL_BANDS = 40
WINDOW_SAMPLES = 400
OVERLAP_SAMPLES = WINDOW_SAMPLES - FRAME_SAMPLES
FFT_SAMPLES = 512
POWER_FLOOR = 1e-6
LOG_MEL_RANGE = (-14.0, 20.0)


def design_mel_filters() -> tuple[Floats, Floats]:
    """Return librosa's Hann window and (bands, bins) Mel filters, without importing it, which takes seconds."""
    window = np.hanning(WINDOW_SAMPLES + 1)[:-1]
    log_step = np.log(6.4) / 27  # Slaney's scale is linear up to mel 15, which is 1 kHz
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE_HZ / 2000) / log_step, MEL_BANDS + 2)
    edges_hz = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step))
    bins_hz = np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE_HZ)
    filters = [
        np.interp(bins_hz, [low_hz, center_hz, high_hz], [0, 2 / (high_hz - low_hz), 0])
        for low_hz, center_hz, high_hz in np.lib.stride_tricks.sliding_window_view(edges_hz, 3)
    ]
    return window.astype(np.float32), np.array(filters, np.float32)


@cache
def _build_filter_bank() -> Callable[[Floats, Floats], Floats]:
    from infantsim.dsp.kernels.filter_bank import FilterBank

    window, filters = design_mel_filters()
    return FilterBank(window, FRAME_SAMPLES, filters, POWER_FLOOR)


def log_mel(audio: Floats, previous_audio: Floats | None = None) -> Floats:
    """Compute features of shape (len(audio) // 160, 40). `previous_audio` precedes `audio`; the default is silence."""
    left_context = np.zeros(OVERLAP_SAMPLES, np.float32)
    if previous_audio is not None:
        tail = previous_audio[-OVERLAP_SAMPLES:]
        left_context[OVERLAP_SAMPLES - len(tail) :] = tail
    return _build_filter_bank()(left_context, audio)
