"""Atomic writes, and temporary folders that a killed command leaves for the next to remove.

A process keeps its temporary folders in one, and holds a lock there that the system frees when it
ends.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

from mithridate.core.errors import InputError

_PREFIX = "mithridate-"
_LOCK = ".mithridate-owner"


class DefaultFolder(str):
    """A result folder that the user did not name, whose earlier result is kept beside it."""


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all. It writes a new one, so that no link is followed."""
    partial = path.with_name(f".mithridate-{uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            file.write(content)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Make a folder that is deleted afterwards, or by a later command if this one is killed."""
    with tempfile.TemporaryDirectory(dir=process_folder()) as folder:
        yield Path(folder)


@cache
def process_folder() -> Path:
    """Return this process's own folder, which lasts as long as it does."""
    from filelock import FileLock

    remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    lock, owner = FileLock(folder / _LOCK, thread_local=False), os.getpid()
    lock.acquire()
    (folder / f"{_LOCK}-held").touch()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a fork of it
            lock.release()
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def remove_abandoned() -> None:
    """Delete the folders of processes that were killed."""
    for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}-held"):
        from filelock import FileLock  # only here, as `--help` need not wait for it

        # A lock that is held raises an OSError too.
        with suppress(OSError):
            if not marker.parent.is_symlink():
                with FileLock(marker.with_name(_LOCK), timeout=0):
                    shutil.rmtree(marker.parent, ignore_errors=True)
