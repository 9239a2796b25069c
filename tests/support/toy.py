"""A minimal user-defined environment, learners and probes that simulate a year in under a second.

`TOY_EVENT_LOG` names a file that logs every environment reset and probe run. While a file `gateN` exists in its
directory, every simulation blocks at the start of day N. torch is imported lazily, so that a command that only
waits for Ray does not load it.
"""

import os
import random
import time
import zlib
from pathlib import Path

import gymnasium
import numpy as np

from infantsim import InputError, Learner, Settings
from infantsim.contracts import EnvironmentSettings, Outcome, Probe, ProbeError, Score, Upbringing
from infantsim.settings import InputPath, UnitInterval

NOUNS = ("ball", "cup", "=cat")
WORD_VECTORS = np.eye(3, 40, dtype=np.float32)
STEPS_PER_DAY = 4


def log_event(*fields):
    if "TOY_EVENT_LOG" in os.environ:
        with Path(os.environ["TOY_EVENT_LOG"]).open("a") as file:
            file.write(" ".join(map(str, fields)) + "\n")


class ToyEnvSettings(EnvironmentSettings):
    noise: float = 1.0
    attention: UnitInterval = 1.0
    objects: int = 3
    prenatal_days: int = 0
    preterm_days: int = 0
    ear_gain: float = 1.0
    responsiveness: UnitInterval = 0.0
    yoked: bool = False
    label: str = ""
    recordings: InputPath | None = None

    def upbringing(self):
        return Upbringing(NOUNS[: self.objects])

    def first_day(self):
        return -self.prenatal_days

    def days_preterm(self):
        return self.preterm_days

    def hearing(self, day):
        return lambda audio: audio * np.float32(self.ear_gain)

    def is_yoked(self):
        return self.yoked

    def simplifications(self):
        return ["It is a toy."]


class ToyEnv(gymnasium.Env):
    """Emits four 90 s naming utterances per day. The features of object k are the k-th unit vector plus noise."""

    settings_type = ToyEnvSettings

    def __init__(self, **settings):
        self.settings = ToyEnvSettings(**settings)
        self.observation_space = gymnasium.spaces.Dict(
            log_mel=gymnasium.spaces.Box(-99, 99, (1, 40)),
            attended=gymnasium.spaces.Box(0, self.settings.objects, (1, 1), np.int16),
        )

    def reset(self, *, seed, options):
        self.family_seed, self.day, self.step_count = seed, options["day"], 0
        self.rng = np.random.default_rng([seed, self.day + 1000])
        log_event("day", seed, self.day)
        while Path(os.environ.get("TOY_EVENT_LOG", "none")).with_name(f"gate{self.day}").exists():
            time.sleep(0.1)
        return self._sample_naming(0)

    def step(self, action):
        observation, info = self._sample_naming(action[1] if self.settings.yoked else action)
        return observation, 0.0, self.step_count == STEPS_PER_DAY, False, info

    def _sample_naming(self, gaze):
        self.step_count += 1
        object_index = int(self.rng.integers(self.settings.objects))
        if gaze and self.settings.responsiveness:
            object_index = gaze - 1
            log_event("named", self.family_seed, self.day, self.step_count, object_index)
        is_attended = self.rng.random() < self.settings.attention
        features = WORD_VECTORS[object_index] + self.settings.noise * self.rng.standard_normal(
            (1, 40), np.float32
        )
        utterance = {
            "duration_s": 90.0,
            "register": "child" if self.step_count > 1 else "adult",
            "named": NOUNS[object_index],
            "attended": NOUNS[object_index] * is_attended,
            "recording": f"clip {self.step_count}",
        }
        attended = np.full((1, 1), (object_index + 1) * is_attended, np.int16)
        return {"log_mel": features, "attended": attended}, {"utterances": (utterance,)}


class ToyLearnerSettings(Settings):
    rate: float = 0.05
    fail_at_sleep: int = -1


