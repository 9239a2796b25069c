"""`reconcile_manifest` on constructed snapshots, with no output directory."""

import copy

import pytest

from infantsim import InputError
from infantsim.config.loader import load_scenario
from infantsim.store.manifest import StudyManifest
from infantsim.store.reconcile import reconcile_manifest
from infantsim.store.request import build_request
from infantsim.store.snapshot import Snapshot, StoredOutputs


@pytest.fixture
def stored_study(workspace):
    """A manifest and a snapshot in which infant 0 has reached day 15 and infant 1 has no committed day."""
    empty = StudyManifest(), Snapshot(workspace.directory / "out", {})
    manifest, _ = reconcile_manifest(build_request(load_scenario(workspace.scenario_path), *empty), *empty)
    days, scores = frozenset({0, 15}), frozenset({(0, manifest.probe_keys["Strength"])})
    outputs = {
        0: StoredOutputs(15, days, days, scores),
        1: StoredOutputs(None, frozenset({0}), frozenset({0})),
    }
    return manifest, Snapshot(workspace.directory / "out", outputs)


def test_reconcile_lists_missing_training_work(workspace, stored_study):
    request = build_request(load_scenario(workspace.scenario_path, ["infants=3"]), *stored_study)
    manifest, plan = reconcile_manifest(request, *stored_study)
    key = manifest.probe_keys["Strength"]
    assert [work.missing_checkpoints for work in plan.training] == [(30,), (0, 15, 30), (0, 15, 30)]
    assert plan.training[0].missing_scores == ((15, key), (30, key))
    assert [record.directory_index for record in manifest.simulations] == [0, 1, 2]
    assert (plan.directories_to_clear, plan.evaluation) == ((1, 2), ())


def test_reconcile_limits_evaluation_to_stored_checkpoints(workspace, stored_study):
    request = build_request(load_scenario(workspace.scenario_path), *stored_study, evaluation_only=True)
    manifest, plan = reconcile_manifest(request, *stored_study)
    key = manifest.probe_keys["Strength"]
    assert [work.missing_scores for work in plan.evaluation] == [((15, key),), ((0, key),)]
    assert (plan.directories_to_clear, plan.training) == ((), ())


def test_reconcile_mutates_no_argument_and_accesses_no_file(workspace, stored_study, monkeypatch):
    overrides = ["infants=1", "sweep.environment.noise=[1, 2]", "probe.Strength.scale=2"]
    arguments = build_request(load_scenario(workspace.scenario_path, overrides), *stored_study), *stored_study
    expected = copy.deepcopy(arguments)
    with monkeypatch.context() as patch:
        for name in ("builtins.open", "io.open", "os.stat", "os.scandir", "os.listdir"):
            patch.setattr(name, None)
        manifest, _ = reconcile_manifest(*arguments)
    assert arguments == expected
    assert [(record.condition, record.directory_index) for record in manifest.simulations] == [
        ("noise=1", 0),
        ("noise=2", 1),
    ]


def test_reconcile_rejects_change_to_committed_days(workspace, stored_study):
    request = build_request(load_scenario(workspace.scenario_path, ["learner.rate=0.5"]), *stored_study)
    with pytest.raises(
        InputError, match=r"infant 0 has stored learner\.rate=0\.05, requested learner\.rate=0\.5"
    ):
        reconcile_manifest(request, *stored_study)
