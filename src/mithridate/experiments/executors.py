"""Where jobs run, and how many at once."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import NamedTuple

from mithridate.core.errors import InputError
from mithridate.experiments.calls import Answer, Call
from mithridate.experiments.jobs import WORKER_BYTES
from mithridate.experiments.machine import local_workers
from mithridate.experiments.processes import Processes

_MOST_IN_FLIGHT = 2_048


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
    with ExitStack() as stack:
        threads: ThreadPoolExecutor = stack.enter_context(ThreadPoolExecutor(_MOST_IN_FLIGHT))
        if cluster is None:
            size, processes = local_workers(count, job_bytes), Processes()
            stack.callback(processes.close)
            yield Workers(lambda call: threads.submit(processes.run, call, timeout), lambda: size)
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
