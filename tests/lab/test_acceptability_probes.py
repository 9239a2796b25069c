"""The probes spot_the_word and grammaticality."""

import math
from collections import Counter
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from infantsim.contracts import ProbeError, Upbringing
from infantsim.lab.stimuli.pseudowords import get_crossings, get_frequency_band, get_substitutions
from infantsim.materials.language import PHENOMENA, load_language, split_words
from infantsim.materials.voices import pronounce
from infantsim.seeds import generator
from infantsim.settings import InputError
from support.marks import mark_slow
from support.probe_helpers import get_trial_values, make_probe, write_tone_manifest
from support.stub_learners import (
    get_embedding,
    get_score,
    make_random_learner,
    make_stub_learner,
    make_surface_cue_learner,
    run_probe,
)

SMALL_SETTINGS = {"spot_the_word": {"words_per_band": 20}, "grammaticality": {"pairs_per_phenomenon": 12}}
LANGUAGES = pytest.mark.parametrize("code", ["en", *mark_slow("fr")])
PROBES = pytest.mark.parametrize("name", SMALL_SETTINGS)


@cache
def make_small_probe(name, code="en"):
    return make_probe(name, language=code, talkers=2, **SMALL_SETTINGS[name])


def make_probability_learner(score):
    return make_stub_learner(log_probability=score)


@cache
def count_word_forms(code):
    language = load_language(code)
    frequencies = language.estimate_word_frequencies()
    counts = Counter()
    for pronunciation, frequency in zip(
        pronounce(language.espeak, list(frequencies)), frequencies.values(), strict=True
    ):
        counts[str(pronunciation)] += frequency / 10
    return counts


@LANGUAGES
def test_spot_the_word_is_at_ceiling_with_full_lexicon(code):
    outcome = run_probe(
        make_small_probe("spot_the_word", code),
        make_probability_learner(lambda played: played.clip.words[0].label in count_word_forms(code)),
    )
    bands = ["", "_1_to_5", "_5_to_20", "_20_to_100", "_100_up"]
    assert {s.measure: (s.value, s.chance, s.test_language) for s in outcome.scores} == {
        f"accuracy{band}": (1, 0.5, code) for band in bands
    }


def test_spot_the_word_scores_only_known_frequency_bands():
    outcome = run_probe(
        make_small_probe("spot_the_word"),
        make_probability_learner(lambda played: count_word_forms("en")[played.clip.words[0].label] >= 20),
    )
    results = [
        get_score(outcome, f"accuracy_{band}") for band in ("1_to_5", "5_to_20", "20_to_100", "100_up")
    ]
    assert results == [0.5, 0.5, 1, 1]


@LANGUAGES
def test_crossings_preserve_phones_and_bigrams_by_position(code):
    def count_bigrams(forms):
        return Counter(bigram for form in forms for bigram in enumerate(pairwise(["", *form.phones, ""])))

    results = get_crossings(load_language(code))
    assert all(count_bigrams(group.forms[:2]) == count_bigrams(group.forms[2:]) for group in results)
    assert len({form for group in results for form in group.forms}) == 4 * len(results) >= 600


@LANGUAGES
def test_pseudowords_are_absent_from_generated_speech(code):
    language, rng = load_language(code), generator("fresh speech")
    words = {
        word
        for register in ("child", "adult", "storybook")
        for _ in range(2000)
        for word in split_words(language.say(rng, register=register, age_months=24, diversity=4).text)
    }
    spoken = {form.phones for form in pronounce(language.espeak, sorted(words))}
    groups = get_crossings(language) + get_substitutions(language)
    assert not spoken & {form.phones for group in groups for form in group.forms[len(group.spellings) :]}


@LANGUAGES
def test_substitutions_bracket_word_under_unigram_and_bigram_models(code):
    language, unigrams, pairs = load_language(code), Counter(), Counter()
    frequencies = language.estimate_word_frequencies()
    for word, pronunciation in zip(frequencies, pronounce(language.espeak, list(frequencies)), strict=True):
        for before, after in pairwise(["", *pronunciation.phones, ""]):
            unigrams[before] += frequencies[word]
            pairs[before, after] += frequencies[word]
    models = [
        lambda phones: sum(math.log(unigrams[phone]) for phone in phones),
        lambda phones: sum(math.log(pairs[a, b] / unigrams[a]) for a, b in pairwise(["", *phones, ""])),
    ]
    results = get_substitutions(language)
    for word, *others in ([form.phones for form in group.forms] for group in results):
        assert [sum(a != b for a, b in zip(word, other, strict=True)) for other in others] == [1, 1]
        for model in models:
            assert min(map(model, others)) < model(word) < max(map(model, others))
    assert len({form for group in results for form in group.forms}) == 3 * len(results) > 1500


