"""Measurements of the synthetic noise loops."""

import csv
from functools import cache

import numpy as np
import pytest
import soundfile
import soxr
from scipy import fft, signal

from infantsim.environments.home.acoustics.household_noise import (
    BLOCK_FRAMES,
    LOOP_SAMPLES,
    add_circular,
    normalize_rms,
    synthesize_dry_loop,
)
from infantsim.environments.home.acoustics.noise_loops import (
    convolve_circular,
    make_babble_loop,
    make_household_loop,
    make_television_loop,
)
from infantsim.environments.home.acoustics.noise_sources import (
    SOURCES_BY_ACTIVITY,
    ContinuousSource,
    NoiseSources,
)
from infantsim.environments.home.acoustics.rooms import make_room
from infantsim.materials.objects import ACTIVITIES
from infantsim.seeds import generator

OCTAVES_HZ = (125, 250, 500, 1000, 2000, 4000)
MODULATIONS_HZ = ((0.2, 2), (2, 8), (8, 25))

get_hann_window = cache(np.hanning)


@cache
def make_loops(activity, rt60_s=0.45):
    return [
        make_household_loop(seed, activity, make_room(seed, "living_room", rt60_s))
        for seed in range(100, 104)
    ]


def measure_levels_db(audio, span_s):
    window_size = round(span_s * 16_000)
    return 10 * np.log10(
        np.mean(audio[: len(audio) // window_size * window_size].reshape(-1, window_size) ** 2, axis=1)
    )


def measure_steepest_onset_db(audio):
    """Return the largest level increase within 20 ms, after pre-emphasis."""
    frame_levels_db = measure_levels_db(np.diff(audio), 0.01)
    return np.max(frame_levels_db[2:] - frame_levels_db[:-2])


def measure_band_db(audio, low_hz, high_hz):
    hz, power = (
        np.fft.rfftfreq(len(audio), 1 / 16_000),
        abs(fft.rfft(audio * get_hann_window(len(audio)))) ** 2,
    )
    return 10 * np.log10(power[(low_hz <= hz) & (hz < high_hz)].sum() / power.sum())


def compute_profile(clip):
    """Return each octave's relative power in dB, each modulation band's depth, and the crest factor."""
    envelope = np.sqrt(np.mean(clip.reshape(-1, 320) ** 2, axis=1))
    hz, depth = signal.periodogram(envelope / envelope.mean(), 50, scaling="spectrum")
    return [
        *(measure_band_db(clip, centre / 2**0.5, centre * 2**0.5) for centre in OCTAVES_HZ),
        *(np.sqrt(depth[(low <= hz) & (hz < high)].sum()) for low, high in MODULATIONS_HZ),
        20 * np.log10(abs(clip).max() / clip.std()),
    ]


def make_modulated_tone(hz):
    """Return 1 s of a tone with 4 Hz amplitude modulation."""
    times_s = np.arange(16_000) / 16_000
    return (np.sin(2 * np.pi * hz * times_s) * np.sin(4 * np.pi * times_s) ** 2).astype(np.float32)


def test_noise_sources_cover_all_activities():
    assert set(SOURCES_BY_ACTIVITY) == set(ACTIVITIES)


@pytest.mark.parametrize("rt60_s", [0, 0.45])
@pytest.mark.parametrize("activity", ACTIVITIES)
def test_household_loop_has_steady_intermittent_and_impulsive_components(activity, rt60_s):
    for loop in make_loops(activity, rt60_s):
        assert (loop.shape, loop.dtype) == ((LOOP_SAMPLES,), np.float32)
        assert loop.std() == pytest.approx(1, abs=0.01)
        assert measure_levels_db(loop, 0.02).min() > -25
        assert 2.8 < measure_levels_db(loop, 1).std() < 5.2
        steady = np.fft.irfft(np.fft.rfft(loop) * np.exp(2j * np.pi * generator("steady").random(192_001)))
        assert measure_levels_db(steady, 1).std() < 0.5
        assert measure_steepest_onset_db(loop) > measure_steepest_onset_db(steady) + 6


def test_household_loop_is_continuous_at_wraparound():
    all_loops = [loop for activity in ACTIVITIES for loop in make_loops(activity)]
    seam_ratios = [
        (loop[0] - loop[-1]) ** 2 / np.mean(np.diff(np.roll(loop, 400)[:800]) ** 2) for loop in all_loops
    ]
    jumps_db = [np.diff(measure_levels_db(loop, 0.1)[[-1, 0]]) for loop in all_loops]
    assert np.mean(seam_ratios) < 2
    assert np.median(np.abs(jumps_db)) < 1.5


def test_continuous_source_power_is_uniform_within_frames_and_blocks():
    steady = NoiseSources((ContinuousSource((0,) * 8, modulation=(1, 0)),), (), ())
    power = synthesize_dry_loop(generator("steady"), steady).reshape(-1, 256) ** 2
    assert power.reshape(-1, 8, 32).mean(axis=(0, 2)) == pytest.approx(1, abs=0.08)
    assert power[::BLOCK_FRAMES].mean() == pytest.approx(1, abs=0.25)


def test_convolve_circular_matches_fft_reference():
    rng = generator("convolution")
    loop = rng.standard_normal(LOOP_SAMPLES, np.float32)
    for tap_count in (1, 7000, 70_000):
        response = rng.standard_normal(tap_count, np.float32)
        expected = fft.irfft(fft.rfft(loop) * fft.rfft(response, LOOP_SAMPLES))
        np.testing.assert_allclose(
            normalize_rms(convolve_circular(loop, response)), normalize_rms(expected), atol=1e-4
        )


def test_household_loop_is_deterministic_and_uncorrelated_across_seeds():
    first, second, *_ = make_loops("meal")
    assert np.array_equal(make_household_loop(100, "meal", make_room(100, "living_room", 0.45)), first)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


def test_spectra_and_modulation_are_within_esc50_percentiles(reference_data):
    directory = reference_data / "household_noise"
    with (directory / "index.csv").open(encoding="utf-8") as file:
        real_clips = [
            soxr.resample(*soundfile.read(directory / row["file"]), 16_000) for row in csv.DictReader(file)
        ]
    low, high = np.percentile([compute_profile(clip - clip.mean()) for clip in real_clips], [5, 95], axis=0)
    for activity in ACTIVITIES:
        clips = [clip for loop in make_loops(activity) for clip in loop[:320_000].reshape(4, -1)]
        medians = np.median([compute_profile(clip) for clip in clips], axis=0)
        assert np.all((low < medians) & (medians < high)), (activity, low, medians, high)


@pytest.mark.parametrize("make_loop", [make_television_loop, make_babble_loop])
@pytest.mark.parametrize("rt60_s", [0, 0.45])
def test_speech_noise_loop_contains_all_clips_and_no_silence(make_loop, rt60_s):
    room = make_room(1, "living_room", rt60_s)
    loop = make_loop(1, [make_modulated_tone(2300), 0.001 * make_modulated_tone(3100)], room)
    assert (loop.shape, loop.dtype) == ((LOOP_SAMPLES,), np.float32)
    assert loop.std() == pytest.approx(1, abs=0.01)
    assert min(measure_band_db(loop, 2250, 2350), measure_band_db(loop, 3050, 3150)) > -15
    assert measure_levels_db(loop, 0.25).min() > -30


def test_television_loop_attenuates_bass_and_contains_music():
    room = make_room(1, "living_room", 0)
    white_noise = [generator("hiss").standard_normal(16_000, np.float32)]
    assert (
        measure_band_db(make_television_loop(1, white_noise, room), 30, 90)
        < measure_band_db(make_babble_loop(1, white_noise, room), 30, 90) - 10
    )
    assert -25 < measure_band_db(make_television_loop(1, [make_modulated_tone(3100)], room), 100, 1500) < -5
    assert measure_band_db(make_babble_loop(1, [make_modulated_tone(3100)], room), 100, 1500) < -60


def test_add_circular_wraps_around():
    loop = np.zeros(4, np.float32)
    add_circular(loop, 7, np.arange(1, 7, dtype=np.float32))
    assert loop.tolist() == [2 + 6, 3, 4, 1 + 5]
