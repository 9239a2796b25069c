"""Means over infants and their variances, for independent infants and for families crossed with learner seeds.

Value arrays have shape (rows, infants), with NaN for a missing score.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

Array = NDArray[np.float64]
IntArray = NDArray[np.int64]

MIN_SD = 1e-12
"""A smaller standard deviation gives no interval, because a zero-width interval would suggest certainty."""
MIN_INFANTS = 4
"""The minimum sample size for an inference. The SD of 2, 3 and 4 normal values is less than a fifth of the true SD
in 16%, 4% and 1% of samples, and such a sample gives a narrow interval by chance."""
MIN_FACTOR_LEVELS = 3
"""In a crossed design, the minimum number of families and of learner seeds for an inference."""


def compute_t_quantile(degrees_of_freedom: ArrayLike) -> Array:
    """Return the 0.975 quantile of Student's t, or NaN without degrees of freedom."""
    distinct, indices = np.unique(np.asarray(degrees_of_freedom, dtype=float), return_inverse=True)
    return np.asarray(stdtrit(distinct, 0.975)[indices])


class Variance(NamedTuple):
    """A variance estimate and its degrees of freedom."""

    value: Array
    df: Array

    def compute_half_width(self) -> Array:
        """Return the half-width of the 95% confidence interval of an estimate with this variance."""
        return compute_t_quantile(self.df) * np.sqrt(np.where(self.value > MIN_SD**2, self.value, np.nan))


@np.errstate(invalid="ignore", divide="ignore")
def sum_variances(*terms: Variance) -> Variance:
    """Sum independent variance estimates, with Satterthwaite's degrees of freedom."""
    total = np.sum([term.value for term in terms], axis=0)
    return Variance(total, total**2 / np.sum([term.value**2 / term.df for term in terms], axis=0))


def combine_crossed_variances(first: Variance, second: Variance, residual: Array) -> Variance:
    """Combine the variances over two crossed factors, both of which include `residual`.

    The result is at least either variance. A few levels of one factor can agree by chance, which inflates
    Satterthwaite's degrees of freedom, so these are capped at three times those of the smaller factor.
    """
    total = sum_variances(first, second)
    value = total.value - np.minimum(residual, np.minimum(first.value, second.value))
    return Variance(value, np.minimum(total.df, 3 * np.minimum(first.df, second.df)))


class Summary(NamedTuple):
    infant_count: IntArray
    mean: Array
    variance_of_mean: Variance
    between_infants: Variance
    """The variance between infants who share neither a family nor a learner seed."""

    def compute_interval(self, floor: ArrayLike = -np.inf, ceiling: ArrayLike = np.inf) -> dict[str, Array]:
        margin = self.variance_of_mean.compute_half_width()
        return {"low": np.maximum(self.mean - margin, floor), "high": np.minimum(self.mean + margin, ceiling)}

    @property
    def sd(self) -> Array:
        return np.sqrt(self.between_infants.value)


class MeanSquares(NamedTuple):
    """Two-way ANOVA terms. They are NaN without two levels of each factor and a residual degree of freedom."""

    families: Variance
    learners: Variance
    residual: Variance
    per_family: Array
    """The mean over infants of the number of infants in the same family."""
    per_learner: Array


