"""Where jobs run: local worker processes or a Dask cluster."""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from typing import Any, NamedTuple

import loky

from mithridate.core.errors import InputError
from mithridate.experiments.worker import attach_to_parent, worker_environment


class Workers(NamedTuple):
    """`slots()` is how many jobs may be in flight now. A cluster can grow, shrink or be empty."""

    executor: Executor
    slots: Callable[[], int]
    remote: bool


class WorkersLostError(Exception):
    """No further job can run."""


class LocalProcesses(Executor):
    """One pool of one process for each job in flight, so that a crash costs only its own job."""

    def __init__(self) -> None:
        self._latest: dict[loky.ProcessPoolExecutor, Future[Any]] = {}
        # Loky renews a worker that has grown by compiling. That bounds memory, and is no fault.
        warnings.filterwarnings("ignore", "A worker was restarted", module="loky")

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        pool = self._idle_pool()
        self._latest[pool] = pool.submit(function, *args, **kwargs)
        return self._latest[pool]

    def _idle_pool(self) -> loky.ProcessPoolExecutor:
        for pool, future in self._latest.items():
            if future.done() and not isinstance(future.exception(), BrokenExecutor):
                return pool
        return loky.ProcessPoolExecutor(
            1, initializer=attach_to_parent, initargs=(os.getpid(),), env=worker_environment()
        )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool, future in self._latest.items():
            # An idle worker exits by itself, which flushes the files of a user's learner.
            pool.shutdown(wait=wait, kill_workers=not future.done())


@contextmanager
def open_workers(count: int | None, cluster: str | None) -> Iterator[Workers]:
    if count is not None and count < 1:
        raise InputError(f"workers must be at least 1, not {count}")
    if cluster is not None:
        with _open_cluster(cluster, count) as workers:
            yield workers
        return
    size = count or loky.cpu_count()
    with LocalProcesses() as executor:
        yield Workers(executor, lambda: size, remote=False)


@contextmanager
def _open_cluster(address: str, most: int | None) -> Iterator[Workers]:
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError:
        raise InputError("--cluster needs Dask: install the extra 'cluster'") from None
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

    def slots() -> int:
        try:
            if client.status != "running":
                raise ConnectionError
            # Each job carries its data, so the scheduler holds only enough to keep workers busy.
            enough: int = 2 * sum(client.nthreads().values())
        except OSError:
            raise WorkersLostError(f"the Dask scheduler at {address} stopped answering") from None
        return min(enough, most or enough)

    with client:
        yield Workers(client.get_executor(pure=False), slots, remote=True)
