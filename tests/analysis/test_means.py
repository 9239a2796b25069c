import numpy as np
import pandas as pd
import pytest
from scipy import stats

from infantsim.analysis.means import compute_means
from infantsim.analysis.population import Population
from support.simulated_scores import (
    compute_coverage,
    make_crossed_population,
    make_independent_population,
    sample_scores,
    to_score_table,
)
from support.synthetic_results import make_results


def compute_array_means(values, **bounds):
    return compute_means(to_score_table([values], **bounds), make_independent_population(len(values[0])))


def test_mean_interval_matches_student_t():
    values = [3.0, 5.0, 4.5, 9.0]
    row = compute_array_means([values]).iloc[0]
    assert row["mean"] == 5.375
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("values", [[0.9], [0.9, 0.9], [0.1 + 0.2, 0.3, 0.3]])
def test_mean_has_no_interval_without_variance(values):
    assert compute_array_means([values])[["low", "high"]].isna().all(axis=None)


def test_mean_interval_is_clipped_only_to_declared_bounds():
    assert compute_array_means([[0.6, 0.9]], floor=0, ceiling=1)[["low", "high"]].iloc[0].tolist() == [0, 1]
    results = make_results(infant_count=2)
    vocabulary = compute_means(results.scores, make_independent_population(2)).query(
        "measure == 'vocabulary'"
    )
    assert (vocabulary["low"].min(), vocabulary["high"].max()) == (0, 10)
    undeclared = to_score_table([[[0.6, 0.9]]]).assign(measure="accuracy")
    assert compute_means(undeclared, make_independent_population(2))["low"][0] == pytest.approx(
        0.75 - 12.7062 * 0.15, 1e-4
    )


def test_cohort_id_changes_with_set_of_infants():
    table = compute_array_means([[1, 2, 3], [1, 2, 4], [1, np.nan, 3], [np.nan, 2, 3]])
    assert table["cohort"].tolist() == [0, 0, 1, 2]


def test_population_detects_crossing_despite_smaller_yoked_condition():
    infants = make_results(("usual",), 6, learner_seeds=3).infants
    yoked = infants.head(3).assign(condition="yoked", learner_seed=[71, 72, 73])
    population = Population.from_infants(pd.concat([yoked, infants], ignore_index=True))
    assert (population.family_indices.tolist(), population.learner_indices.tolist()) == (
        [0, 0, 0, 1, 1, 1],
        [0, 1, 2] * 2,
    )
    assert population.is_crossed
    assert not Population.from_infants(make_results().infants).is_crossed


def test_mean_squares_match_two_way_anova():
    table = np.random.default_rng(0).normal(size=(5, 3))
    rows, columns = table.mean(axis=1), table.mean(axis=0)
    residual = ((table - rows[:, None] - columns + table.mean()) ** 2).sum() / 8
    actual = np.array(make_crossed_population(5, 3).compute_mean_squares(table.reshape(1, -1))[:3])[..., 0]
    expected = [[3 * rows.var(ddof=1), 4], [5 * columns.var(ddof=1), 2], [residual, 8]]
    assert actual == pytest.approx(np.array(expected))


@pytest.mark.parametrize("shape", [(4, 4), (8, 4), (10, 10)])
@pytest.mark.parametrize("variances", [(1, 1, 1), (9, 1, 1), (0.3, 0.3, 1)])
@pytest.mark.parametrize("missing_rate", [0, 0.15])
def test_crossed_intervals_have_nominal_coverage(shape, variances, missing_rate):
    rng, population = np.random.default_rng(1), make_crossed_population(*shape)
    values = sample_scores(rng, 4000, population, variances)
    values[rng.random(values.shape) < missing_rate] = np.nan
    assert 0.93 <= compute_coverage(**population.summarize_values(values).compute_interval()) <= 0.97
    assert (
        compute_coverage(
            **make_independent_population(values.shape[1]).summarize_values(values).compute_interval()
        )
        < 0.86
    )


@pytest.mark.parametrize("scored_infants", [[0, 1, 2], [0, 3, 6], [0, 4, 8], [0, 1, 3]])
def test_crossed_mean_has_no_interval_without_residual_df(scored_infants):
    values = np.full((1, 9), np.nan)
    values[0, scored_infants] = [1, 2, 4]
    actual = make_crossed_population(3, 3).summarize_values(values)
    assert actual.mean == pytest.approx([7 / 3])
    assert np.isnan(actual.compute_interval()["low"])
