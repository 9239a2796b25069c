"""Resuming and extending a stored study, and the changes that are rejected."""

import errno
import io
import json
import shutil

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import infantsim
from infantsim import InputError, LivesFailedError, api
from infantsim.execution.tasks import TrainTask
from infantsim.store.layout import Store
from infantsim.training import trainer
from infantsim.training.learner_day import LearnerDay


def pop_trained_days(workspace):
    days = [int(day) for _, day in workspace.read_events("day")]
    workspace.clear_events()
    return days


def test_rerun_of_finished_study_does_no_work(workspace):
    workspace.run_study()
    workspace.clear_events()
    before = workspace.read_files()
    workspace.run_study()
    assert not workspace.event_log_path.exists()
    assert workspace.read_files() == before


def test_extension_runs_only_missing_work_and_matches_uninterrupted_run(workspace):
    workspace.run_study("infants=1", "ages_months=[0, 0.5]")
    workspace.clear_events()
    workspace.run_study("infants=1")
    assert workspace.read_events("probe") == [["Strength", "30"]]
    assert pop_trained_days(workspace) == list(range(15, 30))
    workspace.run_study()
    assert pop_trained_days(workspace) == list(range(30))
    workspace.run_study("sweep.environment.noise=[1, 2]")
    assert pop_trained_days(workspace) == list(range(30)) * 2
    extended_overrides = ["sweep.environment.noise=[1, 2]", "probes=[toy.py:Strength, toy.py:Size]"]
    workspace.run_study(*extended_overrides)
    assert {name for name, _ in workspace.read_events("probe")} == {"Size"}
    assert pop_trained_days(workspace) == []
    workspace.run_study(*extended_overrides, out="reference")
    assert len(workspace.read_tables()) == 8
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_earlier_age_retrains_and_retains_latest_state(workspace):
    workspace.run_study("infants=1", "ages_months=[1]")
    workspace.clear_events()
    workspace.run_study("infants=1", "ages_months=[0.5, 1, 1.5]")
    assert pop_trained_days(workspace) == [*range(15), *range(30, 46)]
    assert [path.name for path in (workspace.directory / "out").glob("lives/*/state*")] == ["state46.pt"]
    workspace.run_study("infants=1", "ages_months=[0.5, 1, 1.5]", out="reference")
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_smaller_scenario_removes_no_rows(workspace):
    workspace.run_study("probes=[toy.py:Strength, toy.py:Size]")
    before = workspace.read_tables()
    workspace.run_study("infants=1", "ages_months=[0.5]")
    assert workspace.read_tables() == before


def test_change_to_untrained_days_is_accepted(workspace):
    workspace.run_study("ages_months=[0, 0.5]")
    workspace.write_scenario("[[changes]]\nfrom_months = 0.5\nenvironment = { noise = 3, ear_gain = 2 }")
    workspace.run_study()
    workspace.run_study(out="reference")
    assert workspace.read_tables() == workspace.read_tables("reference")


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(write_numbers=st.lists(st.integers(1, 12), min_size=1, max_size=3))
def test_interruption_at_any_write_changes_no_result(workspace, monkeypatch, write_numbers):
    """Each run is interrupted just before one of its atomic writes completes."""
    monkeypatch.setattr(trainer, "MIN_SAVE_INTERVAL_S", 0)
    monkeypatch.setattr(trainer, "MAX_SAVE_TIME_FRACTION", 1e9)
    overrides = ["infants=1", "ages_months=[0, 0.1, 0.2]"]
    workspace.run_study(*overrides, out="reference")
    shutil.rmtree(workspace.directory / "out", ignore_errors=True)
    for write_number in write_numbers:
        remaining_writes = iter(range(write_number - 1))

        def interrupt_fsync(descriptor, remaining_writes=remaining_writes):
            if next(remaining_writes, None) is None:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", interrupt_fsync)
            try:
                workspace.run_study(*overrides)
            except KeyboardInterrupt:
                continue
    workspace.run_study(*overrides)
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_interrupted_simulation_is_readable_and_resumes_from_last_day(workspace, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_SAVE_INTERVAL_S", 0)
    monkeypatch.setattr(trainer, "MAX_SAVE_TIME_FRACTION", 1e9)
    present_steps = LearnerDay.present_steps

    def interrupt_on_day_20(presentation, *arguments, **keywords):
        if presentation.day == 20:
            raise KeyboardInterrupt
        return present_steps(presentation, *arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LearnerDay, "present_steps", interrupt_on_day_20)
        workspace.run_study()
    results = infantsim.load_results(workspace.directory / "out")
    assert results.infants["status"].tolist() == ["unfinished"] * 2
    assert results.infants["days_lived"].tolist() == [20, 0]
    assert results.scores["age_months"].tolist() == [0, 0.5]
    for name, table in api.report(workspace.directory / "out").items():
        pd.testing.assert_frame_equal(table, results[name])
    workspace.clear_events()
    workspace.run_study()
    assert pop_trained_days(workspace) == [*range(20, 30), *range(30)]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("environment.noise=2", "stored environment.noise=1, requested environment.noise=2"),
        ("learner.rate=0.5", "stored learner.rate=0.05, requested learner.rate=0.5"),
        ("seed=2", "a different seed"),
        (
            "changes=[{from_months=0.3, environment={noise=2}}]",
            "requested environment.noise=2 from 0.3 months",
        ),
        (
            "changes=[{from_months=5, environment={yoked=true}}]",
            "environment.yoked, .* must be set from the start",
        ),
        ("environment.prenatal_days=3", "stored environment.prenatal_days=0"),
        (
            "learner.id=toy.py:IncompleteRestoreLearner",
            "stored learner.id=ToyLearner, requested learner.id=Incomplete",
        ),
    ],
)
def test_changed_settings_are_rejected_without_modifying_files(workspace, override, message):
    workspace.run_study("infants=1")
    before = workspace.read_files()
    with pytest.raises(InputError, match=message):
        workspace.run_study(override)
    assert workspace.read_files() == before