class ToyLearner(Learner):
    """Learns one prototype per object. Uses `self.rng` and, as a user's learner may, all global generators."""

    settings_type = ToyLearnerSettings

    def __init__(self, settings, observation_space, seed, device):
        import torch

        super().__init__(settings, observation_space, seed, device)
        self.prototypes = torch.randn(self.n_objects, 40)
        self.sleep_count = 0

    def hear(self, observation):
        import torch

        assert torch.get_num_threads() == 1
        assert set(observation) == {"log_mel", "attended"}
        if attended := int(observation["attended"][0, 0]):
            jitter = (self.rng.random() + np.random.rand() + random.random() + torch.rand(1)) / 100  # noqa: NPY002
            features = torch.from_numpy(observation["log_mel"][0]) + jitter
            self.prototypes[attended - 1].lerp_(features, self.settings.rate)
        return 1 + int(self.prototypes.sum() * 1000) % self.n_objects

    def sleep(self):
        self.sleep_count += 1
        if self.sleep_count == self.settings.fail_at_sleep:
            raise ZeroDivisionError("planned\nfailure")

    def state(self):
        return {"prototypes": self.prototypes.clone(), "sleep_count": self.sleep_count}

    def load_state(self, state):
        self.prototypes, self.sleep_count = state["prototypes"].clone(), state["sleep_count"]

    def effort(self):
        return {"updates": self.sleep_count}

    def match(self, clips):
        return np.stack([self.prototypes.numpy() @ clip["log_mel"][0] for clip in clips])

    def represent(self, clips):
        return {"prototypes": [clip["log_mel"] @ self.prototypes.numpy().T for clip in clips]}


class PassiveLearner(ToyLearner):
    def hear(self, observation):
        super().hear(observation)


class LoggingLearner(ToyLearner):
    """Logs a checksum of every observation, and counts one update per attended step."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.updates = 0

    def wake(self, day):
        self.day, self.checksums = day, []

    def hear(self, observation):
        self.checksums.append(
            zlib.crc32(observation["log_mel"].tobytes() + observation["attended"].tobytes())
        )
        self.updates += int(observation["attended"].any())
        return super().hear(observation)

    def sleep(self):
        super().sleep()
        log_event("heard", self.day, *self.checksums)

    def state(self):
        return super().state() | {"updates": self.updates}

    def load_state(self, state):
        super().load_state(state)
        self.updates = state["updates"]

    def effort(self):
        return {"updates": self.updates}


class DelayedGazeLearner(LoggingLearner):
    """Takes no gaze action before the second step of day 3."""

    def hear(self, observation):
        gaze = super().hear(observation)
        return gaze if (self.day, len(self.checksums)) >= (3, 2) else None


class OverfittingLearner(PassiveLearner):
    """Has minimal surprise after 36 calls of `sleep`."""

    def surprise(self, clips):
        return [np.float32([abs(self.sleep_count - 36)]) for _ in clips]


class GrowingStateSettings(ToyLearnerSettings):
    memory_mb: float = 1.0


class GrowingStateLearner(ToyLearner):
    """Has a state that grows by 10 kB per day, up to `memory_mb`."""

    settings_type = GrowingStateSettings

    def weights(self):
        return super().state()

    def state(self):
        size = min(10_000 * self.sleep_count, round(1e6 * self.settings.memory_mb))
        return super().state() | {"memory": np.zeros(size, np.uint8)}


class IncompleteRestoreLearner(ToyLearner):
    def load_state(self, state):
        self.sleep_count = state["sleep_count"]


class CrashingLearner(ToyLearner):
    def sleep(self):
        os._exit(1)


class ToyProbeSettings(Settings):
    scale: float = 1.0
    max_sleep_count: int = 10**6
    has_stimuli: bool = True


class Strength(Probe):
    """Scores the match between each word and its object."""

    settings_type = ToyProbeSettings

    def needs(self):
        return frozenset({"match"})

    def prepare(self):
        log_event("prepare", type(self).__name__)
        if not self.settings.has_stimuli:
            raise InputError("has_stimuli=false")

    def run(self, learner, hearing):
        import torch

        log_event("probe", type(self).__name__, learner.sleep_count)
        if learner.sleep_count > self.settings.max_sleep_count:
            raise ProbeError("max_sleep_count exceeded")
        values = np.diag(learner.match([{"log_mel": hearing(vector[None])} for vector in WORD_VECTORS]))
        values = values * self.settings.scale
        learner.prototypes += torch.rand(1)  # a probe that mutates its learner must not affect later results
        trials = [
            {"item": noun, "measure": "strength", "value": value}
            for noun, value in zip(self.upbringing.objects, values, strict=False)
        ]
        return Outcome([Score("strength", values.mean(), 0.0, test_language="en")], trials)


class Size(Strength):
    """Scores the summed representation of the words, as an effect size."""

    def needs(self):
        return frozenset({"represent"})

    def run(self, learner, hearing):
        log_event("probe", "Size", getattr(learner, "sleep_count", "log_mel"))
        layers = learner.represent([{"log_mel": hearing(WORD_VECTORS)}])
        return Outcome(
            [Score("size", clips[0].sum(), None, name, variance=0.25) for name, clips in layers.items()]
        )
