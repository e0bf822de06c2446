"""The limits that every log must keep, when its items were on offer, and its notes and warnings."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import (
    MAX_ARMS,
    MAX_FEATURES,
    MAX_ITEMS,
    MAX_MAGNITUDE,
    MAX_ROWS,
    MAX_VALUES,
)
from mithridate.datasets.columns import counted
from mithridate.datasets.frames import Frame
from mithridate.datasets.layout import layout_of
from mithridate.datasets.logs.log import Log
from mithridate.datasets.options import LayoutOptions
from mithridate.datasets.tables.features import giveaway_warnings

Where = Callable[[int], str]  # names a shown row as the user knows it: by its row, line or index

_SURVEYED_VALUES = 1_000_000
_OUTLYING = 20  # times the rewards that are large in the ordinary way
_MAX_OUTLIERS, _MIN_PAID = 5, 50


def check_rows(label: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"{label} has {rows:,} rows, and a log may have {MAX_ROWS:,}. Give its latest part."
        )


def check_sizes(label: str, requests: int, arms: int, features: int = 0, items: int = 0) -> None:
    limits = {
        "decisions": (requests, 1, MAX_ROWS),
        "arms in a decision": (arms, 2, MAX_ARMS),
        "features": (features, 0, MAX_FEATURES),
        "items": (items, 0, MAX_ITEMS),
    }
    for what, (count, least, most) in limits.items():
        if not least <= count <= most:
            raise InputError(f"{label} has {count:,} {what}, but the limit is {least} to {most:,}.")


def check_positions(label: str, name: str, count: int) -> None:
    if count > MAX_ARMS:
        raise InputError(
            f"{label} has {count:,} positions in {name!r}; the limit is {MAX_ARMS}. If it is no "
            "place in a list, add ,position=none to the path."
        )


def check_values(label: str, values: int) -> None:
    if values > MAX_VALUES:
        raise InputError(
            f"{label}: the features hold {values:,} values; the limit is {MAX_VALUES:,}. "
            "Use fewer decisions or features."
        )


def check_outcomes(where: Where, rewards: NDArray[Any], propensities: NDArray[Any] | None) -> None:
    if (bad := ~(np.abs(rewards) <= MAX_MAGNITUDE)).any():
        raise InputError(
            f"{where(int(bad.argmax()))}: the reward is missing or not a finite number."
        )
    if propensities is not None and (bad := ~((propensities > 0) & (propensities <= 1))).any():
        value = propensities[bad.argmax()]
        raise InputError(
            f"{where(int(bad.argmax()))}: the propensity is "
            f"{'missing' if np.isnan(value) else format(value, 'g')}. It is the chance with which "
            "the logged arm was chosen, and so above 0 and at most 1."
        )


def checked_log(log: Log, where: Where, cap: float | None = None) -> Log:
    """Check a log's size, cap its amounts, and add the notes that say what it holds."""
    check_sizes(log.label, log.n_requests, log.n_places, len(log.features), len(log.items))
    notes = [*(log.account.notes if log.account else ()), *_feature_notes(log), *log.notes]
    unplaced = log.account.questions(log.label) if log.account else ()
    if log.is_full:
        return replace(log, notes=tuple(notes), warnings=unplaced)
    notes += _position_notes(log)
    amounts = log.shown.amounts
    if cap is None:
        outliers = [text for name in amounts for text in _outliers(name, amounts[name], where)]
    else:
        count, outliers = sum(np.sum(np.abs(values) > cap) for values in amounts.values()), []
        notes.append(f"Capped {counted(count, 'amount')} at a size of {cap:g}.")
        capped = {name: values.clip(-cap, cap) for name, values in amounts.items()}
        log = replace(log, shown=log.shown._replace(**capped))
    return replace(
        log, notes=(_summary(log), *notes), warnings=(*unplaced, *_leaks(log), *outliers)
    )


def _summary(log: Log) -> str:
    what = counted(round(log.shown.count.sum()), "decision")
    if len(log.shown.request) > log.n_requests:
        what = counted(log.n_requests, "request")
    if log.slots > 1:
        what += f" in {log.slots} positions"
    if log.users is not None:
        what += f", by {counted(int(log.users.max()) + 1, 'user')},"
    arms = counted(len(log.items), "item")
    if log.candidates is not None:
        counts = log.candidates.available.sum(axis=1)
        arms = (f"{counts.min()} to " if np.ptp(counts) else "") + counted(counts.max(), "arm")
    return (
        f"Read {log.label} as a log of {what} among {arms}, with "
        f"{counted(len(log.features), 'feature')}. The mean reward is {log.mean_reward:z.4g}."
    )


