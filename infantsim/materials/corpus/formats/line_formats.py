"""Line-oriented formats: LibriSpeech transcripts, plain text, and audio with a sidecar text file."""

import re
from pathlib import Path

from infantsim.io.files import read_text
from infantsim.materials.corpus.formats import timit
from infantsim.materials.corpus.manifest_builder import NO_TIMES, ManifestBuilder
from infantsim.materials.corpus.roles import EXCLUDED_ROLES
from infantsim.materials.corpus.transcripts import read_plain_lines, validate_plain_text

_TIMIT_SENTENCE = re.compile(r"0 \d{4,} \S.*\s*")


def add_librispeech_rows(builder: ManifestBuilder, path: Path) -> None:
    """Read lines of recording name and text."""
    split = builder.infer_split(path)
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            name, *words = line.split()
            speaker = builder.infer_speaker(path.parent / f"{Path(name).name}.wav")
            audio = builder.audio_index.find_audio(path, name)
            builder.add_row(
                path, line_number, audio, None, speaker=speaker, text=" ".join(words), split=split
            )


def add_audio_row(builder: ManifestBuilder, path: Path) -> None:
    """Add one utterance, with the text of a sidecar .lab or .txt file, as aligners and LibriTTS store it."""
    text_paths = (path.with_suffix(suffix) for suffix in (".lab", ".txt", ".TXT", ".normalized.txt"))
    text = ""
    if text_path := next(filter(Path.is_file, text_paths), None):
        if _TIMIT_SENTENCE.fullmatch(text := read_text(text_path)):
            timit.add_timit_rows(builder, text_path)
            return
        if re.search(r"[\t\n]", text.strip()):
            validate_plain_text(text_path, text)
        builder.companion_files.add(text_path)
    builder.add_row(path, 0, path, None, speaker=builder.infer_speaker(path), text=text)


def add_plain_text_rows(builder: ManifestBuilder, path: Path) -> None:
    audio = builder.audio_index.find_audio(path, path.stem)
    for line in read_plain_lines(path):
        speaker, reason = line.speaker, EXCLUDED_ROLES.get(line.role, NO_TIMES)
        builder.add_row(path, line.line_number, audio, None, speaker=speaker, text=line.text, left_out=reason)
