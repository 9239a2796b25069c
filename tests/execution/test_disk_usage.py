"""The disk space check, full disks, cache warm-up and corrupt cache files."""

import errno
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from infantsim import InputError
from infantsim.api import plan_run
from infantsim.cli.main import main
from infantsim.config.loader import load_scenario
from infantsim.execution import cache_warmup
from infantsim.execution.cache_warmup import BYTES_PER_HOUR, estimate_synthesis_hours, plan_cache_warmup
from infantsim.execution.disk_check import DiskCheckTask
from infantsim.io.cache import get_cached_file
from infantsim.materials.bank import Clip, get_cached_shard
from infantsim.store.layout import Store
from infantsim.store.manifest import StudyManifest
from infantsim.training.data_loader import DayLoader

HOME_SCENARIO = """
environment = { objects = 3, sample = 0.005, naming_scale = 30, bank_hours = 0.5, rt60_s = 0, snr_db = inf }
"""


def set_free_bytes(monkeypatch, free_bytes):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=free_bytes))


@pytest.fixture
def make_plan(tmp_path, monkeypatch):
    """A factory of work plans for the `home` environment, with an empty cache."""
    monkeypatch.setenv("INFANTSIM_CACHE", str(tmp_path / "cache"))
    (tmp_path / "home.toml").write_text(HOME_SCENARIO)

    def plan_study(*overrides):
        _, plan = plan_run(load_scenario(tmp_path / "home.toml", overrides), Store(tmp_path), StudyManifest())
        return plan

    return plan_study


@pytest.mark.parametrize("memory_mb", [0.1, 100])
def test_disk_check_accounts_for_state_growth(workspace, monkeypatch, memory_mb):
    overrides = ["learner.id=toy.py:GrowingStateLearner", f"learner.memory_mb={memory_mb}"]
    workspace.run_study(*overrides, out="reference")
    used_bytes = sum(path.stat().st_size for path in (workspace.directory / "reference").rglob("*.pt"))
    assert used_bytes > 200_000
    set_free_bytes(monkeypatch, used_bytes * 0.85)
    with pytest.raises(InputError, match="Checkpoints need about"):
        workspace.run_study(*overrides)
    assert not list((workspace.directory / "out").rglob("*.pt"))
    set_free_bytes(monkeypatch, used_bytes * 1.15)
    workspace.run_study(*overrides)
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_disk_check_accounts_for_uncached_speech(make_plan, tmp_path, monkeypatch):
    assert estimate_synthesis_hours(make_plan("infants=2", "ages_months=[0.1]")) == pytest.approx(
        2 * 3 * 2.9 * 0.005
    )
    plan = make_plan()
    set_free_bytes(monkeypatch, 50e6)
    with pytest.raises(InputError, match=r"speech needs about 0\.0576 GB, but .*cache has 0\.05 GB free"):
        DiskCheckTask(plan, Store(tmp_path)).run(lambda: None)
    (tmp_path / "cache" / "bank").mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache" / "bank" / "shard").write_bytes(bytes(BYTES_PER_HOUR // 100))
    assert estimate_synthesis_hours(plan) == pytest.approx(0.49)


def test_warmup_caches_all_speech_of_paired_simulations(make_plan, tmp_path, monkeypatch):
    plan = make_plan("infants=1", "ages_months=[0.1]", "sweep.learner.replay=[0, 3]")
    assert not plan_cache_warmup(plan, worker_count=2)
    monkeypatch.setattr(cache_warmup, "MIN_WARMUP_HOURS", 0.01)
    assert not plan_cache_warmup(plan, worker_count=1)
    tasks = plan_cache_warmup(plan, worker_count=2)
    assert [list(task.days) for task in tasks] == [[0], [1, 2]]
    for task in tasks:
        task.run(lambda: None)
    shard_paths = set((tmp_path / "cache" / "bank").glob("[!.]*"))
    assert shard_paths
    with DayLoader(plan.training[1].spec, 3) as loader:
        assert all(sum(len(step.utterances) for step in loader.iter_steps(day)) for day in range(3))
    assert set((tmp_path / "cache" / "bank").glob("[!.]*")) == shard_paths


def test_corrupt_cache_files_are_logged_and_rebuilt(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("INFANTSIM_CACHE", str(tmp_path))
    audio = np.float32([1, -1, 1, -1])
    shard = get_cached_shard("key", lambda: [Clip(audio)])
    paths = shard.path, get_cached_file("words", "key", lambda file: file.write(b"ball cup"))
    assert not caplog.messages
    for path in paths:
        path.write_bytes(b"w" + path.read_bytes()[1:])
    assert shard.audio(0).tolist() == pytest.approx(audio)
    assert get_cached_file("words", "key", lambda file: file.write(b"ball cup")).read_bytes() == b"ball cup"
    assert caplog.messages == [f"{path} is corrupt and will be rebuilt." for path in paths]


@pytest.mark.parametrize("successful_writes", [0, 8, 17, 24])
def test_full_disk_is_reported_and_run_resumes(workspace, monkeypatch, successful_writes):
    """The disk fills before the first file, during training, or while the tables are written."""
    write_indices, output_directory = count(), workspace.directory / "out"

    def fail_when_full(descriptor):
        if next(write_indices) >= successful_writes:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail_when_full)
        arguments = ["run", str(workspace.scenario_path), "--out", str(output_directory), "--workers", "1"]
        result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1
    assert f"The disk is full, so {output_directory}" in result.stderr
    assert "run the same command to resume" in result.stderr
    workspace.run_study()
    workspace.run_study(out="reference")
    assert workspace.read_tables() == workspace.read_tables("reference")
