"""What an environment gives to `infantsim listen`, `describe` and `export`."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from infantsim.units import Floats


class Said(NamedTuple):
    """An utterance's row of `utterances.csv`. Words and phones are (start_s, end_s, label) from its onset."""

    row: dict[str, Any]
    words: list[tuple[float, float, str]]
    phones: list[tuple[float, float, str]]
    attention_s: tuple[float, float]
    """The interval during which its attended objects are in the observation."""


class Excerpt(NamedTuple):
    """One step: its stems, their sum after the hearing filter, and the utterances that start in it."""

    speech: Floats
    noise: Floats
    heard: Floats
    said: list[Said]
    video: NDArray[np.uint8] | None = None
    attended: str = ""
    """The objects attended throughout the step, if no utterance's interval overlaps it, separated by semicolons."""


@runtime_checkable
class Inspectable(Protocol):
    """An environment that supports `infantsim listen`, `describe` and `export`. No learner controls the gaze."""

    def transcript(self, seed: int, day: int) -> Iterator[dict[str, Any]]:
        """Yield the rows of `info["utterances"]` for `day` without rendering audio."""

    def excerpts(self, seed: int, day: int) -> Iterator[Excerpt]: ...

    def responses(self, seed: int) -> dict[str, Floats]:
        """Return the room impulse responses, keyed by valid file names."""
