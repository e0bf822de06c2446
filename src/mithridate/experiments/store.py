"""Finished jobs on disk. Only the parent process writes here, and always atomically."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from filelock import FileLock, Timeout
from numpy.lib import format as npy

from mithridate.core.errors import InputError
from mithridate.core.files import write_atomically
from mithridate.experiments.jobs import USER_PREFIX, Arrays

_MOST_HELD_BYTES = 200 * 2**20
_LEAST_COMPRESSED_BYTES = 2**20  # for a smaller array, it would cost much of its job's time
_DAMAGE = (OSError, ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold a result folder for this process. The system frees it if the process is killed."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(lock.lock_file) and os.lstat(lock.lock_file).st_size:
            raise InputError(f"{folder} has a .lock of another program; choose another --out")
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another run is using {folder}; wait for it or choose another --out"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write results to {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


class JobStore(Mapping[str, Arrays]):
    """Outputs by job key, for one command. A job whose file is missing or damaged is not done."""

    def __init__(self, folder: Path) -> None:
        if folder.is_symlink():
            raise InputError(f"{folder} is a link, and jobs are never written through one")
        self.folder = folder
        self.written: set[str] = set()  # the keys of the jobs that this command ran
        self._known: set[str] = set()
        # The analysis asks for each output several times.
        self._held: LRUCache[str, Arrays] = LRUCache(_MOST_HELD_BYTES, _size)

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"

    def put(self, key: str, output: Arrays) -> None:
        output = {name: np.asarray(values) for name, values in output.items()}
        write_atomically(self.path(key), _archived(output))
        self.written.add(key)
        self._hold(key, output)

    def discard_user_jobs(self) -> None:
        """Delete the jobs that depend on users' code.

        Were they only overwritten, a command that is cut short would leave old ones among its own
        for `--resume` to find.
        """
        for path in self.folder.glob(f"{USER_PREFIX}{32 * '[0-9a-f]'}.npz"):
            try:
                path.unlink()
            except OSError as error:
                raise InputError(f"cannot delete the old job {path}: {error.strerror}") from None

    def __getitem__(self, key: str) -> Arrays:
        output = self._held.get(key) or self._load(key)
        return {name: values.copy() for name, values in output.items()}

    def __contains__(self, key: object) -> bool:
        return key in self._known or super().__contains__(key)

    def _load(self, key: str) -> Arrays:
        try:
            if not self.path(key).is_file():
                raise KeyError(key)
            with zipfile.ZipFile(self.path(key)) as archive:
                output = {
                    name.removesuffix(".npy"): npy.read_array(io.BytesIO(archive.read(name)))
                    for name in archive.namelist()
                }
        except _DAMAGE:
            raise KeyError(key) from None
        self._hold(key, output)
        return output

    def _hold(self, key: str, output: Arrays) -> None:
        self._known.add(key)
        if _size(output) <= _MOST_HELD_BYTES:
            self._held[key] = output

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in self.folder.glob("*.npz") if path.stem in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _size(output: Arrays) -> int:
    return sum(values.nbytes for values in output.values())


def _archived(arrays: Arrays) -> bytes:
    """As `numpy.savez` would, but with quick compression of the large arrays."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, values in arrays.items():
            npy.write_array(member := io.BytesIO(), values, allow_pickle=False)
            is_large = values.nbytes >= _LEAST_COMPRESSED_BYTES
            method = zipfile.ZIP_DEFLATED if is_large else zipfile.ZIP_STORED
            archive.writestr(f"{name}.npy", member.getbuffer(), method, compresslevel=1)
    return content.getvalue()
