"""The `Log` that every reader gives, the limits that it must keep, and its notes."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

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
from mithridate.data.columns import counted
from mithridate.data.features import giveaway_warnings
from mithridate.data.frames import Feature, Frame, Layout, Roles, checksum_of, layout_of
from mithridate.data.logs.description import AMOUNTS, Account, Description
from mithridate.data.spec import LayoutOptions


class LoggedRows(NamedTuple):
    """One row for each item shown, in order of request and then of position."""

    request: NDArray[np.int32]  # an index into the log's requests
    item: NDArray[np.int32]  # an index into its items
    arm: NDArray[np.int32]  # among the request's candidates; the item, if the log lists none
    position: NDArray[np.int16]  # from 0
    reward: NDArray[np.float32]  # of one showing; 0 where no feedback came
    answered: NDArray[np.bool_]  # whether feedback came
    count: NDArray[np.float64]  # type: ignore[assignment]  # of showings, all alike
    propensity: NDArray[np.float64] | None = None  # of this item in this position
    value: NDArray[np.float32] | None = None  # of one showing
    spend: NDArray[np.float32] | None = None

    @classmethod
    def one_each(
        cls,
        items: NDArray[np.int32],
        places: NDArray[Any],
        rewards: NDArray[Any],
        propensities: NDArray[Any] | None,
    ) -> "LoggedRows":
        """Make one row, in the first position, for each request."""
        count = len(items)
        return cls(
            np.arange(count, dtype=np.int32),
            items,
            places.astype(np.int32),
            np.zeros(count, np.int16),
            rewards.astype(np.float32),
            np.broadcast_to(True, count),
            np.broadcast_to(1.0, count),
            None if propensities is None else propensities.astype(float),
        )

    @property
    def amounts(self) -> dict[Any, NDArray[np.float32]]:
        """The reward, and the value and the spend if the log has them."""
        return {name: one for name in AMOUNTS if (one := getattr(self, name)) is not None}

    def take(self, rows: NDArray[Any] | slice) -> "LoggedRows":
        """Return these rows alone."""
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return LoggedRows(*columns)


class Candidates(NamedTuple):
    """What each request chose among. A place that is not on offer copies one that is."""

    ids: NDArray[np.int32]  # (requests, places): indices into the log's items
    available: NDArray[np.bool_]  # (requests, places)
    columns: Frame  # of a request and an item together, in the row `request * places + place`

    @classmethod
    def of_all(cls, requests: int, items: int, columns: Frame) -> "Candidates":
        """Every item in every request, which takes no memory."""
        ids = np.broadcast_to(np.arange(items, dtype=np.int32), (requests, items))
        return cls(ids, np.broadcast_to(True, ids.shape), columns)


class Offers(NamedTuple):
    """Some of a log's requests, encoded."""

    shared: NDArray[np.float32]  # (n, s)
    arm_features: NDArray[
        np.float32
    ]  # (n, places, d): the candidates' features, then the catalogue's
    ids: NDArray[np.int32]
    available: NDArray[np.bool_]


