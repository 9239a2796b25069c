"""The interfaces of environments, learners and probes. This package does not import torch."""

from .environment import (
    SINGLE_USE_PREFIX,
    BlockEnvironment,
    BlockObservations,
    DayConditions,
    EnvironmentSettings,
    HearingFilter,
    Observation,
    StepBlock,
    Upbringing,
    UtteranceColumns,
    compute_clip_id,
)
from .inspection import Excerpt, Inspectable, Said
from .learner import (
    CAPABILITY_METHODS,
    Cohort,
    Learner,
    LearnerSettings,
    LearnerSpec,
    State,
    split_observations,
)
from .probe import TRAINING_NEED, Outcome, Probe, ProbeError, Score

__all__ = [
    "CAPABILITY_METHODS",
    "SINGLE_USE_PREFIX",
    "TRAINING_NEED",
    "BlockEnvironment",
    "BlockObservations",
    "Cohort",
    "DayConditions",
    "EnvironmentSettings",
    "Excerpt",
    "HearingFilter",
    "Inspectable",
    "Learner",
    "LearnerSettings",
    "LearnerSpec",
    "Observation",
    "Outcome",
    "Probe",
    "ProbeError",
    "Said",
    "Score",
    "State",
    "StepBlock",
    "Upbringing",
    "UtteranceColumns",
    "compute_clip_id",
    "split_observations",
]
