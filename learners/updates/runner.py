"""Runs update requests from static input buffers, and on a GPU from CUDA graphs.

The host decides every shape and reads no value back during a day, so a loss that is not finite is detected at the
day's end. Each shape gets a CUDA graph, or else runs eagerly with a warning. Shapes are rounded up, and the added
rows have no weight in any loss. In `vgs` they repeat images of the batch, which slightly changes the statistics of
batch normalization.
"""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..devices import to_device, use_torch_seed
from .update import UpdateRequest, round_up_length

logger = logging.getLogger(__name__)

WARMUP_CALLS = 2
"""Calls with one shape that run eagerly before capture. They initialize cuBLAS, cuDNN and cuFFT for that shape."""
MAX_CACHED_SHAPES = 256
"""Per owner. Further shapes run eagerly, which bounds the memory of the static buffers."""

StackedFunction = Callable[[Tensor, Any], None]
"""Takes the rates and the batch of an update, with a leading member axis."""


@dataclass
class _CacheEntry:
    buffers: list[Tensor | None]
    call_count: int = 0
    graph: torch.cuda.CUDAGraph | None = None


class StackedRunner:
    """Stacks requests of one kind, and calls a function on them.

    The function may use only its arguments and tensors that keep their address, and must keep no tensor that it
    creates. All graphs can therefore share one memory pool.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._entries: dict[Hashable, dict[Hashable, _CacheEntry]] = {}
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
            self._pool = torch.cuda.graph_pool_handle()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy as an empty runner, because graphs refer to the original's memory."""
        return type(self), (self.device,)

    def run_requests(
        self, owner: Hashable, function: StackedFunction, requests: Sequence[UpdateRequest]
    ) -> None:
        """Call `function`, which must be equivalent in all calls with the same `owner` and kind of request."""
        update, batch = requests[0].update, requests[0].batch
        columns = list(zip(*((request.rates, *request.batch) for request in requests), strict=True))
        is_padded = [False, *(name in update.padded_fields for name in batch._fields)]
        shapes = tuple(map(_get_stacked_shape, columns, is_padded))
        entries, key = self._entries.setdefault(owner, {}), (requests[0].get_kind(), shapes)
        stacked = [_stack_column(*pair, self.device) for pair in zip(columns, shapes, strict=True)]
        if entry := entries.get(key):
            for buffer, values in zip(entry.buffers, stacked, strict=True):
                if buffer is not None and values is not None:
                    buffer.copy_(values)
        else:
            entry = _CacheEntry(stacked)
            if self.device.type == "cuda" and len(entries) < MAX_CACHED_SHAPES:
                entries[key] = entry

        def call_function() -> None:
            rates, *fields = entry.buffers
            assert rates is not None
            function(rates, type(batch)(*fields))

        with use_torch_seed(requests[0].seed, self.device):
            if self.device.type == "cuda":
                self._run_on_gpu(entry, call_function)
            else:
                call_function()

    def _run_on_gpu(self, entry: _CacheEntry, call_function: Callable[[], None]) -> None:
        with torch.cuda.device(self.device):
            if entry.call_count == WARMUP_CALLS:
                entry.graph = self._capture_graph(call_function)
            entry.call_count += 1
            if entry.graph is not None:
                entry.graph.replay()
                return
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                call_function()
            torch.cuda.current_stream().wait_stream(self._stream)

    def _capture_graph(self, call_function: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
        """Record the kernels without running them. Return None if an operator does not support capture."""
        graph = torch.cuda.CUDAGraph()
        try:
            with (
                torch.cuda.stream(self._stream),  # restores the stream even if ending the capture fails
                torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
            ):
                call_function()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            logger.warning("CUDA graph capture failed, so this update runs eagerly: %s", error)
            self._pool = torch.cuda.graph_pool_handle()
            return None
        return graph


def _get_stacked_shape(column: Sequence[Any], is_padded: bool) -> tuple[int, ...] | None:
    if column[0] is None:
        return None
    if is_padded:
        return len(column), round_up_length(max(value.shape[0] for value in column)), *column[0].shape[1:]
    return len(column), *column[0].shape


def _stack_column(
    column: Sequence[Any], shape: tuple[int, ...] | None, device: torch.device
) -> Tensor | None:
    """Stack one field of all requests into a new tensor of `shape`, padding with zeros."""
    if shape is None:
        return None
    is_tensor = isinstance(column[0], Tensor)
    if all(value.shape == shape[1:] for value in column):
        return torch.stack(list(column)) if is_tensor else to_device(np.stack(column), device)
    stacked = column[0].new_zeros(shape) if is_tensor else np.zeros(shape, column[0].dtype)
    for index, value in enumerate(column):
        stacked[index, : value.shape[0]] = value
    return to_device(stacked, device)
