"""The interface of a probe, and its results."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from infantsim.settings import Settings

from .environment import HearingFilter, Upbringing
from .learner import Learner

TRAINING_NEED = "hear"
"""The entry of `Probe.needs` that requests the full training state. Every learner provides it."""


@dataclass(frozen=True)
class Score:
    """One row of `scores.csv`. With a `variance` it is an effect size, and is also written to `effects.csv`."""

    measure: str
    value: float
    chance: float | None
    layer: str = ""
    test_language: str = ""
    variance: float | None = None
    floor: float | None = None
    ceiling: float | None = None
    """`floor` and `ceiling` are the measure's bounds, if any. Confidence intervals are clipped to them."""

    @classmethod
    def share(
        cls, measure: str, value: float, chance: float | None, layer: str = "", test_language: str = ""
    ) -> "Score":
        """Create a score bounded by 0 and 1."""
        return cls(measure, value, chance, layer, test_language, floor=0.0, ceiling=1.0)


@dataclass(frozen=True)
class Outcome:
    """A probe's scores, and the rows of `trials.csv` from which they were computed."""

    scores: list[Score]
    trials: list[dict[str, str | float]] = field(default_factory=list)
    """Each has `item`, `measure` and `value`, and optionally `layer`, `test_language` and custom columns."""


class ProbeError(RuntimeError):
    """A learner's output cannot be scored, because it is not finite, has collapsed or has the wrong shape."""


class Probe(ABC):
    """An evaluation of a frozen learner on held-out stimuli.

    The constructor validates the settings and raises `InputError`. It neither synthesizes nor imports torch.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    version: ClassVar[int] = 1
    """Incremented whenever the same learner would score differently, so that stored scores are recomputed."""

    def __init__(self, settings: Any, upbringing: Upbringing) -> None:
        self.settings = settings
        self.upbringing = upbringing

    @abstractmethod
    def needs(self) -> frozenset[str]:
        """Return the capabilities that `run` calls. With only `represent`, it also runs on a log-Mel baseline.

        With `hear`, the learner has its full training state; see `lab/sessions.py`.
        """

    @abstractmethod
    def prepare(self) -> None:
        """Write the stimuli to the cache. They must not depend on the learner."""

    @abstractmethod
    def run(self, learner: Learner, hearing: HearingFilter) -> Outcome: ...
