"""A study stored by a release opens completely, and is never mixed with results of other component versions."""

import dataclasses
import io
import json
import lzma
import os
import shutil
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import infantsim
from infantsim import InputError, LivesFailedError, api
from infantsim.config.loader import load_scenario
from infantsim.environments.home.settings import HomeSettings
from infantsim.lab.probes.devbench import Devbench
from infantsim.lab.probes.retrieval import Retrieval
from infantsim.lab.probes.word_recognition import WordRecognition
from infantsim.learners.listener import Listener
from infantsim.learners.settings.concept_matrix import ConceptMatrixSettings
from infantsim.learners.settings.listener import ListenerSettings
from infantsim.registry import LearnerRef, get_learner_specs
from infantsim.store.checkpoints import load_state
from regression.released import learner_outputs
from regression.released.learner_outputs import make_observation_space, summarize_state

OUTPUT_PROBE = f"{learner_outputs.__file__}:Answers"
RUN_OPTIONS = {"workers": 1, "progress": False}
VERSIONS_BY_RELEASE = {
    "0.1.0": {"home": 1, "listener": 1, "cm": 1},
    "0.2.0": {"home": 2, "listener": 2, "cm": 1},
    "0.3.0": {"home": 4, "listener": 5, "cm": 1},
}

all_releases = pytest.mark.parametrize("release", VERSIONS_BY_RELEASE, scope="module")


@pytest.fixture(scope="module")
def release():
    """The oldest release, for tests that are not marked `all_releases`."""
    return "0.1.0"


@cache
def decompress_archive(release):
    return lzma.decompress(Path(__file__).with_name(f"{release}.tar.xz").read_bytes())


@pytest.fixture
def archive_directory(release, tmp_path):
    with tarfile.open(fileobj=io.BytesIO(decompress_archive(release))) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def study(archive_directory):
    return archive_directory / "runs" / "study"


@pytest.fixture
def disabled_report(monkeypatch):
    monkeypatch.setattr("infantsim.api.write_report", lambda *arguments: None)


@pytest.fixture
def incremented_versions(monkeypatch, disabled_report):
    for component in (HomeSettings, ListenerSettings, WordRecognition):
        monkeypatch.setattr(component, "version", component.version + 1)


def run_study(study, *overrides):
    return infantsim.run(study.parents[1] / "study.toml", study, overrides=overrides, **RUN_OPTIONS)


def stub_probe(monkeypatch, probe_class):
    monkeypatch.setattr(probe_class, "prepare", lambda self: None)
    monkeypatch.setattr(probe_class, "run", learner_outputs.Answers.run)


def delete_tables(study):
    """Prevent the recovery of deleted results, as if they had never been computed."""
    for path in study.glob("*.csv"):
        path.unlink()


def read_files(directory, excluded_names=()):
    paths = [path for path in directory.rglob("[!.]*") if path.is_file() and path.name not in excluded_names]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_result_files(study):
    """Exclude the codebook, which has the installed descriptions, and the manifest, which has the current path."""
    return read_files(study, excluded_names=("codebook.csv", "study.json"))


def assert_outputs_close(actual, expected, label):
    np.testing.assert_allclose(actual, expected, 0, 2e-3 * np.abs(expected).max(), err_msg=label)


def assert_scores_match_release(study, results):
    columns = ["condition", "age_months", "layer", "measure"]
    expected = pd.read_csv(study.parents[1] / "probed.csv", keep_default_na=False).set_index(columns)["value"]
    actual = results.scores.query("probe == 'Answers'").set_index(columns)["value"]
    assert len(expected) == 84
    for series, values in expected.groupby(level=columns[:3]):
        assert_outputs_close(actual[values.index], values, str(series))


def test_every_archive_is_listed():
    archive_names = {path.name for path in Path(__file__).parent.glob("*.tar.xz")}
    assert archive_names == {f"{release}.tar.xz" for release in VERSIONS_BY_RELEASE}


