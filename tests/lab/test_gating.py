from itertools import takewhile

import numpy as np
import pytest

from infantsim.contracts import Upbringing
from infantsim.lab.probes.gating import GATES, gate_clips
from infantsim.lab.stimuli.isolated_words import synthesize_nouns
from infantsim.lab.stimuli.phonological_neighbors import find_competitors
from infantsim.materials.bank import Clip
from infantsim.materials.voices import pronounce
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


def make_prefix_learner(direction, objects=OBJECTS, code="en", espeak="en-us"):
    """Build a learner that scores nouns by their common prefix (direction 1) or suffix (-1) with the clip."""
    words = [list(word.phones[::direction]) for word in pronounce(espeak, get_nouns(objects, code))]

    def count_shared_phones(word, played):
        return len([*takewhile(bool, map(str.__eq__, word, played.phones[::direction]))])

    return make_object_learner(lambda played: [count_shared_phones(word, played) for word in words], objects)


def test_gating_shows_onset_advantage_for_onset_learner():
    outcome = run_probe(make_probe("gating"), make_prefix_learner(1))
    assert get_score(outcome, "accuracy_whole") > 0.99
    assert get_score(outcome, "accuracy_onset") > 0.95
    assert get_score(outcome, "accuracy_ending") < 0.6
    assert get_score(outcome, "onset_advantage") > 0.35
    assert get_score(outcome, "cohort_activation") == 1
    assert get_score(outcome, "rhyme_activation") == 0.5
    assert {"cat", "candy"} <= get_trial_values(outcome, "cohort_activation", gate=0.2).keys()
    early, late = (
        np.mean([*get_trial_values(outcome, "accuracy_onset", gate=gate).values()]) for gate in (0.2, 0.8)
    )
    assert early < late


def test_gating_shows_rhyme_activation_for_ending_learner():
    outcome = run_probe(make_probe("gating"), make_prefix_learner(-1))
    assert get_score(outcome, "onset_advantage") < -0.25
    assert get_score(outcome, "rhyme_activation") > 0.95
    assert get_score(outcome, "cohort_activation") == pytest.approx(0.5, abs=0.1)


def test_gating_supports_french():
    objects = OBJECTS[-8:]
    outcome = run_probe(
        make_probe("gating", Upbringing(objects, ("fr",))), make_prefix_learner(1, objects, "fr", "fr")
    )
    assert get_score(outcome, "accuracy_whole", test_language="fr") > 0.99


@pytest.mark.parametrize("make_learner", [make_random_learner, make_surface_cue_learner])
def test_gating_is_at_chance_without_word_forms(make_learner):
    for score in run_probe(make_probe("gating"), make_learner(OBJECT_COUNT)).scores:
        few_pairs = score.measure.endswith("activation")
        assert score.value == pytest.approx(score.chance, abs=0.1 if few_pairs else 0.06), score.measure


def test_gating_is_at_chance_for_duration_learner():
    probe = make_probe("gating")
    learner = make_duration_learner(synthesize_nouns(*probe.carriers.values()), fractions=(*GATES, 1))
    for score in run_probe(probe, learner).scores:
        assert score.value == pytest.approx(score.chance)


def test_gate_clips_truncates_and_fades():
    clip = Clip(np.arange(1, 1001, dtype=np.float32))
    (onset,), (ending,) = (gate_clips([clip], part, 0.4) for part in ("onset", "ending"))
    assert len(onset.audio) == len(ending.audio) == 400
    np.testing.assert_array_equal(onset.audio[:320], clip.audio[:320])
    np.testing.assert_array_equal(ending.audio[80:], clip.audio[680:])
    assert (onset.audio[-1], ending.audio[0]) == pytest.approx((400 / 80, 601 / 80))


def test_find_competitors_classifies_cohort_rhyme_and_unrelated():
    words = ["cat", "candy", "hat", "cup", "dog"]
    related = find_competitors([*pronounce("en-us", words), None])
    cat_competitors = {role: [words[i] for i in np.flatnonzero(pairs[0])] for role, pairs in related.items()}
    assert cat_competitors == {"cohort": ["candy"], "rhyme": ["hat"], "unrelated": ["dog"]}


def test_gating_extracts_recorded_words_by_alignment(tmp_path):
    rows = []
    for name, hz in TONES.items():
        file = {"file": f"{name}.wav"}
        rows.append(file | {"hz": hz, "seconds": 1.0, "object": name, "text": f"So {name}!"})
        rows.append(file | {"tier": "word", "text": "So", "start_s": 0.1, "end_s": 0.4})
        rows.append(file | {"tier": "word", "text": name.title(), "start_s": 0.4, "end_s": 0.9})
    lengths = set()

    def record_length(played):
        lengths.add(len(played.clip.audio))
        return score_tones(played)

    outcome = run_probe(
        make_probe("gating", TONE_ENVIRONMENT, stimuli=write_tone_manifest(tmp_path, rows)),
        make_object_learner(record_length, TONES),
    )
    assert lengths == {1600, 3200, 4800, 6400, 8000}
    assert [score.value for score in outcome.scores] == [1, 1, 1, 0]


def test_gating_rejects_unaligned_sentence(tmp_path):
    stimuli = write_tone_manifest(tmp_path, make_tone_rows(1, text="look at that"))
    with pytest.raises(InputError, match="line 2: the word for low cannot be extracted"):
        make_probe("gating", TONE_ENVIRONMENT, stimuli=stimuli)
