"""Tests the parameters and prosody of the espeak-ng voices by measuring their audio."""

import csv
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from infantsim.features import log_mel
from infantsim.materials.language import load_language
from infantsim.materials.objects import load_naming_rates
from infantsim.materials.voices import (
    HELD_OUT_VOICE_COUNT,
    Phonemes,
    estimate_duration_s,
    held_out_voices,
    list_training_voices,
    speak,
)
from support.marks import mark_slow
from support.phonetics import measure_final_rise, measure_log_f0

TRAINING_VOICES = list_training_voices(["espeak"], "en-us")
HELD_OUT_VOICES = held_out_voices(["espeak"], "en-us")
ALL_VOICES = TRAINING_VOICES + HELD_OUT_VOICES
STYLES = ("infant_directed", "adult_directed")
TEXTS = ["Look at the yellow ball.", "Do you want your bunny?", "What a lovely morning!", "Are you warm?"]


@pytest.fixture(scope="module")
def measurements():
    """Per style, (voice, log F0 per frame, sample count) for each text by each adult training voice."""
    adult_voices = [voice for voice in TRAINING_VOICES if voice.kind != "child"]
    return {
        style: [
            (voice, measure_log_f0(shard.audio(index), voice), shard.lengths[index])
            for voice in adult_voices
            for shard in [speak(voice, "en-us", style, TEXTS, seed)]
            for index in range(len(shard))
        ]
        for seed, style in enumerate(STYLES)
    }


def test_voice_lists_have_expected_counts_and_interleave_kinds():
    assert Counter(voice.kind for voice in TRAINING_VOICES) == {"woman": 20, "man": 16, "child": 8}
    assert len(HELD_OUT_VOICES) == HELD_OUT_VOICE_COUNT == 18
    assert len({voice.name for voice in ALL_VOICES}) == 62
    for voices in (TRAINING_VOICES[:24], HELD_OUT_VOICES):
        assert [voice.kind for voice in voices] == ["woman", "man", "child"] * (len(voices) // 3)
    assert list_training_voices(["espeak"], "fr") == TRAINING_VOICES


def test_voices_are_identifiable_from_mean_spectrum():
    def compute_mean_spectrum(voice, seed):
        shard = speak(voice, "en-us", "adult_directed", TEXTS[:1] * 4, seed)
        features = log_mel(np.concatenate([shard.audio(index) for index in range(4)]))
        spectrum = np.log(np.exp(features).mean(axis=0))[8:]
        return spectrum - spectrum.mean()

    first, second = (
        np.array([compute_mean_spectrum(voice, seed) for voice in ALL_VOICES]) for seed in (1, 2)
    )
    distances = np.linalg.norm(first[:, None] - second, axis=2)
    assert np.mean(distances.argmin(axis=1) == np.arange(len(first))) > 0.9


def test_formant_ratios_match_hillenbrand_measurements():
    """Hillenbrand et al. (1995) measured women's formants 16% above men's, and children's 25% above."""

    def measure_f2_hz(voice):
        shard = speak(voice, "en-us", "adult_directed", [Phonemes(("ɛ",))] * 4, 0)
        power = sum(np.abs(np.fft.rfft(shard.audio(index), 16_000)) ** 2 for index in range(4))
        return 1400 + np.convolve(power, np.hanning(500), "same")[1400:2400].argmax()

    # The median is unstable, since F2 varies by 15% within a kind and there are only 8 children.
    men_hz, women_hz, children_hz = (
        np.mean([measure_f2_hz(voice) for voice in TRAINING_VOICES if voice.kind == kind])
        for kind in ("man", "woman", "child")
    )
    assert women_hz / men_hz == pytest.approx(1.16, abs=0.04)
    assert children_hz / men_hz == pytest.approx(1.25, abs=0.04)


def test_measured_f0_matches_voice_f0(measurements):
    errors = [log_f0.mean() - np.log(voice.f0_hz) for voice, log_f0, _ in measurements["adult_directed"]]
    assert np.mean(errors) == pytest.approx(0, abs=0.05)
    assert np.std(errors) == pytest.approx(0.12, abs=0.04)


def test_infant_directed_style_increases_f0_range_and_duration(measurements):
    infant_directed, adult_directed = (
        np.mean([(log_f0.mean(), log_f0.std(), length) for _, log_f0, length in measurements[style]], axis=0)
        for style in STYLES
    )
    assert np.exp(infant_directed[0] - adult_directed[0]) == pytest.approx(1.24, abs=0.05)
    assert 0.22 < adult_directed[1] < infant_directed[1] < 0.3
    assert infant_directed[2] / adult_directed[2] == pytest.approx(1.24, abs=0.05)


@pytest.mark.parametrize(("style", "register"), [("infant_directed", "IDS"), ("adult_directed", "ADS")])
def test_female_f0_matches_manybabies_corpus(measurements, reference_data, style, register):
    with (reference_data / "environment" / "ids_ads_acoustics.csv").open(encoding="utf-8") as file:
        corpora = {row["corpus"]: row for row in csv.DictReader(file) if row["register"] == register}
    expected = corpora["mb"]
    means = [log_f0.mean() for voice, log_f0, _ in measurements[style] if voice.kind == "woman"]
    assert np.exp(np.mean(means)) == pytest.approx(float(expected["f0_geomean_hz"]), rel=0.06)
    real_sds = [float(row["between_utt_sd_log_f0"]) for row in corpora.values()]
    assert min(real_sds) - 0.035 < np.std(means) < max(real_sds)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("language", "text"), [("en-us", "You want the bunny"), ("fr", "Tu veux le ballon")])
