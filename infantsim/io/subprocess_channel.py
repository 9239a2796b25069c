"""A subprocess that exchanges pickled messages over its standard input and output, and needs no main guard.

The subprocess answers a request with a stream of messages that ends with None or with an exception.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

SINGLE_THREAD_VARIABLES = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def make_portable_error(error: BaseException) -> Exception:
    """Return `error` if any process can unpickle it, and otherwise a `RuntimeError` with its type and message."""
    is_importable = type(error).__module__.startswith(("builtins", "infantsim."))
    if isinstance(error, OSError) or (is_importable and isinstance(error, Exception)):
        with suppress(Exception):
            copy: Exception = pickle.loads(pickle.dumps(error))
            return copy
    return RuntimeError(f"{type(error).__name__}: {error}")


class SubprocessChannel:
    """The parent's end. It starts a process that calls `main`, and raises `exit_error` if that process dies."""

    def __init__(
        self, main: Callable[[], None], *arguments: Path, exit_error: Exception, **variables: str
    ) -> None:
        # sys.path[0] is the script's directory. It goes last, so that its files cannot shadow a library.
        python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in [*sys.path[1:], *sys.path[:1]])
        program = f"from {main.__module__} import {main.__name__} as main; main()"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables, **SINGLE_THREAD_VARIABLES, "PYTHONPATH": python_path},
            # Ctrl-C must not reach the subprocess, which has to survive it to clean up.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self.process.stdin is not None and self.process.stdout is not None
        self._writer, self._reader, self._exit_error = self.process.stdin, self.process.stdout, exit_error

    def send_message(self, message: object) -> None:
        with suppress(BrokenPipeError):  # iter_response reports that the process has died
            pickle.dump(message, self._writer)
            self._writer.flush()

    def iter_response(self) -> Iterator[Any]:
        """Yield the messages of the next response, and raise its exception if it ends with one."""
        while True:
            try:
                message = pickle.load(self._reader)
            except (EOFError, pickle.UnpicklingError):
                raise self._exit_error from None
            if isinstance(message, Exception):
                raise message
            if message is None:
                return
            yield message

    def close(self) -> None:
        """Close both pipes, which makes the subprocess exit, and wait for it."""
        with suppress(BrokenPipeError):
            self._writer.close()
        self._reader.close()
        self.process.wait()


class ParentChannel:
    """The subprocess's end. Its threads keep the process alive until a pipe closes, and then call `on_close`."""

    def __init__(self, on_close: Callable[[], NoReturn], max_pending_messages: int = 1) -> None:
        reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # printed text must not enter the pickle stream
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.Queue[bytes] = queue.Queue(max_pending_messages)
        close_lock = threading.Lock()

        def repeat_until_closed(transfer: Callable[[], object]) -> None:
            try:
                with suppress(EOFError, OSError, pickle.UnpicklingError):
                    while True:
                        transfer()
            finally:
                with close_lock:
                    on_close()

        def write_message() -> None:
            writer.write(self._outbox.get())
            writer.flush()

        for transfer in (lambda: self._inbox.put(pickle.load(reader)), write_message):
            threading.Thread(target=repeat_until_closed, args=[transfer]).start()

    def receive_message(self) -> Any:
        return self._inbox.get()

    def send_message(self, message: object) -> None:
        self._outbox.put(pickle.dumps(message))