@all_releases
def test_load_results_reads_every_stored_cell(study, release):
    for name, table in infantsim.load_results(study).items():
        stored = pd.read_csv(study / f"{name}.csv", dtype="str", keep_default_na=False)
        if name in ("scores", "effects") and release < "0.3.0":
            assert (table.pop("talkers_heard") == "").all()
        assert (list(table), len(table)) == (list(stored), len(stored))
        for column in table.select_dtypes("number"):
            np.testing.assert_allclose(table[column], pd.to_numeric(stored[column]), 1e-12)


@all_releases
def test_report_preserves_tables_and_names_stored_versions(study, release, monkeypatch):
    monkeypatch.setattr(HomeSettings, "version", 7)
    stored_files, versions = read_files(study, ["codebook.csv"]), VERSIONS_BY_RELEASE[release]
    api.report(study)
    assert stored_files.items() <= read_files(study).items()
    page = (study / "report.html").read_text("utf-8")
    versions_text = "used version {home} of home, version {listener} of listener and version {cm} of cm."
    assert f"We used infantsim {release} to simulate 2 infants" in page
    assert versions_text.format(**versions) in page
    assert f"These results were produced with version {versions['home']} of home (now 7)" in page
    assert "<audio" in page


@all_releases
def test_rerun_preserves_results_and_manifest_keys(study, disabled_report):
    stored_files, stored_manifest = read_result_files(study), json.loads((study / "study.json").read_bytes())
    assert run_study(study).infants["status"].tolist() == ["finished"] * 2
    assert read_result_files(study) == stored_files
    manifest = json.loads((study / "study.json").read_bytes())
    assert list(manifest) == list(stored_manifest), "the original release must still be able to read it"
    assert manifest["probes"] == stored_manifest["probes"]
    assert manifest["libraries"] == stored_manifest["libraries"]


@all_releases
def test_added_probe_reproduces_release_outputs_and_preserves_scores(study, disabled_report):
    stored_files, stored_scores = read_files(study / "lives"), infantsim.load_results(study).scores
    results = infantsim.probe(study, [OUTPUT_PROBE], **RUN_OPTIONS)
    assert_scores_match_release(study, results)
    assert stored_files.items() <= read_files(study / "lives").items()
    scores = results.scores.query("probe == 'word_recognition'").reset_index(drop=True)
    pd.testing.assert_frame_equal(scores, stored_scores)


@all_releases
@pytest.mark.parametrize(("directory_name", "learner_id"), [("0000", "listener"), ("0001", "cm")])
def test_resume_state_loads_into_unchanged_learner(study, release, directory_name, learner_id):
    directory, component = study / "lives" / directory_name, LearnerRef(learner_id)
    state, weights = load_state(directory / "state8.pt"), load_state(directory / "day8" / "weights.pt")
    ((learner_state, _),) = state["learners"]
    assert state["day"] == 8
    assert summarize_state({key: learner_state[key] for key in weights}) == summarize_state(weights)
    if component.version == VERSIONS_BY_RELEASE[release][learner_id]:
        settings = component.settings_type.from_table({"codes": 16} if learner_id == "cm" else {})
        learner = component.load_class()(settings, make_observation_space(False), 0, "cpu")
        learner.load_state(learner_state)
        assert summarize_state(learner.state()) == summarize_state(learner_state)


@all_releases
def test_learners_reproduce_release_outputs_from_release_weights(archive_directory):
    expected = np.load(archive_directory / "answers.npz")
    for index, record in enumerate(json.loads((archive_directory / "outlines.json").read_bytes())):
        component = LearnerRef(record["id"])
        settings = component.settings_type.from_table(record["settings"])
        learner = component.load_class()(settings, make_observation_space(record["sees"]), 1, "cpu")
        weights = learner_outputs.sample_state(record["weights"], np.random.RandomState(0))
        if record["version"] != component.version:
            weights = learner.migrated(weights, record["version"])
        learner.load_weights(weights)
        actual = learner_outputs.project_outputs(learner, record["sees"])
        for key in [key for key in expected if key.startswith(f"{index} ")]:
            assert_outputs_close(actual[key.split()[1]], expected[key], f"{record['id']} {key}")


