"""`infantsim.features.log_mel` for batches of tensors."""

import numpy as np
import torch
from torch import Tensor

from infantsim.dsp.device.transfer import upload_array
from infantsim.features import FFT_SAMPLES, POWER_FLOOR, WINDOW_SAMPLES, design_mel_filters
from infantsim.units import FRAME_SAMPLES


class DeviceLogMel:
    def __init__(self, device: str) -> None:
        window, filters = design_mel_filters()
        self._window = upload_array(window.astype(np.float32), device)
        # A row for each real and each imaginary part, so that the product also sums their squares.
        self._filters = upload_array(filters.T.repeat(2, axis=0).astype(np.float32), device)

    def __call__(self, audio: Tensor) -> Tensor:
        """Map (..., samples), which start with `OVERLAP_SAMPLES` of left context, to (..., frames, bands)."""
        frames = audio.unfold(-1, WINDOW_SAMPLES, FRAME_SAMPLES)
        padded = audio.new_empty((*frames.shape[:-1], FFT_SAMPLES))
        torch.mul(frames, self._window, out=padded[..., :WINDOW_SAMPLES])
        padded[..., WINDOW_SAMPLES:].zero_()
        squares = torch.view_as_real(torch.fft.rfft(padded)).flatten(-2).square_()
        return (squares @ self._filters).add_(POWER_FLOOR).log_()
