import csv

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from infantsim.dsp.pitch import apply_f0_contour, track_f0


def synthesize_vowel(f0_hz):
    """Sum harmonics under one formant at 1,500 Hz. `f0_hz` has one value per sample."""
    harmonics = np.arange(1, 50)[:, None]
    amplitudes = 1 / (1 + ((harmonics * f0_hz - 1500) / 250) ** 2) + 0.3 / harmonics
    sinusoids = np.cos(harmonics * 2 * np.pi * np.cumsum(f0_hz) / 16_000)
    return (amplitudes * (harmonics * f0_hz < 7000) * sinusoids).sum(axis=0).astype(np.float32)


def measure_formant_hz(audio):
    power = np.abs(np.fft.rfft(audio, 16_000))[800:2400] ** 2
    return np.average(np.arange(800, 2400), weights=power)


@given(st.floats(80, 380), st.floats(0.8, 1.25))
def test_track_f0_follows_linear_glide_in_log_frequency(start_hz, ratio):
    f0_hz = np.geomspace(start_hz, start_hz * ratio, 6400)
    np.testing.assert_allclose(track_f0(synthesize_vowel(f0_hz))[3:37], f0_hz[::160][3:37], rtol=0.02)


def test_white_noise_is_unvoiced_and_unmodified():
    noise = np.random.default_rng(0).normal(size=8000).astype(np.float32)
    contour = track_f0(noise)
    assert not contour.any()
    np.testing.assert_array_equal(apply_f0_contour(noise, contour, contour), noise)


@given(st.floats(100, 230), st.floats(0.6, 1.7))
def test_pitch_shift_preserves_length_formant_and_level(f0_hz, ratio):
    audio = synthesize_vowel(np.full(6400, f0_hz))
    contour = track_f0(audio)
    shifted = apply_f0_contour(audio, contour, contour * ratio)
    assert len(shifted) == len(audio)
    assert np.median(track_f0(shifted, 55)[4:36]) == pytest.approx(f0_hz * ratio, rel=0.02)
    assert measure_formant_hz(shifted) == pytest.approx(1500, rel=0.06)
    assert shifted.std() == pytest.approx(audio.std(), rel=0.35)


def test_track_f0_matches_hillenbrand_measurements(reference_data):
    with (reference_data / "hillenbrand" / "measurements.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[::5]
    relative_errors = []
    for row in rows:
        (path,) = (reference_data / "hillenbrand" / "audio").glob(f"{row['id']}.*")
        contour = track_f0(soundfile.read(path, dtype="float32")[0])
        relative_errors.append(abs(contour[round(float(row["center1_ms"]) / 10)] / float(row["f0"]) - 1))
    assert np.mean(np.array(relative_errors) < 0.1) > 0.95