def _feature_notes(log: Log) -> list[str]:
    """Every feature, by the column that it comes from."""

    def listed(frame: Frame) -> str:
        widths = Counter(feature.column for feature in frame.features)
        return ", ".join(repr(name) + f" ({n} features)" * (n > 1) for name, n in widths.items())

    subjects = "The request is", "Each candidate is", "The item is"
    return [
        f"{subject} described by {listed(frame)}."
        for subject, frame in zip(subjects, log.frames, strict=True)
        if frame.features
    ]


def _position_notes(log: Log) -> list[str]:
    if log.slots == 1:
        return []
    held = np.zeros((len(log.items), log.slots), bool)
    held[log.shown.item, log.shown.position] = True
    if (held.sum(axis=1) > 1).any():
        return []
    return [
        "No item ever changes its position, so the log cannot tell how much a position is seen "
        "from how much its items appeal."
    ]


def _leaks(log: Log) -> tuple[str, ...]:
    """Of the requests' columns, against whether a request paid more than the least."""
    shown = log.shown
    if not log.requests.features:
        return ()
    is_paid = shown.answered & (shown.reward != np.quantile(shown.reward, 0.5, method="lower"))
    pays = np.bincount(shown.request, is_paid, log.n_requests) > 0
    return giveaway_warnings(log.label, log.requests, pays)


def _outliers(name: str, amounts: NDArray[np.float32], where: Where) -> list[str]:
    """A few amounts that dwarf the rest decide which item looks best, and nothing else does."""
    sizes = np.abs(amounts.astype(float))
    if len(paid := sizes[sizes > 0]) < _MIN_PAID:
        return []
    ordinary = np.partition(paid, -_MAX_OUTLIERS - 1)[-_MAX_OUTLIERS - 1]
    huge = paid[paid > _OUTLYING * ordinary]
    if np.sum(huge**2) <= np.sum(paid**2) / 2:
        return []
    return [
        f"{where(int(sizes.argmax()))}: the {name} is an outlier, over {_OUTLYING} times as large "
        f"as all but {_MAX_OUTLIERS} others, and would decide the audit. Correct it, or add "
        f",cap={float(f'{2 * ordinary:.1g}'):g} to the path."
    ]


# An item has left once it stays away this many times as long as it ever did, and so long that
# it would have been explored this often. Either happens by chance less than once in a thousand.
_LONGER, _EXPECTED_SHOWINGS = 4, 8
_MIN_SHOWINGS = 10


def with_offer_windows(log: Log, is_in_order: bool = True) -> Log:
    """An item is on offer from its first showing until it should have been shown again."""
    always = replace(log, notes=(*log.notes, "Every item is taken to be always on offer."))
    if not is_in_order:
        return always
    shown, count = log.shown, log.n_requests
    order = np.argsort(shown.item.astype(np.int16), kind="stable")
    when, sizes = shown.request[order], np.bincount(shown.item)
    firsts = np.cumsum(sizes) - sizes
    waits = np.diff(when, prepend=0)
    waits[firsts] = 0
    longest = np.maximum.reduceat(waits, firsts)
    patience = _LONGER * np.where(sizes >= _MIN_SHOWINGS, longest, max(longest.max(), count // 4))
    if shown.propensity is not None:
        rarest = np.minimum.reduceat(shown.propensity[order], firsts)
        # A favourite has never met the floor of exploration, which the other items show.
        floor = np.minimum(rarest, np.quantile(rarest, 0.5, method="lower"))
        patience = np.maximum(patience, _EXPECTED_SHOWINGS / floor)
    first, last = when[firsts], when[firsts + sizes - 1]
    came, left = first > patience, count - 1 - last > patience
    if not (came | left).any() or np.sum(~left) < max(log.slots, 2):
        return always
    usual_wait = (last - first) // np.maximum(sizes - 1, 1)
    note = (
        f"Judging by when each was shown, {counted(int(came.sum()), 'item')} came later and "
        f"{int(left.sum()):,} left, so {int(np.sum(~left)):,} are on offer at the end. To offer "
        "them all throughout, add ,offer=all to the path."
    )
    return replace(
        log,
        arrives=np.where(came, first, 0).astype(np.int32),
        leaves=np.where(left, last + 1 + usual_wait, count).astype(np.int32),
        notes=(*log.notes, note),
    )


def with_layout(log: Log, options: LayoutOptions) -> Log:
    """Add what some of its requests, and the user, say of shared features and one-hot groups."""
    most = _SURVEYED_VALUES // (log.n_places * len(log.features) + 1) + 100
    some = log.offers(np.arange(0, log.n_requests, math.ceil(log.n_requests / most)))
    sources = [feature.column for feature in log.features]
    layout, notes = layout_of(
        some.shared, some.own, log.feature_names, options, log.layout.one_hot, sources
    )
    return replace(log, found_layout=layout, notes=(*log.notes, *notes))
