"""The phone selectivity index (PSI) of Räsänen & Khorrami (2019)."""

from collections.abc import Sequence

import numpy as np

from infantsim.lab.scoring.arrays import Frames
from infantsim.units import Doubles

ALPHA = 0.05
MIN_RELATIVE_VARIANCE = 1e-6
"""Fraction of a unit's total variance. It keeps t finite if the unit is constant for two phones."""


def compute_selectivity(phones: Sequence[Frames]) -> tuple[Doubles, Doubles]:
    """Return every phone's PSI and mean |t|, averaged over units, from its (tokens, units) array.

    A unit's PSI for a phone counts the phones that differ from it by Student's unpaired t-test: 0 if it is constant.
    """
    from scipy import special

    counts = np.array([len(tokens) for tokens in phones])
    means = np.stack([tokens.mean(axis=0, dtype=np.float64) for tokens in phones])
    squares = np.stack([np.square(x - mean).sum(axis=0) for x, mean in zip(phones, means, strict=True)])
    values = np.concatenate(phones, dtype=np.float64)
    min_variance = np.where(np.ptp(values, axis=0) > 0, MIN_RELATIVE_VARIANCE * values.var(axis=0), np.inf)
    psi, mean_t = np.empty((2, len(phones)))
    for i, count in enumerate(counts):
        dof = (count + counts - 2)[:, None]
        variance = np.maximum((squares[i] + squares) / dof, min_variance)
        t = np.abs(means[i] - means) / np.sqrt(variance * (1 / count + 1 / counts[:, None]))
        psi[i] = (t > special.stdtrit(dof, 1 - ALPHA / 2)).sum(axis=0).mean()
        mean_t[i] = t.sum(axis=0).mean() / (len(phones) - 1)
    return psi, mean_t


def compute_chance_selectivity(counts: Sequence[int]) -> tuple[float, float]:
    """Return the expected PSI and |t| of Gaussian noise, for phones with these token counts."""
    from scipy import special

    dof = (np.add.outer(counts, counts) - 2)[np.triu_indices(len(counts), 1)]
    mean_t = 2 * np.sqrt(dof) / (dof - 1) / special.beta(dof / 2, 0.5)
    return ALPHA * (len(counts) - 1), float(mean_t.mean())
