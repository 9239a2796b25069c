"""Settings of `developmental`, and its capacities by age. docs/reference/development.md gives each curve's basis."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from infantsim.settings import UnitInterval

from .episodic import EpisodicSettings
from .shared import Months, ReplayRatio

RETENTION_DAYS_BY_MONTHS = {2: 2, 3: 7, 6: 14, 9: 42, 12: 56, 15: 70, 18: 91}
"""Assumed, after the longest retention of an operant task (Hartshorn et al. 1998)."""
RECOGNITION_BY_MONTHS = {0: 0.0, 3: 0.3, 6: 0.7, 12: 0.9, 18: 0.95}


class Capacities(NamedTuple):
    encoding: float
    """The probability that an attention span on one object is learned from."""
    recognition: float
    """The probability that an attended object is identified correctly."""
    retention_days: float
    """The mean lifetime of a stored span."""


TYPICAL_MATURATION_RATES = Capacities(1.0, 1.0, 1.0)


class DevelopmentalSettings(EpisodicSettings):
    """`listener` with an infant's limits, calibrated to Wordbank in the scenarios `typical` and `development`."""

    version: ClassVar[int] = 3

    replay: ReplayRatio = 2
    """Stored attention spans replayed during sleep per encoded span."""
    limited_encoding: bool = True
    """Whether a span is learned from only with a probability, which is a logistic function of age."""
    encoding_ceiling: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The mature probability of encoding (fitted). A lower `environment.sample` slows learning."""
    encoding_midpoint_months: Months = 9.0
    """Age at which that probability is half of its ceiling."""
    encoding_width_months: Annotated[float, Field(ge=0.01, le=1200)] = 2.0
    """Time in which its log odds rise by 1."""
    divided_attention: bool = True
    """Whether the probability of encoding a span is divided by the square of its number of objects."""
    uncertain_recognition: bool = True
    """Whether an attended object may be mistaken for a random one, with a probability that falls with age."""
    forgetting: bool = True
    """Whether stored spans and object embeddings decay every night, at a rate that falls with age."""
    retention_scale: Annotated[float, Field(ge=0.01, le=1e6)] = 8.0
    """Time constant of the embeddings' decay, as a multiple of the age's retention of one event (fitted)."""
    binding_window_s: Annotated[float, Field(ge=0.1, allow_inf_nan=True)] = 3.0
    """Only this much audio from the start of a span is associated with its objects; inf for all of it."""
    predicted_share: UnitInterval = 0.05
    """Fraction of a full day's audio on which the prediction loss is trained."""
    maturation_sd: UnitInterval = 0.1
    """Individual differences: the SD over infants of the log rate at which each capacity matures."""

    def compute_capacities(
        self, age_months: float, maturation_rates: Capacities = TYPICAL_MATURATION_RATES
    ) -> Capacities:
        """Return the capacities of an infant in whom each matures at its multiple of the typical rate."""
        encoding_months, recognition_months, memory_months = (age_months * rate for rate in maturation_rates)
        progress = (encoding_months - self.encoding_midpoint_months) / self.encoding_width_months
        encoding = self.encoding_ceiling * (1 + math.tanh(progress / 2)) / 2  # the logistic function
        recognition = _interpolate_by_age(RECOGNITION_BY_MONTHS, recognition_months)
        retention_days = _interpolate_by_age(RETENTION_DAYS_BY_MONTHS, memory_months)
        return Capacities(
            encoding if self.limited_encoding else 1.0,
            recognition if self.uncertain_recognition else 1.0,
            retention_days if self.forgetting else math.inf,
        )


def _interpolate_by_age(values_by_months: Mapping[int, float], age_months: float) -> float:
    return float(np.interp(age_months, list(values_by_months), list(values_by_months.values())))
