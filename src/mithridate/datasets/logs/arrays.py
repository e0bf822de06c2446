"""A log as named arrays, under our names or those of the Open Bandit Pipeline."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets.arrays import ArraySource
from mithridate.datasets.columns import listing
from mithridate.datasets.logs.decisions import MAX_DECISIONS, DecisionLog, check_outcomes
from mithridate.datasets.rounds import (
    Sizes,
    finite,
    offer_name,
    read_available,
    read_feature_names,
    read_features,
    read_ids,
    require_axes,
    require_fit,
    require_numbers,
)

_OTHER_NAMES = {
    "action": "actions",
    "reward": "rewards",
    "cost": "costs",
    "propensity": "propensities",
    "pscore": "propensities",
    "context": "shared",
    "action_context": "item_features",
    "positions": "position",
}
_USED = {"contexts", "ids", "available", "mask", "feature_names", "n_actions"}


def _renamed(source: ArraySource) -> ArraySource:
    names = {_OTHER_NAMES.get(name, name): name for name in source.headers}
    if len(names) < len(source.headers):
        twice = [name for name in source.headers if names[_OTHER_NAMES.get(name, name)] != name]
        other = names[_OTHER_NAMES.get(twice[0], twice[0])]
        raise InputError(f"{source.label} has both {twice[0]!r} and {other!r}; keep one of them.")
    if "context" in source.headers and len(source.headers["context"].shape) == 3:
        names["contexts"] = names.pop("shared")
    headers = {name: source.headers[given] for name, given in names.items()}
    return ArraySource(
        source.label,
        headers,
        lambda name: source.load(names[name]),
        lambda name: source.pieces(names[name]),
    )


def holds_log(source: ArraySource) -> bool:
    """Whether there are actions, and one reward or cost for each."""
    shapes = {_OTHER_NAMES.get(name, name): h.shape for name, h in source.headers.items()}
    paid = shapes.get("rewards", shapes.get("costs", ()))
    return "actions" in shapes and bool(paid) and paid[1:] in ((), (1,))


def read_array_log(given: ArraySource) -> DecisionLog:
    source = _renamed(given)
    label, headers = source.label, source.headers
    paying = "rewards" if "rewards" in headers else "costs"
    offering = offer_name(source)
    sizes = _checked_sizes(source, paying, offering)
    available = read_available(source, offering, sizes)
    shared, contexts, rounded = read_features(source, sizes, available)
    ids, items = read_ids(source, available)
    names = list(read_feature_names(source, sizes))

    rewards = source.load(paying).ravel().astype(float) * (-1 if paying == "costs" else 1)
    propensities = source.load("propensities").ravel() if "propensities" in headers else None
    check_outcomes(lambda at: f"{label}, index {at}", rewards, propensities)
    notes = [
        "The reward is " + ("minus 'costs'" if paying == "costs" else "'rewards'") + ", and an "
        "action is an item's id if it is text, and else the chosen arm's place, counted from 0.",
        *rounded,
    ]
    if "position" in headers and len(places := np.unique(at := source.load("position"))) > 1:
        shared = np.hstack([shared, np.float32(at.reshape(-1, 1) == places)])
        names[sizes.shared : sizes.shared] = [f"position={place}" for place in places]
        notes.append(f"Each of the {len(places)} positions is a shared feature.")
    catalogue = _catalogue(source, len(items))
    if unused := [name for name in headers if name not in {*_USED, *_OTHER_NAMES.values()}]:
        notes.append(f"Ignored the arrays {listing(unused)}.")
    return DecisionLog(
        label=label,
        shared=shared,
        contexts=contexts,
        catalogue=catalogue,
        ids=ids,
        available=available,
        items=items,
        names_items="ids" in headers or offering is not None or bool(sizes.shared),
        actions=_places(source, ids, items, available),
        rewards=rewards.astype(np.float32),
        propensities=propensities,
        weights=np.ones(sizes.rounds),
        feature_names=(*names, *(f"item_{at}" for at in range(catalogue.shape[1]))),
        notes=tuple(notes),
    )


def _checked_sizes(source: ArraySource, paying: str, offering: str | None) -> Sizes:
    shapes = {name: header.shape for name, header in source.headers.items()}
    numbers = "shared", "contexts", "item_features", "propensities", paying, offering
    require_numbers(source, *numbers)
    axes = {"contexts": "rounds, arms, features", "shared": "rounds, features"}
    require_axes(source, axes | {"item_features": "items, features"})
    leading = next((name for name in ("contexts", "shared") if name in shapes), None)
    if leading is None:
        raise InputError(f"{source.label} has no array 'contexts' or 'shared' beside its actions.")
    rounds = shapes[leading][0]
    own, shared = (shapes.get(name, (0,))[-1] for name in ("contexts", "shared"))
    sizes = Sizes(rounds, _count_arms(source, offering), shared, own)
    one_each: dict[str | None, list[tuple[int, ...]]] = {
        name: [(rounds,), (rounds, 1)] for name in ("actions", paying, "propensities", "position")
    }
    require_fit(source, sizes, leading, {**one_each, offering: [sizes[:2]]}, MAX_DECISIONS)
    return sizes


def _count_arms(source: ArraySource, offering: str | None) -> int:
    for name, axis in (("contexts", 1), ("ids", -1), (offering or "", -1), ("item_features", 0)):
        if name in source.headers and source.headers[name].shape:
            return source.headers[name].shape[axis]
    if "n_actions" in source.headers:
        return int(source.load("n_actions").item())
    actions = source.load("actions")
    if actions.dtype.kind not in "iuf" or not np.isfinite(actions).all():
        raise InputError(f"{source.label}: 'actions' must be places from 0, or texts among 'ids'.")
    return int(actions.max(initial=0)) + 1


def _places(
    source: ArraySource, ids: NDArray[np.int32], items: NDArray[Any], available: NDArray[np.bool_]
) -> NDArray[np.int32]:
    actions = source.load("actions").reshape(-1, 1)
    is_text = actions.dtype.kind in "US"
    names = items.astype(str)[ids] if is_text else np.arange(ids.shape[1])
    matches = available & (names == (actions.astype(str) if is_text else actions))
    if (unmatched := ~matches.any(axis=1)).any():
        at = int(unmatched.argmax())
        places = "" if is_text else f" Places count from 0 to {ids.shape[1] - 1}."
        raise InputError(
            f"{source.label}: actions[{at}] is {actions[at].item()!r}, which is not on offer in "
            f"that round.{places}"
        )
    return matches.argmax(axis=1).astype(np.int32)


def _catalogue(source: ArraySource, n_items: int) -> NDArray[np.float32]:
    if "item_features" not in source.headers:
        return np.zeros((n_items, 0), np.float32)
    if (shape := source.headers["item_features"].shape)[0] != n_items:
        raise InputError(
            f"{source.label}: the items' features have shape {shape}, for {n_items} items."
        )
    return finite(source.load("item_features"), "item_features", source.label)
