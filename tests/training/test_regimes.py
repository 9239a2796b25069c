"""Epochs, early stopping, fixed corpora and update matching."""

import tracemalloc
from itertools import count

import numpy as np
import pandas as pd
import pytest

from infantsim import InputError, LivesFailedError
from infantsim.config.loader import load_scenario
from infantsim.execution.tasks import TrainTask
from infantsim.training import trainer
from infantsim.training.learner_day import LearnerDay

LOGGING_INFANT = ["infants=1", "learner.id=toy.py:LoggingLearner"]
MATCHED_CONDITIONS = """
[conditions.usual]
[conditions.less]
environment.attention = 0.3
[conditions.matched]
environment.attention = 0.3
regime.match_updates = "usual"
"""


def pop_trained_days(workspace):
    """Return and clear the logged training days, as pairs of day and step checksums."""
    days = [(int(day), tuple(checksums)) for day, *checksums in workspace.read_events("heard")]
    workspace.clear_events()
    return days


def get_final_exposure(results, *columns):
    return results.exposure.iloc[-1][list(columns)].tolist()


def test_epochs_repeat_identical_days_without_adding_exposure(workspace):
    # With a responsive caregiver, a repeat would differ if it followed the learner's current gaze.
    overrides = [*LOGGING_INFANT, "ages_months=[0.5]", "environment.responsiveness=1"]
    single_pass = workspace.run_study(*overrides, out="single_pass")
    expected_days = pop_trained_days(workspace)
    results = workspace.run_study(*overrides, "regime.epochs=3", "regime.stop_by=none")
    days = pop_trained_days(workspace)
    first_epoch, second_epoch, third_epoch = days[:15], days[15:30], days[30:]
    assert first_epoch == sorted(second_epoch) == sorted(third_epoch) == expected_days
    assert first_epoch != second_epoch != third_epoch
    columns = ["speech_hours", "distinct_speech_hours", "namings", "true_pairings", "looks", "days"]
    assert get_final_exposure(results, *columns) == get_final_exposure(single_pass, *columns)
    assert get_final_exposure(results, "epochs", "kept_epoch", "stopped_by", "updates") == [3, 3, "none", 180]
    assert get_final_exposure(results, "speech_hours", "repeated_hours") == pytest.approx([1.5, 3])
    assert "for 3 epochs over all" in " ".join(results.notes["default"])


def test_early_stopping_restores_best_epoch_and_excludes_held_out_days(workspace):
    overrides = ["infants=1", "learner.id=toy.py:OverfittingLearner", "ages_months=[0.5]"]
    overrides += ["regime.stop_by=surprise", "regime.held_out=0.2", "regime.patience=2"]
    results = workspace.run_study(*overrides, "regime.epochs=50")
    assert get_final_exposure(results, "epochs", "kept_epoch", "stopped_by", "updates") == [
        5,
        3,
        "surprise",
        36,
    ]
    assert get_final_exposure(results, "held_out_scores", "held_out_score") == ["24;12;0;12;24", 0]
    assert get_final_exposure(results, "held_out_reused_share") == [1]
    assert get_final_exposure(results, "speech_hours", "repeated_hours") == pytest.approx([1.2, 2.4])
    rendered_days = np.reshape([int(day) for _, day in workspace.read_events("day")], (5, 15))
    assert rendered_days[:, 12:].tolist() == [[1, 6, 11]] * 5
    assert workspace.read_events("probe") == [["Strength", "36"], ["Strength", "0"]]
    notes = " ".join(results.notes["default"])
    assert "ran to epoch 5 and early stopping selected epoch 3 (criterion: surprise" in notes
    three_epochs = workspace.run_study(*overrides, "regime.epochs=3", out="three_epochs")
    assert three_epochs.scores["value"].tolist() == results.scores["value"].tolist()
    assert "the last epoch was the best" in " ".join(three_epochs.notes["default"])


