"""Sentences on each condition's simplifications and on the outcome of its training regime."""

from collections.abc import Iterator

import pandas as pd

from infantsim.formatting import format_range
from infantsim.store.manifest import StudyManifest

NO_GAZE_NOTE = (
    "The learner never directed its gaze, so caregiver responsiveness was not contingent on the learner."
)


def build_condition_notes(manifest: StudyManifest, exposure: pd.DataFrame) -> dict[str, list[str]]:
    totals = exposure.groupby("condition")[["days", "looks"]].sum()
    passive_conditions = totals.index[(totals["days"] > 0) & (totals["looks"] == 0)]
    notes: dict[str, list[str]] = {}
    for record in manifest.simulations:
        is_responsive = any(values.get("environment.responsiveness") for _, values in record.fingerprint)
        gaze_notes = [NO_GAZE_NOTE] if is_responsive and record.condition in passive_conditions else []
        existing = notes.setdefault(record.condition, [])
        existing += [note for note in record.notes + gaze_notes if note not in existing]
    for condition, rows in exposure[exposure["days"] > 0].groupby("condition"):
        notes[str(condition)] += _describe_training(rows[rows["age_months"] == rows["age_months"].max()])
    return notes


def _describe_training(rows: pd.DataFrame) -> Iterator[str]:
    """Describe early stopping, update matching and repetition for one condition at one age."""
    rows = rows.dropna(axis="columns", how="all")

    def format_column(column: str, format_spec: str = ",.0f", scale: float = 1) -> str:
        return format_range(scale * rows[column].dropna(), lambda value: format(value, format_spec))

    prefix, total = f"At {rows['age_months'].iloc[0]:g} months", f"{len(rows)} simulations"
    if "held_out_score" in rows:
        criteria = " or ".join(sorted(set(rows["stopped_by"]) - {"none"}))
        yield (
            f"{prefix}, training ran to epoch {format_column('epochs')} and early stopping selected epoch "
            f"{format_column('kept_epoch')} (criterion: {criteria} on held-out days)."
        )
        if count := ((rows["stopped_by"] != "none") & (rows["kept_epoch"] == rows["epochs"])).sum():
            yield f"In {count} of {total} the last epoch was the best, so training may not have converged."
        if "held_out_reused_share" in rows and rows["held_out_reused_share"].max() >= 0.005:
            yield (
                f"Of the held-out utterances, {format_column('held_out_reused_share', scale=100)}% were "
                "recordings that also occurred in training, which favours later epochs."
            )
    if "kept_epoch" in rows and (count := ((rows["stopped_by"] == "none") & (rows["epochs"] > 1)).sum()):
        yield f"{prefix}, {count} of {total} ran all epochs, with no validation score for early stopping."
    if "updates_to_match" in rows:
        updates, target = format_column("updates"), format_column("updates_to_match")
        yield f"{prefix}, the learner had made {updates} updates, and its paired simulation {target}."
    if "repeated_hours" in rows and rows["repeated_hours"].any():
        hours = format_column("repeated_hours", ",.1f")
        yield f"{prefix}, repetition amounted to {hours} hours of speech, which are not counted as input."
