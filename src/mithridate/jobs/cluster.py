"""Jobs on a Dask cluster. There too, each runs in a process that can be stopped and replaced."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from distributed import Client, KilledWorker, Worker, get_worker
from distributed.comm import get_address_host_port

from mithridate.core.errors import InputError, WorkersLostError
from mithridate.jobs.job import code_version
from mithridate.jobs.workers import KILLED, Answer, Call, Failed, Processes

_PIECE_BYTES = 32 * 2**20
_TRIES_IF_KILLED = 3
_SECONDS_TO_NOTICE = 1  # for the scheduler, that a worker has left
_PROCESSES: dict[str, Processes] = {}  # those of this Dask worker, by their command's folder


class _MissingFiles(NamedTuple):
    """A worker's answer when it has not yet been sent a job's large arrays."""

    worker: str
    files: list[Path]


class Cluster:
    """A Dask cluster, as one command uses it."""

    def __init__(self, client: Client, address: str, timeout: float | None) -> None:
        self._client, self._address, self._timeout = client, address, timeout
        self._folder = f"mithridate-{uuid4().hex}"
        self._sending = threading.Lock()

    def threads(self) -> int:
        """Count the threads of its workers, as of now."""
        try:
            if self._client.status != "running":
                raise ConnectionError
            return int(sum(self._client.nthreads().values()))
        except OSError:
            message = f"the Dask scheduler at {self._address} stopped answering"
            raise WorkersLostError(message) from None

    def run(self, call: Call) -> Answer:
        """Run a job. One that is killed from outside is tried again, perhaps on another machine."""
        for _ in range(_TRIES_IF_KILLED):
            answer = self._try(call)
            if answer != KILLED:
                break
        return answer

    def _try(self, call: Call) -> Answer:
        # Bound, or Dask would search the call for tasks of its own.
        task = partial(_run_on_worker, call, code_version(call.domain), self._folder, self._timeout)
        try:
            while isinstance(
                answer := self._client.submit(task, pure=False).result(), _MissingFiles
            ):
                try:
                    with self._sending:
                        for file in answer.files:
                            self._send(file, answer.worker)
                except OSError as error:
                    # If the worker has left, another takes the job.
                    if self._has_stayed(answer.worker):
                        return Failed("its data could not be given to a worker", str(error))
        except KilledWorker as error:
            cause = "every Dask worker that ran it died"
            return Failed(cause, f"{cause}, the last at {error.last_worker.address}")
        found: Answer = answer
        return found

    def _has_stayed(self, worker: str) -> bool:
        time.sleep(_SECONDS_TO_NOTICE)
        return worker in self._client.nthreads()

    def _send(self, file: Path, worker: str) -> None:
        run = partial(self._client.run, workers=[worker])
        if run(_holds, self._folder, file.name)[worker]:
            return
        with file.open("rb") as content:
            while piece := content.read(_PIECE_BYTES):
                run(_write, self._folder, file.name, content.tell() - len(piece), piece)
        run(_finish, self._folder, file.name)

    def clear_workers(self) -> None:
        """End this command's processes on every worker, and delete its files there."""
        with suppress(OSError):
            if self._client.status == "running":
                self._client.run(_clear, self._folder, on_error="ignore")


@contextmanager
def open_cluster(address: str, timeout: float | None) -> Iterator[Cluster]:
    """Connect to a Dask scheduler. `timeout` is the seconds that each job may take."""
    try:
        # A client that is given a malformed address hangs as Python exits.
        get_address_host_port(address)
    except ValueError:
        raise InputError(
            f"--cluster takes an address such as tcp://127.0.0.1:8786, not {address!r}"
        ) from None
    try:
        client = Client(address, timeout="10s", set_as_default=False)
    except OSError as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        cluster = Cluster(client, address, timeout)
        try:
            yield cluster
        finally:
            cluster.clear_workers()


def _run_on_worker(
    call: Call, version: str, folder: str, timeout: float | None
) -> Answer | _MissingFiles:
    if version != code_version(call.domain):
        return Failed("this worker has another version of Mithridate or of a numerical library")
    worker = get_worker()
    if lacking := [file for file in call.files if not _holds(folder, file.name, worker)]:
        return _MissingFiles(worker.address, lacking)
    files = tuple(Path(worker.local_directory, folder, file.name) for file in call.files)
    task = worker.state.tasks[worker.get_current_task()]
    processes = _PROCESSES.setdefault(folder, Processes())
    return processes.run(call._replace(files=files), timeout, lambda: task.state != "cancelled")


def _holds(folder: str, name: str, dask_worker: Worker) -> bool:
    return Path(dask_worker.local_directory, folder, name).exists()


def _write(folder: str, name: str, offset: int, piece: bytes, dask_worker: Worker) -> None:
    path = Path(dask_worker.local_directory, folder, f"{name}.partial")
    path.parent.mkdir(exist_ok=True)
    with path.open("ab" if offset else "wb") as file:
        file.write(piece)


def _finish(folder: str, name: str, dask_worker: Worker) -> None:
    path = Path(dask_worker.local_directory, folder, name)
    path.with_name(f"{name}.partial").replace(path)


def _clear(folder: str, dask_worker: Worker) -> None:
    if processes := _PROCESSES.pop(folder, None):
        processes.close()
    shutil.rmtree(Path(dask_worker.local_directory, folder), ignore_errors=True)
