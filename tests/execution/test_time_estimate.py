"""The run-time estimate, against a fake clock that advances by fixed amounts for known calls."""

import pytest

import infantsim
from infantsim.config.loader import load_scenario
from infantsim.contracts import Outcome, Score
from infantsim.execution.time_estimate import estimate_run_time, format_study_cost
from infantsim.lab.probes.word_recognition import WordRecognition
from infantsim.learners.concept_matrix import ConceptMatrix
from infantsim.materials.voices.espeak import backend as espeak_backend
from support.home_env import make_home_env
from support.marks import mark_slow

BASE_SCENARIO = """
seed = 100
infants = 2
ages_months = [0, 0.2, 0.4]
probes = ["word_recognition"]
[environment]
bank_hours = 1
objects = 20
sample = 0.004
[learner]
id = "cm"
"""
SCENARIO_SUFFIXES = {
    "subsampling_sweep": '[sweep]\n"environment.sample" = [0.002, 0.03]',
    "shared_prefix": """
        [conditions.same]
        [[conditions.louder.changes]]
        from_months = 0.2
        environment = { snr_db = 20 }
    """,
    "epochs": '[regime]\nepochs = 2\nstop_by = "none"',
    "update_matching": """
        [conditions.more]
        environment.sample = 0.016
        [conditions.matched]
        regime.match_updates = "more"
    """,
}


class FakeClock:
    def __init__(self, monkeypatch):
        self.time_s, self.monkeypatch = 0.0, monkeypatch
        monkeypatch.setattr("time.process_time", lambda: self.time_s)

    def add_cost(self, owner, name, get_cost_s):
        """Advance the clock by `get_cost_s(result)` on every call of `owner.name`."""
        function = getattr(owner, name)

        def call_and_advance(*arguments):
            result = function(*arguments)
            self.time_s += get_cost_s(result)
            return result

        self.monkeypatch.setattr(owner, name, call_and_advance)


@pytest.mark.parametrize(
    "variant", ["shared_prefix", "epochs", *mark_slow("subsampling_sweep", "update_matching")]
)
def test_estimate_matches_simulated_cost_of_run(tmp_path, monkeypatch, variant):
    (tmp_path / "study.toml").write_text(BASE_SCENARIO + SCENARIO_SUFFIXES[variant])
    clock, probe_calls = FakeClock(monkeypatch), []

    def count_step(learner, observation):
        learner.span_count += 1

    def evaluate_stub(*arguments):
        probe_calls.append(arguments)
        return Outcome([Score.share("accuracy", 0.5, 0.5)])

    monkeypatch.setattr("infantsim.api.write_report", lambda *arguments: None)
    monkeypatch.setattr(ConceptMatrix, "hear", count_step)
    monkeypatch.setattr(WordRecognition, "evaluate_objects", evaluate_stub)
    clock.add_cost(ConceptMatrix, "hear", lambda _: 0.02)
    clock.add_cost(ConceptMatrix, "sleep", lambda _: 0.05)
    clock.add_cost(WordRecognition, "evaluate_objects", lambda _: 1)
    estimate = estimate_run_time(load_scenario(tmp_path / "study.toml"))
    clock.time_s = 0.0
    probe_calls.clear()
    infantsim.run(tmp_path / "study.toml", tmp_path / "out", workers=1, progress=False)
    assert estimate.probes_s == pytest.approx(len(probe_calls))
    # The estimate extrapolates from a few days, whose duration has an SD of 18% at this sampling rate.
    assert estimate.training_s == pytest.approx(clock.time_s - len(probe_calls), rel=0.25)


def test_synthesis_estimate_counts_only_uncached_speech(tmp_path, monkeypatch):
    monkeypatch.setenv("INFANTSIM_CACHE", str(tmp_path))
    clock = FakeClock(monkeypatch)
    clock.add_cost(
        espeak_backend, "synthesize_clips", lambda clips: sum(len(clip.audio) for clip in clips) / 16_000
    )
    env = make_home_env(sample=0.004, bank_hours=2, snr_db=float("inf"))
    intervals = [(env.settings, 100, range(6))]
    estimate_s, start_time_s = env.settings.synthesis_s(intervals), clock.time_s
    for day in range(6):
        list(env.transcript(100, day))
    assert estimate_s == pytest.approx(clock.time_s - start_time_s, rel=0.25)
    assert env.settings.synthesis_s(intervals) < 0.15 * estimate_s


def test_estimate_reports_and_excludes_incompatible_probe(tmp_path):
    (tmp_path / "study.toml").write_text(BASE_SCENARIO.replace('"word_recognition"', '"segmentation"'))
    text = format_study_cost(load_scenario(tmp_path / "study.toml", validate_probes=False))
    assert text.startswith("The study has 2 simulations, 24 days and 0.3 hours")
    assert "takes about" in text
    assert "Probe segmentation is excluded" in text
