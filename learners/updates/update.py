"""The definition of an update, the state that it changes, and the optimizer step that follows its losses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..devices import use_precision
from ..training.optimizers import FunctionalOptimizer, align_members


class DivergedError(RuntimeError):
    """A loss is not finite, so training cannot continue."""


@dataclass(frozen=True)
class Update:
    """One kind of update. Define it once, as a module-level constant.

    `compute_losses(network, batch)` returns one scalar per name in `loss_names`, and may change the network's
    persistent buffers in place. It must be a function of its arguments only, and must not read a tensor's value
    on the host, copy from the host, or produce a shape that depends on values.
    """

    loss_names: tuple[str, ...]
    compute_losses: Callable[[Any, Any], Sequence[Tensor]]
    padded_fields: tuple[str, ...] = ()
    """Batch fields that an executor may extend with zeros along the first axis, without changing the losses."""
    uses_torch_rng: bool = False
    """Whether it draws from torch's global generator, as dropout does. The executor then seeds that generator."""
    skips_zero_losses: bool = False
    """Whether a loss of exactly 0 leaves its parameters unchanged, despite momentum and weight decay."""

    def gate_rates(self, rates: Tensor, losses: Sequence[Tensor]) -> Tensor:
        """Return `rates`, of shape (..., losses, 2), with zeros for the losses that are skipped."""
        return rates * (torch.stack(list(losses), -1) != 0)[..., None] if self.skips_zero_losses else rates


class UpdateRequest(NamedTuple):
    """One submitted update."""

    update: Update
    batch: Any
    """A named tuple of NumPy arrays, tensors on the learner's device, and None."""
    rates: NDArray[np.float32]
    """Shape (losses, 2): the learning rate and the averaging weight."""
    seed: int | None

    def get_kind(self) -> tuple[object, ...]:
        """Return a key that is equal for requests that can be stacked."""
        shapes = (
            None if value is None else (value.dtype, value.shape[name in self.update.padded_fields :])
            for name, value in zip(self.batch._fields, self.batch, strict=True)
        )
        return self.update, *shapes


class LossState(NamedTuple):
    """The tensors that the step of one loss changes. In a cohort, each has a leading member axis."""

    parameters: list[Tensor]
    averages: list[Tensor]
    optimizer_state: list[Tensor]
    status: Tensor
    """Two values: the latest or the first non-finite loss, and the number of updates before that one."""

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> "LossState":
        parameters, averages, optimizer_state = (list(map(function, tensors)) for tensors in self[:3])
        return LossState(parameters, averages, optimizer_state, function(self.status))


def apply_losses(
    optimizers: Sequence[FunctionalOptimizer],
    states: Sequence[LossState],
    losses: Sequence[Tensor],
    rates: Tensor,
    bfloat16: bool,
) -> None:
    """Differentiate every loss by its own parameters, then step them and their averages in place.

    `rates` has shape (losses, 2). In a cohort, it and each loss have a leading member axis.
    """
    gradient_lists = [
        torch.autograd.grad(
            loss.sum(), state.parameters, retain_graph=loss is not losses[-1], materialize_grads=True
        )
        for loss, state in zip(losses, states, strict=True)
    ]
    with torch.no_grad(), use_precision(rates.device, bfloat16):
        for arguments in zip(optimizers, states, losses, gradient_lists, rates.unbind(-2), strict=True):
            _apply_step(*arguments)


def _apply_step(
    optimizer: FunctionalOptimizer, state: LossState, loss: Tensor, gradients: Sequence[Tensor], rates: Tensor
) -> None:
    latest_loss, finite_count = state.status.unbind(-1)
    latest_loss.copy_(loss.where(latest_loss.isfinite(), latest_loss))
    finite_count.add_(latest_loss.isfinite())
    learning_rate, averaging_weight = rates.unbind(-1)
    decay = 1 - optimizer.weight_decay * learning_rate
    directions = optimizer.compute_directions(gradients, state.optimizer_state)
    for parameter, average, direction in zip(state.parameters, state.averages, directions, strict=True):
        if optimizer.weight_decay:
            parameter.mul_(align_members(decay, parameter))
        parameter.addcmul_(direction, align_members(learning_rate, parameter), value=-1)
        average.lerp_(parameter, align_members(averaging_weight, parameter))


def check_loss(loss_name: str, loss: float, update_count: float) -> None:
    if not math.isfinite(loss):
        raise DivergedError(f"The {loss_name} loss became {loss} after {update_count:.0f} updates.")


def round_up_length(length: int) -> int:
    """Round up to one of four lengths per octave, which bounds the number of distinct batch shapes."""
    return length + -length % (1 << max(length.bit_length() - 3, 0))
