from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from infantsim.contracts import Upbringing
from infantsim.lab.stimuli.lexicon import generate_foils, list_all_words, pronounce_words
from infantsim.lab.stimuli.playing import clips_of, play
from infantsim.materials import pictures
from infantsim.materials.corpus.manifest import read_manifest
from infantsim.materials.language import load_language
from infantsim.materials.voices import list_training_voices, pronounce
from infantsim.seeds import generator
from infantsim.settings import InputError
from support.probe_helpers import (
    ENVIRONMENT,
    OBJECT_COUNT,
    OBJECTS,
    TONE_ENVIRONMENT,
    TONES,
    detect_nouns,
    get_nouns,
    get_trial_values,
    make_duration_learner,
    make_object_learner,
    make_probe,
    make_tone_rows,
    score_tones,
    write_tone_manifest,
)
from support.stub_learners import (
    get_embedding,
    get_score,
    make_random_learner,
    make_stub_learner,
    make_surface_cue_learner,
    pass_audio,
    run_probe,
)


def run_recognition(score_clip, environment=ENVIRONMENT, **settings):
    return run_probe(
        make_probe("word_recognition", environment, **settings),
        make_object_learner(score_clip, environment.objects),
    )


def test_recognition_is_at_ceiling_for_oracle_learner():
    outcome = run_recognition(detect_nouns)
    assert (get_score(outcome, "accuracy"), get_score(outcome, "vocabulary")) == (1, OBJECT_COUNT)
    assert (
        get_trial_values(outcome, "known")
        == get_trial_values(outcome, "accuracy")
        == dict.fromkeys(OBJECTS, 1)
    )


def test_other_referent_of_homonym_is_not_a_foil():
    nouns = ("bat", "bat", "pear", "pear", "dog")
    environment = Upbringing(("bat (toy)", "bat (animal)", "pear", "pair", "dog"))
    outcome = run_recognition(
        lambda played: np.isin(nouns, [word.replace("pair", "pear") for word in played.words]),
        environment,
        talkers=2,
    )
    assert (get_score(outcome, "accuracy"), get_score(outcome, "vocabulary")) == (1, 5)
    with pytest.raises(InputError, match="'bat' names every object in en"):
        make_probe("word_recognition", Upbringing(environment.objects[:2]))


def test_recorded_synonym_names_its_object(tmp_path):
    names = {"low": "kitty", "middle": "dog", "high": "bunny"}
    rows = [row | {"object": names[row["object"]]} for row in make_tone_rows()]
    stimuli = write_tone_manifest(tmp_path, rows)
    outcome = run_recognition(score_tones, Upbringing(("cat", "dog", "rabbit")), stimuli=stimuli)
    assert get_trial_values(outcome, "accuracy") == {"cat": 1, "dog": 1, "rabbit": 1}


@pytest.mark.parametrize("make_learner", [make_random_learner, make_surface_cue_learner])
def test_recognition_is_at_chance_without_word_forms(make_learner):
    outcome = run_probe(make_probe("word_recognition"), make_learner(OBJECT_COUNT))
    assert get_score(outcome, "accuracy") == pytest.approx(0.5, abs=0.04)
    assert get_score(outcome, "vocabulary") == 0


@pytest.mark.parametrize(
    "bias", [np.zeros(OBJECT_COUNT), 1 / np.arange(1, OBJECT_COUNT + 1)], ids=["untrained", "frequencies"]
)
def test_object_bias_scores_exactly_chance(bias):
    outcome = run_recognition(lambda played: bias)
    assert set(get_trial_values(outcome, "accuracy").values()) == {0.5}
    assert get_score(outcome, "vocabulary") == 0


@pytest.mark.parametrize("name", ["word_recognition", "word_detection", "retrieval"])
def test_meaning_probes_are_at_chance_for_duration_learner(name):
    probe = make_probe(name)
    namings, _ = probe.get_sentences(*probe.languages)
    for score in run_probe(probe, make_duration_learner(namings)).scores:
        assert score.chance is None or score.value == pytest.approx(score.chance)


