"""The scoped global generators, including that of CUDA."""

import subprocess
import sys

import pytest
import torch

from infantsim.training.determinism import ScopedGlobalRng

FIRST_CUDA_USE = """
import torch
from infantsim.training.determinism import ScopedGlobalRng

torch.manual_seed(5)
assert not torch.cuda.is_initialized()
draws = []
for _ in range(2):
    with ScopedGlobalRng(1, device="cuda"):
        draws.append(torch.rand(4, device="cuda"))
assert torch.equal(*draws)
outer = torch.rand(4, device="cuda")
torch.manual_seed(5)
assert torch.equal(outer, torch.rand(4, device="cuda"))
"""


def test_cuda_generator_is_seeded_before_initialization_and_restored(monkeypatch):
    generator = torch.Generator().manual_seed(5)  # stands in for the generator of the device
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "manual_seed", generator.manual_seed)
    monkeypatch.setattr(torch.cuda, "get_rng_state", generator.get_state)
    monkeypatch.setattr(torch.cuda, "set_rng_state", generator.set_state)

    def draw_values(scope, count):
        with scope:
            return [torch.rand(1, generator=generator).item() for _ in range(count)]

    scope = ScopedGlobalRng(1, device="cuda")
    expected = draw_values(ScopedGlobalRng(1, device="cuda"), 4)
    assert draw_values(scope, 2) + draw_values(scope, 2) == expected
    assert draw_values(ScopedGlobalRng(2, device="cuda"), 4) != expected
    assert torch.equal(generator.get_state(), torch.Generator().manual_seed(5).get_state())


@pytest.mark.cuda
def test_first_cuda_draw_of_process_is_seeded():
    assert subprocess.run([sys.executable, "-c", FIRST_CUDA_USE], check=False).returncode == 0