@pytest.mark.parametrize(
    ("learner", "attention", "criterion"),
    [("OverfittingLearner", 1, "match"), ("OverfittingLearner", 0, "surprise"), ("ToyLearner", 0, "none")],
)
def test_auto_criterion_depends_on_held_out_data(workspace, learner, attention, criterion):
    overrides = ["infants=1", "ages_months=[0.2]", "regime.epochs=2", f"environment.attention={attention}"]
    results = workspace.run_study(*overrides, f"learner.id=toy.py:{learner}")
    assert get_final_exposure(results, "stopped_by", "epochs") == [criterion, 2]


def test_explicit_criterion_fails_without_held_out_data(workspace):
    with pytest.raises(LivesFailedError, match='stop_by="match" has no data to score in the 1 held-out days'):
        workspace.run_study(
            "ages_months=[0.2]", "regime={epochs=2, stop_by='match'}", "environment.attention=0"
        )


@pytest.mark.parametrize(("earlier_days", "first_day"), [("true", 0), ("false", 6)])
def test_later_ages_start_from_unevaluated_base_checkpoint(workspace, earlier_days, first_day):
    regime = f"regime={{epochs=2, stop_by='none', from_months=0.2, earlier_days={earlier_days}}}"
    overrides = [*LOGGING_INFANT, regime]
    results = workspace.run_study(*overrides, "ages_months=[0.3, 0.5]")
    days = [day for day, _ in pop_trained_days(workspace)]
    for expected in (range(6), range(first_day, 9), range(first_day, 15)):
        assert days[: len(expected)] == sorted(days[len(expected) : 2 * len(expected)]) == list(expected)
        del days[: 2 * len(expected)]
    assert not days
    assert results.exposure["speech_hours"].tolist() == pytest.approx([0.9, 1.5])
    assert get_final_exposure(results, "updates") == [4 * 2 * (6 + 15 - first_day)]
    workspace.run_study(*overrides, "ages_months=[0.1, 0.2, 0.3, 0.5]")
    assert len(pop_trained_days(workspace)) == 2 * 3
    for ages in ("[0.5]", "[0.2]", "[0.1, 0.2, 0.3, 0.5]"):
        workspace.run_study(*overrides, f"ages_months={ages}", out="extended")
    assert workspace.read_tables() == workspace.read_tables("extended")


def test_base_checkpoint_is_shared_by_conditions_diverging_at_base(workspace):
    change = "[[conditions.late.changes]]\nfrom_months = 0.2\nenvironment.noise = 3"
    overrides = [*LOGGING_INFANT, "ages_months=[0.1, 0.2, 0.3]"]
    overrides += ["regime={epochs=2, from_months=0.2, earlier_days=false}"]
    workspace.write_scenario(f"[conditions.usual]\n{change}")
    shared_scores = workspace.run_study(*overrides).scores.query("condition == 'late'")
    assert [day for day, _ in pop_trained_days(workspace)].count(5) == 2
    workspace.write_scenario(change)
    separate_scores = workspace.run_study(*overrides, out="separate").scores
    assert shared_scores["value"].tolist() == separate_scores["value"].tolist()


def test_fixed_corpus_ends_mid_day_and_is_constant_at_later_ages(workspace):
    overrides = [*LOGGING_INFANT, "regime={epochs=2, naming_utterances=14}"]
    results = workspace.run_study(*overrides, "ages_months=[0.1, 0.5, 1]")
    assert results.exposure["naming_utterances"].tolist() == [8, 14, 14]
    assert results.exposure["speech_hours"].tolist() == pytest.approx([0.2, 0.35, 0.35])
    assert results.scores["value"][1] == results.scores["value"][2]
    days = pop_trained_days(workspace)[-8:]
    assert [(day, len(checksums)) for day, checksums in days[:4]] == [(0, 4), (2, 4), (3, 4), (4, 2)]
    assert sorted(days[4:]) == days[:4]
    with pytest.raises(LivesFailedError, match=r"naming_utterances=14, but .* contain only 8"):
        workspace.run_study(*overrides, "ages_months=[0.1]", out="extended")
    workspace.run_study(*overrides, "ages_months=[0.1, 0.5, 1]", out="extended")
    assert workspace.read_tables() == workspace.read_tables("extended")


