"""A minimal custom learner. In a scenario: [learner] id = "my_learner.py:MyLearner"."""

import numpy as np
from scipy.fft import dct

from infantsim import Learner


class MyLearner(Learner):
    """Hebbian cross-situational learning: counts co-occurrences of acoustic codes and attended objects."""

    def __init__(self, settings, observation_space, seed, device):
        super().__init__(settings, observation_space, seed, device)
        self.detectors = self.rng.standard_normal((8 * 6, 2048))
        self.counts = np.zeros((self.n_objects, 2048))

    def encode_frames(self, log_mel):
        """Return, for every frame, the index of the random projection that best matches the last 250 ms."""
        power = np.exp(log_mel)
        cepstra = dct(np.log(power / power.mean(0) + 0.5))[:, :8]
        context = np.maximum(np.arange(len(cepstra))[:, None] - 5 * np.arange(6), 0)
        return ((cepstra - cepstra.mean(0))[context].reshape(len(cepstra), -1) @ self.detectors).argmax(1)

    def hear(self, observation):
        frames, slots = np.nonzero(observation["attended"])
        if len(frames):
            codes = self.encode_frames(observation["log_mel"])[frames]
            np.add.at(self.counts, (observation["attended"][frames, slots] - 1, codes), 1)

    def match(self, clips):
        expected = self.counts.sum(1, keepdims=True) * self.counts.sum(0) / (self.counts.sum() + 1)
        residuals = (self.counts - expected) / np.sqrt(expected + 1)
        return np.float32([residuals[:, self.encode_frames(clip["log_mel"])].mean(1) for clip in clips])

    def state(self):
        return {"detectors": self.detectors.copy(), "counts": self.counts.copy()}

    def load_state(self, state):
        self.detectors, self.counts = state["detectors"].copy(), state["counts"].copy()
