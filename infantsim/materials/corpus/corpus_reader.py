"""Reads a corpus file or directory as manifest rows, choosing among the annotations that a directory contains.

A workbook is used only if the directory has no other manifest or annotation.

Audio is matched by the name that the annotation declares, or else by the annotation's file name. Directories are
searched recursively; among duplicates, the file next to the annotation or in a directory of the same name is
preferred. For a single annotation file, the audio must be next to it or under `audio/`, `wav/`, `flac/`, `media/`,
`clips/` or `recordings/`.

- The default speaker is the LibriSpeech reader ID, then the file's subdirectory, then `unknown`. Speaker codes are
  global, so `MOT` in two families is one talker.
- The `train`, `dev` and `test` directories of LibriSpeech, TIMIT and Kaldi become splits if you pass their parent.
- Two annotations of one recording are never added up. Overlapping ones are skipped or rejected.
- A directory may have one top-level manifest, or `train.csv`, `dev.csv` and `test.csv`, which become splits. A
  manifest beside annotation files is an error.
"""

from contextlib import suppress
from pathlib import Path

from infantsim.io.csv_reader import TABLE_SUFFIXES
from infantsim.io.files import normalize_file_name
from infantsim.io.workbook import WORKBOOK_SUFFIXES
from infantsim.materials.corpus.duplicate_annotations import remove_duplicate_annotations
from infantsim.materials.corpus.format_detection import (
    FORMAT_HINT,
    Reader,
    find_annotation_reader,
    find_file_reader,
    find_project_root,
    find_table_reader,
)
from infantsim.materials.corpus.formats import (
    childproject,
    excerpt,
    lena,
    line_formats,
    seedlings,
    tables,
    textgrid,
    timit,
)
from infantsim.materials.corpus.manifest_builder import AudioIndex, ManifestBuilder, is_audio_path
from infantsim.materials.corpus.segment import SPLITS
from infantsim.materials.corpus.skipped_files import group_skipped_files
from infantsim.materials.corpus.transcripts import select_transcript_files
from infantsim.settings import InputError

_TEXTGRID_REASON = "TextGrids are used instead"
_SPLIT_TABLE_READERS = (tables.add_manifest_rows, tables.add_common_voice_rows)


def read_corpus_rows(path: Path, files: list[Path]) -> ManifestBuilder:
    """Read the rows of a file or directory. `files` is the result of `list_corpus_files(path)`."""
    project_root = find_project_root(path)
    builder = ManifestBuilder(project_root or (path if path.is_dir() else path.parent), AudioIndex(files))
    if project_root:
        _read_project(builder, path, files)
    elif path.is_dir():
        _read_directory(builder, files)
    elif table_path := excerpt.find_excerpt_table(path):
        excerpt.add_excerpt_rows(builder, table_path)
    elif is_audio_path(path):
        builder.audio_index = AudioIndex([path])
        stem = normalize_file_name(path.stem)
        files = [file for file in files if normalize_file_name(file.stem) == stem]
        _read_directory(builder, [file for file in files if file == path or find_annotation_reader(file)])
    else:
        find_file_reader(path)(builder, path)
    if not builder.rows:
        raise InputError(f"{path} has no utterances, words or phones. {FORMAT_HINT}")
    if path.is_dir() or project_root or is_audio_path(path):
        remove_duplicate_annotations(builder)
        builder.skipped_files = group_skipped_files(
            builder.directory, files, _find_skip_reasons(builder, files)
        )
    return builder


def _read_project(builder: ManifestBuilder, selection: Path, files: list[Path]) -> None:
    """Read the imported annotations under `selection`, or else the raw ones, or else the recordings alone."""
    project = childproject.Project(builder.directory, builder)
    if project.add_imported_rows(selection):
        reason = "the imported annotations are used instead"
        for file in filter(find_annotation_reader, files):
            builder.skip_reasons[file] = reason
    elif selection.is_file():
        find_file_reader(selection)(builder, selection)
    else:
        selected = [file for file in files if file.is_relative_to(selection)]
        readers = {file: reader for file in selected if (reader := find_annotation_reader(file))}
        _read_annotations(builder, readers)
        for file in [] if readers or selection != builder.directory else project.list_audio_files():
            line_formats.add_audio_row(builder, file)
    project.apply_metadata()


def _read_directory(builder: ManifestBuilder, files: list[Path]) -> None:
    annotations = {file: reader for file in files if (reader := find_annotation_reader(file))}
    table_files = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    text_tables = [file for file in table_files if file.suffix.lower() not in WORKBOOK_SUFFIXES]
    table_readers = _find_table_readers(builder, text_tables)
    # A workbook is often the source of a CSV file beside it, or holds notes about the annotations.
    for workbook in [] if table_readers or annotations else sorted({*table_files} - {*text_tables}):
        with suppress(InputError):
            table_readers |= _find_table_readers(builder, [workbook])
    for file in [file for file in annotations if excerpt.find_excerpt_table(file)]:
        del annotations[file]
        table_readers[file.with_name(excerpt.TABLE_NAME)] = excerpt.add_excerpt_rows
    if table_readers:
        annotations = _skip_lena_files(builder, annotations)
    if table_readers and annotations:
        raise InputError(
            f"{builder.directory} contains both the table {next(iter(table_readers)).name} and annotations "
            f"such as {next(iter(annotations)).name}. Pass the table's path, or move it out of the directory."
        )
    if table_readers:
        _read_tables(builder, table_readers)
    elif annotations:
        _read_annotations(builder, annotations)
    else:
        for file in [file for file in text_tables if file.parent == builder.directory][:1]:
            tables.add_manifest_rows(builder, file)  # reports the missing column instead of dropping labels
        _read_unannotated_files(builder, files)


