"""A Python process that calls functions for this one, and leaves nothing running behind it."""

import atexit
import gc
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, TextIO, TypeVar

import cloudpickle

from mithridate.core.errors import InputError

T = TypeVar("T")

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop());"
    "from mithridate.core.child import serve; serve()"
)
# It leads the child's process group, and ends the group when its input closes. So that happens
# even if this process is killed while the child's C code holds the GIL.
GUARD = ["/bin/sh", "-c", "read line; kill -KILL 0"]
_SECONDS_FOR_THREADS, _SECONDS_TO_EXIT = 1, 10


class ChildDiedError(Exception):
    """The child ended during a call. The message says how, as in "of SIGSEGV"."""


def describe_exit(status: int) -> str:
    """Say how a process died, as in "of SIGSEGV"."""
    names = {-number: f"of {number.name}" for number in signal.Signals}
    return names.get(status, f"with exit status {status}")


class Child:
    """A child process that runs one call at a time. Ending it also ends all that it started."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        pipe, self._guard = subprocess.PIPE, None
        if os.name == "posix":
            self._guard = subprocess.Popen(GUARD, stdin=pipe, process_group=0)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, json.dumps(list(map(str, sys.path)))],
            stdin=pipe,
            stdout=pipe,
            env=environment,
            process_group=self._guard.pid if self._guard else None,
        )
        self.pid, self._caller = self._process.pid, ThreadPoolExecutor(1)
        self._watcher = threading.Thread(target=self._end_process_group, daemon=True)
        self._watcher.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        """Have the child call a function. The future raises `ChildDiedError` if it dies."""
        return self._caller.submit(self._exchange, cloudpickle.dumps((function, arguments)))

    def _exchange(self, request: bytes) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            value, error = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise ChildDiedError(describe_exit(self._process.wait())) from None
        if error:
            raise error
        return value

    def _end_process_group(self) -> None:
        self._process.wait()
        if self._guard:
            self._guard.communicate(b"\n")

    def close(self) -> None:
        """Let an idle child exit by itself, which flushes the files of users' code."""
        self.submit(sys.exit)
        self._watcher.join(_SECONDS_TO_EXIT)
        self.kill()

    def kill(self) -> None:
        """End the child and its process group at once."""
        self._process.kill()
        self._watcher.join()
        self._caller.shutdown()
        with suppress(BrokenPipeError), self._process:
            pass  # This closes its pipes.


def serve() -> None:
    """Answer the parent's calls, which come over standard input and output, until it stops."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout, sys.stderr = open_outlet(1), open_outlet(2)
    if os.name == "posix":
        # A fork that left the group would keep the line open, and hide this process's death.
        os.register_at_fork(after_in_child=answers.close)
    # Importing and tracing make many objects and little garbage.
    gc.set_threshold(100_000)
    with suppress(EOFError, SystemExit):
        while True:
            answer = _answer(pickle.load(requests))
            sys.stdout.flush()
            sys.stderr.flush()
            cloudpickle.dump(answer, answers)
            answers.flush()
            # A job's cycles hold its copy of the data, and that threshold would let them pile up.
            gc.collect(1)
    # Python first shuts down pools such as loky's, and then waits for any thread of users' code.
    last_resort = threading.Timer(_SECONDS_FOR_THREADS, _exit_despite_threads)
    last_resort.daemon = True
    last_resort.start()
    atexit.register(last_resort.cancel)


def _exit_despite_threads() -> None:
    atexit._run_exitfuncs()
    os._exit(0)


def _answer(request: bytes) -> tuple[Any, Exception | None]:
    try:
        function, arguments = pickle.loads(request)
        return function(*arguments), None
    except InputError as error:
        return None, InputError(str(error))
    except Exception:
        return None, RuntimeError(f"in a child process:\n{traceback.format_exc()}")


class _Outlet(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())
            return len(content)


def open_outlet(descriptor: int) -> TextIO:
    """Open a text stream that drops what is written once nobody reads it any more."""
    raw = io.BufferedWriter(_Outlet(descriptor, "w", closefd=False))
    encoding = sys.stdout.encoding
    return io.TextIOWrapper(raw, encoding, errors="backslashreplace", line_buffering=True)
