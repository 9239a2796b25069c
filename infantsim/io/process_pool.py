"""A pool of subprocesses in which the caller selects the process of each call, so that its caches are reused."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from infantsim.io.subprocess_channel import ParentChannel, SubprocessChannel, make_portable_error

T = TypeVar("T")


class ProcessPool:
    """Starts each process on first use. A process runs its calls in order, and exits with its parent."""

    def __init__(self, process_count: int) -> None:
        self.process_count = process_count
        self._workers: dict[int, tuple[SubprocessChannel, ThreadPoolExecutor]] = {}

    def submit_call(self, index: int, function: Callable[..., T], *arguments: object) -> Future[T]:
        """Call an importable `function` in process `index`, modulo `process_count`."""
        if (index := index % self.process_count) not in self._workers:
            exit_error = MemoryError("A helper process died, possibly out of memory.")
            self._workers[index] = (
                SubprocessChannel(serve_calls, exit_error=exit_error),
                ThreadPoolExecutor(1),
            )
        channel, thread = self._workers[index]
        return thread.submit(_call_remotely, channel, function, arguments)

    def close(self) -> None:
        """Kill the processes, and cancel the unfinished calls."""
        for channel, thread in self._workers.values():
            thread.shutdown(wait=False, cancel_futures=True)
            channel.process.kill()
        while self._workers:
            _, (channel, thread) = self._workers.popitem()
            thread.shutdown()
            channel.close()


def _call_remotely(channel: SubprocessChannel, function: Callable[..., Any], arguments: object) -> Any:
    channel.send_message((function, arguments))
    [(result,)] = channel.iter_response()
    return result


def serve_calls() -> None:
    """Run a subprocess of the pool."""
    channel = ParentChannel(lambda: os._exit(0))
    while True:
        function, arguments = channel.receive_message()
        try:
            channel.send_message((function(*arguments),))
            channel.send_message(None)
        except BaseException as error:
            channel.send_message(make_portable_error(error))
