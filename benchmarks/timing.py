"""Timing side by side."""

import statistics
import time
from collections.abc import Callable

# A run does some work and returns how much: rounds, moves or operations.
Run = Callable[[], int]


def time_in_turn(*runs: Run, repeats: int = 5) -> list[tuple[float, int]]:
    """Each run's median processor time and its work. Taking turns spreads any noise evenly.

    A first, untimed turn compiles.
    """
    work = [run() for run in runs]
    seconds: list[list[float]] = [[] for _ in runs]
    for _ in range(repeats):
        for run, times in zip(runs, seconds, strict=True):
            start = time.process_time()
            run()
            times.append(time.process_time() - start)
    return list(zip(map(statistics.median, seconds), work, strict=True))