def test_final_f0_rises_in_questions_and_falls_in_statements(language, text, style):
    rises = np.array(
        [
            [measure_final_rise(shard.audio(index), voice) for index in range(2)]
            for voice in TRAINING_VOICES[:30]
            for shard in [speak(voice, language, style, [f"{text}?", f"{text}."], 3)]
        ]
    )
    assert np.mean(rises[:, 0] > 0) >= 0.9
    assert np.mean(rises[:, 1] < 0) >= 0.8


def test_repeated_text_varies_in_tempo_f0_and_contour():
    voice = TRAINING_VOICES[0]
    shard = speak(voice, "en-us", "infant_directed", TEXTS[:1] * 32, 4)
    tracks = [measure_log_f0(shard.audio(index), voice) for index in range(32)]
    assert np.std(np.log(shard.lengths)) > 0.07
    assert np.std([track.mean() for track in tracks]) > 0.08
    contours = [np.interp(np.linspace(0, len(t) - 1, 20), np.arange(len(t)), t) for t in tracks]
    assert np.mean([np.corrcoef(a, b)[0, 1] for a, b in combinations(contours, 2)]) < 0.8


def test_prosody_is_matched_by_index_within_voice_only():
    def measure_lengths(voice_index, text):
        return speak(TRAINING_VOICES[voice_index], "en-us", "adult_directed", [text] * 32, 5).lengths

    assert np.corrcoef(measure_lengths(0, "the bin"), measure_lengths(0, "the din"))[0, 1] > 0.95
    assert abs(np.corrcoef(measure_lengths(0, "the bin"), measure_lengths(1, "the bin"))[0, 1]) < 0.5


@pytest.mark.parametrize("code", ["en", *mark_slow("fr")])
@pytest.mark.parametrize("register", ["child", "adult"])
def test_duration_estimate_is_unbiased(code, register):
    language, rng = load_language(code), np.random.default_rng(11)
    nouns = list(load_naming_rates("seedlings"))[:100]
    style = STYLES[register == "adult"]
    estimated_s, actual_s = [], []
    for voice in TRAINING_VOICES:
        namings = [(str(noun),) for noun in rng.choice(nouns, 3)] if register == "child" else []
        texts = [
            language.say(rng, register=register, age_months=12, naming=naming, avoid=frozenset()).text
            for naming in namings + [()] * 7
        ]
        estimated_s += [estimate_duration_s(text, style, language.espeak) for text in texts]
        actual_s += list(speak(voice, language.espeak, style, texts, 11).lengths / 16_000)
    assert sum(estimated_s) / sum(actual_s) == pytest.approx(1, abs=0.035)
    assert np.std(np.log(estimated_s) - np.log(actual_s)) < 0.2
