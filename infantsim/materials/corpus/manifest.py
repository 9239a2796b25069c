"""Loads a corpus of any format as a validated manifest, for training input or probe stimuli."""

import hashlib
import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from infantsim.io.atomic import compute_digest, compute_file_digest
from infantsim.io.audio import AudioFile, inspect_audio_file
from infantsim.io.cache import get_cached_file
from infantsim.io.csv_reader import Row
from infantsim.io.files import validate_text_size
from infantsim.materials.bank import Clip, Interval, Shard, get_cached_shard
from infantsim.materials.corpus.alignments import build_utterances
from infantsim.materials.corpus.corpus_reader import read_corpus_rows
from infantsim.materials.corpus.format_detection import is_text_input, list_corpus_files
from infantsim.materials.corpus.manifest_builder import ManifestBuilder, is_audio_path
from infantsim.materials.corpus.overlap import expand_to_full_files
from infantsim.materials.corpus.segment import Segment, add_row_context, make_duration_error, parse_segment
from infantsim.materials.corpus.skipped_files import SkippedFiles
from infantsim.settings import InputError
from infantsim.units import SAMPLE_RATE_HZ

VERSION = 2


@dataclass(frozen=True, eq=False)
class Manifest:
    """Validated utterances in row order."""

    path: Path
    utterances: tuple[Segment, ...]
    skipped_files: SkippedFiles = field(default_factory=SkippedFiles)

    @cached_property
    def objects(self) -> tuple[str, ...]:
        """The named objects, sorted. `attended` may contain others."""
        return tuple(sorted({name for utterance in self.utterances for name in utterance.objects}))

    @cached_property
    def digest(self) -> str:
        """Depends on the audio and the labels, but not on file paths."""
        hasher, encode_json = hashlib.sha256(), json.JSONEncoder(sort_keys=True).encode
        for utterance in self.utterances:
            hasher.update(encode_json(utterance.compute_fingerprint()).encode())
        return compute_digest([VERSION, hasher.hexdigest()])

    @cached_property
    def longest_utterance(self) -> Segment:
        return max(self.utterances, key=lambda utterance: utterance.duration_s)

    @cached_property
    def continuous_training_split(self) -> "Manifest":
        """The training audio when files are played in full: everything except the dev and test rows."""
        return replace(self, utterances=expand_to_full_files(self.utterances))

    @cached_property
    def _training_split(self) -> "Manifest":
        return self._select_rows([segment for segment in self.utterances if segment.is_training], "train")

    def select_training_split(self) -> "Manifest":
        """Return the rows whose split is train or empty."""
        return self._training_split

    def select_test_split(self) -> "Manifest":
        """Return the rows whose split is test or, if there are none, all rows whose split is not train."""
        candidates = [segment for segment in self.utterances if segment.split != "train"]
        test_segments = [segment for segment in candidates if segment.split == "test"]
        return self._select_rows(test_segments or candidates, "test")

    def _select_rows(self, segments: list[Segment], split: str) -> "Manifest":
        if not segments:
            raise InputError(f"{self.path} has an empty {split} split. Set split to {split} in some rows.")
        return self if len(segments) == len(self.utterances) else replace(self, utterances=tuple(segments))

    def build_naming_matrix(self, objects: Sequence[str]) -> NDArray[np.bool_]:
        """Return an (utterances, objects) matrix that is true where the utterance names the object."""
        column_indices = {name: index for index, name in enumerate(objects)}
        matrix = np.zeros((len(self.utterances), len(objects)), bool)
        for row, utterance in zip(matrix, self.utterances, strict=True):
            row[[column_indices[name] for name in utterance.objects if name in column_indices]] = True
        return matrix

    def validate_audio(self) -> None:
        """Reject silent or corrupt audio. Decoding is slow, so an empty cache entry records a success."""
        get_cached_file("checked", self.digest, lambda _: validate_segment_audio(self.utterances))

    def load_clips(self) -> Shard:
        """Return one 16 kHz clip per utterance, with the manifest's word and phone intervals."""
        return get_cached_shard(["manifest", self.digest], lambda: map(_decode_clip, self.utterances))


_MANIFEST_CACHE: dict[Path, tuple[str, Manifest, set[AudioFile]]] = {}


def read_manifest(path: Path) -> Manifest:
    """Load a corpus and validate that every utterance can be used as a clip."""
    manifest = load_manifest(path)
    if (longest := manifest.longest_utterance).is_too_long:
        raise make_duration_error(longest.row, longest.audio, longest.duration_s)
    manifest.validate_audio()
    return manifest


