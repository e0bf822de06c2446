"""Run a study's waves: the jobs that the store lacks, with their progress on stderr."""

import io
import os
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from cachetools import LRUCache
from filelock import FileLock, Timeout
from numpy.lib import format as npy
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mithridate.core.errors import InputError, WorkersLostError, printable
from mithridate.core.files import write_atomically
from mithridate.core.masking import active_secrets
from mithridate.jobs.job import USER_PREFIX, Arrays, Job, JobFailedError, Stage
from mithridate.jobs.workers import Answer, Call, Failed, Workers

_MAX_HELD_BYTES = 200 * 2**20
_MIN_COMPRESSED_BYTES = 2**20  # for a smaller array, it would cost much of its job's time
_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error)

SECONDS_BETWEEN_LINES = 15  # of progress, where there is no terminal for a bar
SLOW_SECONDS = 30  # after which a running job is named
_MAX_NAMED_JOBS = 4

# How soon workers that join a cluster are given work.
_POLL_SECONDS = 1.0
_UNFINISHED = "every unfinished job"  # what fails when the workers are lost


class JobStore(Mapping[str, Arrays]):
    """Outputs by job key, for one command. A job whose file is missing or damaged is not done."""

    def __init__(self, folder: Path) -> None:
        if folder.is_symlink():
            raise InputError(f"{folder} is a link, and jobs are never written through one")
        self.folder = folder
        self.written: set[str] = set()  # the keys of the jobs that this command ran
        self._known: set[str] = set()
        # The analysis asks for each output several times.
        self._held: LRUCache[str, Arrays] = LRUCache(_MAX_HELD_BYTES, _size)

    def path(self, key: str) -> Path:
        """Return the file of a job's output."""
        return self.folder / f"{key}.npz"

    def put(self, key: str, output: Arrays) -> None:
        """Store the output of a job that has finished."""
        output = {name: np.asarray(values) for name, values in output.items()}
        write_atomically(self.path(key), _to_npz(output))
        self.written.add(key)
        self._hold(key, output)

    def discard_user_jobs(self) -> None:
        """Delete the jobs that depend on users' code.

        Were they only overwritten, a command that is cut short would leave old ones among its own
        for `--resume` to find.
        """
        for path in self.folder.glob(f"{USER_PREFIX}{32 * '[0-9a-f]'}.npz"):
            try:
                path.unlink()
            except OSError as error:
                raise InputError(f"cannot delete the old job {path}: {error.strerror}") from None

    def __getitem__(self, key: str) -> Arrays:
        output = self._held.get(key) or self._load(key)
        return {name: values.copy() for name, values in output.items()}

    def __contains__(self, key: object) -> bool:
        return key in self._known or super().__contains__(key)

    def _load(self, key: str) -> Arrays:
        try:
            if not self.path(key).is_file():
                raise KeyError(key)
            with zipfile.ZipFile(self.path(key)) as archive:
                output = {
                    name.removesuffix(".npy"): npy.read_array(io.BytesIO(archive.read(name)))
                    for name in archive.namelist()
                }
        except _DAMAGE:
            raise KeyError(key) from None
        self._hold(key, output)
        return output

    def _hold(self, key: str, output: Arrays) -> None:
        self._known.add(key)
        if _size(output) <= _MAX_HELD_BYTES:
            self._held[key] = output

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in self.folder.glob("*.npz") if path.stem in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class JobFailure(NamedTuple):
    """A job that failed. `error` is shown, with any traceback, and `cause` is stored."""

    job: str
    error: str
    cause: str

    @classmethod
    def of(cls, job: str, failed: Failed) -> "JobFailure":
        """Label a worker's answer with its job, and mask the secrets in both."""
        masked, shown = (
            active_secrets().mask_message,
            failed.traceback or failed.message or failed.cause,
        )
        return cls(active_secrets().mask(job), masked(shown), masked(failed.cause))

    @property
    def stored(self) -> dict[str, str]:
        return {"job": self.job, "error": self.cause}


def run_waves(
    waves: Stage[None], store: JobStore, workers: Workers, quiet: bool, asked: dict[str, Job]
) -> list[JobFailure]:
    """Run a study to its end, and note in `asked` each job that it asks for. None runs twice."""
    failures: list[JobFailure] = []
    with suppress(StopIteration, JobFailedError):
        wave = next(waves)
        while True:
            new = distinct_jobs([job for job in wave if job.key not in asked])
            asked.update((job.key, job) for job in new)
            if new:
                failures += run_jobs(new, store, workers, quiet)
            if any(failure.job == _UNFINISHED for failure in failures):
                break
            is_done = not failures or all(job.key in store for job in wave)
            wave = next(waves) if is_done else waves.throw(JobFailedError())
    return sorted(failures)


