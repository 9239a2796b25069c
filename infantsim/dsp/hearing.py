"""Hearing filters: attenuation in the womb, hearing loss and cochlear implants."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy import fft
from numpy.typing import NDArray

from infantsim.seeds import generator
from infantsim.settings import InputError
from infantsim.units import SAMPLE_RATE_HZ, Doubles, Floats, db_spl_to_pascals

AttenuationCurve = tuple[tuple[float, float], ...]
"""(Hz, dB) points, interpolated linearly in log frequency and constant outside their range."""

WOMB_ATTENUATION: AttenuationCurve = ((100, 10), (500, 35), (2000, 44), (8000, 53))
"""Gerhardt & Abrams (1996), as quoted in SPEECHCOG/ple_exploration_study. The last point is our assumption."""
FILTER_TAPS = 2048
BLOCK_SAMPLES = 5 * FILTER_TAPS
FILTER_TOLERANCE_DB = 2.0
"""An audiogram is rejected if its filter would deviate from it by more than this."""
HEARING_LEVEL_RANGE_DB = (-10, 120)
AUDIOGRAM_RANGE_HZ = (50, 16_000)
MAX_IMPLANT_CHANNELS = 32
IMPLANT_RANGE_HZ = (200.0, 7000.0)
ENVELOPE_CUTOFF_HZ = 160.0
RECTIFIED_SINE_FORM_FACTOR = np.pi / np.sqrt(8)
NOISE_SAMPLES = 3**11
"""Internal noise and vocoder carriers are loops of 11 s, whose length is coprime with the frame length."""


@dataclass(frozen=True)
class HearingModel:
    """An implant bypasses the cochlea, so `audiogram` is ignored if `implant_channels` is set."""

    womb: bool = False
    audiogram: AttenuationCurve = ()
    """Thresholds as (Hz, dB HL)."""
    implant_channels: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "audiogram", tuple(sorted((float(f), float(t)) for f, t in self.audiogram)))
        if self.audiogram:
            _validate_audiogram(self.audiogram)
        if not 0 <= self.implant_channels <= MAX_IMPLANT_CHANNELS:
            expected = f"from 1 to {MAX_IMPLANT_CHANNELS}, or 0 for no implant"
            raise InputError(f"implant_channels = {self.implant_channels} must be {expected}.")

    def make_stream_filter(self, seed: int) -> Callable[[Floats], Floats]:
        """Create a causal, stateful filter whose output is independent of how the audio is chunked."""
        noise_offset = sample_noise_offset(seed)
        stages: list[Callable[[Floats], Floats]] = [_AttenuationFilter(WOMB_ATTENUATION)] if self.womb else []
        if self.implant_channels:
            from infantsim.dsp.kernels.vocoder import Vocoder

            stages.append(Vocoder(*design_vocoder(self.implant_channels), noise_offset))
        elif self.audiogram:
            stages += [_AttenuationFilter(self.audiogram), _InternalNoise(noise_offset)]

        def filter_chunk(audio: Floats) -> Floats:
            for stage in stages if len(audio) else ():
                audio = stage(audio)
            return audio

        return filter_chunk

    def __call__(self, clip: Floats) -> Floats:
        """Filter a complete clip. Its samples seed the internal noise, so that each stimulus gets different noise."""
        return clip if self == HearingModel() else self.make_stream_filter(zlib.crc32(clip.tobytes()))(clip)


def sample_noise_offset(seed: int) -> int:
    """Return a stream's first position in the loops of internal noise and vocoder carriers."""
    return int(generator(seed, "ear").integers(NOISE_SAMPLES))


