"""The interface of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium
import numpy as np
from numpy.typing import NDArray

from infantsim.settings import Settings
from infantsim.units import FRAME_RATE_HZ, Floats

from .environment import BlockObservations, DayConditions, Observation, Upbringing

State = dict[str, Any]
"""Built-in types, tensors and NumPy arrays, nested in dicts, lists and tuples."""
CAPABILITY_METHODS = (
    "represent",
    "match",
    "match_pictures",
    "match_videos",
    "activate",
    "surprise",
    "log_probability",
)


class Cohort:
    """Executes the updates of learners that train together. This default serves learners that defer no update.

    After `complete_updates` and until the next `wake`, any method of a member may be called, including `load_state`.
    """

    def start_updates(self) -> None:
        """Start the deferred updates, without waiting for the device. Called after each member has heard a block."""

    def complete_updates(self) -> dict[int, Exception]:
        """Complete all updates after the members' `sleep`. Return the error of each failed member, by index."""
        return {}

    def close(self) -> None:
        """Release shared resources. Call `complete_updates` first if members will train alone or in another cohort."""


class Learner(ABC):
    """The model of one simulated infant. It receives observations only, and never the simulation's length.

    The methods from `represent` on are optional capabilities. They accept clips of any length and modify neither
    the clips nor the learner, and a clip's output must not depend on the other clips in the batch.
    Column j of a per-object output is for the object whose id in `obs["attended"]` is j + 1.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    frame_rate_hz: int = FRAME_RATE_HZ
    """Frame rate of the outputs of `represent`, `activate` and `surprise`."""
    is_frozen: ClassVar[bool] = False
    """Whether the learner was trained elsewhere and ignores its input. No day is then simulated."""

    def __init__(
        self, settings: Any, observation_space: gymnasium.spaces.Dict, seed: int, device: str
    ) -> None:
        self.settings = settings
        self.device = device
        self.rng = np.random.default_rng(seed)
        attended_space = observation_space["attended"]
        assert isinstance(attended_space, gymnasium.spaces.Box)
        self.n_objects = int(attended_space.high.max())

    def set_day_conditions(self, conditions: DayConditions) -> None:  # noqa: B027
        """Receive the conditions of the day that the next `wake` starts."""

    def wake(self, day: int) -> None:  # noqa: B027
        """Start `day`, counted from birth. Base age-dependent schedules on it, since epochs revisit earlier days."""

    @abstractmethod
    def hear(self, observation: Observation) -> int | None:
        """Process one step, and optionally return the id of the object to look at next."""

    def hear_block(self, observations: BlockObservations) -> None:
        """Process consecutive steps as `hear` would. The result must not depend on how a day is split into blocks."""
        for observation in split_observations(observations):
            self.hear(observation)

    def accepts_blocks(self) -> bool:
        """Return whether `hear_block` may replace `hear`, which requires that `hear` never returns a gaze.

        By default this holds if the class overrides `hear_block`, unless a subclass of it overrides only `hear`.
        """
        owner = next(cls for cls in type(self).__mro__ if vars(cls).keys() & {"hear", "hear_block"})
        return owner is not Learner and "hear_block" in vars(owner)

    def get_block_keys(self) -> Collection[str] | None:
        """Return the observation keys that `hear_block` reads, or None for all. The others may be omitted."""
        return None

    @classmethod
    def make_cohort(cls, learners: Sequence["Learner"]) -> Cohort:
        """Join instances of this class that have equal settings, observation spaces and devices."""
        return Cohort()

    def sleep(self) -> None:  # noqa: B027
        """End the day. The next step's audio is not contiguous with this day's."""

    def begin_session(self) -> None:  # noqa: B027
        """Prepare a disposable copy for a laboratory session: `wake`, a few minutes of input, `sleep` and a test.

        That `sleep` only ends the input. The capabilities should then reflect what the session has taught.
        """

    @abstractmethod
    def state(self) -> State:
        """Return all that `load_state` needs to resume exactly. Called between days; `rng` is saved separately."""

    @abstractmethod
    def load_state(self, state: State) -> None: ...

    def weights(self) -> State:
        """Return the subset of the state that the capabilities need. It is stored for every probed age."""
        return self.state()

    def load_weights(self, weights: State) -> None:
        self.load_state(weights)

    def migrated(self, weights: State, version: int) -> State:
        """Convert `weights` stored by an earlier `version` of a built-in learner to what `load_weights` takes.

        It is called on an untrained learner, which may reconfigure itself. The outputs must equal that version's.
        """
        return weights

    def effort(self) -> dict[str, float]:
        """Return cumulative counters for `exposure.csv`, such as `updates` and `replays`."""
        return {}

    def count_parameters(self) -> int | None:
        """Return the size of the model for `exposure.csv` and the report's methods, or None if it is unknown."""
        return None

    def represent(self, clips: Sequence[Observation]) -> dict[str, list[Floats]]:
        """Return, for each layer from shallow to deep, one (frames, dimensions) array per clip."""
        raise NotImplementedError

    def match(self, clips: Sequence[Observation]) -> Floats:
        """Return association scores of shape (clips, objects)."""
        raise NotImplementedError

    def match_pictures(self, clips: Sequence[Observation], pictures: NDArray[np.uint8]) -> Floats:
        """Return similarities of shape (clips, pictures). Each picture has the format of `obs["image"]`."""
        raise NotImplementedError

    def match_videos(self, clips: Sequence[Observation], videos: NDArray[np.uint8]) -> Floats:
        """Return similarities of shape (clips, videos). Each video has the format of `obs["video"]`."""
        raise NotImplementedError

    def activate(self, clips: Sequence[Observation]) -> list[Floats]:
        """Return one (frames, objects) array per clip: the probability that the object is being named."""
        raise NotImplementedError

    def surprise(self, clips: Sequence[Observation]) -> list[Floats]:
        """Return each clip's prediction loss per frame."""
        raise NotImplementedError

    def log_probability(self, clips: Sequence[Observation]) -> Floats:
        """Return one score per clip that increases with its probability, averaged over its frames or units."""
        raise NotImplementedError

    @classmethod
    def abilities(cls) -> frozenset[str]:
        """Return the names of the capability methods that this class overrides."""
        return frozenset(n for n in CAPABILITY_METHODS if getattr(cls, n) is not getattr(Learner, n))


def split_observations(observations: BlockObservations) -> Iterator[Observation]:
    """Yield the steps of a block as NumPy arrays, which are copies that the caller may modify."""
    arrays = {
        key: value if isinstance(value, np.ndarray) else value.cpu().numpy()
        for key, value in observations.items()
    }
    for step_index in range(len(arrays["attended"])):
        yield {key: array[step_index].copy() for key, array in arrays.items()}


class LearnerSettings(Settings):
    """Settings of a learner that places requirements on its environment."""

    def check_upbringing(self, upbringing: Upbringing) -> None:
        """Raise `InputError`, naming the key and the remedy, if the environment lacks a required input."""

    def oracle_uses(self) -> list[str]:
        """Return the active settings that read `obs["oracle"]`."""
        return []


@dataclass(frozen=True)
class LearnerSpec:
    """Metadata with which a scenario is validated without importing the learner."""

    entry_point: str
    settings_type: type[Settings]
    capabilities: frozenset[str]
    is_frozen: bool = False