def test_substitutions_depend_on_lexicon_and_not_level():
    substituted = make_probe("spot_the_word", talkers=2, words_per_band=20, pseudo_words="substituted")
    common = run_probe(
        substituted,
        make_probability_learner(lambda played: count_word_forms("en")[played.clip.words[0].label] >= 20),
    )
    results = [get_score(common, f"accuracy_{band}") for band in ("1_to_5", "5_to_20", "20_to_100", "100_up")]
    assert results == [0.5, 0.5, 1, 1] and len(get_trial_values(common, "accuracy")) == 80
    peaks = run_probe(substituted, make_probability_learner(lambda played: played.clip.audio.max()))
    assert get_score(peaks, "accuracy") == pytest.approx(0.5, abs=0.1)


def test_spot_the_word_is_at_chance_for_bigram_model():
    bigrams = make_probability_learner(
        lambda played: sum(get_embedding(pair)[0] for pair in pairwise(["", *played.phones, ""]))
    )
    outcome = run_probe(make_small_probe("spot_the_word"), bigrams)
    assert get_score(outcome, "accuracy") == pytest.approx(0.5, abs=0.02)


@LANGUAGES
def test_grammaticality_is_at_ceiling_with_full_grammar(code):
    good = {"".join(split_words(pair.good)) for pair in load_language(code).minimal_pairs()}
    outcome = run_probe(
        make_small_probe("grammaticality", code),
        make_probability_learner(lambda played: "".join(played.words) in good),
    )
    assert {s.measure: s.value for s in outcome.scores} == dict.fromkeys(
        ["accuracy", *(f"accuracy_{name}" for name in PHENOMENA)], 1
    )


@LANGUAGES
def test_grammaticality_is_at_chance_for_unigram_model(code):
    unigrams = make_probability_learner(
        lambda played: sum(round(1000 * get_embedding(word)[0]) for word in played.words)
    )
    outcome = run_probe(make_small_probe("grammaticality", code), unigrams)
    assert {score.value for score in outcome.scores} == {0.5}


@LANGUAGES
@PROBES
def test_paired_clips_differ_in_phones_and_match_in_duration(name, code):
    clips, pairs = make_small_probe(name, code).get_stimuli(load_language(code))
    for pair in pairs:
        correct, incorrect = clips[pair.correct], clips[pair.incorrect]
        assert len(correct.audio) == len(incorrect.audio)
        assert [phone.label for phone in correct.phones] != [phone.label for phone in incorrect.phones], pair


def test_talkers_rotate_between_counterbalanced_pairs():
    probe = make_probe("grammaticality", talkers=4, pairs_per_phenomenon=2)
    talkers = {}
    for pair in probe.get_stimuli(load_language("en"))[1]:
        talkers.setdefault(pair.group, Counter())[pair.speaker] += 1
    assert all(list(counts.values()) == [2, 2] for counts in talkers.values())
    assert list(sum(talkers.values(), Counter()).values()) == [6] * 4


def compute_mean_level(played):
    return np.log(np.square(played.observation["audio"]).reshape(-1, 160).mean(axis=1)).mean()


@PROBES
@pytest.mark.parametrize(
    "learner",
    [make_random_learner, make_surface_cue_learner, lambda: make_probability_learner(compute_mean_level)],
)
def test_acceptability_is_at_chance_for_control_learners(name, learner):
    """With at least 144 pairs, 0.125 is three standard errors, which allows for the six comparisons."""
    assert get_score(run_probe(make_small_probe(name), learner()), "accuracy") == pytest.approx(
        0.5, abs=0.125
    )


@PROBES
def test_acceptability_ties_on_duration_and_level(name):
    outcome = run_probe(make_small_probe(name), make_surface_cue_learner(weights=(1, 1, 0)))
    assert get_score(outcome, "accuracy") == pytest.approx(0.5, abs=0.02)


@PROBES
@pytest.mark.parametrize(
    ("output", "message"), [(np.nan, "not finite"), (-np.inf, "not finite"), ([], "shape")]
)
def test_acceptability_rejects_invalid_outputs(name, output, message):
    with pytest.raises(ProbeError, match=message):
        run_probe(make_small_probe(name), make_probability_learner(lambda played: output))


