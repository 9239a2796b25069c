"""Simulated rooms, each with impulse responses from four speaker positions to the infant's ear.

An impulse response has the direct sound at sample 0, so word times do not shift; image sources up to the third
order; and a noise tail that decays faster at high frequencies and is truncated at -54 dB. The reverberant energy is
that of a diffuse field for a source with directivity factor 2, rescaled in 1 dB steps to follow the decay of
`rt60_s`. For 2,000 responses across the setting's range, measured over requested RT60 is 0.98 to 1.03 by
Schroeder's T20, and 0.99 to 1.01 by T30 or by pyroomacoustics' `measure_rt60` with a `decay_db` of 20 or 30. Its
default of 60 includes the truncation, and gives 0.94 to 0.97.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import fft

from infantsim.seeds import generator
from infantsim.units import SAMPLE_RATE_HZ, Doubles, Floats

ROOM_SIZES_M = {  # ranges of length, width and height
    "kitchen": ((3.2, 5.5), (2.5, 4.0), (2.3, 2.8)),
    "living_room": ((4.2, 7.0), (3.3, 5.0), (2.3, 3.0)),
    "bedroom": ((3.0, 4.8), (2.6, 3.8), (2.3, 2.8)),
    "bathroom": ((2.3, 3.4), (1.7, 2.5), (2.3, 2.6)),
    "shop": ((9.0, 18.0), (6.0, 12.0), (3.0, 4.2)),
}
ROOM_NAMES = tuple(ROOM_SIZES_M)
POSITION_COUNT = 4
SOUND_SPEED_M_S = 343.0
DECAY_PER_RT60 = np.log(1e6)
"""Natural logarithm of the 60 dB energy decay in one reverberation time."""
IMAGE_ORDER = 3
IMAGE_CELLS = np.array(
    [
        cell
        for cell in product(range(-IMAGE_ORDER, IMAGE_ORDER + 1), repeat=3)
        if sum(map(abs, cell)) <= IMAGE_ORDER
    ]
)
"""Per image source, its number of reflections along each axis, with the sign of its direction."""
SPECULAR_FRACTION = 0.6
"""Fraction of a wall's reflected energy that is specular rather than scattered."""
DIRECTIVITY = 2.0
"""Directivity factor of a speaker who faces the infant."""
MAX_DIRECT_RATIO_DB = 12.0
"""Limit on the direct-to-reverberant ratio. Above it, too little of the decay lies in the range of T20."""
CROSSOVER_HZ, TREBLE_DECAY_RATIO = 1500.0, 1.1
"""The tail decays this many times faster above the crossover frequency than below it."""
DECAY_BLOCK_DB, TAIL_DB = 1.0, 54.0


@dataclass(frozen=True, eq=False)
class Room:
    """Positions are ordered by distance. An impulse response has unit energy and its direct sound at sample 0."""

    name: str
    distances_m: tuple[float, ...]
    impulse_responses: tuple[Floats, ...]


Rooms = dict[str, Room]


class _Geometry(NamedTuple):
    size_m: Doubles
    ear_m: Doubles
    sources_m: Doubles

    @property
    def distances_m(self) -> tuple[float, ...]:
        return tuple(np.linalg.norm(self.sources_m - self.ear_m, axis=1).tolist())


@lru_cache(maxsize=32)
def make_room(seed: int, name: str, rt60_s: float) -> Room:
    """Simulate a room. Its geometry does not depend on `rt60_s`, and `rt60_s` = 0 gives unit impulses."""
    geometry = _sample_geometry(generator(seed, "room", name), name)
    if rt60_s == 0:
        responses = np.ones((POSITION_COUNT, 1), np.float32)
    else:
        responses = _simulate_responses(generator(seed, "reverberation", name), geometry, rt60_s)
    responses.flags.writeable = False
    return Room(name, geometry.distances_m, tuple(responses))


def _sample_geometry(rng: np.random.Generator, name: str) -> _Geometry:
    """Put the ear low and near one corner, and each source on a line from it towards the opposite corner."""
    size = rng.uniform(*np.transpose(ROOM_SIZES_M[name]))
    ear = np.append(size[:2] * rng.uniform(0.2, 0.35, 2), rng.uniform(0.5, 1.0))
    vectors = np.column_stack([size[:2] * rng.uniform(0.75, 0.88, (4, 2)), rng.uniform(1.3, 1.7, 4)]) - ear
    lengths = np.linalg.norm(vectors, axis=1)
    lap, near, far = rng.uniform(0.25, 0.4), rng.uniform(0.55, 0.9), min(lengths.min(), rng.uniform(4, 6))
    distances = np.array([lap, near, np.sqrt(near * far), far])
    return _Geometry(size, ear, ear + vectors * (distances / lengths)[:, None])