def run_jobs(
    jobs: Sequence[Job], store: JobStore, workers: Workers, quiet: bool
) -> list[JobFailure]:
    """Run the jobs that the store lacks. A failure stops only those that need the failed one."""
    jobs = [job for job in distinct_jobs(jobs) if job.key not in store.written]
    lacking = [job for job in jobs if job.key not in store]
    queue = _Queue(lacking, store, workers)
    with JobProgress(lacking, quiet) as progress:
        if len(lacking) < len(jobs):
            progress.say(f"{len(jobs) - len(lacking)} of {len(jobs)} jobs are already done")
        try:
            queue.drain(progress)
        except WorkersLostError as error:
            advice = "Finished jobs are kept: run the same command with --resume to go on."
            queue.failures.append(JobFailure.of(_UNFINISHED, Failed(f"{error}. {advice}")))
        else:
            if queue.waiting:
                progress.say(f"Jobs not run because they need a failed one: {queue.waiting}")
    return sorted(queue.failures)


def distinct_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Return the first job of each key."""
    first: dict[str, Job] = {}
    for job in jobs:
        first.setdefault(job.key, job)
    return list(first.values())


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Hold a result folder for this process. The system frees it if the process is killed."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(lock.lock_file) and os.lstat(lock.lock_file).st_size:
            raise InputError(f"{folder} has a .lock of another program; choose another --out")
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another run is using {folder}; wait for it or choose another --out"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write results to {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


class JobProgress:
    """Counts finished jobs, and estimates the time left."""

    def __init__(self, jobs: Sequence[Job], quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet)
        self._count, self._cost = len(jobs), sum(job.cost for job in jobs)
        self._last_line = time.monotonic()
        self._started: dict[Job, float] = {}
        self._slow_seconds = SLOW_SECONDS
        self._points = [ProgressPoint(self._last_line, 0.0)]
        self._bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            disable=not (self._console.is_terminal or self._console.is_jupyter),
        )
        self._task = self._bar.add_task(f"0/{self._count} jobs", total=self._cost)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def say(self, line: str) -> None:
        self._console.print(
            printable(line), highlight=False, markup=False, emoji=False, soft_wrap=True
        )

    def start(self, job: Job) -> None:
        self._started[job] = time.monotonic()

    def name_slow_jobs(self) -> None:
        """Name the jobs that have run for long. Each time, it then waits twice as long."""
        now = time.monotonic()
        if self._started and now - next(iter(self._started.values())) > self._slow_seconds:
            self._slow_seconds *= 2
            for job, start in islice(self._started.items(), _MAX_NAMED_JOBS):
                self.say(f"Running for {timedelta(seconds=round(now - start))}: {job.label}")
            self.say("If a job may hang, --job-timeout SECONDS fails it and lets the rest go on.")

    def finish(self, job: Job) -> None:
        del self._started[job]
        now, spent = time.monotonic(), self._points[-1].spent + job.cost
        self._points.append(ProgressPoint(now, spent))
        text = f"{len(self._points) - 1}/{self._count} jobs"
        if (left := seconds_left(self._points, self._cost)) is not None:
            text += f", about {timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=spent, description=text)
        if self._bar.disable and now - self._last_line > SECONDS_BETWEEN_LINES:
            self.say(text)
            self._last_line = now


class _Queue:
    def __init__(self, jobs: Sequence[Job], store: JobStore, workers: Workers) -> None:
        self.failures: list[JobFailure] = []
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
                time.sleep(_POLL_SECONDS)
            done = wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done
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
            self.failures.append(JobFailure.of(job.label, answer))
            message = active_secrets().mask_message(answer.message or answer.cause)
            progress.say(f"A job failed, and the rest go on ({job.label}): {message}")
        else:
            self._store.put(job.key, answer)
            self._unfinished.remove(job.key)
        progress.finish(job)
        return job


def _size(output: Arrays) -> int:
    return sum(values.nbytes for values in output.values())


def _to_npz(arrays: Arrays) -> bytes:
    """As `numpy.savez` would, but with quick compression of the large arrays."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, values in arrays.items():
            npy.write_array(member := io.BytesIO(), values, allow_pickle=False)
            is_large = values.nbytes >= _MIN_COMPRESSED_BYTES
            method = zipfile.ZIP_DEFLATED if is_large else zipfile.ZIP_STORED
            archive.writestr(f"{name}.npy", member.getbuffer(), method, compresslevel=1)
    return content.getvalue()


class ProgressPoint(NamedTuple):
    """A moment, and the cost of all jobs finished by then."""

    time: float
    spent: float


def seconds_left(points: Sequence[ProgressPoint], cost: float) -> float | None:
    """Estimate the time left by the later half of the jobs, since the first ones also compile."""
    middle, last = points[len(points) // 2], points[-1]
    # Workers that start together finish together, which says nothing about the pace.
    if last.time - middle.time < 1 or last.spent <= middle.spent:
        return None
    return max(cost - last.spent, 0) * (last.time - middle.time) / (last.spent - middle.spent)
