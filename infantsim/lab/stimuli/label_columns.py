"""Probe-specific columns of a manifest or table."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from infantsim.io.csv_reader import Row, resolve_columns

if TYPE_CHECKING:  # `infantsim score` uses this module, and should not import the corpus readers.
    from infantsim.materials.corpus.manifest import Manifest

T = TypeVar("T")


def read_labeled_rows(
    manifest: "Manifest", required: Sequence[str], optional: Sequence[str] = ()
) -> list[Row]:
    """Return every utterance's row. Like the standard manifest columns, these match case-insensitively."""
    rows = [utterance.row.replace_cells(speaker=utterance.speaker) for utterance in manifest.utterances]
    rows = resolve_columns(rows, required, optional)
    item_columns = ["item"] if "item" in rows[0] else []
    validate_cells(rows, [*required, *item_columns], name_columns=item_columns)
    return rows


def validate_cells(rows: Sequence[Row], required: Sequence[str], *, name_columns: Sequence[str]) -> None:
    """Reject empty required cells, and names that differ only in case, which would count as two names."""
    spellings: dict[tuple[str, str], str] = {}
    for row in rows:
        row.require_cells(*required)
        for column in name_columns:
            name = row[column]
            if (first := spellings.setdefault((column, name.casefold()), name)) != name:
                raise row.make_error(
                    f"{column} {name!r} differs from {first!r} only in case. Unify or rename them."
                )


def parse_choice(row: Row, column: str, choices: Mapping[str, T]) -> T:
    if (value := row[column].casefold()) not in choices:
        raise row.make_error(f"{column}={row[column]!r} is invalid. Use one of: {', '.join(choices)}.")
    return choices[value]
