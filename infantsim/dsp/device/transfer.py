"""Moves samples to a device, and keeps them there."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_UPLOAD_SAMPLES = 2**24
"""Limits the host memory that one transfer pins."""
SPARE_SAMPLES = 2**20


def upload_array(array: NDArray[Any], device: str) -> Tensor:
    """Move an array to `device`. On CUDA the copy is asynchronous, so the host does not wait for queued kernels."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def round_up_size(size: int, bit_count: int) -> int:
    """Round up to a number with `bit_count` significant bits. cuFFT needs a plan per batch size and FFT size."""
    unit = 1 << max(size.bit_length() - bit_count, 0)
    return -(size // -unit) * unit


class SampleCache:
    """Signals concatenated in one tensor, each after a zero sample.

    When they would exceed `max_samples`, all are evicted. The signals of one request are stored even if they exceed it.
    """

    def __init__(self, device: str, dtype: torch.dtype, max_samples: int) -> None:
        self._device, self._max_samples = device, max_samples
        self._samples = torch.zeros(0, dtype=dtype, device=device)
        self._clear_index()

    def _clear_index(self) -> None:
        self._ids = self._starts = np.zeros(0, np.int64)  # sorted by id
        self._used_count = 0

    def locate_signals(
        self, ids: NDArray[np.int64], lengths: NDArray[np.int64], read_signal: Callable[[int], NDArray[Any]]
    ) -> NDArray[np.int64]:
        """Return each signal's start, valid until the next call. `read_signal(i)` provides a missing `ids[i]`."""
        positions = self._ids.searchsorted(ids)
        is_cached = np.zeros(len(ids), np.bool_)
        if len(self._ids):
            is_cached = self._ids.take(positions, mode="clip") == ids
        if is_cached.all():
            return self._starts[positions]
        rows = np.flatnonzero(~is_cached)
        rows = rows[np.unique(ids[rows], return_index=True)[1]]
        ends = self._used_count + (lengths[rows] + 1).cumsum()
        if self._used_count and ends[-1] > self._max_samples:
            self._clear_index()
            return self.locate_signals(ids, lengths, read_signal)
        self._reserve_samples(int(ends[-1]))
        for group in np.split(rows, np.flatnonzero(np.diff(ends // MAX_UPLOAD_SAMPLES)) + 1):
            signals = list(map(read_signal, group.tolist()))
            zero = np.zeros(1, signals[0].dtype)
            data = np.concatenate([part for signal in signals for part in (zero, signal)])
            self._samples[self._used_count : self._used_count + len(data)] = upload_array(data, self._device)
            self._used_count += len(data)
        positions = self._ids.searchsorted(ids[rows])
        self._starts = np.insert(self._starts, positions, ends - lengths[rows])
        self._ids = np.insert(self._ids, positions, ids[rows])
        return self._starts[self._ids.searchsorted(ids)]

    def gather_windows(self, starts: Tensor, width: int) -> Tensor:
        """Return `width` samples from each of `starts`. A window continues into the signals that follow."""
        self._reserve_samples(self._used_count + width)
        return self._samples.unfold(0, width, 1)[starts]

    def _reserve_samples(self, count: int) -> None:
        if count > len(self._samples):
            samples = self._samples.new_zeros(max(min(2 * count, self._max_samples), count) + SPARE_SAMPLES)
            samples[: self._used_count] = self._samples[: self._used_count]
            self._samples = samples
