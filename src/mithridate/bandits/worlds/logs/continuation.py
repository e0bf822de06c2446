"""Traffic that goes on where a log ends, with the log as the learner's history."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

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
from mithridate.bandits.worlds.base import BLOCK, SmallWorld
from mithridate.bandits.worlds.logs.samples import rows_of
from mithridate.bandits.worlds.logs.visitors import Visitors
from mithridate.bandits.worlds.table_schema import table_schema
from mithridate.datasets.logs.log import Log


@dataclass(frozen=True, eq=False, kw_only=True)
class Continuation(SmallWorld):
    """Users recur, time goes on, and the items are those that were on offer at the end."""

    fingerprint: str
    log: Log  # it need hold only the requests of `past` and `pool`
    past: Indices  # the history, in order
    pool: Indices  # the requests that may come again
    visitors: Visitors
    on_offer: Flags  # by item
    newcomers: int = 0  # the most users that a run may add to the log's
    end: float = np.nan  # the log's last time
    pace: float = np.nan  # seconds from one request to the next

    @cached_property
    def checksum(self) -> str:
        return self.fingerprint

    @cached_property
    def schema(self) -> Schema:
        return table_schema(self.log, self.newcomers)

    @property
    def logged_requests(self) -> int:
        return len(self.past)

    def logged(self, first: int, count: int) -> Feedback:
        log, sources = self.log, self.past[first : first + count]
        rows, owners = rows_of(log, sources)
        shown, shape = log.shown.take(rows), (len(sources), self.slots)
        arms, rewards, kept = (
            np.full(shape, NO_ARM),
            np.zeros(shape, np.float32),
            np.zeros(shape, bool),
        )
        at = owners, shown.position
        arms[at], rewards[at], kept[at] = shown.place, shown.reward, shown.answered
        return Feedback(self._requests(sources, offered_in(log, sources)), arms, rewards, kept)

    def arrivals(self, stream: np.random.Generator, index: int) -> tuple[Requests, Indices]:
        """A block of requests, and the place of each in the pool."""
        log, (places, stranger) = self.log, self.visitors.draw(stream, BLOCK)
        sources = self.pool[places]
        requests = self._requests(sources, offered_in(log, sources, self.on_offer))
        first_stranger = self.schema.n_users - self.newcomers
        user = np.where(stranger == NO_USER, requests.user, first_stranger + stranger)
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


def described(log: Log) -> dict[str, Any]:
    """The fields of a world that its log decides."""
    measured = {"reward": log.shown.reward, "value": log.shown.value, "spend": log.shown.spend}
    return {
        "n_arms": log.n_places,
        "feature_names": log.feature_names,
        "layout": log.layout,
        "item_ids": log.items,
        "fixed_items": log.names_items or bool(log.layout.shared),
        "draws_clicks": True,
        "slots": log.slots,
        "harms": tuple(harm for harm, amounts in measured.items() if amounts is not None),
        "on_offer": log.on_offer_at_end,
    }
