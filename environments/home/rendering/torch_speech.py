"""Renders speech tracks on a torch device, in batches of equal FFT size.

As on the CPU, the ratio of two FFT sizes resamples and the spectral product convolves. Sizes and batch sizes are
rounded up, so that cuFFT needs a few hundred plans in all.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from infantsim.dsp.device.transfer import SampleCache, round_up_size, upload_array
from infantsim.units import Doubles

from ...labels import Integers
from ..acoustics.playback import NORMAL_SPEED_PERCENT
from .mixture import SpeechTracks, convert_to_pascals

FFT_SIZES = NORMAL_SPEED_PERCENT * np.array([factor << shift for shift in range(6, 24) for factor in (2, 3)])
"""Output sizes. A clip's input size is `size * speed_percent / 100`."""
GUARD_SAMPLES = NORMAL_SPEED_PERCENT
MIN_BATCH_SIZE = 4


class TrackTable(NamedTuple):
    """The tracks that are audible in some windows, one row each."""

    window_indices: Integers
    offsets: Integers
    """The onset relative to the window's start. It is negative for a track that began earlier."""
    fft_sizes: Integers
    speeds_percent: Integers
    clip_starts: Integers
    clip_lengths: Integers
    dry_lengths: Integers
    response_starts: Integers
    response_lengths: Integers
    tilts: Doubles
    norms: Doubles
    """The L2 norm, in pascals, of the first `dry_lengths` output samples."""


