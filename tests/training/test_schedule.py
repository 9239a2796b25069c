"""The operations that `build_schedule` lists for each regime and stored state."""

from infantsim.config.loader import load_scenario
from infantsim.training.schedule import StoredState, build_schedule

EMPTY_STATE = StoredState()


def format_schedule(workspace, days, *overrides, stored=EMPTY_STATE, probe_keys=()):
    """Format the last simulation's operations as `kind day:step_count`."""
    spec = load_scenario(workspace.scenario_path, overrides).simulations[-1]
    schedule = build_schedule(spec, days, probe_keys, stored)
    return ", ".join(f"{kind} {day}:{step_count}" for kind, day, step_count, _ in schedule)


def test_single_pass_continues_from_previous_checkpoint(workspace):
    assert format_schedule(workspace, [0, 6], "environment.prenatal_days=2", probe_keys=["p"]) == (
        "restore -2:0, train 0:2, checkpoint 0:1, evaluate 0:1, "
        "restore 0:0, train 6:6, checkpoint 6:1, evaluate 6:1"
    )


def test_schedule_skips_stored_outputs_and_resumes_from_latest_usable_state(workspace):
    stored = StoredState(resume_days=[8], checkpoint_days=[6], results=[(6, "p")])
    assert format_schedule(workspace, [3, 6, 12], stored=stored, probe_keys=["p"]) == (
        "restore 0:0, train 3:3, checkpoint 3:1, evaluate 3:1, "
        "restore 8:0, train 12:4, checkpoint 12:1, evaluate 12:1"
    )


def test_schedule_evaluates_stored_checkpoint_without_training(workspace):
    stored = StoredState(checkpoint_days=[6], results=[(6, "p")])
    assert format_schedule(workspace, [6], stored=stored, probe_keys=["p", "q"]) == "evaluate 6:1"


def test_epochs_restart_from_initialization_and_exclude_held_out_days(workspace):
    assert format_schedule(workspace, [10, 20], "regime.epochs=2") == (
        "restore 0:0, epochs 10:18, checkpoint 10:1, restore 0:0, epochs 20:36, checkpoint 20:1"
    )


def test_epochs_train_base_checkpoint_once(workspace):
    regime = "regime={epochs=2, stop_by='none', from_months=0.2, earlier_days=false}"
    assert format_schedule(workspace, [9, 15], regime) == (
        "restore 0:0, epochs 6:12, epochs 9:6, checkpoint 9:1, restore 6:0, epochs 15:18, checkpoint 15:1"
    )


def test_update_matching_follows_single_pass_at_each_age(workspace):
    workspace.write_scenario('[conditions.usual]\n[conditions.matched]\nregime.match_updates = "usual"')
    assert format_schedule(workspace, [3, 6]) == (
        "restore 0:0, train 3:3, match_updates 3:3, checkpoint 3:1, "
        "restore 3:0, train 6:3, match_updates 6:6, checkpoint 6:1"
    )
