"""The nearest-neighbor score of CDI-Lextest (Khorrami, Cruz Blandón & Räsänen 2023)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from infantsim.lab.scoring.arrays import Frames, encode_labels
from infantsim.lab.scoring.dtw import DEFAULT_OPTIONS, DtwOptions, compute_dtw_distances
from infantsim.units import Doubles

Method = Literal["pooled", "dtw"]


def pool_frames(tokens: Sequence[Frames]) -> list[Doubles]:
    """Reduce every token to its mean frame."""
    return [token.mean(axis=0, keepdims=True, dtype=np.float64) for token in tokens]


def compute_neighbor_scores(
    tokens: Sequence[Frames],
    words: Sequence[str],
    groups: Sequence[str],
    method: Method,
    queries: Sequence[int] | None = None,
    options: DtwOptions = DEFAULT_OPTIONS,
) -> Doubles:
    """Return, per token (or per query), the fraction of its k nearest neighbors that are the same word.

    Neighbors come from other groups, and k is the word's token count there, which must be at least 1.
    `pooled` compares mean frames by cosine, and `dtw` sums Euclidean distances. Ties go to the earlier token.
    """
    if method == "pooled":  # For single frames, this variant gives (1 - cosine) / 2.
        distances = compute_dtw_distances(pool_frames(tokens), "metaeval", queries, options)
    else:
        distances = compute_dtw_distances(tokens, "lextest", queries, options)
    word_ids, group_ids, scores = encode_labels(words), encode_labels(groups), []
    for i, row in zip(range(len(tokens)) if queries is None else queries, distances, strict=True):
        is_candidate = group_ids != group_ids[i]
        is_match, candidates = word_ids[is_candidate] == word_ids[i], row[is_candidate]
        k = np.count_nonzero(is_match)
        nearest = np.flatnonzero(candidates <= np.partition(candidates, k - 1)[k - 1])
        nearest = nearest[np.argsort(candidates[nearest], kind="stable")[:k]]
        scores.append(np.count_nonzero(is_match[nearest]) / k)
    return np.array(scores)


def compute_neighbor_chance(words: Sequence[str], groups: Sequence[str]) -> Doubles:
    """Return every token's expected score with random neighbors."""
    word_ids, group_ids = encode_labels(words), encode_labels(groups)
    return np.array(
        [np.mean(word_ids[group_ids != g] == w) for w, g in zip(word_ids, group_ids, strict=True)]
    )
