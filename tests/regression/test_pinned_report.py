"""Pins the result tables, the comparison tables, the figure file names and the exported files."""

import json

import numpy as np
import pandas as pd
import soundfile
from click.testing import CliRunner

from infantsim.analysis.tables import COLUMNS
from infantsim.cli.main import main
from infantsim.report.page import write_report
from support.pinning import assert_pinned
from support.synthetic_results import ABX, PARADIGMS, RECOGNITION, make_results

SCENARIO = """
infants = 2
ages_months = [0, 0.1]
probes = ["probe.py:Constant"]
report_audio = "all"
[environment]
recordings = "talk.csv"
naming_rates = "uniform"
sample = 0.5
naming_scale = 20
rt60_s = 0
snr_db = inf
[learner]
id = "cm"
[sweep]
"environment.attention" = [0.5, 1]
"""
PROBE = """
from infantsim.contracts import Outcome, Probe, Score

class Constant(Probe):
    def needs(self):
        return frozenset()

    def prepare(self):
        pass

    def run(self, learner, hearing):
        scores = [Score("size", 0.25, chance=0.0, variance=0.01), Score.share("=rate", 0.5, None)]
        return Outcome(scores, [{"item": "ball", "measure": "known", "value": 1.0, "extra": 3}])
"""


def summarize_csv(path):
    """Return the header, the row count and an order-sensitive summary of every column."""
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    table = table.drop(columns="meaning", errors="ignore")
    weights = 1 + np.arange(len(table)) % 7
    summary = {"header": ",".join(table), "row_count": len(table)}
    for name, column in table.items():
        if name.endswith("seed") or column.dtype.kind not in "if":
            codes, labels = pd.factorize(column)
            summary[name] = f"{codes @ weights}: {'|'.join(map(str, labels))}"
        else:
            finite = np.isfinite(column)
            summary[f"{name} sum"] = float(column[finite] @ weights[finite]) + 1000.0 * (~finite).sum()
    return summary


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def write_scenario(directory):
    rows = ["file,speaker,object,text"]
    for name, frequency_hz in (("ball", 500), ("cup", 2000)):
        tone = 0.1 * np.sin(np.arange(8000) * frequency_hz * np.pi / 8000)
        soundfile.write(directory / f"{name}.wav", tone, 16000)
        rows.append(f"{name}.wav,ann,{name},a {name}")
    (directory / "talk.csv").write_text("\n".join(rows), "utf-8")
    (directory / "probe.py").write_text(PROBE, "utf-8")
    (directory / "study.toml").write_text(SCENARIO, "utf-8")
    return directory / "study.toml"


def invoke_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_comparison_tables_and_figure_names_match_pins(tmp_path):
    results = make_results(
        ["snr_db=0", "snr_db=10", "snr_db=20"],
        12,
        (0, 9, 12),
        [*RECOGNITION, ABX[0], PARADIGMS[0], PARADIGMS[3]],
        environment={"sample": 0.01, "naming_scale": 6},
        real_infants={"trials": 8, "response_noise": 1.0},
        learner_seeds=3,
        vary_attention=True,
    )
    write_report(results, tmp_path)
    tables = {path.name: summarize_csv(path) for path in sorted(tmp_path.glob("comparisons/*.csv"))}
    assert_pinned("report_comparisons", {"files": list_files(tmp_path), "tables": tables}, rel_tolerance=1e-7)


def test_result_tables_and_audio_index_match_pins(tmp_path):
    invoke_cli("run", write_scenario(tmp_path), "--out", tmp_path / "out", "--workers", 1)
    tables = {name: summarize_csv(tmp_path / f"out/{name}.csv") for name in COLUMNS}
    for name in [name for name in tables["infants"] if name.startswith(("environment.recordings", "notes"))]:
        del tables["infants"][name]
    index = json.loads((tmp_path / "out/audio/samples.json").read_text("utf-8"))
    index["samples"] = [sample | {"said": sample["said"][:1]} for sample in index["samples"]]
    assert_pinned("report_tables", {"tables": tables, "audio_index": index | {"key": len(index["key"])}})


def test_listen_and_describe_files_match_pins(tmp_path):
    scenario, exports = write_scenario(tmp_path), {}
    for command, *options in (("listen", "--minutes", 0.2), ("describe", "--days", 2)):
        directory = tmp_path / command
        overrides = ["--set", "environment.implant_channels=8", "--set", "probes=[]"]
        invoke_cli(command, scenario, "--out", directory, "--age-months", 0, *options, *overrides)
        utterances = summarize_csv(directory / "utterances.csv")
        exports[command] = {"files": list_files(directory), "utterances": utterances}
    assert_pinned("report_exports", exports)
