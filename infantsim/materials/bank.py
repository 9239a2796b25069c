"""The clip cache ("bank"): audio clips with word and phone intervals, in shard files that all processes share.

A shard file contains each clip's int16 samples and labels, then an index, then a trailer. Every section has a
checksum, verified on every read. Files are read rather than memory-mapped: mapped pages would count as a worker's
memory, each map would hold a file descriptor, and truncating a mapped file would kill the process.

Each call of `speak` writes one shard to `bank/` under `INFANTSIM_CACHE`, at 115 MB per hour of speech; `lines/`
caches the texts. Its name hashes the talker, texts, style, seed, versions and model, and its samples depend on
nothing else. One process builds a shard while the others wait. A corrupt or deleted shard is rebuilt.
"""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from infantsim.io.atomic import compute_digest, open_atomic_writer
from infantsim.io.cache import (
    SHARD_NAMESPACE,
    CorruptFileError,
    encode_shard_index,
    get_cache_directory,
    load_or_build,
    read_shard_index,
)
from infantsim.settings import InputError
from infantsim.units import Floats

FORMAT_VERSION = 1
_AUDIO, _WORDS, _PHONES = range(3)
_INDEX_DTYPE = np.dtype([("sections", "<i8", (3, 3)), ("scale", "<f4")])
"""Per clip: the offset, size and checksum of its audio, words and phones, and the gain to unit RMS."""
_SAMPLE_DTYPE = np.dtype("<i2")
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class Interval(NamedTuple):
    """A word or a phone, in samples from the start of the clip."""

    start: int
    end: int
    label: str


@dataclass(frozen=True)
class Clip:
    """Audio at 16 kHz and any level. Phones are in IPA, without stress marks."""

    audio: Floats
    words: tuple[Interval, ...] = ()
    phones: tuple[Interval, ...] = ()


class Shard:
    """Cached clips. It holds only their index, about 100 bytes per clip, and no audio or open file.

    A file that is corrupted or deleted is rebuilt, even while the shard is in use.
    """

    def __init__(self, path: Path, build_clips: Callable[[], Iterable[Clip]]) -> None:
        self.path, self.name = path, path.name
        self._build_clips = build_clips
        self._index = load_or_build(path, self._read_index, self._write_file)
        self.lengths: NDArray[np.int64] = self._index["sections"][:, _AUDIO, 1] // 2
        """The sample count of each clip."""
        self.lengths.flags.writeable = False

    def __len__(self) -> int:
        return len(self.lengths)

    def audio(self, i: int) -> Floats:
        """Read clip `i` into a new array, at unit RMS."""
        audio = self.levels(i).astype(np.float32)
        audio *= self._index["scale"][i]
        return audio

    def levels(self, i: int) -> NDArray[np.int16]:
        """Read the stored samples of clip `i`, at full scale and read-only."""
        return np.frombuffer(self._load_section(i, _AUDIO), _SAMPLE_DTYPE)

    def words(self, i: int) -> tuple[Interval, ...]:
        return tuple(map(Interval._make, json.loads(self._load_section(i, _WORDS))))

    def phones(self, i: int) -> tuple[Interval, ...]:
        return tuple(map(Interval._make, json.loads(self._load_section(i, _PHONES))))

    def clip(self, i: int) -> Clip:
        return Clip(self.audio(i), self.words(i), self.phones(i))

    def _load_section(self, clip_index: int, section: int) -> bytes:
        with suppress(FileNotFoundError, CorruptFileError):
            return self._read_section(*self._index["sections"][clip_index, section].tolist())
        index = load_or_build(self.path, self._verify_file, self._write_file)
        if not np.array_equal(index["sections"][:, _AUDIO, 1], 2 * self.lengths):
            raise RuntimeError(f"{self.path} was rebuilt with different clips, so its sources have changed")
        self._index = index
        return self._read_section(*index["sections"][clip_index, section].tolist())

    def _verify_file(self) -> NDArray[np.void]:
        """Verify the checksum of every section, and return the index."""
        index = self._read_index()
        for entry in index["sections"].reshape(-1, 3).tolist():
            self._read_section(*entry)
        return index

    def _read_index(self) -> NDArray[np.void]:
        return np.frombuffer(read_shard_index(self.path), _INDEX_DTYPE)

    def _read_section(self, offset: int, size: int, checksum: int) -> bytes:
        from infantsim.dsp.kernels.checksum import compute_crc32

        descriptor = os.open(self.path, _OPEN_FLAGS)
        try:
            os.lseek(descriptor, offset, os.SEEK_SET)
            data = os.read(descriptor, size)
        finally:
            os.close(descriptor)
        if len(data) != size or compute_crc32(data) != checksum:
            raise CorruptFileError(self.path)
        return data

    def _write_file(self) -> None:
        rows, offset = [], 0
        with open_atomic_writer(self.path, is_durable=False) as file:
            for number, clip in enumerate(self._build_clips(), 1):
                samples, sections = _quantize_audio(clip.audio, number), []
                audio_bytes = samples.astype(_SAMPLE_DTYPE).tobytes()
                for data in (audio_bytes, _encode_intervals(clip.words), _encode_intervals(clip.phones)):
                    sections.append((offset, len(data), zlib.crc32(data)))
                    offset += file.write(data)
                rows.append((sections, np.square(samples).mean(dtype=np.float64) ** -0.5))
            file.write(encode_shard_index(self.path, np.array(rows, _INDEX_DTYPE).tobytes()))


class MemoryShard:
    """Clips that are never written to a file, with the reading methods of `Shard`. It can be pickled."""

    def __init__(self, name: str, clips: Sequence[Clip]) -> None:
        self.name, self._intervals = name, [(clip.words, clip.phones) for clip in clips]
        self._samples = [
            clip.audio
            if clip.audio.dtype == _SAMPLE_DTYPE
            else _quantize_audio(clip.audio, number).astype(_SAMPLE_DTYPE)
            for number, clip in enumerate(clips, 1)
        ]
        self.lengths = np.array(list(map(len, self._samples)), np.int64)

    def audio(self, i: int) -> Floats:
        audio = self._samples[i].astype(np.float32)
        audio *= np.square(audio).mean(dtype=np.float64) ** -0.5
        return audio

    def levels(self, i: int) -> NDArray[Any]:
        return self._samples[i]

    def words(self, i: int) -> tuple[Interval, ...]:
        return tuple(self._intervals[i][0])

    def phones(self, i: int) -> tuple[Interval, ...]:
        return tuple(self._intervals[i][1])


def _quantize_audio(audio: Floats, clip_number: int) -> Floats:
    """Return whole numbers at the full scale of 16 bits."""
    peak = float(np.abs(audio).max(initial=0))
    if not 0 < peak < np.inf:
        raise InputError(f"Clip {clip_number} is empty, silent or not finite. Remove or repair it.")
    return np.asarray(np.rint(audio / peak * 32767))


def get_cached_shard(key: object, build_clips: Callable[[], Iterable[Clip]]) -> Shard:
    """Return the shard for the JSON-serializable `key`, which must include everything that the clips depend on.

    `build_clips` may itself call this function. The shard retains it for rebuilds, so it should not capture audio.
    """
    return Shard(get_shard_path(key), build_clips)


def get_shard_path(key: object) -> Path:
    return get_cache_directory().joinpath(SHARD_NAMESPACE, compute_digest([FORMAT_VERSION, key]))


def _encode_intervals(intervals: tuple[Interval, ...]) -> bytes:
    return json.dumps(intervals, separators=(",", ":"), default=int).encode()
