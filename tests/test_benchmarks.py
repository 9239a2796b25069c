"""The benchmark runner and its table. No test asserts a measured time."""

import inspect
import pkgutil
import shlex
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import psutil
import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]

with pytest.MonkeyPatch.context() as patch:  # the benchmarks package is not installed
    patch.syspath_prepend(REPOSITORY_ROOT)
    measure, options, suites, table = (
        import_module(f"benchmarks.{name}") for name in ("measure", "options", "suites", "table")
    )
Benchmark, Workload = measure.Benchmark, measure.Workload


def parse_row(line):
    return dict(zip(table.COLUMNS, (cell.strip() for cell in line.split("|")[1:-1]), strict=True))


def list_worker_pids():
    children = psutil.Process().children()
    live_children = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child.pid for child in live_children if "benchmarks.stopwatch" in child.cmdline()]


def test_cli_prints_measured_and_skipped_rows():
    command = [sys.executable, "-m", "benchmarks", "start", "gpu"]
    lines = subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True).splitlines()
    rows = [parse_row(line) for line in lines[4:]]
    for row in rows[:2]:
        assert row["Time (s)"].replace(".", "").isdecimal()
        assert float(row["Peak (MB)"]) > 5
        assert row["Note"] == "imports neither torch nor Ray"
    assert {(row["Time (s)"], row["Note"]) for row in rows[2:]} == {("not measured", "requires `--gpu`")}


def test_format_row_computes_speed_and_memory_ratios():
    benchmark = Benchmark("title", "input", Workload("a"), "s of audio", Workload("b"), "5")
    result, baseline = measure.Measurement(2, 600, 100, ""), measure.Measurement(8, 400, 400, "")
    row = parse_row(table.format_row(benchmark, [result, baseline]))
    assert (row["Speed"], row["Speed-up"], row["Memory ratio"]) == ("300 s of audio/s", "6.00", "0.25")
    row = parse_row(table.format_row(replace(benchmark, baseline_skip_reason="reason"), [result]))
    assert (row["Baseline (s)"], row["Speed-up"], row["Note"]) == ("not measured", "", "reason")


def test_runner_caches_results_and_rejects_mismatched_or_failed_baseline(tmp_path):
    directory = tmp_path / "task"
    within = Workload("abx:time_scoring", {"directory": directory, "speaker": "within"})
    across = Workload("abx:time_scoring", {"directory": directory, "speaker": "across"})
    setup = options.make_setup("abx:write_task", directory=directory, seed=1, item_count=300)
    benchmark = Benchmark("ABX", "", within, baseline=within, setup=setup)
    with closing(measure.BenchmarkRunner(tmp_path)) as runner:
        result, baseline = runner.run_benchmark(benchmark)
        assert result == baseline and result.note.startswith("error 0.")
        with pytest.raises(measure.WorkloadError, match="differs from the baseline's score"):
            runner.run_benchmark(replace(benchmark, baseline=across))
        with pytest.raises(measure.WorkloadError, match="No module named"):
            runner.run_benchmark(replace(benchmark, baseline=Workload("missing:function")))


def test_group_reuses_worker_and_restarts_it_after_failure(tmp_path):
    def run_command(*arguments):
        runner.run_benchmark(Benchmark("", "", options.make_command(*arguments, group="shared")))
        (pid,) = list_worker_pids()
        return pid

    with closing(measure.BenchmarkRunner(tmp_path)) as runner:
        first_pid = run_command("--help")
        assert run_command("run", "--help") == first_pid
        with pytest.raises(measure.WorkloadError, match="No such command"):
            run_command("unknown")
        assert run_command("list", "--help") != first_pid
    assert list_worker_pids() == []


def test_baseline_interpreter_imports_its_own_release(tmp_path):
    package_path = tmp_path / "release" / "infantsim"
    (package_path / "cli").mkdir(parents=True)
    (package_path / "__init__.py").write_text("raise ImportError('the earlier release')")
    python = shlex.join(["env", f"PYTHONPATH={package_path.parent}", sys.executable])
    workload = replace(options.make_command("--help"), python=python)
    with pytest.raises(measure.WorkloadError, match="ImportError: the earlier release"):
        measure.BenchmarkRunner(tmp_path).run_benchmark(Benchmark("", "", workload))


def test_workload_is_killed_after_timeout(tmp_path):
    workload = replace(options.make_command("--help"), timeout_s=0)
    with pytest.raises(measure.WorkloadError, match="exceeded timeout_s=0"):
        measure.BenchmarkRunner(tmp_path).run_benchmark(Benchmark("", "", workload))
    assert list_worker_pids() == []


@pytest.mark.parametrize("path", suites.SUITES)
def test_workload_arguments_match_function_signatures(path, tmp_path):
    benchmarks = list(suites.SUITES[path](options.Options(tmp_path, 1, 1, None, None, gpu=False)))
    assert benchmarks
    for benchmark in benchmarks:
        for workload in filter(None, (benchmark.workload, benchmark.baseline, *benchmark.setup)):
            function = pkgutil.resolve_name(f"benchmarks.workloads.{workload.function}")
            inspect.signature(function).bind(None, **workload.kwargs)
