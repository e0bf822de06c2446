"""The one value that every reader of logs gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.frames import Feature, Frame, checksum_of
from mithridate.datasets.layout import Layout
from mithridate.datasets.logs.account import Account
from mithridate.datasets.logs.description import AMOUNTS, Description


class Shown(NamedTuple):
    """One row for each item shown, in order of request and then of position."""

    request: NDArray[np.int32]  # an index into the log's requests
    item: NDArray[np.int32]  # an index into its items
    place: NDArray[np.int32]  # among the request's candidates; the item, if the log lists none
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
    ) -> "Shown":
        """One row, in the first position, for each request."""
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

    def take(self, rows: NDArray[Any] | slice) -> "Shown":
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return Shown(*columns)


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
    own: NDArray[np.float32]  # (n, places, d): the candidates' features, then the catalogue's
    ids: NDArray[np.int32]
    available: NDArray[np.bool_]


class Names(NamedTuple):
    """What the log calls the columns that play a part."""

    item: str = "item_id"
    reward: str = "reward"
    is_cost: bool = False  # whether that column holds minus the reward
    request: str | None = None
    user: str | None = None
    time: str | None = None
    age: str | None = None
    position: str | None = None
    value: str | None = None
    spend: str | None = None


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
    names: Names = Names()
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

    shown: Shown
    is_full: bool = False  # whether `shown` holds every candidate, which makes it traffic
    has_gaps: bool = False  # whether the rows of some items were taken out of its lists
    found_layout: Layout | None = None  # if the features' values, or the user, say more

    @property
    def n_requests(self) -> int:
        return self.requests.length

    @property
    def n_places(self) -> int:
        return len(self.items) if self.candidates is None else self.candidates.ids.shape[1]

    @cached_property
    def slots(self) -> int:
        """The number of positions."""
        return int(self.shown.position.max()) + 1

    @cached_property
    def is_logged_out(self) -> NDArray[np.bool_]:
        """The requests with a blank for their user."""
        if self.users is None or self.names.user is None:
            return np.zeros(self.n_requests, bool)
        return self.requests[self.names.user].is_missing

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
        return np.asarray(is_first & (self.shown.position == 0) if self.has_gaps else is_first)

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
        """These requests, with the items that were on offer in each."""
        if self.candidates is None:
            available = (self.arrives <= requests[:, None]) & (requests[:, None] < self.leaves)
            first = available.argmax(axis=1)[:, None]
            ids = np.where(available, np.arange(self.n_places), first).astype(np.int32)
        else:
            ids, available = self.candidates.ids[requests], self.candidates.available[requests]
        pairs = requests[:, None].astype(np.int64) * self.n_places + np.arange(self.n_places)
        own = [self.frames[1].encode(pairs), self.catalogue.encode()[ids]]
        return Offers(self.requests.encode(requests), np.concatenate(own, axis=2), ids, available)

    @cached_property
    def checksum(self) -> str:
        """Of all that a simulator or a user's code rests on, but for the items' ids."""
        frames = [frame.checksum for frame in self.frames]
        arrays = self.weights, self.users, self.times, self.arrives, self.leaves, *self.shown
        plain = self.names, self.names_items, self.layout, frames
        return checksum_of(plain, [*arrays, *(self.candidates or ())[:2]])
