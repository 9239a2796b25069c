"""Commands in subprocesses, on Ray: killed, interrupted, and on a cluster that loses a node."""

import ipaddress
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

import infantsim

pytestmark = pytest.mark.skipif(os.name != "posix", reason="These tests send POSIX signals")
TIMEOUT_S = 240


class MonitoredProcess:
    """A Python subprocess, with a record of its descendants and of the IP addresses that they use."""

    def __init__(self, *arguments, cwd, **variables):
        self.log_path = cwd / f"{time.monotonic_ns()}.log"
        with self.log_path.open("wb") as log_file:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=cwd,
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
            )
        self.process_tree = {psutil.Process(self.process.pid)}
        self.addresses = set()

    @property
    def output(self):
        return self.log_path.read_text("utf-8")

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(self.output)
            assert self.process.poll() is None or condition(), self.output
            with suppress(psutil.Error):
                self.process_tree.update(psutil.Process(self.process.pid).children(recursive=True))
            for connection in self._iter_connections():
                self.addresses.update(
                    address.ip for address in (connection.laddr, connection.raddr) if address
                )
            time.sleep(0.3)

    def _iter_connections(self):
        if sys.platform == "linux":  # every call reads the full system table, so one call is faster
            pids = {process.pid for process in self.list_running()}
            yield from (connection for connection in psutil.net_connections() if connection.pid in pids)
            return
        for process in self.process_tree:
            with suppress(psutil.Error):
                yield from process.net_connections()

    def wait_for_exit(self):
        self.wait_until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def list_running(self, timeout_s=0):
        """Return the processes of the tree that are still running after waiting up to `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        while (running := list(filter(is_running, self.process_tree))) and time.monotonic() < deadline:
            time.sleep(0.1)
        return running

    def assert_loopback_only(self):
        addresses = [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in self.addresses]
        assert addresses
        assert all(address.is_loopback for address in addresses), addresses

    def close(self):
        self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        for process in self.list_running():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()


def is_running(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def start_python(*arguments, cwd, **variables):
    return closing(MonitoredProcess(*arguments, cwd=cwd, **variables))


def start_run_command(workspace, *options, **variables):
    arguments = ["-P", "-m", "infantsim", "run", workspace.scenario_path, "--out", "out", *options]
    return start_python(*arguments, cwd=workspace.directory, **variables)


def unblock_simulations(workspace):
    for path in workspace.directory.glob("gate*"):
        path.unlink()


def block_simulations(workspace, day):
    """Block simulations on `day`, and return a predicate that is true once two have reached it."""
    unblock_simulations(workspace)
    (workspace.directory / f"gate{day}").touch()
    return lambda: [int(logged_day) for _, logged_day in workspace.read_events("day")].count(day) == 2


@pytest.fixture
def loopback_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def test_ray_run_resumes_after_sigkill_and_sigint_and_uses_only_loopback(workspace, loopback_server):
    options = ["--workers", "2", "--set", "infants=4"]
    # The run must use neither RAY_ADDRESS nor the user's Ray files.
    home_directory = workspace.directory / "home"
    home_directory.mkdir()
    variables = {"RAY_ADDRESS": f"127.0.0.1:{loopback_server.getsockname()[1]}", "HOME": str(home_directory)}
    (workspace.directory / "torch.py").write_text("raise ImportError('a user file shadows a library')")
    is_blocked = block_simulations(workspace, 20)
    with start_run_command(workspace, *options, **variables) as command:
        command.wait_until(is_blocked)
        with pytest.raises(infantsim.InputError, match="is locked by another run"):
            workspace.run_study("infants=4")
        [raylet] = [process for process in command.list_running() if process.name() == "raylet"]
        ray_directory = Path(raylet.environ()["HOME"])
        assert (ray_directory / "ray_bootstrap_config.yaml").read_text() == "{}"
        command.process.kill()
        assert not command.list_running(timeout_s=20)
        command.assert_loopback_only()
        assert not ray_directory.exists()
        assert not (home_directory / ".ray").exists()
    workspace.clear_events()

    is_blocked = block_simulations(workspace, 25)
    with start_run_command(workspace, *options, **variables) as command:
        command.wait_until(is_blocked)
        os.killpg(command.process.pid, signal.SIGINT)
        assert command.wait_for_exit() == 130
        assert not command.list_running()
        assert command.output.endswith("Interrupted. Run the same command to resume.\n")
        assert "Traceback" not in command.output
        assert " elapsed, " in command.output
    assert not select.select([loopback_server], [], [], 0)[0], "RAY_ADDRESS received a connection"
    unblock_simulations(workspace)
    results = workspace.run_study("infants=4")
    assert len(results.scores) == 12
    first_seed = str(results.infants["family_seed"][0])
    assert all(int(day) >= 15 for seed, day in workspace.read_events("day") if seed == first_seed)
    workspace.run_study("infants=4", out="reference")
    assert workspace.read_tables() == workspace.read_tables("reference")


HOME_SCENARIO = """
infants = 1
ages_months = [0.1]
probe.word_recognition.talkers = 2
environment = { objects = 3, sample = 0.005, naming_scale = 30, bank_hours = 0.5, rt60_s = 0 }
sweep.learner.id = ["listener", "learners.py:MyLearner"]
"""
UNGUARDED_SCRIPT = """
import os, sys
import infantsim

