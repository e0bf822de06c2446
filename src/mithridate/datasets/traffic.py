"""Read and check recorded rounds that say what every arm would have paid."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS, MAX_FEATURES, MAX_ITEMS, MAX_ROUNDS
from mithridate.core.scratch import gathered
from mithridate.datasets.arrays import ArraySource, first_index
from mithridate.datasets.columns import USUAL_NAMES, counted, hint, listing, plain
from mithridate.datasets.rounding import Rounding

MAX_VALUES = 250_000_000  # 1 GB of float32
MAX_MAGNITUDE = 1e15  # squares and their sums must still fit float32
_MAX_NAME_BYTES = 4_000

_ONLY_CHOSEN = (
    "holds only the chosen arm's reward. To audit it as a log, give 'actions' (the chosen places, "
    "counted from 0), 'rewards' and 'propensities', each with one value a round."
)


@dataclass(frozen=True)
class Traffic:
    """T rounds of up to K arms. A place that is not on offer holds a copy of one that is."""

    shared: NDArray[np.float32]  # (T, s)
    contexts: NDArray[np.float32]  # (T, K, d)
    ids: NDArray[np.int32]  # (T, K): indices into `items`
    items: NDArray[Any]
    available: NDArray[np.bool_]  # (T, K)
    payoffs: NDArray[np.float32]  # (T, K)
    are_chances: bool  # whether a payoff is the chance of paying 1, and not a reward
    names_items: bool  # whether the source gave ids, or said which arms are on offer
    feature_names: tuple[str, ...]  # the shared ones first
    notes: tuple[str, ...]


class Sizes(NamedTuple):
    rounds: int
    arms: int
    shared: int
    own: int


def read_traffic(source: ArraySource) -> Traffic:
    label, headers = source.label, source.headers
    paying, offering = _payoff_name(source), offer_name(source)
    sizes = _checked_sizes(source, paying, offering)
    available = read_available(source, offering, sizes)

    payoffs = source.load(paying)
    payoffs[~available] = 0
    if paying == "rewards" and _is_partial_log(source, payoffs):
        raise InputError(f"{label} {_ONLY_CHOSEN}")
    payoffs = finite(payoffs, paying, label)
    if paying == "probabilities" and (outside := (payoffs < 0) | (payoffs > 1)).any():
        place = first_index(outside)
        raise InputError(
            f"{label}: probabilities{place} is {payoffs[tuple(place)]:g}, outside 0 to 1. "
            "If these are rewards, name the array 'rewards'."
        )

    shared, contexts, rounded = read_features(source, sizes, available)
    ids, items = read_ids(source, available)
    notes = [_summary(label, sizes, available, len(items)), *rounded]
    used = {paying, offering, "shared", "contexts", "ids", "feature_names"}
    if unused := [name for name in headers if name not in used]:
        notes.append(f"Ignored the arrays {listing(unused)}.")
    return Traffic(
        shared,
        contexts,
        ids,
        items,
        available,
        pad(payoffs, available),
        are_chances=paying == "probabilities",
        names_items="ids" in headers or offering is not None,
        feature_names=read_feature_names(source, sizes),
        notes=tuple(notes),
    )


def _summary(label: str, sizes: Sizes, available: NDArray[np.bool_], n_items: int) -> str:
    fewest, most = available.sum(axis=1).min(), available.sum(axis=1).max()
    arms = counted(most, "arm") if fewest == most else f"{fewest} to {most} arms"
    items = f" out of {counted(n_items, 'item')}" if n_items > most else ""
    shared = f", of which {sizes.shared} describe the request" if sizes.shared else ""
    return (
        f"Read {counted(sizes.rounds, 'round')} of {label}, each with {arms}{items} and "
        f"{counted(sizes.shared + sizes.own, 'feature')}{shared}. None was dropped."
    )


def _payoff_name(source: ArraySource) -> str:
    names = list(source.headers)
    if not {"contexts", "shared"} & set(names):
        raise InputError(
            f"{source.label} has no array 'contexts' or 'shared'; {hint('contexts', names)}"
        )
    for name in ("rewards", "probabilities"):
        if name in names:
            return name
    raise InputError(
        f"{source.label} has no array 'rewards' or 'probabilities'; {hint('rewards', names)}"
    )


def offer_name(source: ArraySource) -> str | None:
    names = [name for name in ("available", "mask") if name in source.headers]
    if len(names) > 1:
        raise InputError(f"{source.label} has both 'available' and 'mask'; keep one of them.")
    return names[0] if names else None


def _checked_sizes(source: ArraySource, paying: str, offering: str | None) -> Sizes:
    """Check types, shapes and limits from the headers alone, before any memory is taken."""
    label, shapes = source.label, {name: h.shape for name, h in source.headers.items()}
    require_numbers(source, "shared", "contexts", paying, offering)
    leading = "contexts" if "contexts" in shapes else "shared"
    first, paid = shapes[leading], shapes[paying]
    if first and paid in {first[:1], (first[0], 1)} and first[1:-1] != (1,):
        raise InputError(f"{label}: {paying!r} has shape {paid}, so it {_ONLY_CHOSEN}")
    require_axes(source, {"contexts": "rounds, arms, features", "shared": "rounds, features"})
    require_axes(source, {paying: "rounds, arms"})
    arms = first[1] if leading == "contexts" else paid[1]
    own, shared = (shapes.get(name, (0,))[-1] for name in ("contexts", "shared"))
    sizes = Sizes(first[0], arms, shared, own)
    require_fit(source, sizes, leading, {paying: [sizes[:2]], offering: [sizes[:2]]})
    return sizes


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
    bounds = {"rounds": (1, most_rounds), "arms": (2, MAX_ARMS), "features": (1, MAX_FEATURES)}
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


def _is_partial_log(source: ArraySource, rewards: NDArray[Any]) -> bool:
    """Spot a log padded to (T, K): with NaN, or with zeros beside a record of the chosen arms."""
    if (np.isfinite(rewards).sum(axis=1) == 1).all():
        return True
    for name, (shape, dtype) in source.headers.items():
        is_action = plain(name).removesuffix("s") in USUAL_NAMES["action"][0].split()
        fits = shape == rewards.shape[:1] and dtype.kind in "iu"
        if is_action and fits and _pays_only(rewards, source.load(name)):
            # If every round pays, the array may just as well name the best arm.
            return not rewards.any(axis=1).all()
    return False


def _pays_only(rewards: NDArray[Any], actions: NDArray[Any]) -> bool:
    """Whether no other arm than these pays, be they counted from 0 or from 1."""
    rounds, places = np.nonzero(rewards)
    return any((places + first == actions[rounds]).all() for first in (0, 1))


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
