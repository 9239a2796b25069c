"""The ranges of the augmentations of attention spans. No transform uses linguistic knowledge."""

import numpy as np

from infantsim.features import MEL_BANDS

MAX_LOG_TEMPO, MAX_LOG_FREQUENCY_SCALE = 0.2, 0.15
LINEAR_BANDS = 13
"""The Mel scale is linear over these bands. Above them, scaling frequency shifts the bands."""
MAX_GAIN, MAX_RIPPLE_GAIN = 1.0, 0.5
"""In log power: overall, and per spectral ripple."""
MAX_MASKED_BANDS = 3

BAND_INDICES = np.arange(MEL_BANDS, dtype=np.float32)
RIPPLES = np.cos(np.outer(BAND_INDICES + 0.5, np.arange(1, 5)) * np.pi / MEL_BANDS).astype(np.float32)
SCALE_SHIFTS = MAX_LOG_FREQUENCY_SCALE * np.minimum(BAND_INDICES + 1, LINEAR_BANDS)
RIPPLE_SHIFTS = np.minimum((BAND_INDICES[:, None] + 1) / 8, 1) * RIPPLES
"""Maximum shift of every band: by frequency scaling, and by up to one band for each of the four ripples."""
