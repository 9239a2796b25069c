"""A custom PyTorch learner that predicts each frame from earlier audio. See docs/own-learner.md."""

import torch
from torch import nn

from infantsim.learners.base import NetworkLearner
from infantsim.learners.settings import NetworkSettings


class PredictorSettings(NetworkSettings):
    hidden: int = 64


class Network(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.memory = nn.LSTM(40, hidden, batch_first=True)
        self.guess = nn.Linear(hidden, 40)

    def forward(self, log_mel):
        """Map (clips, frames, bands) to each frame's hidden state and prediction error, causally."""
        sound = log_mel / 10
        memory, _ = self.memory(sound)
        earlier = nn.functional.pad(memory, (0, 0, 3, 0))[:, :-3]
        return memory, (self.guess(earlier) - sound).abs().mean(-1)


class Predictor(NetworkLearner):
    settings_type = PredictorSettings

    def make_network(self, observation_space):
        return Network(self.settings.hidden)

    def make_optimisers(self):
        return {"prediction": torch.optim.Adam(self.network.parameters())}

    def hear(self, observation):
        _, errors = self.network(torch.tensor(observation["log_mel"][None], device=self.device))
        self.update("prediction", errors.mean(), learning_rate=0.003)

    def represent(self, clips):
        return {"memory": [memory for memory, _ in self.answers(clips, self.settled)]}

    def surprise(self, clips):
        return [errors for _, errors in self.answers(clips, self.settled)]
