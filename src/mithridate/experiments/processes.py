"""Worker processes on this machine. Each runs one job at a time, so a crash costs only that job."""

import os
import re
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress

import loky
import psutil

from mithridate.experiments.calls import Answer, Call, execute
from mithridate.experiments.worker import start_worker, worker_environment

KILLED = "its worker was killed by SIGKILL, perhaps for lack of memory"
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_TO_EXIT = 10


def new_process(call: Call | None = None) -> loky.ProcessPoolExecutor:
    # Loky renews a worker that has grown by compiling. That bounds memory, and is no fault.
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    environment = worker_environment()
    setup = os.getpid(), call.setup if call else environment
    return loky.ProcessPoolExecutor(1, initializer=start_worker, initargs=setup, env=environment)


class _Process:
    """It serves the jobs of one piece of users' code, since that may change the process."""

    def __init__(self, call: Call) -> None:
        self.kind, self.pool = (call.user_code, call.setup), new_process(call)
        self.system: psutil.Process | None = None

    def ask_to_exit(self) -> None:
        """Exiting by itself flushes the files of a user's learner."""
        self.pool.shutdown(wait=False)

    def ensure_exit(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        with suppress(psutil.Error):
            while self.system and self.system.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return self.system.kill()
                time.sleep(0.01)
        return None


def _execute(call: Call) -> tuple[int, Answer]:
    return os.getpid(), execute(call)


class Processes:
    """`run` may be called from several threads. There are never more processes than those."""

    def __init__(self) -> None:
        self._idle: list[_Process] = []
        self._lock = threading.Lock()

    def run(self, call: Call, timeout: float | None, is_wanted: Callable[[], bool]) -> Answer:
        process, start = self._take(call), time.monotonic()
        future = process.pool.submit(_execute, call)
        while not wait([future], _SECONDS_BETWEEN_LOOKS).done:
            is_late = timeout is not None and time.monotonic() - start > timeout
            if is_late or not is_wanted():
                process.pool.shutdown(kill_workers=True)
                return f"it ran past --job-timeout {timeout:g}" if is_late else "it was stopped"
        if error := future.exception():
            process.pool.shutdown(kill_workers=True)
            return _cause_of_death(error)
        number, answer = future.result()
        with suppress(psutil.Error):
            process.system = psutil.Process(number)
        with self._lock:
            self._idle.append(process)
        return answer

    def _take(self, call: Call) -> _Process:
        with self._lock:
            self._idle.sort(key=lambda process: process.kind == (call.user_code, call.setup))
            process = self._idle.pop() if self._idle else None
        if process and process.kind == (call.user_code, call.setup):
            return process
        if process:
            process.ask_to_exit()
            process.ensure_exit()
        return _Process(call)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for process in idle:
            process.ask_to_exit()
        for process in idle:
            process.ensure_exit()


def _cause_of_death(error: BaseException) -> str:
    found = re.search(r"exit codes of the workers are \{(\w+)\((-?\d+)\)", str(error))
    if not found:
        return f"its worker died: {type(error).__name__}: {error}"
    if found[1] == "SIGKILL":
        return KILLED
    how = f"of {found[1]}" if int(found[2]) < 0 else f"with exit status {found[2]}"
    return f"its worker died {how}"
