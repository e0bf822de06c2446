"""Who comes after a log ends: its users, as often as they are likely to return, and new ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import (
    DAY,
    NO_ARM,
    NO_USER,
    Feedback,
    Flags,
    Indices,
    Requests,
)
from mithridate.bandits.model.schema import Schema
from mithridate.bandits.worlds.base import BLOCK
from mithridate.bandits.worlds.logs.samples import rows_of
from mithridate.bandits.worlds.table_schema import table_schema
from mithridate.datasets.logs.log import Log

_MAX_NEW_USERS = 500_000_000


class Activity(NamedTuple):
    """How many requests to expect, in a stretch as long as the log."""

    returning: NDArray[np.float64]  # from each of its users
    new: float  # from users that it never saw
    n_new: float  # how many of those there are
    logged_out: float  # from visitors with no account

    @classmethod
    def of(cls, log: Log) -> Self | None:
        """By Good and Turing's rule. The log's own counts would bring no new user.

        The unseen will come as often as those who came once did, and those as often as the users
        who came twice did.
        """
        if log.users is None or log.is_logged_out.all():
            return None
        has_account = ~log.is_logged_out
        visits = np.bincount(log.users, log.weights * has_account)
        times = np.bincount(log.users, log.shown.count[log.first_rows[:-1]] * has_account)
        once, twice = times == 1, np.sum(times == 2)
        unit = visits.sum() / times.sum()
        returns = min(2 * twice, 3 * once.sum())
        discount = returns / max(np.sum(times > 1), 1)
        expected = np.where(once, returns / max(once.sum(), 1), np.maximum(times - discount, 0))
        # Chao's estimate of how many were never seen.
        n_new = 1 + once.sum() * (once.sum() - 1.0) / (2 * (twice + 1))
        logged_out = float(log.weights[log.is_logged_out].sum())
        return cls(expected * unit, float(once.sum() * unit), float(n_new), logged_out)

    @property
    def max_new_users(self) -> int:
        return int(min(self.n_new + len(self.returning) + 1, _MAX_NEW_USERS))


class ArrivalRates(NamedTuple):
    """A pool of a log's requests. Each comes from its own user, or from a new user who is alike."""

    odds: NDArray[np.float64]  # cumulative: each from its own user, then each from a new user
    n_new_users: int = 1

    @classmethod
    def of(
        cls,
        weights: NDArray[np.float64],
        users: Indices | None = None,
        activity: Activity | None = None,
    ) -> Self:
        """A user with no request in the pool counts as a new user. NO_USER stays logged out."""
        if users is None or activity is None or (users == NO_USER).all():
            return cls(_cumulative(weights, 0 * weights))
        has_account = users != NO_USER
        own, alike = np.zeros((2, len(users)))
        own[~has_account] = (
            activity.logged_out * weights[~has_account] / weights[~has_account].sum()
        )

        users, weights = users[has_account], weights[has_account]
        returning, pooled = (
            activity.returning[users],
            np.bincount(users, weights, len(activity.returning)),
        )
        own[has_account] = returning * weights / pooled[users]
        alike[has_account] = weights / np.maximum(returning, returning.min() + 1) ** 2
        absent = activity.returning[pooled == 0]
        unseen = activity.new + absent.sum()
        # As many equally active new users as would meet each other as often.
        squares = activity.new**2 / activity.n_new + absent @ absent
        count = np.clip(unseen**2 / max(squares, 1e-9), 1, activity.max_new_users)
        return cls(_cumulative(own, unseen * alike / alike.sum()), int(count))

    def draw(self, stream: np.random.Generator, count: int) -> tuple[Indices, Indices]:
        """Places in the pool, and for each the new user's number, or NO_USER."""
        size, uniforms = len(self.odds) // 2, stream.random(count)
        known = self.odds[size - 1]
        share = (1 - known) / self.n_new_users
        new_user = np.where(
            uniforms < known, NO_USER, (uniforms - known) // max(share, 1e-300)
        ).astype(np.int64)
        # One new user always makes the same request.
        uniforms = np.where(uniforms < known, uniforms, known + (new_user + 0.5) * share)
        return np.searchsorted(self.odds, uniforms, side="right") % size, new_user


