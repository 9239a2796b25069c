"""Metrics of word-object choices: accuracy, the known-word criterion, recall, detection and divergence.

`scores` has shape (exemplars, tokens, objects), with one exemplar per image, or a single one for labels.
`named` has shape (tokens, objects) and is true where the token names the object. A tie always counts as 0.5.
"""

import numpy as np

from infantsim.lab.scoring.arrays import Mask
from infantsim.units import Doubles, Floats

KNOWN_WORD_SUPERIORITY = 0.9
"""Probability of superiority at which a word counts as known. For normal scores, Cohen's d is then 1.8."""
MIN_TOKENS_PER_WORD = 5
"""Minimum for the known-word criterion. Among many words, random scores then meet it once in 4,000."""
BETA_RANGE = (0.025, 40.0)


def wins(first: Floats, second: Floats) -> Doubles:
    """Return 1 where `first` exceeds `second`, 0.5 where they are equal, and 0 elsewhere."""
    results: Doubles = (first > second) + 0.5 * (first == second)
    return results


def compute_superiority(first: Floats, second: Floats) -> Doubles:
    """Return, per token of `second`, the probability that a token of `first` exceeds it.

    Both have shape (exemplars, tokens). The mean is the probability of superiority: the area under the ROC curve.
    """
    ranks = [
        np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
        for ordered, values in zip(np.sort(first), second, strict=True)
    ]
    probabilities: Doubles = 1 - np.mean(ranks, axis=0) / (2 * first.shape[1])
    return probabilities


def compute_masked_mean(values: Doubles, mask: Mask, axis: int) -> Doubles:
    """Average the values that `mask` selects. An empty selection gives NaN."""
    counts = mask.sum(axis=axis)
    means: Doubles = np.where(mask, values, 0).sum(axis=axis) / np.where(counts, counts, np.nan)
    return means


def compute_accuracy(scores: Floats, named: Mask, distractors: Mask | None = None) -> Doubles:
    """Return every object's two-alternative accuracy, averaged over its `distractors`, or NaN without trials.

    Both objects of a pair have equal weight as the target, so a bias toward either cancels.
    """
    accuracy = np.empty((named.shape[1],) * 2)
    for target, tokens in enumerate(named.T):
        results = wins(scores[:, tokens][..., target, None], scores[:, tokens]).mean(axis=0)
        accuracy[target] = compute_masked_mean(results, ~named[tokens], 0)
    pairs = (accuracy + accuracy.T) / 2
    return compute_masked_mean(pairs, ~np.isnan(pairs) & (True if distractors is None else distractors), 1)


def compute_word_evidence(scores: Floats, named: Mask, foil_scores: Floats, foil_mask: Mask) -> Doubles:
    """Return, as (objects, 3), the superiority of an object's word over other words, foils and the closest word.

    The closest word is the other word that activates the object most. Tokens that name nothing count as foils.
    Only scores of the same object are compared, so its frequency or a bias toward it has no effect.
    """
    is_unnamed, (token_ids, word_ids) = ~named.any(axis=1), np.nonzero(named)
    evidence = np.empty((named.shape[1], 3))
    for index, tokens in enumerate(named.T):
        targets, is_other = scores[:, tokens, index], ~tokens[token_ids]
        foils = np.hstack([foil_scores[:, foil_mask[:, index], index], scores[:, is_unnamed, index]])
        by_token = compute_superiority(targets, scores[..., index])[token_ids[is_other]]
        counts, sums = (np.bincount(word_ids[is_other], w, named.shape[1]) for w in (None, by_token))
        by_word = sums / np.where(counts, counts, np.nan)
        evidence[index] = np.nanmean(by_word), compute_superiority(targets, foils).mean(), np.nanmin(by_word)
    return evidence


def is_known(evidence: Doubles) -> Mask:
    """Apply the known-word criterion. Foils exclude recognition by elimination. The closest-word test excludes
    most false positives of a learner that discriminates words but maps them to objects at random."""
    over_words, over_foils, over_closest = evidence.T
    known: Mask = (np.minimum(over_words, over_foils) >= KNOWN_WORD_SUPERIORITY) & (over_closest > 0.5)
    return known


def compute_recall_at(k: int, targets: Floats, candidates: Floats, mask: Mask) -> Doubles:
    """Return the probability that a target ranks in the top `k` against the masked candidates, with random ties."""
    higher_count = ((candidates > targets[..., None]) & mask).sum(axis=-1)
    tie_count = ((candidates == targets[..., None]) & mask).sum(axis=-1)
    recall: Doubles = np.clip((k - higher_count) / (tie_count + 1), 0, 1)
    return recall


def compute_detection_scores(detected: Mask, named: Mask) -> dict[str, Doubles]:
    """Return per-word scores as in Räsänen and Khorrami (2019). A word that is never detected has precision 0."""
    hits, detections, tokens = (detected & named).sum(axis=0), detected.sum(axis=0), named.sum(axis=0)
    return {
        "f_score": 2 * hits / (detections + tokens),
        "precision": hits / np.maximum(detections, 1),
        "recall": hits / tokens,
    }


def compute_confusions(peaks: Floats, named: Mask) -> Doubles:
    """Return the (words, objects) fraction of a word's tokens whose unique maximum is an unnamed object."""
    is_maximum = peaks == peaks.max(axis=1, keepdims=True)
    is_error = is_maximum & (is_maximum.sum(axis=1, keepdims=True) == 1) & ~named
    fractions: Doubles = named.T.astype(float) @ is_error / named.sum(axis=0)[:, None]
    return fractions


def compute_divergence(children: Doubles, scores: Doubles, options: Mask, beta: float) -> Doubles:
    """Return KL(children || softmax(beta * scores)) per item, in nats. Arrays have shape (items, objects)."""
    logits = np.where(options, beta * scores, -np.inf)
    logits -= logits.max(axis=1, keepdims=True)
    log_model = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    log_ratios = np.log(np.where(children > 0, children, 1)) - np.where(children > 0, log_model, 0)
    nats: Doubles = (children * log_ratios).sum(axis=1)
    return nats


def fit_beta(children: Doubles, scores: Doubles, options: Mask) -> float:
    """Return the inverse temperature that minimizes the mean divergence (Tan et al. 2024), a convex problem."""
    from scipy.optimize import minimize_scalar

    fit = minimize_scalar(
        lambda log_beta: compute_divergence(children, scores, options, np.exp(log_beta)).mean(),
        bounds=np.log(BETA_RANGE),
        method="bounded",
        options={"xatol": 1e-8},
    )
    return float(np.exp(fit.x))
