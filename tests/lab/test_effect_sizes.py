import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from infantsim.lab.base.discrimination import Design, TokenLabel
from infantsim.lab.scoring.effect_size import MAX_EFFECT_SIZE, Comparison
from infantsim.seeds import generator


def compute_reference_g(values, is_first, contrasts):
    """Apply MetaEval's formulas to one contrast at a time."""
    effects, weights = [], []
    for contrast in np.unique(contrasts):
        a, b = (values[(contrasts == contrast) & (is_first == group)] for group in (True, False))
        n = len(a) + len(b)
        d = (a.mean() - b.mean()) / np.sqrt((a.var(ddof=1) + b.var(ddof=1)) / 2)
        effects.append(d * (1 - 3 / (4 * (n - 2) - 1)))
        weights.append(1 / (n / (len(a) * len(b)) + d**2 / (2 * n)))
    return np.array([*effects, np.average(effects, weights=weights)])


def test_hedges_g_matches_worked_example():
    """Means 4 and 2, variances 4 and 1: d is 2 over the root of 2.5, and the correction 0.8."""
    pooled, (single,) = Comparison([1, 1, 1, 0, 0, 0], ["ann"] * 6, range(6)).compute_effects(
        [2, 4, 6, 1, 2, 3]
    )
    assert pooled.g == pytest.approx(1.011929)
    assert single == pytest.approx(pooled)


@given(st.integers(0, 10**6), st.integers(3, 6), st.integers(2, 4), st.integers(1, 3))
def test_distance_effects_match_reference_jackknife(seed, talker_count, item_count, contrast_count):
    cells = np.indices((talker_count, talker_count, item_count, contrast_count, 2, 2)).reshape(6, -1)
    first_talker, second_talker, item, contrast, group, _ = cells[:, cells[0] < cells[1]]
    values = generator(seed).normal(size=len(group)) + group * contrast + 0.5 * group * first_talker + 1000

    def compute_jackknife(left_out):
        replicates = [
            compute_reference_g(values[~mask], group[~mask] == 1, contrast[~mask]) for mask in left_out
        ]
        inflation = (stats.t.ppf(0.975, len(replicates) - 1) / stats.norm.ppf(0.975)) ** 2
        return (len(replicates) - 1) * np.var(replicates, axis=0), inflation

    talkers = [(first_talker == t) | (second_talker == t) for t in range(talker_count)]
    items = [item == i for i in range(item_count)]
    by_talker, by_item = (np.multiply(*compute_jackknife(masks)) for masks in (talkers, items))
    by_both, _ = compute_jackknife([t & i for t in talkers for i in items])
    pooled, by_contrast = Comparison(
        group, np.column_stack([first_talker, second_talker]), item, contrast
    ).compute_effects(values)
    g, variance = np.transpose([*by_contrast, pooled])
    assert g == pytest.approx(compute_reference_g(values, group == 1, contrast))
    assert variance == pytest.approx(np.max([by_talker + by_item - by_both, by_talker, by_item], axis=0))


def compute_coverage(effects, truth, textbook_variance):
    g, variance = np.transpose(effects)
    return [
        np.mean(np.abs(g - truth) < 1.96 * np.sqrt(estimate)) for estimate in (variance, textbook_variance)
    ]


@pytest.mark.parametrize(
    ("talkers", "items", "same_items", "talker_sd", "item_sd"),
    [(12, 10, True, 1, 0), (12, 10, True, 0.5, 0.5), (3, 10, True, 1, 0.3), (18, 12, False, 0.3, 1)],
)
def test_preference_intervals_cover_null_effect(talkers, items, same_items, talker_sd, item_sd):
    talker, item, group = np.indices((talkers, items, 2)).reshape(3, -1)
    comparison = Comparison(group, talker, item if same_items else 2 * item + group)
    rng = generator("preference coverage")
    effects = [
        comparison.compute_effects(
            rng.normal(0, talker_sd, (talkers, 2))[talker, group]
            + rng.normal(0, item_sd, (items, 2))[item, group]
            + rng.normal(size=len(group))
        )[0]
        for _ in range(600)
    ]
    coverage, textbook_coverage = compute_coverage(effects, 0, 4 / len(group))
    assert 0.925 < coverage < 0.985
    assert textbook_coverage < 0.75


@pytest.mark.parametrize(
    ("separation", "max_coverage", "max_textbook_coverage"), [(0, 1, 0.9), (2, 0.985, 0.7)]
)
def test_distance_intervals_cover_true_effect(separation, max_coverage, max_textbook_coverage):
    """Every talker has an offset per category, so distances share tokens and talkers."""
    talkers, items = 8, 16
    labels = [
        TokenLabel(vowel, f"{i:02}", str(t)) for i in range(items) for t in range(talkers) for vowel in "ab"
    ]
    design = Design(labels, {"a-b": ("a", "b")})
    rng = generator("distance coverage")
    effects = []
    for _ in range(400):
        points = rng.normal(size=(items, talkers, 2, 2)) + rng.normal(size=(talkers, 2, 2))
        points[:, :, 0, 0] += separation
        first_points, second_points = points.reshape(-1, 2)[design.pairs]
        effects.append(
            design.comparison.compute_effects(np.linalg.norm(first_points - second_points, axis=1))[0]
        )
    truth = np.mean(effects, axis=0)[0] if separation else 0
    coverage, textbook_coverage = compute_coverage(effects, truth, 4 / design.pairs.shape[1])
    assert 0.9 < coverage <= max_coverage
    assert textbook_coverage < max_textbook_coverage


def test_voice_bias_cancels_with_unbalanced_groups():
    is_first = [1] * 9 + [0] * 3 + [1] * 3 + [0] * 9
    talkers = np.repeat([1, 0], 12)
    assert Comparison(is_first, talkers, range(24)).compute_effects(talkers)[0].g == pytest.approx(
        0, abs=1e-9
    )


def test_zero_variance_gives_maximum_or_zero_effect():
    talker, item, group = np.indices((10, 10, 2)).reshape(3, -1)
    comparison = Comparison(group, talker, item)
    assert comparison.compute_effects(group)[0].g == pytest.approx(MAX_EFFECT_SIZE, rel=0.01)
    for values in (np.full(200, 0.1), 0.1 * item):
        (g, variance), _ = comparison.compute_effects(values)
        assert abs(g) < 1e-9 < variance**0.5


@given(st.floats(-30, 30))
def test_effect_size_is_scale_invariant(exponent):
    talker, item, group = np.indices((4, 5, 2)).reshape(3, -1)
    values, comparison = generator("unit").normal(group), Comparison(group, talker, item)
    assert comparison.compute_effects(values * 10**exponent)[0] == pytest.approx(
        comparison.compute_effects(values)[0]
    )
