import numpy as np
import pytest
from scipy import stats

from infantsim.analysis.contrasts import compute_detectable_effect, compute_sample_size
from support.simulated_scores import (
    compute_array_contrasts,
    compute_coverage,
    make_crossed_population,
    make_independent_population,
    sample_scores,
)


def test_contrast_uses_only_infants_scored_in_both_conditions():
    first, second = [10.0, 50.0, 90.0, 20.0, np.nan, 30.0], [11.0, 52.0, 91.5, 21.5, 500.0, np.nan]
    (row,) = compute_array_contrasts([[first], [second]]).to_dict("records")
    assert (row["condition"], row["against"], row["pairs"], row["difference"]) == ("1", "0", 4, 1.5)
    expected = stats.ttest_rel(second[:4], first[:4]).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("population", "missing_count", "has_interval"),
    [
        (make_independent_population(2), 0, False),
        (make_independent_population(3), 0, False),
        (make_independent_population(4), 0, True),
        (make_independent_population(8), 5, False),
        (make_crossed_population(2, 2), 0, False),
        (make_crossed_population(8, 2), 0, False),
        (make_crossed_population(3, 3), 0, True),
        (make_crossed_population(3, 3), 3, False),
    ],
)
def test_difference_has_no_interval_with_too_few_pairs(population, missing_count, has_interval):
    values = np.random.default_rng(0).normal([[[0]], [[0.062]]], 1e-4, (2, 1, len(population.family_indices)))
    values[0, 0, :missing_count] = np.nan
    (row,) = compute_array_contrasts(values, population).to_dict("records")
    assert row["difference"] == pytest.approx(0.062, abs=3e-4)
    columns = ["low", "high", "g", "g_low", "infants_needed", "detectable_difference"]
    assert [np.isfinite(row[column]) for column in columns] == [has_interval] * len(columns)


def simulate_null_coverage(infant_count, measure):
    """Simulate no effect with large family differences. Accuracy is a count near its ceiling, so it is skewed."""
    rng = np.random.default_rng(infant_count)
    logits = rng.normal(2, 0.7, (4000, infant_count)) + rng.normal(0, 0.2, (2, 4000, infant_count))
    if measure == "latency":
        table = compute_array_contrasts(logits)
    else:
        table = compute_array_contrasts(
            rng.binomial(400, 1 / (1 + np.exp(-logits))) / 400, floor=0, ceiling=1
        )
    return compute_coverage(table["low"], table["high"])


@pytest.mark.parametrize("infant_count", [4, 8, 30])
@pytest.mark.parametrize("measure", ["latency", "accuracy"])
def test_contrast_intervals_have_nominal_coverage_under_null(infant_count, measure):
    assert 0.93 <= simulate_null_coverage(infant_count, measure) <= 0.97


@pytest.mark.parametrize(("condition_count", "pair_count"), [(1, 0), (20, 190), (41, 40)])
def test_contrasts_use_first_condition_only_above_pairwise_limit(condition_count, pair_count):
    assert (
        len(compute_array_contrasts(np.random.default_rng(0).normal(size=(condition_count, 1, 3))))
        == pair_count
    )


def simulate_paired_contrasts(population, effect, correlation, study_count=3000):
    """Simulate two conditions with unit between-infant variance and the given within-pair `correlation`."""
    rng = np.random.default_rng(2)
    common, first, second = (sample_scores(rng, study_count, population, [1 / 3] * 3) for _ in range(3))
    values = correlation**0.5 * common + (1 - correlation) ** 0.5 * np.stack([first, second])
    values[1] += effect
    return compute_array_contrasts(values, population)


@pytest.mark.parametrize(
    "population",
    [make_independent_population(8), make_crossed_population(6, 4)],
    ids=["independent", "crossed"],
)
@pytest.mark.parametrize(("effect", "correlation"), [(0, 0.6), (-0.8, 0.9), (2, 0.3)])
def test_hedges_g_is_unbiased_with_nominal_coverage(population, effect, correlation):
    table = simulate_paired_contrasts(population, effect, correlation)
    assert table["g"].mean() == pytest.approx(effect, abs=0.05)
    assert 0.93 <= compute_coverage(table["g_low"], table["g_high"], effect) <= 0.97
    assert 0.93 <= compute_coverage(table["low"], table["high"], effect) <= 0.97
    assert (
        np.sign(table[["g_low", "g_high"]].to_numpy()) == np.sign(table[["low", "high"]].to_numpy())
    ).all()


def test_hedges_g_is_defined_when_one_condition_is_constant():
    (row,) = compute_array_contrasts([[[0, 0, 0, 0, 0]], [[3, 5, 4, 6, 7]]]).to_dict("records")
    assert row["g"] == pytest.approx((1 - 3 / 15) * 5 / 1.25**0.5)
    assert (row["g_low"], row["g_high"]) == pytest.approx((1.367, 8.198), abs=1e-3)


@pytest.mark.parametrize(("effect", "infant_count"), [(0.2, 199), (0.5, 34), (0.8, 15), (2, 5), (50, 2)])
def test_sample_size_is_minimum_for_80_percent_power(effect, infant_count):
    def compute_power(n):
        return stats.nct.sf(stats.t.ppf(0.975, n - 1), n - 1, effect * n**0.5) if n > 1 else 0

    assert compute_sample_size(np.array([effect])) == infant_count
    assert compute_power(infant_count - 1) < 0.8 <= compute_power(infant_count)


@pytest.mark.parametrize("infant_count", [4, 12, 150])
def test_detectable_effect_has_80_percent_simulated_power(infant_count):
    effect = compute_detectable_effect(np.array([infant_count]))
    differences = np.random.default_rng(3).normal(effect, 1, (5000, infant_count))
    assert (
        make_independent_population(infant_count).summarize_values(differences).compute_interval()["low"] > 0
    ).mean() == pytest.approx(0.8, abs=0.02)


def test_cautious_sample_size_rarely_underestimates():
    table = simulate_paired_contrasts(
        make_independent_population(12), 0.8, 0.5, study_count=5000
    )  # differences have a standard deviation of 1
    assert table["infants_needed"].median() == pytest.approx(15, abs=1.5)
    assert (table["infants_needed_cautious"] < 15).mean() < 0.03
    assert table["infants_needed_cautious"].isna().equals(table["low"] <= 0)
