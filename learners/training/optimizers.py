"""Optimizers that step one network or a stacked cohort, and the learning-rate schedule of all built-in networks."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from infantsim.contracts import State

MOMENTUM = 0.9
MUON_WEIGHT_DECAY = 0.05
NEWTON_SCHULZ_COEFFICIENTS = (
    (7.9424, -22.2873, 15.8239),
    (3.5874, -2.5843, 0.4893),
    (2.6602, -1.9128, 0.4192),
)
"""One odd quintic per iteration, each the minimax fit to 1 on the previous one's range plus 2% for rounding.

Together they map singular values from 0.01 to 1 into 0.7 to 1.3.
"""
ADAM_EPSILON = 1e-8


class LearningRateSchedule(NamedTuple):
    """Linear warm-up and inverse square root decay, scaled down for partial batches.

    The step size of Muon and Adam does not depend on the gradient's norm, so a partial batch needs a lower rate.
    """

    peak_rate: float
    warmup_updates: int = 1
    decay_updates: float = math.inf
    """The rate is divided by `sqrt(1 + update_count / decay_updates)`."""
    decays_after_warmup: bool = False
    """Whether the rate is divided by `sqrt((update_count + 1) / warmup_updates)` after the warm-up."""
    max_batch_gain: float = math.inf
    """The most by which `scale_to_batch` multiplies the rate."""

    def scale_to_batch(self, batch_ratio: float) -> "LearningRateSchedule":
        """Adapt to batches `batch_ratio` times as large: by the square root rule, and over the same amount of input."""
        return self._replace(
            peak_rate=self.peak_rate * min(math.sqrt(batch_ratio), self.max_batch_gain),
            warmup_updates=math.ceil(self.warmup_updates / batch_ratio) if self.warmup_updates > 1 else 1,
            decay_updates=self.decay_updates / batch_ratio,
        )

    def compute_rate(self, update_count: int, batch_fraction: float) -> float:
        progress = (update_count + 1) / self.warmup_updates
        rate = self.peak_rate * min(progress, math.pow(progress, -0.5) if self.decays_after_warmup else 1)
        return rate * math.sqrt(min(batch_fraction, 1) / (1 + update_count / self.decay_updates))


MUON_SCHEDULE = LearningRateSchedule(0.02, decay_updates=500)


class FunctionalOptimizer(ABC):
    """An optimizer whose step is a function of tensors only, so that it can be stacked and captured in a CUDA graph.

    It does not subclass `torch.optim.Optimizer`, whose first use imports the compiler and takes seconds.
    """

    state: list[Tensor]

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self.parameters, self.weight_decay = list(parameters), weight_decay

    @abstractmethod
    def compute_directions(self, gradients: Sequence[Tensor], state: list[Tensor]) -> list[Tensor]:
        """Update `state` in place, and return each parameter's step for a learning rate of 1.

        The arguments correspond to `self.parameters` and `self.state`, and may have a leading member axis.
        """

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state_dict: State) -> None:
        """Copy into the existing tensors, which a cohort or a CUDA graph may refer to."""


Optimizer = FunctionalOptimizer | torch.optim.Optimizer


class Muon(FunctionalOptimizer):
    """Momentum with an orthogonalized step, so that rare gradient directions are learned as fast as common ones.

    It accepts parameters of any shape and computes in the precision of the surrounding autocast, whereas
    `torch.optim.Muon` accepts only matrices and always uses bfloat16, which is slow on most CPUs.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, MUON_WEIGHT_DECAY)
        self.state = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._shape_groups: dict[torch.Size, list[int]] = defaultdict(list)
        for index, parameter in enumerate(self.parameters):
            self._shape_groups[parameter.shape].append(index)

    def compute_directions(self, gradients: Sequence[Tensor], state: list[Tensor]) -> list[Tensor]:
        directions = [
            gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            for gradient, momentum in zip(gradients, state, strict=True)
        ]
        for shape, indices in self._shape_groups.items():
            stacked = torch.stack([directions[index] for index in indices])
            matrices = stacked.reshape(-1, shape[0], shape[1:].numel())
            for index, step in zip(
                indices, orthogonalize_matrices(matrices).reshape(stacked.shape), strict=True
            ):
                directions[index] = step
        return directions

    def state_dict(self) -> State:
        return {"momenta": self.state}

    def load_state_dict(self, state_dict: State) -> None:
        for momentum, stored in zip(self.state, state_dict["momenta"], strict=True):
            momentum.copy_(stored)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of (matrices, rows, columns) near 1 by Newton-Schulz iteration.

    A single column is scaled to unit length.
    """
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    if matrices.shape[2] == 1:
        return matrices
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices
    gram = torch.bmm(wide, wide.mT)
    # The root of the Gram matrix's norm bounds the largest singular value more tightly than 1 does.
    bound = torch.linalg.vector_norm(gram, dim=(1, 2), keepdim=True) + 1e-12
    wide, gram = wide * bound.rsqrt(), gram / bound
    for index, (a, b, c) in enumerate(NEWTON_SCHULZ_COEFFICIENTS):
        gram = torch.bmm(wide, wide.mT) if index else gram
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.mT if is_tall else wide


class Adam(FunctionalOptimizer):
    """The steps and the stored format of `torch.optim.AdamW`, which without weight decay are those of Adam."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, weight_decay)
        self.betas = betas
        moments = [torch.zeros_like(parameter) for parameter in self.parameters for _ in range(2)]
        self.state = [self.parameters[0].new_zeros(()), *moments]

    def compute_directions(self, gradients: Sequence[Tensor], state: list[Tensor]) -> list[Tensor]:
        (first_beta, second_beta), step_count = self.betas, state[0].add_(1)
        first_correction, second_correction = (
            -(step_count * math.log(beta)).expm1() for beta in (first_beta, second_beta)
        )
        scale = first_correction * second_correction.rsqrt()
        epsilon, directions = ADAM_EPSILON * first_correction, []
        for gradient, mean, mean_square in zip(gradients, state[1::2], state[2::2], strict=True):
            mean.lerp_(gradient, 1 - first_beta)
            mean_square.mul_(second_beta).addcmul_(gradient, gradient, value=1 - second_beta)
            denominator = align_members(epsilon, mean).addcmul(mean_square.sqrt(), align_members(scale, mean))
            directions.append(mean / denominator)
        return directions

    def state_dict(self) -> State:
        moments = zip(self.state[1::2], self.state[2::2], strict=True)
        entries = [{"step": self.state[0], "exp_avg": mean, "exp_avg_sq": square} for mean, square in moments]
        return {"state": dict(enumerate(entries))}

    def load_state_dict(self, state_dict: State) -> None:
        for tensor in self.state:  # torch stores no entry for a parameter that it has not stepped
            tensor.zero_()
        for index, entry in state_dict["state"].items():
            for key, tensor in self.state_dict()["state"][index].items():
                tensor.copy_(entry[key])


def align_members(values: Tensor, reference: Tensor) -> Tensor:
    """Reshape one value per member so that it broadcasts against `reference`. A scalar is returned unchanged."""
    return values.view(-1, *[1] * (reference.ndim - 1)) if values.ndim else values
