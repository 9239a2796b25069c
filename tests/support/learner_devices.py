"""Trains learners in blocks and cohorts, on real devices and on fake tensors."""

import warnings
from collections import Counter
from contextlib import contextmanager

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from infantsim.learners.updates.runner import StackedRunner
from support import toy_words as toy

HOST_KEYS = ("attended", "oracle", "transcript")


def make_blocks(steps, block_steps, device=None):
    """Stack `steps` into blocks, with tensors on `device` if it is given."""
    blocks = []
    for start in range(0, len(steps), block_steps):
        block = {
            key: np.stack([step[key] for step in steps[start : start + block_steps]]) for key in steps[0]
        }
        device_keys = block.keys() - HOST_KEYS if device else ()
        blocks.append(block | {key: torch.from_numpy(block[key]).to(device) for key in device_keys})
    return blocks


def present_day(learners, cohort, days, device=None):
    """Present one list of steps to each learner as the trainer does, without the final `complete_updates`."""
    block_lists = [make_blocks(steps, 3, device) for steps in days]
    for round_index in range(max(map(len, block_lists))):
        for learner, blocks in zip(learners, block_lists, strict=True):
            if round_index < len(blocks):
                learner.hear_block(blocks[round_index])
        cohort.start_updates()
    for learner in learners:
        learner.sleep()


@contextmanager
def forbid_vmap_fallback():
    """Raise if `vmap` loops over the members because an operator has no batching rule."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*batching rule.*")
        yield


class DispatchCounter(TorchDispatchMode):
    """Counts operator calls by name."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator.__name__] += 1
        return operator(*args, **kwargs or {})


class HostTensorGuard(TorchDispatchMode):
    """Rejects CPU tensors, because a CUDA graph would record a copy from memory that is later freed."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        for value in tree_leaves((args, kwargs)):
            if isinstance(value, torch.Tensor) and value.device.type == "cpu" and value.ndim:
                raise AssertionError(f"{operator} received a CPU tensor of shape {tuple(value.shape)}")
        if operator is torch.ops.aten.lift_fresh.default and args[0].ndim:
            raise AssertionError("an update created a tensor from host data")
        return operator(*args, **kwargs or {})


def train_on_fake_device(learner_type, member_count, monkeypatch, *, namings=5, **settings):
    """Train a cohort for a day on tensors without data, on which a read-back raises. Return the learners."""
    run_requests, pictures = StackedRunner.run_requests, settings.get("pictures", False)

    def run_guarded_requests(runner, owner, function, requests):
        run_requests(runner, owner, lambda *inputs: _call_guarded(function, inputs), requests)

    monkeypatch.setattr(StackedRunner, "run_requests", run_guarded_requests)
    learners = [
        toy.make_learner(learner_type, seed, device="meta", **settings) for seed in range(member_count)
    ]
    days = [
        toy.make_day(seed, namings=namings * (seed + 1), pictures=pictures) for seed in range(member_count)
    ]
    cohort = learner_type.make_cohort(learners)
    with FakeTensorMode(allow_non_fake_inputs=True), forbid_vmap_fallback():
        present_day(learners, cohort, days, "meta")
        for learner in learners:
            learner.flush_updates()
    return learners


def _call_guarded(function, inputs):
    with HostTensorGuard():
        function(*inputs)
