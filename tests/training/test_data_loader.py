"""Prefetching in a subprocess gives the same steps as rendering on demand."""

import numpy as np
import psutil
import pytest

from infantsim.config.loader import load_scenario
from infantsim.io.subprocess_channel import SubprocessChannel
from infantsim.training.block_source import BlockSource
from infantsim.training.data_loader import DayLoader, serve_days

HOME_SCENARIO = (
    "environment = { objects = 3, sample = 0.005, naming_scale = 30, bank_hours = 0.5, rt60_s = 0 }"
)


def test_prefetched_home_blocks_equal_rendered_blocks(tmp_path):
    (tmp_path / "home.toml").write_text(HOME_SCENARIO)
    [spec] = load_scenario(tmp_path / "home.toml", ["infants=1"]).simulations
    initial_children = psutil.Process().children()

    def collect_blocks(prefetch):
        """Read a truncated day and two full days."""
        with DayLoader(spec, 3, BlockSource(prefetch=prefetch)) as loader:
            loader.prefetch_days([2, 0, 1])
            assert len(psutil.Process().children()) == len(initial_children) + prefetch
            return [next(loader.iter_blocks(2)), *loader.iter_blocks(0), *loader.iter_blocks(1)]

    expected, actual = collect_blocks(False), collect_blocks(True)
    assert sum(len(block.observations["log_mel"]) for block in expected) > 30
    np.testing.assert_equal(actual, expected)
    assert psutil.Process().children() == initial_children


def test_prefetching_preserves_study_results(workspace):
    overrides = ["infants=1", "learner.id=toy.py:DelayedGazeLearner", "environment.responsiveness=1"]
    overrides += ["ages_months=[0.1, 0.2]", "regime={epochs=3, from_months=0.1}"]
    workspace.run_study(*overrides, out="reference")
    reset_count, expected_checksums = len(workspace.read_events("day")), workspace.read_events("heard")
    workspace.clear_events()
    workspace.run_study(*overrides, "resources.render_ahead=true")
    assert (
        len(workspace.read_events("day")) > reset_count
    )  # the day of the first gaze action is rendered twice
    assert workspace.read_events("heard") == expected_checksums
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_prefetching_propagates_environment_error(workspace):
    spec = load_scenario(workspace.scenario_path, ["environment.objects=0"]).simulations[0]
    with DayLoader(spec, 1, BlockSource(prefetch=True)) as loader:
        loader.prefetch_days([0])
        with pytest.raises(ValueError, match="high <= 0"):
            next(loader.iter_blocks(0))


def test_subprocess_exits_when_channel_closes():
    channel = SubprocessChannel(serve_days, exit_error=RuntimeError())
    channel.close()
    assert channel.process.returncode == 0


def test_channel_raises_exit_error_after_subprocess_dies():
    channel = SubprocessChannel(serve_days, exit_error=RuntimeError("subprocess died"))
    channel.process.kill()
    channel.process.wait()
    channel.send_message([0])
    with pytest.raises(RuntimeError, match="subprocess died"):
        next(channel.iter_response())
    channel.close()
