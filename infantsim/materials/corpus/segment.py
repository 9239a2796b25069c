"""One validated manifest row: an interval of an audio file and its labels."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from infantsim.io.audio import AudioFile, inspect_audio_file, make_missing_audio
from infantsim.io.csv_reader import MISSING_MARKERS, Row
from infantsim.io.files import normalize_file_name
from infantsim.settings import InputError, format_suggestion
from infantsim.units import MAX_AGE_MONTHS

REQUIRED_COLUMNS = ("file", "speaker")
OPTIONAL_COLUMNS = ("text", "object", "attended", "split", "start_s", "end_s", "tier")
METADATA_COLUMNS = ("register", "age_months", "day_long", "left_out")
"""Optional columns that probes do not use."""
_PARSED_COLUMNS = frozenset((*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, "age_months"))
TIERS = ("utterance", "word", "phone")
SPLITS = ("train", "dev", "test")

ALIGNMENT_TOLERANCE_S = 0.011
"""A word or phone may exceed its utterance by this much, because forced aligners use 10 ms frames."""
MAX_OVERRUN_S = 0.1
"""A time may exceed the file's duration by this much: MP3 padding varies, and diarizers use long frames."""
UTTERANCE_RANGE_S = (0.02, 600)

BOOLEAN_VALUES = dict.fromkeys(("y", "yes", "true", "1", "1.0"), True)
BOOLEAN_VALUES |= dict.fromkeys(("n", "no", "false", "0", "0.0"), False)
MISSING_VALUES = MISSING_MARKERS | {"NULL", "None", "-"}
"""Missing-value markers of spreadsheets and statistics software. They are ambiguous as object names."""


@dataclass(frozen=True, slots=True)
class Segment:
    """A manifest row. Times are relative to the start of the file, and default to the entire file."""

    audio: AudioFile
    speaker: str
    text: str
    objects: tuple[str, ...]
    attended: tuple[str, ...] | None
    """None if the manifest has no such column; empty if the infant attends to no object."""
    split: str
    start_s: float
    end_s: float
    tier: str
    row: Row
    """The source row, including unparsed columns."""
    parts: tuple["Segment", ...] = ()
    """An utterance's words and phones, sorted by time."""
    age_months: float | None = None

    @property
    def exclusion_reason(self) -> str:
        """Non-empty if the row is excluded from both training and testing."""
        return self.row.get_cell("left_out")

    @property
    def is_too_long(self) -> bool:
        return round(self.duration_s, 6) > UTTERANCE_RANGE_S[1]

    @property
    def is_training(self) -> bool:
        return self.split in ("", "train")

    @property
    def is_day_long(self) -> bool:
        """Whether the segment belongs to a day-long, child-centered recording."""
        return BOOLEAN_VALUES.get(self.row.get_cell("day_long").lower(), self.age_months is not None)

    @property
    def is_timed(self) -> bool:
        """Whether `end_s` comes from the row or the audio header, rather than from a placeholder."""
        return bool(self.row.get_cell("end_s")) or not (self.audio.is_missing or self.exclusion_reason)

    @property
    def extra_cells(self) -> dict[str, str]:
        """The non-empty cells that have no corresponding field."""
        return {name: cell for name in self.row if name not in _PARSED_COLUMNS and (cell := self.row[name])}

    @property
    def file(self) -> Path:
        return self.audio.path

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def span(self) -> tuple[int, int]:
        """Start and end as sample indices at the file's native rate."""
        return round(self.start_s * self.audio.rate_hz), round(self.end_s * self.audio.rate_hz)

    def compute_fingerprint(self) -> list[object]:
        """Return the segment's content as JSON-serializable data that excludes file paths."""
        labels = [self.tier, self.speaker, self.text, self.objects, self.attended, self.split]
        parts = [part.compute_fingerprint() for part in self.parts]
        return [self.audio.digest, self.span, labels, self.age_months, self.extra_cells, parts]


@contextmanager
def add_row_context(row: Row) -> Iterator[None]:
    """Prefix any `InputError` raised in the block with the row's file and line."""
    try:
        yield
    except InputError as error:
        raise row.make_error(str(error)) from None


def parse_segment(row: Row, files: dict[str, AudioFile], *, require_audio: bool = True) -> Segment:
    """Validate a row. `files` memoizes audio files by the value of the `file` cell, and is updated."""
    row.require_cells(*REQUIRED_COLUMNS)
    tier = _parse_choice(row, "tier", TIERS) or "utterance"
    if tier != "utterance" and not row.get_cell("text"):
        raise row.make_error(f"text is empty, but tier={tier} requires a label. Add it or remove the row.")
    _parse_choice(row, "day_long", tuple(BOOLEAN_VALUES))
    if BOOLEAN_VALUES.get(row.get_cell("left_out").lower()) is False:
        row = row.replace_cells(left_out="")
    audio = resolve_audio(row, files, required=require_audio)
    start_s, end_s = _parse_times(row, audio, tier)
    return Segment(
        audio=audio,
        speaker=_normalize_whitespace(row["speaker"]),
        text=_normalize_whitespace(row.get_cell("text")),
        objects=_parse_object_names(row, "object"),
        attended=_parse_object_names(row, "attended") if "attended" in row else None,
        split=_parse_choice(row, "split", SPLITS),
        start_s=start_s,
        end_s=end_s,
        tier=tier,
        row=row,
        age_months=_parse_age_months(row) if row.get_cell("age_months") else None,
    )


