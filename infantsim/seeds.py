"""Seed derivation and weighted sampling. A random stream depends only on its labels, never on earlier draws."""

import hashlib
from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


def derive_seed(*labels: int | str) -> int:
    """Hash `labels` to a 63-bit seed, as in `derive_seed(seed, "noise", day)`."""
    text = "\0".join(map(str, labels))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def generator(*labels: int | str) -> np.random.Generator:
    """Create a generator seeded with `derive_seed(*labels)`."""
    return np.random.default_rng(derive_seed(*labels))


def sample_indices(rng: np.random.Generator, weights: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Sample as `rng.choice` does, without its validation, which dominates the cost of a few draws."""
    cumulative = weights.cumsum()
    return np.asarray(cumulative[:-1].searchsorted(rng.random(count) * cumulative[-1], "right"))


class WeightedSampler(Generic[T]):
    """A categorical distribution that is fast enough to sample per word. It is falsy if no weight is positive."""

    def __init__(self, weighted_items: Sequence[tuple[T, float]]) -> None:
        self._items = [item for item, weight in weighted_items if weight > 0]
        self._bounds = list(accumulate(weight for _, weight in weighted_items if weight > 0))
        self._total_weight = self._bounds.pop() if self._bounds else 0.0

    def __bool__(self) -> bool:
        return bool(self._items)

    def select_item(self, uniform: float) -> T:
        """Return the item at the quantile `uniform`, in [0, 1)."""
        return self._items[bisect(self._bounds, uniform * self._total_weight)]

    def sample_item(self, random: Callable[[], float]) -> T:
        return self.select_item(random()) if self._bounds else self._items[0]
