"""Estimates the speech that a run must synthesise, and synthesises it on cores that would otherwise be idle."""

import math
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

from infantsim.config.specs import SimulationSpec
from infantsim.contracts import Inspectable
from infantsim.execution.run_size import estimate_exposure_hours
from infantsim.execution.tasks import ProgressCallback, Task
from infantsim.io.cache import get_cache_directory
from infantsim.store.work import WorkPlan
from infantsim.units import SAMPLE_RATE_HZ

BYTES_PER_HOUR = 2 * SAMPLE_RATE_HZ * 3600
MIN_WARMUP_HOURS = 2.0
"""Less speech than this does not justify starting workers."""


def estimate_synthesis_hours(plan: WorkPlan) -> float:
    """Return the smaller of the largest clip bank and the total exposure, minus the cached speech."""
    pending = [work for work in plan.training if work.needs_input]
    specs = {work.spec.condition: work.spec for work in pending}.values()
    bank_hours = max((spec.get_environment_settings().synthesised_hours() for spec in specs), default=0.0)
    exposure_hours = 0.0
    while pending and exposure_hours < bank_hours:
        exposure_hours += estimate_exposure_hours(pending.pop())
    shard_paths = (get_cache_directory() / "bank").glob("[!.]*") if exposure_hours else ()
    cached_hours = sum(path.stat().st_size for path in shard_paths) / BYTES_PER_HOUR
    return max(min(bank_hours, exposure_hours) - cached_hours, 0.0)


@dataclass(frozen=True)
class WarmCacheTask(Task):
    """Plans some days of a simulation, which synthesises their speech into the cache."""

    spec: SimulationSpec
    days: range

    def count_steps(self) -> int:
        return len(self.days)

    def _execute_task(self, on_progress: ProgressCallback) -> None:
        try:
            for interval in self.spec.get_intervals(self.days[-1] + 1):
                with closing(self.spec.environment.make_environment(interval.settings)) as env:
                    for day in filter(interval.days.__contains__, self.days):
                        if isinstance(env.unwrapped, Inspectable):
                            next(env.unwrapped.transcript(self.spec.family_seed, day), None)
                        on_progress()
        except OSError:
            raise
        except Exception:
            return  # the simulation will raise the same error and record it


def plan_cache_warmup(plan: WorkPlan, worker_count: int) -> list[WarmCacheTask]:
    """Split synthesis over the workers if they outnumber the families: paired simulations need the same shards."""
    families = {work.spec.family_seed: work for work in reversed(plan.training) if work.needs_input}
    if len(families) >= worker_count or estimate_synthesis_hours(plan) < MIN_WARMUP_HOURS:
        return []
    tasks, part_count = [], math.ceil(worker_count / len(families))
    for work in families.values():
        if bank_hours := work.spec.get_environment_settings().synthesised_hours():
            # Days that contain twice the bank's hours use most of its clips.
            stride = max(int(estimate_exposure_hours(work) / bank_hours / 2), 1)
            days = range(work.spec.first_day, work.days[-1], stride)
            boundaries = sorted({len(days) * index // part_count for index in range(part_count + 1)})
            tasks += [WarmCacheTask(work.spec, days[start:stop]) for start, stop in pairwise(boundaries)]
    return tasks
