"""The concept matrix of Räsänen and Rasilo (2015).

It departs from the original in three ways:

- The codebook is learned in the same single pass, by online k-means on the attention spans, so early counts refer
  to codes that have moved.
- Its 10 MFCCs are relative to each band's mean power over the span or clip. This and the centred moving average
  make it non-causal.
- Published activations stay near 1 / objects. `activate` raises them to the power `smoothing_frames` and normalizes
  them against "no object", so that a threshold such as 0.3 is meaningful.
"""

from collections.abc import Collection, Sequence

import gymnasium
import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, special

from infantsim.contracts import BlockObservations, Learner, Observation, State
from infantsim.units import Floats

from .data.arrays import to_numpy
from .settings.concept_matrix import ConceptMatrixSettings
from .spans import Span, SpanJoiner

MFCC_COUNT = 10
POWER_FLOOR = 0.5
"""Added to every band's power relative to its mean over the clip, so that noise and silence look alike."""


class ConceptMatrix(Learner):
    """Counts transitions between acoustic codes, per attended object and lag.

    A transition activates an object by its probability given the object, normalized over objects. The learner has
    no replay, and runs on the CPU regardless of `device`.
    """

    settings_type = ConceptMatrixSettings
    settings: ConceptMatrixSettings

    def __init__(
        self,
        settings: ConceptMatrixSettings,
        observation_space: gymnasium.spaces.Dict,
        seed: int,
        device: str,
    ) -> None:
        super().__init__(settings, observation_space, seed, device)
        self._joiner = SpanJoiner()
        self.span_count = 0
        self.codebook = self.rng.standard_normal((settings.codes, MFCC_COUNT))
        """Per code, the sum of a random initial vector and all frames assigned to it."""
        self.counts = np.zeros((settings.lags, settings.codes, settings.codes, self.n_objects), np.uint32)

    def hear(self, observation: Observation) -> None:
        for span in self._joiner.add_step(observation):
            self._train_span(span)

    def get_block_keys(self) -> Collection[str]:
        return {"log_mel", "attended"}

    def hear_block(self, observations: BlockObservations) -> None:
        step_count, step_frames, slot_count = observations["attended"].shape
        attended = observations["attended"].reshape(-1, slot_count)
        log_mel = to_numpy(observations["log_mel"]).reshape(len(attended), -1)
        for span in self._joiner.add_steps(
            log_mel, attended, step_frames * np.arange(1, step_count + 1), None
        ):
            self._train_span(span)

    def sleep(self) -> None:
        for span in self._joiner.flush_spans():
            self._train_span(span)

    def _train_span(self, span: Span) -> None:
        frames = compute_mfccs(span.log_mel)
        codes = self.quantize_frames(frames)
        np.add.at(self.codebook, codes, frames)
        lags, ends = np.nonzero(np.arange(len(codes)) > np.arange(self.settings.lags)[:, None])
        for index in span.objects:
            np.add.at(self.counts[..., index], (lags, codes[ends - lags - 1], codes[ends]), np.uint32(1))
        self.span_count += 1

    def quantize_frames(self, frames: Floats) -> NDArray[np.intp]:
        """Return the index of every frame's nearest code by cosine similarity."""
        directions = self.codebook / np.linalg.norm(self.codebook, axis=1, keepdims=True)
        codes: NDArray[np.intp] = (frames @ directions.T).argmax(axis=1)
        return codes

    def _compute_activations(self, clips: Sequence[Observation]) -> list[Floats]:
        """Return (frames, objects) per clip: the published activation, averaged over lags and smoothed."""
        tables = _normalize_sums(_normalize_sums(self.counts.astype(np.float32), axis=2), axis=3)
        activations = []
        for clip in clips:
            codes = self.quantize_frames(compute_mfccs(clip["log_mel"]))
            total = np.zeros((len(codes), self.n_objects), np.float32)
            for lag, table in enumerate(tables, 1):
                total[:-lag] += table[codes[:-lag], codes[lag:]] / len(tables)
            smoothed = ndimage.uniform_filter1d(total, self.settings.smoothing_frames, 0, mode="constant")
            activations.append(np.maximum(smoothed, 0))
        return activations

    def match(self, clips: Sequence[Observation]) -> Floats:
        return np.stack([frames.max(axis=0) for frames in self._compute_activations(clips)])

    def activate(self, clips: Sequence[Observation]) -> list[Floats]:
        """Sharpen the published activations, which stay near 1 / objects, by the power `smoothing_frames`."""
        exponent, probabilities = self.settings.smoothing_frames, []
        for frames in self._compute_activations(clips):
            # The added column is the "no object" class.
            ratios = np.pad(frames * self.n_objects, ((0, 0), (0, 1)), constant_values=1)
            probabilities.append(special.softmax(exponent * np.log(ratios + 1e-12), axis=1)[:, :-1])
        return probabilities

    def effort(self) -> dict[str, float]:
        return {"updates": self.span_count, "spans": self.span_count, "replays": 0}

    def state(self) -> State:
        return {"codebook": self.codebook.copy(), "counts": self.counts.copy(), "spans": self.span_count}

    def load_state(self, state: State) -> None:
        self.codebook, self.counts = state["codebook"].copy(), state["counts"].copy()
        self.span_count = state["spans"]


def compute_mfccs(log_mel: Floats) -> Floats:
    """Return a clip's mean-subtracted MFCCs, after dividing every band by its mean power."""
    power = np.exp(log_mel)
    mfccs: Floats = fft.dct(np.log(power / power.mean(axis=0) + POWER_FLOOR), norm="ortho")[:, :MFCC_COUNT]
    mfccs[:, 0] /= 2
    mfccs -= mfccs.mean(axis=0)
    return mfccs


def _normalize_sums(values: Floats, axis: int) -> Floats:
    """Divide `values` by their sum along `axis`, with 0 / 0 = 0."""
    sums = values.sum(axis=axis, keepdims=True)
    fractions: Floats = np.divide(values, sums, out=np.zeros_like(values), where=sums > 0)
    return fractions
