from dataclasses import replace

import numpy as np
import pytest

from infantsim.lab.probes.lexicon_quality import compute_quality
from infantsim.settings import InputError
from support.probe_helpers import (
    ENVIRONMENT,
    OBJECTS,
    detect_nouns,
    get_trial_values,
    make_object_learner,
    make_probe,
)
from support.stub_learners import get_score, run_probe

NAMED = np.eye(8, dtype=bool).repeat([1, 2, 3, 4, 5, 6, 7, 8], axis=0)


def test_quality_is_one_for_correct_activations_at_any_scale():
    outcome = run_probe(
        make_probe("lexicon_quality"), make_object_learner(lambda played: 0.1 * detect_nouns(played))
    )
    assert get_score(outcome, "quality") == pytest.approx(1, abs=0.001)
    assert get_trial_values(outcome, "quality").keys() == set(OBJECTS)


def test_quality_is_one_third_for_one_bit_of_three():
    halves = np.kron(np.eye(2), np.ones((4, 4)))
    assert compute_quality(NAMED @ halves, NAMED) == pytest.approx(np.full(8, 1 / 3), abs=0.001)


@pytest.mark.parametrize("bias", [np.zeros(8), np.linspace(0, 1, 8)])
def test_quality_is_zero_for_constant_activations(bias):
    assert compute_quality(np.tile(bias, (len(NAMED), 1)), NAMED) == pytest.approx(np.zeros(8), abs=1e-12)


def test_quality_is_negative_for_consistent_errors():
    assert compute_quality(np.roll(NAMED, 1, axis=1), NAMED).mean() == pytest.approx(
        np.log(0.001) / np.log(8)
    )


def test_lexicon_quality_rejects_environment_with_pictures():
    with pytest.raises(InputError, match="Use retrieval"):
        make_probe("lexicon_quality", replace(ENVIRONMENT, pictures=True))
