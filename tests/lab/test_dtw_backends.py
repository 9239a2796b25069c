"""DTW distances are independent of the back end, the thread count and batching, and nearly so of the precision."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from infantsim.lab.score_files import score_abx
from infantsim.lab.scoring import dtw_torch
from infantsim.lab.scoring.dtw import DtwOptions, compute_dtw_distances, iter_dtw_distances

VARIANTS = ["abx", "lextest", "metaeval"]
TORCH_DEVICES = ["cpu:0", pytest.param("cuda", marks=pytest.mark.cuda)]
FLOAT32 = DtwOptions(allow_float32=True)


def sample_tokens(seed, count, kind="continuous", max_length=12):
    rng, units = np.random.default_rng(seed), np.eye(64)
    sample_frames = {
        "continuous": lambda n: rng.standard_normal((n, 64), np.float32),
        "repeated": lambda n: rng.standard_normal((n, 64)).repeat(2, axis=0)[:n],
        "one_hot": lambda n: np.eye(4, 3)[rng.integers(4, size=n)],
        "centered_one_hot": lambda n: (units - units.mean())[rng.integers(64, size=n)],
        "codebook": lambda n: np.cos(np.outer(rng.integers(1, 2000, n), np.arange(64))),
        "nearly_parallel": lambda n: rng.normal(100, 1, (n, 64)),
    }[kind]
    return [sample_frames(length) for length in rng.integers(1, max_length + 1, count)]


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("variant", VARIANTS)
@settings(max_examples=12)
@given(seed=st.integers(0, 999), kind=st.sampled_from(["continuous", "repeated", "one_hot"]))
def test_torch_distances_match_kernels(device, variant, seed, kind):
    groups = [sample_tokens([seed, count], count, kind) for count in (9, 1, 14)]
    options, tolerance = DtwOptions(device), 0 if kind == "one_hot" else 1e-7
    for actual, tokens in zip(iter_dtw_distances(groups, variant, options), groups, strict=True):
        np.testing.assert_allclose(actual, compute_dtw_distances(tokens, variant), rtol=0, atol=tolerance)
    actual = compute_dtw_distances(groups[0], variant, [7, 2, 7], options)
    np.testing.assert_allclose(
        actual, compute_dtw_distances(groups[0], variant, [7, 2, 7]), rtol=0, atol=tolerance
    )


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_torch_distances_are_independent_of_batch_size(device, monkeypatch):
    tokens = sample_tokens(0, 12)
    expected = compute_dtw_distances(tokens, "abx", options=DtwOptions(device))
    monkeypatch.setattr(dtw_torch, "MAX_BATCH_CELLS", 2000)
    monkeypatch.setattr(dtw_torch, "MAX_GATHERED_VALUES", 2000)
    np.testing.assert_array_equal(compute_dtw_distances(tokens, "abx", options=DtwOptions(device)), expected)


@pytest.mark.parametrize("allow_float32", [False, True])
def test_distances_are_independent_of_thread_count_and_batching(allow_float32):
    groups = [sample_tokens(seed, count, max_length=40) for seed, count in enumerate([3, 150, 200, 90, 2])]
    options = DtwOptions(allow_float32=allow_float32)
    batched = iter_dtw_distances(groups, "abx", options._replace(thread_count=3))
    for actual, tokens in zip(batched, groups, strict=True):
        np.testing.assert_array_equal(actual, compute_dtw_distances(tokens, "abx", options=options))


@pytest.mark.parametrize("variant", VARIANTS)
def test_long_token_is_aligned_beside_short_tokens(variant):
    tokens = [*sample_tokens(1, 5), np.random.default_rng(2).standard_normal((1100, 64))]
    expected = compute_dtw_distances(tokens, variant, [0, 1], DtwOptions("cpu:0"))
    np.testing.assert_allclose(compute_dtw_distances(tokens, variant)[:2], expected, rtol=1e-7)


def test_float32_changes_continuous_distances_by_rounding_only():
    tokens = sample_tokens(0, 100)
    errors = abs(compute_dtw_distances(tokens, "abx", options=FLOAT32) - compute_dtw_distances(tokens, "abx"))
    assert 0 < errors.max() < 3e-7


@pytest.mark.parametrize(
    "tokens",
    [
        *(sample_tokens(0, 100, kind) for kind in ("centered_one_hot", "codebook", "nearly_parallel")),
        sample_tokens(0, 200) + sample_tokens(0, 200)[:1],
    ],
    ids=["centered_one_hot", "codebook", "nearly_parallel", "duplicate_token"],
)
def test_float32_is_not_used_where_it_would_change_ranks(tokens):
    actual = compute_dtw_distances(tokens, "abx", options=FLOAT32)
    np.testing.assert_array_equal(actual, compute_dtw_distances(tokens, "abx"))


def test_score_abx_follows_blas_thread_limit(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).standard_normal((2000, 16)))
    lines = [f"a {i / 10} {(i + 1) / 10} p{i % 3} x y s{i % 5}" for i in range(200)]
    items = tmp_path / "a.item"
    items.write_text("\n".join(["#file onset offset #phone prev-phone next-phone speaker", *lines]), "utf-8")
    errors, worker_counts = set(), []
    for limit in (1, 2):
        workers = set()
        threading.setprofile(lambda *_: workers.add(threading.get_ident()))  # noqa: B023
        try:
            with threadpool_limits(limit):
                errors.add(score_abx(items, tmp_path, 100, "across"))
        finally:
            threading.setprofile(None)
        worker_counts.append(len(workers))
    assert len(errors) == 1
    assert worker_counts in ([0, 1], [0, 2])
