"""Measures the CPU time of one simulation's days, checkpoints and probes on this machine."""

import math
from collections import deque
from collections.abc import Callable
from itertools import cycle, islice
from typing import NamedTuple

from infantsim.config.specs import ProbeSpec, SimulationSpec
from infantsim.contracts import Learner
from infantsim.execution.run_size import estimate_speech_hours
from infantsim.io.cpu_time import get_cpu_time_s
from infantsim.lab.sessions import Checkpoint, attach_checkpoint
from infantsim.store.checkpoints import compute_serialized_size
from infantsim.training.data_loader import DayLoader
from infantsim.training.determinism import ScopedGlobalRng
from infantsim.training.evaluator import LogMelBaseline
from infantsim.training.exposure import ExposureCounters
from infantsim.training.learner_day import LearnerDay
from infantsim.training.probed_learner import use_eval_mode
from infantsim.training.state import get_observation_space, make_untrained_learner

CYCLE_HOURS, MAX_CYCLE_DAYS = 0.25, 30
"""The benchmark cycles over consecutive days with this much speech, so that it has little to synthesise."""
INITIAL_STEP_LIMIT, LIMIT_GROWTH_FACTOR = 10, 4
"""A day is truncated at a step limit that grows by this factor per day."""
MIN_DURATION_S, MAX_SIMULATION_FRACTION = 1.0, 0.15
GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
SLOW_PROBE_S = 3.0
"""A faster probe is timed on a second run, since the first may include imports and compilation."""


class UnitCosts(NamedTuple):
    """CPU seconds per hour of speech, per day without speech, per monthly environment update and per checkpoint."""

    speech_hour_s: float
    silent_day_s: float
    month_s: float
    checkpoint_s: float
    updates_per_hour: float
    """The learner's updates per hour of speech, which determine the repeats of update matching."""


class DayTiming(NamedTuple):
    cpu_s: float
    speech_s: float
    update_count: float
    is_truncated: bool


class ProbeCosts(NamedTuple):
    checkpoint_s: float
    log_mel_s: float


def measure_cpu_s(function: Callable[[], object]) -> float:
    start_time = get_cpu_time_s()
    function()
    return get_cpu_time_s() - start_time


