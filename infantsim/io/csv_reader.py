"""Strict reader of CSV files and workbooks that reports line numbers. Cells stay strings."""

import csv
import difflib
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import mode

from infantsim.io.files import make_file_error, read_text, stat_input_file
from infantsim.io.summary_rows import Record, remove_summary_rows
from infantsim.io.workbook import WORKBOOK_SUFFIXES, read_worksheets
from infantsim.settings import InputError

TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
DELIMITERS = ",;\t"
MAX_LINE_COUNT = 10_000_000
MAX_TITLE_LINES = 30
MAX_HEADER_LENGTH = 100_000
MISSING_MARKERS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN"})
"""What R, pandas and spreadsheets write for a missing value."""

FORMULA_PATTERN = re.compile(r"'*\s*[=+\-@\t\r]")
"""Text that a spreadsheet would evaluate. Writers prefix an apostrophe, and the reader removes it."""
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?\d+,\d+")
"""A number whose comma cannot be a thousands separator."""
_SPACE_AFTER_QUOTE = re.compile(r'(?<=[^",;\t\n ]") +(?=[,;\t]|$)', re.MULTILINE)


class Row(Mapping[str, str]):
    """Cells by column name, with their source location. `line_number` is 0 if the format has no useful lines."""

    __slots__ = ("_cells", "_decimal_comma", "line_number", "path")

    def __init__(self, path: Path, line_number: int, cells: dict[str, str], decimal_comma: bool = False):
        self.path = path
        self.line_number = line_number
        self._cells = cells
        self._decimal_comma = decimal_comma

    def __getitem__(self, column: str) -> str:
        return self._cells[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def location(self) -> str:
        return f"line {self.line_number} of {self.path}" if self.line_number else str(self.path)

    def get_cell(self, column: str) -> str:
        """Return a cell, or an empty string if the table has no such column."""
        return self._cells.get(column, "")

    def replace_cells(self, /, **cells: str) -> "Row":
        return Row(self.path, self.line_number, self._cells | cells, self._decimal_comma)

    def drop_cells(self, columns: Collection[str]) -> "Row":
        cells = {column: cell for column, cell in self._cells.items() if column not in columns}
        return Row(self.path, self.line_number, cells, self._decimal_comma)

    def clear_missing_cells(self, columns: Collection[str]) -> "Row":
        """Return the row with an empty cell wherever one of `columns` has a missing-value marker."""
        cleared = {column: "" for column in columns if self._cells.get(column) in MISSING_MARKERS}
        return self.replace_cells(**cleared) if cleared else self

    def make_error(self, message: str) -> InputError:
        return make_file_error(self.path, message, self.line_number)

    def require_cells(self, *columns: str) -> None:
        for column in columns:
            if not self[column]:
                raise self.make_error(f"{column} is empty. It is required in every row.")

    def parse_number(self, column: str) -> float:
        """Parse a finite number. "1,234" is rejected unless the table is known to use decimal commas."""
        text = self.get_cell(column).replace("−", "-")
        normalized = text.replace(",", ".") if self._decimal_comma else text
        if _NUMBER.fullmatch(normalized) and math.isfinite(float(normalized)):
            return float(normalized)
        value = repr(text) if text else "empty"
        raise self.make_error(f"{column} is {value}. Expected a number with a decimal point, such as 1.5.")


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    nullable: Collection[str] = (),
    allow_empty: bool = False,
    has_quoting: bool = True,
) -> list[Row]:
    """Read a workbook, or text delimited by commas, semicolons or tabs. Title and summary rows are skipped.

    Columns in `required` and `optional` match case-insensitively. Other columns are retained, except that a
    likely misspelling of a missing column is an error, because it would be silently ignored. In the `nullable`
    columns a marker such as NA is an empty cell; elsewhere it is an ordinary value, such as a speaker's initials.
    """
    records = _read_records(path, [*required, *optional], has_quoting)
    if not records:
        raise InputError(f"{path} is empty. Expected a header and at least one row.")
    (header_line_number, header), *body = records
    columns = _resolve_header(path, header_line_number, header, required, optional)
    if not body and not allow_empty:
        raise InputError(f"{path} has a header but no rows. Add at least one row.")
    distinct_cells = {cell for _, cells in body for cell in cells}
    body = remove_summary_rows(path, body, distinct_cells)
    decimal_comma = _has_decimal_commas(distinct_cells)
    # R and pandas write the row index in an unnamed first column.
    unnamed_indices = [index for index, column in enumerate(columns) if index and not column]
    rows = []
    for line_number, cells in body:
        named_cells = {column: cell for column, cell in zip(columns, cells, strict=False) if column}
        row = Row(path, line_number, named_cells, decimal_comma)
        if len(cells) != len(header):
            raise row.make_error(
                f"the row has {len(cells)} cells and the header has {len(header)}. "
                "Provide one cell per column, and double-quote text that contains the delimiter."
            )
        if cells == header:
            raise row.make_error("the header is repeated. Remove this line.")
        if unnamed_cells := [cells[index] for index in unnamed_indices if cells[index]]:
            raise row.make_error(f"{unnamed_cells[0]!r} is in an unnamed column. Name it in the header.")
        rows.append(row)
    if MISSING_MARKERS.isdisjoint(distinct_cells):
        return rows
    return [row.clear_missing_cells(nullable) for row in rows]


