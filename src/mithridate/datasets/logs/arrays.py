"""A log as named arrays, under our names or those of the Open Bandit Pipeline."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets.arrays import ArraySource
from mithridate.datasets.columns import listing
from mithridate.datasets.frames import Frame
from mithridate.datasets.logs.checks import MAX_ROWS, check_outcomes, concluded
from mithridate.datasets.logs.log import Candidates, Log, Shown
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
    # The Pipeline's position=None is saved as a pickled object, which is never opened.
    given = [name for name, h in source.headers.items() if h.shape or h.dtype != object]
    names = {_OTHER_NAMES.get(name, name): name for name in given}
    if len(names) < len(given):
        twice = [name for name in given if names[_OTHER_NAMES.get(name, name)] != name]
        other = names[_OTHER_NAMES.get(twice[0], twice[0])]
        raise InputError(f"{source.label} has both {twice[0]!r} and {other!r}; keep one of them.")
    if "context" in source.headers and len(source.headers["context"].shape) == 3:
        names["contexts"] = names.pop("shared")
    headers = {name: source.headers[theirs] for name, theirs in names.items()}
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


def read_array_log(given: ArraySource) -> Log:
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
    catalogue = _catalogue(source, len(items))
    if unused := [name for name in headers if name not in {*_USED, *_OTHER_NAMES.values()}]:
        notes.append(f"Ignored the arrays {listing(unused)}.")
    places = _places(source, ids, items, available)
    shown = Shown.one_each(ids[np.arange(sizes.rounds), places], places, rewards, propensities)
    if "position" in headers:
        positions = np.unique(source.load("position").ravel(), return_inverse=True)[1]
        shown = shown._replace(position=positions.astype(np.int16))
    own = Frame.of_matrix(contexts.reshape(ids.size, sizes.own), names[sizes.shared :])
    is_plain = (
        not sizes.own
        and available.all()
        and len(items) == sizes.arms
        and (ids == np.arange(sizes.arms)).all()
    )
    log = Log(
        label=label,
        notes=tuple(notes),
        requests=Frame.of_matrix(shared, names[: sizes.shared]),
        weights=np.broadcast_to(1.0, sizes.rounds),
        items=items,
        names_items="ids" in headers or offering is not None or bool(sizes.shared) or not sizes.own,
        catalogue=Frame.of_matrix(catalogue, [f"item_{at}" for at in range(catalogue.shape[1])]),
        arrives=np.zeros(len(items), np.int32),
        leaves=np.full(len(items), sizes.rounds, np.int32),
        candidates=None if is_plain else Candidates(ids, available, own),
        shown=shown,
    )
    return concluded(log, lambda at: f"{label}, index {at}")


def _checked_sizes(source: ArraySource, paying: str, offering: str | None) -> Sizes:
    shapes = {name: header.shape for name, header in source.headers.items()}
    numbers = "shared", "contexts", "item_features", "propensities", paying, offering
    require_numbers(source, *numbers)
    axes = {"contexts": "rounds, arms, features", "shared": "rounds, features"}
    require_axes(source, axes | {"item_features": "items, features"})
    leading = next(name for name in ("contexts", "shared", paying) if name in shapes)
    rounds = shapes[leading][0]
    own, shared = (shapes.get(name, (0,))[-1] for name in ("contexts", "shared"))
    sizes = Sizes(rounds, _count_arms(source, offering), shared, own)
    one_each: dict[str | None, list[tuple[int, ...]]] = {
        name: [(rounds,), (rounds, 1)] for name in ("actions", paying, "propensities", "position")
    }
    require_fit(source, sizes, leading, {**one_each, offering: [sizes[:2]]}, MAX_ROWS)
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
