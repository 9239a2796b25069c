"""`listen`, `describe` and `corpus` replace only their own unedited files, and never an input."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from infantsim.cli.main import main
from infantsim.io.outputs import stage_outputs

SCENARIO = """
ages_months = [0]
learner.id = "cm"
environment = { id = "recordings", recordings = "corpus.csv" }
"""
MANIFEST = "file,speaker,text,object\n{audio},ann,a ball,ball\n"
LISTEN = ["listen", "study.toml", "--age-months", "0", "--minutes", "0.01", "--out"]
DESCRIBE = ["describe", "study.toml", "--age-months", "0", "--days", "1", "--out"]
COMMANDS = {
    "listen": ([*LISTEN, "out"], "out/speech.wav"),
    "describe": ([*DESCRIBE, "out"], "out/utterances.csv"),
    "corpus": (["corpus", "corpus.csv", "--out", "out/manifest.csv"], "out/manifest.csv"),
}


@pytest.fixture(autouse=True)
def study_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("infantsim.execution.time_estimate.format_study_cost", lambda study: "")
    Path("study.toml").write_text(SCENARIO)
    Path("out").mkdir()
    write_corpus("corpus.csv", "ball.wav")


def write_corpus(manifest_name, audio_name):
    soundfile.write(audio_name, np.random.default_rng(0).uniform(-0.1, 0.1, 16_000), 16_000)
    Path(manifest_name).write_text(MANIFEST.format(audio=audio_name))


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_succeeds(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def assert_rejected(arguments, *expected_texts):
    initial_files = read_files()
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 2
    assert all(text in result.output for text in expected_texts), result.output
    assert read_files() == initial_files


@pytest.mark.parametrize("command", COMMANDS)
def test_only_unedited_output_is_replaced_without_overwrite(command):
    arguments, output_name = COMMANDS[command]
    output_path = Path(output_name)
    output_path.write_text("mine")
    assert_rejected(arguments, output_path.name, "--overwrite")
    assert_succeeds(*arguments, "--overwrite")
    assert_succeeds(*arguments)
    output_path.write_bytes(output_path.read_bytes() + b"edited")
    assert_rejected(arguments, output_path.name, "--overwrite")


@pytest.mark.parametrize(
    ("arguments", "manifest_name", "audio_name"),
    [
        ([*DESCRIBE, ".", "--set=environment.recordings=utterances.csv"], "utterances.csv", "ball.wav"),
        ([*LISTEN, "out"], "corpus.csv", "out/mix.wav"),
        ([*LISTEN, "out", "--set=sweep.environment.recordings=[corpus.csv, b.csv]"], "b.csv", "out/mix.wav"),
        (["corpus", "corpus.csv", "--out", "out/../corpus.csv"], "corpus.csv", "ball.wav"),
    ],
)
def test_input_is_not_replaced_with_overwrite(arguments, manifest_name, audio_name):
    write_corpus(manifest_name, audio_name)
    assert_rejected([*arguments, "--overwrite"], "is an input file")


def test_listen_keeps_user_file_named_heard():
    Path("out/heard.wav").write_text("mine")
    assert_succeeds(*LISTEN, "out", "--overwrite")
    assert Path("out/heard.wav").read_text() == "mine"


def stage_texts(names, inputs=()):
    options = {"inputs": inputs, "overwrite": False, "optional_patterns": ["rooms/*"]}
    with stage_outputs(Path("out"), [], **options) as directory:
        (directory / "rooms").mkdir()
        for name in names:
            (directory / name).write_text("generated")


def test_obsolete_output_is_deleted_unless_edited_or_an_input():
    stage_texts(["other", "rooms/obsolete", "rooms/edited", "rooms/input"])
    for name in ("edited", "mine"):
        Path("out/rooms", name).write_text("mine")
    stage_texts(["rooms/new"], inputs=[Path("out/rooms/input")])
    assert {path.name for path in Path("out").rglob("[!.]*")} == {
        "other",
        "rooms",
        "edited",
        "input",
        "mine",
        "new",
    }


def test_late_conflict_changes_no_file():
    Path("out/last").symlink_to("../corpus.csv")
    initial_files = read_files()
    with pytest.raises(ValueError, match="last, which infantsim did not write"):
        stage_texts(["first", "last"])
    assert read_files() == initial_files