def _find_table_readers(builder: ManifestBuilder, files: list[Path]) -> dict[Path, Reader]:
    readers = {}
    for file in files:
        builder.skip_reasons[file] = "a table that is not a top-level manifest"
        reader = find_table_reader(file)
        if reader and (reader is seedlings.add_noun_rows or file.parent == builder.directory):
            readers[file] = reader
    # Common Voice lists every clip in validated.tsv, and again in the table of its split.
    clip_lists = [file for file, reader in readers.items() if reader is tables.add_common_voice_rows]
    if any(file.stem in SPLITS for file in clip_lists):
        for file in [file for file in clip_lists if file.stem not in SPLITS]:
            builder.skip_reasons[file] = "the tables of the splits are used instead"
            del readers[file]
    return readers


def _skip_lena_files(builder: ManifestBuilder, readers: dict[Path, Reader]) -> dict[Path, Reader]:
    lena_files = {file for file, reader in readers.items() if reader is lena.add_lena_rows}
    builder.skip_reasons |= dict.fromkeys(lena_files, "LENA files are superseded by other annotations")
    return {file: reader for file, reader in readers.items() if file not in lena_files}


def _read_unannotated_files(builder: ManifestBuilder, files: list[Path]) -> None:
    index = builder.audio_index
    for file in dict.fromkeys(index.find_audio(file, file.stem) for file in index.files):
        line_formats.add_audio_row(builder, file)
    for file in [] if index.files else select_transcript_files(files):
        line_formats.add_plain_text_rows(builder, file)


def _read_tables(builder: ManifestBuilder, readers: dict[Path, Reader]) -> None:
    manifests = [file for file, reader in readers.items() if reader in _SPLIT_TABLE_READERS]
    has_split_files = len(manifests) > 1
    if has_split_files and not all(file.stem.lower() in SPLITS for file in manifests):
        raise InputError(
            f"{builder.directory} contains the manifests {', '.join(file.name for file in manifests)}. "
            "Pass the path of one, or name them train.csv, dev.csv and test.csv."
        )
    split_by_stem: dict[str, str] = {}
    for file in sorted(readers, key=lambda file: file not in manifests):
        first_index = len(builder.rows)
        readers[file](builder, file)
        for index, row in enumerate(builder.rows[first_index:] if has_split_files else [], first_index):
            stem = Path(row["file"]).stem
            default_split = file.stem.lower() if file in manifests else split_by_stem.get(stem, "")
            split_by_stem[stem] = row.get_cell("split") or default_split
            builder.rows[index] = row.replace_cells(split=split_by_stem[stem])


def _read_annotations(builder: ManifestBuilder, readers: dict[Path, Reader]) -> None:
    if set(readers.values()) != {lena.add_lena_rows}:
        readers = _skip_lena_files(builder, readers)
    # A TextGrid replaces TIMIT's labels of the same audio, or LibriSpeech's transcript, whose split it inherits.
    textgrids = [file for file, reader in readers.items() if reader is textgrid.add_textgrid_rows]
    find_audio = builder.audio_index.find_audio
    has_timit_files = timit.add_timit_rows in readers.values()
    realigned = {find_audio(file, file.stem) for file in textgrids if has_timit_files}
    for file, reader in readers.items():
        if reader is timit.add_timit_rows and find_audio(file, file.stem) in realigned:
            builder.skip_reasons[file] = _TEXTGRID_REASON
        else:
            builder.skip_reasons[file] = "no speech is annotated"
            reader(builder, file)
    aligned = {row["file"] for row in builder.rows if readers.get(row.path) is textgrid.add_textgrid_rows}
    transcribed = (row for row in builder.rows if readers.get(row.path) is line_formats.add_librispeech_rows)
    replaced = [row for row in transcribed if row["file"] in aligned]
    builder.skip_reasons |= {row.path: _TEXTGRID_REASON for row in replaced}
    splits, replaced_ids = {row["file"]: row["split"] for row in replaced}, set(map(id, replaced))
    builder.rows = [
        row.replace_cells(split=splits[row["file"]]) if row["file"] in splits else row
        for row in builder.rows
        if id(row) not in replaced_ids
    ]


def _find_skip_reasons(builder: ManifestBuilder, files: list[Path]) -> dict[Path, str]:
    """Give a reason for every file that is neither the source nor the audio of a row."""
    references = {(row.path, row["file"]) for row in builder.rows}
    used = builder.companion_files | {source for source, _ in references}
    used |= {source.parent / file.replace("\\", "/") for source, file in references}
    keys = {normalize_file_name(str(file.resolve())) for file in used}
    return {
        file: builder.skip_reasons.get(file)
        or ("audio without annotations" if is_audio_path(file) else "not read")
        for file in files
        if file not in used and normalize_file_name(str(file.resolve())) not in keys
    }
