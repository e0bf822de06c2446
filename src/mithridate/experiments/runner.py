"""Run a study's waves: the jobs that the store lacks, each once its needs are met."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from typing import NamedTuple

from mithridate.core.errors import WorkersLostError
from mithridate.core.masking import hidden
from mithridate.experiments.calls import Answer, Call, Failed
from mithridate.experiments.executors import Workers
from mithridate.experiments.jobs import Job, JobFailedError, Stage
from mithridate.experiments.progress import JobProgress
from mithridate.experiments.store import JobStore

# How soon workers that join a cluster are given work.
SECONDS_BETWEEN_LOOKS = 1.0
_UNFINISHED = "every unfinished job"  # what fails when the workers are lost


class Failure(NamedTuple):
    """`error` is for the terminal, with the traceback if there is one. `cause` is for storing."""

    job: str
    error: str
    cause: str

    @classmethod
    def of(cls, job: str, failed: Failed) -> "Failure":
        masked, shown = hidden().in_message, failed.traceback or failed.message or failed.cause
        return cls(hidden().in_specs(job), masked(shown), masked(failed.cause))

    @property
    def stored(self) -> dict[str, str]:
        return {"job": self.job, "error": self.cause}


def distinct(jobs: Sequence[Job]) -> list[Job]:
    """Jobs with one identity are one job."""
    first: dict[str, Job] = {}
    for job in jobs:
        first.setdefault(job.key, job)
    return list(first.values())


def run_waves(
    waves: Stage[None], store: JobStore, workers: Workers, quiet: bool, asked: dict[str, Job]
) -> list[Failure]:
    """Run a study to its end, and note in `asked` each job that it asks for. None runs twice."""
    failures: list[Failure] = []
    with suppress(StopIteration, JobFailedError):
        wave = next(waves)
        while True:
            new = distinct([job for job in wave if job.key not in asked])
            asked.update((job.key, job) for job in new)
            if new:
                failures += run_jobs(new, store, workers, quiet)
            if any(failure.job == _UNFINISHED for failure in failures):
                break
            is_done = not failures or all(job.key in store for job in wave)
            wave = next(waves) if is_done else waves.throw(JobFailedError())
    return sorted(failures)


def run_jobs(jobs: Sequence[Job], store: JobStore, workers: Workers, quiet: bool) -> list[Failure]:
    """A failure stops only the jobs that need the failed one."""
    jobs = [job for job in distinct(jobs) if job.key not in store.written]
    lacking = [job for job in jobs if job.key not in store]
    queue = _Queue(lacking, store, workers)
    with JobProgress(lacking, quiet) as progress:
        if len(lacking) < len(jobs):
            progress.say(f"{len(jobs) - len(lacking)} of {len(jobs)} jobs are already done")
        try:
            queue.drain(progress)
        except WorkersLostError as error:
            advice = "Finished jobs are kept: run the same command with --resume to go on."
            queue.failures.append(Failure.of(_UNFINISHED, Failed(f"{error}. {advice}")))
        else:
            if queue.waiting:
                progress.say(f"Jobs not run because they need a failed one: {queue.waiting}")
    return sorted(queue.failures)


class _Queue:
    def __init__(self, jobs: Sequence[Job], store: JobStore, workers: Workers) -> None:
        self.failures: list[Failure] = []
        self._waiting: dict[str, dict[str, Job]] = {}  # by the users' code that they run
        for job in jobs:
            self._waiting.setdefault(job.user_code, {})[job.key] = job
        self._unfinished = {job.key for job in jobs}
        self._running: dict[Future[Answer], Job] = {}
        self._store = store
        self._workers = workers

    @property
    def waiting(self) -> int:
        return sum(map(len, self._waiting.values()))

    def drain(self, progress: JobProgress) -> None:
        had_workers = True
        freed: list[str] = []
        while self._running or self._next_ready():
            slots = self._workers.slots()
            if had_workers and not slots:
                progress.say("The cluster has no workers; waiting for one to join")
            had_workers = slots > 0
            while len(self._running) < slots and (job := self._next_ready(freed)):
                self._submit(job, progress)
                del freed[:1]
            if not self._running:
                time.sleep(SECONDS_BETWEEN_LOOKS)
            done = wait(self._running, SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED).done
            freed = [self._collect(future, progress).user_code for future in done]
            progress.name_slow_jobs()

    def _next_ready(self, preferred: Sequence[str] = ()) -> Job | None:
        """A worker keeps to the users' code that it last ran, as other code needs a new one."""
        for user_code in (*preferred, *self._waiting):
            for job in self._waiting[user_code].values():
                if self._unfinished.isdisjoint(need.key for need in job.needs):
                    return job
        return None

    def _submit(self, job: Job, progress: JobProgress) -> None:
        call = Call.of(job, [self._store[need.key] for need in job.needs])
        self._running[self._workers.submit(call)] = self._waiting[job.user_code].pop(job.key)
        progress.start(job)

    def _collect(self, future: Future[Answer], progress: JobProgress) -> Job:
        job = self._running.pop(future)
        if isinstance(error := future.exception(), CancelledError):
            raise WorkersLostError("the cluster dropped its jobs or its connection")
        answer = Failed("it could not be run", repr(error)) if error else future.result()
        if isinstance(answer, Failed):
            self.failures.append(Failure.of(job.label, answer))
            message = hidden().in_message(answer.message or answer.cause)
            progress.say(f"A job failed, and the rest go on ({job.label}): {message}")
        else:
            self._store.put(job.key, answer)
            self._unfinished.remove(job.key)
        progress.finish(job)
        return job
