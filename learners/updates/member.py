"""The trainable state of one learner, and the execution of its updates without stacking."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ..devices import use_precision, use_torch_seed
from ..training.optimizers import FunctionalOptimizer, Optimizer
from .runner import StackedRunner
from .update import LossState, Update, UpdateRequest, apply_losses, check_loss

MAX_QUEUED_REQUESTS = 256
"""A member with more requests makes its cohort run them, because each holds a batch in memory."""


class Scheduler(Protocol):
    def drain_queue(self, member: "Member", max_length: int) -> None:
        """Run requests until at most `max_length` remain in the queue of `member`."""


class Member:
    """Runs a learner's updates at once, or queues them while a `scheduler` is set."""

    def __init__(
        self,
        network: nn.Module,
        averages: Mapping[Tensor, Tensor],
        optimizers: Mapping[str, Optimizer],
        device: torch.device,
        bfloat16: bool,
    ) -> None:
        self.network, self.averages, self.device, self.bfloat16 = network, averages, device, bfloat16
        self.optimizers = {
            name: optimizer
            for name, optimizer in optimizers.items()
            if isinstance(optimizer, FunctionalOptimizer)
        }
        self.statuses = {name: torch.zeros(2, device=device) for name in self.optimizers}
        self.queue: deque[UpdateRequest] = deque()
        self.scheduler: Scheduler | None = None
        self.is_in_cohort = False
        self.runner = StackedRunner(device)

    def __getstate__(self) -> dict[str, Any]:
        """Copy as a member of no cohort."""
        return self.__dict__ | {"scheduler": None, "is_in_cohort": False}

    def submit_request(self, request: UpdateRequest) -> None:
        if self.scheduler:
            self.queue.append(request)
            self.scheduler.drain_queue(self, MAX_QUEUED_REQUESTS)
        elif self.device.type == "cpu":
            fields = [
                torch.as_tensor(value) if isinstance(value, np.ndarray) else value for value in request.batch
            ]
            with use_torch_seed(request.seed, self.device):
                self._run_update(
                    request.update, torch.from_numpy(request.rates), type(request.batch)(*fields)
                )
        else:
            self.runner.run_requests(self, partial(self._run_first_row, request.update), [request])

    def flush_requests(self) -> None:
        if self.scheduler:
            self.scheduler.drain_queue(self, 0)

    def _run_first_row(self, update: Update, rates: Tensor, batch: Any) -> None:
        self._run_update(
            update, rates[0], type(batch)(*(None if field is None else field[0] for field in batch))
        )

    def _run_update(self, update: Update, rates: Tensor, batch: Any) -> None:
        with torch.enable_grad():
            with use_precision(self.device, self.bfloat16):
                losses = update.compute_losses(self.network, batch)
            self.apply_losses(update.loss_names, losses, update.gate_rates(rates, losses))

    def apply_losses(self, loss_names: Sequence[str], losses: Sequence[Tensor], rates: Tensor) -> None:
        optimizers = [self.optimizers[name] for name in loss_names]
        apply_losses(optimizers, list(map(self.get_loss_state, loss_names)), losses, rates, self.bfloat16)

    def get_loss_state(self, loss_name: str) -> LossState:
        optimizer = self.optimizers[loss_name]
        averages = [self.averages[parameter] for parameter in optimizer.parameters]
        return LossState(optimizer.parameters, averages, optimizer.state, self.statuses[loss_name])

    def list_tensors(self) -> list[Tensor]:
        """Return every tensor that an update may change, once each."""
        optimizer_state = [tensor for optimizer in self.optimizers.values() for tensor in optimizer.state]
        network_state = self.network.state_dict(keep_vars=True).values()
        tensors = [*network_state, *self.averages.values(), *optimizer_state, *self.statuses.values()]
        return list(dict.fromkeys(tensors))

    def check_losses(self) -> None:
        """Raise `DivergedError` if a loss has not been finite. This waits for the device."""
        self.flush_requests()
        for name, status in self.statuses.items():
            check_loss(name, *status.tolist())

    def reset_statuses(self, update_counts: Mapping[str, int]) -> None:
        for name, status in self.statuses.items():
            status[0], status[1] = 0, update_counts.get(name, 0)
