"""Formats measurements as a Markdown table."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

import psutil

from .measure import Benchmark, Measurement

COLUMNS = (
    *("Path", "Input", "Time (s)", "Speed", "Peak (MB)"),
    *("Baseline (s)", "Baseline (MB)", "Speed-up", "Memory ratio", "Target", "Note"),
)


def format_header() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("infantsim", "numpy", "scipy", "torch"))
    machine = f"{platform.system()} on {platform.machine()}, {psutil.cpu_count()} cores"
    system = f"{machine}; Python {platform.python_version()}, {libraries}."
    return f"{system}\n\n{_join_cells(*COLUMNS)}\n|{'---|' * len(COLUMNS)}"


def format_row(benchmark: Benchmark, measurements: Sequence[Measurement]) -> str:
    """Format the result of `BenchmarkRunner.run_benchmark`."""
    if not measurements:
        return format_unmeasured_row(benchmark, benchmark.skip_reason)
    result, notes, baseline_cells = measurements[0], [measurements[0].note], [""] * 4
    unit = benchmark.unit if "/" in benchmark.unit else f"{benchmark.unit}/s"
    speed = f"{_format_number(result.speed)} {unit}" if benchmark.unit else ""
    bound = "<= " if benchmark.workload.group else ""  # a shared process may hold earlier workloads' memory
    if len(measurements) > 1:
        baseline = measurements[1]
        if baseline.note not in ("", result.note):
            notes.append(f"baseline {baseline.note}")
        baseline_cells = [
            _format_seconds(benchmark, baseline),
            f"{bound}{baseline.peak_mb:,.0f}",
            f"{result.speed / baseline.speed:.2f}",
            "" if bound else f"{result.peak_mb / baseline.peak_mb:.2f}",
        ]
    elif benchmark.baseline:
        baseline_cells[0] = "not measured"
        notes.append(benchmark.baseline_skip_reason)
    cells = [_format_seconds(benchmark, result), speed, f"{bound}{result.peak_mb:,.0f}", *baseline_cells]
    note = "; ".join(filter(None, notes))
    return _join_cells(benchmark.title, benchmark.input_size, *cells, benchmark.target, note)


def format_unmeasured_row(benchmark: Benchmark, reason: str) -> str:
    cells = ["not measured", *[""] * 6]
    return _join_cells(benchmark.title, benchmark.input_size, *cells, benchmark.target, reason)


def _format_seconds(benchmark: Benchmark, measurement: Measurement) -> str:
    return "" if benchmark.clock == "count" else _format_number(measurement.seconds)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _join_cells(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
