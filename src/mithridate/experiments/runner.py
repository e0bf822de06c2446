"""Run the jobs that the store lacks, each once its needs are met."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

import cloudpickle

from mithridate.experiments.executors import Workers, WorkersLostError
from mithridate.experiments.jobs import Arrays, Job, code_version
from mithridate.experiments.progress import JobProgress
from mithridate.experiments.store import JobStore
from mithridate.experiments.worker import execute

# How soon workers that join a cluster are given work.
SECONDS_BETWEEN_LOOKS = 1.0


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
    lacking = [job for job in jobs if job.key not in store]
    queue = _Queue(lacking, store, workers)
    with JobProgress(lacking, quiet) as progress:
        if len(lacking) < len(jobs):
            progress.say(f"{len(jobs) - len(lacking)} of {len(jobs)} jobs are already done")
        try:
            queue.drain(progress)
        except WorkersLostError as error:
            advice = "Finished jobs are kept: run the same command again to go on."
            queue.failures.append(Failure("every unfinished job", f"{error}. {advice}"))
        else:
            if queue.waiting:
                progress.say(f"Jobs not run because they need a failed one: {len(queue.waiting)}")
    return sorted(queue.failures)


def submit(
    workers: Workers, domain: str, function: Callable[..., Arrays], arguments: tuple[Any, ...]
) -> Future[Arrays | str]:
    """The future holds the call's output, or the text of its failure."""
    version = code_version(domain) if workers.remote else None
    call = cloudpickle.dumps((function, arguments))
    return workers.executor.submit(execute, call, domain, version)


class _Queue:
    def __init__(self, jobs: Sequence[Job], store: JobStore, workers: Workers) -> None:
        self.waiting = {job.key: job for job in jobs}
        self.failures: list[Failure] = []
        self._unfinished = set(self.waiting)
        self._running: dict[Future[Arrays | str], Job] = {}
        self._store = store
        self._workers = workers

    def drain(self, progress: JobProgress) -> None:
        had_workers = True
        while self._running or self._next_ready():
            slots = self._workers.slots()
            if had_workers and not slots:
                progress.say("The cluster has no workers; waiting for one to join")
            had_workers = slots > 0
            while len(self._running) < slots and (job := self._next_ready()):
                self._submit(job)
            if not self._running:
                time.sleep(SECONDS_BETWEEN_LOOKS)
            for future in wait(self._running, SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED).done:
                self._collect(future, progress)

    def _next_ready(self) -> Job | None:
        for job in self.waiting.values():
            if self._unfinished.isdisjoint(need.key for need in job.needs):
                return job
        return None

    def _submit(self, job: Job) -> None:
        arguments = (*job.arguments, *(self._store[need.key] for need in job.needs))
        future = submit(self._workers, job.domain, job.function, arguments)
        self._running[future] = self.waiting.pop(job.key)

    def _collect(self, future: Future[Arrays | str], progress: JobProgress) -> None:
        job = self._running.pop(future)
        if future.cancelled():
            raise WorkersLostError("the cluster dropped its jobs or its connection")
        error = future.exception()
        output = f"its worker died: {error}" if error else future.result()
        if isinstance(output, str):
            self.failures.append(Failure(job.label, output))
            last_line = output.rpartition("\n")[2]
            progress.say(f"A job failed, and the rest go on ({job.label}): {last_line}")
        else:
            self._store.put(job.key, output)
            self._unfinished.remove(job.key)
        progress.finish(job)
