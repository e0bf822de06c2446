"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from mithridate.experiments.jobs import Job

SECONDS_BETWEEN_LINES = 15


class JobProgress:
    """Counts finished jobs, and estimates the time left from their share of the total cost."""

    def __init__(self, jobs: Sequence[Job], quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet)
        self._count, self._cost = len(jobs), sum(job.cost for job in jobs)
        self._done, self._spent = 0, 0.0
        self._start = self._last_line = time.monotonic()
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
        self._console.print(line, highlight=False, markup=False, emoji=False, soft_wrap=True)

    def finish(self, job: Job) -> None:
        self._done += 1
        self._spent += job.cost
        now = time.monotonic()
        left = (now - self._start) * max(self._cost / max(self._spent, 1e-9) - 1, 0)
        text = f"{self._done}/{self._count} jobs, about {timedelta(seconds=round(left))} left"
        self._bar.update(self._task, completed=self._spent, description=text)
        if self._bar.disable and now - self._last_line > SECONDS_BETWEEN_LINES:
            self.say(text)
            self._last_line = now
