"""Processor time and peak memory from a long log to its simulator, on one thread.

Run `python -m benchmarks.long_log`.
"""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.loading import copy_query, in_new_process, peak_memory
from mithridate.experiments.worker import worker_environment

DECISIONS, ITEMS, FEATURES, SEEDS = 5_000_000, 10, 16, 5


def write_log(path: Path, rows: int) -> None:
    """Uniform logging, numbers and a text category, and about 5% of clicks."""
    numbers = ", ".join(f"(hash(range, {n}) / 2.0 ** 64)::FLOAT AS f{n}" for n in range(FEATURES))
    copy_query(
        f"SELECT {numbers}, ['app', 'tv', 'web'][1 + (hash(range, 100) % 3)::INTEGER] AS device, "
        f"(hash(range, 101) % {ITEMS})::INTEGER AS action, {1 / ITEMS} AS propensity, "
        f"(hash(range, 102) / 2.0 ** 64 < 0.1 * IF(action % 2 = 0, f0, 1 - f1))::INTEGER AS click "
        f"FROM range({rows})",
        path,
    )


def simulate(path: Path) -> tuple[float, float, float]:
    """Seconds to read the log, choose its model and check it; seconds for the seeds; and GB."""
    from mithridate.bandits.environments import open_environment
    from mithridate.bandits.environments.logs.fitting import choice_job, resampled_job

    start = time.process_time()
    source = open_environment(str(path)).source
    chosen = choice_job(source.evidence, source.model)
    ready = time.process_time()
    for seed in range(SEEDS):
        resampled_job(source.evidence, source.model, seed, chosen)
    return ready - start, time.process_time() - ready, peak_memory()


def main() -> None:
    os.environ.update(worker_environment())
    print(f"| Decisions | To a simulator | The models of {SEEDS} seeds | Peak memory |")
    for rows in (DECISIONS // 10, DECISIONS):
        with tempfile.TemporaryDirectory() as scratch:
            in_new_process(write_log, path := Path(scratch, "log.parquet"), rows)
            first, seeds, peak = in_new_process(simulate, path)
        print(f"| {rows:,} | {first:.0f} s | {seeds:.0f} s | {peak:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
