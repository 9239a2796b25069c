"""Muon, the learning-rate schedule and the choice of training precision."""

import numpy as np
import pytest
import torch

from infantsim.learners.precision import select_precision
from infantsim.learners.training.optimizers import MUON_SCHEDULE, Adam, LearningRateSchedule, Muon
from infantsim.learners.updates.update import LossState, apply_losses
from infantsim.seeds import generator

WARMUP = LearningRateSchedule(0.02, warmup_updates=100)


def compute_muon_direction(gradient):
    optimizer = Muon([torch.zeros_like(gradient)])
    return optimizer.compute_directions([gradient], optimizer.state)[0]


@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
def test_adam_continues_from_torch_state_with_equal_steps(weight_decay):
    generator = torch.Generator().manual_seed(0)
    expected = [torch.randn(shape, generator=generator).requires_grad_() for shape in [(4, 3), (5,)]]
    reference = torch.optim.AdamW(expected, 0.01, (0.9, 0.98), weight_decay=weight_decay)

    def compute_loss(parameters):
        return sum(parameter.sin().sum() for parameter in parameters)

    def step_reference():
        reference.zero_grad()
        compute_loss(expected).backward()
        reference.step()

    step_reference()
    actual = [parameter.detach().clone().requires_grad_() for parameter in expected]
    optimizer = Adam(actual, (0.9, 0.98), weight_decay)
    optimizer.load_state_dict(reference.state_dict())
    state = LossState(actual, list(map(torch.zeros_like, actual)), optimizer.state, torch.zeros(2))
    for _ in range(5):
        step_reference()
        apply_losses([optimizer], [state], [compute_loss(actual)], torch.tensor([[0.01, 1.0]]), False)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(state.averages, expected)


@pytest.mark.parametrize("shape", [(8, 30), (30, 8), (8, 3, 3, 3)])
def test_muon_preserves_singular_vectors_and_equalizes_values(shape):
    step = torch.from_numpy(generator("step").standard_normal(shape, np.float32))
    left, _, right = torch.linalg.svd(step.flatten(1), full_matrices=False)
    projected = left.T @ compute_muon_direction(step).flatten(1) @ right.T
    torch.testing.assert_close(projected, torch.diag(projected.diag()), atol=1e-4, rtol=0)
    assert projected.diag().numpy() == pytest.approx(1, abs=0.3)
    assert not compute_muon_direction(torch.zeros(shape)).any()


@pytest.mark.parametrize(
    ("schedule", "update_count", "batch_fraction", "expected"),
    [
        (LearningRateSchedule(0.02), 10**6, 1, 0.02),
        (LearningRateSchedule(0.02), 0, 0.25, 0.01),
        (LearningRateSchedule(0.02), 0, 4, 0.02),
        (MUON_SCHEDULE, 1500, 0.25, 0.005),
        (WARMUP, 24, 1, 0.005),
        (WARMUP, 399, 1, 0.02),
        (WARMUP._replace(decays_after_warmup=True), 24, 1, 0.005),
        (WARMUP._replace(decays_after_warmup=True), 399, 1, 0.01),
    ],
)
def test_schedule_applies_warmup_decay_and_batch_fraction(schedule, update_count, batch_fraction, expected):
    assert schedule.compute_rate(update_count, batch_fraction) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("features", "expected"), [({"avx512bf16": True}, True), ({"avx512bf16": False}, False), ({}, False)]
)
def test_native_bfloat16_follows_cpu_feature_flag(features, expected, monkeypatch):
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", lambda: features)
    assert (select_precision("cpu") == "bfloat16") is expected


@pytest.mark.parametrize("rank", [1, 2, 64])
def test_muon_direction_is_bounded_in_bfloat16(rank):
    rng = generator("low rank", rank)
    left, right = (torch.from_numpy(rng.standard_normal((size, rank), np.float32)) for size in (64, 192))
    with torch.autocast("cpu", torch.bfloat16):
        direction = compute_muon_direction(left @ right.T)
    assert 0.7 < torch.linalg.matrix_norm(direction.float(), 2) < 1.35
