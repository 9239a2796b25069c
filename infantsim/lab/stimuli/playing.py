"""Stimulus presentation: level normalization, margins, room tone, optional masking noise and the hearing filter."""

import math
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy import fft

from infantsim.contracts import HearingFilter, Observation
from infantsim.features import log_mel
from infantsim.materials.bank import Clip, Shard
from infantsim.seeds import generator
from infantsim.units import FRAME_SAMPLES, SAMPLE_RATE_HZ, SPEECH_LEVEL_DB, Floats, db_spl_to_pascals

MARGIN_SAMPLES = 3200
"""Padding before a clip, and the minimum padding after it."""
ROOM_TONE_DB = 30.0
NOISE_SAMPLES = 2**19
NOISE_CORNER_HZ = 500.0

T = TypeVar("T")


class Token(NamedTuple):
    """A labeled span of the clip with index `clip`, in samples from the start of the unpadded clip."""

    clip: int
    start: int
    end: int
    label: str


class LazySequence(Sequence[T]):
    """Computes an item on every access, so that hours of stimuli are never in memory at once."""

    def __init__(self, length: int, get_item: Callable[[int], T]) -> None:
        self._indices, self._get_item = range(length), get_item

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        selected = self._indices[index]
        return (
            list(map(self._get_item, selected)) if isinstance(selected, range) else self._get_item(selected)
        )


def clips_of(*shards: Shard) -> Sequence[Clip]:
    """Concatenate the clips of the shards lazily."""
    locations = [(shard, i) for shard in shards for i in range(len(shard))]
    return LazySequence(len(locations), lambda n: locations[n][0].clip(locations[n][1]))


def play(
    clips: Sequence[Clip], hearing: HearingFilter, snr_db: float = math.inf, *, equalise: bool = True
) -> Sequence[Observation]:
    """Return the observation of every clip, computed on access. Convert it to a `list` to iterate twice.

    Clips are normalized to `SPEECH_LEVEL_DB`. With `equalise=False`, an RMS of 1 corresponds to that level.
    """
    return LazySequence(len(clips), lambda i: play_clip(clips[i], hearing, snr_db, equalise))


def play_clip(clip: Clip, hearing: HearingFilter, snr_db: float, equalise: bool) -> Observation:
    """Render one clip. The room tone is fixed, and the clip's checksum selects the segment of masking noise."""
    speech = np.ascontiguousarray(clip.audio, np.float32)
    length = -(-len(speech) // FRAME_SAMPLES) * FRAME_SAMPLES + 2 * MARGIN_SAMPLES
    audio = _get_noise("tone", 0, length) * np.float32(db_spl_to_pascals(ROOM_TONE_DB))
    if snr_db != math.inf:
        start = zlib.crc32(speech.data) % NOISE_SAMPLES
        audio += _get_noise("masker", start, length) * np.float32(db_spl_to_pascals(SPEECH_LEVEL_DB - snr_db))
    rms = math.sqrt(float(speech @ speech) / len(speech)) if equalise and speech.any() else 1.0
    gain = np.float32(db_spl_to_pascals(SPEECH_LEVEL_DB) / rms)
    audio[MARGIN_SAMPLES : MARGIN_SAMPLES + len(speech)] += speech * gain
    filtered = hearing(audio)
    return {"audio": filtered, "log_mel": log_mel(filtered)}


def get_frame_slice(start: int, end: int, frame_rate_hz: float) -> slice:
    """Return the played frames centered between two samples of the unpadded clip, or else the nearest frame."""
    first, last = ((MARGIN_SAMPLES + sample) * frame_rate_hz / SAMPLE_RATE_HZ for sample in (start, end))
    low, high = math.ceil(first - 0.5), math.floor(last - 0.5) + 1
    middle = int((first + last) / 2)
    return slice(low, high) if low < high else slice(middle, middle + 1)


def _get_noise(seed_label: str, start: int, length: int) -> Floats:
    loop = _make_noise_loop(seed_label)
    if start + length <= len(loop):
        return loop[start : start + length]
    return loop.take(np.arange(start, start + length), mode="wrap")


@cache
def _make_noise_loop(seed_label: str) -> Floats:
    """Make speech-shaped noise of unit RMS: flat from 100 Hz to the corner, then falling 6 dB per octave."""
    spectrum = fft.rfft(generator("lab", seed_label).standard_normal(NOISE_SAMPLES))
    hz = fft.rfftfreq(NOISE_SAMPLES, 1 / SAMPLE_RATE_HZ)
    noise = fft.irfft(spectrum * np.minimum(hz / 100, 1) * NOISE_CORNER_HZ / np.maximum(hz, NOISE_CORNER_HZ))
    loop: Floats = (noise / noise.std()).astype(np.float32)
    return loop
