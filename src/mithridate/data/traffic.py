"""Read arrays as full traffic, which says what every arm would have paid, or as a log."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ROUNDS, MAX_ROWS
from mithridate.data.arrays import (
    ROUND_ARRAYS,
    ArraySource,
    RoundArrays,
    Sizes,
    as_finite_floats,
    first_index,
    offer_name,
    pad_unavailable,
    read_rounds,
    require_axes,
    require_fit,
    require_numbers,
)
from mithridate.data.columns import USUAL_NAMES, column_hint, counted, plain
from mithridate.data.frames import Frame
from mithridate.data.logs.log import Candidates, Log, LoggedRows, check_outcomes, finish_log

_ONLY_CHOSEN = (
    "holds only the chosen arm's reward. To audit it as a log, give 'actions' (the chosen places, "
    "counted from 0), 'rewards' and 'propensities', each with one value a round."
)


class FullTraffic(NamedTuple):
    """Rounds with what every arm pays, by harm, in arrays of rounds by arms."""

    rounds: RoundArrays
    amounts: dict[Any, NDArray[np.float32]]
    are_chances: bool = False  # whether a reward is the chance of paying 1


def read_traffic(source: ArraySource) -> FullTraffic:
    """Read arrays that say what every arm would have paid."""
    label, paying = source.label, _payoff_name(source)
    rounds = read_rounds(source, _checked_sizes(source, paying, offer_name(source)), [paying])
    payoffs = source.load(paying)
    payoffs[~rounds.available] = 0
    if paying == "rewards" and _is_partial_log(source, payoffs):
        raise InputError(f"{label} {_ONLY_CHOSEN}")
    payoffs = as_finite_floats(payoffs, paying, label)
    if paying == "probabilities" and (outside := (payoffs < 0) | (payoffs > 1)).any():
        place = first_index(outside)
        raise InputError(
            f"{label}: probabilities{place} is {payoffs[tuple(place)]:g}, outside 0 to 1. "
            "If these are rewards, name the array 'rewards'."
        )
    amounts = {"reward": pad_unavailable(payoffs, rounds.available)}
    return FullTraffic(_with_summary(label, rounds), amounts, paying == "probabilities")


def traffic_of(log: Log) -> FullTraffic:
    """Tabulate a log that holds every candidate's reward."""
    if log.n_requests > MAX_ROUNDS:
        raise InputError(f"{log.label} has {log.n_requests:,} rounds; the limit is {MAX_ROUNDS:,}.")
    full = "Every candidate has a reward, so this is full traffic, and needs no reward model."
    offers, amounts = log.offers(np.arange(log.n_requests)), {}
    for harm, values in log.shown.amounts.items():
        amounts[harm] = np.zeros(offers.ids.shape, np.float32)
        amounts[harm][log.shown.request, log.shown.arm] = values
        pad_unavailable(amounts[harm], offers.available)
    rounds = RoundArrays(*offers, log.items, log.feature_names, log.names_items, (full, *log.notes))
    return FullTraffic(_with_summary(log.label, rounds), amounts)


def _with_summary(label: str, rounds: RoundArrays) -> RoundArrays:
    sizes, n_shared = rounds.available.sum(axis=1), rounds.shared.shape[1]
    arms = (f"{sizes.min()} to " if np.ptp(sizes) else "") + counted(sizes.max(), "arm")
    items = (
        f" out of {counted(len(rounds.items), 'item')}" if len(rounds.items) > sizes.max() else ""
    )
    shared = f", of which {n_shared} describe the request" if n_shared else ""
    summary = (
        f"Read {counted(len(sizes), 'round')} of {label}, each with {arms}{items} and "
        f"{counted(len(rounds.feature_names), 'feature')}{shared}."
    )
    return rounds._replace(notes=(summary, *rounds.notes))


def _payoff_name(source: ArraySource) -> str:
    names = list(source.headers)
    known = (*ROUND_ARRAYS, "rewards", "probabilities")
    others = [name for name in names if name not in known and len(source.headers[name].shape) > 1]
    if others and not {"contexts", "shared"} & set(names):
        raise InputError(
            f"{source.label} has no array 'contexts' or 'shared'; {column_hint('contexts', names)}"
        )
    for name in ("rewards", "probabilities"):
        if name in names:
            return name
    raise InputError(
        f"{source.label} has no array 'rewards' or 'probabilities'; {column_hint('rewards', names)}"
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
    """Tell whether some arrays are a log: actions, and one reward or cost for each."""
    shapes = {_OTHER_NAMES.get(name, name): h.shape for name, h in source.headers.items()}
    paid = shapes.get("rewards", shapes.get("costs", ()))
    return "actions" in shapes and bool(paid) and paid[1:] in ((), (1,))


def read_array_log(given: ArraySource) -> Log:
    """Read arrays as a log, under our names or those of the Open Bandit Pipeline."""
    source = _renamed(given)
    label, headers = source.label, source.headers
    paying = "rewards" if "rewards" in headers else "costs"
    sizes = _log_sizes(source, paying, offer_name(source))
    rounds = read_rounds(source, sizes, ["n_actions", *_OTHER_NAMES.values()])
    shared, contexts, ids, available, items, names = rounds[:6]
    rewards = source.load(paying).ravel().astype(float) * (-1 if paying == "costs" else 1)
    propensities = source.load("propensities").ravel() if "propensities" in headers else None
    check_outcomes(lambda at: f"{label}, index {at}", rewards, propensities)
    notes = [
        "The reward is " + ("minus 'costs'" if paying == "costs" else "'rewards'") + ", and an "
        "action is an item's id if it is text, and else the chosen arm's place, counted from 0.",
        *rounds.notes,
    ]
    catalogue = _catalogue(source, len(items))
    places = _places(source, ids, items, available)
    shown = LoggedRows.one_each(ids[np.arange(sizes.rounds), places], places, rewards, propensities)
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
        names_items=rounds.names_items or bool(sizes.shared),
        catalogue=Frame.of_matrix(catalogue, [f"item_{at}" for at in range(catalogue.shape[1])]),
        arrives=np.zeros(len(items), np.int32),
        leaves=np.full(len(items), sizes.rounds, np.int32),
        candidates=None if is_plain else Candidates(ids, available, own),
        shown=shown,
    )
    return finish_log(log, lambda at: f"{label}, index {at}")


def _log_sizes(source: ArraySource, paying: str, offering: str | None) -> Sizes:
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
    return as_finite_floats(source.load("item_features"), "item_features", source.label)
