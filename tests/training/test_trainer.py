"""Single-pass training and evaluation, checked through the result tables."""

import os
import random

import numpy as np
import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import infantsim
from infantsim import InputError, LivesFailedError

BOTH_PROBES = "probes=[toy.py:Strength, toy.py:Size]"


def select_values(table, **filters):
    for column, value in filters.items():
        table = table[table[column] == value]
    return table["value"].tolist()


def read_rendered_days(workspace):
    return [int(day) for _, day in workspace.read_events("day")]


def test_run_trains_learner_and_reports_exposure(workspace):
    results = workspace.run_study("environment.noise=0.1", "learner.rate=0.3")
    assert list(results.scores)[:10] == [
        *["condition", "infant", "age_months", "speech_hours", "probe", "measure", "layer"],
        *["test_language", "value", "chance"],
    ]
    assert select_values(results.scores, age_months=1) == pytest.approx([1, 1], abs=0.1)
    assert results.scores["speech_hours"].tolist() == pytest.approx([0, 1.5, 3] * 2)
    final_row = results.exposure.iloc[-1]
    assert final_row[["days", "updates"]].tolist() == [30, 30]
    assert final_row[["utterances", "namings", "true_pairings", "looks"]].tolist() == [120] * 4
    assert final_row[["child_directed_hours", "distinct_speech_hours"]].tolist() == pytest.approx([2.25, 0.1])
    trial_means = results.trials.groupby(["infant", "age_months"])["value"].mean()
    assert trial_means.tolist() == pytest.approx(select_values(results.scores))
    assert results.infants["status"].tolist() == ["finished"] * 2
    assert results.infants["learner.rate"].tolist() == [0.3] * 2
    assert results.notes == {"default": ["It is a toy."]}
    assert results.scenario["environment"]["attention"] == 1
    assert results.scenario["libraries"][0]["numpy"] == np.__version__
    assert workspace.read_events("prepare") == [["Strength"]]


def test_paired_simulations_are_equal_until_conditions_diverge(workspace):
    workspace.write_scenario(
        "[conditions.usual]\n[[conditions.late.changes]]\nfrom_months = 0.5\nenvironment.attention = 0"
    )
    results = workspace.run_study()
    for age_months in (0, 0.5):
        expected = select_values(results.scores, condition="usual", age_months=age_months)
        assert select_values(results.scores, condition="late", age_months=age_months) == expected
        assert expected[0] != expected[1]
    assert select_values(results.scores, condition="late", age_months=1) == expected
    assert select_values(results.scores, condition="usual", age_months=1) != expected
    assert results.exposure.query("age_months == 1")["true_pairings"].tolist() == [120, 120, 60, 60]


@pytest.mark.parametrize(("change_months", "change_day"), [(0.5, 15), (0.7, 21)])
def test_shared_prefix_is_trained_once(workspace, change_months, change_day):
    change = f"from_months = {change_months}\nenvironment = {{ noise = 3, ear_gain = 2 }}"
    workspace.write_scenario(f"[conditions.usual]\n[[conditions.late.changes]]\n{change}")
    shared = workspace.run_study("infants=1")
    assert read_rendered_days(workspace) == [*range(30), *range(change_day, 30)]
    assert [sleep_count for _, sleep_count in workspace.read_events("probe")] == ["0", "15", "30", "30", "0"]
    workspace.write_scenario(f"[[conditions.late.changes]]\n{change}")
    separate = workspace.run_study("infants=1", out="separate")
    for name in ("scores", "baselines", "trials", "exposure"):
        actual = shared[name].query("condition == 'late'").reset_index(drop=True)
        pd.testing.assert_frame_equal(actual, separate[name])


def test_scores_are_independent_of_other_probes_ages_and_conditions(workspace):
    single = workspace.run_study("ages_months=[1]", "infants=1", out="single")
    sweep = workspace.run_study("sweep.environment.noise=[3, 1]", "probes=[toy.py:Size, toy.py:Strength]")
    expected = select_values(sweep.scores, condition="noise=1", infant=0, age_months=1, probe="Strength")
    assert select_values(single.scores) == expected
    reseeded = workspace.run_study("ages_months=[1]", "infants=1", "seed=2", out="reseeded")
    assert select_values(reseeded.scores) != expected


