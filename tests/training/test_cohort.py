"""Simulations that train together receive what they would alone, and fail, resume and shrink independently."""

import psutil
import pytest
import torch

import infantsim
from infantsim import LivesFailedError
from infantsim.config.loader import load_scenario
from infantsim.environments.home.env import HomeEnv
from infantsim.training.data_loader import DayLoader
from infantsim.training.evaluator import Evaluator

DEFERRED = ["infants=4", "learner.id=toy_cohort.py:DeferredLearner"]
MIXED_REGIMES = """
[conditions.usual]
environment.responsiveness = 1
[conditions.yoked]
environment = { responsiveness = 1, yoked = true }
[conditions.prenatal]
environment.prenatal_days = 2
[conditions.epochs]
environment.responsiveness = 1
regime = { epochs = 4, patience = 1, held_out = 0.3, from_months = 0.1 }
[conditions.corpus]
regime = { epochs = 2, naming_utterances = 14 }
[conditions.matched]
environment.attention = 0.5
regime.match_updates = "usual"
[[conditions.late.changes]]
from_months = 0.1
environment.noise = 3
"""
HOME_SCENARIO = """
infants = 1
ages_months = [0.07, 0.13]
probes = ["toy.py:Size"]
environment = { objects = 3, sample = 0.005, naming_scale = 30, bank_hours = 0.5, rt60_s = 0, responsiveness = 1 }
learner.id = "toy_cohort.py:BlockChecksumLearner"
[conditions.blocks]
[conditions.steps]
learner.id = "toy_cohort.py:StepChecksumLearner"
[conditions.twin]
learner.label = "twin"
[conditions.noisy]
environment.snr_db = 0
[conditions.gaze]
learner = { id = "toy_cohort.py:StepChecksumLearner", first_gaze_step = 25 }
[conditions.corpus]
regime.naming_utterances = 9
"""


def read_cohort_sizes(workspace):
    return [int(size) for size, *_ in workspace.read_events("cohort")]


def test_cohort_of_mixed_regimes_equals_simulations_alone(workspace):
    workspace.write_scenario(MIXED_REGIMES)
    overrides = ["infants=1", "learner.id=toy.py:LoggingLearner", "ages_months=[0, 0.2, 0.3]"]
    workspace.run_study(*overrides, out="reference")
    expected_days = workspace.read_events("heard")
    workspace.clear_events()
    workspace.run_study(*overrides, "resources.cohort_size=6")
    assert workspace.read_events("heard") != expected_days
    assert sorted(workspace.read_events("heard")) == sorted(expected_days)
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_home_cohort_hears_what_its_members_hear_alone(workspace, monkeypatch):
    workspace.scenario_path.write_text(HOME_SCENARIO)
    render_blocks, plan_day, calls = HomeEnv.render_blocks, HomeEnv.plan_day, []
    monkeypatch.setattr(
        HomeEnv, "render_blocks", lambda *args: calls.append("render") or render_blocks(*args)
    )
    monkeypatch.setattr(HomeEnv, "plan_day", lambda *args: calls.append("plan") or plan_day(*args))

    def run_study(*overrides, out):
        calls.clear()
        return workspace.run_study(*overrides, out=out), calls.count("plan"), calls.count("render")

    with monkeypatch.context() as patch:
        patch.setattr(DayLoader, "prefers_blocks", lambda *arguments: False)
        run_study(out="single_steps")
    results, _, render_count = run_study(out="alone")
    final_rows = results.exposure.groupby("condition").last()
    assert final_rows["checksum"]["blocks"] == final_rows["checksum"]["steps"]
    assert final_rows["checksum"].nunique() == 4
    assert final_rows["looks"]["gaze"] == final_rows["steps"]["gaze"] - 25 > 0
    assert 9 <= final_rows["naming_utterances"]["corpus"] < final_rows["naming_utterances"]["blocks"]
    assert run_study("resources.cohort_size=6", out="cohort")[2] <= render_count - 4

    initial_children = psutil.Process().children()
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.delattr(Evaluator, "evaluate_checkpoint")  # only a subprocess can now run a probe
    assert run_study("resources={cohort_size=6, render_ahead=true, memory_gb=0.01}", out="helpers")[1] == 0
    assert psutil.Process().children() == initial_children
    for out in ("single_steps", "cohort", "helpers"):
        assert workspace.read_tables(out) == workspace.read_tables("alone")


