"""JAX's cache of compiled code never gets over an entry that was cut short, so we remove those."""

import glob
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_dir

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


def compiled_folder() -> Path:
    """Where this machine keeps compiled code: never in a result folder, which may be sent on."""
    cache = os.environ.get("MITHRIDATE_CACHE") or user_cache_dir("mithridate")
    return Path(cache, "compiled").absolute()


def keep_sound() -> None:
    """Remove half-written entries now, and any that JAX later finds that it cannot read."""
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
