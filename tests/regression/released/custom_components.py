"""An environment, a learner and a probe that use only the documented interface of 0.2.0."""

import gymnasium
import numpy as np
import torch

from infantsim.contracts import EnvironmentSettings, Outcome, Probe, Score, Upbringing
from infantsim.learners.base import NetworkLearner
from infantsim.learners.settings import NetworkSettings

WORD_VECTORS = np.eye(3, 40, dtype=np.float32)


class VectorSettings(EnvironmentSettings):
    def upbringing(self):
        return Upbringing(("ball", "cup", "cat"))


class VectorEnv(gymnasium.Env):
    """Emits four steps per day, each with one word vector plus noise."""

    settings_type = VectorSettings
    observation_space = gymnasium.spaces.Dict(
        log_mel=gymnasium.spaces.Box(-99, 99, (1, 40)), attended=gymnasium.spaces.Box(0, 3, (1, 1), np.int16)
    )

    def reset(self, *, seed, options):
        self.rng, self.step_count = np.random.RandomState([seed % 2**32, options["day"]]), 0
        return self.sample_step()

    def step(self, action):
        observation, info = self.sample_step()
        return observation, 0.0, self.step_count == 4, False, info

    def sample_step(self):
        self.step_count += 1
        index = self.rng.randint(3)
        features = WORD_VECTORS[index] + self.rng.normal(0, 0.1, (1, 40)).astype(np.float32)
        return {"log_mel": features, "attended": np.full((1, 1), index + 1, np.int16)}, {"utterances": ()}


class LinearLearner(NetworkLearner):
    settings_type = NetworkSettings

    def make_network(self, observation_space):
        return torch.nn.Linear(40, self.n_objects)

    def make_optimisers(self):
        return {"words": torch.optim.Adam(self.network.parameters())}

    def hear(self, observation):
        logits = self.network(torch.from_numpy(observation["log_mel"]))
        targets = torch.from_numpy(observation["attended"][0] - 1).long()
        self.update("words", torch.nn.functional.cross_entropy(logits, targets), 0.05)

    def match(self, clips):
        return self.settled(torch.from_numpy(np.concatenate([clip["log_mel"] for clip in clips]))).numpy()


class Logits(Probe):
    def needs(self):
        return frozenset({"match"})

    def prepare(self):
        pass

    def run(self, learner, hearing):
        logits = np.diag(learner.match([{"log_mel": vector[None]} for vector in WORD_VECTORS]))
        return Outcome([Score(name, float(value), None) for name, value in zip("abc", logits, strict=True)])
