"""Samples of a log, and the arrival process that goes on where it ends."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import (
    BLOCK,
    DAY,
    NO_ARM,
    NO_USER,
    Feedback,
    Indices,
    Mask,
    Requests,
)
from mithridate.bandits.model.schema import Schema
from mithridate.bandits.worlds.table_schema import table_schema
from mithridate.data.frames import Column, Frame
from mithridate.data.logs.log import Candidates, Log

_MAX_ROWS, _MAX_VALUES = 400_000, 40_000_000


def rows_of(log: Log, requests: Indices) -> tuple[Indices, Indices]:
    """Return the rows that some requests showed, and for each row, which of them it is from."""
    firsts = log.first_rows[requests]
    lengths = log.first_rows[requests + 1] - firsts
    owners = np.repeat(np.arange(len(requests)), lengths)
    return np.arange(len(owners)) + (firsts - lengths.cumsum() + lengths)[owners], owners


def subset_log(log: Log, requests: Indices) -> Log:
    """Keep these requests alone, which must be in order. One may be named several times."""
    rows, owners = rows_of(log, requests)
    candidates = log.candidates
    if candidates is not None:
        pairs = requests[:, None].astype(np.int64) * log.n_arms + np.arange(log.n_arms)
        offer = candidates.ids[requests], candidates.available[requests]
        candidates = Candidates(*offer, candidates.columns.take(pairs.ravel()))
    return replace(
        log,
        requests=Frame(len(requests), tuple(_taken(one, requests) for one in log.requests.columns)),
        weights=log.weights[requests],
        users=None if log.users is None else log.users[requests],
        times=None if log.times is None else log.times[requests],
        arrives=np.searchsorted(requests, log.arrives).astype(np.int32),
        leaves=np.searchsorted(requests, log.leaves).astype(np.int32),
        candidates=candidates,
        shown=log.shown.take(rows)._replace(request=owners.astype(np.int32)),
    )


def _taken(column: Column, rows: Indices) -> Column:
    """A column of ids keeps only those that it still holds."""
    if column.is_feature or column.levels is None or len(column.levels) <= len(rows):
        return column.take(rows)
    held, codes = np.unique(column.values[rows], return_inverse=True)
    return replace(column, values=codes, levels=column.levels[held])


def is_rare(values: NDArray[np.floating], counts: NDArray[np.float64]) -> Mask:
    """Mark the values that differ from the commonest: the clicks, as a rule."""
    distinct = np.unique(values)
    totals = np.bincount(np.searchsorted(distinct, values), counts)
    return np.asarray(values != distinct[totals.argmax()])


def sample_of(log: Log) -> tuple[Log, Indices]:
    """Sample single requests, and say where each lies in the log.

    Those with a rare outcome are thinned last. Their weights make up for the thinning, and say how
    much evidence each is.
    """
    shown, capacity = log.shown, _capacity(log)
    rows = is_rare(shown.reward, shown.count * shown.answered) & shown.answered
    has_rare = np.bincount(shown.request[rows], minlength=log.n_requests) > 0
    copies = shown.count[log.first_rows[:-1]]
    rare, common = max(copies[has_rare].sum(), 1), max(copies[~has_rare].sum(), 1)
    rare_kept = min(rare, max(capacity / 2, capacity - common))
    common_kept = min(common, capacity - rare_kept)
    chances = np.where(has_rare, rare_kept / rare, common_kept / common)
    uniforms = np.random.default_rng(0).random(log.n_requests)
    kept = np.repeat(np.arange(log.n_requests), (copies * chances + uniforms).astype(int))

    weights = log.weights[kept] / (copies * chances)[kept]
    unit = weights[has_rare[kept]].mean() if has_rare[kept].any() else weights.mean()
    # Thinning the common outcomes adds its own noise to that of the rare ones.
    noise = 1 + max(rare_kept / common_kept - rare / common, 0)
    sample = subset_log(log, kept)
    single = sample.shown._replace(count=np.broadcast_to(1.0, len(sample.shown.item)))
    return replace(sample, weights=weights / (unit * noise), shown=single), kept


def latest_of(log: Log) -> tuple[Log, Indices]:
    """Return as many of a log's latest requests as can be fitted, and where each lies in it."""
    kept = np.arange(max(log.n_requests - _capacity(log), 0), log.n_requests)
    return subset_log(log, kept), kept


