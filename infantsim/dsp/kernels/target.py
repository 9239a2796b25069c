"""The processor that kernels are compiled for: the host, unless numba's environment variables select another."""

import os
from contextlib import suppress

import llvmlite.binding


def _get_cpu_features(cpu_name: str) -> str:
    if (features := os.environ.get("NUMBA_CPU_FEATURES")) is not None:
        return features
    with suppress(RuntimeError):  # LLVM cannot list the features on every platform
        if cpu_name != "generic":
            return str(llvmlite.binding.get_host_cpu_features().flatten())
    return ""


CPU_NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvmlite.binding.get_host_cpu_name()
CPU_FEATURES = _get_cpu_features(CPU_NAME)
"""Comma-separated LLVM features, such as "+avx2,-avx512bw"."""


def has_cpu_feature(name: str) -> bool:
    return f"+{name}" in CPU_FEATURES.split(",")


VECTOR_BYTES = 64 if has_cpu_feature("avx512f") else 32 if has_cpu_feature("avx") else 16