class _InternalNoise:
    """Adds the looped threshold noise to consecutive chunks of audio."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __call__(self, audio: Floats) -> Floats:
        chunks, remaining = [], len(audio)
        while remaining:
            chunks.append(generate_threshold_noise()[self.position : self.position + remaining])
            remaining -= len(chunks[-1])
            self.position = (self.position + len(chunks[-1])) % NOISE_SAMPLES
        return audio + np.concatenate(chunks)


class _AttenuationFilter:
    """Overlap-save filtering, in double precision because the attenuation can reach 120 dB."""

    def __init__(self, curve: AttenuationCurve) -> None:
        self.response = design_frequency_response(curve, BLOCK_SAMPLES)
        self.history = np.zeros(FILTER_TAPS - 1)

    def __call__(self, audio: Floats) -> Floats:
        overlap, hop = len(self.history), BLOCK_SAMPLES - len(self.history)
        padded = np.concatenate([self.history, audio, np.zeros(-len(audio) % hop)])
        self.history = padded[len(audio) :][:overlap]
        spectra = fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, BLOCK_SAMPLES)[::hop])
        spectra *= self.response
        return fft.irfft(spectra)[:, overlap:].astype(np.float32).ravel()[: len(audio)]


def _interpolate_curve_db(curve: AttenuationCurve, fft_size: int) -> Doubles:
    """Evaluate `curve` at the bins of a real FFT."""
    points_hz, points_db = np.transpose(curve)
    octaves = np.log2(np.maximum(fft.rfftfreq(fft_size, 1 / SAMPLE_RATE_HZ), 1))
    return np.asarray(np.interp(octaves, np.log2(points_hz), points_db))


def _validate_audiogram(audiogram: AttenuationCurve) -> None:
    (min_hz, max_hz), (min_db, max_db) = AUDIOGRAM_RANGE_HZ, HEARING_LEVEL_RANGE_DB
    for hz, db in audiogram:
        if not (min_hz <= hz <= max_hz and min_db <= db <= max_db):
            raise InputError(
                f"audiogram has {db:g} dB HL at {hz:g} Hz. Each point must be a frequency from {min_hz} to "
                f"{max_hz} Hz followed by a threshold from {min_db} to {max_db} dB HL."
            )
    for (hz, _), (next_hz, _) in pairwise(audiogram):
        if hz == next_hz:
            raise InputError(f"audiogram lists {hz:g} Hz twice. Specify one threshold per frequency.")
    response = design_frequency_response(audiogram, SAMPLE_RATE_HZ)  # 1 Hz per bin
    error_db = abs(20 * np.log10(abs(response)) + _interpolate_curve_db(audiogram, SAMPLE_RATE_HZ))
    if error_db.max() > FILTER_TOLERANCE_DB:
        raise InputError(
            f"audiogram is too steep near {error_db.argmax()} Hz to be simulated within "
            f"{FILTER_TOLERANCE_DB:g} dB. Spread the change over a wider frequency range."
        )


@lru_cache(maxsize=32)
def design_frequency_response(curve: AttenuationCurve, fft_size: int) -> NDArray[np.complex128]:
    """Design the minimum-phase filter for `curve`, which has the least delay, by folding the cepstrum."""
    grid_size = 8 * FILTER_TAPS
    cepstrum = fft.irfft(-_interpolate_curve_db(curve, grid_size) * np.log(10) / 20)
    cepstrum[1 : grid_size // 2] *= 2
    cepstrum[grid_size // 2 + 1 :] = 0
    taps = fft.irfft(np.exp(fft.rfft(cepstrum)))[:FILTER_TAPS]
    taps[FILTER_TAPS // 2 :] *= np.hanning(FILTER_TAPS)[FILTER_TAPS // 2 :]
    return np.asarray(fft.rfft(taps, fft_size))


def _generate_noise(seed_label: str, power_density: NDArray[np.floating]) -> Floats:
    """Generate a noise loop for each row of `power_density`, the power per hertz at the loop's FFT bins."""
    power = power_density * SAMPLE_RATE_HZ * NOISE_SAMPLES / 2
    phases = np.exp(2j * np.pi * generator("ear", seed_label).random(power.shape[-1]))
    return np.asarray(fft.irfft(np.sqrt(power) * phases, NOISE_SAMPLES), np.float32)


@lru_cache(maxsize=1)
def generate_threshold_noise() -> Floats:
    """Generate noise whose level in each auditory filter equals the normal hearing threshold.

    The threshold follows Terhardt (1979), constant below 250 Hz, and the bandwidth Glasberg & Moore (1990).
    """
    khz = np.maximum(fft.rfftfreq(NOISE_SAMPLES, 1 / SAMPLE_RATE_HZ), 250) / 1000
    threshold_db = 3.64 * khz**-0.8 - 6.5 * np.exp(-0.6 * (khz - 3.3) ** 2) + 1e-3 * khz**4
    power_density = db_spl_to_pascals(0) ** 2 * 10 ** (threshold_db / 10) / (24.7 * (4.37 * khz + 1))
    return _generate_noise("threshold", power_density)


def compute_implant_edges_hz(channel_count: int) -> Doubles:
    """Return band edges equally spaced along the cochlea, by Greenwood's (1990) frequency-position map."""
    low, high = (hz / 165.4 + 0.88 for hz in IMPLANT_RANGE_HZ)
    return np.asarray(165.4 * (np.geomspace(low, high, channel_count + 1) - 0.88))


@lru_cache(maxsize=2)
def design_vocoder(channel_count: int) -> tuple[Doubles, Floats]:
    """Return the band-pass and envelope filters and unit-power carriers of a noise vocoder (Shannon et al. 1995)."""
    from scipy.signal import butter

    from infantsim.dsp.kernels.vocoder import pad_carriers

    bands = list(pairwise(compute_implant_edges_hz(channel_count)))
    envelope_filter = butter(2, ENVELOPE_CUTOFF_HZ, fs=SAMPLE_RATE_HZ, output="sos")
    envelope_filter[0, :3] *= RECTIFIED_SINE_FORM_FACTOR
    filters = [butter(3, band, "bandpass", fs=SAMPLE_RATE_HZ, output="sos") for band in bands]
    hz = fft.rfftfreq(NOISE_SAMPLES, 1 / SAMPLE_RATE_HZ)
    densities = np.array([((low <= hz) & (hz < high)) / (high - low) for low, high in bands])
    sections = np.array([[*band_filter, *envelope_filter] for band_filter in filters])
    return sections, pad_carriers(_generate_noise("carriers", densities))
