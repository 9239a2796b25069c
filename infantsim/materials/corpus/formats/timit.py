"""The TIMIT layout: one recording per utterance, beside .txt, .wrd and .phn files with times in samples."""

import re
from pathlib import Path

from infantsim.io.audio import inspect_audio_file
from infantsim.io.files import make_file_error, read_text
from infantsim.materials.corpus.formats import tiers
from infantsim.materials.corpus.manifest_builder import ManifestBuilder

KINDS_BY_SUFFIX = {".txt": "utterance", ".wrd": "word", ".phn": "phone"}
DEFAULT_RATE_HZ = 16_000
_LINE = re.compile(r"\s*(\d+)\s+(\d+)\s+(\S.*)")


def add_timit_rows(builder: ManifestBuilder, path: Path) -> None:
    """Read the three files of the utterance that `path` belongs to, unless another of them has been read."""
    if path in builder.companion_files:
        return
    builder.companion_files.add(path)
    audio = builder.audio_index.find_audio(path, path.stem)
    rate_hz = inspect_audio_file(audio).rate_hz if audio.is_file() else DEFAULT_RATE_HZ
    speech_tiers = []
    for suffix, kind in KINDS_BY_SUFFIX.items():
        if file := next(filter(Path.is_file, map(path.with_suffix, (suffix, suffix.upper()))), None):
            builder.companion_files.add(file)
            speech_tiers.append(tiers.Tier(suffix, _parse_annotations(file, rate_hz), kind))
    tiers.add_tier_rows(builder, path, audio, speech_tiers, split=builder.infer_split(path))


def _parse_annotations(path: Path, rate_hz: int) -> list[tiers.Annotation]:
    annotations = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if match := _LINE.fullmatch(line):
            annotations.append(tiers.Annotation(int(match[1]) / rate_hz, int(match[2]) / rate_hz, match[3]))
        elif line.strip():
            message = "invalid TIMIT line. Expected a first sample, an end sample and a label: 0 3050 h#"
            raise make_file_error(path, message, line_number)
    return annotations
