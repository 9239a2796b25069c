"""Shared units. Audio is sound pressure in pascals, so levels are in dB SPL."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

SAMPLE_RATE_HZ = 16_000
FRAME_SAMPLES = 160
FRAME_RATE_HZ = SAMPLE_RATE_HZ // FRAME_SAMPLES
DAYS_PER_MONTH = 365.25 / 12
MAX_AGE_MONTHS = 216
SPEECH_LEVEL_DB = 65.0
"""Level at the ear of conversational speech and of probe stimuli."""


def db_spl_to_pascals(level_db: float) -> float:
    """Convert a level in dB SPL to RMS pressure."""
    return float(20e-6 * 10 ** (level_db / 20))


def months_to_days(age_months: float) -> int:
    """Convert an age to completed days since birth. An infant aged n days has completed days 0 to n - 1."""
    return round(age_months * DAYS_PER_MONTH)
