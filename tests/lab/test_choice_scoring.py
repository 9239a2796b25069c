"""The word-object metrics compared with naive reference implementations."""

from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infantsim.lab.scoring.choices import (
    compute_accuracy,
    compute_divergence,
    compute_recall_at,
    compute_word_evidence,
    fit_beta,
    is_known,
)
from infantsim.seeds import generator

SEEDS = st.integers(0, 10_000)


def sample_scores(seed):
    """Sample two exemplars of four objects, with many ties. A token names zero or more objects."""
    rng = generator("choices", seed)
    named = np.vstack([np.eye(4, dtype=bool), rng.random((8, 4)) < 0.3])
    return rng.integers(0, 4, (2, len(named), 4)).astype(np.float32), named


def compare_scores(first, second):
    return 1 if first > second else 0.5 if first == second else 0


@given(SEEDS)
def test_accuracy_matches_reference(seed):
    scores, named = sample_scores(seed)

    def compute_pair_accuracy(target, other):
        is_trial = named[:, target] & ~named[:, other]
        return np.mean(
            [compare_scores(row[target], row[other]) for exemplar in scores for row in exemplar[is_trial]]
        )

    expected = [
        np.mean([compute_pair_accuracy(a, b) + compute_pair_accuracy(b, a) for b in range(4) if b != a]) / 2
        for a in range(4)
    ]
    np.testing.assert_allclose(compute_accuracy(scores, named), expected)
    np.testing.assert_allclose(compute_accuracy(-scores, named), 1 - np.array(expected))


@given(SEEDS)
def test_word_evidence_matches_reference(seed):
    (scores, named), (foils, is_excluded) = sample_scores(seed), sample_scores(seed + 1)

    def compute_reference_superiority(index, others):
        targets = scores[:, named[:, index], index]
        return np.mean(
            [compare_scores(*pair) for e in range(2) for pair in product(targets[e], others[e, :, index])]
        )

    for index, evidence in enumerate(compute_word_evidence(scores, named, foils, ~is_excluded)):
        words = [
            compute_reference_superiority(index, scores[:, named[:, b] & ~named[:, index]])
            for b in range(4)
            if b != index
        ]
        controls = np.hstack([foils[:, ~is_excluded[:, index]], scores[:, ~named.any(axis=1)]])
        assert evidence == pytest.approx(
            [np.mean(words), compute_reference_superiority(index, controls), min(words)]
        )


def test_random_scores_yield_no_known_word_at_minimum_token_count():
    rng = generator("luck")
    named = np.tile(np.eye(100, dtype=bool), (5, 1))
    scores, foils = rng.random((1, 500, 100), np.float32), rng.random((1, 96, 100), np.float32)
    assert not is_known(compute_word_evidence(scores, named, foils, np.ones((96, 100), bool))).any()


@given(st.lists(st.integers(0, 2), min_size=2, max_size=5), st.integers(1, 3))
def test_recall_averages_over_tie_breaks(values, k):
    orders = permutations(range(len(values)))
    expected = np.mean([0 in sorted(order, key=lambda i: -values[i])[:k] for order in orders])
    scores = np.array([values], np.float32)
    assert compute_recall_at(k, scores[:, 0], scores, np.arange(len(values)) > 0) == pytest.approx([expected])


@given(SEEDS)
def test_fit_beta_minimizes_divergence_in_published_range(seed):
    rng = generator("temperature", seed)
    children, scores = rng.dirichlet(np.ones(3), 6), rng.standard_normal((6, 3)) * 10 ** rng.uniform(-2, 1)
    options = np.ones((6, 3), bool)

    def compute_reference_kl(beta):
        logits = beta * scores
        return (
            (children * (np.log(children) - logits + np.logaddexp.reduce(logits, 1)[:, None])).sum(1).mean()
        )

    beta = fit_beta(children, scores, options)
    assert 0.025 <= beta <= 40
    assert compute_divergence(children, scores, options, beta).mean() == pytest.approx(
        compute_reference_kl(beta)
    )
    assert compute_reference_kl(beta) <= min(map(compute_reference_kl, np.geomspace(0.025, 40, 50))) + 1e-6
