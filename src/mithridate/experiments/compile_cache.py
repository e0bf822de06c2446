"""JAX's cache of compiled code never gets over an entry that was cut short, so we remove those."""

import glob
import re
import warnings
from contextlib import suppress
from typing import Any

from filelock import FileLock

from mithridate.experiments.cache import COMPILED, cache_folder

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


def keep_sound() -> None:
    """Remove half-written entries now, and any that JAX later finds that it cannot read."""
    folder = cache_folder() / COMPILED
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