def _cumulative(own: NDArray[np.float64], unseen: NDArray[np.float64]) -> NDArray[np.float64]:
    odds = np.cumsum([own, unseen])
    return np.asarray(odds / odds[-1])


@dataclass(frozen=True, eq=False, kw_only=True)
class Arrivals:
    """Users recur, time goes on, and the items are those that were on offer at the log's end."""

    log: Log  # it need hold only the requests of `past` and `pool`
    past: Indices  # the history, in order
    pool: Indices  # the requests that may come again
    on_offer: Flags  # by item
    newcomers: int = 0  # the most users that a run may add to the log's
    end: float = np.nan  # the log's last time
    pace: float = np.nan  # seconds from one request to the next

    @cached_property
    def schema(self) -> Schema:
        return table_schema(self.log, self.newcomers)

    def logged(self, first: int, count: int, slots: int) -> Feedback:
        """Return some requests of the history, as they were logged."""
        log, sources = self.log, self.past[first : first + count]
        rows, owners = rows_of(log, sources)
        shown, shape = log.shown.take(rows), (len(sources), slots)
        arms, rewards, kept = (
            np.full(shape, NO_ARM),
            np.zeros(shape, np.float32),
            np.zeros(shape, bool),
        )
        at = owners, shown.position
        arms[at], rewards[at], kept[at] = shown.place, shown.reward, shown.answered
        return Feedback(self._requests(sources, offered_in(log, sources)), arms, rewards, kept)

    def draw(
        self, rates: ArrivalRates, stream: np.random.Generator, index: int
    ) -> tuple[Requests, Indices]:
        """Return a block of requests, and the place of each in the pool."""
        log, (places, new_user) = self.log, rates.draw(stream, BLOCK)
        sources = self.pool[places]
        requests = self._requests(sources, offered_in(log, sources, self.on_offer))
        first_new = self.schema.n_users - self.newcomers
        user = np.where(new_user == NO_USER, requests.user, first_new + new_user)
        time = self.end + self.pace * (index * BLOCK + np.arange(1, BLOCK + 1))
        if log.names.age and log.times is not None:
            column = log.requests[log.names.age]
            days = np.floor((time - requests.time) / DAY)
            requests = requests._replace(age=column.values[sources] + days)
            if column.is_feature:
                requests.shared[:, log.requests.spans[column.name].start] += days / column.scale
        return requests._replace(user=user, time=time), places

    def _requests(self, sources: Indices, available: Flags) -> Requests:
        log = self.log
        places = np.where(available, np.arange(log.n_places), available.argmax(axis=1)[:, None])
        pairs = sources[:, None].astype(np.int64) * log.n_places + places
        ids = places if log.candidates is None else log.candidates.ids.ravel()[pairs]
        return Requests.of(
            ids.astype(np.int32),
            available,
            shared=log.requests.encode(sources),
            own=log.frames[1].encode(pairs),
            user=users_of(log, sources),
            time=None if log.times is None else log.times[sources],
            source=sources,
        )


def users_of(log: Log, requests: Indices) -> Indices | None:
    """The user of each of these requests, which is NO_USER for one that is logged out."""
    if log.users is None:
        return None
    return np.where(log.is_logged_out[requests], NO_USER, log.users[requests].astype(np.int64))


def offered_in(log: Log, requests: Indices, on_offer: Flags | None = None) -> Flags:
    """Which places these requests offered, or would offer of the items `on_offer`."""
    if log.candidates is not None:
        listed = log.candidates.available[requests]
        return listed if on_offer is None else listed & on_offer[log.candidates.ids[requests]]
    if on_offer is not None:
        return np.tile(on_offer, (len(requests), 1))
    return (log.arrives <= requests[:, None]) & (requests[:, None] < log.leaves)
