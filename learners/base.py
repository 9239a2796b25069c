"""The base class of neural network learners: seeding, updates, weight averaging, inference and state."""

import copy
import ctypes
import platform
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

from infantsim.contracts import Cohort, Learner, Observation, State
from infantsim.seeds import derive_seed
from infantsim.units import FRAME_RATE_HZ, Floats

from .devices import to_device, use_precision, use_torch_seed
from .precision import select_precision
from .settings.shared import NetworkSettings
from .training.optimizers import FunctionalOptimizer, LearningRateSchedule, Optimizer
from .updates.cohort import NetworkCohort
from .updates.member import Member
from .updates.update import DivergedError as DivergedError
from .updates.update import Update, UpdateRequest, check_loss

Network = TypeVar("Network", bound=nn.Module)
Forward = Callable[[Any], Sequence[Tensor]]
"""Maps a batch from `collate_inputs` to tensors whose first axis is the clip."""

CPU_INFERENCE_FRAMES, GPU_INFERENCE_FRAMES = 40 * FRAME_RATE_HZ, 600 * FRAME_RATE_HZ
"""The size of an inference batch. On the CPU, its activations fit in the cache."""
PADDING_MULTIPLE = 32
"""Clips are padded to a multiple of this many frames, because CPU kernels are compiled per shape."""
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
"""Parameter numbers of glibc's mallopt(3)."""
MMAP_THRESHOLD_BYTES = 32 << 20