print("script started")
initial_environment = dict(os.environ)
results = infantsim.run("home.toml", "out", workers=2)
assert dict(os.environ) == initial_environment
assert not {"ray", "torch"} & sys.modules.keys()
assert results.scores.equals(infantsim.load_results("out")["scores"])
"""


def test_script_with_two_workers_matches_single_worker(workspace):
    directory = workspace.directory
    shutil.copy(Path(__file__).parents[2] / "examples" / "my_learner.py", directory / "learners.py")
    (directory / "home.toml").write_text(HOME_SCENARIO)
    (directory / "script.py").write_text(UNGUARDED_SCRIPT)
    with start_python("script.py", cwd=directory) as script:
        assert script.wait_for_exit() == 0, script.output
        assert not script.list_running()
        script.assert_loopback_only()
        assert script.output.count("script started") == 1
        assert ".cc:" not in script.output  # Ray's C++ log lines
    assert (directory / "out" / "report.html").stat().st_size > 1000
    results = infantsim.run(directory / "home.toml", directory / "reference", workers=1, progress=False)
    assert results.exposure["updates"][0] > 0
    assert results.scores.query("measure == 'accuracy'")["value"].nunique() == 2
    assert workspace.read_tables() == workspace.read_tables("reference")


AUTOMATIC_LEARNER_SOURCE = """
import os, toy

class AutomaticSettings(toy.ToyLearnerSettings):
    auto_resolvers = {"machine": lambda device: os.environ.get("TOY_MACHINE", "worker")}
    machine: str = "auto"

class Automatic(toy.CrashingLearner):
    settings_type = AutomaticSettings
"""
TWO_NODE_CLUSTER_SCRIPT = """
import contextlib, os, psutil, shutil, sys, tempfile
from pathlib import Path
from infantsim.execution.ray_executor import prepare_local_environment

ray_directory = Path(tempfile.mkdtemp(prefix="nodes-", dir="/tmp"))
environment = prepare_local_environment(os.environ, ray_directory) | {
    "RAY_USAGE_STATS_REPORT_URL": sys.argv[1],
    "RAY_health_check_period_ms": "500",
}
os.environ.clear()
os.environ.update(environment)
from ray.cluster_utils import Cluster

resources = {"num_cpus": 1, "num_gpus": 1, "memory": 2**31, "object_store_memory": 80 * 2**20}
cluster = Cluster(initialize_head=True, head_node_args=resources | {"include_dashboard": False})
second_node = cluster.add_node(**resources)
print("ready", cluster.address, ray_directory, flush=True)
if sys.stdin.readline():
    workers = psutil.Process(second_node.all_processes["raylet"][0].process.pid).children(recursive=True)
    cluster.remove_node(second_node, allow_graceful=False)
    for worker in workers:  # a worker can outlive its node long enough to finish a toy simulation
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    print("node removed", flush=True)
    sys.stdin.read()
