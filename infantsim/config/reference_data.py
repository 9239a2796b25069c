"""The scenario's `[real_infants]` table, and the MetaLab tables that it may name."""

import difflib
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from infantsim.io.csv_reader import Row, read_table
from infantsim.settings import InputError, InputPath, Settings
from infantsim.units import DAYS_PER_MONTH, MAX_AGE_MONTHS

MIN_STUDY_COUNT = 3
MAX_ROW_COUNT = 1000
EFFECT_COLUMNS = ("g_calc", "g_var_calc")
TYPICAL_LABELS = ("typical", "nt", "td", "typically developing")
MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan")


class ReferenceEffect(NamedTuple):
    """One effect size in real infants. Rows are correlated within a `study`, and more so within a `group`."""

    study: str
    group: str
    age_months: float
    value: float
    variance: float


@dataclass(frozen=True)
class MetaAnalysis:
    effects: tuple[ReferenceEffect, ...]
    excluded_row_count: int = 0
    """Rows that are not of typical infants, or that lack an age, an effect size or its variance."""


def read_metalab(path: Path) -> MetaAnalysis:
    """Read the effect sizes of typically developing infants from a table with MetaLab's columns."""
    optional_columns = ["mean_age_months", "mean_age", "infant_type", "same_infant_calc"]
    rows = read_table(path, ["study_ID", *EFFECT_COLUMNS], optional_columns)
    age_column = "mean_age_months" if "mean_age_months" in rows[0] else "mean_age"
    if age_column not in rows[0]:
        raise InputError(f"{path} has no age column. Add the column mean_age_months, or mean_age in days.")
    if len(rows) > MAX_ROW_COUNT:
        raise InputError(
            f"{path} has {len(rows):,} rows. Use one meta-analysis of at most {MAX_ROW_COUNT:,}."
        )
    effects = [
        _parse_effect(row, age_column)
        for row in rows
        if _is_typical(row)
        and all(row[column].lower() not in MISSING_VALUES for column in (age_column, *EFFECT_COLUMNS))
    ]
    study_count = len({effect.study for effect in effects})
    if study_count < MIN_STUDY_COUNT or len({effect.age_months for effect in effects}) < 2:
        raise InputError(
            f"{path} has {len(effects)} complete rows whose infant_type is typical, from {study_count} studies. "
            f"A meta-regression on age needs at least {MIN_STUDY_COUNT} studies and 2 different ages."
        )
    return MetaAnalysis(tuple(effects), len(rows) - len(effects))


def _is_typical(row: Row) -> bool:
    label = unicodedata.normalize("NFKC", row.get("infant_type", "typical")).lower()
    if label in MISSING_VALUES:
        raise row.make_error(
            "infant_type is not given. Write typical, or any other value to exclude the row."
        )
    if not label.endswith("typical") and difflib.get_close_matches(label, ["typical"], cutoff=0.8):
        raise row.make_error(f"infant_type is {row['infant_type']!r}. Did you mean typical?")
    return label in TYPICAL_LABELS


def _parse_effect(row: Row, column: str) -> ReferenceEffect:
    age_months = row.parse_number(column) / (DAYS_PER_MONTH if column == "mean_age" else 1)
    if not 0 <= age_months <= MAX_AGE_MONTHS:
        unit = "days" if column == "mean_age" else "months"
        raise row.make_error(f"{column} is {row[column]}, out of range. Give it in {unit} since birth.")
    if (variance := row.parse_number("g_var_calc")) <= 0:
        raise row.make_error("g_var_calc is a variance, so it must be above 0.")
    if not row["study_ID"]:
        raise row.make_error("study_ID is empty. Give the rows of one paper the same name.")
    group = row.get("same_infant_calc", "").casefold()
    group = f"line {row.line_number}" if group in MISSING_VALUES else group
    value = row.parse_number("g_calc")
    return ReferenceEffect(row["study_ID"].casefold(), group, age_months, value, variance)


def _validate_table(path: Path) -> Path:
    read_metalab(path)
    return path


MetaLabTable = Annotated[InputPath, AfterValidator(_validate_table)]


class RealInfantSettings(Settings):
    """How the report compares simulated with real infants. No key here changes a simulation or a score."""

    trials: Annotated[int, Field(ge=2, multiple_of=2)] | None = None
    """Test trials per infant in a simulated experiment, half of each type. Enables the effect size across infants."""
    response_noise: Annotated[float, Field(ge=0)] | None = None
    """Standard deviation of the noise in one trial's response, in units of the standard deviation across stimuli."""
    ids_preference: MetaLabTable | None = None
    """A MetaLab table that replaces the built-in effect sizes for infant-directed speech preference."""
    native_vowels: MetaLabTable | None = None
    """A MetaLab table for native vowel discrimination."""
    non_native_vowels: MetaLabTable | None = None
    """A MetaLab table for non-native vowel discrimination."""
    tone_discrimination: MetaLabTable | None = None
    """A MetaLab table for lexical tone discrimination."""
    phonotactic_preference: MetaLabTable | None = None
    """A MetaLab table for the preference for phonotactically probable sequences."""

    @model_validator(mode="after")
    def _validate_experiment(self) -> Self:
        if (self.trials is None) != (self.response_noise is None):
            missing = "trials" if self.trials is None else "response_noise"
            raise ValueError(f"{missing} is missing: trials and response_noise must be set together.")
        return self
