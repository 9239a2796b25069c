"""`precision = "auto"` is resolved once per study, also for a user's `NetworkLearner`."""

import json
import shutil

import pytest

import infantsim
from infantsim import InputError
from infantsim.learners.settings import NetworkSettings

NETWORK_SOURCE = """
import torch
from infantsim.learners.base import NetworkLearner
from infantsim.learners.settings import NetworkSettings


class Linear(NetworkLearner):
    settings_type = NetworkSettings

    def make_network(self, observation_space):
        return torch.nn.Linear(40, 2)

    def make_optimisers(self):
        return {"loss": torch.optim.SGD(self.network.parameters())}

    def hear(self, observation):
        self.update("loss", self.network(torch.from_numpy(observation["log_mel"])).square().mean(), 0.01)

    def represent(self, clips):
        return {"output": [self.settled(torch.from_numpy(clip["log_mel"])).numpy() for clip in clips]}
"""
OVERRIDES = ["learner.id=network.py:Linear", "probes=[toy.py:Size]", "infants=1", "ages_months=[0.03]"]


@pytest.fixture
def run_on_cpu(workspace, monkeypatch):
    (workspace.directory / "network.py").write_text(NETWORK_SOURCE)

    def run_study(native_precision, *overrides):
        monkeypatch.setitem(NetworkSettings.auto_resolvers, "precision", lambda device: native_precision)
        return workspace.run_study(*OVERRIDES, *overrides)

    return run_study


def get_bfloat16_fractions(results):
    return (results.exposure["bfloat16_updates"] / results.exposure["updates"]).tolist()


def convert_to_0_2_0(workspace):
    """0.2.0 stored "auto" itself in the fingerprints."""
    path = workspace.directory / "out" / "study.json"
    manifest = json.loads(path.read_bytes())
    del manifest["scenario"]["sources"], manifest["scenario"]["automatic_values"]
    path.write_text(json.dumps(manifest).replace('"bfloat16"', '"auto"').replace('"float32"', '"auto"'))


@pytest.mark.parametrize("is_released", [False, True], ids=["current", "0.2.0"])
@pytest.mark.parametrize(("first", "second"), [("bfloat16", "float32"), ("float32", "bfloat16")])
def test_study_keeps_precision_on_another_cpu(workspace, run_on_cpu, caplog, first, second, is_released):
    run_on_cpu(first)
    if is_released:
        convert_to_0_2_0(workspace)
    extension = "infants=2", "ages_months=[0.03, 0.07]", "sweep.environment.noise=[1, 2]"
    results = run_on_cpu(second, *extension)
    assert get_bfloat16_fractions(results) == [float(first == "bfloat16")] * 8
    assert {*results.infants["learner.precision"], results.scenario["learner"]["precision"]} == {first}
    assert f'"auto" is {first} throughout this study' in caplog.text
    assert len(run_on_cpu(second, *extension, f"learner.precision={first}").infants) == 4
    with pytest.raises(InputError, match=f"stored learner.precision={first}, requested"):
        run_on_cpu(second, *extension, f"learner.precision={second}")


def test_0_2_0_precision_is_read_from_resume_state_without_checkpoint(workspace, run_on_cpu):
    run_on_cpu("bfloat16")
    convert_to_0_2_0(workspace)
    shutil.rmtree(workspace.directory / "out" / "lives" / "0000" / "day1")
    for path in (workspace.directory / "out").glob("*.csv"):
        path.unlink()
    assert get_bfloat16_fractions(run_on_cpu("float32", "ages_months=[0.07]")) == [1]


def test_0_2_0_study_with_mixed_precisions_is_probed_but_not_extended(workspace, run_on_cpu):
    run_on_cpu("float32", "infants=2")
    convert_to_0_2_0(workspace)
    path = workspace.directory / "out" / "lives" / "0001" / "day1" / "exposure.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"bfloat16_updates": 4}))
    with pytest.raises(InputError, match="was both bfloat16 and float32"):
        run_on_cpu("float32", "infants=3")
    overrides = {"probe.again.id": "toy.py:Size", "probe.again.scale": 2.0}
    results = infantsim.probe(workspace.directory / "out", ["again"], overrides=overrides, workers=1)
    assert results.scores["probe"].value_counts().to_dict() == {"Size": 2, "again": 2}
