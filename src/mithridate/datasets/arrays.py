"""Named arrays, in an `.npz` or in memory, whose shapes can be checked before they are loaded."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from mithridate.core.errors import InputError


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class ArraySource(NamedTuple):
    """`load` returns an array that the caller may change. `label` opens every message."""

    label: str
    headers: Mapping[str, Header]
    load: Callable[[str], NDArray[Any]]


@contextmanager
def open_npz(path: Path) -> Iterator[ArraySource]:
    """Nothing is unpickled."""

    def header(name: str) -> Header:
        with archive.open(name) as member:
            short = npy.read_magic(member) == (1, 0)
            read = npy.read_array_header_1_0 if short else npy.read_array_header_2_0
            shape, _, dtype = read(member)
        return Header(shape, dtype)

    def load(name: str) -> NDArray[Any]:
        with archive.open(f"{name}.npy") as member:
            return npy.read_array(member, allow_pickle=False)

    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            yield ArraySource(path.name, {n.removesuffix(".npy"): header(n) for n in names}, load)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path.name} is damaged or not an .npz archive ({error}). Write it with "
            "numpy.savez(path, contexts=..., rewards=...)."
        ) from error


def from_mapping(label: str, mapping: Mapping[str, ArrayLike]) -> ArraySource:
    arrays = {}
    for name, values in mapping.items():
        if values is None:
            continue
        try:
            array = np.asarray(values)
        except ValueError:
            raise InputError(
                f"{label}: the rows of {name!r} differ in length. Pad them, and mark the arms on "
                "offer in 'available'."
            ) from None
        # pandas hands over its text, and columns of mixed types, as objects.
        arrays[name] = np.array(array.tolist()) if array.dtype == object else array
    headers = {name: Header(array.shape, array.dtype) for name, array in arrays.items()}
    return ArraySource(label, headers, lambda name: arrays[name].copy())


def first_index(where: NDArray[np.bool_]) -> list[int]:
    return [int(at) for at in np.unravel_index(np.argmax(where), where.shape)]
