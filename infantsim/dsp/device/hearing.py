"""`HearingModel` for batches of tensors, as stateless overlap-save filtering."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from infantsim.dsp.device.transfer import upload_array
from infantsim.dsp.hearing import (
    NOISE_SAMPLES,
    WOMB_ATTENUATION,
    HearingModel,
    design_frequency_response,
    design_vocoder,
    generate_threshold_noise,
)
from infantsim.units import Doubles

SETTLING_SAMPLES = 7500
"""Covers two attenuation filters in series. The vocoder's narrowest band decays by over 200 dB in this time."""


class DeviceHearing:
    """Filters frames of `frame_samples` by circular convolution, so their first `SETTLING_SAMPLES` are invalid."""

    def __init__(self, model: HearingModel, device: str, frame_samples: int) -> None:
        response = np.ones(frame_samples // 2 + 1, np.complex128)
        if model.womb:
            response *= design_frequency_response(WOMB_ATTENUATION, frame_samples)
        self._envelope_response: Tensor | None = None
        loops = np.zeros((0, NOISE_SAMPLES), np.float32)
        if model.implant_channels:
            sections, loops = design_vocoder(model.implant_channels)
            responses = [response * _evaluate_sections(band[:-1], frame_samples) for band in sections]
            envelope_response = _evaluate_sections(sections[0, -1:], frame_samples) / frame_samples
            self._envelope_response = upload_array(envelope_response.astype(np.complex64), device)
        elif model.audiogram:
            responses = [response * design_frequency_response(model.audiogram, frame_samples)]
            loops = generate_threshold_noise()[None]
        else:
            responses = [response]
        # The responses include the inverse FFT's normalisation, which would otherwise take a pass of its own.
        self._responses = upload_array((np.array(responses) / frame_samples).astype(np.complex64), device)
        wrapped = loops[:, np.arange(NOISE_SAMPLES + frame_samples) % NOISE_SAMPLES]
        self._loop_windows = [upload_array(loop, device).unfold(0, frame_samples, 1) for loop in wrapped]

    def __call__(self, frames: Tensor, noise_positions: Tensor) -> Tensor:
        """`noise_positions` has each frame's start in the loops of internal noise and of vocoder carriers."""
        spectra, size = torch.fft.rfft(frames), frames.shape[-1]

        def invert_spectra(product: Tensor) -> Tensor:
            signal: Tensor = torch.fft.irfft(product, size, norm="forward")
            return signal

        if self._envelope_response is None:
            filtered = invert_spectra(spectra.mul_(self._responses[0]))
            return filtered.add_(self._loop_windows[0][noise_positions]) if self._loop_windows else filtered
        output = frames.new_zeros(frames.shape)
        for response, carriers in zip(self._responses, self._loop_windows, strict=True):
            rectified = invert_spectra(spectra * response).abs_()
            envelope = invert_spectra(torch.fft.rfft(rectified).mul_(self._envelope_response))
            output.addcmul_(envelope, carriers[noise_positions])
        return output


def _evaluate_sections(sections: Doubles, fft_size: int) -> NDArray[np.complex128]:
    """Return the frequency response of second-order sections, in scipy's format, at the bins of a real FFT."""
    ratios = np.fft.rfft(sections[:, :3], fft_size) / np.fft.rfft(sections[:, 3:], fft_size)
    return np.asarray(ratios.prod(axis=0))
