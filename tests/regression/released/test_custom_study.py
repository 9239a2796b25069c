"""A study of custom components stored by 0.2.0 resumes and extends to the values that 0.2.0 computed."""

import tarfile
from pathlib import Path

import pandas as pd

import infantsim
from infantsim.learners.settings import NetworkSettings


def test_custom_study_extends_to_recorded_values_in_its_stored_precision(tmp_path, monkeypatch):
    """The archive has `precision = "auto"`, and was trained on a CPU without bfloat16."""
    monkeypatch.setattr("infantsim.api.write_report", lambda *arguments: None)
    monkeypatch.setitem(NetworkSettings.auto_resolvers, "precision", lambda device: "bfloat16")
    with tarfile.open(Path(__file__).parent / "custom" / "0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    stored_checkpoints = {path: path.read_bytes() for path in tmp_path.glob("study/lives/*/day*/*")}
    options = {"overrides": ["ages_months=[0, 0.1, 0.2]", "infants=2"], "workers": 1, "progress": False}

    results = infantsim.run(tmp_path / "study.toml", tmp_path / "study", **options)

    assert {path: path.read_bytes() for path in stored_checkpoints} == stored_checkpoints
    assert results.infants["learner.precision"].tolist() == ["float32"] * 2
    expected = infantsim.load_results(tmp_path / "extended")
    assert len(expected.scores) == 18
    for name in ("scores", "baselines", "exposure"):
        pd.testing.assert_frame_equal(results[name][expected[name].columns], expected[name], atol=1e-4)
