"""User-defined learners that record their input or defer their updates, for the tests of cohorts."""

import os
import zlib

import numpy as np
from toy import ToyLearner, ToyLearnerSettings, log_event

from infantsim import Learner, Settings
from infantsim.contracts import Cohort, split_observations


class ChecksumSettings(Settings):
    label: str = ""
    first_gaze_step: int = 10**9


class StepChecksumLearner(Learner):
    """Reports a running checksum of all its observations as a column of `exposure.csv`."""

    settings_type = ChecksumSettings

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.counters = {"checksum": 0, "steps": 0}

    def hear(self, observation):
        data = b"".join(observation[key].tobytes() for key in ("log_mel", "attended"))
        self.counters["checksum"] = zlib.crc32(data, self.counters["checksum"])
        self.counters["steps"] += 1
        observation["log_mel"][:] = 0  # this must not reach a member that shares the rendering
        return 1 if self.counters["steps"] > self.settings.first_gaze_step else None

    def state(self):
        return dict(self.counters)

    def load_state(self, state):
        self.counters = dict(state)

    def effort(self):
        return self.state()

    def represent(self, clips):
        return {"checksum": [np.float32([[self.counters["checksum"] % 1000]]) for _ in clips]}


class BlockChecksumLearner(StepChecksumLearner):
    def hear_block(self, observations):
        for observation in split_observations(observations):
            self.hear(observation)

    def get_block_keys(self):
        return {"log_mel", "attended"}


class DeferredSettings(ToyLearnerSettings):
    diverging_seed: int = -1
    """The learner with this seed diverges on day 20."""


class DeferredCohort(Cohort):
    """From day 20, runs out of memory if it has more members than the variable `TOY_MAX_MEMBERS`."""

    def __init__(self, learners):
        self.learners = learners
        log_event("cohort", len(learners), os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES", "none"))

    def start_updates(self):
        import torch

        is_too_large = len(self.learners) > int(os.environ.get("TOY_MAX_MEMBERS", "99"))
        for learner in self.learners:
            while learner.pending_steps:
                learner.prototypes[0] += torch.from_numpy(learner.pending_steps.pop(0)["log_mel"][0])
            if is_too_large and learner.day >= 20:
                raise torch.OutOfMemoryError("planned")

    def complete_updates(self):
        self.start_updates()
        return {
            index: FloatingPointError("diverged")
            for index, learner in enumerate(self.learners)
            if learner.day == 20 and learner.seed == learner.settings.diverging_seed
        }


class DeferredLearner(ToyLearner):
    """Learns only when its cohort is flushed."""

    settings_type = DeferredSettings

    def __init__(self, settings, observation_space, seed, device):
        super().__init__(settings, observation_space, seed, device)
        self.seed, self.day, self.pending_steps = seed, 0, []

    @classmethod
    def make_cohort(cls, learners):
        return DeferredCohort(learners)

    def wake(self, day):
        self.day = day

    def hear_block(self, observations):
        self.pending_steps += split_observations(observations)

    def state(self):
        assert not self.pending_steps
        return super().state()
