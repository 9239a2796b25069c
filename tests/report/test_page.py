import html
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from infantsim.analysis.results import read_table
from infantsim.analysis.tables import SERIES
from infantsim.cli.run_summary import format_run_summary
from infantsim.lab.probes.word_recognition import WordRecognition
from infantsim.report.page import write_report
from infantsim.report.plots import panels
from infantsim.report.sections.study_design import build_design_section
from support.marks import mark_slow
from support.synthetic_results import ABX, CHECKPOINT_KEYS, PARADIGMS, RECOGNITION, WORDS, make_results

SUBSAMPLING_WARNING = "Not full exposure: speech subsampled to 1%"
ACCURACY = RECOGNITION[:1]


def extract_text(markup):
    markup = re.sub(r"<style.*?</style>", "", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def render_report_text(results, directory):
    return extract_text(write_report(results, directory).read_text(encoding="utf-8"))


def read_figure_texts(directory):
    """Return the text of each saved figure. Parsing fails unless the file is well-formed XML."""
    roots = {path.stem: ElementTree.parse(path).getroot() for path in (directory / "figures").glob("*.svg")}
    return {
        name: " ".join(text.text or "" for text in root.iterfind(".//{*}text"))
        for name, root in roots.items()
    }


@pytest.fixture
def drawn_panels(monkeypatch):
    """Record the traces of each panel that is drawn."""
    recorded, draw_panel = [], panels.draw_panel

    def record_panel(axes, traces, *arguments, **options):
        recorded.append(traces)
        draw_panel(axes, traces, *arguments, **options)

    monkeypatch.setattr(panels, "draw_panel", record_panel)
    return recorded


def filter_traces(traces, kind):
    return [trace for trace in traces if trace.kind == kind]


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    series = [*RECOGNITION, *ABX, *PARADIGMS, ("devbench", "kl", "", "en")]
    write_report(make_results(series=series, environment={"sample": 0.01}), directory)
    return directory


def test_page_reports_exposure_scores_and_differences(report_directory):
    text = extract_text((report_directory / "report.html").read_text(encoding="utf-8"))
    assert "8 simulated infants in 2 conditions, evaluated at 0, 6, 9 and 12 months." in text
    assert "Voices are synthetic." in text
    assert " ".join(WordRecognition.__doc__.replace("`", " ").split()) in text
    assert "quiet 12 4 1.00% 10.6 6 7.20 12,002 12,000 to 12,003 6,000" in text
    assert "Condition Replays quiet 840" in text
    assert re.search(r"accuracy \(en\) quiet 12 4 of 4 0.9[12]\d? \[0.[89]\d+, 0.9\d+\] 0.50 0.50", text)
    assert re.search(r"error_across \(layer top, fr\) quiet 12 4 of 4 0.1\d \[.{10}\] 0.50 0.35 0.30", text)
    assert re.search(r"accuracy \(en\) noisy quiet 12 4 -0\.(10|09)", text)
    assert re.search(r"quiet 12 4 0.58 \[0.45, 0.70\] compatible 0.9\d \S+ \S+ not compatible -0.10", text)


def test_page_has_no_external_references(report_directory):
    page = (report_directory / "report.html").read_text(encoding="utf-8")
    targets = re.findall(r'(?:href="|src="|url\()([^")]*)', page)
    ids = re.findall(r' id="([^"]*)"', page)
    assert len(ids) == len(set(ids))
    assert set(targets) - {f"#{name}" for name in ids} == {"data:,"}
    assert "<script" not in page
    assert "http" not in page.replace("http-equiv", "")


def test_subsampling_is_labelled_in_all_real_infant_comparisons(report_directory):
    texts = read_figure_texts(report_directory)
    comparison_figures = {
        name for name in texts if re.search("beside-real|order-of|devbench|scoreboard", name)
    }
    assert len(comparison_figures) == 7
    assert {name for name, text in texts.items() if SUBSAMPLING_WARNING in text} == comparison_figures
    for name in ("metaeval", "scoreboard", "wordbank_vocabulary", "wordbank_words", "wordbank_correlations"):
        assert set(pd.read_csv(report_directory / f"comparisons/{name}.csv")["thinning"]) == {
            "thinned to 1% of the speech"
        }


def test_methods_cite_only_used_references(report_directory):
    methods = extract_text((report_directory / "report.html").read_text(encoding="utf-8")).rpartition(
        "Methods paragraph"
    )[2]
    paragraph, references = methods.split("References")
    for author in ("Bergelson", "Schatz", "Frank", "ManyBabies", "Bergmann", "Tan", "Gonzalez-Gomez"):
        assert f"{author} " in paragraph
        assert author in references
    assert "By 12 months, infants had heard 10.6 hours of speech." in paragraph
    assert "BabySLM" not in references


def test_figure_draws_infants_mean_interval_and_baselines(drawn_panels, tmp_path):
    results = make_results(("quiet",), 3, series=ABX[:1])
    write_report(results, tmp_path)
    _, traces = drawn_panels
    values = results.scores.pivot_table("value", "infant", "age_months")
    assert filter_traces(traces, "mean")[0].y == pytest.approx(values.mean())
    assert (
        pd.Series(filter_traces(traces, "infants")[0].y).dropna().tolist()
        == values.to_numpy().ravel().tolist()
    )
    assert filter_traces(traces, "interval")[0].y[1::3] == pytest.approx(
        values.mean() + 4.30265 * values.sem()
    )
    levels = {kind: filter_traces(traces, kind)[0].y[0] for kind in ("chance", "untrained", "log_mel")}
    assert levels == pytest.approx({"chance": 0.5, "untrained": 0.35, "log_mel": 0.3})


def test_y_limits_span_quarter_of_measure_range():
    ages = np.array([0.0, 12])
    figure = {"": [panels.Trace("mean", ages, np.array([0.49, 0.51]))]}
    assert panels.compute_y_limits([figure], [0, 12], (0, 1)) == pytest.approx((0.36, 0.64))


def test_y_limits_include_reference_band_at_single_age():
    ages, effects = np.array([4.0, 14]), np.array([2.0, 3])
    real = panels.Trace("reference", ages, effects, band=(effects - 0.5, effects + 0.5))
    figure = {"": [real, panels.Trace("mean", np.array([9.0]), np.zeros(1))]}
    assert panels.compute_y_limits([figure], [9], (-np.inf, np.inf)) == pytest.approx((-0.18, 3.18))


def test_comparison_figure_uses_corrected_age(drawn_panels, tmp_path):
    text = render_report_text(make_results(("quiet",), series=PARADIGMS[:1], months_preterm=3), tmp_path)
    _, *comparisons, probe_only = drawn_panels
    assert [filter_traces(traces, "mean")[0].x.tolist() for traces in comparisons] == [[-3, 3, 6, 9]] * 2
    assert filter_traces(probe_only, "mean")[0].x.tolist() == [0, 6, 9, 12]
    assert "quiet 12 9.0 corrected 4 0.40 [0.30, 0.50] compatible" in text


def test_single_infant_gets_note_instead_of_interval(drawn_panels, tmp_path):
    text = render_report_text(make_results(("default",), 1, (12,), [("my_probe", "ticks", "", "")]), tmp_path)
    assert "Confidence intervals need more than one infant per condition." in text
    assert "ticks default 12 1 of 1 0.90 too few infants" in text
    assert "my_probe, a custom probe" in text
    assert "Not full exposure" not in text
    assert not filter_traces(drawn_panels[0], "interval")


def test_attrition_breaks_mean_line_and_failures_are_listed(drawn_panels, tmp_path):
    def has_checkpoint(condition, infant, age):
        return condition == "quiet" and (infant < 3 or age < 9)

    text = render_report_text(
        make_results(
            series=ACCURACY, has_checkpoint=has_checkpoint, failures={("quiet", 3): "The loss is NaN."}
        ),
        tmp_path,
    )
    assert pd.isna(filter_traces(drawn_panels[0], "mean")[0].y).tolist() == [False, False, True, False, False]
    assert "accuracy (en) quiet 12 3 of 4" in text
    assert "quiet 3 The loss is NaN." in text
    assert "unfinished in 4 of 8 simulations" in text


def test_report_is_written_without_scores(tmp_path):
    assert "There are no scores yet." in render_report_text(
        make_results(has_checkpoint=lambda *_: False), tmp_path
    )


def test_subsampling_label_covers_conditions_and_changes(tmp_path):
    results = make_results(("a", "b", "c"), series=PARADIGMS[:1])
    results.infants.loc[results.infants["condition"] == "a", "environment.sample"] = 0.5
    results.scenario["conditions"] = {"b": {"changes": [{"environment": {"sample": 0.1}}]}}
    write_report(results, tmp_path)
    (legend,) = (text for name, text in read_figure_texts(tmp_path).items() if "beside-real" in name)
    assert "a [speech subsampled to 50%] b [speech subsampled to 10 to 100%] c [full exposure]" in legend


def test_user_text_is_escaped(tmp_path):
    names = ["<b>x</b> & $a_1^{$", "=1+1", "_ääni 声\x07 {{ 7 * 7 }}"]
    results = make_results([*names, "d", "e", "f"], 2, (12,), [("../</svg><i>", "$\\frac$", "<u>", "")])
    text = render_report_text(
        replace(results, scenario=results.scenario | {"name": "</title><em>"}), tmp_path
    )
    assert not re.search("<(b>x|i>|u>|em>)", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert all(name in text for name in names)
    figure_text = " ".join(read_figure_texts(tmp_path).values())
    assert all(name.replace("\x07", " ") in figure_text for name in [*names, "../</svg><i>: $\\frac$", "<u>"])
    assert "'=1+1" in set(pd.read_csv(tmp_path / "comparisons/contrasts.csv")["condition"])


def test_large_study_limits_traces_and_page_size(drawn_panels, tmp_path):
    path = write_report(
        make_results([f"snr_db={level}" for level in range(20)], 50, series=ACCURACY), tmp_path
    )
    styles = [
        {
            (trace.to_line().get_color(), trace.to_line().get_marker())
            for trace in filter_traces(panel, "mean")
        }
        for panel in drawn_panels
    ]
    assert [len(panel) for panel in styles] == [5, 5, 5, 5, 1]
    assert (
        max(sum(len(trace.x) for trace in filter_traces(panel, "infants")) for panel in drawn_panels) <= 250
    )
    (forest,) = (text for name, text in read_figure_texts(tmp_path).items() if "minus" in name)
    assert len(set(re.findall(r"snr_db=\d+", forest))) == 20
    assert path.stat().st_size < 500_000


def test_population_study_reports_slopes_variance_and_acquisition(drawn_panels, tmp_path):
    names = [f"snr_db={level}" for level in (0, 10, 20)]
    text = render_report_text(
        make_results(names, 9, (0, 4, 12), learner_seeds=3, vary_attention=True), tmp_path
    )
    assert re.search(r"accuracy \(en\) word_recognition 12 9 -0.006[67]\d* \[-0.006\d+, -0.006\d+\]", text)
    assert re.search(r"word_recognition snr_db=0 12 9 0.(30|29)\d? too few infants", text)
    assert re.search(r"snr_db=0 12 3 × 3 0.03\d (89|9\d)% \[\d+%, \d+%\] (9|1\d)% ", text)
    assert re.search(r"snr_db=20 snr_db=0 12 9 -0.13\d* \[.{10,20}\] -[23].\d+ \[.{10,14}\] 2 \(2\)", text)
    assert "snr_db=0 ball, book, dog 6 of 10" in text
    (curve,) = (
        trace
        for panel in drawn_panels
        for trace in filter_traces(panel, "mean")
        if trace.x[-1] == 20 and trace.y[0] < 1
    )
    assert curve.y == pytest.approx([0.94, 0.873, 0.807], abs=0.003)
    assert "crossed random factors" in text


def test_codebook_describes_all_comparison_columns(tmp_path):
    series, lab = [*RECOGNITION, *PARADIGMS[:1]], {"trials": 8, "response_noise": 1.0}
    write_report(
        make_results(infant_count=9, series=series, real_infants=lab, learner_seeds=3, vary_attention=True),
        tmp_path,
    )
    codebook = pd.read_csv(tmp_path / "comparisons/codebook.csv")
    tables = {path.name: pd.read_csv(path) for path in (tmp_path / "comparisons").glob("*.csv")}
    assert len(tables) == 17
    assert codebook["meaning"].notna().all()
    assert codebook.dropna().groupby("table")["column"].agg(list).to_dict() == {
        name: list(table) for name, table in tables.items() if name != "codebook.csv"
    }


def test_report_is_reproducible_and_removes_only_stale_generated_files(tmp_path):
    write_report(make_results(series=ABX[:1]), tmp_path)
    (tmp_path / "figures/figure-custom.svg").write_text("<svg/>", encoding="utf-8")
    results = make_results(("quiet",), series=ACCURACY)
    assert write_report(results, tmp_path).read_bytes() == write_report(results, tmp_path).read_bytes()
    assert set(read_figure_texts(tmp_path)) == {
        "figure-custom",
        "figure-summary",
        "figure-word_recognition-accuracy-en",
    }
    assert {path.name for path in (tmp_path / "comparisons").glob("*.csv")} == {
        "means.csv",
        "gains.csv",
        "halfway_ages.csv",
        "codebook.csv",
    }


def test_missing_user_table_omits_metaeval(tmp_path):
    results = make_results(
        series=PARADIGMS[:1], real_infants={"ids_preference": str(tmp_path / "missing.csv")}
    )
    text = render_report_text(results, tmp_path)
    assert re.search(
        "This comparison was omitted. real_infants.ids_preference: .*missing.csv does not exist", text
    )
    assert "Compatibility with" not in text


def make_irregular_results(seed):
    """Build a study of random shape with simulations, scores and baselines missing at random."""
    rng = np.random.default_rng(seed)
    all_series = [*RECOGNITION, *ABX[:2], *PARADIGMS]
    names = (
        ["NA", "1", "c", "d", "e", "f"]
        if seed % 2
        else [f"snr_db={level}" for level in (9, "inf", 0, 5, 1, 2)]
    )
    is_crossed = rng.random() < 0.4
    results = make_results(
        names[: rng.choice([1, 2, 4, 6], p=[0.25, 0.4, 0.25, 0.1])],
        rng.choice([4, 9, 12]) if is_crossed else rng.choice([1, 2, 3, 9]),
        sorted(rng.choice([0, 0.04, 7.5, 9, 12, 216], rng.integers(1, 4), replace=False)),
        [all_series[index] for index in rng.choice(len(all_series), 2, replace=False)],
        months_preterm=rng.choice([0, 2.5]),
        learner_seeds=3 if is_crossed else None,
        vary_attention=rng.random() < 0.5,
        real_infants={"trials": 8, "response_noise": 0.0} if rng.random() < 0.5 else {},
    )
    keys, scores = [*CHECKPOINT_KEYS, "probe"], results.scores
    retained = scores[keys].drop_duplicates().sample(frac=0.6, random_state=rng)
    tables = {name: results[name].merge(retained) for name in ("scores", "trials", "effects", "baselines")}
    tables["namings"] = results.namings.sample(frac=rng.choice([0, 0.5, 1]), random_state=rng)
    tables["scores"]["value"] *= rng.choice([0, 1e-7, 1, 1, -1e9])
    tables["scores"]["chance"] *= rng.choice([1, np.nan])
    tables["baselines"] = tables["baselines"].iloc[: rng.choice([0, 10**6])]
    return replace(results, **tables)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [*range(3), *mark_slow(*range(3, 8))])
def test_irregular_study_has_correct_means_and_no_nan_text(seed, tmp_path):
    results = make_irregular_results(seed)
    text = re.sub(
        r"We manipulated .*?\. |sweep\S+ \[.*?\]",
        "",
        render_report_text(results, tmp_path) + format_run_summary(results),
    )
    assert not re.search(r"\b(nan|inf|None)\b", text.replace("=inf", ""))
    keys = [*SERIES, "condition", "age_months"]
    actual = read_table(tmp_path / "comparisons/means.csv").set_index(keys)["mean"]
    assert actual.to_dict() == pytest.approx(results.scores.groupby(keys)["value"].mean().to_dict())


def test_nothing_is_marked_reliable_with_three_infants(tmp_path):
    results = make_results([f"snr_db={level}" for level in (0, 10, 20)], 3, (9,), PARADIGMS[:1])
    page = write_report(results, tmp_path).read_text(encoding="utf-8")
    assert not re.search(r'<td class="[^"]*(strong|good|bad)', page)
    assert re.search(r"snr_db=20 snr_db=0 9 3 -0.2\d too few infants", extract_text(page))
    for name in ("contrasts", "slopes"):
        assert pd.read_csv(tmp_path / f"comparisons/{name}.csv")[["low", "high"]].isna().all(axis=None)
    verdicts = pd.read_csv(tmp_path / "comparisons/metaeval.csv")[["verdict", "untrained_verdict"]]
    assert set(verdicts.stack()) == {"too few infants"}


def test_page_states_heard_talkers_and_label_trained_layers(tmp_path):
    results = make_results(("a", "b"), 4, (9,), [("abx", "error", "association_1", "en")])
    results.scores["talkers_heard"] = results.scores["condition"].map({"a": "some", "b": ""})
    text = render_report_text(results, tmp_path)
    assert re.search(r'<td class="[^"]*strong', (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "Some test talkers of abx were heard in training (a)." in text
    assert "Whether the test talkers of abx were heard in training is unknown (b)." in text
    assert "Test talkers of abx were heard in training, so" in format_run_summary(results)
    assert "Layers trained on the attended objects' labels or images: association_1." in text


def test_scatter_plot_identifies_every_word_at_its_marker(tmp_path):
    results = make_results(("quiet",))
    for table in (results.trials, results.namings):
        table["item"] = table["item"].replace("zebra", "<b>&\x07")
    write_report(results, tmp_path)
    root = ElementTree.parse(next(tmp_path.glob("figures/*age-of-acquisition*"))).getroot()
    tooltips = {
        circle.findtext("{*}title"): [float(circle.get(name)) for name in ("cx", "cy")]
        for circle in root.iterfind(".//{*}circle")
    }
    markers = np.array([[float(use.get(name)) for name in "xy"] for use in root.iterfind(".//{*}use")])
    words = [*WORDS[:-1], "<b>& "]
    assert set(tooltips) == set(words)
    assert all(np.abs(markers - position).max(axis=1).min() < 0.1 for position in tooltips.values())
    assert sorted(words, key=lambda word: -tooltips[word][0]) == words  # by naming count
    assert set(WORDS[:6]) <= {text.text for text in root.iterfind(".//{*}text")}


def test_notes_on_a_varied_setting_are_merged():
    notes = [f"Days are subsampled to {percent:g}% of their speech." for percent in (12.5, 3, 40)]
    results = replace(
        make_results(("a",)), notes={"a": [*notes, "Caregivers reuse 1,200 recordings.", "No."]}
    )
    expected = [
        "Days are subsampled to 3 to 40% of their speech.",
        "Caregivers reuse 1,200 recordings.",
        "No.",
    ]
    assert build_design_section(results).bullets == expected
