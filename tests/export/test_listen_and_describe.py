"""Runs `listen` and `describe` from the command line and measures their output files."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from click.testing import CliRunner
from praatio import textgrid
from pyroomacoustics.experimental import measure_rt60

from infantsim.cli.main import main
from infantsim.config.loader import load_scenario
from support.home_env import collect_day, make_home_env
from support.marks import mark_slow

SCENARIO = """
infants = 2
ages_months = [0, 12]
probes = ["word_recognition"]
probe.word_recognition.talkers = 2
[environment]
bank_hours = 1
objects = 20
[learner]
id = "cm"
"""


@pytest.fixture
def invoke_cli(tmp_path, monkeypatch):
    (tmp_path / "home.toml").write_text(SCENARIO)
    monkeypatch.setattr("infantsim.execution.time_estimate.MAX_BENCHMARK_S", 1.0)

    def invoke_command(name, *arguments, exit_code=0, **settings):
        overrides = [f"--set=environment.{key}={value}" for key, value in settings.items()]
        command_line = [
            name,
            str(tmp_path / "home.toml"),
            "--out",
            str(tmp_path),
            *map(str, arguments),
            *overrides,
        ]
        result = CliRunner().invoke(main, command_line, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return invoke_command


def read_export(directory):
    stems = [
        soundfile.read(directory / f"{name}.wav", dtype="float32")[0] for name in ("mix", "speech", "noise")
    ]
    return *stems, pd.read_csv(directory / "utterances.csv", keep_default_na=False)


@pytest.mark.parametrize(
    ("snr_db", "rt60_s", "sample"), [(-5, 0.9, 0.004), *mark_slow((5, 0.45, 1), (20, 0.2, 0.05))]
)
def test_listen_stems_have_configured_snr_and_rt60(invoke_cli, tmp_path, snr_db, rt60_s, sample):
    invoke_cli("listen", "--age-months", 6, "--minutes", 20, snr_db=snr_db, rt60_s=rt60_s, sample=sample)
    mix, speech, noise, rows = read_export(tmp_path)
    assert np.array_equal(mix, speech + noise) and 1200 <= len(mix) / 16_000 < 1210
    spans = [
        slice(round(onset_s * 16_000), round((onset_s + duration_s) * 16_000))
        for onset_s, duration_s in rows[["onset_s", "duration_s"]].values
    ]
    measured = np.array(
        [10 * np.log10(np.sum(speech[span] ** 2) / np.sum(noise[span] ** 2)) for span in spans]
    )
    assert len(rows) > 500 and spans[-1].stop <= len(mix) + 1
    assert measured.mean() == pytest.approx(snr_db, abs=0.4)
    low_db, high_db = np.percentile(measured - snr_db + 5, [10, 90])
    assert -9 < low_db < -4 and 12 < high_db < 24  # the deciles of day-long recordings
    assert np.abs(measured - rows.snr_db).max() < 0.5
    impulse_responses = [soundfile.read(path)[0] for path in (tmp_path / "rooms").glob("*.wav")]
    assert [measure_rt60(item, 16_000, 20) for item in impulse_responses] == pytest.approx(
        [rt60_s] * 20, rel=0.1
    )
    assert not (tmp_path / "heard.wav").exists() and (tmp_path / "day.png").read_bytes()[1:4] == b"PNG"


def test_reverberation_continues_across_step_boundaries():
    observations, rows = collect_day(make_home_env(sample=0.03, snr_db=np.inf, rt60_s=1.0))
    ends = np.rint((rows.onset_s + rows.duration_s) * 16_000).astype(int)
    boundaries = [end + -end % 64_000 for end in ends if 400 < -end % 64_000 < 3200]
    assert len(boundaries) >= 3
    for boundary in boundaries:
        assert (
            0.4
            < observations["audio"][boundary : boundary + 400].std()
            / observations["audio"][boundary - 400 : boundary].std()
            < 1.7
        )


def test_textgrid_words_and_phones_align_with_audio(invoke_cli, tmp_path):
    invoke_cli("listen", "--age-months", 12, "--minutes", 2, snr_db="inf", rt60_s=0, sample=0.05)
    mix, _, noise, rows = read_export(tmp_path)
    grid = textgrid.openTextgrid(tmp_path / "day.TextGrid", includeEmptyIntervals=False)
    assert [
        item.label for item in grid.getTier("utterances").entries
    ] == rows.text.tolist() and not noise.any()
    in_word = np.zeros(len(mix), bool)
    for start_s, end_s, _ in grid.getTier("words").entries:
        in_word[round((start_s - 0.02) * 16_000) : round((end_s + 0.02) * 16_000)] = True
    assert np.sum(mix[~in_word] ** 2) < 1e-4 * np.sum(mix**2) and in_word.mean() < 0.8

    def compute_high_frequency_ratios(labels):
        phones = (item for item in grid.getTier("phones").entries if item.label in labels)
        segments = [
            mix[round((phone.start + 0.02) * 16_000) : round((phone.end - 0.02) * 16_000)] for phone in phones
        ]
        return np.array(
            [np.mean(np.diff(item) ** 2) / np.mean(item**2) for item in segments if len(item) > 80]
        )

    assert np.quantile(compute_high_frequency_ratios({"s"}), 0.1) > np.quantile(
        compute_high_frequency_ratios({"æ", "uː", "oʊ", "ɑː"}), 0.9
    )


def test_exports_match_learner_input(invoke_cli, tmp_path):
    settings = {"sample": 0.005, "implant_channels": 8}
    assert "heard.wav" in invoke_cli("listen", "--age-months", 1, "--minutes", 2, "--infant", 1, **settings)
    listened, heard = read_export(tmp_path)[-1], soundfile.read(tmp_path / "heard.wav", dtype="float32")[0]
    output = invoke_cli("describe", "--age-months", 1, "--days", 2, "--infant", 1, **settings)
    described = pd.read_csv(tmp_path / "utterances.csv", keep_default_na=False)
    family_seed = load_scenario(tmp_path / "home.toml").get_simulation(None, 1).family_seed
    observations, rows = collect_day(make_home_env(**settings), family_seed, day=30)
    assert np.array_equal(observations["audio"], heard[: len(observations["audio"])])
    assert set(listened.day) == set(described.day) == {30, 31}
    assert described.text[: len(listened)].tolist() == listened.text.tolist()
    pd.testing.assert_frame_equal(described.query("day == 30"), rows, check_dtype=False)
    assert f"{len(described) / 2:.1f}" in output and "2 simulations, 730 days and 10.6 hours" in output

    invoke_cli("listen", "--age-months", 1, "--minutes", 0.1, sample=1e-7)
    assert not (tmp_path / "heard.wav").exists() and read_export(tmp_path)[-1].empty


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["listen", "--age-months", 6, "--minutes", 5000], "--minutes 5000 must be"),
        (["listen", "--age-months", -1, "--minutes", 1], "set prenatal = true"),
        (["listen", "--age-months", "nan", "--minutes", 1], "is not an age"),
        (["describe", "--age-months", 70, "--days", 500], "day 2630 (86.4 months) is outside"),
        (["describe", "--age-months", 6, "--days", 1, "--infant", 2], "There is no infant 2"),
    ],
)
def test_invalid_request_writes_no_files(invoke_cli, tmp_path, arguments, message):
    assert message in invoke_cli(*arguments, exit_code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["home.toml"]


def test_exports_skip_probe_compatibility_check(invoke_cli, tmp_path):
    settings = {"objects": "[ball]", "sample": 0.02, "naming_scale": 100, "bank_hours": 0.05}
    assert "at least 2 objects" in invoke_cli("run", exit_code=2, **settings)
    invoke_cli("listen", "--age-months", 6, "--minutes", 2, **settings)
    assert set(read_export(tmp_path)[-1].named) == {"", "ball"}
    assert "Did you mean talkers" in invoke_cli(
        "describe", "--age-months", 6, "--days", 1, "--set=probe.word_recognition.talker=2", exit_code=2
    )
