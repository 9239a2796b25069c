"""Span and window augmentations, checked by measuring their output."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from infantsim.features import log_mel
from infantsim.learners.data import window_augmentation as augmentation
from infantsim.learners.data.normalization import INITIAL_MEAN
from infantsim.learners.data.packed_spans import subtract_noise
from infantsim.learners.data.padded_spans import PaddedSpanInput, pad_spans
from infantsim.learners.memory import dequantize_log_mel
from infantsim.seeds import generator

TIMES_S = np.arange(32_000) / 16_000
LOG_POWER_TO_DB = 10 / np.log(10)


def make_tone(frequency_hz, start_s=0.0, end_s=2.0):
    tone = 0.05 * np.sin(2 * np.pi * frequency_hz * TIMES_S) * (start_s <= TIMES_S) * (end_s > TIMES_S)
    return tone.astype(np.float32)


def apply_transform(transform, window, amount):
    return transform(torch.from_numpy(window)[None], torch.tensor([float(amount)]))[0].numpy()


def make_span_features(spans, rng):
    padded = pad_spans(spans, len(spans), rng)
    return PaddedSpanInput()(
        padded._make(None if field is None else torch.as_tensor(field) for field in padded)
    )


@given(st.lists(st.integers(1, 300), min_size=1, max_size=3), st.integers(0, 1000))
def test_padded_spans_keep_their_frames_and_tempo_is_bounded(frame_counts, seed):
    rng = generator("sound", seed)
    spans = [torch.from_numpy(rng.integers(20, 90, (count, 40), np.uint8)) for count in frame_counts]
    plain, augmented = make_span_features(spans, None), make_span_features(spans, rng)
    assert augmented.features.isfinite().all()
    for row, (span, length) in enumerate(zip(spans, augmented.lengths, strict=True)):
        expected = np.logaddexp(0, dequantize_log_mel(span.numpy()) - INITIAL_MEAN)
        np.testing.assert_allclose(plain.features[row, : plain.lengths[row]], expected, atol=1e-5)
        assert max(1, 0.8 * len(span) - 1) <= length <= 1.25 * len(span) + 1
        assert augmented.features[row, :length].all() and not augmented.features[row, length:].any()


def test_subtract_noise_attenuates_stationary_noise_only():
    frames = torch.zeros(40, 40)
    frames[30] = 7
    gain_db = (subtract_noise(frames, torch.ones(40)) - frames).numpy() * LOG_POWER_TO_DB
    assert gain_db[0] == pytest.approx(-17, abs=0.1) and gain_db[30] == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("cents", [-300, 0, 120, 300])
@pytest.mark.parametrize("frequency_hz", [220, 1500])
def test_waveform_pitch_shift_preserves_level_and_timing(frequency_hz, cents):
    tone = make_tone(frequency_hz, 1.0, 1.5)
    shifted = apply_transform(augmentation.shift_waveform_pitch, tone, cents)
    peak_hz = np.abs(np.fft.rfft(shifted)).argmax() / 2
    assert peak_hz == pytest.approx(frequency_hz * 2 ** (cents / 1200), rel=0.005)
    assert np.average(TIMES_S, weights=shifted**2) == pytest.approx(1.25, abs=0.01)
    assert shifted.std() == pytest.approx(tone.std(), rel=0.1)


def test_waveform_pitch_shift_by_zero_cents_is_identity_and_large_shift_does_not_alias():
    audio = make_tone(440) + make_tone(3100, 0.3, 0.9)
    np.testing.assert_allclose(apply_transform(augmentation.shift_waveform_pitch, audio, 0), audio, atol=5e-4)
    assert apply_transform(augmentation.shift_waveform_pitch, make_tone(7500), 300).std() < 1e-3


@pytest.mark.parametrize("cents", [-300, 0, 300])
@pytest.mark.parametrize("frequency_hz", [400, 950, 3000])
def test_log_mel_pitch_shift_matches_shifted_tone(frequency_hz, cents):
    def compute_centroid(frames):
        return np.average(np.arange(40), weights=np.exp(frames[50]))

    actual = apply_transform(augmentation.shift_log_mel_pitch, log_mel(make_tone(frequency_hz)), cents)
    expected = log_mel(make_tone(frequency_hz * 2 ** (cents / 1200)))
    assert compute_centroid(actual) == pytest.approx(compute_centroid(expected), abs=0.4)


@pytest.mark.parametrize("waveform", [False, True])
@pytest.mark.parametrize("rt60_s", [0.4, 1.0])
def test_reverberation_has_requested_rt60_and_preserves_energy(waveform, rt60_s):
    burst = generator("burst").standard_normal(32_000).astype(np.float32) * (abs(TIMES_S - 0.9) < 0.1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if waveform:
            frames = log_mel(apply_transform(augmentation.reverberate_waveform, burst, rt60_s))
        else:
            frames = apply_transform(augmentation.reverberate_log_mel, log_mel(burst), rt60_s)
    power = np.exp(frames).sum(1)
    slope_db_per_frame = np.polyfit(np.arange(20), 10 * np.log10(power[104:124]), 1)[0]
    assert -0.6 / slope_db_per_frame == pytest.approx(rt60_s, rel=0.1)
    assert power.sum() == pytest.approx(np.exp(log_mel(burst)).sum(), rel=0.1)
    assert power[:78].max() < 1e-5 * power.max()