def test_baselines_are_computed_once_per_hearing_filter(workspace):
    workspace.write_scenario("[[changes]]\nfrom_months = 0.5\nenvironment = { ear_gain = 2 }")
    results = workspace.run_study(BOTH_PROBES)
    [initial_score] = select_values(results.scores, probe="Strength", infant=1, age_months=0)
    untrained = select_values(results.baselines, baseline="untrained", probe="Strength", infant=1)
    assert untrained == [initial_score, initial_score, 2 * initial_score]
    assert select_values(results.baselines, baseline="log_mel") == [3, 3, 6] * 2
    assert set(results.baselines.query("baseline == 'log_mel'")["probe"]) == {"Size"}
    assert workspace.read_events("probe").count(["Size", "log_mel"]) == 2
    assert workspace.read_events("probe").count(["Strength", "0"]) == 4
    assert results.effects["yi"].tolist() == select_values(results.scores, probe="Size")
    assert results.effects["vi"].tolist() == [0.25] * 6


def test_checkpoint_at_birth_includes_prenatal_training(workspace):
    results = workspace.run_study("environment.prenatal_days=10", "ages_months=[0]", "infants=1")
    assert read_rendered_days(workspace) == list(range(-10, 0))
    assert results.scores["speech_hours"].tolist() == pytest.approx([1])
    assert select_values(results.scores) != select_values(results.baselines)


def test_preterm_scores_have_corrected_age(workspace):
    scores = workspace.run_study("environment.preterm_days=61", "infants=1").scores
    assert scores["corrected_age_months"].tolist() == pytest.approx([-2, -1.5, -1], abs=0.01)


def test_yoked_learner_receives_partner_speech_with_different_seed(workspace):
    overrides = ["environment.responsiveness=1", "infants=1"]
    unyoked = workspace.run_study(*overrides, out="unyoked")
    naming_events = workspace.read_events("named")
    workspace.clear_events()
    for ages in ("[0, 0.5]", "[0, 0.5, 1]"):  # the second run resumes the partner too
        yoked = workspace.run_study(*overrides, "environment.yoked=true", f"ages_months={ages}")
    assert len({event[-1] for event in naming_events}) == 3
    assert sorted(workspace.read_events("named")) == sorted(naming_events * 2)
    assert yoked.infants["family_seed"].tolist() == unyoked.infants["family_seed"].tolist()
    assert not set(select_values(yoked.scores)) & set(select_values(unyoked.scores))
    assert yoked.exposure["utterances"].tolist() == unyoked.exposure["utterances"].tolist()


def test_notes_flag_responsiveness_without_gaze_actions(workspace):
    sweep = "sweep.learner.id=[toy.py:ToyLearner, toy.py:PassiveLearner]"
    active_notes, passive_notes = workspace.run_study(
        "environment.responsiveness=1", sweep, "infants=1"
    ).notes.values()
    assert active_notes == ["It is a toy."]
    assert "never directed its gaze" in passive_notes[1]


def test_failed_simulation_is_recorded_and_others_continue(workspace):
    with pytest.raises(LivesFailedError, match="2 of 4 simulations failed") as raised:
        workspace.run_study("sweep.learner.fail_at_sleep=[20, -1]")
    infants, scores = raised.value.results.infants, raised.value.results.scores
    assert infants["status"].tolist() == ["failed"] * 2 + ["finished"] * 2
    assert infants["reason"][0] == "on day 19: ZeroDivisionError: planned failure"
    assert scores.groupby("condition", sort=False)["age_months"].max().tolist() == [0.5, 1]
    assert "toy.py" in (workspace.directory / "out" / infants["folder"][0] / "failure.txt").read_text("utf-8")


def test_failed_probe_does_not_affect_other_probes(workspace):
    with pytest.raises(
        LivesFailedError, match=r"Strength at 0\.5 months: max_sleep_count exceeded"
    ) as raised:
        workspace.run_study(BOTH_PROBES, "probe.Strength.max_sleep_count=3", "infants=1")
    assert raised.value.results.scores["probe"].tolist() == ["Strength", "Size", "Size", "Size"]
    assert workspace.run_study("probes=[toy.py:Size]", "infants=1").infants["status"].tolist() == ["finished"]


