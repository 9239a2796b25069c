"""Hedges' g over stimuli, as in MetaEval (Cruz Blandón et al. 2023), with a cluster-jackknife variance.

The textbook variance assumes independent values. Clips share talkers and items, and distances share tokens, so
it can be several times too small. The jackknife leaves out one talker or one item at a time instead.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from infantsim.lab.scoring.arrays import Indices, encode_labels
from infantsim.units import Doubles

MAX_EFFECT_SIZE = 100.0
"""The magnitude of d if the two groups differ and both have zero variance."""
MIN_VARIANCE = 1e-12
"""Prevents rounding error from appearing as a significant effect."""


class EffectSize(NamedTuple):
    g: float
    variance: float
    """Inflated for few talkers or items, so that 1.96 standard errors is half of a 95% interval."""


class Comparison:
    """The design of a two-group comparison, independent of the learner.

    Every value has a group (`is_first`), an item, a contrast, and one talker (a clip) or two (a distance:
    `talkers` then has two sorted columns). Within a contrast, every talker or talker pair must have values in
    both groups. It gets equal weight in both, so that a bias toward a voice cancels.
    """

    def __init__(
        self, is_first: ArrayLike, talkers: ArrayLike, items: ArrayLike, contrasts: ArrayLike | None = None
    ) -> None:
        group = 1 - np.asarray(is_first, np.intp)
        contrast = np.zeros_like(group) if contrasts is None else np.asarray(contrasts, np.intp)
        talker, item = encode_labels(talkers).reshape(len(group), -1), encode_labels(items)[:, None]
        self._cells, self._contrast_count = 2 * contrast + group, int(contrast.max()) + 1
        shape = (self._contrast_count, *talker.max(0) + 1)
        stratum = encode_labels(np.ravel_multi_index((contrast, *talker.T), shape))
        counts = np.bincount(2 * stratum + group, minlength=2 * stratum.max() + 2).reshape(-1, 2)
        self._weights = counts.min(axis=1)[stratum] / counts[stratum, group]
        self._clusterings = [clusters for clusters in (talker, item) if clusters.max()]
        if len(self._clusterings) == 2:
            self._clusterings.append(encode_labels(talker * (item.max() + 1) + item))

    def is_sufficient(self) -> bool:
        """Return whether both groups of every contrast retain over one value without any one talker or item."""
        totals = self._sum_cells(self._weights)
        return bool(self._clusterings) and all(
            (totals - self._sum_cells(self._weights, ids)).min() > 1.001 for ids in self._clusterings
        )

    def compute_effects(self, values: ArrayLike) -> tuple[EffectSize, list[EffectSize]]:
        """Return the effect of the first group minus the second: pooled, and per contrast."""
        scaled = np.array(values, np.float64)
        scaled -= scaled.mean()
        scaled /= np.abs(scaled).max() or 1
        terms = [self._weights * scaled**power for power in range(3)]
        moments = np.stack([self._sum_cells(term) for term in terms])
        jackknife = []
        for clusters in self._clusterings:
            replicates = _compute_hedges_g(moments - np.stack([self._sum_cells(t, clusters) for t in terms]))
            jackknife.append((len(replicates) - 1) * replicates.var(axis=0))
        inflated = [
            variance * _compute_t_inflation(int(clusters.max()))
            for variance, clusters in zip(jackknife[:2], self._clusterings, strict=False)
        ]
        # The talker and the item variance both include the residual variance, so subtract it once.
        two_way = np.sum(inflated, axis=0) - np.sum(jackknife[2:], axis=0)
        variances = np.max([two_way, *inflated], axis=0).clip(MIN_VARIANCE)
        *by_contrast, pooled = map(EffectSize, _compute_hedges_g(moments)[0].tolist(), variances.tolist())
        return pooled, by_contrast

    def _sum_cells(self, values: Doubles, clusters: Indices | None = None) -> Doubles:
        """Return (clusters, contrasts, groups) sums. A distance belongs to the clusters of both its talkers."""
        clusters = np.zeros((len(values), 1), np.intp) if clusters is None else clusters
        cell_count = 2 * self._contrast_count
        indices = (clusters * cell_count + self._cells[:, None]).ravel()
        sums = np.bincount(indices, values.repeat(clusters.shape[1]), cell_count * (int(clusters.max()) + 1))
        return np.asarray(sums, np.float64).reshape(-1, self._contrast_count, 2)


def _compute_hedges_g(moments: Doubles) -> Doubles:
    """Convert counts, sums and sums of squares to one column of g per contrast and a last, pooled column.

    The textbook variance is used only to weight the contrasts.
    """
    counts, sums, squares = moments
    means = sums / counts
    difference = means[..., 0] - means[..., 1]
    deviation = np.sqrt(((squares - sums * means) / (counts - 1)).mean(axis=-1).clip(0))
    d = difference / np.maximum(deviation, np.abs(difference) / MAX_EFFECT_SIZE).clip(1e-6)
    size = counts.sum(axis=-1)
    g = d * (1 - 3 / np.maximum(4 * (size - 2) - 1, 7))
    weights = 1 / (size / counts.prod(axis=-1) + d**2 / (2 * size))
    return np.column_stack([g, np.average(g, axis=1, weights=weights)])


def _compute_t_inflation(degrees_of_freedom: int) -> float:
    from scipy.special import ndtri, stdtrit

    return float(stdtrit(degrees_of_freedom, 0.975) / ndtri(0.975)) ** 2
