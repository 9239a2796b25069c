"""No command removes a stored row or score."""

import contextlib
import json
import random
import shutil

import pandas as pd
import pytest

import infantsim
from infantsim import InputError, LivesFailedError, api
from support.marks import mark_slow

SHORT_AGES = "ages_months=[0, 0.1]"
BOTH_PROBES = "probes=[toy.py:Strength, toy.py:Size]"
SWEEP = "sweep.environment.noise=[1, 2]"


def run_probes(workspace, *probes, overrides=()):
    entries = [f"toy.py:{name}" for name in probes]
    return infantsim.probe(
        workspace.directory / "out", entries, overrides=overrides, workers=1, progress=False
    )


def run_report(workspace):
    return api.report(workspace.directory / "out")


def get_values(results, probe):
    return results.scores.query("probe == @probe").set_index(["condition", "infant", "age_months"])["value"]


def interrupt_run(workspace, monkeypatch, *overrides):
    def raise_interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("infantsim.execution.runner.run_plan", raise_interrupt)
        workspace.run_study(*overrides)


def delete_files(directory, pattern):
    for path in directory.glob(pattern):
        path.unlink()


def overwrite_files(directory, pattern, contents):
    for path in directory.glob(pattern):
        path.write_bytes(contents)


DAMAGE_FUNCTIONS = {
    "missing_directory": lambda directory: shutil.rmtree(directory, ignore_errors=True),
    "missing_day": lambda directory: shutil.rmtree(directory / "day3", ignore_errors=True),
    "missing_results": lambda directory: delete_files(directory, "day*/probe-*"),
    "truncated_json": lambda directory: overwrite_files(directory, "day*/*.json", b'{"scores": [{'),
    "other_json": lambda directory: overwrite_files(directory, "day*/*.json", b"{}"),
}


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_damaged_simulation_keeps_its_rows_and_settings(workspace, caplog, damage):
    overrides = SHORT_AGES, BOTH_PROBES, "sweep.environment.label=['=x', '007']"
    workspace.run_study(*overrides)
    expected = workspace.read_tables()
    DAMAGE_FUNCTIONS[damage](workspace.directory / "out" / "lives" / "0001")
    run_report(workspace)
    assert workspace.read_tables() == expected
    assert "missing or corrupt in" in caplog.text
    with pytest.raises(InputError, match="a different seed"):
        workspace.run_study(*overrides, "seed=2")
    workspace.clear_events()
    workspace.run_study(*overrides)
    assert workspace.read_events("probe") == [], "stored scores are not recomputed"
    assert workspace.read_tables() == expected
    assert not (workspace.directory / "out" / "backups").exists()


def test_changed_probe_settings_retain_earlier_scores_and_probe_covers_all_infants(workspace):
    original = get_values(workspace.run_study(SHORT_AGES, SWEEP), "Strength")
    results = workspace.run_study(
        "ages_months=[0.1]", "infants=1", "environment.noise=2", "probe.Strength.scale=2"
    )
    pd.testing.assert_series_equal(get_values(results, "Strength_earlier").sort_index(), original)
    assert get_values(results, "Strength").to_dict() == {
        ("noise=2", 0, age): 2 * original["noise=2", 0, age] for age in (0, 0.1)
    }
    assert results.scenario["probe"]["Strength_earlier"]["scale"] == 1

    results = run_probes(workspace, "Size")
    assert set(get_values(results, "Size").index) == set(original.index)
    pd.testing.assert_series_equal(get_values(results, "Strength").sort_index(), 2 * original)

    workspace.clear_events()
    results = workspace.run_study(SHORT_AGES, SWEEP)
    assert workspace.read_events("probe") == []
    assert set(results.scores["probe"]) == {"Strength", "Strength_earlier_2", "Size"}
    pd.testing.assert_series_equal(get_values(results, "Strength"), original)
    pd.testing.assert_series_equal(get_values(results, "Strength_earlier_2"), 2 * original)


def test_changed_probe_code_retains_earlier_scores(workspace):
    path = workspace.directory / "scaled.py"
    path.write_text(source := (workspace.directory / "toy.py").read_text())
    original = get_values(workspace.run_study(SHORT_AGES, "probes=[scaled.py:Strength]"), "Strength")
    path.write_text(source.replace("values * self.settings.scale", "values * 4"))
    results = workspace.run_study(SHORT_AGES, "probes=[scaled.py:Strength]")
    pd.testing.assert_series_equal(get_values(results, "Strength_earlier"), original)
    pd.testing.assert_series_equal(get_values(results, "Strength"), 4 * original)


def test_probe_does_not_revert_settings_of_unnamed_probe(workspace):
    workspace.run_study(SHORT_AGES)
    expected = get_values(run_probes(workspace, "Strength", overrides="probe.Strength.scale=2"), "Strength")
    pd.testing.assert_series_equal(get_values(run_probes(workspace, "Size"), "Strength"), expected)


def test_probe_uses_the_changes_of_a_condition_that_left_the_scenario(workspace):
    workspace.write_scenario("[conditions.a]\n[[conditions.b.changes]]\nenvironment = { ear_gain = 3 }")
    workspace.run_study(SHORT_AGES)
    expected = workspace.run_study(SHORT_AGES, BOTH_PROBES, out="reference").scores
    workspace.write_scenario("[conditions.a]")
    workspace.run_study(SHORT_AGES, "infants=1")
    pd.testing.assert_frame_equal(run_probes(workspace, "Size").scores, expected)


