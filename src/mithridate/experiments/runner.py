"""Run the jobs that the store lacks, each once its needs are met."""

import sys
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

import cloudpickle

from mithridate.experiments.executors import Workers
from mithridate.experiments.jobs import Arrays, Job, code_version
from mithridate.experiments.progress import JobProgress
from mithridate.experiments.store import JobStore
from mithridate.experiments.worker import execute


class Failure(NamedTuple):
    job: str
    error: str


def distinct(jobs: Sequence[Job]) -> list[Job]:
    """Jobs with one identity are one job."""
    first: dict[str, Job] = {}
    for job in jobs:
        first.setdefault(job.key, job)
    return list(first.values())


def run_jobs(jobs: Sequence[Job], store: JobStore, workers: Workers, quiet: bool) -> list[Failure]:
    """A failure stops only the jobs that need the failed one."""
    jobs = distinct(jobs)
    waiting = {job.key: job for job in jobs if job.key not in store}
    if len(waiting) < len(jobs) and not quiet:
        print(f"{len(jobs) - len(waiting)} of {len(jobs)} jobs are already done", file=sys.stderr)
    unfinished = set(waiting)
    running: dict[Future[Arrays | str], Job] = {}
    failures = []
    with JobProgress(list(waiting.values()), quiet) as progress:
        while True:
            while len(running) < workers.slots and (job := _next_ready(waiting, unfinished)):
                running[_submit(waiting.pop(job.key), store, workers)] = job
            if not running:
                return sorted(failures)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                error = future.exception()
                output = f"its worker died: {error}" if error else future.result()
                if isinstance(output, str):
                    failures.append(Failure(job.label, output))
                else:
                    store.put(job.key, output)
                    unfinished.remove(job.key)
                progress.finish(job)


def _next_ready(waiting: dict[str, Job], unfinished: set[str]) -> Job | None:
    ready = (job for job in waiting.values() if unfinished.isdisjoint(n.key for n in job.needs))
    return next(ready, None)


def _submit(job: Job, store: JobStore, workers: Workers) -> Future[Arrays | str]:
    arguments = (*job.arguments, *(store[need.key] for need in job.needs))
    version = code_version(job.domain) if workers.remote else None
    call = cloudpickle.dumps((job.function, arguments))
    return workers.executor.submit(execute, call, job.domain, version)