@all_releases
@pytest.mark.parametrize("override", ["ages_months=[0, 0.25, 0.5]", "ages_months=[0.1]", "infants=2"])
def test_outdated_study_rejects_further_training(study, release, incremented_versions, override):
    stored_files = read_files(study)
    version = VERSIONS_BY_RELEASE[release]["home"]
    message = rf"stored environment\.version={version}, installed .* would mix .*another --out.*{release}"
    with pytest.raises(InputError, match=message):
        run_study(study, override)
    assert read_files(study) == stored_files


@pytest.mark.parametrize("release", ["0.3.0"], scope="module")
def test_study_of_current_versions_resumes_from_stored_state(study, disabled_report):
    stored_files = read_files(study / "lives", ["state8.pt"])
    results = run_study(study, "ages_months=[0, 0.25, 0.3]")
    assert stored_files.items() <= read_files(study / "lives").items()
    hours = results.exposure.pivot(index="age_months", columns="condition", values="speech_hours")
    assert hours.loc[0.3].tolist() == pytest.approx(hours.loc[0.25] * 9 / 8, rel=0.1)
    assert (hours.loc[0.3] > hours.loc[0.25]).all()


def test_unfinished_outdated_simulation_is_evaluated_without_resuming(study, incremented_versions):
    shutil.rmtree(study / "lives" / "0001" / "day8")
    delete_tables(study)
    with pytest.raises(InputError, match=r"infant 0 of cm has no checkpoint at 0\.25 months"):
        run_study(study)
    results = infantsim.probe(study, [OUTPUT_PROBE], **RUN_OPTIONS)
    assert results.infants["status"].tolist() == ["finished", "unfinished"]
    age_counts = results.scores.groupby("probe")["age_months"].nunique()
    assert age_counts.to_dict() == {"Answers": 2, "word_recognition": 2}
    assert (study / "lives" / "0001" / "state8.pt").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("environment.snr_db=0", "snr_db=5, requested environment.snr_db=0"),
        ("environment.languages={fr=1}", "environment.languages"),
        (
            "changes=[{from_months=0.1, environment={attention=1}}]",
            "=0.5, requested environment.attention=1 from",
        ),
        ("seed=2", "a different seed"),
    ],
)
def test_outdated_study_rejects_changed_scenario(study, incremented_versions, override, message):
    stored_files = read_files(study)
    with pytest.raises(InputError, match=message):
        run_study(study, override)
    assert read_files(study) == stored_files


def test_outdated_study_is_probed_if_input_is_parsed_differently_but_not_if_edited(
    study, incremented_versions, caplog
):
    manifest, path = json.loads((study / "study.json").read_bytes()), study.parents[1] / "noise.wav"
    soundfile.write(path, np.random.RandomState(0).uniform(-0.1, 0.1, 160_000), 16_000)
    manifest["document"]["environment"]["noise"] = path.name
    for record in manifest["lives"]:
        record["history"][0][1]["environment.noise"] = "0" * 24
    (study / "study.json").write_text(json.dumps(manifest), "utf-8")
    with pytest.raises(InputError, match=r"different contents of environment\.noise"):
        infantsim.probe(study, [OUTPUT_PROBE], **RUN_OPTIONS)
    os.utime(path, (0, 0))
    assert_scores_match_release(study, infantsim.probe(study, [OUTPUT_PROBE], **RUN_OPTIONS))
    assert "environment.noise is now parsed differently" in caplog.text


def test_outdated_study_rejects_meaning_probe_if_its_objects_changed(study, incremented_versions):
    """0.2.0 took a `Total` row of the naming rates for an object."""
    path = study / "lives" / "0000" / "day8" / "exposure.json"
    path.write_text(path.read_text().replace('"baby"', '"total"'))
    with pytest.raises(InputError, match="was trained with the objects total"):
        infantsim.probe(study, [OUTPUT_PROBE], **RUN_OPTIONS)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"], scope="module")
