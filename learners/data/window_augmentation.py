"""The pitch and room augmentations of Lavechin et al. (2024), with fixed shapes.

Each transform takes a batch and one amount per window, and keeps the timing of the targets.
"""

import math

import torch
from torch import Tensor, nn

from infantsim.features import MEL_BANDS
from infantsim.units import FRAME_RATE_HZ, SAMPLE_RATE_HZ

from .augmentation import LINEAR_BANDS

MAX_PITCH_SHIFT_CENTS = 300.0
RT60_RANGE_S = (0.1, 1.0)
VOCODER_SAMPLES, VOCODER_HOP = 512, 128
SYNTHESIS_HOPS = 5
"""A frame resampled by up to `MAX_PITCH_SHIFT_CENTS` fits in this many hops."""


def shift_log_mel_pitch(log_mel: Tensor, cents: Tensor) -> Tensor:
    """Scale all frequencies, harmonics and formants alike, by one ratio per window."""
    bands = torch.arange(MEL_BANDS, device=log_mel.device)
    mels = bands + 1.0  # in units of one band; the scale is linear up to a knee and logarithmic above it
    log_hz = torch.where(mels < LINEAR_BANDS, (mels / LINEAR_BANDS).log(), mels / LINEAR_BANDS - 1)
    source = log_hz - cents[:, None, None] * (math.log(2) / 1200)
    source = (LINEAR_BANDS * torch.where(source < 0, source.exp(), source + 1) - 1).clamp(0, MEL_BANDS - 1)
    return log_mel @ (1 - (bands[:, None] - source).abs()).clamp(min=0)


def shift_waveform_pitch(samples: Tensor, cents: Tensor) -> Tensor:
    """Apply a phase vocoder that resamples every frame about its centre, so that no length depends on `cents`."""
    length, ratios = samples.shape[1], (cents / 1200).exp2()[:, None, None]
    padded = nn.functional.pad(samples, (VOCODER_SAMPLES, VOCODER_SAMPLES))
    hann = torch.hann_window(VOCODER_SAMPLES, device=samples.device)
    spectra = torch.view_as_real(torch.fft.rfft(padded.unfold(1, VOCODER_SAMPLES, VOCODER_HOP) * hann))
    real, imaginary = spectra.movedim(3, 0).contiguous()
    frequencies = torch.arange(real.shape[2], device=samples.device) * (math.tau / VOCODER_SAMPLES)
    deviations = torch.atan2(imaginary, real).diff(dim=1) - VOCODER_HOP * frequencies
    advances = VOCODER_HOP * frequencies + _wrap_phases(deviations)
    rotations = _wrap_phases(nn.functional.pad((ratios - 1) * advances, (0, 0, 1, 0)).cumsum(1))
    # Phase locking: a partial's bins rotate with its peak bin. Otherwise they drift apart and cancel.
    _, peaks = nn.functional.max_pool1d(real.square() + imaginary.square(), 5, 1, 2, return_indices=True)
    rotations = rotations.gather(2, peaks)
    cosines, sines = rotations.cos(), rotations.sin()
    frames = _resample_frames(
        real * cosines - imaginary * sines, real * sines + imaginary * cosines, frequencies, ratios
    )
    hops = torch.unflatten(frames, 2, (SYNTHESIS_HOPS, VOCODER_HOP))
    summed = hops.new_zeros(hops.shape[0], hops.shape[1] + SYNTHESIS_HOPS, VOCODER_HOP)
    for index, hop in enumerate(hops.unbind(2)):
        summed[:, index : index + hops.shape[1]].add_(hop)
    start = (VOCODER_SAMPLES + SYNTHESIS_HOPS * VOCODER_HOP) // 2
    return summed.flatten(1)[:, start : start + length]


def _wrap_phases(phases: Tensor) -> Tensor:
    return phases - math.tau * (phases / math.tau).round()


def _resample_frames(real: Tensor, imaginary: Tensor, frequencies: Tensor, ratios: Tensor) -> Tensor:
    """Evaluate the inverse DFT of (windows, frames, bins) at times scaled by `ratios`, tapered for overlap-add.

    The cosines are even about a frame's centre and the sines are odd, so only one half of each is computed.
    """
    half_length = SYNTHESIS_HOPS * VOCODER_HOP // 2
    times = ratios * torch.arange(half_length + 1, device=real.device)
    angles = frequencies[:, None] * times
    # The cosine is the alternating sign that moves the time origin to the centre. Bins that would alias get 0.
    gains = (frequencies * (VOCODER_SAMPLES / 2)).cos() * (frequencies * ratios < math.pi)
    gains[:, :, 0].div_(2)
    even, odd = (real * gains) @ angles.cos(), (imaginary * gains) @ angles.sin()
    overlap_gain = 3 / 8 * VOCODER_SAMPLES / (VOCODER_HOP * ratios)  # the sum of the squared Hann windows
    taper = (times * (math.pi / VOCODER_SAMPLES)).clamp(max=math.pi / 2).cos().square()
    taper = taper * (2 / VOCODER_SAMPLES) / overlap_gain
    return torch.cat([((even + odd) * taper).flip(2), ((even - odd) * taper)[:, :, 1:-1]], 2)


def reverberate_log_mel(log_mel: Tensor, rt60_s: Tensor) -> Tensor:
    """Keep half of every frame's power, and spread half over the following frames with exponential decay."""
    frame_indices = torch.arange(log_mel.shape[1], device=log_mel.device)
    lags = frame_indices[:, None] - frame_indices
    tails = (lags.abs() * (math.log(1e-6) / FRAME_RATE_HZ / rt60_s[:, None, None])).clamp(min=-60).exp()
    tails, power = tails * (lags >= 0), log_mel.exp()
    return ((power + tails @ power / tails.sum(2, keepdim=True)) / 2).log()


def reverberate_waveform(samples: Tensor, rt60_s: Tensor) -> Tensor:
    """Convolve with a direct path and a decaying noise tail of equal energy. Uses torch's global generator."""
    length = samples.shape[1]
    times_s = torch.arange(length, device=samples.device) / SAMPLE_RATE_HZ
    envelopes = (times_s * (math.log(1e-3) / rt60_s[:, None])).clamp(min=-30).exp()
    response = nn.functional.normalize(torch.randn_like(envelopes) * envelopes, dim=1)
    response[:, 0].fill_(1)
    spectrum = torch.fft.rfft(samples, 2 * length) * torch.fft.rfft(response / math.sqrt(2), 2 * length)
    reverberant: Tensor = torch.fft.irfft(spectrum)[:, :length]
    return reverberant


def augment_windows(
    windows: Tensor, pitch_draws: Tensor | None, room_draws: Tensor | None, *, waveform: bool
) -> Tensor:
    """Augment (windows, frames, bands or samples). A draw is uniform from 0 to 1, and None omits its transform."""
    if pitch_draws is None and room_draws is None:
        return windows
    augmented = windows.flatten(1) if waveform else windows
    if pitch_draws is not None:
        cents = MAX_PITCH_SHIFT_CENTS * (2 * pitch_draws - 1)
        augmented = (shift_waveform_pitch if waveform else shift_log_mel_pitch)(augmented, cents)
    if room_draws is not None:
        rt60_s = RT60_RANGE_S[0] + room_draws * (RT60_RANGE_S[1] - RT60_RANGE_S[0])
        augmented = (reverberate_waveform if waveform else reverberate_log_mel)(augmented, rt60_s)
    return augmented.reshape(windows.shape)