def _simulate_responses(rng: np.random.Generator, geometry: _Geometry, rt60_s: float) -> Floats:
    block_size = round(rt60_s * SAMPLE_RATE_HZ * DECAY_BLOCK_DB / 60)
    times_s = np.arange(1, block_size * round(TAIL_DB / DECAY_BLOCK_DB) + 1) / SAMPLE_RATE_HZ
    free_path_s = 2 / (1 / geometry.size_m).sum() / SOUND_SPEED_M_S  # between reflections: 4 V / (c S)
    reflectance = np.exp(-DECAY_PER_RT60 * free_path_s / rt60_s)  # Eyring's formula
    responses, image_sources = [], _compute_image_sources(geometry, reflectance)
    for distance_m, (paths_m, gains) in zip(geometry.distances_m, image_sources, strict=True):
        # Energy of a diffuse field in each sample after the direct sound, whose energy is 1.
        field = np.exp(-DECAY_PER_RT60 * times_s / rt60_s) * distance_m**2 / DIRECTIVITY
        field *= 4 * np.pi * SOUND_SPEED_M_S / (geometry.size_m.prod() * SAMPLE_RATE_HZ)
        reflection_counts = (times_s + distance_m / SOUND_SPEED_M_S) / free_path_s
        scattered = field * (1 - SPECULAR_FRACTION**reflection_counts)
        reverberation = _sample_diffuse_tail(rng, times_s / rt60_s) * np.sqrt(scattered)

        delays = np.rint((paths_m - distance_m) * SAMPLE_RATE_HZ / SOUND_SPEED_M_S).astype(int)
        early = (delays > 0) & (delays <= len(times_s))
        specular = np.bincount(delays[early] - 1, (gains * distance_m / paths_m)[early] ** 2, len(times_s))
        reverberation += np.sqrt(specular / DIRECTIVITY)

        field *= max(1, 10 ** (-MAX_DIRECT_RATIO_DB / 10) / field.sum())
        blocks = reverberation.reshape(-1, block_size)
        blocks *= np.sqrt(field.reshape(-1, block_size).sum(axis=1) / (blocks**2).sum(axis=1))[:, None]
        responses.append(np.append(1, blocks) / np.sqrt(1 + field.sum()))
    return np.array(responses, np.float32)


def _compute_image_sources(geometry: _Geometry, reflectance: float) -> list[tuple[Doubles, Doubles]]:
    """Return, for each position, the path lengths and wall gains of its image sources."""
    sources_m = geometry.sources_m.astype(np.float32)
    positions_m = compute_image_positions(geometry.size_m.astype(np.float32), sources_m)
    gains = np.sqrt(reflectance * SPECULAR_FRACTION) ** np.abs(IMAGE_CELLS).sum(axis=1)
    return [(paths_m, gains) for paths_m in np.linalg.norm(positions_m - geometry.ear_m, axis=2)]


def compute_image_positions(size_m: Floats, sources_m: Floats) -> Floats:
    """Return (sources, `IMAGE_CELLS`, 3): each source mirrored into the copies of the room (Allen & Berkley 1979)."""
    offsets_m = np.where(IMAGE_CELLS % 2, size_m - sources_m[:, None], sources_m[:, None])
    return np.asarray(IMAGE_CELLS.astype(np.float32) * size_m + offsets_m)


def _sample_diffuse_tail(rng: np.random.Generator, elapsed_rt60s: Doubles) -> Doubles:
    """Sample noise that starts white with unit power and gradually loses its high frequencies."""
    white = rng.standard_normal(fft.next_fast_len(len(elapsed_rt60s), real=True))
    low_pass = 1 / (1 + (fft.rfftfreq(len(white), 1 / SAMPLE_RATE_HZ) / CROSSOVER_HZ) ** 2)
    bass = fft.irfft(fft.rfft(white) * low_pass, len(white))[: len(elapsed_rt60s)]
    treble_gains = np.exp(-DECAY_PER_RT60 / 2 * (TREBLE_DECAY_RATIO - 1) * elapsed_rt60s)
    noise: Doubles = bass + (white[: len(bass)] - bass) * treble_gains
    return noise