@dataclass(frozen=True)
class Population:
    """The index of each infant's family and of its learner seed."""

    family_indices: IntArray
    learner_indices: IntArray

    @classmethod
    def from_infants(cls, infants: pd.DataFrame) -> Self:
        """Read the seeds of the largest condition only, because yoked conditions have other learner seeds."""
        largest = infants[infants["condition"] == infants["condition"].iloc[infants["infant"].argmax()]]
        rows = largest.set_index("infant").reindex(range(largest["infant"].max() + 1))
        seeds = (rows["family_seed"], rows["learner_seed"])
        return cls(*(pd.factorize(column, use_na_sentinel=False)[0] for column in seeds))

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.family_indices.max()) + 1, int(self.learner_indices.max()) + 1

    @property
    def is_crossed(self) -> bool:
        return min(self.shape) < len(self.family_indices)

    def pivot_values(
        self, table: pd.DataFrame, keys: Sequence[str], column: str = "value"
    ) -> tuple[pd.DataFrame, Array]:
        """Return the distinct `keys` of a long table in order of appearance, and their (rows, infants) values."""
        points = table[list(keys)].drop_duplicates(ignore_index=True)
        values = np.full((len(points), len(self.family_indices)), np.nan)
        rows = table.groupby(list(keys), sort=False).ngroup().to_numpy(dtype=int)
        values[rows, table["infant"].to_numpy(dtype=int)] = table[column].to_numpy(dtype=float)
        return points, values

    def to_crossed_array(self, values: Array) -> Array:
        """Reshape (rows, infants) to (rows, families, learner seeds)."""
        crossed = np.full((len(values), *self.shape), np.nan)
        crossed[:, self.family_indices, self.learner_indices] = values
        return crossed

    def check_sample_size(self, values: Array) -> NDArray[np.bool_]:
        """Return, per row, whether enough infants have a value for a test of whether the mean differs from 0."""
        is_scored = np.isfinite(self.to_crossed_array(values) if self.is_crossed else values)
        if not self.is_crossed:
            return np.asarray(is_scored.sum(axis=1) >= MIN_INFANTS)
        level_counts = np.minimum(*(is_scored.any(axis=axis).sum(axis=1) for axis in (1, 2)))
        return np.asarray((is_scored.sum(axis=(1, 2)) >= MIN_INFANTS) & (level_counts >= MIN_FACTOR_LEVELS))

    def summarize_differences(self, values: Array) -> Summary:
        """Summarize paired differences or slopes. A row with too few infants gets no interval."""
        summary = self.summarize_values(values)
        variance, df = summary.variance_of_mean
        df = np.where(self.check_sample_size(values), df, np.nan)
        return summary._replace(variance_of_mean=Variance(variance, df))

    @np.errstate(invalid="ignore", divide="ignore")
    def summarize_values(self, values: Array) -> Summary:
        count = np.isfinite(values).sum(axis=1)
        mean = np.nansum(values, axis=1) / count
        if not self.is_crossed:
            df = np.where(count > 1, count - 1, np.nan)
            variance = np.nansum((values - mean[:, None]) ** 2, axis=1) / df
            return Summary(count, mean, Variance(variance / count, df), Variance(variance, df))
        families, learners, residual, per_family, per_learner = self.compute_mean_squares(values)
        variance, df = combine_crossed_variances(families, learners, residual.value)
        between_infants = sum_variances(
            Variance(families.value / per_family, families.df),
            Variance(learners.value / per_learner, learners.df),
            Variance(residual.value * np.maximum(1 - 1 / per_family - 1 / per_learner, 0), residual.df),
        )
        return Summary(count, mean, Variance(variance / count, df), between_infants)

    @np.errstate(invalid="ignore", divide="ignore")
    def compute_mean_squares(self, values: Array) -> MeanSquares:
        """Estimate mean squares by the method of moments, which equals ANOVA if no score is missing."""
        count = np.isfinite(values).sum(axis=1)
        centered = self.to_crossed_array(values - (np.nansum(values, axis=1) / count)[:, None])
        total = np.nansum(centered**2, axis=(1, 2))

        def summarize_factor(axis: int) -> tuple[Array, Array, Array]:
            """Return the number of levels, their mean size and the within-level variance."""
            sizes = np.isfinite(centered).sum(axis=axis)
            level_count = np.count_nonzero(sizes, axis=1)
            between = np.nansum(np.nansum(centered, axis=axis) ** 2 / sizes, axis=1)
            return level_count, (sizes**2).sum(axis=1) / count, (total - between) / (count - level_count)

        family_count, per_family, within_family = summarize_factor(2)
        learner_count, per_learner, within_learner = summarize_factor(1)
        df = count - family_count - learner_count + 1
        excess = within_learner * (count - per_family) + within_family * (count - per_learner) - total
        residual = np.where(df > 0, np.maximum(excess / (count - per_family - per_learner + 1), 0), np.nan)
        return MeanSquares(
            Variance(np.maximum(residual + per_family * (within_learner - residual), 0), family_count - 1),
            Variance(np.maximum(residual + per_learner * (within_family - residual), 0), learner_count - 1),
            Variance(residual, df),
            per_family,
            per_learner,
        )