def test_diverging_member_fails_alone(workspace):
    seed = load_scenario(workspace.scenario_path, DEFERRED).simulations[1].learner_seed
    expected = workspace.run_study(*DEFERRED, out="reference").scores
    workspace.clear_events()
    with pytest.raises(
        LivesFailedError, match=r"1 of 4 .* Infant 1 .*on day 20: FloatingPointError"
    ) as raised:
        workspace.run_study(*DEFERRED, "resources.cohort_size=4", f"learner.diverging_seed={seed}")
    assert read_cohort_sizes(workspace) == [4, 3]
    expected_values = expected.query("infant != 1 or age_months < 1")["value"].tolist()
    assert raised.value.results.scores["value"].tolist() == expected_values


def test_out_of_memory_halves_cohort_and_changes_no_result(workspace, monkeypatch, caplog):
    workspace.run_study(*DEFERRED, out="reference")
    workspace.clear_events()
    monkeypatch.setenv("TOY_MAX_MEMBERS", "1")
    workspace.run_study(*DEFERRED, "resources.cohort_size=4")
    assert read_cohort_sizes(workspace) == [4, 2, 1, 1, 1, 1]
    assert caplog.messages[0] == "A cohort of 4 simulations ran out of memory. They resume in cohorts of 2."
    assert [day for _, day in workspace.read_events("day")].count("0") == 4
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_simulation_that_does_not_fit_alone_is_recorded_as_failed(workspace, monkeypatch):
    monkeypatch.setenv("TOY_MAX_MEMBERS", "0")
    with pytest.raises(LivesFailedError, match=r"4 of 4 .*on day 20: OutOfMemoryError"):
        workspace.run_study(*DEFERRED, "resources.cohort_size=4")


def test_cohort_resumes_with_other_members_at_other_ages(workspace):
    workspace.run_study(*DEFERRED, out="reference")
    workspace.run_study(*DEFERRED, "infants=2", "ages_months=[0, 0.5]", "resources.cohort_size=2")
    workspace.clear_events()
    workspace.run_study(*DEFERRED, "resources.cohort_size=4")
    assert read_cohort_sizes(workspace) == [4, 2]
    assert workspace.read_tables() == workspace.read_tables("reference")


@pytest.mark.parametrize(("free_gb", "expected_sizes"), [(80, [4]), (3.6, [2, 2]), (1, [1] * 4)])
def test_default_cohort_size_follows_free_device_memory(workspace, monkeypatch, free_gb, expected_sizes):
    generator = torch.Generator()
    replacements = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "mem_get_info": lambda: (free_gb * 2**30, 80 * 2**30),
        "manual_seed": generator.manual_seed,
        "get_rng_state": generator.get_state,
        "set_rng_state": generator.set_state,
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    resources = "resources={render_ahead=false, memory_gb=0.01}"
    workspace.run_study(*DEFERRED, "ages_months=[0.1]", "device=cuda", resources)
    assert read_cohort_sizes(workspace) == expected_sizes


@pytest.mark.cuda
def test_cuda_cohort_has_exposure_of_cpu_and_resumes_on_cpu(tmp_path):
    overrides = {"infants": 2, "environment.objects": 12, "environment.bank_hours": 0.5}
    overrides |= {"probes": ["word_recognition"], "probe.word_recognition.talkers": 2}

    def run_study(out, ages_months, device):
        values = overrides | {"ages_months": ages_months}
        return infantsim.run("quickstart", tmp_path / out, overrides=values, workers=1, device=device)

    expected = run_study("cpu", [0.2, 0.3], "cpu")
    run_study("cuda", [0.2], "cuda")
    actual = run_study("cuda", [0.2, 0.3], "cpu")
    columns = ["speech_hours", "namings", "true_pairings"]
    assert actual.exposure[columns].equals(expected.exposure[columns])
    assert len(actual.scores) == len(expected.scores)
