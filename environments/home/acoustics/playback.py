"""The speeds at which a clip can be played."""

import numpy as np

from ...labels import Integers

NORMAL_SPEED_PERCENT = 100
SPEEDS_PERCENT = (88, 90, 91, 96, 98, 99, 100, 104, 105, 108, 110, 112)
"""Speed scales pitch, formants and tempo together. These values have only small prime factors, for fast FFTs."""
SPEED_JITTER = 2
"""Maximum distance, in indices of `SPEEDS_PERCENT`, between a playback's speed and its speaker's."""


def scale_samples(sample_counts: Integers, speeds_percent: Integers) -> Integers:
    """Convert clip lengths, or positions in clips, to samples at a playback speed."""
    return np.rint(sample_counts * NORMAL_SPEED_PERCENT / speeds_percent).astype(np.int64)
