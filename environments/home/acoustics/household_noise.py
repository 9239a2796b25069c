"""Anechoic household noise: steady, intermittent and impulsive sources in one seamless loop.

Continuous sources are summed as a power spectrogram that shapes one white noise, so many cost no more than one.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from infantsim.units import SAMPLE_RATE_HZ, Doubles, Floats

from .noise_sources import OCTAVES_HZ, ContinuousSource, ImpulsiveSource, NoiseSources

LOOP_SAMPLES = 24 * SAMPLE_RATE_HZ
HOP_SAMPLES = 256
FRAME_COUNT = LOOP_SAMPLES // HOP_SAMPLES
FRAMES_PER_S = SAMPLE_RATE_HZ / HOP_SAMPLES
BINS_HZ = np.linspace(0, SAMPLE_RATE_HZ / 2, HOP_SAMPLES + 1)
MODULATION_BAND_COUNT = 12
BLOCK_FRAMES = 125
"""Frames synthesised at a time, chosen to fit the CPU cache."""
WHITE_NOISE_POWER = 2 * float(np.mean(np.arange(-127, 128, 2) ** 2))
LEVEL_SD_RANGE_DB = (3.3, 4.7)
"""Range of the standard deviation of a loop's level over 1 s windows."""


def add_circular(loop: Floats, start: int, audio: Floats) -> None:
    """Add `audio` to `loop` from index `start`, wrapping around at the end."""
    while len(audio):
        target = loop[start % len(loop) :][: len(audio)]
        target += audio[: len(target)]
        start, audio = 0, audio[len(target) :]


def normalize_rms(audio: Floats) -> Floats:
    normalized: Floats = audio * np.sqrt(len(audio) / audio.dot(audio))
    return normalized


def synthesize_dry_loop(rng: np.random.Generator, sources: NoiseSources) -> Floats:
    components = [_sample_component(rng, source, 1 / len(sources.steady)) for source in sources.steady]
    for i in rng.permutation(len(sources.intermittent))[:2]:
        source = sources.intermittent[i]
        mean_power = _sample_gate(rng, source) * 10 ** rng.uniform(0.3, 0.8)
        components.append(_sample_component(rng, source, mean_power))
    gains, spectra = (np.concatenate(arrays, dtype=np.float32) for arrays in zip(*components, strict=True))
    loop = _synthesize_shaped_noise(rng, gains, spectra)
    for impulsive_source in sources.impulsive:
        _add_impacts(rng, impulsive_source, loop)
    return loop


def rescale_dynamics(rng: np.random.Generator, loop: Floats) -> Floats:
    """Expand or compress the loop's slow level changes to fit `LEVEL_SD_RANGE_DB`. The result has unit RMS."""
    frames = loop.reshape(FRAME_COUNT, HOP_SAMPLES)
    power = np.vecdot(frames, frames).astype(np.float64)
    envelope = np.log(_smooth_circular(power, 0.5))
    envelope = _smooth_circular(envelope - envelope.mean(), 0.25)
    candidates = np.exp(np.linspace(-0.8, 2, 29)[:, None] * envelope)
    sds_db = 10 * np.log10(_smooth_circular(candidates * power, 1.0)[:, ::5]).std(axis=1)
    gains = np.sqrt(candidates[np.argmin(abs(sds_db - rng.uniform(*LEVEL_SD_RANGE_DB)))]).astype(np.float32)
    ramp = np.linspace(0, 1, HOP_SAMPLES, endpoint=False, dtype=np.float32)
    rescaled: Floats = (np.column_stack([gains, np.roll(gains, -1)]) @ np.stack([1 - ramp, ramp])).ravel()
    rescaled *= loop
    rescaled *= np.sqrt(LOOP_SAMPLES / rescaled.dot(rescaled))
    return rescaled


