"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import time
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from typing import NamedTuple, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mithridate.core.errors import printable
from mithridate.experiments.jobs import Job

SECONDS_BETWEEN_LINES = 15
SLOW_SECONDS = 30
_NAMED = 4


class Mark(NamedTuple):
    """A moment, and the cost of all jobs finished by then."""

    time: float
    spent: float


def seconds_left(marks: Sequence[Mark], cost: float) -> float | None:
    """From the pace of the later half of the jobs, since the first ones also start and compile."""
    middle, last = marks[len(marks) // 2], marks[-1]
    # Workers that start together finish together, which says nothing about the pace.
    if last.time - middle.time < 1 or last.spent <= middle.spent:
        return None
    return max(cost - last.spent, 0) * (last.time - middle.time) / (last.spent - middle.spent)


class JobProgress:
    """Counts finished jobs, and estimates the time left."""

    def __init__(self, jobs: Sequence[Job], quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet)
        self._count, self._cost = len(jobs), sum(job.cost for job in jobs)
        self._last_line = time.monotonic()
        self._started: dict[Job, float] = {}
        self._patience = SLOW_SECONDS
        self._marks = [Mark(self._last_line, 0.0)]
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
        """Each time, it waits twice as long before it does so again."""
        now = time.monotonic()
        if self._started and now - next(iter(self._started.values())) > self._patience:
            self._patience *= 2
            for job, start in islice(self._started.items(), _NAMED):
                self.say(f"Running for {timedelta(seconds=round(now - start))}: {job.label}")
            self.say("If a job may hang, --job-timeout SECONDS fails it and lets the rest go on.")

    def finish(self, job: Job) -> None:
        del self._started[job]
        now, spent = time.monotonic(), self._marks[-1].spent + job.cost
        self._marks.append(Mark(now, spent))
        text = f"{len(self._marks) - 1}/{self._count} jobs"
        if (left := seconds_left(self._marks, self._cost)) is not None:
            text += f", about {timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=spent, description=text)
        if self._bar.disable and now - self._last_line > SECONDS_BETWEEN_LINES:
            self.say(text)
            self._last_line = now
