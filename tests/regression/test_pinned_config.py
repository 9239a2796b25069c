"""Values that identify stored studies: a change to any of them prevents a study from resuming."""

import hashlib
import json

import infantsim
from infantsim.config.document import list_builtin_scenarios
from infantsim.config.loader import load_scenario
from support.pinning import assert_pinned

SCENARIOS = """battery bilingual cruz_blandon2025 digits ears grounded hearing hearing_loss input intervention
khorrami2025 lavechin2024 pictures quickstart rasanen2019_home rasanen2019_studio rasanen_kocharov regimes
responsive stela stray_attention typical""".split()  # noqa: SIM905
VARY_SCENARIO = """
seed = 7
infants = 6
learner_seeds = 2
probes = []

[vary]
"environment.attention" = { uniform = { min = 0.2, max = 0.9 } }
"environment.implant_channels" = { integers = { min = 4, max = 16 } }
"environment.snr_db" = { normal = { mean = 10, sd = 5, min = 0 } }
"environment.rt60_s" = { lognormal = { median = 0.4, sigma = 0.3, max = 0.8 } }
"learner.replay" = { choice = [0, 1, 3] }
"""


def compute_digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def test_builtin_scenario_fingerprints_seeds_and_probe_keys_are_pinned():
    values = {}
    for name in SCENARIOS:
        study = load_scenario(list_builtin_scenarios()[name], ["infants=2"], validate_probes=False)
        values[name] = {
            "conditions": compute_digest(study.conditions),
            "seeds": compute_digest([[spec.family_seed, *spec.learner_seeds] for spec in study.simulations]),
            "fingerprints": compute_digest(
                [spec.compute_fingerprint(study.last_day) for spec in study.simulations]
            ),
            "probe_keys": {probe.name: probe.compute_key() for probe in study.probes},
        }
    assert_pinned("config_scenarios", values)


def test_vary_draws_and_seeds_are_pinned(tmp_path):
    (tmp_path / "vary.toml").write_text(VARY_SCENARIO, "utf-8")
    study = load_scenario(tmp_path / "vary.toml")
    assert_pinned(
        "config_vary",
        [[spec.family_seed, spec.learner_seed, spec.design_values] for spec in study.simulations],
    )


def test_manifest_keys_and_values_are_pinned(tmp_path, monkeypatch):
    monkeypatch.setattr("infantsim.api.write_report", lambda results, output_directory: None)
    overrides = ["infants=1", "ages_months=[0]", "probes=[]", "report_audio=none", "learner.id=cm"]
    (tmp_path / "untrained.toml").write_text("seed = 3", "utf-8")
    infantsim.run(
        tmp_path / "untrained.toml", tmp_path / "out", overrides=overrides, workers=1, progress=False
    )
    manifest = json.loads((tmp_path / "out" / "study.json").read_text("utf-8"))
    [record] = manifest["lives"]
    values = {
        "keys": list(manifest),
        "scenario_keys": list(manifest["scenario"]),
        "document": manifest["document"],
        "format": manifest["infantsim_format"],
        "record_keys": list(record),
        "record": {key: value for key, value in record.items() if key != "notes"},
    }
    assert_pinned("config_manifest", values)
