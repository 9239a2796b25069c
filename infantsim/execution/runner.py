"""Turns a work plan into stages of tasks, and runs them in this process or on Ray with a progress bar."""

import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import accumulate
from pathlib import Path

from tqdm import tqdm

from infantsim.execution.cache_warmup import plan_cache_warmup
from infantsim.execution.cohort_layout import (
    WorkerSlots,
    group_jobs,
    make_local_slots,
    select_local_worker_count,
)
from infantsim.execution.disk_check import DiskCheckTask
from infantsim.execution.ray_executor import ClusterRequest
from infantsim.execution.ray_supervisor import RaySupervisor
from infantsim.execution.run_size import is_small_run
from infantsim.execution.simulation_job import SimulationJob
from infantsim.execution.tasks import EvaluateTask, PrepareStimuliTask, Task, TrainTask
from infantsim.formatting import format_count
from infantsim.store.layout import Store
from infantsim.store.work import WorkPlan
from infantsim.training.context import SimulationContext
from infantsim.training.shared_prefix import find_shared_prefixes

BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"


def run_plan(
    plan: WorkPlan,
    store: Store,
    *,
    workers: int | None,
    ray_address: str | None,
    progress: bool,
    on_ray_start: Callable[[], object],
) -> None:
    """Produce the missing outputs. The disk check and the stimuli come first, so that they fail before training.

    `on_ray_start` is called while a local cluster starts, which leaves a core idle for seconds.
    """
    if not (jobs := _prepare_jobs(plan, store)):
        return
    study, scratch = plan.study, store.scratch_directory
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)

        def start_ray(worker_count: int | None, gpu_fraction: float = 0.0) -> RaySupervisor:
            paths = _find_input_paths([job.context for job in jobs])
            request = ClusterRequest(
                ray_address, worker_count, study.device, study.resources, scratch, paths, gpu_fraction
            )
            return stack.enter_context(closing(RaySupervisor(request)))

        supervisor = None
        if ray_address is not None:
            slots = (supervisor := start_ray(workers)).query_slots()
            slots = slots._replace(slot_count=min(slots.slot_count, workers or slots.slot_count))
            warmup_tasks = plan_cache_warmup(plan, slots.slot_count)
        else:
            if workers is None and is_small_run(plan):
                workers = 1
            workers = workers or select_local_worker_count(study, is_training=bool(plan.training))
            warmup_tasks = plan_cache_warmup(plan, workers)
            task_count = len(group_jobs(jobs, study, workers) if plan.training else jobs)
            slots = make_local_slots(study, min(workers, max(task_count, len(warmup_tasks))))
            if slots.slot_count > 1:
                supervisor = start_ray(slots.slot_count, slots.gpu_fraction)
                on_ray_start()
        stages: dict[str, Sequence[Task]] = {
            "Preparing": [DiskCheckTask(plan, store), *_plan_stimuli(plan)],
            "Speech": warmup_tasks,
            **_plan_simulation_stages(plan, jobs, slots),
        }
        for title, tasks in stages.items():
            if tasks:
                _run_stage(title, tasks, supervisor, progress)


def _plan_simulation_stages(
    plan: WorkPlan, jobs: Sequence[SimulationJob], slots: WorkerSlots
) -> dict[str, Sequence[Task]]:
    """Return the tasks by stage title. A matched simulation needs the checkpoints of its reference."""
    stages: dict[str, Sequence[Task]] = {}
    for noun, is_matched in (("simulation", False), ("matched simulation", True)):
        selected = [job for job in jobs if (job.context.reference_directory is not None) == is_matched]
        title, study = format_count(len(selected), noun), plan.study
        if plan.training:
            cohorts = group_jobs(selected, study, slots.slot_count)
            stages[title] = [TrainTask(cohort, study.resources, slots) for cohort in cohorts]
        else:
            stages[title] = list(map(EvaluateTask, selected))
    return stages


def _prepare_jobs(plan: WorkPlan, store: Store) -> list[SimulationJob]:
    """Return a job per incomplete simulation. Clear the failures that will be retried, and unused states."""
    study, all_work = plan.study, plan.training + plan.evaluation
    directories = {
        (work.spec.condition, work.spec.infant): store.get_simulation_directory(work.record.directory_index)
        for work in all_work
    }
    all_prefixes = find_shared_prefixes([work.spec for work in all_work], study.last_day)
    jobs = []
    for work, shared_prefixes in zip(all_work, all_prefixes, strict=True):
        spec, reference = work.spec, work.spec.reference_condition
        context = SimulationContext(
            spec=spec,
            store=store,
            directory=directories[spec.condition, spec.infant],
            days=work.days,
            probes=plan.probes,
            device=study.device,
            outdated=work.outdated,
            shared_prefixes=shared_prefixes,
            reference_directory=directories[reference, spec.infant] if reference else None,
        )
        if plan.training or all(map(context.directory.has_checkpoint, work.days)):
            context.directory.failure_path.unlink(missing_ok=True)
        job = SimulationJob(context, is_training=bool(plan.training))
        if not work.is_complete:
            jobs.append(job)
        elif plan.training:
            job.remove_unused_states(keep_state=bool(study.resources.keep_state))
    return jobs


def _plan_stimuli(plan: WorkPlan) -> list[PrepareStimuliTask]:
    tasks = {}
    for work in plan.training + plan.evaluation:
        for key in dict.fromkeys(key for _, key in work.missing_scores):
            info = work.spec.get_environment_info()
            tasks[key, info] = PrepareStimuliTask(plan.probes[key], info)
    return list(tasks.values())


def _find_input_paths(contexts: Sequence[SimulationContext]) -> tuple[Path, ...]:
    """Return the user's files and directories that the settings refer to."""
    tables = [probe.get_settings() for probe in contexts[0].probes.values()]
    variants = {repr((context.spec.condition, context.spec.design_values)): context for context in contexts}
    for context in variants.values():
        tables += [context.spec.get_learner_settings(), context.spec.initialization]
        tables += [interval.settings for interval in context.spec.get_intervals(context.days[-1])]
    return tuple({value: None for table in tables for _, value in table if isinstance(value, Path)})


def _run_stage(title: str, tasks: Sequence[Task], supervisor: RaySupervisor | None, progress: bool) -> None:
    step_counts = [task.count_steps() for task in tasks]
    total, interval_s = sum(step_counts), 0.5 if sys.stderr.isatty() else 5
    make_bar = partial(tqdm, bar_format=BAR_FORMAT, smoothing=0, miniters=1, mininterval=interval_s)
    with make_bar(desc=title, total=total, disable=not progress) as bar:

        def advance_bar(step_count: int = 1) -> None:
            bar.update(min(step_count, total - bar.n))  # rebuilding a corrupt checkpoint adds steps

        if supervisor is None:
            for task, completed_steps in zip(tasks, accumulate(step_counts), strict=True):
                task.run(advance_bar)
                advance_bar(max(completed_steps - int(bar.n), 0))  # epochs may stop early
        else:
            supervisor.run_tasks(tasks, advance_bar)
        advance_bar(total)