def test_added_probe_receives_stored_object_ids(study, disabled_report, monkeypatch):
    """Merged synonyms would now rank dog before book and toe."""
    received = set()

    def run_probe(probe, learner, hearing):
        received.add(probe.upbringing.objects)
        return learner_outputs.Answers.run(probe, learner, hearing)

    monkeypatch.setattr(Retrieval, "prepare", lambda self: None)
    monkeypatch.setattr(Retrieval, "run", run_probe)
    for overrides in ({}, {"probe.retrieval.talkers": 2}):
        infantsim.probe(study, ["retrieval"], overrides=overrides, **RUN_OPTIONS)
    assert received == {("diaper", "foot", "hand", "baby", "book", "toe")}


def test_outdated_study_with_verb_as_object_takes_new_probe(study, disabled_report):
    manifest = json.loads((study / "study.json").read_bytes())
    values = {"objects": ["diaper", "foot", "hand", "baby", "book", "eat"], "naming_rates": "uniform"}
    manifest["document"]["environment"] |= values
    for record in manifest["lives"]:
        record["settings"]["environment"] |= values
        record["history"][0][1] |= {f"environment.{key}": value for key, value in values.items()}
    (study / "study.json").write_text(json.dumps(manifest), "utf-8")
    for path in study.glob("lives/*/day*/exposure.json"):
        path.write_text(path.read_text().replace('"toe"', '"eat"'))
    scores = infantsim.probe(study, [OUTPUT_PROBE], **RUN_OPTIONS).scores
    assert set(scores.query("measure == 'eat'")["condition"]) == {"listener", "cm"}


def test_study_from_newer_version_loads_and_rejects_probes(study, monkeypatch):
    monkeypatch.setattr(ConceptMatrixSettings, "version", 0)
    with pytest.raises(InputError, match=r"version=1, installed learner\.version=0 \(cm\).* Upgrade"):
        infantsim.probe(study, [OUTPUT_PROBE], **RUN_OPTIONS)
    assert len(infantsim.load_results(study).scores) == 8


def test_migration_preserves_stored_defaults_and_initial_weights(study, incremented_versions, monkeypatch):
    """The listener changes its weight keys and initialization, and `cm` changes its default for `lags`."""
    initialize, load_weights, migrate = Listener.__init__, Listener.load_weights, Listener.migrated

    def initialize_with_other_seed(self, settings, space, seed, device):
        initialize(self, settings, space, seed + 1, device)

    class ChangedDefaults(ConceptMatrixSettings):
        version = ConceptMatrixSettings.version + 1
        lags: int = 3

    monkeypatch.setattr(Listener, "__init__", initialize_with_other_seed)
    monkeypatch.setattr(Listener, "migrated", lambda self, *arguments: {"new": migrate(self, *arguments)})
    monkeypatch.setattr(Listener, "load_weights", lambda self, weights: load_weights(self, weights["new"]))
    specs = get_learner_specs()
    monkeypatch.setitem(specs, "cm", dataclasses.replace(specs["cm"], settings_type=ChangedDefaults))
    assert_scores_match_release(study, infantsim.probe(study, [OUTPUT_PROBE], **RUN_OPTIONS))


def test_corrupt_outdated_checkpoint_is_reported_and_preserved(study, incremented_versions):
    path = study / "lives" / "0001" / "day8" / "weights.pt"
    path.write_bytes(corrupt_bytes := path.read_bytes()[:-40])
    with pytest.raises(
        LivesFailedError, match=r"weights\.pt is corrupt, and only version 1 of .*Restore"
    ) as raised:
        infantsim.probe(study, [OUTPUT_PROBE], **RUN_OPTIONS)
    evaluations = raised.value.results.scores.drop_duplicates(["probe", "condition", "age_months"])
    assert evaluations["probe"].value_counts().to_dict() == {"word_recognition": 4, "Answers": 3}
    assert len(run_study(study).scores) == len(raised.value.results.scores)
    assert path.read_bytes() == corrupt_bytes


