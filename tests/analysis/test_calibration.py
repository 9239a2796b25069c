"""The calibration's status in the report, its fit, and the comparisons with Peekbank and Wordbank's percentiles."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import special

from infantsim.analysis.real_infants.calibration import find_departures, list_fitted_parameters
from infantsim.analysis.real_infants.calibration_fit import (
    compute_log_evidence,
    fit_encoding_ceiling,
    fit_pilot,
    predict_looking,
)
from infantsim.analysis.real_infants.peekbank import MEASURES, compare_with_peekbank, load_looking_norms
from infantsim.analysis.real_infants.references import DATA_DIRECTORY
from infantsim.analysis.real_infants.wordbank import (
    get_word_curves,
    predict_vocabulary_percentile,
    predict_vocabulary_size,
)
from infantsim.analysis.refit import fit_vocabulary_percentiles, read_looking_norms
from infantsim.config.loader import load_scenario
from infantsim.config.specs import format_value
from infantsim.learners.settings.developmental import DevelopmentalSettings
from infantsim.materials.objects import load_naming_rates
from infantsim.report.study_text import list_caveats
from infantsim.settings import InputError
from support.synthetic_results import RECOGNITION, make_results


@pytest.fixture(scope="module")
def study():
    return load_scenario("development")


def make_study_results(study, overrides, conditions=("base", "other"), **options):
    """Return synthetic results with the settings of `study`, and `overrides` in the last condition."""
    results = make_results(conditions, **options)
    results.scenario.update(
        {key: copy.deepcopy(study.resolved[key]) for key in ("probe", "learner", "changes")}
    )
    for table, values in study.simulations[0].get_resolved_tables().items():
        for key, value in values.items():
            cells = [value] * (len(results.infants) - 4) + [overrides.get(f"{table}.{key}", value)] * 4
            results.infants[f"{table}.{key}"] = [
                format_value(list(cell))
                if isinstance(cell, tuple)
                else str(cell)
                if isinstance(cell, dict)
                else cell
                for cell in cells
            ]
    return results


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("environment.speech_hours_per_day", 1.45, ""),
        ("environment.sample", 1.0, ""),
        ("learner.maturation_sd", 0.0, ""),
        ("learner.id", "listener", "learner.id = listener"),
        ("learner.forgetting", False, "learner.forgetting = False"),
        ("environment.attention_model", "naming_only", "environment.attention_model = naming_only"),
        ("environment.sample", 0.01, "environment.sample is below 0.16 in month 10"),
        ("environment.objects", 100, "environment.objects is not 225"),
    ],
)
def test_changes_of_method_invalidate_the_calibration(study, key, value, expected):
    results = make_study_results(study, {key: value})
    assert find_departures(results) == {"base": "", "other": expected}
    caveats = " ".join(list_caveats(results))
    assert ("ages are not infants' ages" in caveats) == bool(expected)
    assert "a fit, not a prediction" in caveats and "compensates for subsampling" in caveats


def test_early_subsampling_below_the_encoded_share_invalidates_the_calibration(study):
    results = make_study_results(study, {}, ["base"])
    results.scenario["changes"][0]["environment"]["sample"] = 0.04
    assert find_departures(results) == {"base": "environment.sample is below 0.05 in month 1"}


def test_five_parameters_are_declared_and_none_without_their_components(study):
    assert len(list_fitted_parameters(make_study_results(study, {}))) == 5
    assert not list_fitted_parameters(make_results())


def test_development_is_typical_with_subsampling(study):
    thin, full = (item.simulations[0].get_resolved_tables() for item in (study, load_scenario("typical")))
    assert thin["environment"]["sample"] >= thin["learner"]["encoding_ceiling"]
    assert thin | {"environment": thin["environment"] | {"sample": 1.0}} == full
    for change in study.resolved["changes"]:
        fast_capacities = DevelopmentalSettings().compute_capacities(1.2 * change["to_months"])
        assert fast_capacities.encoding <= change["environment"]["sample"]


def test_fit_balances_the_largest_errors():
    ages, pilot = np.array([9, 12, 13.5, 15, 16.5, 18]), DevelopmentalSettings(encoding_ceiling=0.2)
    evidence = compute_log_evidence(pilot, ages)
    simulated = 90 * special.expit(2 * evidence - 6)
    children = simulated + np.array([0, 0, 0, 0, 0, 10])
    table = pd.DataFrame({"age_months": ages, "words": 100, "mean": simulated, "children": children})
    log_factor = np.log(fit_encoding_ceiling(pilot, table) / 0.2)
    errors = 90 * special.expit(2 * (evidence + log_factor) - 6) - children
    assert -10 < errors.min() == pytest.approx(-errors.max(), abs=0.01)


def test_fit_recovers_the_ceiling_and_predicts_its_looking():
    ages = np.array([9, 12, 13.5, 15, 16.5, 18])
    pilot, truth = (DevelopmentalSettings(encoding_ceiling=ceiling) for ceiling in (0.4, 0.3))
    simulated, children = (compute_log_evidence(item, ages) for item in (pilot, truth))
    sizes = {"mean": 90 * special.expit(2 * simulated - 6), "children": 90 * special.expit(2 * children - 6)}
    table = pd.DataFrame({"age_months": ages, "words": 100} | sizes)
    assert fit_encoding_ceiling(pilot, table) == pytest.approx(0.3, rel=0.01)
    looking = pd.DataFrame({"age_months": ages, "measure": "target_looking", "mean": 0.5 + simulated / 50})
    actual = predict_looking(pilot, 0.3, looking)["mean"].to_numpy()
    assert actual[1:] == pytest.approx(0.5 + children[1:] / 50)


def make_pilot_results(study, overrides=()):
    """Return a pilot whose looking above chance is half of Peekbank's, at any evidence."""
    series = [*RECOGNITION, *(("looking_while_listening", measure, "", "en") for measure in MEASURES)]
    results = make_study_results(study, dict(overrides), ["base"], ages=(10, 11, 12), series=series)
    for measure, value in zip(MEASURES, (0.514, 1365), strict=True):
        results.scores.loc[results.scores["measure"] == measure, "value"] = value
    return results