def test_stimulus_error_aborts_run_before_training(workspace):
    with pytest.raises(InputError, match=r"Cannot prepare the stimuli of probe\.Strength: has_stimuli=false"):
        workspace.run_study("probe.Strength.has_stimuli=false")
    assert not workspace.read_events("day")
    assert len(workspace.run_study("environment.noise=2").scores) == 6


def test_incomplete_load_state_fails_weight_verification(workspace):
    workspace.write_scenario(
        "[conditions.a]\n[[conditions.b.changes]]\nfrom_months = 0.5\nenvironment.noise = 2"
    )
    for _ in range(2):
        with pytest.raises(
            LivesFailedError, match=r"RestoreLearner\.match returns different values"
        ) as raised:
            workspace.run_study("learner.id=toy.py:IncompleteRestoreLearner")
        assert set(raised.value.results.scores["age_months"]) == {0}


def capture_process_state():
    pool_sizes = [pool["num_threads"] for pool in threadpool_info()]
    rng_states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
    return dict(os.environ), torch.get_num_threads(), torch.is_grad_enabled(), pool_sizes, rng_states


def test_run_ignores_and_preserves_global_process_state(workspace):
    expected_scores = workspace.run_study(out="reference").scores
    thread_count = torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        with threadpool_limits(2), torch.no_grad():
            torch.manual_seed(5)
            expected_state = capture_process_state()
            pd.testing.assert_frame_equal(workspace.run_study().scores, expected_scores)
            assert capture_process_state() == expected_state
    finally:
        torch.set_num_threads(thread_count)


def test_csv_round_trip_preserves_values_and_escapes_formulas(workspace):
    names = ["=1+1", "'@x", 'a "b",\nc', "-5 dB", "007", "bébé"]
    overrides = {"conditions": {name: {"environment.label": "+cmd"} for name in names}, "ages_months": [0]}
    overrides["probe.Strength.scale"] = np.float32(-1)
    output_directory = workspace.directory / "out"
    results = infantsim.run(
        workspace.scenario_path, output_directory, overrides=overrides, workers=1, progress=False
    )
    assert results.scores["condition"].unique().tolist() == names
    assert set(results.scores["environment.label"]) == {"+cmd"}
    assert results.trials["item"][2] == "=cat"
    for name, table in results.items():
        raw = pd.read_csv(output_directory / f"{name}.csv")
        assert raw.shape == table.shape
        assert not [cell for cell in raw.to_numpy().ravel() if isinstance(cell, str) and cell[0] in "=+-@"]
        if "value" in raw:
            assert raw["value"].tolist() == table["value"].tolist()
    assert (results.scores["value"] < 0).any()


def test_scores_have_column_per_design_key(workspace):
    workspace.write_scenario(
        "[conditions.usual]\n[conditions.loud]\nenvironment.noise = 4\n"
        '[vary]\n"learner.rate" = { uniform = { min = 0.1, max = 0.2 } }'
    )
    scores = workspace.run_study("ages_months=[0]").scores
    assert scores["environment.noise"].tolist() == [1, 1, 4, 4]
    first_rate, second_rate = scores["learner.rate"][:2]
    assert scores["learner.rate"].tolist() == [first_rate, second_rate] * 2
    assert first_rate != second_rate


def test_untrained_baseline_is_shared_for_equal_learner_and_hearing(workspace):
    sweeps = [
        "sweep.environment.noise=[1, 2]",
        "sweep.environment.ear_gain=[1, 2]",
        "sweep.learner.rate=[0.1, 0.2]",
    ]
    scores = workspace.run_study("ages_months=[0]", *sweeps).scores
    assert len(scores) == 16
    assert len(workspace.read_events("probe")) == 8
    assert scores.groupby(["infant", "environment.ear_gain"])["value"].nunique().eq(1).all()
    assert scores["value"].nunique() == 4
