"""A user's noise recordings and measured impulse responses, which replace the synthetic ones."""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from infantsim.io.atomic import compute_digest
from infantsim.io.audio import SILENCE_THRESHOLD, inspect_audio_file
from infantsim.io.files import compute_file_digests, find_files
from infantsim.materials.bank import Clip, Shard, get_cached_shard
from infantsim.seeds import generator
from infantsim.settings import InputError
from infantsim.units import FRAME_SAMPLES, SAMPLE_RATE_HZ, Floats

from .household_noise import LOOP_SAMPLES, add_circular, normalize_rms
from .rooms import POSITION_COUNT, Room

CACHE_VERSION = 1
AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac", ".wma"}
"""The last three cannot be decoded. They are listed so that such files are rejected instead of skipped."""
MAX_CLIP_S = 6
PADDING_THRESHOLD_DB = -60.0
"""A 10 ms frame this far below a clip's loudest frame is treated as padding and removed."""
LAYER_COUNT, CLIP_LEVEL_SD_DB = 2, 3.0
FADE_SAMPLES = SAMPLE_RATE_HZ // 20
ONSET_THRESHOLD_DB = -20.0
"""An impulse response starts at the first sample that reaches this level relative to its peak."""
MAX_RESPONSE_S = 20


class AudioFileSet(NamedTuple):
    """A directory's audio files, ordered by content digest so that file names have no effect."""

    paths: tuple[Path, ...]
    digest: str


def find_audio_files(directory: Path, key: str, max_duration_s: float = np.inf) -> AudioFileSet:
    """List the files of the setting `key`. Their headers are validated before any file is hashed."""
    paths = find_files(directory, AUDIO_SUFFIXES, "audio files")
    for path in paths:
        if (duration_s := inspect_audio_file(path).duration_s) > max_duration_s:
            raise InputError(
                f"{path} lasts {duration_s:.0f} s, but the limit for {key} is {max_duration_s} s. "
                "Trim it, or remove it from the directory."
            )
    by_digest = dict(sorted(zip(compute_file_digests(paths), paths, strict=True)))
    return AudioFileSet(tuple(by_digest.values()), compute_digest(list(by_digest)))


def load_noise_clips(files: AudioFileSet) -> Shard:
    """Validate the files and split them into clips of at most `MAX_CLIP_S`."""
    key = ["noise", CACHE_VERSION, files.digest]
    return get_cached_shard(key, lambda: chain.from_iterable(map(_split_noise_file, files.paths)))


def _split_noise_file(path: Path) -> Iterator[Clip]:
    file, is_audible = inspect_audio_file(path), False
    edges = np.linspace(0, file.sample_count, int(np.ceil(file.duration_s / MAX_CLIP_S)) + 1).astype(int)
    for start, end in pairwise(edges.tolist()):
        # A NaN range passes this test, and `read_resampled` then rejects the file.
        if not np.ptp(file.decode_samples(start, end)) < SILENCE_THRESHOLD:
            audio = file.read_resampled(start, end)
            frames = audio[: len(audio) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
            power = frames.var(axis=1)
            if len(audio := frames[power > power.max(initial=0) * 10 ** (PADDING_THRESHOLD_DB / 10)].ravel()):
                is_audible = True
                yield Clip(audio)
    if not is_audible:
        raise InputError(f"{path} is silent or shorter than 10 ms. Remove it from the noise directory.")


def make_recorded_loop(seed: int, clips: Shard) -> Floats:
    """Mix layers of crossfaded noise clips. No room is applied, because recordings already have reverberation."""
    rng = generator(seed, "real noise")
    loop = np.zeros(LOOP_SAMPLES, np.float32)
    for _ in range(LAYER_COUNT):
        start, filled = int(rng.integers(LOOP_SAMPLES)), 0
        while filled < LOOP_SAMPLES:
            audio = clips.audio(int(rng.integers(len(clips))))
            audio *= np.float32(10 ** (rng.normal(0, CLIP_LEVEL_SD_DB) / 20))
            fade = np.sqrt(np.linspace(0, 1, min(FADE_SAMPLES, len(audio) // 4), dtype=np.float32))
            audio[: len(fade)] *= fade
            audio[-len(fade) :] *= fade[::-1]
            add_circular(loop, start + filled, audio)
            filled += len(audio) - len(fade)
    return normalize_rms(loop)


def load_impulse_responses(files: AudioFileSet) -> Shard:
    """Validate the files and trim each one to start at its direct sound."""
    key = ["responses", CACHE_VERSION, files.digest]
    return get_cached_shard(key, lambda: map(_read_impulse_response, files.paths))


def _read_impulse_response(path: Path) -> Clip:
    """Read the first non-silent channel only, because the mean of two microphones would be comb-filtered."""
    file = inspect_audio_file(path)
    is_impulse = file.sample_count == 1 and SILENCE_THRESHOLD <= abs(file.decode_samples(0, 1)[0]) < np.inf
    if not is_impulse:  # a single sample has zero range, so validation would report it as silent
        file.read_validated_samples(0, file.sample_count)
    with file.open_file() as stream:
        channels = stream.read(file.sample_count, dtype="float32", always_2d=True)
    channel = channels[:, int(np.argmax(channels.any(axis=0)))]
    # The resampler rings on both sides of the direct sound, so it needs padding.
    response = soxr.resample(np.pad(channel, file.rate_hz // 100), file.rate_hz, SAMPLE_RATE_HZ)
    above_threshold = np.abs(response) >= np.abs(response).max() * 10 ** (ONSET_THRESHOLD_DB / 20)
    return Clip(response[int(np.argmax(above_threshold)) :])


def make_measured_room(seed: int, name: str, responses: Shard) -> Room:
    """Return a room that uses one of the impulse responses for every speaker position."""
    response = responses.audio(int(generator(seed, "measured", name).integers(len(responses))))
    return Room(name, (), (response / np.float32(np.sqrt(len(response))),) * POSITION_COUNT)