def test_fixed_corpus_starts_after_base_checkpoint(workspace):
    results = workspace.run_study(*LOGGING_INFANT, "regime={naming_utterances=6, from_months=0.1}")
    assert results.exposure["naming_utterances"].tolist() == [0, 18, 18]


def test_update_matching_reaches_reference_updates_without_adding_exposure(workspace):
    workspace.write_scenario(MATCHED_CONDITIONS)
    results = workspace.run_study("learner.id=toy.py:LoggingLearner", "sweep.environment.objects=[3]")
    usual, less, matched = (
        rows.reset_index() for _, rows in results.exposure.groupby("condition", sort=False)
    )
    assert (matched["updates"] - usual["updates"]).between(0, 3).all()
    assert less["updates"].sum() < usual["updates"].sum() / 2
    assert matched["updates_to_match"].dropna().tolist() == [60, 120] * 2
    columns = ["speech_hours", "true_pairings"]
    pd.testing.assert_frame_equal(matched[columns], less[columns])
    assert (matched["repeated_hours"] >= matched["speech_hours"]).all()
    assert "and its paired simulation 120." in " ".join(results.notes["matched, objects=3"])
    single_age = workspace.run_study(*LOGGING_INFANT, "ages_months=[1]", out="single_age").scores
    expected = results.scores.query("age_months == 1 and infant == 0")
    assert single_age["value"].tolist() == expected["value"].tolist()


@pytest.mark.parametrize(
    ("suffix", "expected_counts"),
    [(MATCHED_CONDITIONS, [8, 8, 14]), ('[regime]\nepochs = 3\nstop_by = "none"', [20])],
    ids=["update_matching", "epochs"],
)
def test_reported_progress_equals_scheduled_steps(workspace, monkeypatch, suffix, expected_counts):
    run_task, counts = TrainTask.run, []

    def run_and_count(task, on_progress):
        scheduled_count, reported_steps = task.count_steps(), count()
        run_task(task, lambda: next(reported_steps))
        counts.append((scheduled_count, next(reported_steps)))

    monkeypatch.setattr(TrainTask, "run", run_and_count)
    workspace.write_scenario(suffix)
    workspace.run_study(*LOGGING_INFANT, "ages_months=[0.2]")
    assert counts == [(step_count, step_count) for step_count in expected_counts]


def test_update_matching_fails_if_epoch_produces_no_update(workspace):
    workspace.write_scenario(MATCHED_CONDITIONS)
    with pytest.raises(LivesFailedError, match="cannot reach updates=60: a full epoch produced no update"):
        workspace.run_study(*LOGGING_INFANT, "conditions.matched.environment.attention=0")


def test_update_matching_fails_without_reference_checkpoint(workspace):
    workspace.write_scenario(MATCHED_CONDITIONS)
    with pytest.raises(LivesFailedError) as raised:
        workspace.run_study(*LOGGING_INFANT, "conditions.usual.learner.fail_at_sleep=20")
    assert (
        "paired simulation in usual has no checkpoint at day 30" in raised.value.results.infants["reason"][2]
    )


def test_match_updates_accepts_sweep_condition(workspace):
    overrides = ["infants=1", "sweep.environment.noise=[1, 2]", "regime.match_updates=noise=2"]
    specs = load_scenario(workspace.scenario_path, overrides).simulations
    assert [(spec.reference_condition, len(spec.get_caveats())) for spec in specs] == [
        ("noise=2", 1),
        (None, 0),
    ]


