"""The preference and discrimination probes on their built-in stimuli."""

from collections import Counter
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from infantsim.contracts import ProbeError, Upbringing
from infantsim.dsp.pitch import track_f0
from infantsim.lab.stimuli.playing import MARGIN_SAMPLES
from infantsim.materials.language import load_language
from infantsim.materials.voices import pronounce
from infantsim.seeds import generator
from infantsim.settings import InputError
from support.marks import mark_slow
from support.probe_helpers import get_trial_values, make_probe
from support.stub_learners import (
    get_embedding,
    get_score,
    make_random_learner,
    make_stub_learner,
    make_surface_cue_learner,
    run_probe,
)

SMALL_SETTINGS = {
    "ids_preference": {"talkers": 6, "passages": 5},
    "phonotactic_preference": {"talkers": 6},
    "vowel_discrimination": {"talkers": 4},
    "tone_discrimination": {"talkers": 6, "syllables": 8},
}
PREFERENCES, DISCRIMINATIONS = list(SMALL_SETTINGS)[:2], list(SMALL_SETTINGS)[2:]
LANGUAGES = pytest.mark.parametrize("code", ["en", *mark_slow("fr")])
LENGTH_CONTRASTS = {"de a-aː", "ja a-aː"}


def make_environment(*languages):
    return Upbringing(("dog",), languages)


def make_small_probe(name, code="en", **settings):
    return make_probe(name, make_environment(code), **SMALL_SETTINGS[name] | settings)


def make_loss_learner(loss):
    return make_stub_learner(surprise=lambda played: played.repeat_frame(loss(played)))


def is_significant(score):
    return abs(score.value) > 1.96 * score.variance**0.5


def compute_levels(played):
    return np.log(np.square(played.observation["audio"]).reshape(-1, 160).mean(axis=1))


@LANGUAGES
def test_ids_preference_is_positive_for_higher_ids_loss(code):
    probe, rng = make_small_probe("ids_preference", code), generator("ids")
    clips, stimuli = probe.get_stimuli(load_language(code))
    categories = {clip.audio.tobytes(): entry.category for clip, entry in zip(clips, stimuli, strict=True)}
    outcome = run_probe(
        probe,
        make_loss_learner(
            lambda played: (categories[played.clip.audio.tobytes()] == "child") + rng.normal(0, 0.1)
        ),
    )
    (score,) = outcome.scores
    assert (score.measure, score.chance, score.test_language) == ("effect_size", 0, code)
    assert score.value == pytest.approx(10, rel=0.25)
    assert is_significant(score)
    assert Counter(trial["register"] for trial in outcome.trials) == {"child": 30, "adult": 30}


def test_ids_clips_differ_in_pitch_and_tempo_and_match_in_duration():
    clips, stimuli = make_small_probe("ids_preference").get_stimuli(load_language("en"))
    assert [entry.category for entry in stimuli[:2]] == ["child", "adult"]
    pitch, phones, samples = np.transpose(
        [
            [np.median((hz := track_f0(clip.audio))[hz > 0]), len(clip.phones), len(clip.audio)]
            for clip in clips
        ]
    )
    assert np.median(pitch[::2] / pitch[1::2]) == pytest.approx(1.24, abs=0.08)
    assert np.median(phones[::2] / phones[1::2]) == pytest.approx(0.83, abs=0.08)
    assert (samples[::2] == samples[1::2]).all()


@cache
def make_bigram_loss(code):
    """Return the loss function of a phone bigram model of the language's words."""
    language = load_language(code)
    words = pronounce(language.espeak, list(language.estimate_word_frequencies()))
    counts = Counter(pair for word in words for pair in pairwise(["", *word.phones, ""]))
    return lambda played: -np.mean([np.log(counts[pair] + 1) for pair in pairwise(["", *played.phones, ""])])


@LANGUAGES
def test_phonotactic_effect_sign_follows_prefers_setting(code):
    learner = make_loss_learner(make_bigram_loss(code))
    (published,) = run_probe(make_small_probe("phonotactic_preference", code), learner).scores
    (opposite,) = run_probe(
        make_small_probe("phonotactic_preference", code, prefers="predictable"), learner
    ).scores
    assert published.value < -2
    assert is_significant(published)
    assert (opposite.value, opposite.variance) == pytest.approx((-published.value, published.variance))