def make_duration_error(row: Row, audio: AudioFile, duration_s: float) -> InputError:
    return row.make_error(
        f"{duration_s:g} s of {audio.path} cannot be one utterance. Use one row per utterance, "
        f"with end_s - start_s from {UTTERANCE_RANGE_S[0]} to {UTTERANCE_RANGE_S[1]} s."
    )


def resolve_audio(row: Row, files: dict[str, AudioFile], *, required: bool) -> AudioFile:
    """Look up the row's audio file. An excluded row needs only a placeholder."""
    if (audio := files.get(row["file"])) is None:
        path = _match_path_spelling(row.path.parent / row["file"].replace("\\", "/"))
        audio = files[row["file"]] = make_missing_audio(path.resolve() if ".." in path.parts else path)
    if audio.is_missing and not row.get_cell("left_out") and (required or os.path.exists(audio.path)):  # noqa: PTH110
        with add_row_context(row):
            audio = files[row["file"]] = inspect_audio_file(audio.path)
    return audio


def _match_path_spelling(path: Path) -> Path:
    """Return the on-disk spelling of `path`. Windows ignores case, and macOS decomposes accents."""
    if os.path.exists(path) or path.parent == path:  # noqa: PTH110 (Path.exists raises for an overlong name)
        return path
    directory = _match_path_spelling(path.parent)
    if not os.path.isdir(directory):  # noqa: PTH112
        return directory / path.name
    matches = _index_directory(directory, directory.stat().st_mtime_ns).get(
        normalize_file_name(path.name), []
    )
    return directory / (matches[0] if len(matches) == 1 else path.name)


@lru_cache(maxsize=16)
def _index_directory(directory: Path, _modified_ns: int) -> dict[str, list[str]]:
    names = defaultdict(list)
    for path in directory.iterdir():
        names[normalize_file_name(path.name)].append(path.name)
    return names


def _normalize_whitespace(text: str) -> str:
    normalized = " ".join(text.split())
    return text if normalized == text else normalized  # reuses the interned string


def _parse_age_months(row: Row) -> float:
    if not 0 <= (age_months := row.parse_number("age_months")) <= MAX_AGE_MONTHS:
        raise row.make_error(f"age_months is {age_months:g}. Expected an age from 0 to {MAX_AGE_MONTHS}.")
    return age_months


def _parse_choice(row: Row, column: str, choices: tuple[str, ...]) -> str:
    value = row.get_cell(column).lower()
    if value and value not in choices:
        raise row.make_error(f"invalid {column} {row[column]!r}. {format_suggestion(value, list(choices))}")
    return value


def _parse_object_names(row: Row, column: str) -> tuple[str, ...]:
    names = [_normalize_whitespace(name) for name in row.get_cell(column).split(";")]
    for name in names:
        if name in MISSING_VALUES:
            raise row.make_error(
                f"{column} is {name!r}, which may denote a missing value. Leave the cell empty for no "
                "object, or write the object name in lowercase."
            )
        if "," in name:
            raise row.make_error(f"{column} {name!r} contains a comma. Separate objects with ; instead.")
    return tuple(dict.fromkeys(filter(None, names)))


def _parse_times(row: Row, audio: AudioFile, tier: str) -> tuple[float, float]:
    is_utterance = tier == "utterance"
    start_s = 0.0 if is_utterance and not row.get_cell("start_s") else row.parse_number("start_s")
    end_s = audio.duration_s if is_utterance and not row.get_cell("end_s") else row.parse_number("end_s")
    if row.get_cell("left_out"):
        return start_s, end_s
    if not 0 <= start_s < audio.duration_s or end_s > audio.duration_s + MAX_OVERRUN_S:
        raise row.make_error(
            f"{start_s:g} to {end_s:g} s is outside {audio.path}, whose duration is {audio.duration_s:g} s. "
            "Specify start_s and end_s in seconds from the start of the file."
        )
    if end_s <= start_s:
        raise row.make_error(f"end_s={end_s:g} is not after start_s={start_s:g}. Use a time, not a duration.")
    end_s = min(end_s, audio.duration_s)
    if is_utterance and round(end_s - start_s, 6) < UTTERANCE_RANGE_S[0]:
        raise make_duration_error(row, audio, end_s - start_s)
    return start_s, end_s
