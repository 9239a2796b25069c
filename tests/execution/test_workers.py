"""Worker counts, the division of a study into cohorts, and a worker's check of shared storage."""

from types import SimpleNamespace

import pytest

import infantsim
from infantsim import InputError
from infantsim.config.loader import load_scenario
from infantsim.config.specs import Resources
from infantsim.execution import cohort_layout
from infantsim.execution.cohort_layout import fit_cluster_slots, get_default_worker_count, group_jobs
from infantsim.execution.ray_executor import run_worker_task
from infantsim.execution.tasks import TrainTask


@pytest.mark.parametrize(
    ("core_count", "available_gb", "expected"), [(8, 1.95, 8), (8, 1.35, 3), (8, 1, 1), (1, 1.95, 1)]
)
def test_default_worker_count_is_limited_by_cores_and_memory(monkeypatch, core_count, available_gb, expected):
    # The amounts are small so that the memory limit of a container does not apply.
    monkeypatch.setattr("joblib.cpu_count", lambda: core_count)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=available_gb * 2**30))
    assert get_default_worker_count(memory_gb=0.1) == expected


def test_worker_rejects_task_without_access_to_output_directory(tmp_path):
    scratch_directory = tmp_path / "out" / "lives" / ".scratch"
    with pytest.raises(InputError, match="Put --out on storage that every node has"):
        run_worker_task(None, scratch_directory / "steps", scratch_directory / "marker", tmp_path, {})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("overrides", "slot_count", "expected_sizes"),
    [
        ([], 2, [1] * 70),
        (["resources.cohort_size=20"], 2, [17, 18, 17, 18]),
        (["device=cuda"], 1, [23, 23, 24]),
        (["device=cuda"], 4, [17, 18, 17, 18]),
        (["device=cuda"], 100, [1] * 70),
    ],
)
def test_cohorts_are_balanced_and_fill_every_slot(workspace, overrides, slot_count, expected_sizes):
    study = load_scenario(
        workspace.scenario_path, ["infants=35", "sweep.environment.noise=[1, 2]", *overrides]
    )
    jobs = [SimpleNamespace(context=SimpleNamespace(spec=spec)) for spec in study.simulations]
    cohorts = group_jobs(jobs, study, slot_count)
    assert list(map(len, cohorts)) == expected_sizes
    assert sorted(id(job) for cohort in cohorts for job in cohort) == sorted(map(id, jobs))
    if expected_sizes[0] > 1:
        assert [job.context.spec.infant for job in cohorts[0][:4]] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("resources", "device", "expected_nodes", "expected_slots"),
    [
        ({}, "cpu", ["head", "small", "large"], (84, 1, 2, 0)),
        ({"cohort_size": 8}, "cpu", ["small", "large"], (34, 1, 16, 0)),
        ({}, "cuda", ["small", "large"], (6, 8, 16, 1)),
        ({"gpus": 0.5, "cpus": 2, "cohort_size": 2}, "cuda", ["small", "large"], (12, 2, 4, 0.5)),
        ({"cpus": 32}, "cuda", ["large"], (2, 32, 64, 1)),
    ],
)
def test_cluster_slots_follow_node_resources(resources, device, expected_nodes, expected_slots):
    nodes = {
        "head": {"CPU": 4, "memory": 8 * 2**30},
        "small": {"CPU": 16, "GPU": 2, "memory": 32 * 2**30},
        "large": {"CPU": 64, "GPU": 4, "memory": 512 * 2**30},
    }
    assert fit_cluster_slots(nodes, Resources(**resources), device) == (expected_nodes, expected_slots)
    with pytest.raises(InputError, match="No node of the cluster provides cpus=65"):
        fit_cluster_slots(nodes, Resources(**resources | {"cpus": 65}), device)


@pytest.mark.parametrize(
    ("overrides", "device_gb", "expected_slots"),
    [
        ([], 80, (4, 4, 0.5)),
        ([], 12, (2, 8, 1)),
        (["learner={id='cpc', size='published'}"], 80, (2, 8, 1)),
        (["resources.gpus=0.25"], 80, (8, 2, 0.25)),
        (["learner.gaze=curious"], 80, (16, 1, 0.125)),
        (["resources.cohort_size=2"], 80, (16, 1, 0.125)),
    ],
)
def test_local_workers_share_gpus_and_cores(monkeypatch, overrides, device_gb, expected_slots):
    properties = SimpleNamespace(total_memory=device_gb * 2**30)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda index: properties)
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(cohort_layout, "get_available_memory_gb", lambda: 128)
    study = load_scenario("typical", ["device=cuda", "infants=1", "probes=[]", *overrides])
    worker_count = cohort_layout.select_local_worker_count(study, is_training=True)
    slots = cohort_layout.make_local_slots(study, worker_count)
    assert (slots.slot_count, slots.core_count, slots.gpu_fraction) == expected_slots


def test_crashed_cohort_is_split_down_to_single_simulations():
    first, second = TrainTask(["a", "b", "c"], Resources(), None).split_work()
    assert (first.jobs, second.jobs) == (["a"], ["b", "c"])
    assert not first.split_work()


@pytest.mark.parametrize(
    ("overrides", "is_small"),
    [
        ([], True),
        (["ages_months=[0, 0.033]"], True),
        (["ages_months=[0, 0.033, 0.066]"], False),
        (["infants=5", "probes=[]"], False),
        (["environment.sample=0.1", "environment.naming_scale=1"], False),
        (["regime.epochs=10"], False),
        (["learner={id='cpc', size='published'}", "probes=[]"], False),
    ],
)
def test_only_small_run_avoids_ray_by_default(tmp_path, monkeypatch, overrides, is_small):
    def reject_ray(request):
        raise RuntimeError(f"Ray with {request.workers} workers")

    def reject_stage(title, tasks, supervisor, progress):
        raise RuntimeError("one process")

    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setattr(cohort_layout, "get_available_memory_gb", lambda: 16)
    monkeypatch.setattr("infantsim.execution.runner.RaySupervisor", reject_ray)
    monkeypatch.setattr("infantsim.execution.runner._run_stage", reject_stage)
    overrides = ["infants=1", "ages_months=[0.033]", "probes=[word_recognition]", *overrides]
    with pytest.raises(RuntimeError, match="one process" if is_small else "Ray with 2 workers"):
        infantsim.run("quickstart", tmp_path / "out", overrides=overrides)
