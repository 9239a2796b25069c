import re
import shutil

import numpy as np
import pytest
import soundfile

from infantsim.config.loader import load_scenario
from infantsim.report.audio_samples import read_audio_samples, update_audio_samples
from infantsim.report.page import write_report
from support.synthetic_results import make_results

SCENARIO = """
infants = 1
ages_months = [2]
probes = []
report_audio = "all"

[environment]
recordings = "talk.csv"
naming_rates = "uniform"
sample = 0.3
rt60_s = 0
snr_db = inf
attention = 1

[conditions.usual]

[conditions.other_learner]
learner.id = "cm"

[[conditions.noisy.changes]]
to_months = 1
environment.snr_db = 0
"""


@pytest.fixture
def scenario(tmp_path):
    """Write a scenario in which each object's name is a 0.5 s pure tone."""
    directory = tmp_path / "private"
    directory.mkdir()
    rows = ["file,speaker,object,text"]
    for name, frequency_hz in (("ball", 500), ("cup", 2000)):
        soundfile.write(
            directory / f"{name}.wav", 0.1 * np.sin(np.arange(8000) * frequency_hz * np.pi / 8000), 16000
        )
        rows.append(f"{name}.wav,ann,{name},<i>{name}")
    (directory / "talk.csv").write_text("\n".join(rows), "utf-8")
    (directory / "study.toml").write_text(SCENARIO, "utf-8")
    return directory / "study.toml"


def test_samples_use_most_distinctive_day_and_labels_match_audio(scenario, tmp_path):
    update_audio_samples(load_scenario(scenario), tmp_path)
    (quiet, noisy), notes = read_audio_samples(tmp_path, "all")
    assert (quiet.conditions, noisy.conditions, quiet.day, notes) == (
        ["usual", "other_learner"],
        ["noisy"],
        29,
        [],
    )
    assert quiet.utterances == noisy.utterances
    audio, is_silent = quiet.decode_audio(), np.ones(len(quiet.decode_audio()), bool)
    for utterance in quiet.utterances:
        span = slice(*(max(round(16000 * time_s), 0) for time_s in utterance["span_s"]))
        is_silent[max(span.start - 400, 0) : span.stop + 400] = False
        frequency_hz = np.abs(np.fft.rfft(audio[span], 16000)).argmax()
        assert frequency_hz == pytest.approx({"ball": 500, "cup": 2000}[utterance["attended"]], rel=0.2)
    assert 0 < is_silent.mean() < 1
    assert audio[is_silent].std() < 0.05 * noisy.decode_audio()[is_silent].std()

    shutil.rmtree(scenario.parent)
    assert "<audio" not in write_report(make_results(series=[]), tmp_path).read_text("utf-8")
    page = write_report(make_results(series=[], report_audio="all"), tmp_path).read_text("utf-8")
    assert len(re.findall('<audio controls [^>]* src="data:audio/flac;base64,ZkxhQ', page)) == 2
    assert "Day 29 in usual; other_learner" in page
    assert "&lt;i&gt;" in page
    assert "<i>" not in page


@pytest.mark.parametrize(("report_audio", "has_note"), [("synthetic", True), ("none", False)])
def test_private_samples_are_removed_unless_requested(scenario, tmp_path, report_audio, has_note):
    update_audio_samples(load_scenario(scenario), tmp_path)
    scenario.write_text(SCENARIO.replace('report_audio = "all"', "" if has_note else 'report_audio = "none"'))
    study = load_scenario(scenario)
    assert study.resolved["report_audio"] == report_audio
    assert len(list(tmp_path.rglob("*.flac"))) == 2
    update_audio_samples(study, tmp_path)
    page = write_report(make_results(series=[], report_audio=report_audio), tmp_path).read_text("utf-8")
    assert not list(tmp_path.rglob("*.flac"))
    assert "<audio" not in page
    assert ("may be private" in page) == has_note


def test_corrupt_sample_is_ignored_and_regenerated(scenario, tmp_path):
    update_audio_samples(load_scenario(scenario), tmp_path)
    before = read_audio_samples(tmp_path, "all")
    (tmp_path / "audio/sample-2.flac").write_bytes(b"fLaC")
    assert read_audio_samples(tmp_path, "all") == ([], [])
    update_audio_samples(load_scenario(scenario), tmp_path)
    assert read_audio_samples(tmp_path, "all") == before


def test_silent_environment_adds_note(scenario, tmp_path):
    update_audio_samples(
        load_scenario(scenario, ["environment.naming_scale=0", "ages_months=[0.1]"]), tmp_path
    )
    samples, notes = read_audio_samples(tmp_path, "all")
    assert (samples, notes[0]) == ([], "There is no sample of usual. No speech is annotated on days 0 to 2.")


def test_removed_input_skips_samples_without_error(scenario, tmp_path):
    study = load_scenario(scenario)
    shutil.rmtree(scenario.parent)
    update_audio_samples(study, tmp_path)
    assert read_audio_samples(tmp_path, "all") == ([], [])
