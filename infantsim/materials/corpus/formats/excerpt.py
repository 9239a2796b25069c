"""The output of `infantsim listen` and `infantsim describe`."""

from pathlib import Path

from infantsim.io.csv_reader import detect_columns, read_table
from infantsim.materials.corpus.formats import textgrid, tiers
from infantsim.materials.corpus.manifest_builder import NO_TIMES, ManifestBuilder

TABLE_NAME, TEXTGRID_NAME, AUDIO_NAME = "utterances.csv", "day.TextGrid", "mix.wav"
COLUMNS = ("day", "onset_s", "duration_s", "speaker", "register", "text", "named", "attended")


def find_excerpt_table(path: Path) -> Path | None:
    """Return the table of utterances if `path` is one of the files that `listen` writes."""
    table_path = path.with_name(TABLE_NAME)
    if path.name not in (TABLE_NAME, TEXTGRID_NAME, AUDIO_NAME) or not table_path.is_file():
        return None
    return table_path if detect_columns(table_path, (*COLUMNS, "file")) == set(COLUMNS) else None


def add_excerpt_rows(builder: ManifestBuilder, path: Path) -> None:
    """Take utterances from the table, and words and phones from the TextGrid. `describe` writes no audio."""
    audio, textgrid_path = path.with_name(AUDIO_NAME), path.with_name(TEXTGRID_NAME)
    has_audio = audio.is_file()
    for row in read_table(path, COLUMNS, nullable=["register", "text", "named", "attended"]):
        onset_s = row.parse_number("onset_s")
        span_s = (onset_s, round(onset_s + row.parse_number("duration_s"), 9)) if has_audio else None
        cells = {column: row[column] for column in ("speaker", "text", "register", "attended")}
        cells |= {"object": row["named"], "left_out": "" if has_audio else NO_TIMES}
        builder.add_row(path, row.line_number, audio, span_s, **cells)
    if has_audio and textgrid_path.is_file():
        builder.companion_files.add(textgrid_path)
        classified = textgrid.read_interval_tiers(builder, textgrid_path)
        aligned = [tier for tier in classified if tier.kind in ("word", "phone", "speaker")]
        tiers.add_tier_rows(builder, path, audio, aligned)
