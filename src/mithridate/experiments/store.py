"""Finished jobs on disk. Only the parent process writes here, and always atomically."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from mithridate.core.errors import InputError
from mithridate.experiments.jobs import Arrays


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".mithridate-{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold a result folder for this process. The system frees it if the process is killed."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / ".lock").exists() and (folder / ".lock").stat().st_size:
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
    """Outputs by job key. A missing or damaged file counts as a job not yet done."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"

    def put(self, key: str, output: Arrays) -> None:
        content = io.BytesIO()
        np.savez_compressed(content, allow_pickle=False, **output)
        write_atomically(self._path(key), content.getvalue())

    def __getitem__(self, key: str) -> Arrays:
        try:
            with self._path(key).open("rb") as file, np.load(file) as archive:
                return dict(archive)
        except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            raise KeyError(key) from None

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in self.folder.glob("*.npz") if path.stem in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
