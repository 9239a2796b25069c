"""ZeroSpeech item files, which list ABX tokens by file name and time, and the lookup of the named files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from infantsim.io.audio import AUDIO_SUFFIXES
from infantsim.io.csv_reader import Row, read_table, read_table_text
from infantsim.lab.scoring.abx import AbxLabel
from infantsim.lab.stimuli.label_columns import validate_cells
from infantsim.settings import InputError

COLUMNS = ("#file", "onset", "offset", "#phone", "prev-phone", "next-phone", "speaker")

PathParts = tuple[str, ...]


class AbxItem(NamedTuple):
    """One token. Times are exact decimals, since they often coincide with a frame center."""

    row: Row
    onset_s: Decimal
    offset_s: Decimal
    label: AbxLabel

    def get_frame_slice(self, frame_rate_hz: Fraction) -> slice:
        """Return the frames whose centers, (i + 0.5) / rate, lie in the item, both ends included."""
        frames, seconds = frame_rate_hz.as_integer_ratio()  # Fraction's arithmetic is ten times slower.
        (onset, onset_divisor), (offset, offset_divisor) = (
            time_s.as_integer_ratio() for time_s in (self.onset_s, self.offset_s)
        )
        start = -((seconds * onset_divisor - 2 * frames * onset) // (2 * seconds * onset_divisor))
        return slice(
            start, (2 * frames * offset + seconds * offset_divisor) // (2 * seconds * offset_divisor)
        )


def read_items(path: Path) -> list[AbxItem]:
    """Read an item file that is whitespace-separated or in CSV format."""
    items, rows = [], list(_iter_rows(path))
    lines: dict[object, int] = {}
    validate_cells(rows, COLUMNS, name_columns=["speaker"])
    for row in rows:
        onset_s, offset_s = Decimal(str(row.parse_number("onset"))), Decimal(str(row.parse_number("offset")))
        if not 0 <= onset_s <= offset_s:
            raise row.make_error(
                f"onset={row['onset']} and offset={row['offset']} are invalid. "
                "Give onset and then offset in seconds from the start of the file."
            )
        label = AbxLabel((row["prev-phone"], row["next-phone"]), row["speaker"], row["#phone"])
        first = lines.setdefault((row["#file"], onset_s, offset_s, label), row.line_number)
        if first != row.line_number:
            raise row.make_error(
                f"line {first} already lists this item, which would match itself. Remove one."
            )
        items.append(AbxItem(row, onset_s, offset_s, label))
    return items


def find_files(rows: Sequence[Row], column: str, directory: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the unique file under `directory` that each row names. Suffixes and parent directories are optional."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Give the directory of the {suffixes[0]} files.")
    by_stem: dict[str, list[tuple[PathParts, Path]]] = defaultdict(list)
    for path in sorted(directory.rglob("*")):
        if path.suffix.lower() in suffixes:
            parts = _split_path(path.relative_to(directory).with_suffix("").as_posix(), suffixes)
            by_stem[parts[-1]].append((parts, path))
    paths: dict[str, Path] = {}
    first_references: dict[Path, tuple[PathParts, Row]] = {}
    for row in rows:
        if (name := row[column]) in paths:
            continue
        parts = _split_path(name, suffixes)
        matches = [path for other, path in by_stem[parts[-1]] if other == parts] or [
            path for other, path in by_stem[parts[-1]] if other[-len(parts) :] == parts[-len(other) :]
        ]
        if not matches:
            expected = " or ".join("/".join(parts) + suffix for suffix in suffixes[:2])
            raise row.make_error(
                f"there is no {expected} under {directory}. Check the directory, or add the file."
            )
        if len(matches) > 1:
            raise row.make_error(
                f"{name} matches {matches[0]} and {matches[1]}. Remove one, or name its directory."
            )
        first_parts, first_row = first_references.setdefault(matches[0], (parts, row))
        if first_parts != parts:
            raise row.make_error(
                f"{name} and {first_row[column]} (line {first_row.line_number}) both resolve to {matches[0]}. "
                "Provide separate files, in subdirectories of the same names."
            )
        paths[name] = matches[0]
    return [paths[row[column]] for row in rows]


def _split_path(text: str, suffixes: Sequence[str]) -> PathParts:
    path = PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/"))
    if path.suffix.lower() in (*AUDIO_SUFFIXES, *suffixes):
        path = path.with_suffix("")
    return path.parts or ("",)


def _iter_rows(path: Path) -> Iterator[Row]:
    lines = [
        (n, line.split())
        for n, line in enumerate(read_table_text(path, COLUMNS).split("\n"), 1)
        if line.strip()
    ]
    header_lines = (" ".join(cells) for _, cells in lines if "phone" in "".join(cells).lower())
    if re.search('[,;"]', next(header_lines, "")):
        yield from read_table(path, COLUMNS)
        return
    columns = {column.lstrip("#"): column for column in COLUMNS}
    header = [cell.lower().lstrip("#").replace("_", "-") for cell in lines[0][1]] if lines else []
    if invalid := [column for name, column in columns.items() if header.count(name) != 1]:
        raise InputError(f"{path} needs exactly one column {invalid[0]}. Use the header: {' '.join(COLUMNS)}")
    if len(lines) == 1:
        raise InputError(f"{path} has a header but no items. Add them.")
    header = [columns.get(name, name) for name in header]
    for line_number, cells in lines[1:]:
        row = Row(path, line_number, dict(zip(header, cells, strict=False)))
        if len(cells) != len(header):
            raise row.make_error(
                f"the item has {len(cells)} cells and the header has {len(header)}. "
                "Give one cell per column, without spaces inside it."
            )
        yield row
