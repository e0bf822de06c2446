"""How a worker process is set up."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from platformdirs import user_cache_dir

from mithridate.experiments import compile_cache
from mithridate.experiments.identity import is_numerical_setup, numerical_setup

_PR_SET_PDEATHSIG = 1


def worker_environment() -> dict[str, str]:
    """One thread a worker, and compiled code kept between runs. The user's own settings win."""
    cache = Path(os.environ.get("MITHRIDATE_CACHE") or user_cache_dir("mithridate"))
    defaults = {
        "PJRT_NPROC": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_COMPILATION_CACHE_DIR": str(cache / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
        # With a size limit JAX also locks the cache, which workers share.
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**30),
    }
    return {name: os.environ.get(name, value) for name, value in defaults.items()} | (
        numerical_setup()
    )


def start_worker(parent: int, setup: Mapping[str, str]) -> None:
    """Leave Ctrl-C and stdout to the parent, and compute under the setup that a job's key names."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)
    _die_with(parent)
    for name in list(filter(is_numerical_setup, os.environ)):
        del os.environ[name]
    os.environ.update(setup)
    compile_cache.keep_sound(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        # Unlike the thread below, this works while a learner's C code holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def exit_when_orphaned() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_when_orphaned, daemon=True).start()
