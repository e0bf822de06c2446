"""Named arrays, in an `.npz` or in memory, which are checked before they are loaded."""

import math
import weakref
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from uuid import uuid4

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mithridate.core.errors import InputError
from mithridate.core.files import process_folder
from mithridate.core.limits import (
    MAX_ARMS,
    MAX_FEATURES,
    MAX_ITEMS,
    MAX_MAGNITUDE,
    MAX_ROUNDS,
    MAX_VALUES,
)
from mithridate.data.columns import quote_names

_PIECE_VALUES = 2_000_000


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class ArraySource(NamedTuple):
    """Named arrays whose shapes are known before they are loaded.

    `label` opens every message.

    `load` returns an array, and `pieces` the same in parts along its first axis. The caller may
    change them.
    """

    label: str
    headers: Mapping[str, Header]
    load: Callable[[str], NDArray[Any]]
    pieces: Callable[[str], Iterable[NDArray[Any]]]


@contextmanager
def open_npz(path: Path) -> Iterator[ArraySource]:
    """Open the arrays of an `.npz` file. Nothing is unpickled."""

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
    """Open arrays that are held in memory, by name."""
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
    """Return the index of the first true entry."""
    return [int(at) for at in np.unravel_index(np.argmax(where), where.shape)]


ROUND_ARRAYS = ("shared", "contexts", "ids", "available", "mask", "feature_names")
_MAX_NAME_BYTES = 4_000


class Rounding(NamedTuple):
    """For each column: its extremes as they were given, and the most that a value moved."""

    lowest: NDArray[Any]
    highest: NDArray[Any]
    error: NDArray[Any]

    @classmethod
    def of(cls, rows: NDArray[Any]) -> "Rounding":
        """Measure what float32 does to each column of some rows."""
        if np.can_cast(rows.dtype, np.float32):
            return cls(*np.zeros((3, rows.shape[1])))
        exact = rows.astype(float)
        return cls(exact.min(0), exact.max(0), np.abs(exact - rows.astype(np.float32)).max(0))

    @classmethod
    def together(cls, parts: Sequence["Rounding"]) -> "Rounding":
        lowest, highest, errors = np.swapaxes(parts, 0, 1)
        return cls(lowest.min(0), highest.max(0), errors.max(0))

    def notes(self, names: Sequence[str]) -> list[str]:
        """Return a note if rounding merges whole numbers, or shows beside a column's range."""
        span = self.highest - self.lowest
        coarse = np.flatnonzero((span > 0) & (self.error > np.minimum(1e-3 * span, 0.5)))
        if not (named := quote_names([names[at] for at in coarse.tolist()])):
            return []
        return [
            f"Features keep about 7 digits, so the values of {named} were rounded by up to "
            f"{self.error[coarse].max():.3g}. Subtract an offset from them, such as their least."
        ]


class Sizes(NamedTuple):
    """The numbers of rounds and arms, and of the requests' and the arms' features."""

    rounds: int
    arms: int
    shared: int
    own: int


def offer_name(source: ArraySource) -> str | None:
    """Return the name of the array that marks the arms on offer, if there is one."""
    names = [name for name in ("available", "mask") if name in source.headers]
    if len(names) > 1:
        raise InputError(f"{source.label} has both 'available' and 'mask'; keep one of them.")
    return names[0] if names else None


def require_numbers(source: ArraySource, *names: str | None) -> None:
    """Refuse any of these arrays that holds no real numbers."""
    for name, (_, dtype) in source.headers.items():
        if name in names and dtype.kind not in "biuf":
            raise InputError(
                f"{source.label}: {name!r} holds {dtype.name} values, not real numbers. Every "
                "round must have the same number of arms and features."
            )


def require_axes(source: ArraySource, axes: Mapping[str, str]) -> None:
    """Refuse an array that has another number of axes than `axes` names for it."""
    for name, (shape, _) in source.headers.items():
        if name in axes and len(shape) != axes[name].count(",") + 1:
            raise InputError(f"{source.label}: {name!r} has shape {shape}, not ({axes[name]}).")