@PROBES
def test_acceptability_is_at_chance_for_constant_output(name):
    outcome = run_probe(make_small_probe(name), make_probability_learner(lambda played: -3))
    assert {score.value for score in outcome.scores} == {0.5}


def get_clip_length(played):
    return len(played.clip.audio)


def make_rows(*cells):
    """Build rows from (item, speaker, correct, seconds) tuples with an optional dict of columns."""
    return [
        {
            "hz": 300 + n,
            "item": item,
            "speaker": speaker,
            "correct": correct,
            "seconds": seconds,
            **dict(*extra_columns),
        }
        for n, (item, speaker, correct, seconds, *extra_columns) in enumerate(cells)
    ]


def test_recorded_accuracy_averages_pairs_then_talkers_then_words(tmp_path):
    rare, common = {"Frequency": "4"}, {"Frequency": "100"}
    cells = make_rows(
        *[("dog", "ann", 1, 0.3, rare), ("dog", "ann", 0, 0.2, rare), ("dog", "ann", 0, 0.3, rare)],
        *[("dog", "bob", "No", 0.4, rare), ("dog", "bob", "Yes", 0.3, rare)],
        *[("cat", "ann", "TRUE", 0.4, common), ("cat", "ann", "FALSE", 0.2, {"Frequency": ""})],
    )
    outcome = run_probe(
        make_probe("spot_the_word", stimuli=write_tone_manifest(tmp_path, cells)),
        make_probability_learner(get_clip_length),
    )
    assert get_trial_values(outcome, "accuracy") == {"dog": 0.375, "cat": 1}
    assert {s.measure: s.value for s in outcome.scores} == {
        "accuracy": 0.6875,
        "accuracy_1_to_5": 0.375,
        "accuracy_100_up": 1,
    }


def test_grammaticality_weights_phenomena_by_pair_count(tmp_path):
    cells = [
        (item, "ann", correct, seconds, {"phenomenon": name})
        for item, name, correct_s in [(1, "Word order", 0.4), (2, "word-order", 0.4), (3, "gender", 0.2)]
        for correct, seconds in [(1, correct_s), (0, 0.3)]
    ]
    outcome = run_probe(
        make_probe("grammaticality", stimuli=write_tone_manifest(tmp_path, make_rows(*cells))),
        make_probability_learner(get_clip_length),
    )
    assert {s.measure: s.value for s in outcome.scores} == pytest.approx(
        {"accuracy": 2 / 3, "accuracy_word_order": 1, "accuracy_gender": 0}
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([("a", "ann", 1, 0.2), ("a", "bob", 0, 0.2)], "line 2: speaker 'ann' has no row .* correct=no"),
        ([("a", "ann", 1, 0.2), ("a", "ann", "maybe", 0.2)], "line 3: correct='maybe' is invalid"),
        ([("a", "ann", 1, 0.2), ("", "ann", 0, 0.2)], "line 3: item is empty"),
        ([("a", "ann", 1, 0.2), ("A", "ann", 0, 0.2)], "only in case"),
        ([("a", "ann", 1, 0.2, {"frequncy": 1})], "Did you mean frequency"),
        ([("a", "ann", 1, 0.2, {"frequency": -1})], "not its logarithm"),
        ([("a", "ann", 1, 0.2, {"frequency": ""})], "frequency is empty"),
        (
            [("a", "ann", 1, 0.2, {"frequency": 1}), ("a", "bob", 1, 0.2, {"frequency": 9})],
            "another frequency",
        ),
    ],
)
def test_spot_the_word_rejects_invalid_manifest(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        make_probe("spot_the_word", stimuli=write_tone_manifest(tmp_path, make_rows(*cells)))


@PROBES
def test_acceptability_requires_stimuli_or_language_with_recordings(name, tmp_path):
    environment = Upbringing(("dog",), recordings=write_tone_manifest(tmp_path, [{"hz": 300}]))
    with pytest.raises(InputError, match="Give stimuli, or set language"):
        make_probe(name, environment)
    assert make_probe(name, environment, language="en").needs() == {"log_probability"}


def test_frequency_bands_include_lower_edge():
    results = [get_frequency_band(count) for count in (0, 0.9, 1, 5, 19.9, 20, 100)]
    assert results == ["0_to_1", "0_to_1", "1_to_5", "5_to_20", "5_to_20", "20_to_100", "100_up"]