def read_table_text(path: Path, known_columns: Sequence[str] = ()) -> str:
    """Return a table as text. A workbook yields the worksheet whose header has the most `known_columns`."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        text = read_text(path, "CSV UTF-8")
    else:
        stat_input_file(path)
        worksheets = read_worksheets(path)
        counts = {name: len(_match_header(text, known_columns)) for name, text in worksheets.items()}
        names = [name for name, count in counts.items() if count == max(counts.values())]
        if len(names) > 1:
            listed = ", ".join(map(repr, names))
            raise InputError(f"{path} has tables on the worksheets {listed}. Hide or delete all but one.")
        text = worksheets[names[0]] if names else ""
    if (line_count := text.count("\n")) > MAX_LINE_COUNT:
        raise InputError(f"{path} has {line_count:,} lines; the limit is {MAX_LINE_COUNT:,}. Use a subset.")
    return text


def resolve_columns(rows: Sequence[Row], required: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Apply the column matching of `read_table` to rows that were read without these columns."""
    columns_by_header: dict[tuple[str, ...], list[str]] = {}
    resolved = []
    for row in rows:
        if (header := tuple(row)) not in columns_by_header:
            columns_by_header[header] = _resolve_header(row.path, 0, header, required, optional)
        resolved.append(row.replace_cells(**dict(zip(columns_by_header[header], row.values(), strict=True))))
    return resolved


def detect_columns(path: Path, candidates: Sequence[str]) -> set[str]:
    """Return the `candidates` that occur in the file's header, without parsing its rows."""
    return _match_header(read_table_text(path, candidates), candidates)


def _match_header(text: str, candidates: Sequence[str]) -> set[str]:
    lines = text.split("\n", MAX_TITLE_LINES)[:MAX_TITLE_LINES]
    header = {_normalize_column(cell) for cell in _split_cells(lines[_find_header_index(lines, candidates)])}
    return {column for column in candidates if _normalize_column(column) in header}


def escape_formula(text: str) -> str:
    return f"'{text}" if FORMULA_PATTERN.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if FORMULA_PATTERN.match(cell) else cell


def _has_decimal_commas(cells: set[str]) -> bool:
    """Return whether some number has a decimal comma and none has a decimal point."""
    has_comma = any("," in cell and _DECIMAL_COMMA.fullmatch(cell) for cell in cells)
    return has_comma and not any("." in cell and _NUMBER.fullmatch(cell) for cell in cells)


def _detect_delimiter(line: str) -> str:
    return max(DELIMITERS, key=line.count)