class TorchSpeechRenderer:
    def __init__(self, device: str, max_clip_samples: int, max_batch_samples: int) -> None:
        self._device, self._max_batch_samples = device, max_batch_samples
        self._clips = SampleCache(device, torch.int16, max_clip_samples)
        self._responses = SampleCache(device, torch.float32, max_batch_samples)

    def select_tracks(self, windows: Sequence[tuple[SpeechTracks, int]], sample_count: int) -> TrackTable:
        """Find the tracks of each (speech, start sample) window, and load their signals onto the device."""
        parts: list[list[Any]] = []
        for window_index, (speech, start) in enumerate(windows):
            rows = np.flatnonzero((speech.onsets < start + sample_count) & (speech.tail_ends > start))
            intervals = [column[rows] - start for column in (speech.onsets, speech.ends, speech.tail_ends)]
            response_ids = speech.response_ids[speech.playbacks.response_indices[rows]]
            columns: list[Any] = [speech.clips.ids, speech.clips.sample_counts, *speech.playbacks]
            parts.append([np.full(len(rows), window_index), rows, *intervals, response_ids])
            parts[-1] += [np.take(column, rows) for column in columns]
        owners, rows, onsets, ends, tail_ends, response_ids, *columns = map(
            np.concatenate, zip(*parts, strict=True)
        )
        clip_ids, clip_lengths, tilts, speeds, response_indices, levels_db = columns
        response_lengths = tail_ends - ends + 1
        return TrackTable(
            owners,
            onsets,
            FFT_SIZES[FFT_SIZES.searchsorted(tail_ends - onsets + GUARD_SAMPLES)],
            speeds,
            self._clips.locate_signals(
                clip_ids, clip_lengths, lambda i: windows[owners[i]][0].read_clip(rows[i])
            ),
            clip_lengths,
            ends - onsets,
            self._responses.locate_signals(
                response_ids, response_lengths, lambda i: windows[owners[i]][0].responses[response_indices[i]]
            ),
            response_lengths,
            tilts,
            convert_to_pascals(levels_db) * np.sqrt(ends - onsets),
        )

    def add_tracks(self, output: Tensor, tracks: TrackTable, positions: Integers) -> None:
        """Add each track to the flat `output` from its index in `positions`. `fft_sizes` samples must fit there."""
        order = np.lexsort((tracks.speeds_percent, tracks.fft_sizes))
        index_dtype = torch.int32 if len(output) < 2**31 else torch.int64
        for bucket in _split_runs(tracks.fft_sizes[order]):
            size = int(tracks.fft_sizes[order[bucket.start]])
            max_count = round_up_size(max(self._max_batch_samples // size, 1), 2)
            for start in range(bucket.start, bucket.stop, max_count):
                rows = order[start : min(start + max_count, bucket.stop)]
                padded_count = min(round_up_size(max(len(rows), MIN_BATCH_SIZE), 3), max_count)
                padded_rows = rows.take(np.arange(padded_count), mode="clip")
                audio = self._render_batch(TrackTable._make(column[padded_rows] for column in tracks), size)
                starts = upload_array(positions[rows, None], self._device).to(index_dtype)
                indices = starts + torch.arange(size, dtype=index_dtype, device=self._device)
                output.index_add_(0, indices.view(-1), audio[: len(rows)].reshape(-1))

    def _render_batch(self, tracks: TrackTable, size: int) -> Tensor:
        """Return (tracks, `size`) pascals. The tracks are ordered by speed."""
        count, unit = len(tracks.offsets), size // NORMAL_SPEED_PERCENT
        _, firsts, inverse = np.unique(tracks.response_starts, return_index=True, return_inverse=True)
        firsts = firsts.take(np.arange(count), mode="clip")
        track_lengths = tracks.dry_lengths + tracks.response_lengths - 1
        columns = [tracks.clip_starts - 1, tracks.clip_lengths, tracks.dry_lengths, track_lengths, inverse]
        columns += [tracks.response_starts[firsts], tracks.response_lengths[firsts]]
        integers = upload_array(np.array(columns), self._device)
        clip_starts, clip_lengths, dry_lengths, lengths, response_rows, response_starts, response_lengths = (
            integers
        )
        tilts, norms = upload_array(np.array([tracks.tilts, tracks.norms], np.float32), self._device)[
            ..., None
        ]
        width = unit * int(tracks.speeds_percent[-1])
        positions = torch.arange(max(width, size), device=self._device)

        response_count, tap_count = (
            round_up_size(int(inverse.max()) + 1, 1),
            int(tracks.response_lengths.max()),
        )
        taps = self._responses.gather_windows(response_starts[:response_count], tap_count)
        taps.masked_fill_(positions[:tap_count] >= response_lengths[:response_count, None], 0)
        product = torch.fft.rfft(taps, size)[response_rows]

        samples = self._clips.gather_windows(clip_starts, width + 1)
        dry = torch.addcmul(samples[:, 1:], samples[:, :-1], tilts)
        dry.masked_fill_(positions[:width] >= clip_lengths[:, None], 0)
        for run in _split_runs(tracks.speeds_percent):
            input_size = unit * int(tracks.speeds_percent[run.start])
            batch_size = min(round_up_size(max(run.stop - run.start, MIN_BATCH_SIZE), 2), count)
            first = min(
                run.start, count - batch_size
            )  # the extra rows belong to other speeds, and are discarded
            spectra = torch.fft.rfft(dry[first : first + batch_size, :input_size])
            bin_count = min(input_size, size) // 2 + (input_size == size)
            product[run, :bin_count].mul_(spectra[run.start - first : run.stop - first, :bin_count])
            if input_size != size:
                product[run, bin_count:].zero_()

        audio: Tensor = torch.fft.irfft(product, size, norm="forward")
        # The resampler's ringing after a track would fill digital silence.
        min_length = int(track_lengths.min())
        audio[:, min_length:].masked_fill_(positions[min_length:size] >= lengths[:, None], 0)
        max_length = int(tracks.dry_lengths.max())
        direct = audio[:, :max_length] * (positions[:max_length] < dry_lengths[:, None])
        return audio.mul_(norms / torch.linalg.vector_norm(direct, dim=1, keepdim=True))


def _split_runs(values: Integers) -> list[slice]:
    """Return the runs of equal positive values."""
    edges = np.flatnonzero(np.diff(values, prepend=0, append=0)).tolist()
    return [slice(*pair) for pair in pairwise(edges)]
