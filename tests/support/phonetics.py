"""Acoustic measurements that are independent of a clip's labels, and assertions for every engine's clips."""

from itertools import pairwise

import numpy as np

from infantsim.dsp.pitch import track_f0

SIBILANT_TEXT = "Ma saw a shoe"
SIBILANT_WORDS = ("saw", "shoe")
"""The words of `SIBILANT_TEXT` that start with a sibilant after a vowel."""


def measure_log_f0(audio, voice):
    contour = track_f0(audio, max(0.45 * voice.f0_hz, 55), 3 * voice.f0_hz)
    return np.log(contour[contour > 0])


def measure_final_rise(audio, voice):
    """Return the log F0 of the last 80 ms of voicing minus that of an earlier 120 ms."""
    log_f0 = measure_log_f0(audio, voice)
    return np.median(log_f0[-8:]) - np.median(log_f0[-24:-12]) if len(log_f0) > 12 else np.nan


def detect_frication_onsets(audio):
    """Return the first sample of each run of over 35 ms with more energy above 2 kHz than below 1 kHz.

    The energy below 1 kHz must also be 15 dB below its maximum, which excludes vowels with strong upper formants.
    """
    spectrum, hz = np.fft.rfft(audio), np.fft.rfftfreq(len(audio), 1 / 16_000)
    low, high = (
        np.convolve(np.fft.irfft(spectrum * band, len(audio)) ** 2, np.ones(160), "same")
        for band in (hz < 1000, hz > 2000)
    )
    is_frication = (high > low) & (low < low.max() * 10 ** (-15 / 10))
    starts, ends = np.flatnonzero(np.diff(is_frication, prepend=False, append=False)).reshape(-1, 2).T
    return starts[ends - starts > 560]


def measure_sibilant_errors_ms(clip):
    """Return the distance from the start of each of `SIBILANT_WORDS` to the nearest frication onset."""
    onsets = detect_frication_onsets(clip.audio)
    return [np.abs(onsets - word.start).min() / 16 for word in clip.words if word.label in SIBILANT_WORDS]


def assert_intervals_cover_clip(clip):
    """Assert that words span the clip, that phones exactly cover the words, and that neither end is silent."""
    assert (clip.words[0].start, clip.words[-1].end) == (0, len(clip.audio))
    assert all(previous.end <= word.start for previous, word in pairwise(clip.words))
    covered_phones = []
    for word in clip.words:
        phones = [phone for phone in clip.phones if word.start <= phone.start < word.end]
        assert [phone.start for phone in phones] + [word.end] == [word.start] + [
            phone.end for phone in phones
        ]
        covered_phones += phones
    assert tuple(covered_phones) == clip.phones
    assert all(phone.start < phone.end and phone.label and "ˈ" not in phone.label for phone in clip.phones)
    amplitude = np.abs(clip.audio)
    # Trimming retains 10 ms of a first phone that is entirely silent, such as a closure.
    onset_sample_count = 400 if clip.phones[0].end == 160 else 160
    assert min(amplitude[:onset_sample_count].max(), amplitude[-240:].max()) > amplitude.max() / 300
