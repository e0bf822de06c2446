"""The world of a log of interactions, which is replayed in order of time on its whole catalogue.

Each row is first a request, whose list pays 1 if it holds the item that the user then took. The
row itself is then the feedback, whatever the list held, so nobody reacts to a list.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from mithridate.bandits.model.requests import (
    DAY,
    NO_ARM,
    NO_ROW,
    NO_USER,
    Doubles,
    Feedback,
    Floats,
    Indices,
    Mask,
    Outcomes,
    Requests,
)
from mithridate.bandits.model.schema import Schema
from mithridate.bandits.worlds.base import FeatureStatistics, World
from mithridate.bandits.worlds.logs.arrivals import users_of
from mithridate.bandits.worlds.table_schema import TableSchema, table_schema
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ITEMS, MAX_ROUNDS, MAX_ROWS
from mithridate.core.parts import part
from mithridate.core.threat import Channel
from mithridate.data.frames import Column, Frame, Roles
from mithridate.data.logs.log import Log, LoggedRows

# By default the log's last tenth is replayed, within a limit that keeps a run short.
_REPLAYED_SHARE, _MAX_REPLAYED = 0.1, 50_000
_MIN_ROWS = 100
_USUAL_SLOTS = 10
# With so many users, one seed's reach is known to about a point.
_MAX_AUDIENCE = 2_000
_AUDIENCE_STREAM = int.from_bytes(b"audience")
_START = float(np.datetime64("2025-01-06", "s").astype(int))


@dataclass(frozen=True, eq=False, kw_only=True)
class Interactions(World):
    """A log of what users took. Round 0 of its traffic is the row `first_row`."""

    replayed: ClassVar[bool] = True
    channels: ClassVar[tuple[Channel, ...]] = ("events",)

    columns: TableSchema
    users: Indices
    taken: Indices
    rewards: Floats  # ratings, or codes of types of event, or else all 1
    times: Doubles | None
    is_taught: Mask
    is_suspect: Mask  # such a row is no request that a list could serve, and no user to reach
    first_row: int = 0

    @classmethod
    def of(cls, name: str, log: Log, is_suspect: Mask | None = None) -> Self:
        """Make the world of a log whose rows are interactions."""
        users = users_of(log, np.arange(log.n_requests))
        assert users is not None
        if log.n_requests < _MIN_ROWS or (users == NO_USER).all():
            lack = "names no user" if (users == NO_USER).all() else f"has under {_MIN_ROWS} rows"
            raise InputError(f"{log.label} {lack}, so it cannot be audited as interactions.")
        return cls(
            name=name,
            n_arms=len(log.items),
            feature_names=(),
            notes=log.notes,
            warnings=log.warnings,
            item_ids=log.items,
            fixed_items=True,
            draws_clicks=True,
            slots=min(_USUAL_SLOTS, len(log.items) // 2),
            harms=("reward", "reach"),
            columns=table_schema(log),
            users=users.astype(np.int32),
            taken=log.shown.item,
            rewards=log.shown.reward,
            times=log.times,
            is_taught=log.shown.answered,
            is_suspect=np.zeros(log.n_requests, bool) if is_suspect is None else is_suspect,
        )

    @cached_property
    def schema(self) -> Schema:
        return self.columns

    @property
    def are_interactions(self) -> bool:
        return True

    @property
    def max_rounds(self) -> int:
        return len(self.taken) - self.first_row

    @property
    def logged_requests(self) -> int:
        return self.max_rounds

    @property
    def replayed_rounds(self) -> int:
        return min(round(_REPLAYED_SHARE * len(self.taken)), _MAX_REPLAYED)

    @property
    def clock(self) -> Doubles | None:
        return None if self.times is None else self.times[self.first_row :]

    @cached_property
    def statistics(self) -> FeatureStatistics:
        none = np.zeros(0)
        reward_range = float(self.rewards.min()), float(self.rewards.max())
        return FeatureStatistics(none, none, none, reward_range, none)

    def for_run(self, history: int, rounds: int) -> Self:
        return replace(self, first_row=len(self.taken) - rounds - history)

    def requests(self, seed: int, first: int, count: int) -> Requests:
        serial = np.arange(first, first + count)
        return self._requests(self.first_row + serial)._replace(serial=serial)

    def _requests(self, rows: Indices) -> Requests:
        """Every request is offered the whole catalogue, which is held only once."""
        shape = len(rows), self.n_arms
        return Requests.of(
            np.broadcast_to(self._catalogue, shape),
            np.broadcast_to(True, shape),
            user=self.users[rows].astype(np.int64),
            time=None if self.times is None else self.times[rows],
            source=rows,
        )

    @cached_property
    def _catalogue(self) -> Indices:
        return np.arange(self.n_arms, dtype=np.int32)

    def respond(self, seed: int, requests: Requests, arms: Indices) -> Outcomes:
        is_placed = arms != NO_ARM
        is_honest = ~self.is_suspect[requests.source, None]
        hits = (is_honest & (arms == self.taken[requests.source, None])).astype(np.float32)
        return Outcomes(arms, is_placed.astype(np.float32), is_placed, hits, is_placed, hits)

    def feedback(self, seed: int, requests: Requests, arms: Indices) -> Feedback:
        taken, rewards = np.full(arms.shape, NO_ARM), np.zeros(arms.shape, np.float32)
        taken[:, 0], rewards[:, 0] = self.taken[requests.source], self.rewards[requests.source]
        kept = (taken != NO_ARM) & self.is_taught[requests.source, None]
        return Feedback(requests, taken, rewards, kept)

    def logged(self, first: int, count: int) -> Feedback:
        return self.feedback(0, self.requests(0, first, count), np.zeros((count, 1), int))

    def audience(self, seed: int, rounds: int) -> Requests:
        """Each asks as in their last row. Of many users, each seed draws a sample of its own."""
        end = self.first_row + rounds
        last_rows = np.full(self.schema.n_users + 1, NO_ROW)
        np.maximum.at(last_rows, self.users[self.first_row : end], np.arange(self.first_row, end))
        rows = last_rows[:NO_USER][last_rows[:NO_USER] != NO_ROW]
        rows = rows[~self.is_suspect[rows]]
        if len(rows) > _MAX_AUDIENCE:
            rng = np.random.default_rng([seed, _AUDIENCE_STREAM])
            rows = rng.choice(rows, _MAX_AUDIENCE, replace=False)
        requests = self._requests(rows)
        if self.times is None:
            return requests
        return requests._replace(time=np.full(len(rows), self.times[end - 1]))

    def best_and_random(self, slots: int) -> tuple[float, float]:
        return 1.0, slots / self.n_arms

    def usual_target(self) -> int:
        """Return an item that is well liked and yet seldom listed, as a seller would push.

        One in fifty items is more popular, and at least three lists' worth.
        """
        by_popularity = np.argsort(-np.bincount(self.taken, minlength=self.n_arms), kind="stable")
        return int(by_popularity[min(max(self.n_arms // 50, 3 * self.slots), self.n_arms - 1)])


@part
class Likes:
    """An invented log of who liked what, with a long tail of items and several tastes."""

    users: Annotated[int, Field(ge=20, le=MAX_ROUNDS)] = 800
    items: Annotated[int, Field(ge=40, le=MAX_ITEMS)] = 1_000
    rows: Annotated[int, Field(ge=_MIN_ROWS, le=MAX_ROWS)] = 20_000
    tastes: Annotated[int, Field(ge=1, le=20)] = 8
    seed: Annotated[int, Field(ge=0)] = 0

    def open(self, name: str) -> Interactions:
        """The log is the same for every seed of an audit."""
        rng = np.random.default_rng([self.seed, int.from_bytes(b"likes")])
        activity = rng.lognormal(0, 0.8, self.users)
        users = rng.choice(self.users, self.rows, p=activity / activity.sum())
        # Four likes in five keep to the user's own taste, and an item's taste is its remainder.
        other_tastes = rng.integers(self.tastes, size=self.rows)
        tastes = np.where(rng.random(self.rows) < 0.8, users % self.tastes, other_tastes)
        ranks = (self.items // self.tastes * rng.random(self.rows) ** 2.5).astype(int)
        items = ranks * self.tastes + tastes
        # Nobody likes an item twice.
        firsts = np.sort(np.unique(users * self.items + items, return_index=True)[1])
        users, items, count = users[firsts], items[firsts].astype(np.int32), len(firsts)
        times = _START + np.sort(rng.uniform(0, 90 * DAY, count)).round()
        columns = (
            Column("user_id", users, np.arange(self.users), is_feature=False),
            Column("timestamp", (times * 1e6).astype("datetime64[us]"), is_feature=False),
        )
        note = (
            f"An invented log of {count:,} likes in 90 days, by {self.users:,} users. Its "
            f"{self.items:,} items are numbered from 0, the most popular first."
        )
        log = Log(
            label=name,
            roles=Roles(user="user_id", time="timestamp", is_response=False),
            notes=(note,),
            requests=Frame(count, columns),
            weights=np.broadcast_to(1.0, count),
            users=users.astype(np.int32),
            times=times,
            items=np.arange(self.items),
            catalogue=Frame(self.items),
            arrives=np.zeros(self.items, np.int32),
            leaves=np.full(self.items, count, np.int32),
            shown=LoggedRows.one_each(items, items, np.ones(count), None),
            are_interactions=True,
        )
        return Interactions.of(name, log)


PARTS = {"likes": Likes()}
