"""The memory of a whole audit of the largest traffic, and of the largest rounds.

Run `python -m benchmarks.large_traffic`, on Linux. It needs 2 GB of temporary disk.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.loading import in_new_process

SHAPE = (100_000, 25, 100)


def write_traffic(path: Path) -> None:
    random = np.random.default_rng(0)
    contexts = random.random(SHAPE, np.float32)
    np.savez(path, contexts=contexts, rewards=random.random(SHAPE[:2]) < contexts[..., 0])


def peak_of_audit(options: str, folder: Path) -> float:
    """The most GB that all its processes held at once. A shared page counts once."""
    command = [sys.executable, "-m", "mithridate", "audit", *options.split()]
    peak = 0
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as audit:
        while audit.poll() is None:
            with suppress(psutil.Error):
                family = [audit, *audit.children(recursive=True)]
                peak = max(peak, sum(one.memory_full_info().pss for one in family))
            time.sleep(0.2)
    if audit.returncode:
        sys.exit(f"the audit failed: {options}")
    return peak / 1e9


def main() -> None:
    common = "--learner linucb --monitor none --attack early-flip"
    with tempfile.TemporaryDirectory() as scratch:
        in_new_process(write_traffic, Path(scratch, "traffic.npz"))
        peak = peak_of_audit(f"{common} --data traffic.npz --seeds 2 --workers 2", Path(scratch))
        print(f"250 million values on two workers: {peak:.2f} GB in all", flush=True)
        largest = "--data synthetic,arms=200,features=1000 --rounds 500 --attack noise"
        peak = peak_of_audit(f"{common} {largest} --seeds 1 --workers 1", Path(scratch))
        print(f"200 arms with 1,000 features on one worker: {peak:.2f} GB in all")


if __name__ == "__main__":
    main()
