"""Runs the queued updates of several learners together, by `torch.func.vmap` over their stacked state."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..devices import to_device, use_precision
from .member import Member
from .runner import StackedRunner
from .update import Update, apply_losses

ALIGNMENT = 16
"""Every tensor starts at a multiple of this many elements, which fast matrix kernels require."""
MAX_DEFERRED_REQUESTS = 32
"""`run_full_rounds` leaves at most this many requests in a queue."""


class _LossModule(nn.Module):
    """Adapts an update to `torch.func.functional_call`, which calls only `forward`."""

    def __init__(self, network: nn.Module, update: Update) -> None:
        super().__init__()
        self.network, self.update = network, update

    def forward(self, batch: Any) -> tuple[Tensor, ...]:
        return tuple(self.update.compute_losses(self.network, batch))


class StackedMembers:
    """Keeps each member's state in one row of a matrix per dtype, of which the member's own tensors become views.

    A round takes the requests of one kind from the heads of the queues. It gathers those members' rows, updates
    them and scatters them back, so no value of one member can reach another.
    """

    def __init__(self, members: Sequence[Member]) -> None:
        self.members, self._template = members, members[0]
        self.device = self._template.device
        self._runner = StackedRunner(self.device)
        self._template_tensors = self._template.list_tensors()
        self._offsets, widths = [], defaultdict[torch.dtype, int](int)
        for tensor in self._template_tensors:
            self._offsets.append(widths[tensor.dtype])
            widths[tensor.dtype] += tensor.numel() + -tensor.numel() % ALIGNMENT
        # The last row is written by the padding of a round, and never read.
        self._matrices = {
            dtype: torch.zeros(len(members) + 1, width, dtype=dtype, device=self.device)
            for dtype, width in widths.items()
        }
        self._row_indices = torch.zeros(len(members), 2, dtype=torch.int64, device=self.device)
        """The rows that the current round reads and writes. It is a static input of the graphs."""
        stacked_tensors = self._split_rows(self._matrices)
        for index, member in enumerate(members):
            for tensor, stacked in zip(member.list_tensors(), stacked_tensors, strict=True):
                tensor.data = stacked[index].copy_(tensor.detach())
            member.scheduler = self

    def _split_rows(self, matrices: dict[torch.dtype, Tensor]) -> list[Tensor]:
        """Return a (rows, ...) view for each of `list_tensors`. Each has its own autograd version counter."""
        return [
            matrices[tensor.dtype].narrow(1, offset, tensor.numel()).view(-1, *tensor.shape).data
            for tensor, offset in zip(self._template_tensors, self._offsets, strict=True)
        ]

    def run_full_rounds(self) -> None:
        """Run rounds while every member has a request. The other requests wait for fuller rounds."""
        while all(member.queue for member in self.members):
            self._run_round()
        for member in self.members:
            self.drain_queue(member, MAX_DEFERRED_REQUESTS)

    def drain_queue(self, member: Member, max_length: int) -> None:
        while len(member.queue) > max_length:
            self._run_round()

    def release_members(self) -> None:
        """Discard queued requests. It allocates nothing, so that it is safe after an out-of-memory error."""
        for member in self.members:
            member.queue.clear()
            member.scheduler = None

    def _run_round(self) -> None:
        """Serve the longest queue and all with the same kind at their head, which keeps the members in step."""
        kind = max((member.queue for member in self.members), key=len)[0].get_kind()
        indices = [
            index
            for index, member in enumerate(self.members)
            if member.queue and member.queue[0].get_kind() == kind
        ]
        requests = [self.members[index].queue.popleft() for index in indices]
        row_indices = [(index, index) for index in indices]
        if self.device.type != "cpu":  # every row count needs its own graph, so pad it to a power of two
            padding = min(1 << (len(indices) - 1).bit_length(), len(self.members)) - len(indices)
            requests += requests[:1] * padding
            row_indices += [(indices[0], len(self.members))] * padding
        self._row_indices[: len(requests)].copy_(to_device(np.array(row_indices, np.int64), self.device))
        self._runner.run_requests(None, partial(self._run_update, requests[0].update), requests)

    @torch.enable_grad()
    def _run_update(self, update: Update, rates: Tensor, batch: Any) -> None:
        template, (source_rows, target_rows) = self._template, self._row_indices[: len(rates)].unbind(1)
        rows = {dtype: matrix.index_select(0, source_rows) for dtype, matrix in self._matrices.items()}
        stacked = dict(zip(self._template_tensors, self._split_rows(rows), strict=True))
        states = [
            template.get_loss_state(name).map_tensors(stacked.__getitem__) for name in update.loss_names
        ]
        for state in states:
            for parameter in state.parameters:
                parameter.requires_grad_()
        module = _LossModule(template.network, update)
        network_state = {name: stacked[tensor] for name, tensor in module.state_dict(keep_vars=True).items()}
        batch_axes = type(batch)(*(None if field is None else 0 for field in batch))
        compute_losses = torch.func.vmap(
            lambda state, batch: torch.func.functional_call(module, state, (batch,)),
            in_dims=(0, batch_axes),
            randomness="different",
        )
        with use_precision(self.device, template.bfloat16):
            losses = compute_losses(network_state, batch)
        optimizers = [template.optimizers[name] for name in update.loss_names]
        apply_losses(optimizers, states, losses, update.gate_rates(rates, losses), template.bfloat16)
        for dtype, matrix in self._matrices.items():
            matrix.index_copy_(0, target_rows, rows[dtype])
