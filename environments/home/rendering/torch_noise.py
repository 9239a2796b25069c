"""Renders noise tracks on a torch device, in tiles that are each gathered from one loop."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from infantsim.dsp.device.transfer import SampleCache, upload_array

from ..acoustics.household_noise import LOOP_SAMPLES
from .mixture import CROSSFADE_SAMPLES, NoiseTracks

TILE_SAMPLES = 8000


class TorchNoiseRenderer:
    def __init__(self, device: str, max_loop_samples: int) -> None:
        self._device, self._loops = device, SampleCache(device, torch.float32, max_loop_samples)

    def write_noise(self, output: Tensor, windows: Sequence[tuple[NoiseTracks, int]]) -> None:
        """Fill each row of `output` with a (noise, start sample) window. Starts and lengths are whole tiles."""
        loops = [loop for noise, _ in windows for loop in noise.loops]
        loop_starts = self._loops.locate_signals(
            np.array([loop.id for loop in loops]),
            np.full(len(loops), LOOP_SAMPLES + TILE_SAMPLES),
            lambda i: np.concatenate([loops[i].samples, loops[i].samples[:TILE_SAMPLES]]),
        )
        tile_offsets = np.arange(0, output.shape[1], TILE_SAMPLES)
        times = np.array([start for _, start in windows])[:, None] + tile_offsets
        ranges, tables, track_count, loop_count = [], [], 0, 0
        for (noise, _), window_times in zip(windows, times, strict=True):
            ranges.append(
                np.array(noise.find_tracks(window_times, window_times + TILE_SAMPLES)) + track_count
            )
            tables.append([loop_starts[loop_count + noise.loop_indices], noise.shifts, noise.starts])
            track_count, loop_count = track_count + len(noise.starts), loop_count + len(noise.loops)
        (firsts, lasts), (sources, shifts, starts) = np.stack(ranges, axis=1), np.hstack(tables)
        gains = np.concatenate([noise.gains for noise, _ in windows]).astype(np.float32)

        tiles = output.view(len(windows), -1, TILE_SAMPLES)
        positions = upload_array(sources[firsts] + (times + shifts[firsts]) % LOOP_SAMPLES, self._device)
        tile_gains = upload_array((gains[firsts] * (times >= 0))[..., None], self._device)
        torch.mul(self._loops.gather_windows(positions, TILE_SAMPLES), tile_gains, out=tiles)

        # Tiles in which later tracks fade in are revised once for each of these tracks.
        for rank in range(1, int((lasts - firsts).max()) + 1):
            selected = np.nonzero(firsts + rank <= lasts)
            tracks, tile_times = firsts[selected] + rank, times[selected]
            columns = [*selected, sources[tracks] + (tile_times + shifts[tracks]) % LOOP_SAMPLES]
            rows, tile_indices, positions = upload_array(np.array(columns), self._device)
            values = np.array([gains[tracks], tile_times - starts[tracks]], np.float32)
            tile_gains, elapsed = upload_array(values, self._device)[..., None]
            weights = (elapsed + torch.arange(TILE_SAMPLES, device=self._device)) / (CROSSFADE_SAMPLES - 1)
            incoming = self._loops.gather_windows(positions, TILE_SAMPLES) * tile_gains
            tiles[rows, tile_indices] = tiles[rows, tile_indices].lerp_(incoming, weights.clamp_(0, 1))
