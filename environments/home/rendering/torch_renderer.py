"""Renders windows of mixtures on a torch device. The host never waits for the device or reads from it.

The renderer has no state but caches: a window starts `CONTEXT_SAMPLES` early, which covers the memory of the hearing
filters and of the features. A batch can therefore be a long window of one day, or short windows of many days.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from infantsim.dsp.device.hearing import SETTLING_SAMPLES, DeviceHearing
from infantsim.dsp.device.log_mel import DeviceLogMel
from infantsim.dsp.device.transfer import round_up_size, upload_array
from infantsim.dsp.hearing import NOISE_SAMPLES, HearingModel, sample_noise_offset
from infantsim.features import MEL_BANDS, OVERLAP_SAMPLES

from ...labels import STEP_FRAMES, STEP_SAMPLES
from .mixture import Window
from .torch_noise import TILE_SAMPLES, TorchNoiseRenderer
from .torch_speech import TorchSpeechRenderer

CONTEXT_SAMPLES = TILE_SAMPLES * -((SETTLING_SAMPLES + OVERLAP_SAMPLES) // -TILE_SAMPLES)
FRAME_SIZE = CONTEXT_SAMPLES + STEP_SAMPLES
DEFAULT_MEMORY_BYTES = 2**32
"""Assumed for a device other than CUDA."""
MEMORY_BYTES_PER_STEP, MAX_STEPS_RANGE = 2**24, (256, 4096)
CLIP_MEMORY_FRACTION, LOOP_MEMORY_FRACTION = 1 / 8, 1 / 64
MAX_HEARING_MODELS = 16


class TorchRenderer:
    """Its caches take at most a seventh of `memory_bytes`, and a call of `max_steps` steps about a twentieth more."""

    def __init__(self, device: str, memory_bytes: int) -> None:
        self._device = device
        step_count = 1 << max(memory_bytes // MEMORY_BYTES_PER_STEP, 1).bit_length() - 1
        self.max_steps = int(np.clip(step_count, *MAX_STEPS_RANGE))
        """The recommended limit on a call's windows times steps."""
        self.max_windows = self.max_steps // 8
        """The limit on a call's windows, and the number of steps whose features are computed at once."""
        max_clip_samples = int(memory_bytes * CLIP_MEMORY_FRACTION) // 2
        self._speech = TorchSpeechRenderer(device, max_clip_samples, self.max_windows * STEP_SAMPLES * 2)
        self._noise = TorchNoiseRenderer(device, int(memory_bytes * LOOP_MEMORY_FRACTION) // 4)
        self._compute_log_mel = DeviceLogMel(device)
        self._get_hearing = lru_cache(MAX_HEARING_MODELS)(
            lambda model: DeviceHearing(model, device, FRAME_SIZE)
        )

    def render_windows(
        self, windows: Sequence[Window], step_count: int, hearing: HearingModel, keys: Collection[str]
    ) -> dict[str, Tensor]:
        """Return `audio` and `log_mel`, if in `keys`, with the leading axes (windows, `step_count`).

        Either all or none of the mixtures have noise.
        """
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            frames = self._mix_windows(windows, round_up_size(step_count, 4)).unfold(
                1, FRAME_SIZE, STEP_SAMPLES
            )
            outputs = self._process_frames(frames, windows, hearing, keys)
        return {key: value[:, :step_count] for key, value in outputs.items()}

    def _mix_windows(self, windows: Sequence[Window], step_count: int) -> Tensor:
        """Return the sum of speech and noise, as (windows, `CONTEXT_SAMPLES` + the samples of the steps)."""
        length = CONTEXT_SAMPLES + step_count * STEP_SAMPLES
        starts = [window.first_step * STEP_SAMPLES - CONTEXT_SAMPLES for window in windows]
        pairs = list(zip((window.mixture for window in windows), starts, strict=True))
        tracks = self._speech.select_tracks([(mixture.speech, start) for mixture, start in pairs], length)
        # The margins between the windows receive the parts of tracks that lie outside, and are never read.
        margin = int(tracks.fft_sizes.max(initial=0))
        buffer = torch.empty(
            margin + len(windows) * (length + margin), dtype=torch.float32, device=self._device
        )
        mix = buffer[margin:].view(len(windows), -1)[:, :length]
        if noise_windows := [(mixture.noise, start) for mixture, start in pairs if mixture.noise]:
            self._noise.write_noise(mix, noise_windows)
        else:
            mix.zero_()
        self._speech.add_tracks(
            buffer, tracks, margin + tracks.window_indices * (length + margin) + tracks.offsets
        )
        return mix

    def _process_frames(
        self, frames: Tensor, windows: Sequence[Window], hearing: HearingModel, keys: Collection[str]
    ) -> dict[str, Tensor]:
        """Apply the hearing model and compute the features of (windows, steps, `FRAME_SIZE`) samples."""
        shape, is_filtered, outputs = frames.shape[:2], hearing != HearingModel(), {}
        if "audio" in keys:
            outputs["audio"] = (
                frames.new_empty((*shape, STEP_SAMPLES)) if is_filtered else frames[..., CONTEXT_SAMPLES:]
            )
        if "log_mel" in keys:
            outputs["log_mel"] = frames.new_empty((*shape, STEP_FRAMES, MEL_BANDS))
        if is_filtered:
            steps = np.array([[window.first_step] for window in windows]) + np.arange(shape[1])
            offsets = np.array([[sample_noise_offset(window.hearing_seed)] for window in windows])
            positions = (offsets + steps * STEP_SAMPLES - CONTEXT_SAMPLES) % NOISE_SAMPLES
            noise_positions, has_context = upload_array(np.array([positions, steps > 0]), self._device)
        batch_steps = max(self.max_windows // len(windows), 1)
        for start in range(0, shape[1], batch_steps):
            batch = np.s_[:, start : start + batch_steps]
            heard = frames[batch]
            if is_filtered:
                heard = self._get_hearing(hearing)(heard, noise_positions[batch])
                # A day is preceded by silence, without internal noise.
                heard[..., CONTEXT_SAMPLES - OVERLAP_SAMPLES : CONTEXT_SAMPLES].mul_(
                    has_context[batch][..., None]
                )
                if "audio" in keys:
                    outputs["audio"][batch] = heard[..., CONTEXT_SAMPLES:]
            if "log_mel" in keys:
                outputs["log_mel"][batch] = self._compute_log_mel(
                    heard[..., CONTEXT_SAMPLES - OVERLAP_SAMPLES :]
                )
        return outputs


_RENDERERS: WeakValueDictionary[str, TorchRenderer] = WeakValueDictionary()


def get_torch_renderer(device: str) -> TorchRenderer:
    """Return the process's renderer for `device`. Its memory is released with the last reference to it."""
    if (renderer := _RENDERERS.get(device)) is None:
        is_cuda = torch.device(device).type == "cuda"
        memory_bytes = (
            torch.cuda.get_device_properties(device).total_memory if is_cuda else DEFAULT_MEMORY_BYTES
        )
        renderer = _RENDERERS[device] = TorchRenderer(device, memory_bytes)
    return renderer