cluster.shutdown()
shutil.rmtree(ray_directory, ignore_errors=True)
"""


@pytest.fixture(name="cluster")
def start_cluster(workspace, loopback_server):
    """A process with a two-node cluster. Its `start_run` starts a command that connects to it."""
    report_url = f"http://127.0.0.1:{loopback_server.getsockname()[1]}/"
    with start_python("-c", TWO_NODE_CLUSTER_SCRIPT, report_url, cwd=workspace.directory.parent) as process:
        process.wait_until(lambda: "ready" in process.output)
        address, ray_directory = process.output.partition("ready")[2].split()[:2]
        variables = {"HOME": ray_directory, "RAY_TMPDIR": ray_directory, "RAY_AUTH_MODE": "token"}
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        process.start_run = partial(start_run_command, workspace, "--ray-address", address, **variables)
        yield process
        process.process.stdin.close()
        process.wait_for_exit()
        process.assert_loopback_only()


@pytest.mark.slow
def test_cluster_schedules_gpu_cohorts_and_survives_node_loss(workspace, cluster):
    """The nodes' GPUs are logical, and this learner ignores its device."""
    output_directory = workspace.directory / "out"
    overrides = ["infants=4", "learner.id=toy_cohort.py:DeferredLearner"]
    gpu_overrides = [*overrides, "device=cuda", "resources={memory_gb=0.5, render_ahead=false}"]
    workspace.run_study(*overrides, "ages_months=[0.1]")
    workspace.clear_events()
    corrupt_path = output_directory / "lives" / "0001" / "state3.pt"
    corrupt_path.write_bytes(b"")
    is_blocked = block_simulations(workspace, 20)
    with cluster.start_run(*(f"--set={override}" for override in gpu_overrides)) as command:
        command.wait_until(is_blocked)
        cohorts = {tuple(event) for event in workspace.read_events("cohort")}
        assert [(size, gpu) for size, _, gpu in cohorts] == [("2", "0")] * 2
        cluster.process.stdin.write(b"remove node\n")
        cluster.process.stdin.flush()
        cluster.wait_until(lambda: "node removed" in cluster.output)
        unblock_simulations(workspace)
        assert command.wait_for_exit() == 0, command.output
        assert command.output.endswith(f"Report: {output_directory / 'report.html'}\n")
        assert command.output.count(f"{corrupt_path} is corrupt") == 1
    resets = [tuple(event) for event in workspace.read_events("day")]
    repeated_days = [int(day) for seed, day in set(resets) if resets.count((seed, day)) > 1]
    assert repeated_days
    assert min(repeated_days) >= 15
    workspace.run_study(*overrides, "ages_months=[0, 0.1, 0.5, 1]", out="reference")
    assert workspace.read_tables() == workspace.read_tables("reference")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc")
def test_cluster_rejects_node_local_output_directory(workspace, cluster):
    """The path resolves differently in every process, like a node-local disk."""
    with cluster.start_run("--out", "/proc/self/cwd/private") as command:
        assert command.wait_for_exit() == 2
        assert "cannot access /proc/self/cwd/private" in command.output
    assert not workspace.event_log_path.exists()


@pytest.mark.slow
def test_cluster_records_crash_with_values_resolved_by_worker(workspace, cluster):
    (workspace.directory / "automatic.py").write_text(AUTOMATIC_LEARNER_SOURCE)
    options = ["--set", "learner.id=automatic.py:Automatic", "--set", "infants=1"]
    with cluster.start_run(*options, TOY_MACHINE="caller") as command:
        assert command.wait_for_exit() == 1
        assert "1 of 1 simulations failed" in command.output
    [failure] = infantsim.load_results(workspace.directory / "out").failures.to_dict("records")
    assert failure["reason"].startswith("The worker died")
    assert failure["learner.machine"] == "worker"


RANDOM_KILL_SCRIPT = """
import os, random, signal, time
from pathlib import Path
import infantsim.analysis.results, infantsim.execution.runner, scipy.linalg
from infantsim import api
from infantsim.training import trainer

trainer.MIN_SAVE_INTERVAL_S, trainer.MAX_SAVE_TIME_FRACTION = 0, 1e9  # most kills then interrupt a write
api.write_report = lambda *arguments: None
rng, event_log_path = random.Random(1), Path(os.environ["TOY_EVENT_LOG"])
event_log_path.touch()
for _ in range(20):
    initial_size = event_log_path.stat().st_size
    if not (child_pid := os.fork()):
        api.run("toy.toml", "out", overrides={"infants": 12}, workers=1, progress=False)
        os._exit(0)
    target_size = initial_size + rng.randrange(1, 150)
    while event_log_path.stat().st_size < target_size:
        assert os.waitpid(child_pid, os.WNOHANG) == (0, 0)
        time.sleep(0.001)
    time.sleep(rng.random() / 500)
    os.kill(child_pid, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == -signal.SIGKILL
"""


def test_random_kills_lose_at_most_one_day_and_preserve_results(workspace):
    with start_python("-c", RANDOM_KILL_SCRIPT, cwd=workspace.directory) as script:
        assert script.wait_for_exit() == 0, script.output
    infants = infantsim.load_results(workspace.directory / "out").infants
    assert infants["days_lived"].any()
    assert "unfinished" in set(infants["status"])
    workspace.run_study("infants=12")
    assert len(workspace.read_events("day")) <= 12 * 30 + 20
    workspace.run_study("infants=12", out="reference")
    assert workspace.read_tables() == workspace.read_tables("reference")
