"""Large arrays in temporary files, which every process maps and none copies."""

import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike, NDArray

from mithridate.core.errors import InputError
from mithridate.core.temporary import process_folder

LARGE_BYTES = 2**20

_FILES: dict[int, Path] = {}  # by the id of the array that each holds


def gathered(pieces: Iterable[NDArray[Any]], shape: tuple[int, ...], kind: DTypeLike) -> Any:
    """Pieces joined along their first axis. A large whole is read-only, and never all in memory."""
    if np.prod(shape) * np.dtype(kind).itemsize < LARGE_BYTES:
        return np.concatenate(list(pieces))
    path = _written(pieces, shape, kind)
    whole = mapped(path)
    _keep_while(whole, path)
    return whole


def file_of(array: NDArray[Any]) -> Path:
    """An `.npy` file that holds an array for as long as that lives. It must not change."""
    if id(array) not in _FILES:
        pieces = np.array_split(array, array.nbytes // (16 * LARGE_BYTES) + 1)
        _keep_while(array, _written(pieces, array.shape, array.dtype))
    return _FILES[id(array)]


def mapped(path: Path) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r"))


def _written(pieces: Iterable[NDArray[Any]], shape: tuple[int, ...], kind: DTypeLike) -> Path:
    header = {"descr": npy.dtype_to_descr(np.dtype(kind)), "fortran_order": False, "shape": shape}
    path = process_folder() / f"{uuid4().hex}.npy"
    try:
        with path.open("wb") as file:
            npy.write_array_header_1_0(file, header)
            file.writelines(piece.tobytes() for piece in pieces)
    except OSError as error:
        path.unlink(missing_ok=True)
        raise InputError(
            f"cannot keep the data in {path.parent}: {error.strerror}; "
            "set TMPDIR to a folder with more room"
        ) from None
    return path


def _keep_while(array: NDArray[Any], path: Path) -> None:
    _FILES[id(array)] = path
    weakref.finalize(array, _discard, id(array))


def _discard(number: int) -> None:
    _FILES.pop(number).unlink(missing_ok=True)
