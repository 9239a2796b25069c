"""One step of the calibration, from a pilot study. It reads neither word order nor other languages."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from infantsim.analysis.comparisons import compute_comparisons
from infantsim.analysis.real_infants.calibration import (
    LEARNER_ID,
    PROBE_ID,
    InfantSettings,
    find_undersampling,
    make_infant_settings,
)
from infantsim.analysis.results import Results
from infantsim.lab.scoring.looking import LATENCY_S
from infantsim.settings import InputError
from infantsim.units import DAYS_PER_MONTH, Doubles, months_to_days

MIN_VOCABULARY_SIZES = 3
"""The number of parameters of the logistic curve."""
PILOT_HINT = "Run: infantsim run development --out DIR"


def compute_log_evidence(settings: InfantSettings, ages_months: Doubles) -> Doubles:
    """The stand-in for a simulation: the log of the correct pairings encoded by each age, up to a constant.

    Forgetting spares the acoustic layers, so this averages the logs of the total and of the retained pairings.
    """
    total = retained = 0.0
    evidence = [-np.inf]
    for day in range(months_to_days(ages_months.max())):
        encoding, recognition, retention_days = settings.compute_capacities((day + 1) / DAYS_PER_MONTH)
        total += encoding * recognition
        retained = (
            retained * np.exp(-1 / (settings.retention_scale * retention_days)) + encoding * recognition
        )
        evidence.append((np.log(total) + np.log(retained)) / 2)
    return np.array([evidence[months_to_days(age)] for age in ages_months])


def fit_encoding_ceiling(settings: InfantSettings, vocabulary: pd.DataFrame) -> float:
    """Fit a logistic function of the evidence to the simulated shares, and then the ceiling to the children's.

    The ceiling minimizes the largest error over ages, because a calibrated age must hold at each of them.
    """
    evidence = compute_log_evidence(settings, vocabulary["age_months"].to_numpy())
    simulated, children = vocabulary[["mean", "children"]].to_numpy().T / vocabulary["words"].to_numpy()

    def predict_shares(curve: Doubles, log_factor: float) -> Doubles:
        intercept, slope, asymptote = curve
        return np.asarray(asymptote * special.expit(intercept + slope * (evidence + log_factor)))

    curve = optimize.least_squares(
        lambda curve: predict_shares(curve, 0) - simulated, [-7, 2, 0.9], bounds=([-50, 0, 0], [50, 10, 1])
    ).x
    log_factor = optimize.minimize_scalar(
        lambda value: np.abs(predict_shares(curve, value) - children).max(), bracket=(-0.1, 0.1)
    ).x
    return min(settings.encoding_ceiling * float(np.exp(log_factor)), 1)


def predict_looking(settings: InfantSettings, ceiling: float, looking: pd.DataFrame) -> pd.DataFrame:
    """Interpolate each simulated measure at the evidence that the new `ceiling` would give."""
    parts = []
    for _, rows in looking.sort_values("age_months").groupby("measure"):
        evidence = compute_log_evidence(settings, rows["age_months"].to_numpy())
        new_evidence = evidence + np.log(ceiling / settings.encoding_ceiling)
        parts.append(rows.assign(mean=np.interp(new_evidence, evidence, rows["mean"])))
    return pd.concat(parts)


def fit_response_model(settings: dict[str, Any], looking: pd.DataFrame) -> dict[str, float]:
    """Looking above chance is proportional to `sensitivity`, and waiting time falls with `shift_rate_hz`."""
    shares, times_ms = (
        looking.loc[looking["measure"] == measure, ["mean", "children"]].to_numpy().T
        for measure in ("target_looking", "reaction_time_ms")
    )
    simulated, children = shares - 0.5
    simulated_ms, children_ms = times_ms.mean(axis=1) - 1000 * LATENCY_S
    return {
        "sensitivity": min(settings["sensitivity"] * (simulated @ children) / (simulated @ simulated), 1),
        "shift_rate_hz": settings["shift_rate_hz"] * simulated_ms / children_ms,
    }


def _load_pilot_settings(results: Results) -> InfantSettings:
    if len(results.infant_counts) > 1 or results.get_setting_values("learner.id") != {LEARNER_ID}:
        raise InputError(f'The study must have one condition, with learner.id = "{LEARNER_ID}". {PILOT_HINT}')
    if varied := [key for key in results.scenario["vary"] if key.startswith("learner")]:
        raise InputError(f"The study must not vary {varied[0]}. {PILOT_HINT}")
    settings = make_infant_settings(results.scenario["learner"])
    if not settings.limited_encoding:
        raise InputError("learner.encoding_ceiling cannot be fitted with learner.limited_encoding = false.")
    if undersampling := find_undersampling(results, results.infants, settings):
        raise InputError(f"{undersampling}, so the pilot encoded too little. Raise it, or lower the ceiling.")
    return settings


def _select_english_rows(tables: dict[str, pd.DataFrame], name: str, probe: str) -> pd.DataFrame:
    rows = tables.get(name, pd.DataFrame(columns=["probe", "test_language", "children"]))
    rows = rows[(rows["probe"] == probe) & (rows["test_language"] == "en")].dropna(subset="children")
    if rows.empty:
        raise InputError(f"The study has no English {probe} scores between 8 and 18 months. {PILOT_HINT}")
    return rows


def fit_pilot(results: Results) -> str:
    """Return the pilot's values beside the children's, and the fitted values as `--set` options."""
    settings = _load_pilot_settings(results)
    tables = compute_comparisons(results).tables if len(results.scores) else {}
    vocabulary = _select_english_rows(tables, "wordbank_vocabulary", "word_recognition")
    looking = _select_english_rows(tables, "peekbank", PROBE_ID)
    if vocabulary["mean"].nunique() < MIN_VOCABULARY_SIZES:
        raise InputError(
            f"The fit needs {MIN_VOCABULARY_SIZES} different vocabulary sizes between 8 and 18 months. "
            "Add ages to ages_months, or raise learner.encoding_ceiling and environment.sample."
        )
    ceiling = fit_encoding_ceiling(settings, vocabulary)
    response = fit_response_model(
        results.scenario["probe"][PROBE_ID], predict_looking(settings, ceiling, looking)
    )
    values = {"learner.encoding_ceiling": ceiling, "environment.sample": ceiling} | {
        f"probe.{PROBE_ID}.{key}": value for key, value in response.items()
    }
    return "\n\n".join(
        [
            vocabulary[["age_months", "words", "mean", "children"]].round(1).to_string(index=False),
            looking[["measure", "age_months", "mean", "children"]].round(3).to_string(index=False),
            " ".join(f"--set {key}={value:.2g}" for key, value in values.items()),
        ]
    )
