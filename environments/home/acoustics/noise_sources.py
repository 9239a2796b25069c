"""Household noise sources, and the activities at which each occurs. All values are our own assumptions.

The list compares the medians of 5 s excerpts with 70 household clips from ESC-50 (Piczak 2015). Those have one
sound each, often padded with silence, so it shows that the noise is plausible, not that it matches a home.
Modulation depth is the RMS of the 20 ms envelope in a band over its mean. Parentheses hold the 5th to 95th
percentile, and the steady clips are the 14 of machines, rain and flushing.

- Relative power in the octaves at 250 Hz, 1 and 4 kHz (dB): -9, -7, -11. All clips: -16 (-38 to -5), -9 (-26 to
  -2), -11 (-40 to -4). Steady clips: -13, -8, -11.
- Modulation depth at 0.2–2, 2–8 and 8–25 Hz: 0.42, 0.28, 0.16. All clips: 0.87 (0.10 to 2.97), 0.59 (0.06 to 2.50),
  0.37 (0.07 to 1.95). Steady clips: 0.21, 0.15, 0.13.
- Crest factor (dB): 20. All clips: 20 (12 to 31). Steady clips: 15.
"""

from typing import NamedTuple

OCTAVES_HZ = (63, 125, 250, 500, 1000, 2000, 4000, 8000)


class ContinuousSource(NamedTuple):
    """A machine, water or traffic: shaped noise, optionally with motor harmonics."""

    octaves_db: tuple[float, ...]
    """Level in each band of `OCTAVES_HZ`."""
    modulation: tuple[float, float] = (0.3, 1.0)
    """Rate in Hz and standard deviation in dB of the broadband amplitude modulation."""
    band_sd_db: float = 0.0
    """Standard deviation of fast modulation that is independent between bands, as in running water."""
    motor_hz: tuple[float, float] = (0, 0)
    on_s: tuple[float, float] = (0, 0)
    """Range of on-durations, for an intermittent source."""


class ImpulsiveSource(NamedTuple):
    """An impact, repeated in sequences: damped modes plus a noise burst."""

    modes_hz: tuple[float, float]
    decay_s: float
    """Time constant of the modes' amplitude."""
    noise_fraction: float
    """Fraction of the energy in the noise burst."""
    impacts: tuple[int, int]
    """Minimum and maximum number of impacts in a sequence."""
    gap_s: float
    log_sd: float = 0.5
    """Median and log standard deviation of the gaps between impacts."""


FRIDGE = ContinuousSource((-9, -5, -5, -6, -9, -13, -18, -26), motor_hz=(98, 122))
FAN = ContinuousSource((-14, -9, -6, -5, -6, -9, -14, -22), motor_hz=(140, 260))
TRAFFIC = ContinuousSource((-7, -7, -7, -6, -6, -11, -18, -28), (0.25, 3.5))
CROWD = ContinuousSource((-20, -11, -5, -3, -7, -11, -17, -26), (1.5, 2.0), band_sd_db=4)

TAP = ContinuousSource((-26, -17, -12, -8, -5, -5, -8, -13), (6, 1.5), band_sd_db=4, on_s=(2, 6))
SPLASHING = ContinuousSource((-22, -12, -8, -6, -4, -8, -12, -17), (3, 5), band_sd_db=6, on_s=(1.5, 4))
KETTLE = ContinuousSource((-24, -16, -10, -6, -4, -6, -11, -20), (0.4, 2), band_sd_db=2, on_s=(6, 12))
VACUUM = ContinuousSource((-30, -18, -12, -5, -6, -6, -11, -18), (0.8, 1.5), 0, (330, 560), on_s=(5, 11))
WASHER = ContinuousSource((-18, -10, -3, -7, -9, -13, -18, -22), (1.2, 3), 0, (170, 300), on_s=(4, 9))
RUSTLING = ContinuousSource((-26, -19, -14, -10, -7, -5, -6, -11), (9, 6), band_sd_db=3, on_s=(0.6, 2))
TROLLEY = ContinuousSource((-14, -9, -7, -6, -6, -8, -12, -19), (12, 3), band_sd_db=2, on_s=(3, 7))

DISHES = ImpulsiveSource((900, 6000), 0.05, noise_fraction=0.15, impacts=(1, 5), gap_s=0.22)
BLOCKS = ImpulsiveSource((450, 3000), 0.014, noise_fraction=0.3, impacts=(2, 6), gap_s=0.25)
RATTLE = ImpulsiveSource((1500, 5500), 0.012, noise_fraction=0.8, impacts=(6, 14), gap_s=0.13, log_sd=0.15)
DOOR = ImpulsiveSource((70, 800), 0.045, noise_fraction=0.45, impacts=(1, 2), gap_s=0.3)
STEPS = ImpulsiveSource((90, 1600), 0.022, noise_fraction=0.6, impacts=(4, 9), gap_s=0.55, log_sd=0.06)
DRIPS = ImpulsiveSource((600, 2200), 0.018, noise_fraction=0.05, impacts=(3, 7), gap_s=0.5, log_sd=0.2)


class NoiseSources(NamedTuple):
    """A loop contains every steady and impulsive source, and two of the intermittent ones."""

    steady: tuple[ContinuousSource, ...]
    intermittent: tuple[ContinuousSource, ...]
    impulsive: tuple[ImpulsiveSource, ...]


SOURCES_BY_ACTIVITY = {
    "meal": NoiseSources((FRIDGE, FAN), (TAP, KETTLE, WASHER), (DISHES, DISHES, STEPS)),
    "changing": NoiseSources((FAN, TRAFFIC), (RUSTLING, TAP, WASHER), (DOOR, STEPS, RATTLE)),
    "play": NoiseSources((TRAFFIC, FAN), (VACUUM, WASHER, RUSTLING), (BLOCKS, RATTLE, STEPS)),
    "book": NoiseSources((TRAFFIC, FAN), (RUSTLING, WASHER, KETTLE), (STEPS, DOOR)),
    "bath": NoiseSources((FAN,), (TAP, SPLASHING), (DRIPS, BLOCKS)),
    "outing": NoiseSources((TRAFFIC, CROWD), (TROLLEY, RUSTLING), (STEPS, DOOR, DISHES)),
}
