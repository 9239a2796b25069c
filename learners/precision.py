"""Selects the training precision that `precision = "auto"` stands for. Only a CUDA device imports torch."""

from contextlib import suppress
from typing import Literal


def select_precision(device: str) -> Literal["float32", "bfloat16"]:
    """Return bfloat16 if `device` computes it in hardware. Emulation is slower than float32."""
    is_native = False
    if device.startswith("cuda"):
        import torch

        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device == "cpu":
        from llvmlite.binding import get_host_cpu_features

        with suppress(RuntimeError):  # LLVM cannot read the CPU features on this platform
            is_native = bool(get_host_cpu_features().get("avx512bf16"))
    return "bfloat16" if is_native else "float32"
