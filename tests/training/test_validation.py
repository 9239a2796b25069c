"""The validation score for early stopping, and the choice of held-out days."""

import numpy as np
import pytest

from infantsim.config.regime import Regime
from infantsim.training.validation import compute_validation_score

FIRST_HIGHEST, SECOND_HIGHEST, TIED = [9, 1, 2], [1, 2, 0], [5, 5, 5]


class StubLearner:
    """Returns band k of a clip's first frame as its match with object or image k."""

    n_objects = 3

    def __init__(self):
        self.frame_counts = []

    def match(self, clips):
        self.frame_counts += [(len(clip["log_mel"]), len(clip["audio"]) // 160) for clip in clips]
        return np.array([clip["log_mel"][0] for clip in clips])

    def match_pictures(self, clips, pictures):
        return self.match(clips)[:, pictures[:, 0]]


def make_step(attended, frames, **observations):
    audio = np.zeros(160 * len(frames))
    return {"attended": np.array(attended), "log_mel": np.float32(frames), "audio": audio, **observations}


def test_match_score_joins_spans_across_steps_within_day():
    days = [
        [
            make_step([[0, 0], [1, 0]], [SECOND_HIGHEST, FIRST_HIGHEST]),
            make_step([[0, 1], [3, 0]], [SECOND_HIGHEST] * 2),
        ],
        [make_step([[3, 0], [1, 2], [2, 1]], [TIED, FIRST_HIGHEST, SECOND_HIGHEST])],
    ]
    learner = StubLearner()
    assert compute_validation_score(learner, "match", days) == pytest.approx((1 + 0 + 0.5 + 0.5) / 4)
    assert learner.frame_counts == [(2, 2), (1, 1), (1, 1), (2, 2)]


def test_match_score_uses_images_of_other_spans_as_distractors():
    day = [
        make_step([[1], [0]], [frame] * 2, image=np.array([image_index]))
        for frame, image_index in [(FIRST_HIGHEST, 0), (FIRST_HIGHEST, 2), (SECOND_HIGHEST, 1)]
    ]
    assert compute_validation_score(StubLearner(), "match", [day]) == pytest.approx((1 + 0.5 + 1) / 3)


def test_validation_rejects_non_finite_output():
    with pytest.raises(FloatingPointError, match=r"learner\.match is not finite"):
        compute_validation_score(StubLearner(), "match", [[make_step([[1]], [[np.nan, 0, 0]])]])


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.3, 0.5])
def test_held_out_days_match_fraction_and_ignore_last_age(fraction):
    regime = Regime(epochs=2, held_out=fraction)
    days = regime.select_held_out_days(range(-5, 995))
    assert len(days) == 1000 * fraction
    assert regime.select_held_out_days(range(-5, 100)) == [day for day in days if day < 100]
