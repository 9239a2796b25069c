"""Means over infants, and the components of the variance between infants."""

import numpy as np
import pandas as pd

from infantsim.analysis.population import MIN_FACTOR_LEVELS, MIN_SD, Array, Population
from infantsim.analysis.tables import SERIES
from infantsim.seeds import generator

MEAN_KEYS = [*SERIES, "condition", "age_months"]
PLOT_COLUMNS = ["cohort", "floor", "ceiling"]
"""Columns of the means that are not written to CSV."""
VARIANCE_SOURCES = ("home", "learner", "interaction")
FIDUCIAL_DRAWS = 2000


def compute_means(scores: pd.DataFrame, population: Population) -> pd.DataFrame:
    """Return the mean per series, condition and age, with a 95% interval clipped to the measure's range.

    Rows with equal `cohort` average the same infants. Undeclared `floor` and `ceiling` are infinite.
    """
    groups = scores.groupby(MEAN_KEYS, sort=False)
    points, values = population.pivot_values(scores, MEAN_KEYS)
    summary = population.summarize_values(values)
    floor = np.minimum(groups["floor"].min().fillna(-np.inf).to_numpy(), groups["value"].min().to_numpy())
    ceiling = np.maximum(groups["ceiling"].max().fillna(np.inf).to_numpy(), groups["value"].max().to_numpy())
    return points.assign(
        corrected_age_months=groups["corrected_age_months"].mean().to_numpy(),
        speech_hours=groups["speech_hours"].mean().to_numpy(),
        infants=summary.infant_count,
        mean=summary.mean,
        sd=summary.sd,
        chance=groups["chance"].mean().to_numpy(),
        **summary.compute_interval(floor, ceiling),
        cohort=pd.factorize(pd.Series([row.tobytes() for row in np.isfinite(values)]))[0],
        floor=floor,
        ceiling=ceiling,
    )


def compute_variance_shares(scores: pd.DataFrame, population: Population) -> pd.DataFrame:
    """Return the proportion of variance per source, for each series, condition and age of a crossed design.

    The 95% intervals are fiducial: each mean square is divided by draws from its chi-squared distribution.
    """
    points, values = population.pivot_values(scores, MEAN_KEYS)
    *mean_squares, per_family, per_learner = population.compute_mean_squares(values)
    sizes = np.stack([per_family, per_learner])
    estimates, dfs = np.swapaxes(np.array(mean_squares), 0, 1)
    sd = population.summarize_values(values).sd
    estimable = (dfs[:2].min(axis=0) >= MIN_FACTOR_LEVELS - 1) & (sd > MIN_SD)
    shares = np.full((len(VARIANCE_SOURCES), 3, len(points)), np.nan)
    shares[:, 0, estimable] = _to_proportions(estimates[:, estimable], sizes[:, estimable])
    for df in np.unique(dfs[:, estimable], axis=1).T:
        draws = generator("variance shares").chisquare(df, (FIDUCIAL_DRAWS, 3)).T / df[:, None]
        for row in np.flatnonzero(estimable & (df == dfs.T).all(axis=1)):
            samples = _to_proportions(estimates[:, row, None] / draws, sizes[:, row, None])
            shares[:, 1:, row] = np.quantile(samples, [0.025, 0.975], axis=1).T
    names = [source + suffix for source in VARIANCE_SOURCES for suffix in ("", "_low", "_high")]
    columns = dict(zip(names, shares.reshape(len(names), -1), strict=True))
    return points.assign(families=dfs[0].astype(int) + 1, newborns=dfs[1].astype(int) + 1, sd=sd, **columns)


def _to_proportions(mean_squares: Array, sizes: Array) -> Array:
    """Convert mean squares to proportions of variance. Negative components are truncated at 0."""
    components = np.vstack([np.maximum(mean_squares[:2] - mean_squares[2], 0) / sizes, mean_squares[2:]])
    return np.asarray(components / components.sum(axis=0))