@pytest.mark.parametrize("count", [OBJECT_COUNT // 2, OBJECT_COUNT - 1])
def test_vocabulary_excludes_recognition_by_elimination(count):
    known = np.arange(OBJECT_COUNT) < count
    rng = generator("elimination")

    def score_by_elimination(played):
        recognized = detect_nouns(played) & known
        return (recognized if recognized.any() else ~known) + 0.1 * rng.random(OBJECT_COUNT)

    outcome = run_recognition(score_by_elimination)
    assert get_trial_values(outcome, "known") == dict(zip(OBJECTS, known, strict=True))
    assert get_score(outcome, "vocabulary") == count
    guessed = (OBJECT_COUNT - count) * (OBJECT_COUNT - count - 1) / (OBJECT_COUNT * (OBJECT_COUNT - 1))
    assert get_score(outcome, "accuracy") == pytest.approx(1 - guessed / 2, abs=0.02)


def test_vocabulary_excludes_random_word_object_mappings():
    outcome = run_recognition(
        lambda played: get_embedding(np.flatnonzero(detect_nouns(played)), OBJECT_COUNT)
    )
    assert get_score(outcome, "vocabulary") <= 2


def test_recognition_scores_every_native_language():
    objects = OBJECTS[-8:]
    outcome = run_recognition(
        lambda played: detect_nouns(played, objects, "fr"), Upbringing(objects, ("en", "fr"))
    )
    assert get_score(outcome, "vocabulary", test_language="fr") == len(objects)
    assert get_score(outcome, "accuracy", test_language="fr") == 1
    assert get_trial_values(outcome, "known", test_language="en") == {
        name: name == "table" for name in objects
    }


def test_distractors_share_article_with_target():
    objects = ("hair", "noodle", "pea", "ball", "dog", "cake")
    environment = Upbringing(objects, ("fr",))
    plural = np.array([noun[-1] in "sx" for noun in get_nouns(objects, "fr")])
    assert 2 <= plural.sum() <= len(objects) - 2
    outcome = run_recognition(
        lambda played: plural == bool({"nos", "vos", "leurs"} & set(played.words)), environment
    )
    assert (get_score(outcome, "accuracy"), get_score(outcome, "vocabulary")) == (0.5, 0)


def test_naming_stimuli_are_balanced_and_held_out():
    probe = make_probe("word_recognition")
    (language,) = probe.languages
    namings, foils = probe.get_sentences(language)
    assert set(Counter(zip(namings.talkers, namings.named.argmax(axis=1), strict=True)).values()) == {2}
    assert namings.named.sum(axis=0).min() == 16
    assert foils.is_control.sum(axis=0).min() >= 48
    assert not set(probe.settings.held_out(language.espeak)) & set(
        list_training_voices(["espeak"], language.espeak)
    )
    assert not any(set(get_nouns()) & {word.label.lower() for word in clip.words} for clip in foils.clips)


@pytest.mark.parametrize("code", ["en", "fr"])
def test_foils_are_distinct_nonwords(code):
    language, names = load_language(code), get_nouns(OBJECTS, code)
    foils = generate_foils(language, names, names)
    pronunciations = {entry.phones for entry in pronounce(language.espeak, foils)}
    assert len(pronunciations) == OBJECT_COUNT
    assert not pronunciations & {
        entry.phones for entry in pronounce_words(language, list_all_words(language)) if entry
    }


def test_generate_foils_handles_rare_initial_letter():
    assert len(set(generate_foils(load_language("en"), ["xylophone"] * 96, ["xylophone"]))) == 96


def test_pronounce_words_returns_none_for_silent_spelling():
    pronunciations = pronounce_words(load_language("fr"), ["bateau", "ents", "chat"])
    assert list(map(str, pronunciations)) == ["bato", "None", "ʃa"]


def test_recognition_is_invariant_to_object_order():
    def make_scorer(objects):
        return lambda played: [get_embedding((name, len(played.clip.phones)), 1)[0] for name in objects]

    reversed_environment = Upbringing(OBJECTS[::-1])
    assert run_recognition(make_scorer(OBJECTS)) == run_recognition(
        make_scorer(reversed_environment.objects), reversed_environment
    )


def test_recognition_uses_held_out_images_instead_of_labels():
    object_indices, scene = {}, pictures.scene

    def record_image(rng, attended, clutter, *, held_out):
        image = scene(rng, attended, clutter, held_out=held_out)
        object_indices[image.tobytes()] = OBJECTS.index(*attended) if held_out else None
        return image

    def match_images(played, images):
        return (detect_nouns(played) & (np.arange(OBJECT_COUNT) % 2 == 0))[
            [object_indices[image.tobytes()] for image in images]
        ]

    probe = make_probe("word_recognition", replace(ENVIRONMENT, pictures=True))
    assert probe.needs() == {"match_pictures"}
    with mock.patch.object(pictures, "scene", record_image):
        outcome = run_probe(probe, make_stub_learner(match_pictures=match_images))
    assert len(object_indices) == 4 * OBJECT_COUNT
    assert get_trial_values(outcome, "known") == {name: index % 2 == 0 for index, name in enumerate(OBJECTS)}
    assert get_score(run_probe(probe, make_random_learner()), "accuracy") == pytest.approx(0.5, abs=0.04)


def test_recognition_handles_unbalanced_recordings(tmp_path):
    rows = [*make_tone_rows(2), *make_tone_rows(30)[:36], {"hz": 3000, "object": "other"}, {"hz": 3500}]
    environment = Upbringing(("unsaid", *TONES))
    stimuli = write_tone_manifest(tmp_path, rows)
    outcome = run_recognition(lambda played: [2, *score_tones(played)], environment, stimuli=stimuli)
    assert get_trial_values(outcome, "accuracy") == dict.fromkeys(TONES, 1)
    assert get_trial_values(outcome, "known") == {"low": 1, "middle": 1}
    assert (get_score(outcome, "vocabulary"), get_score(outcome, "words_judged")) == (2, 2)
    biased = run_recognition(lambda played: [0, 3, 2, 1], environment, stimuli=stimuli)
    assert get_score(biased, "accuracy") == 0.5


def test_template_learner_recognizes_real_digits(reference_data):
    train = read_manifest(reference_data / "fsdd/train.csv")

    def extract_features(observation):
        frames = observation["log_mel"][20:-20, :30]
        parts = np.concatenate(
            [part.mean(axis=0) for part in np.array_split(frames - frames.mean(axis=0), 6)]
        )
        return parts / np.linalg.norm(parts)

    features = np.array([extract_features(entry) for entry in play(clips_of(train.load_clips()), pass_audio)])
    labels = np.array([row.objects[0] for row in train.utterances])
    templates = np.array([features[labels == name].mean(axis=0) for name in train.objects])
    environment = Upbringing(train.objects, recordings=train.path)
    stimuli = reference_data / "fsdd/test.csv"
    quiet = run_recognition(
        lambda clip: templates @ extract_features(clip.observation), environment, stimuli=stimuli
    )
    noisy = run_recognition(
        lambda clip: templates @ extract_features(clip.observation), environment, stimuli=stimuli, snr_db=-30
    )
    assert get_score(quiet, "accuracy") > 0.7
    assert get_score(noisy, "accuracy") == pytest.approx(0.5, abs=0.1)
    assert get_score(noisy, "vocabulary") == 0


def test_recognition_rejects_training_audio(tmp_path):
    manifest = write_tone_manifest(tmp_path, make_tone_rows())
    with pytest.raises(InputError, match="is also heard"):
        make_probe("word_recognition", replace(TONE_ENVIRONMENT, recordings=manifest), stimuli=manifest)


def test_recognition_requires_stimuli_for_objects_without_nouns(tmp_path):
    environment = replace(TONE_ENVIRONMENT, recordings=write_tone_manifest(tmp_path, make_tone_rows()))
    with pytest.raises(InputError, match=r"no noun in en: low, middle, high\. Set stimuli"):
        make_probe("word_recognition", environment)
    assert make_probe("word_recognition", environment, language="en").objects == sorted(TONES)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["low", "other"], "names 1 of the environment's objects"),
        (["low", "middle", "High"], "line 4: object 'High' is 'high' in the environment"),
        (["low;high", "low"], "no pair of rows that distinguishes low from another object"),
    ],
)
def test_recognition_rejects_invalid_manifest(tmp_path, names, message):
    stimuli = write_tone_manifest(tmp_path, [{"hz": 500, "object": name} for name in names])
    with pytest.raises(InputError, match=message):
        make_probe("word_recognition", TONE_ENVIRONMENT, stimuli=stimuli)


def test_recognition_rejects_single_object():
    with pytest.raises(InputError, match="at least 2 objects"):
        make_probe("word_recognition", Upbringing(("dog",)))
