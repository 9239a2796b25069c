"""Pins the results and the stored keys of a toy study under each training regime."""

import json
from pathlib import Path

import pytest

import infantsim
from infantsim.store.checkpoints import load_state
from infantsim.training import trainer
from support.pinning import assert_pinned

BASE_SCENARIO = """
infants = 1
ages_months = [0, 0.2, 0.4]
probes = ["toy.py:Strength", "toy.py:Size"]
environment.id = "toy.py:ToyEnv"
environment.attention = 0.7
learner.id = "toy.py:SeededGazeLearner"
"""
# The base learner derives its gaze from a floating-point sum, which may round differently on another CPU.
SEEDED_GAZE_LEARNER = """

class SeededGazeLearner(LoggingLearner):
    def hear(self, observation):
        super().hear(observation)
        return int(self.rng.integers(self.n_objects + 1))

    def surprise(self, clips):
        return [np.float32([abs(self.state()["updates"] - 50) + np.random.rand() / 10]) for _ in clips]
"""
SCENARIO_SUFFIXES = {
    "single_pass": "environment.prenatal_days = 2\nenvironment.responsiveness = 1",
    "yoked": "environment.responsiveness = 1\nenvironment.yoked = true",
    "epochs": 'environment.responsiveness = 1\nregime = { epochs = 3, stop_by = "none" }',
    "epochs_from_base": "regime = { epochs = 2, from_months = 0.1, earlier_days = false }",
    "early_stopping_by_match": "regime = { epochs = 6, held_out = 0.3, patience = 1 }",
    "early_stopping_by_surprise": 'regime = { epochs = 9, stop_by = "surprise", patience = 2 }',
    "fixed_corpus": "regime = { epochs = 2, naming_utterances = 26 }",
    "update_matching": """
        [conditions.reference]
        [conditions.matched]
        environment.attention = 0.3
        regime.match_updates = "reference"
    """,
    "shared_prefix": """
        [conditions.unchanged]
        [[conditions.changed.changes]]
        from_months = 0.3
        environment = { noise = 3, ear_gain = 2 }
    """,
}


@pytest.fixture
def run_scenario(tmp_path, monkeypatch):
    monkeypatch.setattr("infantsim.api.write_report", lambda *arguments: None)
    toy_source = next(Path(__file__).parents[1].rglob("toy.py")).read_text("utf-8")
    (tmp_path / "toy.py").write_text(toy_source + SEEDED_GAZE_LEARNER, "utf-8")

    def run_with_suffix(suffix):
        (tmp_path / "study.toml").write_text(BASE_SCENARIO + suffix, "utf-8")
        return infantsim.run(tmp_path / "study.toml", tmp_path / "out", workers=1, progress=False)

    return run_with_suffix


@pytest.mark.parametrize("regime", SCENARIO_SUFFIXES)
def test_regime_results_match_pins(run_scenario, tmp_path, regime):
    results = run_scenario(SCENARIO_SUFFIXES[regime])
    simulations_directory = tmp_path / "out" / "lives"
    exposures = [json.loads(path.read_bytes()) for path in sorted(simulations_directory.glob("*/day12/exp*"))]
    for exposure in exposures:
        exposure["by_object"] = str(exposure["by_object"])
        exposure["held_out_scores"] = [
            float(score) for score in exposure.get("held_out_scores", "").split(";") if score
        ]
    checkpoint_paths = sorted(simulations_directory.rglob("*.pt"))
    summary = {
        "scores": results.scores["value"].tolist(),
        "baseline_sum": results.baselines["value"].sum(),
        "updates": results.exposure["updates"].tolist(),
        "final_exposures": exposures,
        "files": " ".join(path.relative_to(simulations_directory).as_posix() for path in checkpoint_paths),
    }
    assert_pinned(f"training_{regime}", summary, rel_tolerance=1e-4, abs_tolerance=1e-4)


def test_stored_keys_match_pins(run_scenario, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_SAVE_INTERVAL_S", 0)
    monkeypatch.setattr(trainer, "MAX_SAVE_TIME_FRACTION", 1e9)
    with pytest.raises(infantsim.LivesFailedError):
        run_scenario("learner.fail_at_sleep = 8\nregime.epochs = 2")
    simulation_directory = tmp_path / "out" / "lives" / "0000"
    phase_state = load_state(next(simulation_directory.glob("course-*.pt")))
    best_state = phase_state["progress"].pop("best")
    probe_result = json.loads(next(simulation_directory.glob("day0/probe-*.json")).read_bytes())
    summary = {
        "phase_keys": list(phase_state),
        "progress": phase_state["progress"],
        "state_keys": list(best_state),
        "exposure": phase_state["infant"]["exposure"],
        "probe_result_keys": list(probe_result),
        "score_keys": list(probe_result["scores"][0]),
    }
    assert_pinned("training_stored_keys", summary, rel_tolerance=1e-4)
