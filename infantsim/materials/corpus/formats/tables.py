"""Manifests, alignment tables, Common Voice's lists, and the gold.csv files of BabySLM and ZeroSpeech 2021."""

from pathlib import Path

from infantsim.io.csv_reader import Row, detect_columns, read_table
from infantsim.materials.corpus.formats.time_columns import convert_time_columns
from infantsim.materials.corpus.manifest_builder import ManifestBuilder
from infantsim.materials.corpus.segment import (
    BOOLEAN_VALUES,
    METADATA_COLUMNS,
    OPTIONAL_COLUMNS,
    REQUIRED_COLUMNS,
)

ALIGNMENT_COLUMNS = ("utterance", "speaker", "tier")
PAIR_COLUMNS = ("id", "filename", "voice", "correct")
COMMON_VOICE_COLUMNS = ("client_id", "path", "sentence")

_LABEL_COLUMNS = [name for name in (*OPTIONAL_COLUMNS, *METADATA_COLUMNS) if name not in ("start_s", "end_s")]


def add_manifest_rows(builder: ManifestBuilder, path: Path) -> None:
    rows = read_table(path, REQUIRED_COLUMNS, _LABEL_COLUMNS, nullable={*_LABEL_COLUMNS} - {"text"})
    # NA is a possible word or phone, but not an utterance.
    rows = [
        row if row.get_cell("tier").lower() in ("word", "phone") else row.clear_missing_cells(["text"])
        for row in convert_time_columns(rows)
    ]
    if _has_boolean_attended_column(rows):
        for index, row in enumerate(rows):
            is_attended = BOOLEAN_VALUES.get(row["attended"].lower())
            rows[index] = row.replace_cells(attended=row.get_cell("object") if is_attended else "")
    builder.rows += rows


def _has_boolean_attended_column(rows: list[Row]) -> bool:
    """Return whether `attended` contains yes/no values for the row's objects, rather than object names."""
    values = {row.get_cell("attended").lower() for row in rows} - {""}
    booleans = values.intersection(BOOLEAN_VALUES)
    if not booleans:
        return False
    objects = {name.strip() for row in rows for name in row.get_cell("object").lower().split(";")} - {""}
    if booleans <= objects and (values != booleans or objects == booleans):
        return False
    if values != booleans or booleans <= objects:
        row = next(row for row in rows if row["attended"].lower() in (values - booleans or booleans))
        raise row.make_error(
            f"attended is {row['attended']!r}, so the column's type is ambiguous. "
            "Use object names in every row, or only yes and no."
        )
    return True


def add_alignment_rows(builder: ManifestBuilder, path: Path) -> None:
    """Read words and phones keyed by recording name, as forced-alignment scripts tabulate them."""
    has_text = detect_columns(path, [*ALIGNMENT_COLUMNS, "text"]) > set(ALIGNMENT_COLUMNS)
    label_column = "text" if has_text else "label"
    audio_paths: dict[str, str] = {}
    rows = []
    for row in read_table(path, [*ALIGNMENT_COLUMNS, label_column]):
        row.require_cells("utterance")
        if (name := row["utterance"]) not in audio_paths:
            audio_paths[name] = str(builder.audio_index.find_audio(path, name))
        cells = {label_column: ""} | {"file": audio_paths[name], "text": row[label_column]}
        rows.append(row.replace_cells(**cells))
    builder.rows += convert_time_columns(rows)


def add_common_voice_rows(builder: ManifestBuilder, path: Path) -> None:
    """Read a list of clips. Common Voice does not quote its cells, so a quotation mark is ordinary text."""
    for row in read_table(path, COMMON_VOICE_COLUMNS, has_quoting=path.suffix.lower() != ".tsv"):
        audio = builder.audio_index.find_audio(path, row["path"])
        builder.add_row(path, row.line_number, audio, None, speaker=row["client_id"], text=row["sentence"])


def add_pair_rows(builder: ManifestBuilder, path: Path) -> None:
    """Group stimuli as the benchmarks do: an item is a word and its pseudowords, or a type, subtype and id."""
    rows = read_table(path, PAIR_COLUMNS, ("word", "frequency", "type", "subtype", "transcription"))
    correct_rows = (row for row in rows if BOOLEAN_VALUES.get(row["correct"].lower()))
    word_by_id = {row["id"]: row.get_cell("word").casefold() for row in correct_rows}
    seen = set()
    for row in rows:
        row.require_cells(*PAIR_COLUMNS)
        key_parts = (row.get_cell("type").casefold(), row.get_cell("subtype").casefold(), row["id"])
        item = word_by_id.get(row["id"]) or " ".join(filter(None, key_parts))
        if (row["filename"], item) not in seen:
            seen.add((row["filename"], item))
            row = row.replace_cells(
                file=str(builder.audio_index.find_audio(path, row["filename"])),
                speaker=row["voice"],
                text=row.get_cell("word") or row.get_cell("transcription"),
                item=item,
                correct=row["correct"].removesuffix(".0"),
            )
            builder.rows.append(row.replace_cells(phenomenon=row["type"]) if "type" in row else row)
