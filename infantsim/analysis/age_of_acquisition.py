"""The age of acquisition of each word, and its correlation with exposure."""

import numpy as np
import pandas as pd

from infantsim.analysis.population import Array, compute_t_quantile

TEST_KEYS = ["probe", "layer", "test_language"]
GROUP_KEYS = [*TEST_KEYS, "condition"]
EXPOSURE_COLUMNS = ["namings", "true_pairings"]
MIN_WORDS = 5
MIN_UNTIED_WORDS = 3
"""A correlation needs this many words outside the largest tie, such as that of the words never acquired."""


def compute_acquisition_ages(proportions: Array, ages_months: Array) -> Array:
    """Return the interpolated age at which each row of (words, ages) `proportions` last rose to 0.5.

    A word known at all ages gets the first age. A word that ends below 0.5 gets infinity.
    """
    ages = np.full(len(proportions), np.inf)
    for index, proportion in enumerate(proportions):
        below = np.flatnonzero(proportion < 0.5)
        if not len(below):
            ages[index] = ages_months[0]
        elif (last := below[-1]) < len(proportion) - 1:
            ages[index] = np.interp(0.5, proportion[last : last + 2], ages_months[last : last + 2])
    return ages


def compute_rank_correlation(x: "pd.Series[float]", y: "pd.Series[float]") -> dict[str, float]:
    """Return Spearman's rho and its 95% interval over words (Fisher's z, Bonett and Wright's variance)."""
    if len(x) < MIN_WORDS or len(x) - max(x.value_counts().max(), y.value_counts().max()) < MIN_UNTIED_WORDS:
        return {"spearman": np.nan, "low": np.nan, "high": np.nan}
    rho = x.rank().corr(y.rank())
    margin = float(np.tanh(compute_t_quantile(np.inf) * np.sqrt((1 + rho**2 / 2) / (len(x) - 3))))
    low, high = (rho - margin) / (1 - rho * margin), (rho + margin) / (1 + rho * margin)
    return {"spearman": rho, "low": low, "high": high}


def count_acquisition(known: pd.DataFrame, ages: "pd.Series[float]", until_months: float) -> dict[str, float]:
    """Return the sample-size columns of a correlation row. `ages` is infinite for words never acquired."""
    counts = {"infants": known["infant"].nunique(), "until_months": until_months}
    return counts | {"words": len(ages), "never_acquired": int(np.isinf(ages).sum())}


def select_known_trials(trials: pd.DataFrame) -> pd.DataFrame:
    return trials.loc[trials["measure"] == "known", [*GROUP_KEYS, "infant", "age_months", "item", "value"]]


def select_longest_follow_up(known: pd.DataFrame) -> pd.DataFrame:
    """Select the infants tested at the most ages, so that the proportions at all ages have one sample."""
    age_counts = known.groupby("infant")["age_months"].transform("nunique")
    return pd.DataFrame(known[age_counts == age_counts.max()])


def compute_acquisition(trials: pd.DataFrame, namings: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return `acquisition_words` and `acquisition_correlations`, if there are `known` trials at two ages."""
    namings_by_condition = dict(iter(namings.groupby("condition")))
    word_tables, rows = [], []
    for key, known in select_known_trials(trials).groupby(GROUP_KEYS, sort=False):
        labels, known = dict(zip(GROUP_KEYS, map(str, key), strict=True)), select_longest_follow_up(known)
        if known["age_months"].nunique() < 2 or labels["condition"] not in namings_by_condition:
            continue
        words = _summarize_words(known, namings_by_condition[labels["condition"]])
        word_tables.append(pd.DataFrame(labels, words.index).join(words))
        ages = words["acquired_months"].fillna(np.inf)
        counts = count_acquisition(known, ages, known["age_months"].max())
        for column in EXPOSURE_COLUMNS:
            rows.append(
                labels | {"exposure": column} | counts | compute_rank_correlation(words[column], ages)
            )
    if not word_tables:
        return {}
    words = pd.concat(word_tables, ignore_index=True)
    return {"acquisition_words": words, "acquisition_correlations": pd.DataFrame(rows)}


def _summarize_words(known: pd.DataFrame, namings: pd.DataFrame) -> pd.DataFrame:
    """Average over the infants tested on each word. An object without a row in `namings` counts as 0."""
    table = known.merge(namings[["infant", "age_months", "item", *EXPOSURE_COLUMNS]], how="left")
    table = table.fillna(dict.fromkeys(EXPOSURE_COLUMNS, 0))
    wide = table.pivot_table(["value", *EXPOSURE_COLUMNS], "item", "age_months").reindex(
        known["item"].unique()
    )
    ages, proportions = wide["value"].columns.to_numpy(dtype=float), wide["value"].to_numpy()
    acquired = compute_acquisition_ages(proportions, ages)
    acquired[np.isinf(acquired)] = np.nan
    columns = {"item": wide.index, "acquired_months": acquired, "known_share": proportions[:, -1]}
    for column in EXPOSURE_COLUMNS:
        counts = wide[column].to_numpy(dtype=float)
        interpolated = [np.interp(age, ages, row) for age, row in zip(acquired, counts, strict=True)]
        columns |= {column: counts[:, -1], f"{column}_at_acquisition": np.array(interpolated)}
    return pd.DataFrame(columns)
