from dataclasses import replace

import numpy as np
import pytest

from infantsim.settings import InputError
from support.probe_helpers import (
    ENVIRONMENT,
    OBJECT_COUNT,
    OBJECTS,
    TONE_ENVIRONMENT,
    detect_nouns,
    get_trial_values,
    make_object_learner,
    make_probe,
    make_tone_rows,
    score_tones,
    write_tone_manifest,
)
from support.stub_learners import (
    get_score,
    make_random_learner,
    make_stub_learner,
    make_surface_cue_learner,
    run_probe,
)


def test_detection_uses_peak_activation():
    def compute_activations(played):
        frames = np.zeros((played.frame_count, OBJECT_COUNT), np.float32)
        frames[50] = detect_nouns(played)
        return frames

    outcome = run_probe(
        make_probe("word_detection"), make_stub_learner(OBJECT_COUNT, activate=compute_activations)
    )
    assert [score.value for score in outcome.scores] == [1, 1, 1]
    assert not get_trial_values(outcome, "confusion")


@pytest.mark.parametrize("make_learner", [make_random_learner, make_surface_cue_learner])
def test_detection_is_at_chance_without_word_forms(make_learner):
    f_score, precision, _ = run_probe(make_probe("word_detection"), make_learner(OBJECT_COUNT)).scores
    assert (f_score.chance, precision.chance) == pytest.approx((2 / (OBJECT_COUNT + 1), 1 / OBJECT_COUNT))
    # Chance is the upper bound for guessing, and a lower guessing rate scores below it.
    assert f_score.chance / 2 < f_score.value < f_score.chance + 0.01
    assert precision.value == pytest.approx(precision.chance, abs=0.015)


def test_uniform_activation_yields_no_detections_or_confusions():
    outcome = run_probe(
        make_probe("word_detection"),
        make_object_learner(lambda played: np.full(OBJECT_COUNT, 1 / (OBJECT_COUNT + 1))),
    )
    assert get_score(outcome, "f_score") == 0
    assert not get_trial_values(outcome, "confusion")


def test_threshold_curves_do_not_affect_reported_score():
    def score_below_threshold(played):
        scores = 0.25 * detect_nouns(played)
        scores[OBJECTS.index("hat")] += 0.28 * detect_nouns(played)[OBJECTS.index("cat")]
        return scores

    outcome = run_probe(make_probe("word_detection"), make_object_learner(score_below_threshold))
    assert get_score(outcome, "f_score") == 0
    assert get_trial_values(outcome, "f_score_curve", threshold=0.2) == dict.fromkeys(OBJECTS, 1) | {
        "hat": 2 / 3
    }
    assert get_trial_values(outcome, "precision_curve", threshold=0.2)["hat"] == 0.5
    assert (
        get_trial_values(outcome, "confusion")
        == get_trial_values(outcome, "confusion", taken_for="hat")
        == {"cat": 1}
    )
    lower = run_probe(make_probe("word_detection", threshold=0.2), make_object_learner(score_below_threshold))
    assert get_score(lower, "f_score") == pytest.approx(1 - 1 / 3 / OBJECT_COUNT)


def test_detection_weights_words_equally_and_counts_false_alarms(tmp_path):
    rows = [*make_tone_rows(1), *make_tone_rows(8)[:8], {"hz": 1000}, {"hz": 3000, "object": "high"}]
    probe = make_probe("word_detection", TONE_ENVIRONMENT, stimuli=write_tone_manifest(tmp_path, rows))
    outcome = run_probe(probe, make_object_learner(score_tones, TONE_ENVIRONMENT.objects))
    assert get_trial_values(outcome, "precision") == {"low": 1, "middle": 0.5, "high": 1}
    assert get_trial_values(outcome, "recall") == {"low": 1, "middle": 1, "high": 0.5}
    assert get_score(outcome, "f_score") == pytest.approx(7 / 9)


def test_word_detection_rejects_environment_with_pictures():
    with pytest.raises(InputError, match="Use retrieval"):
        make_probe("word_detection", replace(ENVIRONMENT, pictures=True))
