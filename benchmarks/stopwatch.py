"""The worker process. It uses only the standard library, because a baseline may run in another interpreter."""

import json
import os
import pkgutil
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass
class Stopwatch:
    """Accumulates the time spent inside `with watch:` blocks, and holds the workload's results."""

    cpu_s: float = 0.0
    """Of all threads and, except on Windows, of terminated child processes."""
    wall_s: float = 0.0
    amount: float = 1.0
    """The work done, in the benchmark's unit."""
    count: float = 0.0
    """A cost that is counted instead of timed."""
    score: float | None = None
    """A value on which a workload and its baseline must agree."""
    note: str = ""
    details: str = ""
    """Text to print after the table."""

    def __enter__(self) -> None:
        self._add_clocks(-1)

    def __exit__(self, *exc_info: object) -> None:
        self._add_clocks(1)

    def _add_clocks(self, sign: int) -> None:
        times = os.times()
        self.cpu_s += sign * (time.process_time() + times.children_user + times.children_system)
        self.wall_s += sign * time.perf_counter()


if __name__ == "__main__":
    result_path = Path(sys.argv[1])
    for request in sys.stdin:
        function, kwargs = json.loads(request)
        watch = Stopwatch()
        pkgutil.resolve_name(f"benchmarks.workloads.{function}")(watch, **kwargs)
        result_path.with_suffix(".partial").write_text(json.dumps(asdict(watch)), encoding="utf-8")
        result_path.with_suffix(".partial").replace(result_path)
