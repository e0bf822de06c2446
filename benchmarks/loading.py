"""Processor time and peak memory of loading large generated ratings and logs.

Run `python -m benchmarks.loading`. It needs about 6 GB of temporary disk, on Linux or macOS.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import duckdb

from mithridate.bandits.worlds import open_world
from mithridate.bandits.worlds.files import read_log

T = TypeVar("T")

RATINGS_GB, LOG_GB = 4.0, 8.0  # the most memory that each may take


def _skewed(salt: int, count: int) -> str:
    """SQL for an id below `count`. Low ids are far more common, as active users are."""
    return f"floor({count} * pow(hash(range, {salt}) / 2.0 ** 64, 3))::INTEGER"


def copy_query(query: str, path: Path) -> None:
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(f"COPY ({query}) TO $path", {"path": str(path)})


def write_movielens(path: Path, rows: int) -> None:
    """A CSV with the columns of MovieLens 25M, and about as many users and films."""
    copy_query(
        f"SELECT {_skewed(1, 162_000)} AS userId, {_skewed(2, 59_000)} AS movieId, "
        f"(1 + hash(range, 3) % 10) / 2 AS rating, 1100000000 + range AS timestamp "
        f"FROM range({rows})",
        path,
    )


def write_yelp(path: Path, rows: int) -> None:
    """JSON lines like Yelp's: 22-character ids, and texts of 600 characters on average."""
    copy_query(
        f"SELECT md5(range::VARCHAR)[:22] AS review_id, "
        f"md5({_skewed(1, 2_000_000)}::VARCHAR)[:22] AS user_id, "
        f"md5({_skewed(2, 150_000)}::VARCHAR)[:22] AS business_id, "
        f"(1 + hash(range, 3) % 5)::DOUBLE AS stars, "
        f"repeat('The soup was cold, but the bread good.' || chr(10) || ' ', "
        f"(1 + hash(range, 4) % 29)::INTEGER) AS text FROM range({rows})",
        path,
    )


def write_log(path: Path, rows: int) -> None:
    """Lists of three among 60 items, with a time, a user and five text columns of 50 values."""
    texts = ", ".join(f"'value ' || hash(request_id, {at}) % 50 AS text_{at}" for at in range(5))
    copy_query(
        "SELECT range // 3 AS request_id, TIMESTAMP '2026-01-01' + to_seconds(request_id) AS "
        f"timestamp, 'u' || hash(request_id) % {rows // 25} AS user_id, {texts}, "
        "'sku' || (hash(request_id, 9) + range % 3) % 60 AS item_id, 1 + range % 3 AS position, "
        f"1 / 60 AS propensity, (hash(range, 8) % 20 = 0)::INTEGER AS click FROM range({rows})",
        path,
    )


def write_events(path: Path, rows: int) -> None:
    """Such a log as a stream with no request ids, in which a click is a later row of its own."""
    write_log(log := path.with_name("impressions.parquet"), rows * 20 // 21)
    kept = "* EXCLUDE (request_id, click)"
    copy_query(
        f"SELECT {kept}, 'impression' AS event FROM '{log}' UNION ALL "
        f"SELECT {kept} REPLACE (timestamp + INTERVAL 5 SECOND AS timestamp), 'click' "
        f"FROM '{log}' WHERE click = 1 LIMIT {rows}",
        path,
    )


def load(path: Path) -> tuple[float, float]:
    """Return the processor seconds taken and this process's peak resident memory in GB."""
    start = time.process_time()
    (read_log if path.stem in ("log", "events") else open_world)(str(path))
    return time.process_time() - start, peak_memory()


def peak_memory() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    """So that one step's memory is not charged to the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ratings", type=int, default=25_000_000, help="rows of the CSV file")
    parser.add_argument("--reviews", type=int, default=7_000_000, help="lines of the JSON file")
    parser.add_argument("--log", type=int, default=20_000_000, help="rows of the longest log")
    parser.add_argument("--only", help="the name of the one kind of file to load")
    options = parser.parse_args(arguments)
    files = [
        ("ratings.csv", write_movielens, options.ratings),
        ("reviews.json", write_yelp, options.reviews),
        ("log.parquet", write_log, options.log // 10),
        ("log.parquet", write_log, options.log),
        ("log.csv", write_log, options.log),
        ("events.parquet", write_events, options.log),
    ]
    print("| File | Rows | Size | Processor time | Peak memory |\n|---|---|---|---|---|")
    for name, write, rows in files:
        if not rows or options.only not in (None, name):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, name)
            in_new_process(write, path, rows)
            seconds, peak = in_new_process(load, path)
            size = path.stat().st_size / 1e9
        print(
            f"| {name} | {rows:,} | {size:.1f} GB | {seconds:.1f} s | {peak:.1f} GB |", flush=True
        )
        if peak > (most := LOG_GB if write in (write_log, write_events) else RATINGS_GB):
            sys.exit(f"loading {name} took more than {most:g} GB")


if __name__ == "__main__":
    main(sys.argv[1:])
