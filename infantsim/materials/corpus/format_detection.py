"""Detects the format of a corpus file, and lists the files that reading a corpus may access."""

import re
from collections.abc import Callable
from pathlib import Path

from infantsim.io.csv_reader import TABLE_SUFFIXES, detect_columns
from infantsim.io.files import list_files, normalize_file_name
from infantsim.materials.corpus.formats import (
    chat,
    childes_db,
    childproject,
    elan,
    excerpt,
    kaldi,
    lena,
    line_formats,
    rttm,
    seedlings,
    tables,
    textgrid,
    timit,
)
from infantsim.materials.corpus.manifest_builder import ManifestBuilder, is_audio_path
from infantsim.materials.corpus.segment import OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from infantsim.settings import InputError

Reader = Callable[[ManifestBuilder, Path], None]

ANNOTATION_READERS: dict[str, Reader] = {
    ".textgrid": textgrid.add_textgrid_rows,
    ".cha": chat.add_chat_rows,
    ".eaf": elan.add_elan_rows,
    ".its": lena.add_lena_rows,
    ".rttm": rttm.add_rttm_rows,
    ".trans.txt": line_formats.add_librispeech_rows,
    ".phn": timit.add_timit_rows,
    ".wrd": timit.add_timit_rows,
    "wav.scp": kaldi.add_kaldi_rows,
}
"""By the end of the lowercase file name."""
FORMAT_HINT = (
    "Expected a manifest (.csv, .xlsx), a TextGrid, CHAT, ELAN, LENA, RTTM or audio file, or a directory."
)

_TEXT_SUFFIXES = (*TABLE_SUFFIXES, *ANNOTATION_READERS, ".txt", ".lab", ".ecv")
_COMPANION_NAMES = (*kaldi.FILE_NAMES, excerpt.TABLE_NAME, excerpt.TEXTGRID_NAME, "KCHI.rttm", "SPEECH.rttm")
_AUDIO_DIRECTORY = re.compile(r"audios?|wavs?|flac|media|recordings|clips", re.IGNORECASE)


def find_project_root(path: Path) -> Path | None:
    """Return the root of a ChildProject data set if `path` is that root, or is among its annotations."""
    root = childproject.find_project_directory(path)
    return root if root and (path == root or path.is_relative_to(root / "annotations")) else None


def list_corpus_files(path: Path) -> list[Path]:
    """List every file that reading `path` may access. For one file, that includes siblings and audio/."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {FORMAT_HINT}")
    if (root := find_project_root(path)) or path.is_dir():
        return list_files(root or path)
    files, stem = [path], normalize_file_name(path.stem)
    for sibling in sorted(path.parent.iterdir()):
        if _AUDIO_DIRECTORY.fullmatch(sibling.name) and sibling.is_dir():
            files += filter(is_audio_path, list_files(sibling))
        elif sibling != path and not sibling.name.startswith("."):
            is_companion = sibling.name in _COMPANION_NAMES or sibling.suffix == ".ecv"
            is_related = is_companion or normalize_file_name(sibling.stem) == stem
            if (is_related and sibling.is_file()) or (is_audio_path(sibling) and not is_audio_path(path)):
                files.append(sibling)
    return files


def is_text_input(path: Path) -> bool:
    """Return whether some reader may parse this file."""
    return path.name in kaldi.FILE_NAMES or path.name.lower().endswith(_TEXT_SUFFIXES)


def find_annotation_reader(path: Path) -> Reader | None:
    name = path.name.lower()
    return next((reader for suffix, reader in ANNOTATION_READERS.items() if name.endswith(suffix)), None)


def find_table_reader(path: Path) -> Reader | None:
    candidates = [*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, *seedlings.KNOWN_COLUMNS, *childes_db.KNOWN_COLUMNS]
    candidates += [*tables.ALIGNMENT_COLUMNS, *tables.PAIR_COLUMNS, *tables.COMMON_VOICE_COLUMNS]
    columns = detect_columns(path, [*candidates, *excerpt.COLUMNS])
    presence = columns.intersection(seedlings.PRESENCE_COLUMNS) - (
        {"present"} if "file" in columns else set()
    )
    if presence and "attended" not in columns:
        return seedlings.add_noun_rows
    for required, reader in [
        (REQUIRED_COLUMNS, tables.add_manifest_rows),
        (tables.PAIR_COLUMNS, tables.add_pair_rows),
        (tables.ALIGNMENT_COLUMNS, tables.add_alignment_rows),
        (tables.COMMON_VOICE_COLUMNS, tables.add_common_voice_rows),
        (excerpt.COLUMNS, excerpt.add_excerpt_rows),
    ]:
        if columns.issuperset(required):
            return reader
    return childes_db.add_childes_db_rows if childes_db.is_childes_db_header(columns) else None


def find_file_reader(path: Path) -> Reader:
    """Return the reader of a file that the user named. The fallback's error says what a manifest lacks."""
    suffix = path.suffix.lower()
    if suffix == ".numbers":
        raise InputError(f"{path} is a Numbers document. Export it to Excel or CSV.")
    if suffix == ".item":
        raise InputError(f"{path} is an item file, which only the abx probe accepts. {FORMAT_HINT}")
    if path.name in kaldi.FILE_NAMES and path.with_name("wav.scp").is_file():
        return kaldi.add_kaldi_rows
    fallback = line_formats.add_plain_text_rows if suffix == ".txt" else tables.add_manifest_rows
    return find_annotation_reader(path) or find_table_reader(path) or fallback
