"""Whole commands by the wall clock, on two idle cores: `python -m benchmarks.commands`."""

import os
import subprocess
import sys
import tempfile
import time

SWEEP = "--learner neural-ucb --attack advbandit --monitor none --rounds 5000 --seeds 10"


def seconds_of_audit(options: str, cache: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "mithridate", "audit", *options.split(), "--out", out]
        environment = os.environ | {"MITHRIDATE_CACHE": cache}
        start = time.perf_counter()
        subprocess.run(command, env=environment, capture_output=True, check=True)
        return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (seconds_of_audit("--workers 2", cache) for _ in range(2))
        print(f"The default audit: {cold:.0f} s, and {warm:.0f} s with its compiled code cached")
        seconds_of_audit(f"{SWEEP} --seeds 1", cache)
        one, two = (seconds_of_audit(f"{SWEEP} --workers {count}", cache) for count in (1, 2))
        print(f"20 jobs: {one:.0f} s on one worker, {two:.0f} s on two: {one / two:.2f} times")


if __name__ == "__main__":
    main()
