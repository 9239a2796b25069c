from difflib import SequenceMatcher

import pytest

from infantsim.contracts import Upbringing
from infantsim.lab.stimuli.isolated_words import synthesize_nouns
from infantsim.lab.stimuli.lexicon import list_caregiver_words
from infantsim.lab.stimuli.phonological_neighbors import generate_mispronunciations, get_pronunciations
from infantsim.materials.language import load_language
from infantsim.materials.voices import is_vowel
from infantsim.settings import InputError
from support.probe_helpers import (
    OBJECT_COUNT,
    OBJECTS,
    TONE_ENVIRONMENT,
    TONES,
    get_nouns,
    get_trial_values,
    make_duration_learner,
    make_object_learner,
    make_probe,
    make_tone_rows,
    score_tones,
    write_tone_manifest,
)
from support.stub_learners import get_score, make_random_learner, make_surface_cue_learner, run_probe


def make_phone_learner(compute_similarity, objects=OBJECTS, code="en"):
    words = [list(word.phones) for word in get_pronunciations(load_language(code), get_nouns(objects, code))]
    return make_object_learner(
        lambda played: [compute_similarity(word, played.phones) for word in words], objects
    )


@pytest.mark.parametrize(("objects", "code"), [(OBJECTS, "en"), (OBJECTS[-8:], "fr")])
def test_mispronunciation_is_detected_by_phone_learner(objects, code):
    learner = make_phone_learner(
        lambda word, phones: SequenceMatcher(None, word, phones).ratio(), objects, code
    )
    outcome = run_probe(make_probe("mispronunciation", Upbringing(objects, (code,))), learner)
    for measure in ("sensitivity", "sensitivity_onset", "sensitivity_vowel", "sensitivity_coda"):
        assert get_score(outcome, measure) > 0.97
    assert 0.9 < get_score(outcome, "accuracy_mispronounced") <= get_score(outcome, "accuracy_correct") == 1


def test_vowel_changes_are_missed_by_consonant_learner():
    def has_same_consonants(*pair):
        first, second = ([phone for phone in phones if not is_vowel(phone)] for phones in pair)
        return first == second

    outcome = run_probe(make_probe("mispronunciation"), make_phone_learner(has_same_consonants))
    assert get_score(outcome, "sensitivity_onset") > 0.97
    assert get_score(outcome, "sensitivity_vowel") == pytest.approx(0.5, abs=0.03)
    assert "apple" not in get_trial_values(outcome, "sensitivity_onset")


@pytest.mark.parametrize("make_learner", [make_random_learner, make_surface_cue_learner])
def test_mispronunciation_is_at_chance_without_word_forms(make_learner):
    for score in run_probe(make_probe("mispronunciation"), make_learner(OBJECT_COUNT)).scores:
        is_single_change = score.measure.startswith("sensitivity_")
        assert score.value == pytest.approx(0.5, abs=0.13 if is_single_change else 0.08), score.measure


def test_mispronunciation_is_at_chance_for_duration_learner():
    probe = make_probe("mispronunciation")
    outcome = run_probe(probe, make_duration_learner(synthesize_nouns(*probe.carriers.values())))
    assert {score.value for score in outcome.scores} == {0.5}


@pytest.mark.parametrize("code", ["en", "fr"])
def test_mispronunciations_change_one_phone_and_are_nonwords(code):
    language = load_language(code)
    words = get_pronunciations(language, get_nouns(OBJECTS, code))
    real_words = {
        word.phones
        for word in [*words, *get_pronunciations(language, list_caregiver_words(language))]
        if word
    }
    changes = generate_mispronunciations(language, words)
    assert sum(map(any, zip(*changes.values(), strict=True))) >= OBJECT_COUNT - 2
    for change, options in changes.items():
        for word, changed in (
            (word, variant) for word, variants in zip(words, options, strict=True) for variant in variants
        ):
            ((old, new),) = (
                pair for pair in zip(word.phones, changed.phones, strict=True) if pair[0] != pair[1]
            )
            assert is_vowel(old) == is_vowel(new) == (change == "vowel")
            assert changed.phones not in real_words


def test_mispronunciations_exclude_unattested_clusters():
    language = load_language("en")
    onsets = generate_mispronunciations(language, get_pronunciations(language, ["scarf", "truck"]))["onset"]
    assert not onsets[0]
    assert {"pɹʌk", "kɹʌk"} <= set(map(str, onsets[1])) <= {"pɹʌk", "kɹʌk", "dɹʌk"}


def test_mispronunciations_skip_nouns_with_foreign_phones():
    language = load_language("fr")
    pronunciations = get_pronunciations(language, ["shopping", "bateau"])
    assert [str(pronunciation) for pronunciation in pronunciations] == ["None", "bato"]
    onsets = generate_mispronunciations(language, pronunciations)["onset"]
    assert list(map(bool, onsets)) == [False, True]


def test_recorded_mispronunciations_are_compared_within_talker(tmp_path):
    rows = []
    for speaker, offset in (("ann", 0), ("bo", 100)):
        for change, shift in (("Correct", 0), ("far off", 60), ("same", 0)):
            rows += [
                {"hz": hz + offset + shift, "object": name, "speaker": speaker, "pronunciation": change}
                for name, hz in TONES.items()
            ]
    probe = make_probe("mispronunciation", TONE_ENVIRONMENT, stimuli=write_tone_manifest(tmp_path, rows))
    outcome = run_probe(probe, make_object_learner(score_tones, TONES))
    assert {score.measure: score.value for score in outcome.scores} == {
        "accuracy_correct": 1,
        "accuracy_mispronounced": 1,
        "sensitivity": 0.75,
        "sensitivity_far_off": 1,
        "sensitivity_same": 0.5,
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (make_tone_rows(1), "a value in the column pronunciation"),
        (make_tone_rows(1, pronunciation="correct"), "needs mispronunciations of at least 2"),
        (
            make_tone_rows(1, pronunciation="correct")
            + make_tone_rows(1, pronunciation="onset", speaker="bo"),
            "line 5: speaker 'bo' has no row for low",
        ),
    ],
)
def test_mispronunciation_rejects_invalid_manifest(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        make_probe("mispronunciation", TONE_ENVIRONMENT, stimuli=write_tone_manifest(tmp_path, rows))
