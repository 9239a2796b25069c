"""How a familiarization session presents clips and displays to a copy of the learner."""

import gymnasium
import numpy as np
import pytest

from infantsim.features import log_mel
from infantsim.lab.sessions import DEFAULT_SPACE, Checkpoint, Display, attach_checkpoint, familiarize
from infantsim.lab.stimuli import playing
from infantsim.materials.bank import Clip, Interval
from infantsim.materials.word_ids import compute_word_ids
from support.stub_learners import StubLearner

TONE = Clip(np.sin(np.arange(16_000, dtype=np.float32) / 5))


class StepRecorder(StubLearner):
    def begin_session(self):
        self.events = ["begin"]

    def wake(self, day):
        self.events.append(day)
        self.steps = []

    def hear(self, observation):
        self.steps.append(observation)

    def sleep(self):
        self.events.append("sleep")


def make_recorder(slot_count=1, **shapes):
    boxes = {key: gymnasium.spaces.Box(0, 255, shape, np.uint8) for key, shape in shapes.items()}
    attended = gymnasium.spaces.Box(0, 9, (400, slot_count), np.int16)
    boxes |= {key: DEFAULT_SPACE[key] for key in ("audio", "log_mel")}
    return attach_checkpoint(
        StepRecorder(), Checkpoint(240, gymnasium.spaces.Dict(attended=attended, **boxes))
    )


def test_session_presents_played_clips_as_steps_at_checkpoint_age():
    learner = make_recorder(oracle=(400, 2))
    participant = familiarize(learner, [TONE] * 3, lambda audio: audio / 2)
    assert participant.events == ["begin", 240, "sleep"]
    assert not hasattr(learner, "events")
    audio, frames, oracle = (
        np.concatenate([step[key] for step in participant.steps]) for key in ("audio", "log_mel", "oracle")
    )
    (played,) = playing.play([TONE], np.asarray)
    assert len(audio) == 2 * 64_000
    np.testing.assert_array_equal(audio[: 3 * 22_400], np.tile(played["audio"] / 2, 3))
    np.testing.assert_array_equal(frames, log_mel(audio))
    assert (np.flatnonzero(np.diff(oracle[:, 0])) + 1).tolist() == [20, 120, 160, 260, 300, 400]
    assert familiarize(participant, [TONE], np.asarray).events == ["begin", 240, "sleep"]


def test_session_shows_image_as_video_and_transcribes_words():
    learner = make_recorder(image=(64, 64, 3), video=(16, 64, 64, 3), transcript=(400,))
    clip = Clip(TONE.audio, (Interval(0, 9, "Dax"),))
    (step,) = familiarize(learner, [clip], np.asarray, displays=[Display((1,), ("ball",))]).steps
    assert step["image"].any() and (step["video"] == step["image"]).all()
    assert (
        step["transcript"][step["transcript"] > 0].tolist()
        == [step["transcript"][70]]
        == compute_word_ids("dax")
    )


@pytest.mark.parametrize(
    ("slot_count", "shapes", "expected"),
    [
        (1, {}, [[7], [3], [0]]),
        (3, {}, [[7, 3, 0], [7, 3, 0], [0, 0, 0]]),
        (1, {"image": (64, 64, 3)}, [[1], [1], [0]]),
    ],
)
def test_session_shows_objects_in_format_of_observation_space(slot_count, shapes, expected):
    displays = [Display((7, 3), ("first", "second"))]
    (step,) = familiarize(make_recorder(slot_count, **shapes), [TONE], np.asarray, displays=displays).steps
    assert step["attended"][[69, 70, 140]].tolist() == expected
    assert all(step[key].shape == shape and step[key].any() for key, shape in shapes.items())