def test_changed_probe_preserves_scores_and_logs_remedy(study, incremented_versions, caplog):
    stored_files = read_result_files(study)
    infantsim.probe(study, ["word_recognition"], **RUN_OPTIONS)
    assert read_result_files(study) == stored_files
    assert "--probes word_recognition_2 --set probe.word_recognition_2.id=word_recognition" in caplog.text


@pytest.mark.parametrize("is_score_missing", [True, False], ids=["missing_score", "changed_settings"])
def test_probe_versions_get_distinct_names(study, incremented_versions, monkeypatch, is_score_missing):
    stub_probe(monkeypatch, WordRecognition)
    stored_values = infantsim.load_results(study).scores["value"].tolist()
    if is_score_missing:
        next(study.glob("lives/0001/day8/probe-*")).unlink()
        delete_tables(study)
    for _ in range(2):
        results = run_study(study, *[] if is_score_missing else ["probe.word_recognition.talkers=3"])
        scores = dict(list(results.scores.groupby("probe")))
        assert list(scores) == ["word_recognition", "word_recognition_earlier"]
        assert (
            scores["word_recognition_earlier"]["value"].tolist()
            == stored_values[: 6 if is_score_missing else 8]
        )
        assert "accuracy" not in set(scores["word_recognition"]["measure"])
        assert len(scores["word_recognition"].groupby(["condition", "age_months"])) == 4
    assert results.scenario["probe"]["word_recognition_earlier"]["talkers"] == 2


def test_setting_missing_from_fingerprint_counts_as_default(study, disabled_report):
    manifest = json.loads((study / "study.json").read_bytes())
    specs = load_scenario(study.parents[1] / "study.toml").simulations
    for record, spec in zip(manifest["lives"], specs, strict=True):
        record["history"] = json.loads(json.dumps(spec.compute_fingerprint(8)))
        del record["history"][0][1]["environment.naming_repeat"]
    (study / "study.json").write_text(json.dumps(manifest), "utf-8")
    with pytest.raises(InputError, match=r"naming_repeat=0\.\d+, requested environment\.naming_repeat=0\.88"):
        run_study(study, "environment.naming_repeat=0.88")
    assert len(run_study(study).scores) == 8


def test_scores_are_preserved_when_default_piper_models_change(study, disabled_report, monkeypatch):
    """A probe's settings do not include the versions of the voices that they select."""
    stub_probe(monkeypatch, WordRecognition)
    monkeypatch.setattr("infantsim.lab.settings.validate_engines", lambda *arguments: None)
    options = {"overrides": {"probe.neural": {"id": "word_recognition", "voices": "piper"}}, **RUN_OPTIONS}
    infantsim.probe(study, ["neural"], **options)
    stored_files = read_result_files(study)
    monkeypatch.setattr("infantsim.materials.voices.piper.models.REVISION", "another")
    infantsim.probe(study, ["neural"], **options)
    assert read_result_files(study) == stored_files


def test_upgraded_probe_scores_again_only_if_its_input_file_was_edited(study, disabled_report, monkeypatch):
    stub_probe(monkeypatch, Devbench)
    target, distractor = infantsim.load_results(study).trials["item"].unique()[:2]
    options = {"overrides": {"probe.devbench.table": "looks.csv"}, **RUN_OPTIONS}

    def count_scores(proportion):
        rows = f"word,distractor,prop_target_looking\n{target},{distractor},{proportion}\n"
        (study.parents[1] / "looks.csv").write_text(rows)
        return infantsim.probe(study, ["devbench"], **options).scores["probe"].value_counts().to_dict()

    expected = {"word_recognition": 8, "devbench": 84}
    assert count_scores(0.6) == expected
    monkeypatch.setattr(Devbench, "version", Devbench.version + 1)
    assert count_scores(0.6) == expected
    assert count_scores(0.7) == expected | {"devbench_earlier": 84}