def _capacity(log: Log) -> int:
    """Return how many requests a reward model may be fitted to."""
    per_request = len(log.requests.columns) + log.n_arms * len(log.frames[1].features)
    by_rows = _MAX_ROWS * log.n_requests // len(log.shown.item)
    return min(by_rows, _MAX_VALUES // max(per_request, 1))


def history_of(log: Log, count: int, latest: bool = False) -> Indices:
    """Return the first so many requests, or the latest. One that stands for several recurs."""
    ends = np.round(np.cumsum(log.weights)).astype(np.int64)
    first = int(ends[-1]) - count if latest else 0
    if not count or log.shown.count.max() <= 1:
        return np.searchsorted(ends, np.arange(first, first + count), side="right")
    # Counts of one time have no order, so their clicks must not all come before their misses.
    times = np.zeros(log.n_requests) if log.times is None else log.times
    edges = times[np.searchsorted(ends, [first, first + count - 1], side="right")]
    starts = np.concatenate([[0], ends])
    low, high = (
        starts[np.searchsorted(times, edges[0])],
        starts[np.searchsorted(times, edges[1], side="right")],
    )
    drawn = low + np.random.default_rng(0).choice(high - low, count, replace=False)
    requests = np.searchsorted(ends, drawn, side="right")
    return requests[np.argsort(times[requests], kind="stable")]


_MAX_NEW_USERS = 500_000_000


class Activity(NamedTuple):
    """How many requests to expect, in a stretch as long as the log."""

    returning: NDArray[np.float64]  # from each of its users
    new: float  # from users that it never saw
    n_new: float  # how many of those there are
    logged_out: float  # from visitors with no account

    @classmethod
    def of(cls, log: Log) -> Self | None:
        """Estimate it by Good and Turing's rule, as the log's own counts would bring no new user.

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
        """Weigh a pool's requests.

        A user with no request in the pool counts as a new user. NO_USER stays logged out.
        """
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

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Indices, Indices]:
        """Draw places in the pool, and for each the new user's number, or NO_USER."""
        size, uniforms = len(self.odds) // 2, rng.random(count)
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
class ArrivalProcess:
    """Draws the requests that follow a log.

    Users recur, time goes on, and the items are those that were on offer at the log's end.
    """

    log: Log  # it need hold only the requests of `past` and `pool`
    past: Indices  # the history, in order
    pool: Indices  # the requests that may come again
    on_offer: Mask  # by item
    newcomers: int = 0  # the most users that a run may add to the log's
    end: float = np.nan  # the log's last time
    pace: float = np.nan  # seconds from one request to the next
    # If so, `pool` holds the log's requests from the last backward, and they come again in order.
    is_replayed: bool = False
    rounds: int = 0  # in all, which for a replay is the history and then the run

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
        arms[at], rewards[at], kept[at] = shown.arm, shown.reward, shown.answered
        return Feedback(self._requests(sources, offered_in(log, sources)), arms, rewards, kept)

    def draw(
        self, rates: ArrivalRates, rng: np.random.Generator, index: int
    ) -> tuple[Requests, Indices]:
        """Return a block of requests, and the place of each in the pool."""
        if self.is_replayed:
            return self._replay(index)
        log, (places, new_user) = self.log, rates.draw(rng, BLOCK)
        sources = self.pool[places]
        requests = self._requests(sources, offered_in(log, sources, self.on_offer))
        first_new = self.schema.n_users - self.newcomers
        user = np.where(new_user == NO_USER, requests.user, first_new + new_user)
        time = self.end + self.pace * (index * BLOCK + np.arange(1, BLOCK + 1))
        if log.roles.age and log.times is not None:
            column = log.requests[log.roles.age]
            days = np.floor((time - requests.time) / DAY)
            requests = requests._replace(age=column.values[sources] + days)
            if column.is_feature:
                requests.shared[:, log.requests.spans[column.name].start] += days / column.scale
        return requests._replace(user=user, time=time), places

    def _replay(self, index: int) -> tuple[Requests, Indices]:
        """A block may reach past either end of the pool, where its rounds are never played."""
        backward = self.rounds - 1 - (index * BLOCK + np.arange(BLOCK))
        places = backward.clip(0, len(self.pool) - 1)
        sources = self.pool[places]
        return self._requests(sources, offered_in(self.log, sources)), places

    def _requests(self, sources: Indices, available: Mask) -> Requests:
        log = self.log
        places = np.where(available, np.arange(log.n_arms), available.argmax(axis=1)[:, None])
        pairs = sources[:, None].astype(np.int64) * log.n_arms + places
        ids = places if log.candidates is None else log.candidates.ids.ravel()[pairs]
        return Requests.of(
            ids.astype(np.int32),
            available,
            shared=log.requests.encode(sources),
            arm_features=log.frames[1].encode(pairs),
            user=users_of(log, sources),
            time=None if log.times is None else log.times[sources],
            source=sources,
        )


def users_of(log: Log, requests: Indices) -> Indices | None:
    """Return the user of each of these requests, which is NO_USER for one that is logged out."""
    if log.users is None:
        return None
    return np.where(log.is_logged_out[requests], NO_USER, log.users[requests].astype(np.int64))


def offered_in(log: Log, requests: Indices, on_offer: Mask | None = None) -> Mask:
    """Mark the arms that these requests offered, or would offer of the items `on_offer`."""
    if log.candidates is not None:
        listed = log.candidates.available[requests]
        return listed if on_offer is None else listed & on_offer[log.candidates.ids[requests]]
    if on_offer is not None:
        return np.tile(on_offer, (len(requests), 1))
    return (log.arrives <= requests[:, None]) & (requests[:, None] < log.leaves)
