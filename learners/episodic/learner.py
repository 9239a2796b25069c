"""`listener` with an episodic memory of the last few minutes, which its capabilities consult."""

from collections.abc import Sequence
from typing import ClassVar

import gymnasium
import numpy as np
import torch
from torch import Tensor

from infantsim.contracts import Observation
from infantsim.units import FRAME_RATE_HZ, Floats

from ..data.chunks import Chunk
from ..devices import to_device
from ..listener import Listener
from ..settings.episodic import EpisodicSettings
from ..spans import Span
from .exemplars import ExemplarMemory

CAPACITY_FRAMES = 300 * FRAME_RATE_HZ


class EpisodicListener(Listener):
    """The memory trains no weight and does not outlast a night, so it is empty in every checkpoint.

    It is therefore filled only in a session, whose `sleep` is not a night.
    """

    settings_type: ClassVar[type[EpisodicSettings]] = EpisodicSettings
    settings: EpisodicSettings

    def __init__(
        self, settings: EpisodicSettings, observation_space: gymnasium.spaces.Dict, seed: int, device: str
    ) -> None:
        super().__init__(settings, observation_space, seed, device)
        self._recent_log_mel: Tensor | None = None
        self._recent_spans: list[Span] = []
        self._exemplars: ExemplarMemory | None = None

    def process_chunk(self, chunk: Chunk) -> Tensor:
        if self._is_in_session:
            earlier = [] if self._recent_log_mel is None else [self._recent_log_mel]
            self._recent_log_mel = torch.cat([*earlier, chunk.log_mel])[-CAPACITY_FRAMES:]
        return super().process_chunk(chunk)

    def preprocess_span(self, span: Span) -> Span | None:
        if self._is_in_session and not self.network.vision:
            self._recent_spans.append(span._replace(log_mel=span.log_mel + self.network.background))
            while sum(len(stored.log_mel) for stored in self._recent_spans) > CAPACITY_FRAMES:
                del self._recent_spans[0]
        return super().preprocess_span(span)

    def sleep(self) -> None:
        super().sleep()
        if self._recent_log_mel is not None:
            self._exemplars = ExemplarMemory(
                self.settled.prediction,
                self.settled.background,
                self._recent_log_mel,
                self._recent_spans,
                object_count=self.n_objects,
                sharpness=self.settings.retrieval_sharpness,
            )

    def _to_tensor(self, array: Floats) -> Tensor:
        return to_device(np.array(array, np.float32), self.device)

    def surprise(self, clips: Sequence[Observation]) -> list[Floats]:
        if not (self._exemplars and self.settings.episodic_prediction):
            return super().surprise(clips)
        clips = list(clips)  # a lazy sequence would render every clip twice
        return [
            self._exemplars.compute_surprise(*map(self._to_tensor, (clip["log_mel"], surprise))).cpu().numpy()
            for clip, surprise in zip(clips, super().surprise(clips), strict=True)
        ]

    def represent(self, clips: Sequence[Observation]) -> dict[str, list[Floats]]:
        if self._exemplars and self.settings.episodic_perception:
            percepts = [self._exemplars.infer_percept(self._to_tensor(clip["log_mel"])) for clip in clips]
            clips = [{"log_mel": percept.cpu().numpy()} for percept in percepts]
        return super().represent(clips)

    def _retrieve_odds(self, exemplars: ExemplarMemory, clip: Observation) -> tuple[Floats, Floats]:
        """Return the (frames, objects) odds from the episodes, and the (objects,) weights of the network's odds.

        An object's sounds are a mixture of its n episodes and the network's knowledge, with 1 / (n + 1) each. So the
        more often an object was heard with other sounds, the less probable a new sound is as its name.
        """
        weights = 1 / (1 + exemplars.episode_counts)
        evidence = exemplars.compute_object_evidence(self._to_tensor(clip["log_mel"])).cpu().numpy()
        network_weights = weights if self.settings.word_competition else np.ones_like(weights)
        return evidence * weights * self.settings.fast_mapping, network_weights

    def match(self, clips: Sequence[Observation]) -> Floats:
        scores = super().match(clips)
        if self._exemplars:
            for row, clip in zip(scores, clips, strict=True):
                odds, network_weights = self._retrieve_odds(self._exemplars, clip)
                with np.errstate(divide="ignore"):
                    np.logaddexp(row + np.log(network_weights), np.log(odds.max(0)), out=row)
        return scores

    def activate(self, clips: Sequence[Observation]) -> list[Floats]:
        activations = super().activate(clips)
        if self._exemplars:
            for posteriors, clip in zip(activations, clips, strict=True):
                odds, network_weights = self._retrieve_odds(self._exemplars, clip)
                no_object = (1 - posteriors.sum(1, keepdims=True)).clip(0)
                posteriors[:] = posteriors * network_weights + odds * no_object
                posteriors /= posteriors.sum(1, keepdims=True) + no_object
        return activations
