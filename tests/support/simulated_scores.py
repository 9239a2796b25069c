"""Simulated scores with known parameters, in which each age represents one replication of a study."""

import numpy as np
import pandas as pd

from infantsim.analysis.contrasts import compute_contrasts
from infantsim.analysis.means import compute_means
from infantsim.analysis.population import Population


def make_independent_population(infant_count):
    return Population(np.arange(infant_count), np.arange(infant_count))


def make_crossed_population(family_count, learner_count):
    return Population(*np.divmod(np.arange(family_count * learner_count), learner_count))


def sample_scores(rng, study_count, population, variances):
    """Sample (studies, infants) scores with the given family, learner and interaction `variances`."""
    levels = (
        population.family_indices,
        population.learner_indices,
        np.arange(len(population.family_indices)),
    )
    return sum(
        rng.normal(0, variance**0.5, (study_count, level.max() + 1))[:, level]
        for variance, level in zip(variances, levels, strict=True)
    )


def to_score_table(values, floor=np.nan, ceiling=np.nan):
    """Convert a (conditions, ages, infants) array, with NaN for a missing score, to a long table."""
    condition, age, infant = np.indices(np.shape(values)).reshape(3, -1)
    table = pd.DataFrame({"condition": pd.Categorical(condition).rename_categories(str), "infant": infant})
    series = pd.Categorical.from_codes(0 * age, ["custom"])
    return table.assign(
        **dict.fromkeys(["probe", "measure", "layer", "test_language"], series),
        **dict.fromkeys(["age_months", "corrected_age_months", "speech_hours"], age),
        value=np.ravel(values),
        chance=np.nan,
        floor=floor,
        ceiling=ceiling,
    ).dropna(subset="value")


def compute_array_contrasts(values, population=None, **bounds):
    scores, population = (
        to_score_table(values, **bounds),
        population or make_independent_population(np.shape(values)[-1]),
    )
    return compute_contrasts(
        scores, compute_means(scores, population), [str(index) for index in range(len(values))], population
    )


def compute_coverage(low, high, true_value=0):
    """Return the proportion of intervals that contain `true_value`. Over 95% of the studies must have one."""
    assert np.isfinite(low).mean() > 0.95
    return ((low <= true_value) & (true_value <= high)).sum() / np.isfinite(low).sum()
