"""Reader of DevBench tables: every item's word, its objects, and children's choice proportions."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from infantsim.io.csv_reader import Row, read_table
from infantsim.materials.objects import normalize_object_name

AGE = "age_bin_years"
LOOKING = "prop_target_looking"
OPTIONAL = (AGE, "trial", LOOKING, "distractor", "target_image", "distractor_image", "option", "share")
SUM_TOLERANCE = 0.02
"""Maximum deviation from 1 of the sum of an item's proportions."""

Options = list[tuple[str, float]]
"""Lower-case object names, with the proportion of children's choices or looks."""


class ChoiceItem(NamedTuple):
    row: Row
    age_bin_years: float | None
    word: str
    options: Options

    @property
    def label(self) -> str:
        return self.row.get("trial") or f"line {self.row.line_number}"


def read_choice_table(path: Path, is_object: Callable[[str], bool]) -> list[ChoiceItem]:
    """Read one row per two-object item, as in DevBench, or one row per option of an item.

    `is_object` identifies the object name within an image's file name.
    """
    rows = read_table(
        path,
        ["word"],
        OPTIONAL,
        nullable=("word", "distractor", "option", "distractor_image", "target_image"),
    )
    columns = set(rows[0])
    is_long_format = columns >= {"trial", "option", "share"}
    if is_long_format == (LOOKING in columns and bool(columns & {"distractor", "distractor_image"})):
        raise rows[0].make_error(
            f"besides word, the table needs either the columns {LOOKING} and distractor "
            "(or distractor_image), or trial, option and share. Give exactly one of the two sets."
        )
    trials: dict[tuple[float | None, str | int], list[Row]] = defaultdict(list)
    for row in rows:
        age = row.parse_number(AGE) if AGE in row else None
        trials[age, _parse_name(row, "trial") if "trial" in row else row.line_number].append(row)
    image_words = {row["target_image"]: _parse_name(row, "word") for row in rows if row.get("target_image")}
    parse = _parse_options if is_long_format else lambda trial: _parse_pair(trial, image_words, is_object)
    return [
        ChoiceItem(trial[0], age, _parse_name(trial[0], "word"), parse(trial))
        for (age, _), trial in trials.items()
    ]


def _parse_options(rows: list[Row]) -> Options:
    for row in rows:
        if _parse_name(row, "word") != _parse_name(rows[0], "word"):
            raise row.make_error(
                f"line {rows[0].line_number} gives this trial another word. Use distinct trial numbers."
            )
    options = [(_parse_name(row, "option"), _parse_proportion(row, "share")) for row in rows]
    total = sum(proportion for _, proportion in options)
    if len(rows) < 2 or abs(total - 1) > SUM_TOLERANCE + 1e-9:
        raise rows[0].make_error(
            f"this trial has {len(rows)} options, whose shares sum to {total:g}. "
            "Give at least 2 options, one per row, with shares that sum to 1."
        )
    return [(name, proportion / total) for name, proportion in options]


def _parse_pair(rows: list[Row], image_words: dict[str, str], is_object: Callable[[str], bool]) -> Options:
    row, *duplicates = rows
    if duplicates:
        raise duplicates[0].make_error(
            f"line {row.line_number} already has this trial. Remove or renumber one."
        )
    if row.get("distractor") or "distractor_image" not in row:
        distractor = _parse_name(row, "distractor")
    else:
        image = row["distractor_image"]
        words = re.findall(r"[^\W\d_]+", PureWindowsPath(_parse_name(row, "distractor_image")).stem)
        prefixes = [" ".join(words[:count]) for count in range(len(words), 0, -1)]
        distractor = image_words.get(image) or next(filter(is_object, prefixes), "".join(words[:1]))
        if not distractor:
            raise row.make_error(f"distractor_image {image} names no object. Name it in a column distractor.")
    proportion = _parse_proportion(row, LOOKING)
    return [(_parse_name(row, "word"), proportion), (distractor, 1 - proportion)]


def _parse_name(row: Row, column: str) -> str:
    if not row[column]:
        raise row.make_error(f"{column} is empty. Fill it in, or remove the row.")
    return normalize_object_name(row[column])


def _parse_proportion(row: Row, column: str) -> float:
    if not 0 <= (proportion := row.parse_number(column)) <= 1:
        raise row.make_error(
            f"{column}={row[column]}. Give a proportion from 0 to 1, not a count or percentage."
        )
    return proportion