class TimingBenchmark:
    """Trains on the middle days of the interval with the most speech, at ages spread over the simulation."""

    def __init__(self, spec: SimulationSpec, last_day: int) -> None:
        self.spec, self.last_day, self.space = spec, last_day, get_observation_space(spec)
        self.interval = max(spec.get_intervals(last_day), key=estimate_speech_hours)
        self.speech_hours, self.learner = estimate_speech_hours(self.interval), self._make_learner()
        self._has_gazed = False

    def _make_learner(self) -> Learner:
        return make_untrained_learner(self.spec, self.space, self.spec.learner_seed, "cpu")

    def measure_training(self, budget_s: float) -> UnitCosts:
        settings, hours = self.interval.settings, self.speech_hours
        days = settings.days_with_speech(self.interval.days)
        silent_days = sorted(set(self.interval.days).difference(days))
        count = min(math.ceil(CYCLE_HOURS * len(days) / hours), MAX_CYCLE_DAYS) if hours else 0
        start = max(len(days) - count, 0) // 2
        days = list(islice(filter(settings.speech_hours, [*days[start:], *days[:start]]), count))
        with DayLoader(self.spec, self.last_day) as loader:
            _measure_planning_s(loader, days)  # fills the speech cache
        keys = self.learner.get_block_keys() if self.learner.accepts_blocks() else None
        with DayLoader(self.spec, self.last_day, keys=keys) as loader:
            cold_s, warm_s = _measure_planning_s(loader, days), _measure_planning_s(loader, days)
            hour_s, update_rate = (
                self._time_speech_hour(loader, days, warm_s / len(days), budget_s) if days else (0.0, 0.0)
            )
            silent_s = sum(self._time_day(loader, day, day, math.inf).cpu_s for day in silent_days[:1])
        save_s = measure_cpu_s(lambda: compute_serialized_size(self.learner.state()))
        scale, checkpoint_s = len(self.spec.learner_seeds), save_s + measure_cpu_s(self._make_learner)
        return UnitCosts(
            scale * hour_s, scale * silent_s, scale * max(cold_s - warm_s, 0), checkpoint_s, update_rate
        )

    def _time_speech_hour(
        self, loader: DayLoader, days: list[int], plan_s: float, budget_s: float
    ) -> tuple[float, float]:
        """Return CPU seconds and updates per hour of speech, in the second half, since the first days are atypical."""
        ages, total_s, max_steps = range(self.spec.first_day, self.last_day), 0.0, INITIAL_STEP_LIMIT
        samples: list[
            tuple[float, float, float, DayTiming]
        ] = []  # cumulative time, full-day time, speech hours
        for index, day in enumerate(cycle(days)):
            age = ages[int((index + 1) * GOLDEN_RATIO_CONJUGATE % 1 * len(ages))]
            day_s, speech_s, _, is_truncated = timing = self._time_day(loader, day, age, max_steps)
            max_steps *= LIMIT_GROWTH_FACTOR
            if index == 0:  # includes loading libraries and kernels
                continue
            total_s += day_s
            full_day_s, hours = day_s, self.interval.settings.speech_hours(day)
            if is_truncated and speech_s:
                full_day_s = plan_s + max(day_s - plan_s, 0) * 3600 * hours / speech_s
            samples = [
                row for row in [*samples, (total_s, full_day_s, hours, timing)] if row[0] >= total_s / 2
            ]
            hour_s = sum(row[1] for row in samples) / sum(row[2] for row in samples)
            target_s = max(MIN_DURATION_S, MAX_SIMULATION_FRACTION * hour_s * self.speech_hours)
            if total_s + min(day_s * LIMIT_GROWTH_FACTOR, full_day_s) / 2 > min(budget_s, target_s):
                break
        heard_s = sum(row[3].speech_s for row in samples)
        return hour_s, 3600 * sum(row[3].update_count for row in samples) / heard_s if heard_s else 0.0

    def _time_day(self, loader: DayLoader, day: int, age: int, max_steps: float) -> DayTiming:
        """Train on at most `max_steps` of `day`, as if at `age`."""
        initial_updates = self.learner.effort().get("updates", 0)
        start_time, is_yoked = get_cpu_time_s(), loader.is_yoked(day)
        presentation, exposure = (
            LearnerDay(self.learner, loader, day, max_steps=max_steps),
            ExposureCounters(),
        )

        def get_action(index: int) -> object:
            return (presentation.get_gaze(index),) * 2 if is_yoked else presentation.get_gaze(index)

        with ScopedGlobalRng("trial", age, device="cpu"):
            is_passive = not (is_yoked or self._has_gazed)
            deque(presentation.present_steps(get_action, is_passive=is_passive, age_days=age), maxlen=0)
        exposure.add_day(presentation.utterances)
        self._has_gazed |= bool(presentation.gazes)
        update_count = self.learner.effort().get("updates", 0) - initial_updates
        return DayTiming(
            get_cpu_time_s() - start_time, exposure.speech_s, update_count, presentation.is_truncated
        )

    def measure_probe(self, probe_spec: ProbeSpec) -> ProbeCosts:
        """Time a probe after caching its stimuli, as a run would."""
        probe = probe_spec.make_probe(self.spec.get_environment_info())
        hearing = self.spec.get_hearing_filter(self.last_day)
        probe.prepare()

        def measure_run_s(learner: Learner) -> float:
            attach_checkpoint(learner, Checkpoint(self.last_day, self.space))
            with ScopedGlobalRng("trial", device="cpu"), use_eval_mode(learner):
                return measure_cpu_s(lambda: probe.run(learner, hearing))

        has_log_mel_baseline = probe.needs() == {"represent"}
        log_mel_s = measure_run_s(LogMelBaseline(None, self.space, 0, "cpu")) if has_log_mel_baseline else 0.0
        checkpoint_s = measure_run_s(self.learner)
        if not has_log_mel_baseline and checkpoint_s < SLOW_PROBE_S:
            checkpoint_s = measure_run_s(self.learner)
        return ProbeCosts(checkpoint_s + measure_cpu_s(self._make_learner), log_mel_s)


def _measure_planning_s(loader: DayLoader, days: list[int]) -> float:
    return measure_cpu_s(lambda: [next(loader.iter_blocks(day)) for day in days])
