"""Selectivity, the linear probe, boundary scoring, syllabification and clip transforms."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from infantsim.lab.scoring.boundaries import Peaks, Reference, compute_change, compute_f_score, cross_validate
from infantsim.lab.scoring.linear_probe import build_task, compute_class_recalls
from infantsim.lab.scoring.selectivity import compute_chance_selectivity, compute_selectivity
from infantsim.lab.stimuli.alignments import Alignment, find_vowels, list_tokens, normalize_text
from infantsim.lab.stimuli.transforms import rove_level, stretch_clip
from infantsim.materials.bank import Clip, Interval

SEEDS = st.integers(0, 2**32 - 1)


def test_selectivity_matches_student_t_tests():
    rng = np.random.default_rng(0)
    phones = [rng.standard_normal((n, 6)) + rng.random(6) for n in (10, 14, 30, 55)]
    psi, t = np.zeros((2, 4))
    for i, j in permutations(range(4), 2):
        test = stats.ttest_ind(phones[i], phones[j])
        psi[i] += np.mean(test.pvalue < 0.05)
        t[i] += np.abs(test.statistic).mean() / 3
    assert np.array(compute_selectivity(phones)) == pytest.approx(np.array([psi, t]))
    with_dead_units = [np.hstack([tokens, np.full_like(tokens, 0.1)]) for tokens in phones]
    assert np.array(compute_selectivity(with_dead_units)) == pytest.approx(np.array([psi, t]) / 2)


def test_selectivity_of_noise_matches_chance():
    rng, counts = np.random.default_rng(0), [10, 10, 12, 40]
    psi, t = compute_selectivity([rng.standard_normal((n, 40_000)) for n in counts])
    assert (psi.mean(), t.mean()) == pytest.approx(compute_chance_selectivity(counts), abs=0.006)


@given(seed=SEEDS, talkers=st.integers(2, 9))
def test_decoding_folds_share_no_talker_or_sentence(seed, talkers):
    rng = np.random.default_rng(seed)
    labels = [*rng.choice(list("abc"), 399), "rare"]
    sources, sentences = rng.integers(talkers, size=400), rng.integers(30, size=400).astype(str)
    task = build_task(labels, sources, sentences)
    assert task.classes == list("abc")
    assert sorted(np.concatenate([test for _, test in task.folds])) == list(range(399))
    for train, test in task.folds:
        for groups in (sources[task.tokens], sentences[task.tokens]):
            assert set(groups[train]).isdisjoint(groups[test])


def test_linear_probe_reaches_bayes_rate_for_any_scale_and_prior():
    rng = np.random.default_rng(0)
    targets = (rng.random(8000) < 0.2).astype(int)
    nuisance = 3 * rng.standard_normal(8000)  # Masks the signal in every single dimension.
    signal = 2 * targets + rng.standard_normal(8000)
    features = np.stack([1e-4 * (signal + nuisance), 1e4 * nuisance, np.full(8000, 0.1)], axis=1)
    task = build_task(targets.astype(str).tolist(), rng.integers(8, size=8000), np.arange(8000).astype(str))
    assert compute_class_recalls(task, features) == pytest.approx(stats.norm.cdf(1), abs=0.025)


def test_count_hits_matches_boundaries_one_to_one():
    reference = Reference(np.array([0.0]), np.array([1000.0]), np.array([0]), np.array([100.0, 130, 500]), 20)
    assert reference.count_hits(np.array([95.0, 100, 105])) == 1
    assert reference.count_hits(np.array([114.0])) == 1
    assert reference.count_hits(np.array([114.0, 116, 520, 700])) == 3
    assert reference.count_hits(np.array([521.0])) == reference.count_hits(np.array([])) == 0


def test_change_compares_adjacent_windows():
    frames = np.repeat([[1, 1], [4, 5]], 6, axis=0).astype(np.float32)
    changes = compute_change(frames, 50)
    assert changes[:, 0].tolist() == [0] * 6 + [5] + [0] * 5
    assert changes[3:10, 2] == pytest.approx([1.25, 2.5, 3.75, 5, 3.75, 2.5, 1.25])


@pytest.fixture(scope="module")
def reference():
    rng, starts = np.random.default_rng(0), 40_000.0 * np.arange(400)
    boundaries = starts[:, None] + np.cumsum(rng.integers(3000, 4000, (400, 8)), axis=1) - 1500
    return Reference(starts, starts + 32_000, np.arange(400) % 2, boundaries.ravel(), 80)


def test_boundary_lag_is_tuned_on_other_fold(reference):
    def validate_with_lags(lags):
        times = (
            reference.boundaries + np.array(lags)[reference.folds[reference.find_spans(reference.boundaries)]]
        )
        return cross_validate([Peaks(times, np.ones(len(times), np.float32))] * 3, reference)

    assert [(fold.lag_s, fold.hits) for fold in validate_with_lags([800, 800])] == [(0.05, 1600)] * 2
    assert [(fold.lag_s, fold.hits) for fold in validate_with_lags([0, 800])] == [(0.05, 0), (0, 0)]


def test_periodic_boundaries_score_at_chance(reference):
    times = np.arange(0, reference.ends[-1], 3517.0)
    reference = reference._replace(tolerance=800)
    for fold in cross_validate([Peaks(times, np.ones(len(times), np.float32))] * 3, reference):
        chance = compute_f_score(fold.random_hits, fold.proposal_count, fold.true_count)
        assert compute_f_score(fold.hits, fold.proposal_count, fold.true_count) == pytest.approx(
            chance, abs=0.05
        )
        assert chance == pytest.approx(1600 / 3750, abs=0.02)


def syllabify_words(*words):
    phones = [Interval(i, i + 1, phone) for i, phone in enumerate(" ".join(words).split())]
    ends = np.cumsum([len(word.split()) for word in words])
    spans = [Interval(end - len(word.split()), end, word) for word, end in zip(words, ends, strict=True)]
    return [token.label for token in list_tokens([Alignment("s", spans, phones, [])])["syllables"]]


def test_syllabification_maximizes_attested_onsets():
    assert syllabify_words("s t ɹ iː t", "ɛ k s t ɹ ə", "ʃ") == ["s t ɹ iː t", "ɛ k", "s t ɹ ə", "ʃ"]
    assert syllabify_words("Y EH1 S", "B IH0 Y AA1 N D") == ["Y EH1 S", "B IH0", "Y AA1 N D"]


@pytest.mark.parametrize(
    ("phones", "vowels"),
    [("y ɑ̃ j t", "y ɑ̃"), ("y iy ax-h hh en n", "iy ax-h en"), ("Y_B AH0_I", "AH0_I"), ("i @ E t", "")],
)
def test_find_vowels_detects_alphabet(phones, vowels):
    assert find_vowels(phones.split()) == set(vowels.split())


def test_normalize_text_strips_case_and_punctuation():
    assert normalize_text(" “Don’t,”  Night-night ?") == "don't night-night"


@pytest.mark.parametrize("length", [4000, 8000, 19_001])
def test_stretch_clip_preserves_pitch_and_warps_labels(length):
    hz = np.repeat([200, 320], 4000)
    tones = np.sin(2 * np.pi * np.cumsum(hz) / 16_000).astype(np.float32)
    boundary = length // 4
    clip = stretch_clip(
        Clip(tones, (), (Interval(0, 4000, "low"), Interval(4000, 8000, "high"))), length, [(4000, boundary)]
    )
    assert len(clip.audio) == length
    assert clip.phones == (Interval(0, boundary, "low"), Interval(boundary, length, "high"))
    for part, expected in ((clip.audio[: boundary - 200], 200), (clip.audio[boundary + 300 : -400], 320)):
        assert np.abs(np.fft.rfft(part, 16_000)).argmax() == pytest.approx(expected, abs=3)
        assert part.std() == pytest.approx(0.5**0.5, abs=0.02)


def test_rove_level_is_smooth_within_six_decibels():
    gain_db = 20 * np.log10(rove_level(Clip(np.ones(160_000, np.float32)), np.random.default_rng(0)).audio)
    assert 5 < gain_db.max() <= 6 and -6 <= gain_db.min() < -5
    assert np.abs(np.diff(gain_db)).max() < 0.01
