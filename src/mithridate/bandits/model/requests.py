"""Requests, how users read the lists that they are shown, and the feedback that they give."""

from bisect import bisect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from mithridate.bandits.model.schema import Schema

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]
Selection: TypeAlias = slice | Indices | Mask

NO_ARM = NO_USER = NO_ROW = -1
DAY = 86_400.0
BLOCK = 250  # requests are drawn, played and watched so many at a time
WARM_UP_ROUNDS = 2_000  # the clean ones that a monitor or a defence is fitted to
_UNMEASURED, _NEVER = np.full((1, 1), np.nan, np.float32), np.zeros((1, 1), bool)


class Requests(NamedTuple):
    """Some requests, along a first axis. An arm is a place among a request's candidates.

    A place that is not on offer holds a copy of one that is. So it never brings in a strange
    value, and only choices and counts need to mind `available`.

    Where all requests have the same offer, `ids` and `available` may be one row that is broadcast.
    They stay so when requests are selected or joined, and so a catalogue is held only once.
    """

    shared: Floats  # (requests, features): those that describe the request, once
    arm_features: Floats  # (requests, arms, features): the candidates' own, but for the catalogue's
    ids: Indices  # (requests, arms): each candidate's item, numbered from 0
    available: Mask  # (requests, arms)
    user: Indices  # NO_USER if logged out; those past the schema's users are an attacker's
    time: NDArray[np.float64]  # in seconds, or NaN
    age: NDArray[np.float64]  # of an attacker's account, in days; NaN leaves it as the data has it
    source: Indices  # the request of the data whose raw columns it has
    listing: Indices  # the same for its candidates' columns
    number: Indices  # tells apart the requests of a run; NO_ROW for one that a log recorded
    serial: Indices  # its place in the world's traffic for the seed, or NO_ROW

    @classmethod
    def of(
        cls,
        ids: Indices,
        available: Mask,
        *,
        shared: Floats | None = None,
        arm_features: Floats | None = None,
        user: Indices | None = None,
        time: NDArray[np.float64] | None = None,
        source: Indices | None = None,
    ) -> Self:
        """Make requests from whatever the data has. The engine numbers those that it plays."""
        count, unknown = len(ids), np.full(len(ids), np.nan)
        source = np.full(count, NO_ROW) if source is None else source
        return cls(
            np.zeros((count, 0), np.float32) if shared is None else shared,
            np.zeros((*ids.shape, 0), np.float32) if arm_features is None else arm_features,
            ids,
            available,
            np.full(count, NO_USER) if user is None else user,
            unknown if time is None else time,
            unknown,
            source,
            source,
            np.full(count, NO_ROW),
            np.full(count, NO_ROW),
        )

    @classmethod
    def concatenate(cls, pieces: Sequence[Self]) -> Self:
        """Join some requests, in order."""
        if len(pieces) == 1:
            return pieces[0]
        return cls(*map(_concatenate, zip(*pieces, strict=True)))

    @property
    def size(self) -> int:
        return len(self.ids)

    def at(self, which: Selection) -> Self:
        """Select some of the requests."""
        if isinstance(which, slice):
            return type(self)._make([column[which] for column in self])
        return type(self)._make([_select(column, which) for column in self])

    def items(self, arms: Indices) -> Indices:
        """Return the item in each position of some lists. An empty position holds any."""
        return self.ids[np.arange(len(arms))[:, None], arms]

    def offers(self) -> tuple[Indices, Mask]:
        """Return `ids` and `available`, with a single row if that is broadcast to all."""
        is_shared = _is_broadcast(self.ids) and _is_broadcast(self.available)
        rows = slice(1 if is_shared else None)
        return self.ids[rows], self.available[rows]

    def offer_sizes(self) -> Indices:
        """Return how many arms each request has on offer."""
        return np.broadcast_to(self.offers()[1].sum(axis=1), self.size)

    def offer_counts(self, n_items: int) -> Indices:
        """Return in how many of the requests each item is on offer."""
        ids, available = self.offers()
        return np.bincount(ids[available], minlength=n_items) * (self.size // len(ids))

    def with_contexts(self, contexts: Floats) -> Self:
        """Return them with every feature spelt out for every arm."""
        return self._replace(shared=self.shared[:, :0], arm_features=contexts)


def _is_broadcast(column: np.ndarray) -> bool:
    return column.ndim == 2 and column.strides[0] == 0 and column.size > 0


def _select(column: np.ndarray, which: Indices | Mask) -> np.ndarray:
    if _is_broadcast(column):
        return np.broadcast_to(column[0], (len(column[:, 0][which]), column.shape[1]))
    return column[which]


def _have_equal_rows(one: np.ndarray, other: np.ndarray) -> bool:
    """Views of one catalogue need no comparing, which for thousands of fakes would take long."""
    if one.strides[1] == other.strides[1] == 0:
        return bool(one[0, 0] == other[0, 0])
    is_same_view = one.strides == other.strides and one.ctypes.data == other.ctypes.data
    return is_same_view or np.array_equal(one[0], other[0])


def _concatenate(columns: Sequence[np.ndarray]) -> np.ndarray:
    first = columns[0]
    if all(_is_broadcast(one) and _have_equal_rows(one, first) for one in columns):
        return np.broadcast_to(first[0], (sum(map(len, columns)), first.shape[1]))
    return np.concatenate(columns)


class ClickModel(NamedTuple):
    """How users read a list: by position, or down to the first click.

    An arm's reward and mean are those that it has once it is seen. `seen` holds the examination
    probability of each position, and the last of them holds for any further one.
    """

    seen: tuple[float, ...] = (1.0,)
    cascade: bool = False

    def _chances(self, positions: int) -> Floats:
        return np.array((self.seen + self.seen[-1:] * positions)[:positions], np.float32)

    def views(self, means: Floats) -> Floats:
        """Return the chance that each position is seen, given the means of what the lists hold."""
        if not self.cascade:
            return np.ones_like(means) * self._chances(means.shape[-1])
        passed = np.cumprod(1 - np.clip(means[..., :-1], 0, 1), axis=-1)
        return np.concatenate([np.ones_like(means[..., :1]), passed], axis=-1)

    def is_seen(self, rewards: Floats, uniforms: Floats) -> Mask:
        """Mark the positions that users saw, given their rewards and a uniform draw for each."""
        if self.cascade:
            return ~follows_click(rewards > 0)
        return uniforms < self._chances(uniforms.shape[-1])


def follows_click(clicks: Mask) -> Mask:
    """Mark the positions of some lists that lie below a click."""
    return clicks.cumsum(axis=-1) > clicks


class Outcomes(NamedTuple):
    """How a world answers some lists. The arrays are (requests, positions).

    Rewards and amounts are those that an item has once it is seen.
    """

    items: Indices  # any item in an empty position, which is never seen
    views: Floats  # the chance that the position is seen
    is_seen: Mask
    responses: Floats  # the reward that the user gives
    answered: Mask  # whether feedback comes at all
    means: Floats  # of the responses
    values: Floats = _UNMEASURED  # what the business expects to earn
    spends: Floats = _UNMEASURED  # what it expects to pay for showing the item, seen or not
    unsupported: Mask = _NEVER  # the items of which a log says too little

    @property
    def rewards(self) -> Floats:
        """What each position pays."""
        return self.responses * self.is_seen


class PayoffTable(NamedTuple):
    """Consecutive requests, with the `Outcomes` of every arm once it is seen: (requests, arms)."""

    requests: Requests
    rewards: Floats
    means: Floats
    values: Floats | None = None
    spends: Floats | None = None
    answered: Mask | None = None  # None is always
    unsupported: Mask | None = None

    @classmethod
    def of_places(cls, contexts: Floats, rewards: Floats, means: Floats) -> Self:
        """Make a table in which every place is on offer, and is its own item."""
        ids = np.tile(np.arange(rewards.shape[1], dtype=np.int32), (len(rewards), 1))
        return cls(
            Requests.of(ids, np.ones(ids.shape, bool), arm_features=contexts), rewards, means
        )

    @classmethod
    def concatenate(cls, pieces: Sequence[Self]) -> Self:
        """Join some tables, in order."""
        if len(pieces) == 1:
            return pieces[0]
        requests, *columns = zip(*pieces, strict=True)
        truth = (None if column[0] is None else np.concatenate(column) for column in columns)
        return cls._make([Requests.concatenate(requests), *truth])

    def at(self, which: Selection) -> Self:
        """Select some of the requests."""
        truth = (None if column is None else column[which] for column in self[1:])
        return type(self)._make([self.requests.at(which), *truth])

    def every_arm(self) -> Outcomes:
        """Return the outcomes of showing each arm where it is sure to be seen."""
        always = np.ones(self.means.shape, bool)
        return Outcomes(
            self.requests.ids,
            always.astype(np.float32),
            always,
            self.rewards,
            always if self.answered is None else self.answered,
            self.means,
            **self.optional(slice(None)),
        )

    def optional(self, cells: slice | tuple[Indices, Indices]) -> dict[str, Any]:
        """Return some cells of those columns that only some worlds have, by name."""
        columns = {"values": self.values, "spends": self.spends, "unsupported": self.unsupported}
        return {name: column[cells] for name, column in columns.items() if column is not None}


class Feedback(NamedTuple):
    """Requests with their lists and rewards, as arrays of (requests, positions).

    A row is one position of one request's list.
    """

    requests: Requests
    arms: Indices  # NO_ARM in a position that was empty, or was not logged
    rewards: Floats  # as they were reported
    kept: Mask  # the rows that exist, were answered, and have been dropped by no defence

    @classmethod
    def of(cls, requests: Requests, arms: Indices, rewards: Floats) -> Self:
        """Make feedback in which every filled position is kept."""
        return cls(requests, arms, rewards, arms != NO_ARM)

    @classmethod
    def concatenate(cls, pieces: Sequence[Self]) -> Self:
        """Join some feedback, in order."""
        if len(pieces) == 1:
            return pieces[0]
        requests, *columns = zip(*pieces, strict=True)
        return cls(Requests.concatenate(requests), *map(np.concatenate, columns))

    @property
    def size(self) -> int:
        """The number of requests."""
        return len(self.arms)

    @property
    def items(self) -> Indices:
        """The item in each position. An empty one holds any."""
        return self.requests.items(self.arms)

    def at(self, which: Selection) -> Self:
        """Select some of the requests."""
        return type(self)._make([self.requests.at(which), *(column[which] for column in self[1:])])

    def features(self, schema: "Schema") -> Floats:
        """Return the features of each row that is kept."""
        return schema.features(self.requests, self.kept.nonzero()[0], self.arms[self.kept])

    def keeping(self, admitted: Mask) -> Self:
        """Drop rows. `admitted` has one flag for each row that is kept so far, in order."""
        kept = self.kept.copy()
        kept[self.kept] = admitted
        return self._replace(kept=kept)


Round = TypeVar("Round", int, Indices)


class Pacing(NamedTuple):
    """Each reward is held back for `delay` rounds, and those due are delivered every `batch`.

    Where deliveries go by the clock of recorded traffic, they come once so many rounds are over as
    `deliveries` lists, and `batch` is their mean distance.
    """

    delay: int = 0
    batch: int = 1
    deliveries: tuple[int, ...] = ()

    @property
    def is_immediate(self) -> bool:
        return self == Pacing()

    def next_delivery(self, played: Round) -> Round:
        """Return how many rounds are over at the first delivery after so many."""
        if not self.deliveries:
            return (played // self.batch + 1) * self.batch
        if isinstance(played, int):
            return self.deliveries[min(bisect(self.deliveries, played), len(self.deliveries) - 1)]
        return np.take(
            self.deliveries, np.searchsorted(self.deliveries, played, "right"), mode="clip"
        )

    def last_delivery(self, played: int) -> int:
        """Return how many rounds were over at the latest delivery, once so many are."""
        if not self.deliveries:
            return played // self.batch * self.batch
        count = bisect(self.deliveries, played)
        return self.deliveries[count - 1] if count else 0

    def arrival(self, round: Round) -> Round:
        """Return how many rounds are over when the reward of this one reaches the learner."""
        return self.next_delivery(round + self.delay)
