"""Noise at the infant's ear, as seamless loops of `LOOP_SAMPLES` samples with unit RMS."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from infantsim.seeds import generator
from infantsim.units import SAMPLE_RATE_HZ, Floats

from .household_noise import LOOP_SAMPLES, add_circular, normalize_rms, rescale_dynamics, synthesize_dry_loop
from .noise_sources import SOURCES_BY_ACTIVITY
from .rooms import Room

LOUDSPEAKER_BAND_HZ, LOUDSPEAKER_TAPS = (220.0, 5500.0), 512
MUSIC_RANGE_DB = (-14.0, -7.0)
"""Level of a television's music relative to its speech."""
BABBLE_DB, BABBLE_COPY_COUNT = -22.0, 8
"""Time-shifted copies of the competing speech simulate distant talkers and fill the pauses."""
SCALE_SEMITONES = np.array([0, 2, 4, 5, 7, 9, 11, 12, 14, 16, 17, 19])


def make_household_loop(seed: int, activity: str, room: Room) -> Floats:
    """Synthesise an activity's noise sources at the room's farthest position."""
    rng = generator(seed, "household", activity)
    dry = synthesize_dry_loop(rng, SOURCES_BY_ACTIVITY[activity])
    return rescale_dynamics(rng, convolve_circular(dry, room.impulse_responses[-1]))


def make_television_loop(seed: int, clips: Sequence[Floats], room: Room) -> Floats:
    """Synthesise compressed speech over music, through a small loudspeaker at the room's farthest position."""
    rng = generator(seed, "television")
    program = _concatenate_clips(rng, clips, pause_s=0.25)
    program += _synthesize_music(rng) * 10 ** (rng.uniform(*MUSIC_RANGE_DB) / 20)
    program /= 4
    hz = np.linspace(1, SAMPLE_RATE_HZ / 2, LOUDSPEAKER_TAPS // 2 + 1, dtype=np.float32)
    low_hz, high_hz = (edge * rng.uniform(0.8, 1.2) for edge in LOUDSPEAKER_BAND_HZ)
    band_pass = 1 / np.sqrt((1 + (low_hz / hz) ** 4) * (1 + (hz / high_hz) ** 4))
    resonance = 1 + 0.8 / (1 + np.square((hz - rng.uniform(1500, 3200)) / 400))
    response = np.convolve(room.impulse_responses[-1], fft.fftshift(fft.irfft(band_pass * resonance)))
    return normalize_rms(convolve_circular(np.tanh(program, out=program), response))


def make_babble_loop(seed: int, clips: Sequence[Floats], room: Room) -> Floats:
    """Mix two competing talkers, at the room's two farthest positions, with distant babble."""
    rng, responses = generator(seed, "talkers"), room.impulse_responses[-2:]
    near, far = (convolve_circular(_concatenate_clips(rng, clips, pause_s=0.5), ir) for ir in responses)
    loop = normalize_rms(near) + normalize_rms(far)
    babble = loop * (10 ** (BABBLE_DB / 20) / BABBLE_COPY_COUNT**0.5)
    for start in rng.integers(LOOP_SAMPLES, size=BABBLE_COPY_COUNT).tolist():
        add_circular(loop, start, babble)
    return normalize_rms(loop)


def convolve_circular(loop: Floats, impulse_response: Floats) -> Floats:
    """Convolve by circular overlap-add, up to a constant gain, so that reverberation wraps around the loop."""
    from infantsim.dsp.kernels.fft import compute_spectrum, convolve_samples

    rows = 128
    columns = max(1 << (2 * len(impulse_response) // rows).bit_length(), rows)
    transfer = compute_spectrum(impulse_response, rows, columns)
    output, hop = np.zeros_like(loop), 2 * rows * columns - len(impulse_response)
    for start in range(0, len(loop), hop):
        add_circular(output, start, convolve_samples(loop[start : start + hop], transfer, rows, columns))
    output *= np.float32(1 / (rows * columns))
    return output


def _concatenate_clips(rng: np.random.Generator, clips: Sequence[Floats], pause_s: float) -> Floats:
    """Fill one loop with one or more clips, shuffled and repeated as needed, with pauses of about `pause_s`."""
    loop = np.zeros(LOOP_SAMPLES, np.float32)
    start, filled = int(rng.integers(LOOP_SAMPLES)), 0
    order: list[int] = []
    while filled < LOOP_SAMPLES:
        order = order or rng.permutation(len(clips)).tolist()
        clip = normalize_rms(clips[order.pop()])[:LOOP_SAMPLES]
        add_circular(loop, start + filled, clip * 10 ** (rng.normal(0, 2) / 20))
        filled += len(clip) + round(rng.uniform(0.2, 1.8) * pause_s * SAMPLE_RATE_HZ)
    return normalize_rms(loop)


def _synthesize_music(rng: np.random.Generator) -> Floats:
    """Synthesise plucked arpeggios over a bass line, in one major key, with a new chord in each bar."""
    bar_count = int(rng.integers(10, 16))
    beat_samples = LOOP_SAMPLES // (4 * bar_count)
    times_s = np.arange(3 * beat_samples, dtype=np.float32) / SAMPLE_RATE_HZ
    envelope = np.minimum(times_s / 0.01, 1) * (1 - times_s / times_s[-1]) ** 2
    pitches_hz = (rng.uniform(200, 330) * 2 ** (SCALE_SEMITONES / 12)).astype(np.float32)
    phases = 2 * np.pi * np.concatenate([pitches_hz, pitches_hz[:6] / 2])[:, None] * times_s
    fm_index = rng.uniform(1, 3) * envelope
    notes = np.sin(phases + fm_index * np.sin(phases)) * envelope  # frequency modulation adds the overtones
    loop = np.zeros(LOOP_SAMPLES, np.float32)
    for bar, root in enumerate(rng.choice([0, 0, 1, 3, 4, 5], bar_count)):
        add_circular(loop, 4 * bar * beat_samples, notes[len(pitches_hz) + root])
        for beat, degree in enumerate(rng.choice([0, 2, 4, 6], 4)):
            add_circular(loop, (4 * bar + beat) * beat_samples, notes[root + degree])
    return normalize_rms(loop)