def _smooth_circular(values: Doubles, window_s: float) -> Doubles:
    """Return the centred circular moving average along the last axis, which is frames."""
    width = round(window_s * FRAMES_PER_S)
    sums = np.concatenate([values[..., -(width // 2) - 1 :], values, values[..., :width]], axis=-1).cumsum(-1)
    means: Doubles = (sums[..., width : width + FRAME_COUNT] - sums[..., :FRAME_COUNT]) / width
    return means


def _sample_white_spectra(rng: np.random.Generator, count: int, bins: int) -> NDArray[np.complex64]:
    """Sample (count, bins) spectra of mean power `WHITE_NOISE_POWER` from raw bytes, the cheapest draws."""
    parts = rng.bit_generator.random_raw(-(count * bins // -4)).view(np.int8)[: 2 * count * bins] | 1
    return parts.astype(np.float32).view(np.complex64).reshape(count, bins)


def _sample_modulation(rng: np.random.Generator, rate_hz: float, sd_db: float, count: int) -> Floats:
    """Sample (count, frames) power gains with mean 1 that vary smoothly at up to about `rate_hz`."""
    bin_count = min(FRAME_COUNT / 2, 4 * rate_hz * FRAME_COUNT / FRAMES_PER_S)
    hz = np.arange(bin_count, dtype=np.float32) * (FRAMES_PER_S / FRAME_COUNT)
    spectra = _sample_white_spectra(rng, count, len(hz)) * np.exp(-np.square(hz / rate_hz))
    smooth = fft.irfft(spectra, FRAME_COUNT)
    gains: Floats = np.exp(smooth * np.float32(sd_db / 10 * np.log(10) / smooth.std()))
    gains /= gains.mean()
    return gains


def _sample_gate(rng: np.random.Generator, source: ContinuousSource) -> Doubles:
    """Sample per-frame gains that are 1 while an intermittent source is on, about a third of the time."""
    gate = np.zeros(FRAME_COUNT)
    for _ in range(round(FRAME_COUNT / FRAMES_PER_S / 3 / np.mean(source.on_s))):
        length = round(rng.uniform(*source.on_s) * FRAMES_PER_S)
        gate[(rng.integers(FRAME_COUNT) + np.arange(length)) % FRAME_COUNT] = 1
    return _smooth_circular(gate, source.on_s[0] / 8) ** 2


def _sample_component(
    rng: np.random.Generator, source: ContinuousSource, mean_power: Doubles | float
) -> tuple[Doubles, Doubles]:
    """Sample one variant of `source`, as (bands, frames) gains and (bands, bins) power spectra."""
    hz = np.maximum(BINS_HZ, OCTAVES_HZ[0])
    octaves = np.log2(hz / OCTAVES_HZ[0])
    levels_db = np.interp(octaves, range(len(OCTAVES_HZ)), source.octaves_db + rng.normal(0, 1.5, 8))
    resonances_db = np.interp(octaves, np.linspace(0, 7, 40), rng.normal(0, 2, 40))
    spectrum = 10 ** ((levels_db + resonances_db) / 10) / hz * (BINS_HZ > 0)
    if motor_hz := rng.uniform(*source.motor_hz):
        harmonics = np.rint(np.arange(1, 9) * motor_hz / BINS_HZ[1]).astype(int)
        spectrum[harmonics] *= 1 + rng.exponential(6, len(harmonics))
    count = MODULATION_BAND_COUNT if source.band_sd_db else 1
    bands = np.maximum(1 - abs(octaves / octaves[-1] * (count - 1) - np.arange(count)[:, None]), 0)
    gains: Doubles = np.multiply(_sample_modulation(rng, *source.modulation, 1), mean_power, dtype=np.float64)
    if source.band_sd_db:
        gains = gains * _sample_modulation(rng, 14, source.band_sd_db, count)
    return gains, bands * (spectrum / spectrum.sum())


def _synthesize_shaped_noise(rng: np.random.Generator, gains: Floats, spectra: Floats) -> Floats:
    """Synthesise, by circular overlap-add, noise whose mean square in a frame is the sum of that frame's bins."""
    window = np.sin(np.pi * (np.arange(2 * HOP_SAMPLES) + 0.5) / (2 * HOP_SAMPLES))
    rising, falling = (window / np.sqrt(2 * WHITE_NOISE_POWER)).astype(np.float32).reshape(2, HOP_SAMPLES)
    interleaved = spectra.repeat(2, axis=1)  # one value for the real part and one for the imaginary part
    hops = np.zeros((FRAME_COUNT + 1, HOP_SAMPLES), np.float32)
    for start in range(0, FRAME_COUNT, BLOCK_FRAMES):
        power = gains[:, start : start + BLOCK_FRAMES].T @ interleaved
        bins = _sample_white_spectra(rng, len(power), len(BINS_HZ))
        bins.view(np.float32)[:] *= np.sqrt(power, out=power)
        frames = fft.irfft(bins, norm="forward", overwrite_x=True)
        np.multiply(frames[:, HOP_SAMPLES:], falling, out=hops[start + 1 : start + 1 + len(frames)])
        hops[start : start + len(frames)] += frames[:, :HOP_SAMPLES] * rising
    hops[0] += hops[-1]
    return hops[:-1].ravel()


def _add_impacts(rng: np.random.Generator, source: ImpulsiveSource, loop: Floats) -> None:
    """Add a few sequences of impacts on one object. Each impact excites the modes differently."""
    times_s = np.arange(round(6 * source.decay_s * SAMPLE_RATE_HZ), dtype=np.float32) / SAMPLE_RATE_HZ
    onsets_s, energies_s = [], []
    for _ in range(rng.integers(2, 5)):
        count = int(rng.integers(*source.impacts, endpoint=True))
        gaps_s = source.gap_s * rng.lognormal(0, source.log_sd, count)
        onsets_s += (rng.uniform(0, LOOP_SAMPLES / SAMPLE_RATE_HZ) + gaps_s.cumsum()).tolist()
        energies_s += [10 ** rng.uniform(0.2, 0.8) / max(count, 2)] * count  # in seconds of steady noise
    energies = np.asarray(np.array(energies_s) * SAMPLE_RATE_HZ * rng.lognormal(0, 0.6, len(onsets_s)), "f4")

    low, high = np.log(source.modes_hz)
    modes_hz = np.exp(rng.uniform(low, high, (7, 1))).astype(np.float32)
    decay_rates = (modes_hz / modes_hz.min()) ** 0.3 / source.decay_s
    modes = np.sin(2 * np.pi * modes_hz * times_s) * np.exp(-decay_rates * times_s)
    tones = rng.standard_normal((len(energies), len(modes)), np.float32) @ modes
    hz = np.linspace(1, SAMPLE_RATE_HZ / 2, len(times_s) // 2 + 1, dtype=np.float32)
    band = 1 / np.sqrt((1 + np.square(source.modes_hz[0] / hz)) * (1 + np.square(hz / source.modes_hz[1])))
    bursts = fft.irfft(band * _sample_white_spectra(rng, len(energies), len(band)), len(times_s))
    bursts *= np.exp(-2 * times_s / source.decay_s)
    for component, fraction in ((tones, 1 - source.noise_fraction), (bursts, source.noise_fraction)):
        component *= np.sqrt(fraction * energies / np.vecdot(component, component))[:, None]
    for onset_s, impact in zip(onsets_s, tones + bursts, strict=True):
        add_circular(loop, round(onset_s * SAMPLE_RATE_HZ), impact)