def test_fingerprint_depends_on_file_contents_not_paths(workspace):
    (workspace.directory / "input.csv").write_text("a")
    (workspace.directory / "toy_constants.py").write_text("A = 1\n")
    code = (workspace.directory / "toy.py").read_text() + "\nimport toy_constants\n"
    (workspace.directory / "toy.py").write_text(code)
    workspace.run_study("environment.recordings=input.csv")

    workspace.directory = workspace.directory.rename(workspace.directory.with_name("moved"))
    workspace.scenario_path = workspace.directory / "toy.toml"
    (workspace.directory / "toy.py").write_bytes(code.replace("\n", "\r\n").encode())
    assert len(workspace.run_study("environment.recordings=input.csv").scores) == 6
    assert len(infantsim.probe(workspace.directory / "out", ["toy.py:Strength"], workers=1).scores) == 6
    for name, message in [
        ("input.csv", "different contents of environment.recordings"),
        ("toy_constants.py", "different code for learner.id"),
        ("toy.py", "different code for learner.id"),
    ]:
        original = (workspace.directory / name).read_bytes()
        (workspace.directory / name).write_bytes(original + b"\nB = 2\n")
        with pytest.raises(InputError, match=message):
            workspace.run_study("environment.recordings=input.csv")
        (workspace.directory / name).write_bytes(original)


def test_new_conditions_reject_difference_outside_design_keys(workspace):
    workspace.run_study("sweep.environment.noise=[1]")
    with pytest.raises(InputError, match=r"stored environment\.attention=1, requested .*=0\.5"):
        workspace.run_study("sweep.environment.noise=[2]", "environment.attention=0.5")
    assert workspace.run_study("sweep.environment.noise=[2]").scores[
        "environment.noise"
    ].unique().tolist() == [
        2,
        1,
    ]


def test_simulation_that_failed_before_first_save_is_replaceable(workspace):
    with pytest.raises(LivesFailedError):
        workspace.run_study("learner.fail_at_sleep=2")
    failed_tables = workspace.read_tables()
    workspace.run_study()
    assert workspace.read_tables("out/backups/1")["scores.csv"] == failed_tables["scores.csv"]
    workspace.run_study(out="reference")
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_probe_command_trains_nothing_and_its_scores_persist(workspace):
    workspace.run_study()
    workspace.clear_events()
    infantsim.probe(workspace.directory / "out", ["toy.py:Size"], workers=1, progress=False)
    assert pop_trained_days(workspace) == []
    workspace.run_study("probes=[toy.py:Strength, toy.py:Size]", out="combined")
    assert workspace.read_tables() == workspace.read_tables("combined")
    assert list(workspace.run_study().scenario["probe"]) == ["Strength", "Size"]
    assert workspace.read_tables() == workspace.read_tables("combined")
    with pytest.raises(InputError, match="probing cannot change a simulation"):
        infantsim.probe(workspace.directory / "out", ["toy.py:Size"], overrides={"infants": 3})


