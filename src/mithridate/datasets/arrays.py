"""Named arrays, in an `.npz` or in memory, whose shapes can be checked before they are loaded."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from mithridate.core.errors import InputError

_PIECE_VALUES = 2_000_000


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class ArraySource(NamedTuple):
    """`label` opens every message.

    `load` returns an array, and `pieces` the same in parts along its first axis. The caller may
    change them.
    """

    label: str
    headers: Mapping[str, Header]
    load: Callable[[str], NDArray[Any]]
    pieces: Callable[[str], Iterable[NDArray[Any]]]


@contextmanager
def open_npz(path: Path) -> Iterator[ArraySource]:
    """Nothing is unpickled."""

    def header(name: str) -> Header:
        with archive.open(name) as member:
            shape, _, dtype = _read_header(member)
        return Header(shape, dtype)

    def pieces(name: str) -> Iterator[NDArray[Any]]:
        with archive.open(f"{name}.npy") as member:
            shape, is_by_column, dtype = _read_header(member)
            if is_by_column:
                yield from _pieces_of(load(name))
                return
            for span in _spans(shape):
                size = (len(span), *shape[1:])
                content = member.read(math.prod(size) * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(size).copy()

    def load(name: str) -> NDArray[Any]:
        with archive.open(f"{name}.npy") as member:
            return npy.read_array(member, allow_pickle=False)

    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            headers = {name.removesuffix(".npy"): header(name) for name in names}
            yield ArraySource(path.name, headers, load, pieces)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path.name} is damaged or not an .npz archive ({error}). Write it with "
            "numpy.savez(path, contexts=..., rewards=...)."
        ) from error


def _read_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    short = npy.read_magic(member) == (1, 0)
    return (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(member)


def _spans(shape: tuple[int, ...]) -> Iterator[range]:
    step = max(_PIECE_VALUES // max(math.prod(shape[1:]), 1), 1)
    return (range(first, min(first + step, shape[0])) for first in range(0, shape[0], step))


def _pieces_of(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (array[span.start : span.stop].copy() for span in _spans(array.shape))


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
    return ArraySource(
        label, headers, lambda name: arrays[name].copy(), lambda name: _pieces_of(arrays[name])
    )


def first_index(where: NDArray[np.bool_]) -> list[int]:
    return [int(at) for at in np.unravel_index(np.argmax(where), where.shape)]