def test_probe_covers_simulations_that_0_2_0_dropped_from_its_document(workspace):
    workspace.run_study(SHORT_AGES, SWEEP)
    workspace.run_study(SHORT_AGES, "sweep.environment.noise=[1]", "infants=1")
    path = workspace.directory / "out" / "study.json"
    manifest = json.loads(path.read_bytes())
    del manifest["scenario"]["sources"], manifest["scenario"]["automatic_values"]
    path.write_text(json.dumps(manifest))
    expected = workspace.run_study(SHORT_AGES, SWEEP, BOTH_PROBES, out="reference").scores
    pd.testing.assert_frame_equal(run_probes(workspace, "Size").scores, expected)


@pytest.mark.parametrize("is_deleted", [True, False], ids=["deleted", "edited"])
def test_probe_omits_earlier_condition_whose_input_changed(workspace, caplog, is_deleted):
    (path := workspace.directory / "input.csv").write_text("a")
    workspace.write_scenario("[conditions.a]\n[conditions.b]\nenvironment.recordings = 'input.csv'")
    workspace.run_study(SHORT_AGES, "infants=1")
    workspace.write_scenario("[conditions.a]")
    workspace.run_study(SHORT_AGES, "infants=1")
    path.unlink() if is_deleted else path.write_text("b")
    conditions = run_probes(workspace, "Size").scores.groupby("probe")["condition"].agg(set)
    assert conditions.to_dict() == {"Strength": {"a", "b"}, "Size": {"a"}}
    assert "Condition b is not probed" in caplog.text


def test_failed_simulations_keep_their_rows_when_no_longer_requested(workspace):
    with pytest.raises(LivesFailedError) as raised:
        workspace.run_study(SHORT_AGES, "sweep.learner.fail_at_sleep=[-1, 1]")
    results = workspace.run_study(SHORT_AGES, "sweep.learner.fail_at_sleep=[-1]", "infants=1")
    for name, table in raised.value.results.items():
        pd.testing.assert_frame_equal(results[name], table)


def test_rows_keep_their_names_when_directory_is_lost_during_interrupted_rename(workspace, monkeypatch):
    original = get_values(workspace.run_study(SHORT_AGES), "Strength")
    interrupt_run(workspace, monkeypatch, SHORT_AGES, "sweep.environment.noise=[1]", "probe.Strength.scale=2")
    shutil.rmtree(workspace.directory / "out" / "lives" / "0001")
    scores = run_report(workspace).scores
    assert (set(scores["probe"]), set(scores["condition"])) == ({"Strength_earlier"}, {"noise=1"})
    assert scores["value"].tolist() == original.tolist()


def test_unreadable_table_of_missing_simulation_is_backed_up(workspace):
    workspace.run_study(SHORT_AGES)
    path = workspace.directory / "out" / "scores.csv"
    path.write_bytes(contents := path.read_bytes().replace(b",", b";"))
    shutil.rmtree(workspace.directory / "out" / "lives" / "0001")
    assert set(run_report(workspace).scores["infant"]) == {0}
    assert workspace.read_tables("out/backups/1")["scores.csv"] == contents


def collect_rows(workspace):
    """Return every row, with a probe identified by its id and settings, since its name may change."""
    results, rows = infantsim.load_results(workspace.directory / "out"), set()
    probes = {name: json.dumps(table) for name, table in results.scenario["probe"].items()}
    for name, table in results.items():
        table = table[["condition", "infant", "family_seed"]] if name == "infants" else table
        for row in table.to_dict("records"):
            row |= {"probe": probes[row["probe"]]} if "probe" in row else {}
            rows.add((name, *sorted((key, value) for key, value in row.items() if not pd.isna(value))))
    return rows


@pytest.mark.parametrize("seed", [0, *mark_slow(1, 2)])
def test_stored_rows_only_grow_under_random_commands(workspace, monkeypatch, seed):
    rng = random.Random(seed)

    def sample_overrides():
        return [
            f"infants={rng.randint(1, 2)}",
            f"ages_months={rng.sample([0, 0.03, 0.1], rng.randint(1, 2))}",
            rng.choice([SWEEP, "sweep.environment.noise=[1]", "sweep.environment.noise=[3]"]),
            *rng.choice(
                [[BOTH_PROBES], ["probes=[toy.py:Size]"], [f"probe.Strength.scale={rng.randint(1, 3)}"]]
            ),
        ]

    def damage_simulation():
        directory = workspace.directory / "out" / "lives" / f"{rng.randint(1, 2):04d}"
        rng.choice(list(DAMAGE_FUNCTIONS.values()))(directory)

    commands = [
        lambda: workspace.run_study(*sample_overrides()),
        lambda: workspace.run_study(*sample_overrides()),
        lambda: workspace.run_study(*sample_overrides(), "seed=2"),
        lambda: interrupt_run(workspace, monkeypatch, SHORT_AGES, SWEEP, "probe.Strength.scale=5"),
        lambda: run_probes(workspace, "Size", overrides=[f"probe.Size.scale={rng.randint(1, 2)}"]),
        lambda: run_report(workspace),
        damage_simulation,
        damage_simulation,
    ]
    workspace.run_study(SHORT_AGES, SWEEP)
    first_rows = rows = collect_rows(workspace)
    for command in rng.sample(commands, len(commands)):
        with contextlib.suppress(InputError):
            command()
        previous_rows, rows = rows, collect_rows(workspace)
        assert previous_rows - rows == set()
    assert len(rows) > len(first_rows)
