"""What an environment gives to learners, to probes and to the training loop."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from infantsim.seeds import derive_seed
from infantsim.settings import Settings
from infantsim.units import Floats

Observation = Mapping[str, NDArray[Any]]
"""An environment step (`audio`, `log_mel`, `attended`, perhaps `image` and `video`), or a clip (the first two)."""
BlockObservations = Mapping[str, Any]
"""Consecutive observations of one day, stacked along a leading step axis. They are shared, so never modify them.

`attended` and `oracle` are NumPy arrays. The other keys are NumPy arrays, or torch tensors on the learner's device.
"""
HearingFilter = Callable[[Floats], Floats]
"""The infant's hearing at one age, applied to a complete clip."""


class DayConditions(NamedTuple):
    """What a learner with age-dependent capacities must know about a day, and cannot perceive."""

    sampling_rate: float = 1.0
    """The fraction of the day that is simulated."""
    days_preterm: int = 0


@dataclass(frozen=True)
class Upbringing:
    """The properties of an environment that a probe may use to select stimuli."""

    objects: tuple[str, ...]
    """Names of the referents with ids 1, 2, ...: the objects, followed by any `attributes`."""
    languages: tuple[str, ...] = ("en",)
    """Native languages in descending order of exposure, as arguments for `load_language`."""
    recordings: Path | None = None
    """The manifest of the training audio, which no probe may use."""
    pictures: bool = False
    voices: tuple[str, ...] = ("espeak",)
    """The speech engines and Piper models of the training voices."""
    images: Path | None = None
    """The user's image dataset. Probes use its held-out split."""
    oracle: bool = False
    """Whether observations include the ground-truth speech mask and speakers."""
    whole_recordings: bool = False
    """Whether the files of `recordings` are played in full, including the audio between utterances."""
    replayed_days: bool = False
    """Whether some days are exact repeats of others."""
    attributes: tuple[str, ...] = ()
    """The referents that are actions, properties or numbers."""
    video: bool = False
    naming_rates: tuple[float, ...] = ()
    """The relative rate at which each of the first `objects` is named, or none if they are unknown."""


class EnvironmentSettings(Settings):
    """Settings of an environment, with the queries that a study runs without constructing it."""

    def upbringing(self) -> Upbringing:
        raise NotImplementedError

    def check_days(self, days: range) -> None:
        """Raise `InputError` if these settings are infeasible on any of `days`."""

    def first_day(self) -> int:
        """Return the day of hearing onset. Days before birth are negative."""
        return 0

    def days_preterm(self) -> int:
        """Return chronological age minus corrected age."""
        return 0

    def get_day_conditions(self) -> DayConditions:
        return DayConditions(days_preterm=self.days_preterm())

    def hearing(self, day: int) -> HearingFilter:
        """Return the hearing filter that probes apply to their stimuli on `day`."""
        return lambda audio: audio

    def days_with_speech(self, days: range) -> Sequence[int]:
        """Return the subset of `days` with at least one utterance."""
        return days

    def speech_hours(self, day: int) -> float:
        """Return the expected hours of speech on `day`, for cost estimates, or 0 if unknown."""
        return 0.0

    def synthesised_hours(self) -> float:
        """Return an upper bound on the hours of speech that the environment adds to the cache."""
        return 0.0

    @classmethod
    def synthesis_s(cls, homes: Sequence[tuple[Any, int, range]]) -> float:
        """Estimate the CPU seconds to synthesize the uncached speech of these (settings, family seed, days)."""
        return 0.0

    def is_yoked(self) -> bool:
        """Return whether the action is a pair: the infant's gaze, and that of the partner whose speech it hears."""
        return False

    def simplifications(self) -> list[str]:
        """Return caveats for the report on how these settings depart from full, realistic exposure."""
        return []


SINGLE_USE_PREFIX = "new:"
"""Starts the `recording` of a clip that no other day has."""


def compute_clip_id(recording: str) -> int:
    """Return a hash that is negative for a single-use clip, which the exposure counters need not remember."""
    return ~derive_seed(recording) if recording.startswith(SINGLE_USE_PREFIX) else derive_seed(recording)


class UtteranceColumns(NamedTuple):
    """The utterances that start in a block, one row each, in order of onset."""

    step_index: NDArray[np.integer[Any]]
    """The step of the block in which the utterance starts."""
    onset_s: NDArray[np.float64]
    """Time since the start of the day, or NaN if it is unknown."""
    duration_s: NDArray[np.float64]
    is_child_directed: NDArray[np.bool_]
    clip_id: NDArray[np.int64]
    """`compute_clip_id` of the column `recording`."""
    named_ids: NDArray[np.integer[Any]]
    """Shape (utterances, any width): positions in `object_names` counted from 1, padded with 0."""
    attended_ids: NDArray[np.integer[Any]]
    """The attended objects, in the format of `named_ids`."""
    object_names: tuple[str, ...]


class StepBlock(NamedTuple):
    """Consecutive steps of one day. The learner receives `observations`, and never `utterances`."""

    observations: BlockObservations
    utterances: UtteranceColumns


@runtime_checkable
class BlockEnvironment(Protocol):
    """An environment that produces in blocks the day that `reset` and `step` produce with an action of 0."""

    def plan_day(self, seed: int, day: int) -> Any:
        """Return a picklable plan without importing torch. An instance with equal settings can render it."""

    def render_blocks(
        self, plan: Any, device: str, keys: Collection[str] | None = None
    ) -> Iterator[StepBlock]:
        """Yield the day with at least `attended` and the observation `keys`, by default all.

        On the device "cpu", the values are NumPy arrays that equal those of `step`. Several iterators may be active.
        """
