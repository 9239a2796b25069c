"""The table of mean scores that is printed at the end of a run."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from infantsim.analysis.means import compute_means
from infantsim.analysis.notes import NO_GAZE_NOTE
from infantsim.analysis.population import Population
from infantsim.analysis.results import Results
from infantsim.formatting import format_count
from infantsim.registry import LearnerRef
from infantsim.report.elements import format_estimate, format_number, format_series
from infantsim.report.selection import CURVE_KEYS, MEASURE_KEYS, select_main_layers
from infantsim.report.study_text import list_caveats

MAX_ROWS = 24
MAX_AGES = 6
TEXT_COLUMN_COUNT = 3


def format_run_summary(results: Results) -> str:
    """Format the means by age. Only the layer that `select_main_layers` returns is shown."""
    notes = list_caveats(results)
    if any(NO_GAZE_NOTE in condition_notes for condition_notes in results.notes.values()):
        notes.append(NO_GAZE_NOTE)
    if results.scores.empty:
        return "\n".join(["There are no scores yet.", *notes])
    means, counts = (
        compute_means(results.scores, Population.from_infants(results.infants)),
        results.infant_counts,
    )
    curves = means[CURVE_KEYS].drop_duplicates()
    measures = curves[MEASURE_KEYS].drop_duplicates()
    # Every probe's first measure takes priority over any probe's second.
    priority = measures.groupby("probe", sort=False).cumcount().sort_values(kind="stable")
    measures = measures.loc[sorted(priority.index[: max(1, MAX_ROWS // len(counts))])]
    selected = measures.merge(select_main_layers(curves, results)).merge(means)
    ages = np.unique(selected["age_months"])
    ages = ages[np.unique(np.linspace(0, len(ages) - 1, MAX_AGES).round().astype(int))]

    rows = [["probe", "measure", "condition", *(f"{age:g} mo" for age in ages), "95% CI", "chance"]]
    footnotes = []
    for _, curve in islice(selected.groupby(CURVE_KEYS, sort=False), MAX_ROWS):
        last = curve.sort_values("age_months").iloc[-1].to_dict()
        if (is_incomplete := curve["infants"] < counts[last["condition"]]).any():
            footnotes = ["* Scores are missing for some of the condition's infants."]
        texts = curve["mean"].map(format_number) + np.where(is_incomplete, "*", "")
        cells = texts.set_axis(curve["age_months"]).reindex(ages, fill_value="")
        _, interval = format_estimate(last["mean"], last["low"], last["high"], last["sd"])
        chance = "" if np.isnan(last["chance"]) else format_number(last["chance"])
        series = format_series(last) + "†" * last["is_label_trained"]
        rows.append([last["probe"], series, last["condition"], *cells, interval, chance])
    footnotes += _describe_layers(selected, results)
    if omitted_count := len(curves) - (len(rows) - 1):
        footnotes.append(f"The report has {format_count(omitted_count, 'more row')}.")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if index < TEXT_COLUMN_COUNT else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join([*("  ".join(map(format, row, specs)).rstrip() for row in rows), *footnotes, *notes])


def _describe_layers(selected: pd.DataFrame, results: Results) -> Iterator[str]:
    if selected["is_label_trained"].any():
        yield "† This layer is trained on the attended objects' labels or images, like all of the learner's layers."
    infants = results.infants[
        results.infants["condition"].isin(selected.loc[selected["layer"] != "", "condition"])
    ]
    if not set(infants["learner.id"]) <= set(LearnerRef.list_builtin_names()):
        yield "A custom learner's deepest layer is shown, which may be trained on object labels."
