"""ZeroSpeech item files as probe stimuli: the recordings that they name, and their tokens."""

import re
from pathlib import Path

from infantsim.io.audio import AUDIO_SUFFIXES
from infantsim.io.csv_reader import TABLE_SUFFIXES, Row, read_table_text
from infantsim.lab.stimuli.item_files import COLUMNS, find_files, read_items
from infantsim.lab.stimuli.playing import Token
from infantsim.lab.stimuli.triphones import Triphones
from infantsim.materials.corpus.manifest import Manifest
from infantsim.materials.corpus.segment import ALIGNMENT_TOLERANCE_S, Segment, parse_segment
from infantsim.units import SAMPLE_RATE_HZ


def is_item_file(path: Path) -> bool:
    """Detect an item file by its suffix or its header: a manifest has no column `prev-phone`."""
    if path.suffix.lower() == ".item":
        return True
    if not path.is_file() or path.suffix.lower() not in (*TABLE_SUFFIXES, ".txt", ""):
        return False
    header = read_table_text(path, ("file", *COLUMNS))[:1000]
    return re.search(r"prev[-_]phone", header, re.IGNORECASE) is not None


def load_item_file(path: Path, audio_directory: Path | None) -> tuple[Manifest, Triphones]:
    """Return the complete recordings that an item file names, and its tokens in them."""
    items = read_items(path)
    files = find_files([item.row for item in items], "#file", audio_directory or path.parent, AUDIO_SUFFIXES)
    clips: dict[Path, tuple[int, Segment]] = {}
    tokens = []
    for (row, onset_s, offset_s, label), file in zip(items, files, strict=True):
        if file not in clips:
            cells = Row(path, row.line_number, {"file": str(file.absolute()), "speaker": label.speaker})
            clips[file] = len(clips), parse_segment(cells, {})
        index, recording = clips[file]
        if float(offset_s) > recording.end_s + ALIGNMENT_TOLERANCE_S:
            raise row.make_error(
                f"the item ends at {row['offset']} s, but {file} lasts {recording.end_s:g} s. "
                "Give onset and offset in seconds from the start of the file."
            )
        start, end = round(onset_s * SAMPLE_RATE_HZ), round(offset_s * SAMPLE_RATE_HZ)
        tokens.append(Token(index, start, end, label.phone))
    manifest = Manifest(path, tuple(recording for _, recording in clips.values()))
    return manifest, Triphones(tokens, [item.label for item in items])