def require_fit(
    source: ArraySource,
    sizes: Sizes,
    leading: str,
    others: Mapping[str | None, list[tuple[int, ...]]],
    max_rounds: int = MAX_ROUNDS,
) -> None:
    """Refuse an array whose shape conflicts with the leading one's, and sizes past a limit."""
    label, first = source.label, source.headers[leading].shape
    allowed: dict[str | None, list[tuple[int, ...]]] = {
        "shared": [(sizes.rounds, sizes.shared)],
        "ids": [sizes[:2], sizes[1:2]],
        **others,
    }
    for name, (shape, _) in source.headers.items():
        if name in allowed and shape not in allowed[name]:
            raise InputError(
                f"{label}: {name!r} has shape {shape}, but {sizes.rounds:,} rounds of {sizes.arms} "
                f"arms need {' or '.join(map(str, allowed[name]))}. {leading!r} has shape {first}."
            )
    bounds = {"rounds": (1, max_rounds), "arms": (2, MAX_ARMS), "features": (0, MAX_FEATURES)}
    counts = *sizes[:2], sizes.shared + sizes.own
    for count, (what, (least, most)) in zip(counts, bounds.items(), strict=True):
        if not least <= count <= most:
            raise InputError(
                f"{label} has {count:,} {what}, but the limit on {what} is {least} to {most:,}. "
                f"{leading!r} has shape {first}."
            )
    if (values := math.prod(sizes[:2]) * sizes.own + sizes.rounds * sizes.shared) > MAX_VALUES:
        raise InputError(
            f"{label}: the features hold {values:,} values; the limit is {MAX_VALUES:,}. "
            "Save fewer rounds."
        )


class RoundArrays(NamedTuple):
    """T rounds of up to K arms. A place that is not on offer holds a copy of one that is."""

    shared: NDArray[np.float32]  # (T, s)
    contexts: NDArray[np.float32]  # (T, K, d)
    ids: NDArray[np.int32]  # (T, K): indices into `items`
    available: NDArray[np.bool_]  # (T, K)
    items: NDArray[Any]
    feature_names: tuple[str, ...]  # the shared ones first
    names_items: bool  # whether the source gave ids, or said which arms are on offer
    notes: tuple[str, ...] = ()


def read_rounds(source: ArraySource, sizes: Sizes, used: Collection[str]) -> RoundArrays:
    """Read what full traffic and logs have in common. The caller reads the arrays `used`."""
    names, offering = _read_feature_names(source, sizes), offer_name(source)
    available, notes = _read_available(source, offering, sizes), []
    shared = np.zeros((sizes.rounds, 0), np.float32)
    contexts = np.zeros((*sizes[:2], 0), np.float32)
    if sizes.shared:
        shared, rounding = _read_in_pieces(source, "shared", None)
        notes += rounding.notes(names)
    if sizes.own:
        contexts, rounding = _read_in_pieces(source, "contexts", available)
        notes += rounding.notes(names[sizes.shared :])
    if unused := [name for name in source.headers if name not in (*used, *ROUND_ARRAYS)]:
        notes.append(f"Ignored the arrays {quote_names(unused)}.")
    ids, items = _read_ids(source, available)
    names_items = "ids" in source.headers or offering is not None or not sizes.own
    return RoundArrays(shared, contexts, ids, available, items, names, names_items, tuple(notes))


def _read_available(source: ArraySource, name: str | None, sizes: Sizes) -> NDArray[np.bool_]:
    if name is None:
        return np.ones(sizes[:2], bool)
    values = source.load(name)
    if (odd := ~np.isin(values, (0, 1))).any():
        place = first_index(odd)
        raise InputError(
            f"{source.label}: {name}{place} is {values[tuple(place)]}; it must be true or false."
        )
    if (empty := values.sum(axis=1) == 0).any():
        raise InputError(
            f"{source.label}: {name}{first_index(empty)} has no arm on offer. Drop that round."
        )
    return values.astype(bool)


