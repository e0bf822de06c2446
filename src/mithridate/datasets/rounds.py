"""Read and check the arrays that full traffic and logs have in common."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS, MAX_FEATURES, MAX_ITEMS, MAX_ROUNDS
from mithridate.core.scratch import gathered
from mithridate.datasets.arrays import ArraySource, first_index
from mithridate.datasets.rounding import Rounding

MAX_VALUES = 250_000_000  # 1 GB of float32
MAX_MAGNITUDE = 1e15  # squares and their sums must still fit float32
_MAX_NAME_BYTES = 4_000


class Sizes(NamedTuple):
    rounds: int
    arms: int
    shared: int
    own: int


def offer_name(source: ArraySource) -> str | None:
    names = [name for name in ("available", "mask") if name in source.headers]
    if len(names) > 1:
        raise InputError(f"{source.label} has both 'available' and 'mask'; keep one of them.")
    return names[0] if names else None


def require_numbers(source: ArraySource, *names: str | None) -> None:
    for name, (_, dtype) in source.headers.items():
        if name in names and dtype.kind not in "biuf":
            raise InputError(
                f"{source.label}: {name!r} holds {dtype.name} values, not real numbers. Every "
                "round must have the same number of arms and features."
            )


def require_axes(source: ArraySource, axes: Mapping[str, str]) -> None:
    for name, (shape, _) in source.headers.items():
        if name in axes and len(shape) != axes[name].count(",") + 1:
            raise InputError(f"{source.label}: {name!r} has shape {shape}, not ({axes[name]}).")


def require_fit(
    source: ArraySource,
    sizes: Sizes,
    leading: str,
    others: Mapping[str | None, list[tuple[int, ...]]],
    most_rounds: int = MAX_ROUNDS,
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
    bounds = {"rounds": (1, most_rounds), "arms": (2, MAX_ARMS), "features": (0, MAX_FEATURES)}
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


def read_available(source: ArraySource, name: str | None, sizes: Sizes) -> NDArray[np.bool_]:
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


def read_features(
    source: ArraySource, sizes: Sizes, available: NDArray[np.bool_]
) -> tuple[NDArray[np.float32], NDArray[np.float32], list[str]]:
    """The shared features and the arms' own, with notes. Either may have no columns."""
    names = read_feature_names(source, sizes)
    shared = np.zeros((sizes.rounds, 0), np.float32)
    contexts = np.zeros((*sizes[:2], 0), np.float32)
    notes = []
    if sizes.shared:
        shared, rounding = _read_in_pieces(source, "shared", None)
        notes += rounding.notes(names)
    if sizes.own:
        contexts, rounding = _read_in_pieces(source, "contexts", available)
        notes += rounding.notes(names[sizes.shared :])
    return shared, contexts, notes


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
                finite(piece, name, source.label, first)  # before a bad value is copied
                pad(piece, offered)
            yield finite(piece, name, source.label, first)
            roundings.append(Rounding.of(piece.reshape(-1, shape[-1])))
            first += len(piece)

    return gathered(checked(), shape, np.float32), Rounding.together(roundings)


def read_ids(
    source: ArraySource, available: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """Each place's item as a number from 0, and the ids that those numbers stand for."""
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
    return pad(numbers, available), items


def pad(values: NDArray[Any], available: NDArray[np.bool_]) -> NDArray[Any]:
    """Fill each place that is not on offer, in place, with the first of its round that is."""
    rounds, places = np.nonzero(~available)
    values[rounds, places] = values[rounds, available.argmax(axis=1)[rounds]]
    return values


def finite(values: NDArray[Any], name: str, label: str, first: int = 0) -> NDArray[np.float32]:
    """As float32. `first` is the index at which these values start in the array of that name."""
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


def read_feature_names(source: ArraySource, sizes: Sizes) -> tuple[str, ...]:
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
