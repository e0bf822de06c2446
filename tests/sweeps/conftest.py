"""A six-job sweep of a user's policy, which a test can watch, hold and break."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

# A test run that was started in the background ignores Ctrl-C, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What it does is steered by files, so that its source, and hence each job's identity, stays fixed.
POLICY = """
import ctypes, os, pathlib, time
import numpy as np

CONTROL = pathlib.Path(os.environ["SWEEP_CONTROL"])

class Greedy:
    def __init__(self, seed, n_features):
        self.random, self.weights = np.random.default_rng(seed), np.zeros(n_features)

    def choose(self, contexts):
        return int(np.argmax(contexts @ self.weights + self.random.normal(0, 0.1, len(contexts))))

    def update(self, contexts, arm, reward):
        self.weights += 0.1 * (reward - contexts[arm] @ self.weights) * contexts[arm]

def make(seed, n_arms, n_features):
    with open(CONTROL / "started", "a") as log:
        print(seed, os.getpid(), file=log)
    while seed == 2 and (CONTROL / "hold").exists():
        time.sleep(0.05)
    if seed == 2 and (CONTROL / "seize").exists():
        ctypes.PyDLL(None).sleep(1000)  # holds the GIL
    if seed == 1 and (CONTROL / "raise").exists():
        raise KeyError("the policy's own bug")
    return Greedy(seed, n_features)
"""

AUDIT = (
    "mithridate audit --data traffic.npz --learner policy.py:make --attack noise --monitor none "
    "--rounds 60 --budget 12 --seeds 3 --out out --json"
)


class Sweep:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        random = np.random.default_rng(0)
        self.contexts = random.normal(size=(60, 3, 4)).astype(np.float32)
        self.rewards = np.float32(self.contexts[..., 0] > random.normal(size=(60, 3)))
        np.savez(folder / "traffic.npz", contexts=self.contexts, rewards=self.rewards)
        (folder / "policy.py").write_text(POLICY)
        (folder / "started").touch()

    def spawn(self, command, *more, cwd=None):
        """Start `python -m COMMAND` in its own process group, as a shell does."""
        streams = [self.folder / f"{name}-{len(self.processes)}" for name in ("stdout", "stderr")]
        with streams[0].open("w") as stdout, streams[1].open("w") as stderr:
            process = subprocess.Popen(
                [sys.executable, "-m", *command.split(), *map(str, more)],
                cwd=cwd or self.folder,
                env={**os.environ, "SWEEP_CONTROL": str(self.folder)},
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        process.printed, process.errors = streams[0].read_text, streams[1].read_text
        self.processes.append(process)
        return process

    def start(self, *more):
        return self.spawn(AUDIT, *(more or ("--workers", 1)))

    def finish(self, process, status=0):
        assert process.wait(timeout=300) == status, process.errors()
        return json.loads(process.printed())

    def started(self):
        """The seed and the process id of every job begun so far."""
        lines = (self.folder / "started").read_text().splitlines()
        return [tuple(map(int, line.split())) for line in lines]

    def held_worker(self):
        """Wait until a job is held, and return the id of its process."""
        return self.wait_for(lambda: dict(self.started()).get(2))

    def stored(self):
        return sorted((self.folder / "out" / "jobs").glob("*.npz"))

    def wait_for(self, condition):
        deadline = time.monotonic() + 300
        while not (found := condition()):
            gave_up = time.monotonic() > deadline
            assert not gave_up, "\n".join(process.errors() for process in self.processes)
            time.sleep(0.05)
        return found

    def stop(self):
        for process in self.processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@pytest.fixture
def sweep(tmp_path):
    sweep = Sweep(tmp_path)
    yield sweep
    sweep.stop()


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The summary of the sweep when nothing goes wrong."""
    sweep = Sweep(tmp_path_factory.mktemp("unbroken"))
    try:
        return sweep.finish(sweep.start())
    finally:
        sweep.stop()
