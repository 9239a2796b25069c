"""Divides a study's simulations into cohorts for the available workers."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import joblib
import psutil

from infantsim.config.specs import Resources, SimulationSpec, StudySpec
from infantsim.execution.simulation_job import SimulationJob
from infantsim.settings import InputError

RAY_MEMORY_GB = 1.0
MAX_DEFAULT_COHORT_SIZE = 32
MAX_COHORTS_PER_GPU, CORES_PER_COHORT, DEVICE_BYTES_PER_COHORT = 4, 4, 16 * 2**30
"""One Python process cannot issue the kernels of small networks as fast as a large card executes them."""


class WorkerSlots(NamedTuple):
    """The number of tasks that can run at once, and the host resources that each of them has."""

    slot_count: int
    core_count: int
    memory_gb: float
    gpu_fraction: float


def get_available_memory_gb() -> float:
    available_bytes = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # the container's limit, if there is one
        available_bytes = min(available_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text("ascii")))
    return float(available_bytes / 2**30 - RAY_MEMORY_GB)


def get_default_worker_count(memory_gb: float) -> int:
    """Return the number of usable cores, limited by the available memory at `memory_gb` per worker."""
    return max(1, min(joblib.cpu_count(), int(get_available_memory_gb() / memory_gb)))


def select_local_worker_count(study: StudySpec, *, is_training: bool) -> int:
    """Return one worker per core, or fewer if each trains a cohort that fills its share of a GPU."""
    resources = study.resources
    worker_count = get_default_worker_count(resources.memory_gb * (resources.cohort_size or 1))
    if study.device == "cpu" or resources.cohort_size or not is_training:
        return worker_count
    if not all(map(_is_rendered_on_device, study.simulations)):
        return worker_count
    cohorts_per_gpu = int(1 / resources.gpus) if resources.gpus else _select_cohorts_per_gpu(study)
    return min(worker_count, _count_local_gpus() * cohorts_per_gpu)


def _select_cohorts_per_gpu(study: StudySpec) -> int:
    import torch

    if any(getattr(spec.get_learner_settings(), "size", None) == "published" for spec in study.simulations):
        return 1
    core_limit = joblib.cpu_count() // _count_local_gpus() // CORES_PER_COHORT
    memory_limit = torch.cuda.get_device_properties(0).total_memory // DEVICE_BYTES_PER_COHORT
    return max(min(MAX_COHORTS_PER_GPU, core_limit, int(memory_limit)), 1)


def _count_local_gpus() -> int:
    import torch

    return max(torch.cuda.device_count(), 1)


def _is_rendered_on_device(spec: SimulationSpec) -> bool:
    """Only built-in networks without a gaze take blocks. Other learners take single steps, on a core each."""
    settings = spec.get_learner_settings()
    is_network = not spec.learner.module and hasattr(settings, "precision")
    return is_network and getattr(settings, "gaze", "world") == "world"


def make_local_slots(study: StudySpec, worker_count: int) -> WorkerSlots:
    """Divide this machine's cores, memory and GPUs evenly."""
    gpu_fraction = 0.0
    if study.device != "cpu":
        even_fraction = math.floor(1000 / math.ceil(worker_count / _count_local_gpus())) / 1000
        gpu_fraction = study.resources.gpus or even_fraction
    core_count = max(joblib.cpu_count() // worker_count, 1)
    return WorkerSlots(worker_count, core_count, get_available_memory_gb() / worker_count, gpu_fraction)


def fit_cluster_slots(
    nodes: Mapping[str, Mapping[str, float]], resources: Resources, device: str
) -> tuple[list[str], WorkerSlots]:
    """Return the ids of the usable `nodes`, given as Ray's resources by id, and what each task reserves on them.

    By default a task with a GPU gets that GPU's share of the cores and memory, on the node where it is smallest.
    """
    gpu_fraction = 0.0 if device == "cpu" else resources.gpus or 1.0
    memory_bytes = resources.memory_gb * (resources.cohort_size or 1) * 2**30
    required = {"CPU": resources.cpus or 1, "GPU": gpu_fraction, "memory": int(memory_bytes)}

    def count_slots(node: Mapping[str, float]) -> int:
        counts = [node.get(name, 0) // required[name] for name in ("CPU", "memory")]
        return int(min(*counts, node.get("GPU", 0) * int(1 / gpu_fraction) if gpu_fraction else math.inf))

    if not (counts := {node_id: count for node_id, node in nodes.items() if (count := count_slots(node))}):
        raise InputError(
            f"No node of the cluster provides cpus={required['CPU']}, gpus={gpu_fraction:g} and "
            f"{memory_bytes / 2**30:g} GB (memory_gb times cohort_size). Lower them in [resources], or add such a node."
        )
    core_count, node_memory_bytes = (
        min(nodes[node_id][name] // count for node_id, count in counts.items()) for name in ("CPU", "memory")
    )
    if resources.cpus or not gpu_fraction:
        core_count = required["CPU"]
    if gpu_fraction and not resources.cohort_size:
        memory_bytes = min(node_memory_bytes, memory_bytes * MAX_DEFAULT_COHORT_SIZE)
    return list(counts), WorkerSlots(
        sum(counts.values()), int(core_count), memory_bytes / 2**30, gpu_fraction
    )


def group_jobs(jobs: Sequence[SimulationJob], study: StudySpec, slot_count: int) -> list[list[SimulationJob]]:
    """Return the cohorts. Equal learners are adjacent to batch their updates, and then families to share input."""
    size = study.resources.cohort_size or (1 if study.device == "cpu" else None)
    if size == 1 or not jobs:
        return [[job] for job in jobs]
    if size is None:
        count = min(slot_count * math.ceil(len(jobs) / (slot_count * MAX_DEFAULT_COHORT_SIZE)), len(jobs))
    else:
        count = math.ceil(len(jobs) / size)
    ordered = sorted(jobs, key=lambda job: (get_learner_key(job.context.spec), job.context.spec.infant))
    boundaries = [len(jobs) * index // count for index in range(count + 1)]
    return [ordered[start:stop] for start, stop in pairwise(boundaries)]


def get_learner_key(spec: SimulationSpec) -> str:
    return repr((spec.learner.name, spec.learner.module, spec.learner_table))
