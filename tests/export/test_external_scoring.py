"""A model's outputs for exported stimuli get the scores that the model gets as a learner."""

import json
import shlex
import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
import soundfile

from infantsim.config.loader import load_scenario
from infantsim.features import log_mel
from infantsim.lab.external.recording import EXTERNAL_CAPABILITIES, StatelessLearner
from infantsim.registry import ProbeRef
from infantsim.settings import InputError
from support.corpus_files import write_text
from support.export_files import DRY_HOME, invoke_cli, run_export
from support.manual_pages import get_code_blocks

QUICK_PROBES = {
    "lextest": {"talkers": 2, "words": ["ball", "dog", "cup"]},
    "grammaticality": {"talkers": 2, "pairs_per_phenomenon": 2},
    "ids_preference": {"talkers": 3, "passages": 3},
}
HOME = [*DRY_HOME, "environment.audiogram={250=30,4000=60}"]


class SpectralModel(StatelessLearner):
    frame_rate_hz = 50

    def represent(self, clips):
        return {"features": [clip["log_mel"][::2, 5:15] for clip in clips]}

    def surprise(self, clips):
        return [clip["log_mel"][::2, 20] for clip in clips]

    def log_probability(self, clips):
        return np.array([clip["log_mel"][:, 10].std() for clip in clips])


def export_and_run_model(directory, tables):
    """Export the stimuli, and save `SpectralModel`'s outputs for the files. Return the scenario's overrides."""
    overrides = [*HOME, *(f"probe.{n}.{k}={json.dumps(v)}" for n, t in tables.items() for k, v in t.items())]
    run_export(directory / "original", "--days=0", "--probes", ",".join(tables), overrides=overrides)
    (directory / "original").rename(directory / "export")
    model, rows = SpectralModel(), []
    for name in ("features", "surprise"):
        (directory / name).mkdir()
    for path in directory.glob("export/stimuli/*/*.wav"):
        clips = [{"log_mel": log_mel(4 * soundfile.read(path, dtype="float32")[0])}]
        np.save(directory / "features" / path.stem, model.represent(clips)["features"][0])
        np.save(directory / "surprise" / path.stem, model.surprise(clips)[0])
        rows.append({"file": path.name, "log_probability": model.log_probability(clips).item()})
    pd.DataFrame(rows).to_csv(directory / "values.csv", index=False)
    return [f"probes={json.dumps(list(tables))}", *overrides]


def score_all_outputs(directory):
    with chdir(directory):
        options = "--features features --surprise surprise --log-probabilities values.csv --frame-rate 50"
        return json.loads(invoke_cli("score", "probes", "--items=export", "--json", *options.split()))[
            "scores"
        ]


def assert_scores_equal_learner_scores(directory, overrides):
    study = load_scenario("quickstart", overrides, validate_probes=False)
    spec, expected = study.simulations[0], {}
    for probe in study.probes:
        outcome = probe.make_probe(spec.get_environment_info()).run(
            SpectralModel(), spec.get_hearing_filter(183)
        )
        expected |= {(probe.name, s.measure, s.test_language): (s.value, s.variance) for s in outcome.scores}
    rows = score_all_outputs(directory)
    assert {
        (r["probe"], r["measure"], r["test_language"]): (r["value"], r["variance"]) for r in rows
    } == expected


@pytest.fixture(scope="module")
def model_outputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("external")
    return directory, export_and_run_model(directory, QUICK_PROBES)


def test_each_kind_of_output_scores_as_learner(model_outputs):
    assert_scores_equal_learner_scores(*model_outputs)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "phone_clustering" else pytest.mark.slow)
        for name in ProbeRef.list_builtin_names()
    ],
)
def test_every_eligible_probe_scores_as_learner(tmp_path, name):
    """`phone_clustering` also reads the stimuli's log-Mel, so the hearing loss could affect its control."""
    try:
        study = load_scenario("quickstart", [*HOME, f'probes=["{name}"]'], validate_probes=False)
        needs = study.probes[0].make_probe(study.simulations[0].get_environment_info()).needs()
    except InputError:
        pytest.skip("the probe requires input files or more objects")
    if needs <= EXTERNAL_CAPABILITIES:
        sizes = {"talkers": 3, "pairs_per_phenomenon": 2, "words_per_band": 4, "passages": 8}
        table = {
            key: size
            for key, size in sizes.items()
            if key in study.probes[0].component.settings_type.model_fields
        }
        assert_scores_equal_learner_scores(tmp_path, export_and_run_model(tmp_path, {name: table}))
    else:
        assert "wrap the model" in run_export(tmp_path, "--probes", name, exit_code=2)


