"""Pitch-preserving time stretching by waveform-similarity overlap-add (WSOLA)."""

from collections.abc import Sequence

import numpy as np

from infantsim.units import Floats

HOP_SAMPLES = 192
WINDOW_SAMPLES = 2 * HOP_SAMPLES
MAX_DRIFT_SAMPLES = 112
"""Maximum offset of a window from its nominal position. Twice this is one period of the lowest voice."""


def stretch_audio(audio: Floats, sources: Sequence[int], targets: Sequence[int]) -> Floats:
    """Move the sample positions `sources` to `targets`. Both rise from 0 to the old and the new length.

    The waveform is copied unchanged until it drifts beyond `MAX_DRIFT_SAMPLES`. It then jumps to the most similar
    window near the nominal position, which repeats or drops complete pitch periods.
    """
    hops = np.arange(1, targets[-1] // HOP_SAMPLES + 2) * HOP_SAMPLES
    padded = np.pad(audio, (HOP_SAMPLES + MAX_DRIFT_SAMPLES, 3 * WINDOW_SAMPLES))
    starts = [MAX_DRIFT_SAMPLES]
    for earliest in np.interp(hops, targets, sources).round().astype(int).tolist():
        start, latest = starts[-1] + HOP_SAMPLES, earliest + 2 * MAX_DRIFT_SAMPLES
        if not earliest <= start <= latest:
            template = padded[start : start + WINDOW_SAMPLES]
            start = earliest + _find_best_offset(padded[earliest : latest + WINDOW_SAMPLES], template)
        starts.append(start)
    windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW_SAMPLES)[starts]
    windows *= np.hanning(WINDOW_SAMPLES + 1)[:-1]
    stretched: Floats = (windows[:-1, HOP_SAMPLES:] + windows[1:, :HOP_SAMPLES]).ravel()[: targets[-1]]
    return stretched


def _find_best_offset(region: Floats, template: Floats) -> int:
    energy = np.cumsum(np.square(np.append(0.0, region)))
    norms = np.sqrt(energy[len(template) :] - energy[: -len(template)] + 1e-9)
    return int((np.correlate(region, template) / norms).argmax())
