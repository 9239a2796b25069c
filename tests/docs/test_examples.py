"""Executes the manual's shell, Python and R examples on reduced studies."""

import re
import shlex
import shutil
import subprocess
from contextlib import chdir

import pandas as pd
import pytest
import soundfile
from click.testing import CliRunner

import infantsim
import infantsim.api  # Its modules must bind build_study before the fixture patches it.
from infantsim.cli.main import main
from infantsim.config import loader as scenario
from infantsim.config.document import assign_keys, get_probe_name
from infantsim.units import DAYS_PER_MONTH
from support.manual_pages import ROOT, get_code_blocks, read_page, write_example_inputs

BUILD_STUDY = scenario.build_study


def build_reduced_study(name, document, directory, *, validate_probes=True):
    """Validate the scenario as written, then reduce it to one day between ages, few objects and few talkers."""
    full_study = BUILD_STUDY(name, document, directory, validate_probes=validate_probes)
    overrides = {"infants": 2 if name == "attention" else 1}
    if validate_probes:
        days = range(len(full_study.ages_months) if name == "attention" else 2)
        overrides["ages_months"] = [day / DAYS_PER_MONTH for day in days]
    if "recordings" not in document["environment"]:
        overrides |= {"environment.objects": 4, "environment.bank_hours": 0.2, "environment.sample": 0.002}
        overrides |= {f"probe.{get_probe_name(probe)}.talkers": 2 for probe in document["probes"]}
    if name == "daylong":
        overrides["probe.abx.talkers"] = 2
    if name == "real":
        overrides["environment.naming_scale"] = 50
    return BUILD_STUDY(name, assign_keys(document, overrides), directory, validate_probes=validate_probes)