def _read_in_pieces(
    source: ArraySource, name: str, available: NDArray[np.bool_] | None
) -> tuple[NDArray[np.float32], Rounding]:
    shape, roundings = source.headers[name].shape, []

    def checked() -> Iterator[NDArray[np.float32]]:
        first = 0
        for piece in source.pieces(name):
            offered = None if available is None else available[first : first + len(piece)]
            if offered is not None and not offered.all():
                piece[~offered] = 0
                as_finite_floats(piece, name, source.label, first)  # before a bad value is copied
                pad_unavailable(piece, offered)
            yield as_finite_floats(piece, name, source.label, first)
            roundings.append(Rounding.of(piece.reshape(-1, shape[-1])))
            first += len(piece)

    return gather_pieces(checked(), shape, np.float32), Rounding.together(roundings)


def _read_ids(
    source: ArraySource, available: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """Return each arm's item as a number from 0, and the ids that those numbers stand for."""
    label = source.label
    if "ids" in source.headers and source.headers["ids"].dtype.kind not in "iufUS":
        raise InputError(
            f"{label}: 'ids' must hold integers or strings; save text as "
            "numpy.array(ids, dtype=str)."
        )
    ids: Any = source.load("ids") if "ids" in source.headers else np.arange(available.shape[1])
    if ids.dtype.kind == "f":
        offered = available if ids.ndim == 2 else available.any(axis=0)
        if (odd := offered & ~((ids == np.round(ids)) & (np.abs(ids) <= 2**53))).any():
            place = first_index(odd)
            raise InputError(
                f"{label}: ids{place} is {ids[tuple(place)]}; an id is an integer or a string."
            )
        ids = np.where(offered, ids, 0).astype(np.int64)
    ids = np.char.decode(ids) if ids.dtype.kind == "S" else ids
    if ids.ndim == 1:
        items, places = np.unique(ids, return_inverse=True)
        numbers = np.tile(places.astype(np.int32), (len(available), 1))
    else:
        items, found = np.unique(ids[available], return_inverse=True)
        numbers = np.zeros(available.shape, np.int32)
        numbers[available] = found
    if len(items) > MAX_ITEMS:
        raise InputError(f"{label}: 'ids' names {len(items):,} items; the limit is {MAX_ITEMS:,}.")
    return pad_unavailable(numbers, available), items


def pad_unavailable(values: NDArray[Any], available: NDArray[np.bool_]) -> NDArray[Any]:
    """Fill each place that is not on offer, in place, with the first of its round that is."""
    rounds, places = np.nonzero(~available)
    values[rounds, places] = values[rounds, available.argmax(axis=1)[rounds]]
    return values


def as_finite_floats(
    values: NDArray[Any], name: str, label: str, first: int = 0
) -> NDArray[np.float32]:
    """Return values as float32, or refuse the first that is not finite.

    `first` is the index at which these values start in the array of that name.
    """
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(values, dtype=np.float32)
    # NaN fails every comparison, and min and max need no second copy of the array.
    if not -MAX_MAGNITUDE <= single.min() <= single.max() <= MAX_MAGNITUDE:
        place = first_index(~(np.abs(single) <= MAX_MAGNITUDE))
        value = values[tuple(place)]
        place[0] += first
        raise InputError(
            f"{label}: {name}{place} is {'NaN' if np.isnan(value) else value}. Every value must be "
            f"a finite number of size at most {MAX_MAGNITUDE:g}."
        )
    return single


def _read_feature_names(source: ArraySource, sizes: Sizes) -> tuple[str, ...]:
    count = sizes.shared + sizes.own
    if "feature_names" not in source.headers:
        return (*(f"s{at}" for at in range(sizes.shared)), *(f"x{at}" for at in range(sizes.own)))
    shape, dtype = source.headers["feature_names"]
    if shape == (count,) and dtype.kind == "U" and dtype.itemsize <= _MAX_NAME_BYTES:
        names = tuple(source.load("feature_names").tolist())
        if len(set(names)) == count:
            return names
    raise InputError(
        f"{source.label}: 'feature_names' must be {count} different strings, the shared features "
        "first, saved as numpy.array(names, dtype=str)."
    )


LARGE_BYTES = 2**20

_FILES: dict[int, Path] = {}  # by the id of the array that each holds


def gather_pieces(pieces: Iterable[NDArray[Any]], shape: tuple[int, ...], kind: DTypeLike) -> Any:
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
