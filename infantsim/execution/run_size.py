"""Measures the size of a run from its settings alone. This module does not import torch."""

from infantsim.config.specs import SettingsInterval, SimulationSpec
from infantsim.store.work import SimulationWork, WorkPlan

MAX_SAMPLED_DAYS = 60
SMALL_RUN_SIMULATION_COUNT, SMALL_RUN_SCORE_COUNT, SMALL_RUN_SPEECH_HOURS = 8, 4, 0.5
"""Up to these totals, one process typically finishes in the seconds that Ray and its workers need to start."""


def estimate_speech_hours(interval: SettingsInterval) -> float:
    days = interval.settings.days_with_speech(interval.days)
    sample = days[:: len(days) // MAX_SAMPLED_DAYS + 1]
    return len(days) * sum(map(interval.settings.speech_hours, sample)) / len(sample) if sample else 0.0


def estimate_exposure_hours(work: SimulationWork) -> float:
    """Return the hours of speech up to the last checkpoint, without repetitions."""
    return sum(map(estimate_speech_hours, work.spec.get_intervals(work.days[-1])))


def is_small_run(plan: WorkPlan) -> bool:
    """Return whether the missing outputs take less time in one process than on a cluster that must first start."""
    pending = [work for work in plan.training + plan.evaluation if not work.is_complete]
    if len(pending) > SMALL_RUN_SIMULATION_COUNT or not all(_has_known_cost(work.spec) for work in pending):
        return False
    if any(probe.component.module for probe in plan.probes.values()):
        return False
    hours = sum(
        estimate_exposure_hours(work) * work.spec.regime.epochs for work in pending if work.needs_input
    )
    score_count = sum(len(work.missing_scores) for work in pending)
    return hours <= SMALL_RUN_SPEECH_HOURS and score_count <= SMALL_RUN_SCORE_COUNT


def _has_known_cost(spec: SimulationSpec) -> bool:
    is_large = spec.learner.is_frozen or getattr(spec.get_learner_settings(), "size", None) == "published"
    return not (is_large or spec.learner.module or spec.environment.module)