class PageRunner:
    """Executes each page once, and records its command outputs and Python namespace."""

    def __init__(self, directory):
        self.directory, self.outputs, self.namespace = directory, {}, {}

    def run_page(self, page):
        if page not in self.outputs:
            outputs = []
            for block in get_code_blocks(page):
                if block.file:
                    assert f"`{block.file}`" in read_page(page), (
                        "The page must tell the reader the file's name."
                    )
                elif block.language == "python":
                    exec(block.text, self.namespace)
                elif block.language == "sh":
                    outputs += map(self.run_command, block.text.splitlines())
            self.outputs[page] = outputs
        return self.outputs[page]

    def run_command(self, line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "make":
            recipe = re.search(rf"^{arguments[0]}:.*\n\t(.*)", read_page("Makefile"), re.MULTILINE)[1]
            return recipe if "/pytest " in recipe else self.run_command(recipe.removeprefix("$(BIN)/"))
        assert program == "infantsim"
        if arguments[0] == "probe":
            arguments += [f"--set=probe.{arguments[-1]}.{key}=2" for key in ("talkers", "passages")]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
        return result.stdout


@pytest.fixture(scope="module")
def page_runner(tmp_path_factory):
    directory = write_example_inputs(tmp_path_factory.mktemp("reader"))
    with pytest.MonkeyPatch.context() as patch, chdir(directory):
        patch.setattr("infantsim.config.loader.build_study", build_reduced_study)
        patch.setattr("infantsim.execution.cohort_layout.get_default_worker_count", lambda memory_gb: 1)
        patch.setattr("infantsim.execution.time_estimate.MAX_BENCHMARK_S", 1.0)
        yield PageRunner(directory)


def test_readme_commands_produce_report_and_figure(page_runner):
    demo_output, _, noise_output = page_runner.run_page("README.md")
    assert demo_output.endswith(f"Report: {page_runner.directory / 'runs' / 'quickstart' / 'report.html'}\n")
    assert re.findall(r"accuracy \(en\) +(\S+)", noise_output) == ["snr_db=0", "snr_db=20"]
    generated_path, readme_path = re.search(r"\tcp (.*) (.*)", read_page("Makefile")).groups()
    assert f"]({readme_path})" in read_page("README.md")
    for figure in (page_runner.directory / generated_path, ROOT / readme_path):
        assert {"snr_db=5", "snr_db=20"} <= set(re.findall(r">([^<]+)</text>", figure.read_text("utf-8")))


def test_tutorial_runs_extends_and_probes_study(page_runner):
    _, describe_output, run_output, extension_output, probed = page_runner.run_page("docs/first-study.md")
    assert soundfile.info("day/mix.wav").duration >= 60
    assert {"day.png", "day.TextGrid"} <= {path.name for path in (page_runner.directory / "day").iterdir()}
    assert "Real homes" in describe_output and "The study has 4 simulations" in describe_output
    assert (run_output.count(" mo "), extension_output.count(" mo ")) == (3, 4)
    assert "ids_preference" in probed and "ids_preference" not in extension_output
    last = page_runner.namespace["results"].exposure.query("days == 3").groupby("condition")
    namings, pairings = last["namings"].sum(), last["true_pairings"].sum()
    assert namings.nunique() == 1 and pairings["attention=0.3"] < pairings["attention=0.8"]


def read_final_comparison(table, measure):
    rows = pd.read_csv(f"runs/attention/comparisons/{table}.csv").query(f"measure == '{measure}'")
    return rows[rows["age_months"] == rows["age_months"].max()]


def test_results_python_example_matches_reported_means(page_runner):
    page_runner.run_page("docs/first-study.md")
    page_runner.run_page("docs/results.md")
    assert page_runner.namespace["curves"].shape == (4, 2)
    assert page_runner.namespace["curves"].iloc[-1].tolist() == pytest.approx(
        read_final_comparison("means", "accuracy")["mean"].tolist()
    )


def test_results_r_example_matches_reported_contrast(page_runner):
    libraries = ["Rscript", "-e", "library(lme4); library(metafor)"]
    if not shutil.which("Rscript") or subprocess.run(libraries, capture_output=True).returncode:
        pytest.skip("there is no Rscript with lme4 and metafor")
    page_runner.run_page("docs/first-study.md")
    script = [block.text for block in get_code_blocks("docs/results.md", "r")]
    script.append('write.csv(sizes, "sizes.csv"); cat(fixef(model)[2], file = "difference.txt")')
    (page_runner.directory / "page.R").write_text("\n".join(script), "utf-8")
    subprocess.run(["Rscript", "page.R"], check=True)
    difference = float((page_runner.directory / "difference.txt").read_text("ascii"))
    assert difference == pytest.approx(
        read_final_comparison("contrasts", "accuracy")["difference"].item(), abs=1e-5
    )
    sizes = pd.read_csv("sizes.csv")
    assert len(sizes) == 4
    assert sizes["ci.ub"].tolist() == pytest.approx(
        (sizes["yi"] + 1.96 * sizes["vi"] ** 0.5).tolist(), abs=1e-3
    )


def test_custom_data_examples_use_manifest_contents(page_runner):
    corpus_output, *_ = page_runner.run_page("docs/own-data.md")
    assert "Read 6 utterances" in corpus_output
    results = infantsim.load_results("runs/real")
    assert set(results.trials["item"]) == set(results.namings["item"]) == {"ball", "dog"}
    assert results.exposure["distinct_speech_hours"].max() * 3600 == pytest.approx(1.5 + 0.8 + 0.9 + 1)
    assert pd.read_csv("day_a.csv")["object"].dropna().tolist() == ["dog"]
    assert pd.read_csv("days/utterances.csv")["day"].tolist() == [189, 277]


def test_custom_learner_examples_train_and_score(page_runner):
    page_runner.run_page("docs/own-learner.md")
    assert set(infantsim.load_results("runs/mine").infants["learner.id"]) == {"MyLearner"}
    results = infantsim.load_results("runs/predictor")
    assert results.scores["probe"].tolist() == ["Backwards"] * 2
    assert results.infants["learner.hidden"].tolist() == [32] and results.exposure["updates"].max() > 3


@pytest.mark.slow
def test_gymnasium_example_ends_a_day_and_steps_two_environments(page_runner):
    page_runner.run_page("docs/world.md")
    assert page_runner.namespace["observation"]["log_mel"].shape == (400, 40)
    assert page_runner.namespace["observations"]["log_mel"].shape == (2, 400, 40)
