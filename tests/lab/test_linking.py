"""The linking hypotheses, which turn a learner's losses into listening times."""

import numpy as np
import pytest

from infantsim.lab.linking import PreferenceSettings, measure_listening
from infantsim.lab.stimuli.playing import MARGIN_SAMPLES
from infantsim.materials.bank import Clip
from infantsim.materials.language import load_language
from support.stub_learners import StubLearner


class DurationLearner(StubLearner):
    """Its loss is a clip's duration in seconds. A session reduces only the losses below 0.5, to a half."""

    gain = 1.0

    def sleep(self):
        self.gain = 0.5

    def surprise(self, clips):
        losses = [(len(played["audio"]) - 2 * MARGIN_SAMPLES) / 16_000 for played in clips]
        return [
            np.full(len(played["log_mel"]), loss * self.gain if loss < 0.5 else loss)
            for played, loss in zip(clips, losses, strict=True)
        ]


@pytest.mark.parametrize(
    ("prefers", "expected_order"),
    [
        ("surprising", [0, 1, 2, 3]),
        ("predictable", [3, 2, 1, 0]),
        ("intermediate", [3, 0, 1, 2]),
        ("informative", [2, 3, 0, 1]),
    ],
)
def test_linking_hypotheses_rank_clips(prefers, expected_order):
    durations_s = [0.2, 0.4, 3.0, 9.0]  # an everyday sentence lasts about 3 s
    clips = [
        Clip(np.sin(np.arange(round(16_000 * duration_s), dtype=np.float32) / 5))
        for duration_s in durations_s
    ]
    settings = PreferenceSettings(prefers=prefers, talkers=2)
    losses, attention = measure_listening(DurationLearner(), clips, np.asarray, settings, load_language("en"))
    assert losses == pytest.approx(durations_s)
    assert np.argsort(attention, kind="stable").tolist() == expected_order
    assert ("hear" in settings.list_needs()) == (prefers == "informative")