def test_pilot_gives_options_that_the_scenario_accepts(study):
    options = fit_pilot(make_pilot_results(study)).splitlines()[-1].split()[1::2]
    fitted, pilot = (
        item.resolved["probe"]["looking_while_listening"]
        for item in (load_scenario("development", options, validate_probes=False), study)
    )
    assert fitted["sensitivity"] == pytest.approx(2 * pilot["sensitivity"], abs=0.01)
    assert fitted["shift_rate_hz"] == pilot["shift_rate_hz"]


def test_unsuitable_pilots_are_rejected(study):
    for results, message in [
        (make_results(), "must have one condition"),
        (make_pilot_results(study, {"environment.sample": 0.01}), "so the pilot encoded too little"),
        (make_study_results(study, {}, ["base"]), "no English looking_while_listening scores"),
    ]:
        with pytest.raises(InputError, match=message):
            fit_pilot(results)


def test_looking_is_compared_with_the_band_of_the_corrected_age():
    means = pd.DataFrame({"corrected_age_months": [3, 9, 14.98, 18, 18, 18]})
    means["measure"] = ["target_looking"] * 4 + ["reaction_time_ms", "accuracy"]
    expected = [np.nan, 0.533, 0.576, 0.601, 1129]
    assert compare_with_peekbank(means)["children"].tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("language", ["en", "fr"])
def test_percentiles_are_ordered_around_the_mean(language):
    curves, ages = get_word_curves(language, load_naming_rates("seedlings")), np.array([9.0, 12, 15])
    sizes = [predict_vocabulary_percentile(curves, ages, percentile) for percentile in (10, 25, 75, 90)]
    assert (np.diff([*sizes[:2], predict_vocabulary_size(curves, ages), *sizes[2:]], axis=0) > 0).all()


def test_refit_reproduces_builtin_norms(reference_data):
    percentiles = pd.read_csv(DATA_DIRECTORY / "vocabulary_percentiles.csv")
    pd.testing.assert_frame_equal(fit_vocabulary_percentiles(reference_data), percentiles, rtol=1e-3)
    pd.testing.assert_frame_equal(read_looking_norms(reference_data), load_looking_norms(), rtol=1e-3)
