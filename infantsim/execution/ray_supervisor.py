"""The subprocess that owns Ray. It exits, with all its descendants, as soon as its parent closes the channel.

Ray reads environment variables on import, modifies them and installs signal handlers. The subprocess isolates the
caller from all three.
"""

import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from infantsim.execution.cohort_layout import WorkerSlots
from infantsim.execution.ray_executor import OPT_OUT, ClusterRequest, RayExecutor, get_error_summary
from infantsim.execution.tasks import Task
from infantsim.io.subprocess_channel import ParentChannel, SubprocessChannel
from infantsim.settings import InputError

KILL_TIMEOUT_S = 5


class RaySupervisor:
    """The parent's handle on the subprocess."""

    def __init__(self, request: ClusterRequest) -> None:
        # Ray's socket paths must be short, and the default temporary directory of macOS is too long.
        parent = os.environ.get("RAY_TMPDIR", "/tmp" if os.name == "posix" else None)
        self._directory = Path(tempfile.mkdtemp(prefix="infantsim-", dir=parent)).absolute()
        error = InputError("Ray exited. Run the same command to resume, or add --workers 1 to avoid Ray.")
        self._channel = SubprocessChannel(serve_tasks, self._directory, exit_error=error, **OPT_OUT)
        self._channel.send_message(request)

    def query_slots(self) -> WorkerSlots:
        """Return the capacity of the existing cluster that the request names."""
        self._channel.send_message(None)
        [slots] = self._channel.iter_response()
        return WorkerSlots(*slots)

    def run_tasks(self, tasks: Sequence[Task], on_progress: Callable[[int], object]) -> None:
        self._channel.send_message(tasks)
        for message in self._channel.iter_response():
            if isinstance(message, str):
                logging.getLogger("infantsim").warning(message)
            else:
                on_progress(message)

    def close(self) -> None:
        self._channel.close()
        _kill_process_group(self._channel.process.pid, self._directory)  # in case the subprocess was killed


def _kill_process_group(supervisor_pid: int, ray_directory: Path) -> None:
    """Remove Ray's files and kill the supervisor's process group. On Windows, Ray exits with the supervisor."""
    shutil.rmtree(ray_directory, ignore_errors=True)
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(supervisor_pid, signal.SIGKILL)


def serve_tasks() -> None:
    """Run the subprocess, which answers tasks with progress increments and warnings, and None with the capacity."""
    ray_directory = Path(sys.argv[1])
    channel = ParentChannel(lambda: _shut_down(ray_directory))
    try:
        executor = RayExecutor(channel.receive_message(), ray_directory)
        while True:
            tasks = channel.receive_message()
            for message in [executor.slots] if tasks is None else executor.run_tasks(tasks):
                channel.send_message(message)
            channel.send_message(None)
    except Exception as error:
        is_expected = isinstance(error, InputError) or getattr(error, "errno", None)
        fallback = InputError(f"Ray failed: {type(error).__name__}: {get_error_summary(error)}")
        channel.send_message(error if is_expected else fallback)
    threading.Event().wait()  # until _shut_down exits the process


def _shut_down(ray_directory: Path) -> NoReturn:
    """Kill all descendants and exit. No output is corrupted, since all writes are atomic."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Ray would log every killed process
    # Ray terminates this process when its node dies, so the files are removed while the node is only suspended.
    descendants: list[psutil.Process] = []
    while new := [child for child in psutil.Process().children(recursive=True) if child not in descendants]:
        descendants += new
        for process in new:
            with suppress(psutil.Error):
                process.suspend()
    shutil.rmtree(ray_directory, ignore_errors=True)
    for process in reversed(descendants):
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + KILL_TIMEOUT_S
    for process in descendants:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
            process.wait(0)
    _kill_process_group(os.getpid(), ray_directory)  # Ray may have started more processes in the meantime
    os._exit(0)
