"""Worker processes on this machine. Each runs one job at a time, so a crash costs only that job."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil

from mithridate.core.child import Child, ChildDiedError
from mithridate.experiments.calls import Answer, Call, Failed, execute
from mithridate.experiments.jobs import WORKER_BYTES
from mithridate.experiments.machine import memory
from mithridate.experiments.worker import repair_compile_cache, worker_environment

KILLED = Failed("its worker was killed by SIGKILL, perhaps for lack of memory")
_SECONDS_BETWEEN_LOOKS = 0.5
_IDLE_SECONDS = 120  # This frees a cluster whose command was killed.
_MOST_SPARE = 2  # idle processes kept for other code, as a new one imports and compiles again


def new_process(setup: Mapping[str, str] | None = None) -> Child:
    child = Child(worker_environment(setup))
    child.submit(repair_compile_cache)
    return child


def _has_room() -> bool:
    return memory().free > 4 * WORKER_BYTES


class _Process:
    """It serves the jobs of one piece of users' code, since that may change the process."""

    def __init__(self, call: Call) -> None:
        self.user_code, self.setup = call.user_code, call.setup
        self.child = new_process(call.setup)
        self._first_size = 0

    def has_swollen(self) -> bool:
        """Compiled code is never freed."""
        with suppress(psutil.Error):
            size = psutil.Process(self.child.pid).memory_info().rss
            self._first_size = self._first_size or size
            return bool(size - self._first_size > (4 if _has_room() else 1) * WORKER_BYTES)
        return True

    def end(self) -> None:
        if self.user_code:
            self.child.close()
        else:
            self.child.kill()


class Processes:
    """`run` may be called from several threads."""

    def __init__(self) -> None:
        self._idle: dict[_Process, threading.Timer] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def run(
        self, call: Call, timeout: float | None, is_wanted: Callable[[], bool] = lambda: True
    ) -> Answer:
        process, start = self._take(call), time.monotonic()
        future = process.child.submit(execute, call)
        while not wait([future], _SECONDS_BETWEEN_LOOKS).done:
            if timeout is not None and time.monotonic() - start > timeout:
                process.child.kill()
                return Failed(f"it ran past --job-timeout {timeout:g}")
            if self._is_closed or not is_wanted():
                process.child.kill()
                return Failed("it was stopped")
        if error := future.exception():
            process.child.kill()
            if not isinstance(error, ChildDiedError):
                return Failed("it could not be run", traceback=str(error))
            return KILLED if str(error) == "of SIGKILL" else Failed(f"its worker died {error}")
        with self._lock:
            if is_kept := not (self._is_closed or process.has_swollen()):
                self._idle[process] = timer = threading.Timer(
                    _IDLE_SECONDS, self._expire, [process]
                )
                timer.daemon = True
                timer.start()
        if not is_kept:
            process.end()
        return future.result()

    def _take(self, call: Call) -> _Process:
        with self._lock:
            # One that has run nobody's code yet can serve anybody's.
            for user_code in (call.user_code, ""):
                for process in self._idle:
                    if (process.user_code, process.setup) == (user_code, call.setup):
                        self._idle.pop(process).cancel()
                        process.user_code = call.user_code
                        return process
            most = _MOST_SPARE if _has_room() else 0
            surplus = list(self._idle)[:1] if len(self._idle) > most else []
        for process in surplus:
            self._expire(process)
        return _Process(call)

    def _expire(self, process: _Process) -> None:
        with self._lock:
            timer = self._idle.pop(process, None)
        if timer:
            timer.cancel()
            process.end()

    def close(self) -> None:
        """Idle processes end now, and busy ones at their next look."""
        with self._lock:
            idle, self._is_closed = list(self._idle), True
        with ThreadPoolExecutor() as threads:
            list(threads.map(self._expire, idle))