def test_locked_directory_rejects_run_and_allows_report(workspace):
    workspace.run_study()
    before = workspace.read_files()
    with Store(workspace.directory / "out").lock_directory():
        with pytest.raises(InputError, match="is locked by another run"):
            workspace.run_study("infants=3")
        assert len(api.report(workspace.directory / "out").scores) == 6
    assert workspace.read_files() == before


@pytest.mark.parametrize("name", ["thesis.docx", "scores.csv", "study.json", "lives/notes.txt"])
def test_unrelated_directory_is_rejected_and_unmodified(workspace, name):
    path = workspace.directory / "out" / name
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    with pytest.raises(InputError, match=r"not a study's output directory|not written by infantsim"):
        workspace.run_study()
    assert [item for item in (workspace.directory / "out").rglob("*") if item.is_file()] == [path]
    assert path.read_text() == "{}"


def test_new_directory_may_contain_logs_and_system_files(workspace):
    (workspace.directory / "out").mkdir()
    for name in (".DS_Store", "run.log"):
        (workspace.directory / "out" / name).touch()
    assert len(workspace.run_study().scores) == 6


@pytest.mark.parametrize("removed", ["lives", "lives/0*"])
def test_tables_without_simulations_are_readable_and_never_replaced(workspace, removed):
    workspace.run_study()
    for path in list((workspace.directory / "out").glob(removed)):
        shutil.rmtree(path)
    before = workspace.read_files()
    assert len(api.report(workspace.directory / "out").scores) == 6
    with pytest.raises(InputError, match="contents of lives/ are missing"):
        workspace.run_study("seed=2")
    with pytest.raises(InputError, match="no checkpoints"):
        infantsim.probe(workspace.directory / "out", ["toy.py:Size"])
    assert workspace.read_files() == before


def test_unknown_manifest_format_is_rejected(workspace):
    workspace.run_study()
    path = workspace.directory / "out" / "study.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"infantsim_format": 99}))
    with pytest.raises(InputError, match="infantsim_format=99"):
        workspace.run_study()


@pytest.mark.parametrize("name", ["state15.pt", "day15/weights.pt"])
@pytest.mark.parametrize(
    "corrupt_bytes", [lambda data: data[:-40], lambda data: data.replace(b"sleep_count", b"sleep_xxxxx")]
)
def test_corrupt_checkpoint_is_logged_and_recreated(workspace, caplog, name, corrupt_bytes):
    workspace.run_study("ages_months=[0, 0.5]")
    path = workspace.directory / "out" / "lives" / "0001" / name
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    for out in ("out", "reference"):
        workspace.run_study("probes=[toy.py:Strength, toy.py:Size]", out=out)
    assert f"{path} is corrupt" in caplog.text
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_full_disk_stops_run_without_failing_simulations(workspace, monkeypatch):
    class FullDiskFile(io.BytesIO):
        def write(self, data):
            if self.tell() > 300:
                raise OSError(errno.ENOSPC, "No space remaining_writes on device")
            return super().write(data)

    workspace.run_study("ages_months=[0, 0.5]")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("infantsim.store.checkpoints.open_atomic_writer", lambda path: FullDiskFile())
        workspace.run_study()
    assert (
        infantsim.load_results(workspace.directory / "out").infants["status"].tolist() == ["unfinished"] * 2
    )
    workspace.clear_events()
    assert len(workspace.run_study().scores) == 6
    assert pop_trained_days(workspace) == list(range(15, 30)) * 2


def test_extension_without_stored_state_retrains_to_same_results(workspace):
    workspace.run_study("ages_months=[0, 0.5]", "infants=1")
    workspace.run_study("resources.keep_state=false", "ages_months=[0, 0.5]")
    assert not list((workspace.directory / "out").glob("lives/*/state*"))
    workspace.run_study()
    workspace.run_study(out="reference")
    assert workspace.read_tables() == workspace.read_tables("reference")


def test_input_edited_during_run_fails_later_simulations(workspace, monkeypatch):
    (workspace.directory / "input.csv").write_text("a")
    run_task = TrainTask.run

    def run_then_edit_input(task, on_progress):
        run_task(task, on_progress)
        (workspace.directory / "input.csv").write_text("b")

    monkeypatch.setattr(TrainTask, "run", run_then_edit_input)
    with pytest.raises(LivesFailedError, match="not those that the run started with") as raised:
        workspace.run_study("environment.recordings=input.csv")
    assert set(raised.value.results.scores["infant"]) == {0}