@LANGUAGES
def test_phonotactic_stimuli_are_nonwords_with_matched_vowels(code):
    language = load_language(code)
    clips, stimuli = make_small_probe("phonotactic_preference", code).get_stimuli(language)
    words = {str(entry) for entry in pronounce(language.espeak, list(language.estimate_word_frequencies()))}
    assert len({entry.item for entry in stimuli} - words) == 24
    vowels = [clip.phones[1].label for clip in clips]
    assert vowels[::2] == vowels[1::2]


def test_preference_excludes_loss_in_margins():
    def compute_losses(played):
        frames = np.full(played.frame_count, 99.0)
        frames[MARGIN_SAMPLES // 160 :][: len(played.clip.audio) // 160 + 1] = len(played.phones[0])
        return frames

    outcome = run_probe(
        make_small_probe("phonotactic_preference"), make_stub_learner(surprise=compute_losses)
    )
    assert {trial["value"] for trial in outcome.trials} == {1, 2}


def make_phone_learner():
    rng = generator("phone knower")

    def represent_clip(played):
        frames = np.stack([get_embedding(label) for label in played.get_frame_labels()])
        return frames + 0.1 * rng.standard_normal(frames.shape)

    return make_stub_learner(represent=represent_clip)


@pytest.mark.parametrize(
    ("languages", "native", "non_native"),
    [
        (["en"], {"en": 5}, {"fr a-ɑ̃", "de uː-yː", *LENGTH_CONTRASTS}),
        *mark_slow(
            (["fr"], {"fr": 5}, {"en iː-ɪ", "en ɑː-æ", *LENGTH_CONTRASTS}),
            (["en", "fr"], {"en": 5, "fr": 5}, LENGTH_CONTRASTS),
        ),
    ],
)
def test_phone_learner_discriminates_native_and_non_native_vowels(languages, native, non_native):
    outcome = run_probe(
        make_probe("vowel_discrimination", make_environment(*languages), talkers=4), make_phone_learner()
    )
    native_trials = [trial for trial in outcome.trials if trial["measure"] == "effect_size_native"]
    assert Counter(trial["test_language"] for trial in native_trials) == native
    assert all(get_score(outcome, "effect_size_native", test_language=code) > 10 for code in languages)
    effects = get_trial_values(outcome, "effect_size_non_native")
    assert set(effects) == non_native
    assert all(effects[name] > 10 for name in non_native - LENGTH_CONTRASTS)


def test_duration_discriminates_only_length_contrasts():
    outcome = run_probe(make_small_probe("vowel_discrimination"), make_surface_cue_learner(weights=(1, 1, 0)))
    effects = {trial["item"]: trial["value"] for trial in outcome.trials}
    assert all(effects.pop(name) > 0.4 for name in LENGTH_CONTRASTS)
    assert list(effects.values()) == pytest.approx([0] * 7, abs=0.01)


def test_vowel_effect_requires_spectrum_and_not_level_contour():
    """Power is smoothed over several pitch periods: its ripple within one depends on the formants."""

    def represent_clip(played):
        level = np.log(np.convolve(np.exp(compute_levels(played)), np.hanning(7), "same")) / 2
        return {"spectrum": played.observation["log_mel"], "contour": np.c_[np.cos(level), np.sin(level)]}

    outcome = run_probe(make_small_probe("vowel_discrimination"), make_stub_learner(represent=represent_clip))
    assert get_score(outcome, "effect_size_native", layer="spectrum") > 0.7
    assert get_score(outcome, "effect_size_native", layer="contour") < 0.05


def test_pitch_learner_discriminates_tones():
    """The learner reads the audio, so this also verifies the synthetic pitch contours."""

    def represent_clip(played):
        hz = track_f0(played.clip.audio)
        voiced = np.log(hz[hz > 0])
        rise = np.median(voiced[-5:]) - np.median(voiced[len(voiced) // 3 :][:5])
        return played.repeat_frame([1, 5 * rise])

    (score,) = run_probe(
        make_small_probe("tone_discrimination"), make_stub_learner(represent=represent_clip)
    ).scores
    assert (score.measure, score.test_language) == ("effect_size", "yue")
    assert score.value > 3
    assert is_significant(score)


@pytest.mark.parametrize("name", SMALL_SETTINGS)
def test_random_learner_shows_no_effect(name):
    scores = run_probe(make_small_probe(name), make_random_learner()).scores
    assert not any(map(is_significant, scores))
    assert max(abs(score.value) for score in scores) < 0.5


@pytest.mark.parametrize("name", [*PREFERENCES, "tone_discrimination"])
def test_duration_and_level_give_no_effect(name):
    outcome = run_probe(make_small_probe(name), make_surface_cue_learner(weights=(1, 1, 0)))
    assert get_score(outcome, "effect_size") == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("name", PREFERENCES)
def test_mean_frame_level_gives_no_effect(name):
    (score,) = run_probe(make_small_probe(name), make_stub_learner(surprise=compute_levels)).scores
    assert abs(score.value) < 0.2


@pytest.mark.parametrize("name", ["phonotactic_preference", "vowel_discrimination"])
def test_pitch_gives_no_phonotactic_or_vowel_effect(name):
    score = run_probe(make_small_probe(name), make_surface_cue_learner()).scores[0]
    assert abs(score.value) < 0.15
    assert not is_significant(score)


def test_talker_identity_gives_no_ids_preference():
    probe = make_small_probe("ids_preference")
    clips, stimuli = probe.get_stimuli(load_language("en"))
    talkers = {clip.audio.tobytes(): entry.speaker for clip, entry in zip(clips, stimuli, strict=True)}
    (score,) = run_probe(
        probe, make_loss_learner(lambda played: get_embedding(talkers[played.clip.audio.tobytes()])[0])
    ).scores
    assert score.value == pytest.approx(0, abs=1e-9)


def test_talker_identity_gives_no_tone_effect():
    probe = make_small_probe("tone_discrimination")
    ((design, clips, _),) = probe.get_stimuli().values()
    talkers = {clip.audio.tobytes(): entry.speaker for clip, entry in zip(clips, design.labels, strict=True)}
    learner = make_stub_learner(
        represent=lambda played: played.repeat_frame(get_embedding(talkers[played.clip.audio.tobytes()]))
    )
    assert get_score(run_probe(probe, learner), "effect_size") == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("name", SMALL_SETTINGS)
@pytest.mark.parametrize(
    ("make_output", "message"),
    [
        (lambda played: np.ones(played.frame_count), "collapsed"),
        (lambda played: np.r_[np.nan, compute_levels(played)[1:]], "not finite"),
        (lambda played: compute_levels(played)[:0], "Return every frame"),
        (lambda played: compute_levels(played)[::2], "Return every frame"),
    ],
)
def test_paradigms_reject_invalid_outputs(name, make_output, message):
    with pytest.raises(ProbeError, match=message):
        run_probe(
            make_small_probe(name),
            make_stub_learner(surprise=make_output, represent=lambda played: make_output(played)[:, None]),
        )


@pytest.mark.parametrize("name", DISCRIMINATIONS)
def test_discrimination_rejects_parallel_frames(name):
    with pytest.raises(ProbeError, match="have the same direction"):
        run_probe(
            make_small_probe(name),
            make_stub_learner(represent=lambda played: np.exp(compute_levels(played))[:, None] * [1, 2]),
        )


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ids_preference", {"passages": 500}, "passages=500 exceeds"),
        ("vowel_discrimination", {"talkers": 2}, "talkers"),
        ("vowel_discrimination", {"contrasts": [["a", "i"]]}, "Give stimuli"),
        ("tone_discrimination", {"contrasts": [["1", "2"], ["2", "1"]]}, "listed twice"),
        ("tone_discrimination", {"contrasts": [["1"]]}, "two different labels"),
        ("tone_discrimination", {"language": "en"}, "Cantonese"),
        ("tone_discrimination", {"talkers": 99}, "99 exceeds the 18 held-out"),
    ],
)
def test_paradigms_reject_invalid_settings(name, settings, message):
    with pytest.raises(InputError, match=message):
        make_probe(name, **settings)
