"""Processor time and peak memory from a long log to its simulator, on one thread.

Run `python -m benchmarks.long_log`, or name logs of your own after it, with their options.
"""

import os
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.loading import copy_query, in_new_process, peak_memory
from mithridate.jobs.workers import worker_environment

DECISIONS, ITEMS, DRAWN = (200_000, 2_000_000, 20_000_000), 10, 20_000


def write_log(path: Path, rows: int) -> None:
    """Uniform logging, five text columns of 50 values, two numbers, and about 5% of clicks."""
    texts = ", ".join(f"'v' || {_drawn(n)} % 50 AS t{n}" for n in range(5))
    numbers = ", ".join(f"({_drawn(5 + n)} / 2.0 ** 64)::FLOAT AS f{n}" for n in range(2))
    chance = "0.08 * IF(action % 2 = 0, f0, 1 - f1) + 0.02 * (hash(t0 || action) % 2)"
    copy_query(
        f"SELECT {texts}, {numbers}, ({_drawn(7)} % {ITEMS})::INTEGER AS action, "
        f"{1 / ITEMS} AS propensity, ({_drawn(8)} / 2.0 ** 64 < {chance})::INTEGER AS click "
        f"FROM range({rows})",
        path,
    )


def _drawn(column: int) -> str:
    """DuckDB joins the hashes of two arguments by XOR, which would tie the columns together."""
    return f"hash(range * 16 + {column})"


def simulate(spec: str) -> tuple[float, float, float, float]:
    """Seconds to read the log, to fit and check its models, and to draw a run; and GB."""
    from mithridate.bandits.worlds import open_world
    from mithridate.bandits.worlds.logs.fitting import fit_job

    marks = [time.process_time()]
    simulator = open_world(spec)
    marks.append(time.process_time())
    simulator = simulator.for_jobs(0).fitted(fit_job(simulator.fit_inputs))
    marks.append(time.process_time())
    for index in range(DRAWN // 250):
        simulator.block(0, index)
    marks.append(time.process_time())
    return (*(later - earlier for earlier, later in pairwise(marks)), peak_memory())


def report(name: str, spec: str) -> None:
    reading, fitting, drawing, peak = in_new_process(simulate, spec)
    figures = f"{reading:.1f} s | {fitting:.1f} s | {drawing:.2f} s | {peak:.1f} GB"
    print(f"| {name} | {figures} |", flush=True)


def main(specs: list[str]) -> None:
    os.environ.update(worker_environment())
    print(f"| Log | Reading | Fitting and checking | Drawing {DRAWN:,} requests | Peak memory |")
    for spec in specs:
        report(Path(spec).name, spec)
    for rows in () if specs else DECISIONS:
        with tempfile.TemporaryDirectory() as scratch:
            in_new_process(write_log, path := Path(scratch, "log.parquet"), rows)
            report(f"{rows:,} decisions", str(path))


if __name__ == "__main__":
    main(sys.argv[1:])