def _split_cells(line: str) -> list[str]:
    """Return the non-empty cells of a possible title line, whose quotes may be unbalanced."""
    return [cell for part in line.split(_detect_delimiter(line)) if (cell := part.strip().strip('"').strip())]


def _find_header_index(lines: list[str], known_columns: Sequence[str]) -> int:
    """Find the first line with the most known columns, or else the first full-width line with two cells."""
    expected = set(map(_normalize_column, known_columns))
    rows = [_split_cells(line) for line in lines]
    match_counts = [len(expected & set(map(_normalize_column, row))) if len(row) > 1 else 0 for row in rows]
    if any(match_counts):
        return match_counts.index(max(match_counts))
    indices = [index for index, row in enumerate(rows) if row] or [0]
    delimiter = max(DELIMITERS, key=lambda character: sum(character in line for line in lines))
    widths = {i: len(next(csv.reader([lines[i][:MAX_HEADER_LENGTH]], delimiter=delimiter))) for i in indices}
    modal_width = mode(reversed(widths.values()))
    return next((i for i in indices if widths[i] >= modal_width and len(rows[i]) > 1), indices[0])


def _read_records(path: Path, known_columns: Sequence[str], has_quoting: bool) -> list[Record]:
    """Return the first line number and the stripped cells of the header and of every non-empty row."""
    lines = _SPACE_AFTER_QUOTE.sub("", read_table_text(path, known_columns)).split("\n", MAX_TITLE_LINES)
    header_index = _find_header_index(lines[:MAX_TITLE_LINES], known_columns)
    delimiter, width = _detect_delimiter(lines[header_index]), len(_split_cells(lines[header_index]))
    for line_number, title in enumerate(lines[:header_index], 1):
        cells = next(csv.reader([title[:MAX_HEADER_LENGTH]], delimiter=delimiter))
        if len([cell for cell in cells if cell.strip()]) >= max(width, 2):
            message = f"this row precedes the header on line {header_index + 1}. Move or remove it."
            raise make_file_error(path, message, line_number)
    stream = io.StringIO("\n".join(lines[header_index:]))
    quotechar = '"' if has_quoting else None
    reader = csv.reader(stream, delimiter=delimiter, quotechar=quotechar, skipinitialspace=True, strict=True)
    records, line_number = [], header_index + 1
    intern_cell = cache(_clean_cell)  # repeated values share one string, which limits memory
    try:
        for cells in reader:
            if any(cleaned_cells := list(map(intern_cell, cells))):
                records.append((line_number, cleaned_cells))
            line_number = header_index + reader.line_num + 1
    except csv.Error as error:
        message = f'unbalanced quotes ({error}). Close them, and write "" for a quote inside text.'
        raise make_file_error(path, message, line_number) from None
    return records


def _clean_cell(cell: str) -> str:
    return unescape_formula(cell.replace("\u200b", "").replace("\ufeff", "").strip())


def _normalize_column(column: str) -> str:
    return re.sub(r"[\s-]+", "_", column.casefold())


def _is_misspelling(column: str, expected: str) -> bool:
    """Detect transposed letters or a close match."""
    return (
        sorted(column) == sorted(expected) or difflib.SequenceMatcher(None, column, expected).ratio() >= 0.8
    )


def _resolve_header(
    path: Path, line_number: int, header: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> list[str]:
    known = {_normalize_column(column): column for column in (*required, *optional)}
    columns = [known.get(_normalize_column(column), column) for column in header]
    absent = {key: column for key, column in known.items() if column not in columns}
    make_error = Row(path, line_number, {}).make_error
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise make_error(f"two columns are named {column}. Rename or remove one.")
        matches = [name for key, name in absent.items() if _is_misspelling(_normalize_column(column), key)]
        if matches and column not in known.values():
            raise make_error(f"unknown column {column}. Did you mean {matches[0]}? If not, rename it.")
    if missing := [column for column in required if column in absent.values()]:
        raise make_error(
            f"there is no column {missing[0]}. Required columns: {', '.join(required)}; "
            f"header: {', '.join(map(repr, header))}."
        )
    return columns
