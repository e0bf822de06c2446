"""Whole commands, beside those of the first release: `python -m benchmarks.commands`."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from benchmarks.first_release import ROOT, checked_out, importing

FIRST_DEFAULT = (
    "--attack noise --attack advbandit --attack decoy --monitor context --monitor gradient "
    "--monitor jump --monitor forest --monitor drift"
)
SWEEP = "--learner neural-ucb --attack advbandit --monitor none --rounds 5000 --seeds 6"


class Cost(NamedTuple):
    processor: float
    wall: float


def cost_of(line: str, cache: str, tree: Path = ROOT) -> Cost:
    """The workers' processor time is sampled, since they need not be the command's children."""
    with tempfile.TemporaryDirectory() as folder:
        start, spent = time.perf_counter(), {}
        command = psutil.Popen(
            [sys.executable, "-m", "mithridate", *line.split()],
            cwd=folder,
            env=importing(tree) | {"MITHRIDATE_CACHE": cache},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while command.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for process in [command, *command.children(recursive=True)]:
                    spent[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.05)
        if command.returncode:
            raise RuntimeError(f"mithridate {line} exited with {command.returncode}")
        return Cost(sum(spent.values()), time.perf_counter() - start)


def cold_and_warm(line: str, tree: Path) -> list[Cost]:
    with tempfile.TemporaryDirectory() as cache:
        return [cost_of(line, cache, tree) for _ in range(2)]


def against_the_first_release() -> None:
    with checked_out() as first, tempfile.TemporaryDirectory() as cache:
        before = cold_and_warm("audit --workers 2", first)
        for name, options in (("Its default audit", FIRST_DEFAULT), ("Today's default audit", "")):
            after = cold_and_warm(f"audit --workers 2 {options}", ROOT)
            for state, old, new in zip(("empty", "warm"), before, after, strict=True):
                print(
                    f"{name}, {state} cache: {new.processor:.0f} s of processor time against the "
                    f"first release's {old.processor:.0f}, or {new.processor / old.processor:.2f}; "
                    f"by the clock, {new.wall:.0f} s against {old.wall:.0f}",
                    flush=True,
                )
        old, new = (cost_of("list", cache, tree).wall for tree in (first, ROOT))
        print(f"mithridate list: {new:.1f} s against {old:.1f}", flush=True)


def two_workers() -> None:
    with tempfile.TemporaryDirectory() as cache:
        cost_of(f"audit {SWEEP} --seeds 1", cache)
        one, two = (cost_of(f"audit {SWEEP} --workers {count}", cache).wall for count in (1, 2))
    print(f"12 jobs: {one:.0f} s on one worker, {two:.0f} s on two: {one / two:.2f} times")


def main() -> None:
    against_the_first_release()
    two_workers()


if __name__ == "__main__":
    main()