@pytest.mark.parametrize(
    "regime_overrides",
    [
        ["regime={epochs=9, patience=2, naming_utterances=14, from_months=0.1}", "conditions={}"],
        ["regime={epochs=3, from_months=0.1}", "conditions={}"],
        ["conditions.less.environment.attention=1"],
    ],
    ids=["fixed_corpus", "epochs", "update_matching"],
)
def test_interrupted_regime_resumes_to_identical_results(workspace, monkeypatch, regime_overrides):
    workspace.write_scenario(MATCHED_CONDITIONS)
    overrides = [
        *LOGGING_INFANT,
        "ages_months=[0.1, 0.25]",
        "environment.responsiveness=0.5",
        *regime_overrides,
    ]
    workspace.run_study(*overrides, out="reference")
    expected_days, present_steps, call_numbers = (
        pop_trained_days(workspace),
        LearnerDay.present_steps,
        count(1),
    )

    def interrupt_every_fifth_day(*arguments, **keywords):
        steps = present_steps(*arguments, **keywords)
        if next(call_numbers) % 5 == 0:
            next(steps)
            raise KeyboardInterrupt
        return steps

    monkeypatch.setattr(trainer, "MIN_SAVE_INTERVAL_S", 0)
    monkeypatch.setattr(trainer, "MAX_SAVE_TIME_FRACTION", 1e9)
    monkeypatch.setattr(LearnerDay, "present_steps", interrupt_every_fifth_day)
    interrupt_count = 0
    for _ in expected_days:
        try:
            workspace.run_study(*overrides)
            break
        except KeyboardInterrupt:
            interrupt_count += 1
    assert interrupt_count == (len(expected_days) - 1) // 4 > 4
    assert pop_trained_days(workspace) == expected_days
    assert workspace.read_tables() == workspace.read_tables("reference")
    assert not list((workspace.directory / "out").glob("lives/*/course*"))


def test_epochs_do_not_buffer_observations(workspace):
    # This makes a step 1 MB, so buffering the 30 days would take 120 MB.
    toy_path = workspace.directory / "toy.py"
    toy_path.write_text(
        toy_path.read_text().replace('"log_mel": features,', '"log_mel": features.repeat(6250, 0),')
    )
    overrides = ["infants=1", "learner.id=toy.py:OverfittingLearner"]
    overrides += ["regime={epochs=2, stop_by='surprise', held_out=0.5}"]
    workspace.run_study(*overrides, "ages_months=[0.1]", out="warmup")
    tracemalloc.start()
    try:
        workspace.run_study(*overrides, "ages_months=[1]")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes > 4e6, "the enlarged observations were not used"
    assert peak_bytes < 25e6


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("regime.patience=2", "regime.patience has no effect without regime.epochs"),
        ("regime.from_months=2", "has no effect without regime.epochs"),
        ("regime.epoch=2", "Did you mean epochs"),
        ("epochs=2", r"Move it under \[regime\]"),
        ("conditions.usual.regime={epochs=2, stop_by='surprise'}", 'lacks. Set it to "match" or "none"'),
        ("environment.yoked=true", "requires a single pass"),
        ("conditions.matched.regime.match_updates=usul", "Did you mean usual"),
        ("conditions.usual.regime.match_updates=less", "which is itself matched"),
        ("regime.epochs=2", "match_updates requires a single pass"),
    ],
)
def test_loader_rejects_invalid_regime(workspace, override, message):
    with pytest.raises(InputError, match=message):
        load_scenario(workspace.write_scenario(MATCHED_CONDITIONS), [override])


def test_resume_rejects_changed_regime_and_accepts_added_condition(workspace):
    workspace.run_study(*LOGGING_INFANT)
    with pytest.raises(InputError, match=r"stored regime\.epochs=unset, requested regime\.epochs=2"):
        workspace.run_study(*LOGGING_INFANT, "regime.epochs=2")
    workspace.clear_events()
    results = workspace.run_study(*LOGGING_INFANT, "sweep.regime.epochs=[1, 2]")
    assert results.infants["regime.epochs"].tolist() == [1, 2]
    assert len(pop_trained_days(workspace)) == 2 * (13 + 27)