class NetworkLearner(Learner, Generic[Network]):
    """A learner that trains `network` and runs inference with `settled`, the running average of its weights.

    Averaging allows evaluation at any age without annealing the learning rate towards a known end of training.
    """

    averaging_fraction = 0.1
    """The average spans about this fraction of the updates so far. With 0 the two networks are equal."""
    lr_schedules: dict[str, LearningRateSchedule]
    """The schedules that `submit_update` uses, by loss name."""

    def __init__(
        self, settings: NetworkSettings, observation_space: gymnasium.spaces.Dict, seed: int, device: str
    ) -> None:
        super().__init__(settings, observation_space, seed, device)
        _configure_allocator()
        with use_torch_seed(derive_seed(seed, "weights"), device):  # layers accept no other generator
            self.network = self.make_network(observation_space).to(device)
        shared_buffers = {id(buffer): buffer for buffer in self.network.buffers()}
        self.settled = copy.deepcopy(self.network, shared_buffers).requires_grad_(False).eval()
        for layer in self.settled.modules():
            if isinstance(layer, nn.RNNBase):
                layer.flatten_parameters()  # cuDNN needs contiguous weights, and those of a deep copy are not
        precision = select_precision(device) if settings.precision == "auto" else settings.precision
        self.bfloat16 = precision == "bfloat16"
        self.optimizers = self.make_optimisers()
        self.update_counts: Counter[str] = Counter()
        self.counters = Counter({"bfloat16_updates": 0})
        """Further totals that `effort` reports. The keys are columns of `exposure.csv`."""
        self._is_in_session = False
        averages: dict[Tensor, Tensor] = dict(
            zip(self.network.parameters(), self.settled.parameters(), strict=True)
        )
        self._member = Member(self.network, averages, self.optimizers, torch.device(device), self.bfloat16)

    def __getstate__(self) -> dict[str, Any]:
        self.flush_updates()
        return self.__dict__

    @abstractmethod
    def make_network(self, observation_space: gymnasium.spaces.Dict) -> Network: ...

    @abstractmethod
    def make_optimisers(self) -> dict[str, Optimizer]:
        """Return one optimizer per separately trained loss, by loss name."""

    def is_vectorizable(self) -> bool:
        """Return whether a cohort stacks the updates. All must then use `submit_update`, and run under `vmap`."""
        return False

    @classmethod
    def make_cohort(cls, learners: Sequence[Learner]) -> Cohort:
        members = [learner for learner in learners if isinstance(learner, NetworkLearner)]
        # A user's subclass may read the network between steps, and would see it without the queued updates.
        is_built_in = cls.__module__.startswith(f"{__package__}.")
        return NetworkCohort(
            [learner._member for learner in members],
            [learner.check_divergence for learner in members],
            is_stacked=len(members) > 1 and is_built_in and members[0].is_vectorizable(),
        )

    def submit_update(self, update: Update, batch: Any, batch_fraction: float) -> None:
        """Run or queue `update` at the scheduled rates. `batch_fraction` is the size relative to a full batch.

        `batch` is a named tuple of NumPy arrays, tensors on `device` and None, which must not change afterwards.
        """
        rates = [
            self._count_update(
                name, self.lr_schedules[name].compute_rate(self.update_counts[name], batch_fraction)
            )
            for name in update.loss_names
        ]
        seed = int(self.rng.integers(2**63)) if update.uses_torch_rng else None
        self._member.submit_request(UpdateRequest(update, batch, np.array(rates, np.float32), seed))
        if self._member.device.type == "cpu" and not self._member.scheduler:
            self.check_divergence()

    def flush_updates(self) -> None:
        """Run the queued updates. Call it before reading the network during a day."""
        self._member.flush_requests()

    def check_divergence(self) -> None:
        """Raise `DivergedError` if training has failed. This waits for the device."""
        self._member.check_losses()

    def sleep(self) -> None:
        """A subclass calls this last. Outside a cohort, it raises the errors of the day's submitted updates."""
        if not self._member.is_in_cohort:
            self.check_divergence()

    def begin_session(self) -> None:
        """Continue from the averaged weights without averaging, which would dilute the session's few updates."""
        self.network.load_state_dict(self.settled.state_dict())
        self.averaging_fraction = 0
        self._is_in_session = True

    def update(self, name: str, loss: Tensor, learning_rate: float) -> None:
        """Take one step of the optimizer `name` on `loss`, and update the averaged weights."""
        check_loss(name, loss.item(), self.update_counts[name])
        optimizer, rates = self.optimizers[name], self._count_update(name, learning_rate)
        if isinstance(optimizer, FunctionalOptimizer):
            self._member.apply_losses([name], [loss], torch.tensor([rates], device=self.device))
            return
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        torch.autograd.backward(loss, inputs=parameters)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        with self.use_training_precision():
            optimizer.step()
        with torch.no_grad():
            for parameter in parameters:
                parameter.grad = None
                self._member.averages[parameter].lerp_(parameter, rates[1])

    def _count_update(self, loss_name: str, learning_rate: float) -> tuple[float, float]:
        """Increment the counters, and return the learning rate and the averaging weight of this update."""
        averaging_weight = 1 / (1 + self.averaging_fraction * self.update_counts[loss_name])
        self.update_counts[loss_name] += 1
        self.counters["bfloat16_updates"] += self.bfloat16
        return learning_rate, averaging_weight

    def use_training_precision(self) -> AbstractContextManager[object]:
        """Return the autocast context for training. Weights and inference are always float32."""
        return use_precision(self.device, self.bfloat16)

    def extract_input(self, observation: Observation) -> Floats:
        """Return the network input of a step or clip, with one row per 10 ms frame."""
        return observation["log_mel"]

    def collate_inputs(self, inputs: Sequence[Floats]) -> Any:
        """Stack `inputs` into a (clips, frames, features) tensor, padding every clip with its last frame."""
        frame_indices = np.arange(get_padded_length(max(map(len, inputs))))
        padded = [frames.take(frame_indices, axis=0, mode="clip") for frames in inputs]
        return to_device(np.stack(padded, dtype=np.float32), self.device)

    def run_inference(self, clips: Sequence[Observation], forward: Forward) -> list[list[Floats]]:
        """Run `forward` on batches of equal padded length. Return, per clip, its row of every output tensor."""
        self.flush_updates()
        inputs = [self.extract_input(clip) for clip in clips]
        batch_frames = CPU_INFERENCE_FRAMES if self._member.device.type == "cpu" else GPU_INFERENCE_FRAMES
        outputs: list[list[Floats]] = [[] for _ in clips]
        for indices in _group_by_padded_length(inputs, batch_frames):
            with torch.no_grad():
                tensors = forward(self.collate_inputs([inputs[index] for index in indices]))
            arrays = [tensor.cpu().numpy() for tensor in tensors]
            for row, index in enumerate(indices):
                outputs[index] = [array[row] for array in arrays]
        return outputs

    def answers(self, clips: Sequence[Observation], forward: Forward) -> list[list[Floats]]:
        """Return, per clip, its frames of every output tensor of `forward`, without padding.

        `forward` maps (clips, log-Mel frames, bands) to tensors of (clips, frames at `frame_rate_hz`, ...).
        It must be causal, because short clips are padded with their last frame.
        """
        lengths = [-(-len(self.extract_input(clip)) * self.frame_rate_hz // FRAME_RATE_HZ) for clip in clips]
        outputs = zip(self.run_inference(clips, forward), lengths, strict=True)
        return [[row[:length] for row in rows] for rows, length in outputs]

    def infer_frames(self, clips: Sequence[Observation], forward: Callable[[Any], Tensor]) -> list[Floats]:
        """Call `answers` for a `forward` with a single output."""
        return [frames for (frames,) in self.answers(clips, lambda batch: [forward(batch)])]

    def infer_layers(
        self, clips: Sequence[Observation], layer_names: Sequence[str], forward: Forward
    ) -> dict[str, list[Floats]]:
        """Call `answers` and group its outputs by layer, as `represent` returns them."""
        outputs = self.answers(clips, forward)
        return {name: [layers[index] for layers in outputs] for index, name in enumerate(layer_names)}

    def effort(self) -> dict[str, float]:
        return {"updates": self.update_counts.total(), **self.counters}

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    def weights(self) -> State:
        self.flush_updates()
        return {"settled": _copy_to_cpu(self.settled.state_dict())}

    def load_weights(self, weights: State) -> None:
        """Load the averaged weights into both networks, so that neither is left untrained."""
        self.flush_updates()
        for network in (self.network, self.settled):
            network.load_state_dict(weights["settled"])

    def state(self) -> State:
        optimizer_states = {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()}
        return self.weights() | {
            "network": _copy_to_cpu(self.network.state_dict()),
            "optimisers": _copy_to_cpu(optimizer_states),
            "updates": dict(self.update_counts),
            "totals": dict(self.counters),
        }

    def load_state(self, state: State) -> None:
        self.load_weights(state)
        self.network.load_state_dict(state["network"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(_copy_to_cpu(state["optimisers"][name]))
        self.update_counts, self.counters = Counter(state["updates"]), Counter(state["totals"])
        self._member.reset_statuses(self.update_counts)


def to_log_probabilities(frame_losses: Sequence[Floats]) -> Floats:
    """Return the negative mean of every clip's frame losses."""
    return np.array([-losses.mean() for losses in frame_losses], np.float32)


def _configure_allocator() -> None:
    """Make glibc reuse the memory of freed tensors. By default it unmaps it, and every update faults it back in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * MMAP_THRESHOLD_BYTES)


def get_padded_length(frame_count: int) -> int:
    return frame_count + -frame_count % PADDING_MULTIPLE


def _group_by_padded_length(inputs: Sequence[Floats], batch_frames: int) -> Iterator[list[int]]:
    """Yield batches of indices into `inputs` that have the same padded length."""
    lengths = np.array([get_padded_length(len(frames)) for frames in inputs], int)
    for length in np.unique(lengths).tolist():
        indices = np.flatnonzero(lengths == length).tolist()
        batch_size = max(1, batch_frames // length)
        for start in range(0, len(indices), batch_size):
            yield indices[start : start + batch_size]


def _copy_to_cpu(state: Any) -> Any:
    """Return a deep copy of a nested state, with its tensors on the CPU."""
    if isinstance(state, Tensor):
        return state.detach().to("cpu", copy=True)
    if isinstance(state, dict):
        return {key: _copy_to_cpu(value) for key, value in state.items()}
    if isinstance(state, list):
        return [_copy_to_cpu(value) for value in state]
    return copy.deepcopy(state)
