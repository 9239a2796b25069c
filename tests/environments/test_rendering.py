"""Mixtures and the CPU renderer, compared with direct computations."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import signal

from infantsim.environments.home.acoustics.playback import SPEEDS_PERCENT
from infantsim.environments.home.rendering.cpu_renderer import ClipRenderer, render_noise
from infantsim.environments.home.rendering.mixture import CROSSFADE_SAMPLES, NoiseTracks
from infantsim.environments.home.rendering.torch_noise import TorchNoiseRenderer
from infantsim.seeds import generator
from infantsim.units import db_spl_to_pascals
from support.home_env import collect_day, make_home_env

SHORT_DAY = {"sample": 0.01, "naming_scale": 8.0}
STEP_SAMPLES = 64_000


def render_clip(clip, impulse_response, speed_percent=100, tilt=0.0):
    dry_length = round(len(clip) * 100 / speed_percent)
    return ClipRenderer([impulse_response]).render_clip(clip, dry_length, tilt, speed_percent, 0, 60.0)


@pytest.mark.parametrize("speed_percent", SPEEDS_PERCENT)
@pytest.mark.parametrize("sample_count", [330, 4001])
def test_render_clip_matches_analytic_resampling_tilt_and_convolution(speed_percent, sample_count):
    rng = generator("tones", SPEEDS_PERCENT.index(speed_percent))
    frequencies, phases = rng.uniform(0.01, 0.4, (2, 5, 1))
    response = (rng.standard_normal(40) * np.geomspace(1, 0.01, 40)).astype(np.float32)

    def evaluate_tones(times):
        window = np.sinc(times / sample_count * 2 - 1) ** 4
        return np.sin(2 * np.pi * (frequencies * times + phases)).sum(axis=0) * window

    dry_length = round(sample_count * 100 / speed_percent)
    times = np.arange(dry_length) * speed_percent / 100
    expected = np.convolve(evaluate_tones(times) + 0.2 * evaluate_tones(times - 1), response)
    expected *= db_spl_to_pascals(60) / np.sqrt(np.mean(expected[:dry_length] ** 2))
    clip = evaluate_tones(np.arange(sample_count)).astype(np.float32)
    actual = render_clip(clip, response, speed_percent, 0.2)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@given(st.integers(1, 80_000), st.integers(1, 48_000))
@example(1, 1)
def test_render_clip_has_no_truncation_or_wraparound(sample_count, tap_count):
    """The clip is int16, as in the cache, and the impulse response does not decay."""
    rng = generator("lengths", sample_count, tap_count)
    clip = rng.integers(-32767, 32767, sample_count, np.int16)
    response = rng.standard_normal(tap_count, np.float32)
    expected = signal.fftconvolve(clip.astype(float), response.astype(float))
    expected *= db_spl_to_pascals(60) / np.sqrt(np.mean(expected[:sample_count] ** 2))
    actual = render_clip(clip, response)
    np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


def test_speed_increase_does_not_alias():
    """At 112% speed, 7.5 kHz becomes 8.4 kHz, which would alias to 7.6 kHz."""
    tones = np.sin(2 * np.pi * np.outer([7000, 7500], np.arange(16_000) / 16_000)).sum(axis=0)
    clip = (tones * np.hanning(16_000)).astype(np.float32)
    audio = render_clip(clip, np.ones(1, np.float32), 112)
    amplitudes = abs(np.fft.rfft(audio, 16_000))
    assert amplitudes.argmax() == 7840
    assert amplitudes[:7700].max() < 1e-5 * amplitudes.max()


@pytest.mark.parametrize("rt60_s", [0.0, 0.45, 3.0])
def test_audio_equals_sum_of_speech_tracks_with_full_tails(rt60_s):
    """At the longest RT60, some utterances lie entirely within the previous one's tail."""
    env = make_home_env(**SHORT_DAY, rt60_s=rt60_s, snr_db=np.inf)
    observations, rows = collect_day(env)
    speech, expected = env.episode.day.mixture.speech, np.zeros_like(observations["audio"])
    renderer = ClipRenderer(speech.responses)
    for i, (onset, dry_length) in enumerate(
        (rows[["onset_s", "duration_s"]] * 16_000).round().astype(int).values
    ):
        playback = [column.item(i) for column in speech.playbacks]
        expected[onset : speech.tail_ends[i]] += renderer.render_clip(
            speech.read_clip(i), int(dry_length), *playback
        )
    np.testing.assert_array_equal(observations["audio"], expected)


def test_audio_stream_can_start_at_any_step():
    env = make_home_env(**SHORT_DAY, rt60_s=2.0)
    for step_index, expected in enumerate(collect_day(env)[0]["audio"].reshape(-1, STEP_SAMPLES)):
        np.testing.assert_array_equal(next(env.episode.day.stream_audio(step_index)), expected)


def test_noise_matches_track_definition():
    """The tracks start close to each other and to the boundaries between steps."""
    env = make_home_env(**SHORT_DAY)
    env.reset(seed=1)
    starts = np.array([0, 100, 30_000, 30_000, 63_900, 64_100, 2 * STEP_SAMPLES])
    loops, rng = env.episode.day.mixture.noise.loops, generator("tracks")
    shifts = len(loops[0].samples) - rng.integers(1, 3 * STEP_SAMPLES, 7)
    noise = NoiseTracks(loops, rng.integers(len(loops), size=7), starts, shifts, rng.random(7))
    positions, expected = np.arange(3 * STEP_SAMPLES), 0
    for loop_index, start, shift, gain in zip(*noise[1:], strict=True):
        weights = np.clip((positions - start) / (CROSSFADE_SAMPLES - 1), 0, 1) if start else 1
        values = gain * loops[loop_index].samples.take(positions + shift, mode="wrap")
        expected = weights * values + (1 - weights) * expected
    actual = np.concatenate([render_noise(noise, start) for start in positions[::STEP_SAMPLES]])
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    output = torch.empty(1, len(positions))
    TorchNoiseRenderer("cpu", 10**7).write_noise(output, [(noise, 0)])
    np.testing.assert_allclose(output[0], expected, atol=1e-5)
