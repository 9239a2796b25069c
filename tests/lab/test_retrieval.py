from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from infantsim.materials import pictures
from support.probe_helpers import (
    ENVIRONMENT,
    OBJECT_COUNT,
    OBJECTS,
    TONE_ENVIRONMENT,
    detect_nouns,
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

IMAGE_ENVIRONMENT = replace(ENVIRONMENT, pictures=True)


def test_retrieval_is_at_ceiling_for_oracle_learner():
    def render_index_image(rng, attended, clutter, *, held_out):
        return np.full(pictures.IMAGE_SHAPE, OBJECTS.index(*attended), np.uint8)

    learner = make_stub_learner(
        match_pictures=lambda played, images: detect_nouns(played)[images[:, 0, 0, 0]]
    )
    with mock.patch.object(pictures, "scene", render_index_image):
        outcome = run_probe(make_probe("retrieval", IMAGE_ENVIRONMENT), learner)
    assert {score.measure: (score.value, score.chance) for score in outcome.scores} == {
        f"{direction}_recall_at_{k}": (1, pytest.approx(k / OBJECT_COUNT))
        for direction in ("speech_to_image", "image_to_speech")
        for k in (1, 5, 10)
    }


@pytest.mark.parametrize("make_learner", [make_random_learner, make_surface_cue_learner])
def test_retrieval_is_at_chance_without_word_forms(make_learner):
    for score in run_probe(make_probe("retrieval", IMAGE_ENVIRONMENT), make_learner()).scores:
        assert score.value == pytest.approx(score.chance, abs=0.04)


def test_retrieval_scores_ties_at_chance():
    learner = make_object_learner(lambda played: np.zeros(OBJECT_COUNT))
    for score in run_probe(make_probe("retrieval"), learner).scores:
        assert score.value == pytest.approx(score.chance)


def test_object_bias_affects_only_speech_to_label_recall():
    outcome = run_probe(
        make_probe("retrieval"),
        make_object_learner(lambda played: detect_nouns(played) + 2 * np.arange(OBJECT_COUNT)),
    )
    assert get_score(outcome, "speech_to_label_recall_at_5") == pytest.approx(5 / OBJECT_COUNT)
    assert get_score(outcome, "label_to_speech_recall_at_1") == 1


def test_retrieval_excludes_other_objects_named_in_utterance(tmp_path):
    rows = [*make_tone_rows(1), {"hz": 400, "object": "low;high"}]
    probe = make_probe("retrieval", TONE_ENVIRONMENT, stimuli=write_tone_manifest(tmp_path, rows))
    outcome = run_probe(
        probe,
        make_object_learner(
            lambda played: score_tones(played) + np.array([0, 0, 0.5]), TONE_ENVIRONMENT.objects
        ),
    )
    assert [score.measure for score in outcome.scores] == [
        "speech_to_label_recall_at_1",
        "label_to_speech_recall_at_1",
    ]
    assert outcome.scores[0].value == 1
    assert outcome.scores[0].chance == pytest.approx((4 / 3 + 2 / 2) / 6)
