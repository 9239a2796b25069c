"""Collects the manifest rows that format readers produce, and matches annotations to audio files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from infantsim.io.audio import AUDIO_SUFFIXES
from infantsim.io.csv_reader import Row
from infantsim.io.files import make_file_error, normalize_file_name
from infantsim.materials.corpus.segment import SPLITS, UTTERANCE_RANGE_S
from infantsim.materials.corpus.skipped_files import SkippedFiles

UNKNOWN_SPEAKER = "unknown"
NO_TIMES = "no times"
"""The `left_out` value of an utterance without timestamps."""

_MEDIA_SUFFIXES = (*AUDIO_SUFFIXES, ".mp4", ".mov", ".mpg", ".mpeg", ".avi", ".m4v")
_LIBRISPEECH_STEM = re.compile(r"(\d+)[-_]\d+[-_]\d+(_\d+)?")
_GENERIC_DIRECTORY = re.compile(r"(?i)audios?|wavs?|flac|media|data|recordings|textgrids?|align\w*")


def is_audio_path(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


class AudioIndex:
    """The audio files of a corpus, indexed by stem regardless of directory."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.files = list(filter(is_audio_path, files))
        self._files_by_stem: dict[str, list[Path]] = defaultdict(list)
        for file in self.files:
            self._files_by_stem[normalize_file_name(file.stem)].append(file)

    def find_audio(self, annotation_path: Path, *names: str) -> Path:
        """Return the audio file of the first name that has one, or else the expected path of the first name."""
        paths = [Path(unquote(name).removeprefix("file://").replace("\\", "/")) for name in names if name]
        stems = [path.stem if path.suffix.lower() in _MEDIA_SUFFIXES else path.name for path in paths]
        for path, stem in zip(paths, stems, strict=True):
            if is_audio_path(path) and os.path.isfile(annotation_path.parent / path):  # noqa: PTH113
                return (annotation_path.parent / path).resolve()
            if candidates := self._files_by_stem.get(normalize_file_name(stem)):
                return _select_nearest_file(annotation_path, candidates)
        return annotation_path.parent / (paths[0].name if is_audio_path(paths[0]) else f"{stems[0]}.wav")


def _select_nearest_file(annotation_path: Path, candidates: list[Path]) -> Path:
    """Prefer the annotation's directory, then a directory of the same name, since aligners mirror a corpus."""

    def rank_file(file: Path) -> tuple[int, int, int]:
        annotation_parts, audio_parts = annotation_path.parent.parts, file.parent.parts
        suffix_length = _count_common_prefix(annotation_parts[::-1], audio_parts[::-1])
        prefix_length = _count_common_prefix(annotation_parts, audio_parts)
        return -suffix_length, -prefix_length, AUDIO_SUFFIXES.index(file.suffix.lower())

    best, *others = sorted(candidates, key=rank_file)
    if others and rank_file(others[0]) == rank_file(best):
        raise make_file_error(annotation_path, f"ambiguous audio: {best} or {others[0]}. Rename or move one.")
    return best


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


@dataclass
class ManifestBuilder:
    directory: Path
    audio_index: AudioIndex
    rows: list[Row] = field(default_factory=list)
    skipped_counts: Counter[str] = field(default_factory=Counter)
    """The number of labels or lines that produced no row, by description."""
    companion_files: set[Path] = field(default_factory=set)
    """Files that contributed to rows whose source is another file."""
    skip_reasons: dict[Path, str] = field(default_factory=dict)
    """The reason to report for a file if it contributes to no row."""
    skipped_files: SkippedFiles = field(default_factory=SkippedFiles)
    is_strict: bool = True
    """Whether all rows come from tables, in which case inconsistent times are errors and are not adjusted."""
    _seen_intervals: set[tuple[Path, Path, str, str, Sequence[float]]] = field(default_factory=set)

    def add_row(
        self, source: Path, line_number: int, audio: Path, span_s: tuple[float, float] | None, **cells: str
    ) -> None:
        """Add a row derived from an annotation. If `span_s` is None, the row covers the entire audio file."""
        self.is_strict = False
        tier = cells.setdefault("tier", "utterance")
        if span_s is not None:
            cells |= {"start_s": repr(span_s[0] + 0.0), "end_s": repr(span_s[1])}
            key = (source, audio, cells["speaker"].casefold(), tier, span_s)
            duration_s = round(span_s[1] - span_s[0], 6)
            if not cells.get("left_out"):
                if duration_s <= 0 or (tier == "utterance" and duration_s < UTTERANCE_RANGE_S[0]):
                    cells["left_out"] = "too short"
                elif key in self._seen_intervals:
                    cells["left_out"] = "the same times as another"
                self._seen_intervals.add(key)
        self.rows.append(Row(source, line_number, {"file": str(audio), **cells}))

    def infer_split(self, file: Path) -> str:
        """Return the split that the file's top-level directory is named after, if a train* directory exists."""
        prefix = re.split("[-_]", file.relative_to(self.directory).parts[0])[0].lower()
        return prefix if prefix in SPLITS and self._has_training_directory else ""

    @cached_property
    def _has_training_directory(self) -> bool:
        return any(path.name.lower().startswith("train") for path in self.directory.iterdir())

    def infer_speaker(self, file: Path) -> str:
        """Return the LibriSpeech reader ID, or else the file's subdirectory, as forced aligners do."""
        if match := _LIBRISPEECH_STEM.fullmatch(file.stem):
            return match[1]
        names = reversed(file.parent.relative_to(self.directory).parts)
        return next((name for name in names if not _GENERIC_DIRECTORY.fullmatch(name)), UNKNOWN_SPEAKER)
