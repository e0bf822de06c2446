"""The cost of whole commands: `python -m benchmarks.commands`."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

SWEEP = "--learner neural-ucb --attack advbandit --monitor none --rounds 5000"


class Cost(NamedTuple):
    processor: float
    wall: float
    memory: int  # the most bytes that its processes held at once


def cost_of(line: str, cache: str, statuses: tuple[int, ...] = (0,)) -> Cost:
    """The workers' processor time is sampled, since they need not be the command's children."""
    with tempfile.TemporaryDirectory() as folder:
        start, spent, memory = time.perf_counter(), {}, 0
        command = psutil.Popen(
            [sys.executable, "-m", "mithridate", *line.split()],
            cwd=folder,
            env=os.environ | {"MITHRIDATE_CACHE": cache},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while command.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [command, *command.children(recursive=True)]
                spent |= {process.pid: sum(process.cpu_times()[:2]) for process in processes}
                memory = max(memory, sum(process.memory_info().rss for process in processes))
            time.sleep(0.05)
        if command.returncode not in statuses:
            raise RuntimeError(f"mithridate {line} exited with {command.returncode}")
        return Cost(sum(spent.values()), time.perf_counter() - start, memory)


def default_audit() -> None:
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as out:
        cases = {"an empty cache": "first", "its code cached": "second", "its jobs done": "second"}
        for case, folder in cases.items():
            cost = cost_of(f"audit --workers 2 --out {out}/{folder}", cache)
            took = f"{cost.processor:.1f} s of processor time, and {cost.wall:.1f} by the clock"
            print(f"The default audit, with {case}: {took}", flush=True)


def two_workers() -> None:
    with tempfile.TemporaryDirectory() as cache:
        cost_of(f"audit {SWEEP} --seeds 1", cache)
        one, two = (cost_of(f"audit {SWEEP} --seeds 6 --workers {n}", cache).wall for n in (1, 2))
    print(f"12 jobs: {one:.0f} s on one worker, {two:.0f} s on two: {one / two:.2f} times")


def main() -> None:
    default_audit()
    two_workers()


if __name__ == "__main__":
    main()