class Provenance(NamedTuple):
    """How a table's rows became a log, so that a team's own pipeline can read them the same way."""

    description: Description
    lookups: tuple[str, ...]  # "items" or "users", for each table that was joined
    is_reordered: bool
    has_simple_events: bool  # whether each is a click, and all are joined by the same columns
    has_copies: bool
    is_reward_an_event: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Log:
    """Requests in order of time, and what was shown for each. Any frame may lack features.

    An arm's features are the request's, then the candidate's, then the item's.
    """

    label: str
    roles: Roles = Roles()
    provenance: Provenance | None = None  # if it was read from a table
    account: Account | None = None  # if it was read from rows
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # reasons why an audit of it must not pass

    requests: Frame  # with the columns of the request's id, user and time, which are no features
    weights: NDArray[np.float64]  # how many requests each stands for
    users: NDArray[np.int32] | None = None  # numbered from 0; each blank has a number of its own
    times: NDArray[np.float64] | None = None  # in seconds, rising
    time_unit: str = "us"  # of the column that holds them

    items: NDArray[Any]  # their ids
    names_items: bool = True  # whether an item is more than a place in a shuffled slate
    catalogue: Frame  # one row for each item
    arrives: NDArray[np.int32]  # the first request in which each item is on offer
    leaves: NDArray[np.int32]  # the first in which it no longer is, or the number of requests
    candidates: Candidates | None = None  # only if the log lists them, or has features of theirs

    shown: LoggedRows
    is_full: bool = False  # whether `shown` holds every candidate, which makes it traffic
    are_interactions: bool = False  # whether `shown` holds what users took, and no list
    event_types: NDArray[Any] | None = None  # if the rewards of interactions are codes into these
    has_dropped_items: bool = False  # whether the rows of some items were taken out of its lists
    found_layout: Layout | None = None  # if the features' values, or the user, say more

    @property
    def n_requests(self) -> int:
        return self.requests.length

    @property
    def n_arms(self) -> int:
        return len(self.items) if self.candidates is None else self.candidates.ids.shape[1]

    @cached_property
    def slots(self) -> int:
        """The number of positions."""
        return int(self.shown.position.max()) + 1

    @cached_property
    def is_logged_out(self) -> NDArray[np.bool_]:
        """The requests with a blank for their user."""
        if self.users is None or self.roles.user is None:
            return np.zeros(self.n_requests, bool)
        return self.requests[self.roles.user].is_missing

    @property
    def on_offer_at_end(self) -> NDArray[np.bool_]:
        return self.leaves == self.n_requests

    @cached_property
    def first_rows(self) -> NDArray[np.intp]:
        """Request r has the rows of `shown` from `first_rows[r]` up to `first_rows[r + 1]`."""
        return np.searchsorted(self.shown.request, np.arange(self.n_requests + 1, dtype=np.int32))

    @property
    def is_leading(self) -> NDArray[np.bool_]:
        """The rows that were chosen first, so that their propensities depend on no other row."""
        is_first = np.diff(self.shown.request, prepend=-1) > 0
        return np.asarray(
            is_first & (self.shown.position == 0) if self.has_dropped_items else is_first
        )

    @property
    def frames(self) -> tuple[Frame, Frame, Frame]:
        """In the order of their features."""
        pairs = Frame(0) if self.candidates is None else self.candidates.columns
        return self.requests, pairs, self.catalogue

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return tuple(feature for frame in self.frames for feature in frame.features)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def layout(self) -> Layout:
        if self.found_layout is not None:
            return self.found_layout
        firsts = np.cumsum([0, *(len(frame.features) for frame in self.frames)]).tolist()
        groups = map(Frame.one_hot, self.frames, firsts)
        return Layout(tuple(range(firsts[1])), tuple(group for some in groups for group in some))

    @property
    def mean_reward(self) -> float:
        weights = self.weights[self.shown.request] * self.shown.answered
        return float(np.average(self.shown.reward, weights=weights))

    def offers(self, requests: NDArray[np.integer[Any]]) -> Offers:
        """Encode some requests, with the items that were on offer in each."""
        if self.candidates is None:
            available = (self.arrives <= requests[:, None]) & (requests[:, None] < self.leaves)
            first = available.argmax(axis=1)[:, None]
            ids = np.where(available, np.arange(self.n_arms), first).astype(np.int32)
        else:
            ids, available = self.candidates.ids[requests], self.candidates.available[requests]
        pairs = requests[:, None].astype(np.int64) * self.n_arms + np.arange(self.n_arms)
        own = [self.frames[1].encode(pairs), self.catalogue.encode()[ids]]
        return Offers(self.requests.encode(requests), np.concatenate(own, axis=2), ids, available)

    @cached_property
    def checksum(self) -> str:
        """Of all that a simulator or a user's code rests on, but for the items' ids."""
        frames = [frame.checksum for frame in self.frames]
        arrays = self.weights, self.users, self.times, self.arrives, self.leaves, *self.shown
        plain = self.roles, self.names_items, self.layout, frames
        return checksum_of(plain, [*arrays, *(self.candidates or ())[:2]])


Where = Callable[[int], str]  # names a shown row as the user knows it: by its row, line or index

_SURVEYED_VALUES = 1_000_000
_OUTLYING = 20  # times the rewards that are large in the ordinary way
_MAX_OUTLIERS, _MIN_PAID = 5, 50


def check_rows(label: str, rows: int) -> None:
    """Refuse a log with too many rows."""
    if rows > MAX_ROWS:
        raise InputError(
            f"{label} has {rows:,} rows, and a log may have {MAX_ROWS:,}. Give its latest part."
        )


def check_sizes(label: str, requests: int, arms: int, features: int = 0, items: int = 0) -> None:
    """Refuse a log with too few or too many requests, arms, features or items."""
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
    """Refuse a column of positions with more values than a list can have."""
    if count > MAX_ARMS:
        raise InputError(
            f"{label} has {count:,} positions in {name!r}; the limit is {MAX_ARMS}. If it is no "
            "place in a list, add ,position=none to the path."
        )


def check_values(label: str, values: int) -> None:
    """Refuse features that would hold too many values."""
    if values > MAX_VALUES:
        raise InputError(
            f"{label}: the features hold {values:,} values; the limit is {MAX_VALUES:,}. "
            "Use fewer decisions or features."
        )


def check_outcomes(where: Where, rewards: NDArray[Any], propensities: NDArray[Any] | None) -> None:
    """Refuse the first reward that is not finite, or propensity that is no probability."""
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


def finish_log(log: Log, where: Where, cap: float | None = None) -> Log:
    """Check a log's size, cap its amounts, and add the notes that say what it holds."""
    arms = min(log.n_arms, MAX_ARMS) if log.are_interactions else log.n_arms
    check_sizes(log.label, log.n_requests, arms, len(log.features), len(log.items))
    notes = [*(log.account.notes if log.account else ()), *_feature_notes(log), *log.notes]
    unplaced = log.account.questions(log.label) if log.account else ()
    if log.is_full:
        return replace(log, notes=tuple(notes), warnings=unplaced)
    if log.are_interactions:
        return replace(log, notes=(_interactions_summary(log), *notes))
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


def _interactions_summary(log: Log) -> str:
    assert log.users is not None
    users = len(np.unique(log.users[~log.is_logged_out]))
    return (
        f"Read {log.label} as {counted(log.n_requests, 'interaction')} of "
        f"{counted(users, 'user')} with {counted(len(log.items), 'item')}."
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
    """Put each item on offer from its first showing until it should have been shown again."""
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
    if log.are_interactions:
        return log
    most = _SURVEYED_VALUES // (log.n_arms * len(log.features) + 1) + 100
    some = log.offers(np.arange(0, log.n_requests, math.ceil(log.n_requests / most)))
    sources = [feature.column for feature in log.features]
    layout, notes = layout_of(
        some.shared, some.arm_features, log.feature_names, options, log.layout.one_hot, sources
    )
    return replace(log, found_layout=layout, notes=(*log.notes, *notes))
