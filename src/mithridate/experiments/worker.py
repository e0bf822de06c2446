"""How a worker process is set up: its environment, and JAX's cache of compiled code."""

import glob
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_dir

from mithridate.experiments.identity import is_numerical_setup, numerical_setup

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


def worker_environment(setup: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's variables, with one thread unless they say otherwise, and a job's `setup`."""
    defaults = {
        "PJRT_NPROC": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
        # With a size limit JAX also locks the cache, which workers share.
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**30),
    }
    inherited = {name: text for name, text in os.environ.items() if not is_numerical_setup(name)}
    # Never a cache of the user's own, since entries are deleted from this one.
    cache = {"JAX_COMPILATION_CACHE_DIR": str(compiled_folder())}
    return {**defaults, **inherited, **cache, **(setup or numerical_setup())}


def compiled_folder() -> Path:
    """Where this machine keeps compiled code: never in a result folder, which may be sent on."""
    cache = os.environ.get("MITHRIDATE_CACHE") or user_cache_dir("mithridate")
    return Path(cache, "compiled").absolute()


def repair_compile_cache() -> None:
    """Remove half-written entries now, and any that JAX later finds that it cannot read.

    JAX itself never gets over an entry that was cut short.
    """
    folder = compiled_folder()
    # JAX writes an entry's time after the entry, and fails on every later write if that is missing.
    with suppress(OSError), FileLock(folder / ".lockfile", timeout=10):
        names = {path.name for path in folder.iterdir()}
        for name in names:
            if name.endswith("-cache") and name.removesuffix("cache") + "atime" not in names:
                (folder / name).unlink()
    show = warnings.showwarning

    def show_or_mend(message: Warning | str, *place: Any) -> None:
        if not (found := _UNREADABLE.match(str(message))):
            return show(message, *place)
        with suppress(OSError):
            for entry in folder.glob(f"{glob.escape(found[1])}-*-cache"):
                entry.unlink()
        return None

    warnings.showwarning = show_or_mend  # type: ignore[assignment]
