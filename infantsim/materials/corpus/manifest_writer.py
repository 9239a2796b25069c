"""Writes utterances as a manifest CSV file that reads back as the same corpus."""

import codecs
import csv
import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from infantsim.io.atomic import open_atomic_writer
from infantsim.io.csv_reader import escape_formula
from infantsim.materials.corpus.segment import Segment

BASE_COLUMNS = ("file", "speaker", "tier", "start_s", "end_s", "text", "object")


def write_manifest(utterances: Sequence[Segment], output_path: Path, base_directory: Path) -> None:
    """Write every utterance, followed by its words and phones. Paths are relative to `base_directory`."""
    directory = base_directory.resolve()
    file_cells = {
        path: Path(os.path.relpath(path, directory) if path.anchor == directory.anchor else path).as_posix()
        for path in {utterance.file for utterance in utterances}
    }

    def iterate_rows() -> Iterator[dict[str, str]]:
        segments = (segment for utterance in utterances for segment in (utterance, *utterance.parts))
        return (_format_cells(segment, file_cells[segment.file]) for segment in segments)

    columns = list(dict.fromkeys(chain(BASE_COLUMNS, chain.from_iterable(iterate_rows()))))
    with open_atomic_writer(output_path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "replace"), lineterminator="\n")
        writer.writerow(map(escape_formula, columns))
        writer.writerows([escape_formula(row.get(name, "")) for name in columns] for row in iterate_rows())


def _format_cells(segment: Segment, file: str) -> dict[str, str]:
    start_s = repr(segment.start_s) if segment.is_timed or segment.start_s else ""
    end_s = repr(segment.end_s) if segment.is_timed else ""
    values = [file, segment.speaker, segment.tier, start_s, end_s, segment.text, ";".join(segment.objects)]
    cells = dict(zip(BASE_COLUMNS, values, strict=True))
    if segment.attended is not None:
        cells["attended"] = ";".join(segment.attended)
    if segment.split:
        cells["split"] = segment.split
    if segment.age_months is not None:
        cells["age_months"] = repr(segment.age_months)
    return cells | segment.extra_cells