def test_log_probabilities_are_read_in_each_format(model_outputs, tmp_path):
    directory, table = model_outputs[0], pd.read_csv(model_outputs[0] / "values.csv")

    def score_file(path, exit_code=0):
        arguments = ["--items", directory / "export", "--log-probabilities", path]
        return invoke_cli("score", "probes", *arguments, exit_code=exit_code)

    expected = score_file(directory / "values.csv")
    assert "lextest was not scored: it needs --features." in expected
    table.assign(file="C:\\data\\" + table["file"])[::-1].to_csv(tmp_path / "excel.csv", sep=";", decimal=",")
    names = table["file"].str.removesuffix(".wav")
    table.assign(file=names).to_csv(tmp_path / "zerospeech.txt", sep=" ", header=False, index=False)
    assert score_file(tmp_path / "excel.csv") == score_file(tmp_path / "zerospeech.txt") == expected
    table[:1].to_csv(tmp_path / "short.csv")
    assert "has no row for" in score_file(tmp_path / "short.csv", 2)
    pd.concat([table, table[:1].assign(log_probability=99)]).to_csv(tmp_path / "twice.csv")
    assert "an earlier line" in score_file(tmp_path / "twice.csv", 2)


def test_mismatched_inputs_are_refused(model_outputs, tmp_path):
    directory = shutil.copytree(model_outputs[0] / "export" / "stimuli" / "lextest", tmp_path / "lextest")
    arguments = ["score", "probes", "--items", directory, "--features", model_outputs[0] / "features"]
    assert "require a positive --frame-rate" in invoke_cli(*arguments, exit_code=2)
    assert "correct frame_rate_hz" in invoke_cli(*arguments, "--frame-rate=100", exit_code=2)
    lines = (directory / "clips.csv").read_text().splitlines()
    write_text(directory / "clips.csv", "\n".join(lines[:-1]))
    assert "presents other clips" in invoke_cli(*arguments, "--frame-rate=50", exit_code=2)
    description = json.loads((directory / "probe.json").read_text())
    write_text(directory / "probe.json", json.dumps(description | {"key": "of another version"}))
    assert "have changed since the export" in invoke_cli(*arguments, "--frame-rate=50", exit_code=2)
    code_path = write_text(tmp_path / "probe.py", "open(__file__ + '.imported', 'w')")
    write_text(directory / "probe.json", json.dumps(description | {"id": f"{code_path}:Mine"}))
    assert "--trust-code" in invoke_cli(*arguments, "--frame-rate=50", exit_code=2)
    assert not list(tmp_path.glob("*.imported"))


def test_probe_that_needs_objects_is_refused_before_writing(tmp_path):
    assert "calls the learner's match" in run_export(
        tmp_path / "out", "--probes=word_recognition", exit_code=2
    )
    assert not (tmp_path / "out").exists()


def test_manual_example_trains_and_scores_outside_model(tmp_path):
    export, script, score = get_code_blocks("docs/export.md", "sh", "python")
    with chdir(tmp_path):
        reductions = [f"--set={override}" for override in [*DRY_HOME, "probe.abx.talkers=2", "infants=1"]]
        invoke_cli(*shlex.split(export.text)[1:], "--workers=1", *reductions)
        exec(script.text, {})
        invoke_cli(*shlex.split(score.text)[1:])
        errors = pd.read_csv("scores/scores.csv").set_index("measure")["value"]
        assert errors["error_within"] < errors["error_across"] < 0.45
        options = (
            "--items data/train/stimuli/abx/en.item --features features --frame-rate 100 --speaker across"
        )
        output = json.loads(invoke_cli("score", "abx", "--json", *options.split()))
    assert output["error"] == pytest.approx(errors["error_across"], abs=1e-4)
