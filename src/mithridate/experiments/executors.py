"""Where jobs run, and how many at once."""

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import loky
import psutil

from mithridate.core.errors import InputError
from mithridate.experiments.calls import Answer, Call
from mithridate.experiments.jobs import WORKER_BYTES
from mithridate.experiments.processes import Processes

_MOST_IN_FLIGHT = 2_048
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Workers(NamedTuple):
    """`slots()` is how many jobs may be in flight now. A cluster can grow, shrink or be empty."""

    submit: Callable[[Call], Future[Answer]]
    slots: Callable[[], int]


@contextmanager
def open_workers(
    count: int | None,
    cluster: str | None = None,
    timeout: float | None = None,
    job_bytes: float = WORKER_BYTES,
) -> Iterator[Workers]:
    """A thread waits on each job in flight. `job_bytes` is the memory of the largest job."""
    if count is not None and count < 1:
        raise InputError(f"workers must be at least 1, not {count}")
    if timeout is not None and not timeout > 0:
        raise InputError(f"job-timeout must be a number of seconds above 0, not {timeout}")
    with ExitStack() as stack:
        threads: ThreadPoolExecutor = stack.enter_context(ThreadPoolExecutor(_MOST_IN_FLIGHT))
        if cluster is None:
            size = local_workers(count, job_bytes)
            yield Workers(stack.enter_context(_locally(threads, timeout)), lambda: size)
            return
        if find_spec("distributed") is None:
            raise InputError("--cluster needs Dask: install the extra 'cluster'")
        from mithridate.experiments.cluster import open_cluster

        remote = stack.enter_context(open_cluster(cluster, timeout))
        # Twice the threads keeps every worker busy while results travel.
        most = min(count or _MOST_IN_FLIGHT, _MOST_IN_FLIGHT)
        yield Workers(
            lambda call: threads.submit(remote.run, call), lambda: min(2 * remote.threads(), most)
        )


@contextmanager
def _locally(
    threads: ThreadPoolExecutor, timeout: float | None
) -> Iterator[Callable[[Call], Future[Answer]]]:
    processes, over = Processes(), threading.Event()
    try:
        yield lambda call: threads.submit(processes.run, call, timeout, lambda: not over.is_set())
    finally:
        over.set()
        # While the threads still live, since Linux ends a worker with the thread that started it.
        processes.close()


def local_workers(count: int | None, job_bytes: float) -> int:
    """As many as were asked for; else one for each core, as far as the free memory goes."""
    total, free = memory()
    if job_bytes > total:
        raise InputError(
            f"one job needs about {job_bytes / 1e9:.1f} GB, and this machine has "
            f"{total / 1e9:.1f} GB; use fewer arms, features or rounds, or a --cluster"
        )
    return count or max(min(loky.cpu_count(), math.floor(free / job_bytes)), 1)


def memory() -> tuple[float, float]:
    """All the bytes that this process may use, and those that are free now."""
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.is_file()]
    system = psutil.virtual_memory()
    total = min([system.total, *(int(text) for text in texts if text.isdigit())])
    return total, min(system.available, total - WORKER_BYTES)