def load_manifest(path: Path) -> Manifest:
    """Load a corpus and its audio headers without decoding. The result is memoized until a file changes."""
    path = path.absolute()
    files = list_corpus_files(path)
    candidates = [file for file in files if is_text_input(file) or (file == path and not is_audio_path(file))]
    text_files = list(filter(Path.is_file, candidates))
    for file in text_files:
        validate_text_size(file)
    key = compute_digest([list(map(str, files)), list(map(compute_file_digest, text_files))])
    if path in _MANIFEST_CACHE:
        cached_key, manifest, audio_files = _MANIFEST_CACHE[path]
        unchanged = (file.path.is_file() and inspect_audio_file(file.path) == file for file in audio_files)
        if key == cached_key and all(unchanged):
            return manifest
    builder = read_corpus_rows(path, files)
    utterances = parse_utterances(builder, require_audio=True)
    usable = tuple(segment for segment in utterances if not segment.exclusion_reason)
    manifest = Manifest(path, usable, builder.skipped_files)
    if not manifest.utterances:
        counts = Counter(segment.exclusion_reason for segment in utterances)
        reasons = "; ".join(f"{count:,}: {reason}" for reason, count in counts.items())
        raise InputError(
            f"Every utterance of {path} is excluded ({reasons}). Provide timed speech by speakers other "
            "than the child, or use environment.transcripts for untimed text."
        )
    _MANIFEST_CACHE[path] = key, manifest, {segment.audio for segment in manifest.utterances}
    return manifest


def parse_utterances(builder: ManifestBuilder, *, require_audio: bool) -> tuple[Segment, ...]:
    """Parse all rows into utterances, including the excluded ones."""
    files: dict[Path, dict[str, AudioFile]] = defaultdict(dict)
    segments = [parse_segment(row, files[row.path], require_audio=require_audio) for row in builder.rows]
    segments = _unify_label_case(segments)
    _validate_unique_segments(segments)
    return build_utterances(segments, is_strict=builder.is_strict)


def validate_segment_audio(segments: Iterable[Segment]) -> None:
    """Decode every segment, opening each file once, and reject silent or corrupt audio."""
    segments_by_file: dict[AudioFile, list[Segment]] = defaultdict(list)
    for segment in segments:
        segments_by_file[segment.audio].append(segment)
    for audio, file_segments in segments_by_file.items():
        segment = file_segments[0]
        try:
            with audio.open_file() as file:
                for segment in sorted(file_segments, key=lambda segment: segment.start_s):
                    deque(audio.read_validated_blocks(file, *segment.span), maxlen=0)
        except InputError as error:
            raise segment.row.make_error(str(error)) from None


def _validate_unique_segments(segments: list[Segment]) -> None:
    """Reject duplicate rows. A stimulus may be repeated with a different `item`."""
    first_rows: dict[object, Row] = {}
    for segment in segments:
        row = segment.row
        key = segment.file, segment.span, segment.speaker, segment.tier, row.get_cell("item")
        if not segment.exclusion_reason and (first := first_rows.setdefault(key, row)) is not row:
            location = f"line {first.line_number}" if first.path == row.path else first.location
            raise row.make_error(
                f"{location} already lists this {segment.tier}. Use one row, and separate its objects with ;."
            )


def _unify_label_case(segments: list[Segment]) -> list[Segment]:
    """Merge speakers or objects whose names differ only in case."""
    speakers = _map_case_variants(segment.speaker for segment in segments)
    objects = _map_case_variants(name for s in segments for name in s.objects + (s.attended or ()))

    def rename_objects(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(objects.get(name, name) for name in names))

    def rename_labels(segment: Segment) -> Segment:
        speaker = speakers.get(segment.speaker, segment.speaker)
        attended = segment.attended and rename_objects(segment.attended)
        return replace(segment, speaker=speaker, objects=rename_objects(segment.objects), attended=attended)

    return list(map(rename_labels, segments)) if speakers or objects else segments


def _map_case_variants(names: Iterable[str]) -> dict[str, str]:
    """Map case variants to the lowercase spelling if it occurs, and otherwise to the most frequent one."""
    counts, canonical = Counter(names), dict[str, str]()
    for name in sorted(counts, key=lambda name: (name != name.lower(), -counts[name])):
        canonical.setdefault(name.casefold(), name)
    return {name: canonical[name.casefold()] for name in counts if canonical[name.casefold()] != name}


def _decode_clip(utterance: Segment) -> Clip:
    with add_row_context(utterance.row):
        audio = utterance.audio.read_resampled(*utterance.span)

    def to_sample_index(time_s: float) -> int:
        return min(max(round((time_s - utterance.start_s) * SAMPLE_RATE_HZ), 0), len(audio))

    def get_intervals(tier: str) -> tuple[Interval, ...]:
        parts = (part for part in utterance.parts if part.tier == tier)
        return tuple(Interval(to_sample_index(p.start_s), to_sample_index(p.end_s), p.text) for p in parts)

    return Clip(audio, get_intervals("word"), get_intervals("phone"))
