"""Read recorded rounds that say what every arm would have paid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ROUNDS
from mithridate.datasets.arrays import ArraySource, first_index
from mithridate.datasets.columns import USUAL_NAMES, counted, hint, listing, plain
from mithridate.datasets.logs.log import Log
from mithridate.datasets.rounds import (
    Sizes,
    finite,
    offer_name,
    pad,
    read_available,
    read_feature_names,
    read_features,
    read_ids,
    require_axes,
    require_fit,
    require_numbers,
)

_USED = {
    "rewards",
    "probabilities",
    "available",
    "mask",
    "shared",
    "contexts",
    "ids",
    "feature_names",
}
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
    table: Log | None = None  # its raw columns, if it has any
    values: NDArray[np.float32] | None = None  # (T, K)
    spends: NDArray[np.float32] | None = None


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
    used = _USED - {"rewards", "probabilities"} | {paying}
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
        names_items="ids" in headers or offering is not None or not sizes.own,
        feature_names=read_feature_names(source, sizes),
        notes=tuple(notes),
    )


def traffic_of(log: Log) -> Traffic:
    """From a log that holds every candidate's reward."""
    shared, own, ids, available = log.offers(np.arange(log.n_requests))

    def by_place(amounts: NDArray[np.float32]) -> NDArray[np.float32]:
        table = np.zeros(ids.shape, np.float32)
        table[log.shown.request, log.shown.place] = amounts
        return pad(table, available)

    sizes = Sizes(len(ids), log.n_places, shared.shape[1], own.shape[2])
    if sizes.rounds > MAX_ROUNDS:
        raise InputError(f"{log.label} has {sizes.rounds:,} rounds; the limit is {MAX_ROUNDS:,}.")
    full = "Every candidate has a reward, so this is full traffic, and needs no reward model."
    return Traffic(
        shared,
        own,
        ids,
        log.items,
        available,
        by_place(log.shown.reward),
        are_chances=False,
        names_items=log.names_items,
        feature_names=log.feature_names,
        notes=(_summary(log.label, sizes, available, len(log.items)), full, *log.notes),
        table=log,
        values=None if log.shown.value is None else by_place(log.shown.value),
        spends=None if log.shown.spend is None else by_place(log.shown.spend),
    )


def _summary(label: str, sizes: Sizes, available: NDArray[np.bool_], n_items: int) -> str:
    fewest, most = available.sum(axis=1).min(), available.sum(axis=1).max()
    arms = counted(most, "arm") if fewest == most else f"{fewest} to {most} arms"
    items = f" out of {counted(n_items, 'item')}" if n_items > most else ""
    shared = f", of which {sizes.shared} describe the request" if sizes.shared else ""
    return (
        f"Read {counted(sizes.rounds, 'round')} of {label}, each with {arms}{items} and "
        f"{counted(sizes.shared + sizes.own, 'feature')}{shared}."
    )


def _payoff_name(source: ArraySource) -> str:
    names = list(source.headers)
    others = [name for name in names if name not in _USED and len(source.headers[name].shape) > 1]
    if others and not {"contexts", "shared"} & set(names):
        raise InputError(
            f"{source.label} has no array 'contexts' or 'shared'; {hint('contexts', names)}"
        )
    for name in ("rewards", "probabilities"):
        if name in names:
            return name
    raise InputError(
        f"{source.label} has no array 'rewards' or 'probabilities'; {hint('rewards', names)}"
    )


def _checked_sizes(source: ArraySource, paying: str, offering: str | None) -> Sizes:
    """Check types, shapes and limits from the headers alone, before any memory is taken."""
    label, shapes = source.label, {name: h.shape for name, h in source.headers.items()}
    require_numbers(source, "shared", "contexts", paying, offering)
    leading = next(name for name in ("contexts", "shared", paying) if name in shapes)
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
