"""Runs workloads in subprocesses, by default with one thread, and samples their memory from outside."""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal, NamedTuple

import psutil

from .stopwatch import Stopwatch

REPOSITORY_ROOT = Path(__file__).parents[1]
POLL_INTERVAL_S = 0.02
POLLS_PER_CHILD_SCAN = 50
"""Listing child processes reads every process of the machine, so it runs less often."""
THREAD_VARIABLES = [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")]
ONE_THREAD = dict.fromkeys([*THREAD_VARIABLES, "POLARS_MAX_THREADS"], "1")
OWN_PYTHON = shlex.quote(sys.executable)
LOG_TAIL_LENGTH = 6000
SCORE_TOLERANCE = 1e-4


class WorkloadError(RuntimeError):
    """A workload failed, or its score differs from its baseline's."""


@dataclass(frozen=True)
class Workload:
    """A function of `benchmarks.workloads`, as "module:name", with its keyword arguments."""

    function: str
    kwargs: Mapping[str, object] = field(default_factory=dict)
    python: str = OWN_PYTHON
    """The interpreter's command, quoted as in a POSIX shell."""
    group: str = ""
    """Workloads of one group share a process, which saves imports. Any other gets a new process."""
    variables: Mapping[str, str] = field(default_factory=dict)
    all_cores: bool = False
    timeout_s: float = math.inf


@dataclass(frozen=True)
class Benchmark:
    """One row of the result table."""

    title: str
    input_size: str
    workload: Workload
    unit: str = ""
    """The unit of `Stopwatch.amount`. If it is set, the table shows a speed."""
    baseline: Workload | None = None
    target: str = ""
    setup: tuple[Workload, ...] = ()
    """Creates inputs and warms the cache. It runs in other processes, so its time and memory are excluded."""
    skip_reason: str = ""
    baseline_skip_reason: str = ""
    clock: Literal["cpu", "wall", "count"] = "cpu"
    """The cost to compare: CPU time, wall time or `Stopwatch.count`."""


class Measurement(NamedTuple):
    seconds: float
    amount: float
    peak_mb: float
    """Resident memory of the process and its children, including libraries."""
    note: str
    details: str = ""

    @property
    def speed(self) -> float:
        return self.amount / self.seconds


class BenchmarkRunner:
    """Runs every distinct workload once, with temporary files in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._results: dict[str, tuple[Stopwatch, float]] = {}
        self._group_workers: dict[str, _Worker] = {}

    def close(self) -> None:
        while self._group_workers:
            self._group_workers.popitem()[1].close()

    def run_benchmark(self, benchmark: Benchmark) -> list[Measurement]:
        """Return the measurements of the workload and of its baseline, omitting those that are skipped."""
        if benchmark.skip_reason:
            return []
        for workload in benchmark.setup:
            self._run_once(workload)
        results = [self._run_once(benchmark.workload)]
        if benchmark.baseline and not benchmark.baseline_skip_reason:
            results.append(self._run_once(benchmark.baseline))
        scores = [watch.score for watch, _ in results if watch.score is not None]
        if scores and not math.isclose(scores[0], scores[-1], abs_tol=SCORE_TOLERANCE):
            raise WorkloadError(f"score = {scores[0]} differs from the baseline's score = {scores[-1]}.")
        measurements = []
        for watch, peak_mb in results:
            seconds = {"cpu": watch.cpu_s, "wall": watch.wall_s, "count": watch.count}[benchmark.clock]
            measurements.append(Measurement(seconds, watch.amount, peak_mb, watch.note, watch.details))
        return measurements

    def _run_once(self, workload: Workload) -> tuple[Stopwatch, float]:
        key = repr(workload)
        if key not in self._results:
            worker = self._group_workers.pop(workload.group, None) or _Worker(workload, self.directory)
            self._results[key] = worker.run_workload(workload)
            if workload.group:
                self._group_workers[workload.group] = worker
            else:
                worker.close()
        return self._results[key]


class _Worker:
    def __init__(self, workload: Workload, parent_directory: Path) -> None:
        directory = Path(mkdtemp(dir=parent_directory))
        self.result_path, self.log_path = directory / "result.json", directory / "log.txt"
        if workload.python != OWN_PYTHON:  # in the checkout, it would import this version of infantsim
            shutil.copytree(REPOSITORY_ROOT / "benchmarks", directory / "benchmarks")
        inherited = {name: value for name, value in os.environ.items() if name not in ONE_THREAD}
        variables = {"ORT_DISABLE_TELEMETRY": "1", **workload.variables}
        with self.log_path.open("wb") as log_file:
            self.process = subprocess.Popen(
                [*shlex.split(workload.python), "-m", "benchmarks.stopwatch", self.result_path],
                cwd=REPOSITORY_ROOT if workload.python == OWN_PYTHON else directory,
                env=inherited | ({} if workload.all_cores else ONE_THREAD) | variables,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=subprocess.STDOUT,
            )

    def run_workload(self, workload: Workload) -> tuple[Stopwatch, float]:
        """Return the workload's stopwatch and its peak memory in MB."""
        assert self.process.stdin
        self.result_path.unlink(missing_ok=True)
        request = json.dumps([workload.function, workload.kwargs], default=str)
        self.process.stdin.write(request.encode() + b"\n")
        self.process.stdin.flush()
        peak_bytes, root = 0, psutil.Process(self.process.pid)
        processes, deadline = [root], time.monotonic() + workload.timeout_s
        for poll_index in count():
            with suppress(psutil.NoSuchProcess):
                if poll_index % POLLS_PER_CHILD_SCAN == 0:
                    processes = [root, *root.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
            if self.result_path.exists():
                break
            if time.monotonic() > deadline:
                for process in [*root.children(recursive=True), root]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                raise self._make_error(f"{workload.function} exceeded timeout_s={workload.timeout_s:g}")
            if (exit_code := self.process.poll()) is not None:
                raise self._make_error(f"{workload.function} exited with code {exit_code}")
            time.sleep(POLL_INTERVAL_S)
        return Stopwatch(**json.loads(self.result_path.read_bytes())), peak_bytes / 2**20

    def _make_error(self, message: str) -> WorkloadError:
        self.close()
        log_text = self.log_path.read_text(encoding="utf-8", errors="replace")
        return WorkloadError(f"{message}:\n{log_text[-LOG_TAIL_LENGTH:]}")

    def close(self) -> None:
        self.process.communicate()
