"""The built-in rules: caps on accounts, a limit on floods, and tests for bots.

They judge an account by its earlier rows alone. A rule that looked at a row's own reward before
dropping it would bias the rewards that are left.

To add one, derive it from `RowRule` and name it in `RULES`, at the end of this file. That offers it
to `--defence`, `harden` and `Rule`. The tests of all rules want its SPEC in their list `STRICT`.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable, Mapping
from statistics import median, median_high, median_low
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveFloat, PositiveInt

from mithridate.core.parts import Registry, part
from mithridate.rules.columns import (
    DAY,
    Batch,
    BoundedTable,
    Floats,
    Id,
    Mask,
    Memory,
    clock_table,
    follow_clock,
)

ROLES = ("user", "item", "reward", "cost", "time", "age", "chosen")


@part
class RowRule:
    """The options of a rule, and its logic. All that it remembers is in its `Memory`.

    It takes rows one by one, so its answers do not depend on how they are batched. A row whose user
    is None is the only row of an account of its own, and is not remembered.
    """

    needs: ClassVar[tuple[tuple[str, ...], ...]]  # sets of roles, any one of which is enough
    # The range of each option that `harden` searches, on a logarithmic scale.
    searched: ClassVar[dict[str, tuple[float, float]]] = {}

    memory: Annotated[int, Field(ge=2)] = 1_000_000  # the most keys in each of its tables

    def reads(self, columns: Mapping[str, str]) -> dict[str, str] | None:
        """Return the columns that it reads, by role, or None if these are not enough."""
        enough = (roles for roles in self.needs if all(role in columns for role in roles))
        return next(({role: columns[role] for role in roles} for roles in enough), None)

    def start(self) -> Memory:
        """Return its empty tables. Their names and values enter a saved rule's file."""
        raise NotImplementedError

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        """Say whether to learn from each row, in order, and bring `memory` up to date.

        `batch` has an array for each role that `reads` returned.
        """
        raise NotImplementedError

    def register(self, memory: Memory, user: Hashable, time: float) -> None:
        """Take note of when an account was opened. Most rules have no use for that."""


_TAIL = 32  # how many of the lowest rewards are held, and of the highest
_Extremes = Annotated[tuple[FiniteFloat, ...], Field(max_length=2 * _TAIL)]


class _Winsorizer:
    """The range to which rewards are clipped, and their mean once they are.

    It holds the most extreme rewards so far. Each end of the range is the median of those on its
    side, so one row never sets it, and after the first few dozen clicks it takes 16 rows.
    """

    def __init__(self, extremes: tuple[float, ...]) -> None:
        self.extremes = sorted(extremes)
        self.low = self.high = self.clipped_sum = 0.0
        if extremes:
            self._update_range()

    @property
    def has_range(self) -> bool:
        return self.low < self.high

    def add(self, reward: float) -> float:
        """Take in a reward, and return the one that it shows to be no extreme, or else 0."""
        extremes = self.extremes
        is_full = len(extremes) == 2 * _TAIL
        if is_full and extremes[_TAIL - 1] <= reward <= extremes[_TAIL]:
            return reward
        insort(extremes, reward)
        ordinary = extremes.pop(_TAIL) if is_full else 0.0
        self._update_range()
        return ordinary

    def _update_range(self) -> None:
        extremes, middle = self.extremes, median(self.extremes)
        self.low = median_high([*extremes[: bisect_left(extremes, middle)], middle])
        self.high = median_low([middle, *extremes[bisect_right(extremes, middle) :]])
        self.clipped_sum = sum(min(max(reward, self.low), self.high) for reward in extremes)


def _extremes_table() -> BoundedTable:
    return BoundedTable(_Extremes, ())


class _Totals(NamedTuple):
    rows: NonNegativeInt = 0
    reward: FiniteFloat = 0.0  # but for the extremes
    clicks: NonNegativeInt = 0


def _click_tables() -> Memory:
    """Return the tables in which `_find_clicks` remembers."""
    return {"totals": BoundedTable(_Totals, _Totals()), "extremes": _extremes_table()}


def _find_clicks(memory: Memory, rewards: Floats) -> tuple[Mask, Floats]:
    """Mark the rows that are clicks, and return the rate of clicks up to each row too.

    A click is a reward above the winsorized mean so far, so that any unit of reward will do.
    """
    rows, total, clicks = memory["totals"]["all"]
    winsorizer, sums = _Winsorizer(memory["extremes"]["all"]), []
    for reward in rewards.tolist():
        total += winsorizer.add(reward)
        sums.append(total + winsorizer.clipped_sum)
    counts = np.arange(rows + 1.0, rows + 1.0 + len(rewards))
    clicked = rewards * counts > sums
    so_far = clicks + clicked.cumsum()
    memory["totals"]["all"] = rows + len(rewards), total, int(so_far[-1])
    memory["extremes"]["all"] = tuple(winsorizer.extremes)
    return clicked, (so_far + 1) / (counts + 2)


class _Periods(NamedTuple):
    """An account's period, and the one before, in case this one began with a misdated row."""

    began: FiniteFloat | None
    rows: NonNegativeInt
    previous_began: FiniteFloat | None = None
    previous_rows: NonNegativeInt = 0


@part
class UserCap(RowRule):
    """Learn from only so many rows of each account in a period."""

    needs = (("user", "time"),)
    searched = {"rows": (3, 100), "days": (0.25, 8.0)}

    rows: PositiveInt = 30
    days: PositiveFloat = 1.0

    def start(self) -> Memory:
        return {
            "periods": BoundedTable(_Periods, _Periods(None, 0), self.memory),
            "clock": clock_table(),
        }

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        periods, length, admitted = memory["periods"], self.days * DAY, []
        readings = follow_clock(memory["clock"], batch["time"])
        for user, (time, now, _) in zip(batch["user"].tolist(), readings, strict=True):
            if user is None:
                admitted.append(True)
                continue
            began, count, *previous = periods[user]
            while began is not None and now <= time < began - length:
                (began, count), previous = previous, [None, 0]
            if began is None or time >= began + length:
                began, count, previous = max(time, now), 0, [began, count]
            periods[user] = began, count + 1, *previous
            admitted.append(count < self.rows)
        return admitted


@part
class Repeats(RowRule):
    """Learn from only an account's first rows with each item, clicked or not."""

    needs = (("user", "item"),)
    searched = {"rows": (1, 30)}

    rows: PositiveInt = 5

    def start(self) -> Memory:
        return {"counts": BoundedTable(NonNegativeInt, 0, self.memory)}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        counts = memory["counts"]
        pairs = zip(batch["user"].tolist(), batch["item"].tolist(), strict=True)
        return [pair[0] is None or _increment(counts, pair) <= self.rows for pair in pairs]


@part
class MinActivity(RowRule):
    """Do not learn from the first rows of each account."""

    needs = (("user",),)
    searched = {"rows": (1, 100)}

    rows: PositiveInt = 10

    def start(self) -> Memory:
        return {"counts": BoundedTable(NonNegativeInt, 0, self.memory)}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        counts, users = memory["counts"], batch["user"].tolist()
        return [user is not None and _increment(counts, user) > self.rows for user in users]


@part
class MinAge(RowRule):
    """Do not learn from young accounts, by a column of ages or else by their first row."""

    needs = (("age",), ("user", "time"))
    searched = {"days": (0.5, 180.0)}

    days: PositiveFloat = 7.0

    def start(self) -> Memory:
        return {
            "earliest": BoundedTable(FiniteFloat | None, None, self.memory),
            "clock": clock_table(),
        }

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        if "age" in batch:
            return (batch["age"] >= self.days).tolist()
        earliest, least, admitted = memory["earliest"], self.days * DAY, []
        readings = follow_clock(memory["clock"], batch["time"])
        for user, (time, now, start) in zip(batch["user"].tolist(), readings, strict=True):
            if user is None:
                admitted.append(False)
                continue
            # A backdated row opens an account no earlier than the clock says.
            first = earliest[user]
            if first is None or first > max(time, now):
                earliest[user] = first = max(time, now)
            admitted.append(time - max(first, start) >= least)
        return admitted

    def register(self, memory: Memory, user: Hashable, time: float) -> None:
        if memory["earliest"][user] is None:
            memory["earliest"][user] = time


def _increment(counts: BoundedTable, key: Hashable) -> int:
    counts[key] = count = counts[key] + 1
    return int(count)


# An item's admitted rows, their mean, its surplus, and the rows dropped in one direction.
_Item = tuple[NonNegativeInt, FiniteFloat, FiniteFloat, NonNegativeInt]
_NEW = (0, 0.0, 0.0, 0)
_ItemTotals = tuple[NonNegativeInt, Annotated[FiniteFloat, Field(ge=0)]]  # rows, and squared errors
_MIN_ROWS = 3  # with fewer, nothing tells a wild reward from a usual one


@part
class Flood(RowRule):
    """Drop the rows that would pull an item's reward too far from its own past, too fast.

    An item's surplus is the sum of its admitted rewards less its mean reward, and fades over
    `window` of its rows. While the surplus is beyond `limit` standard deviations, a row that would
    add to it is dropped. So lies gain little by coming slowly, and nothing by more accounts.

    Rewards are winsorized, so that a wild one does not widen everyone's limit.
    """

    needs = (("item", "reward"),)
    searched = {"limit": (1.5, 4.0), "window": (100, 3000)}

    limit: PositiveFloat = 3.0
    window: Annotated[int, Field(ge=2)] = 500
    patience: PositiveInt = 1000  # so many rows dropped in one direction are a real change
    by: tuple[str, ...] = ()  # columns, such as a segment, for each of whose values it keeps count

    def reads(self, columns: Mapping[str, str]) -> dict[str, str] | None:
        found = RowRule.reads(self, columns)
        return found and found | {f"by {name}": name for name in self.by}

    def start(self) -> Memory:
        return {
            "totals": BoundedTable(_ItemTotals, (0, 0.0)),
            "items": BoundedTable(_Item, _NEW, self.memory),
            "extremes": _extremes_table(),
        }

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        keys = batch["item"].tolist()
        if self.by:
            keys = list(zip(keys, *(batch[f"by {name}"].tolist() for name in self.by), strict=True))
        items, (rows, squares), admitted = memory["items"], memory["totals"]["all"], []
        decay = 1 - 1 / self.window
        # An honest surplus has the variance of one reward, times the sum of the squared weights.
        variance_scale = self.limit**2 / (1 - decay**2)
        winsorizer = _Winsorizer(memory["extremes"]["all"])
        for key, reported in zip(keys, batch["reward"].tolist(), strict=True):
            winsorizer.add(reported)
            if len(winsorizer.extremes) < _MIN_ROWS:
                admitted.append(True)
                continue
            reward = min(max(reported, winsorizer.low), winsorizer.high)
            # What lies beyond the usual rewards may be past the limit all by itself.
            if (
                reported - reward
            ) ** 2 * rows > variance_scale * squares > 0 and winsorizer.has_range:
                admitted.append(False)
                continue
            count, mean, surplus, dropped = items[key]
            error = reward - mean
            if error * surplus > 0 and surplus * surplus * rows > variance_scale * squares:
                is_real_change = dropped + 1 >= self.patience
                items[key] = _NEW if is_real_change else (count, mean, surplus * decay, dropped + 1)
                admitted.append(False)
                continue
            if count:
                rows += 1
                squares += error * error
                surplus = surplus * decay + error
                if dropped and abs(surplus) < abs(error):
                    dropped = 0  # the surplus is about gone, so what pulled on it is over
            items[key] = count + 1, mean + error / (count + 1), surplus, dropped
            admitted.append(True)
        memory["totals"]["all"] = rows, squares
        memory["extremes"]["all"] = tuple(winsorizer.extremes)
        return admitted


_COMPANIONS = 16  # how many of an item's latest accounts a new one is compared with
_Evidence = Annotated[FiniteFloat, Field(ge=0)]
# When it first acted, in rows; how often it has; and how often with one older account.
_Account = tuple[NonNegativeInt | None, NonNegativeInt, NonNegativeInt]


@part
class ClickRate(RowRule):
    """Do not learn from an account while it clicks implausibly often, or implausibly seldom.

    Each account has two cumulative sums (Page's CUSUM) of the log-likelihood ratio that its odds
    of a click are `odds` times everyone's, or that many times less.
    """

    needs = (("user", "reward"),)
    searched = {"limit": (1.0, 10.0), "odds": (2.0, 10.0)}

    limit: PositiveFloat = 4.0
    odds: Annotated[float, Field(gt=1)] = 4.0

    def start(self) -> Memory:
        evidence = BoundedTable(tuple[_Evidence, _Evidence], (0.0, 0.0), self.memory)
        return _click_tables() | {"evidence": evidence}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        clicked, rates = _find_clicks(memory, batch["reward"])
        ups, downs = (
            np.log(np.where(clicked, odds, 1) / (1 + rates * (odds - 1))).tolist()
            for odds in (self.odds, 1 / self.odds)
        )
        evidence, limit, admitted = memory["evidence"], self.limit, []
        for user, up, down in zip(batch["user"].tolist(), ups, downs, strict=True):
            if user is None:
                admitted.append(True)
                continue
            often, seldom = evidence[user]
            admitted.append(often < limit and seldom < limit)
            often += up
            seldom += down
            evidence[user] = often if often > 0 else 0.0, seldom if seldom > 0 else 0.0
        return admitted


@part
class Lockstep(RowRule):
    """Of accounts that keep clicking the same items at the same times, learn from the oldest.

    Where most rows are clicks, it compares the misses instead.
    """

    needs = (("user", "item", "reward", "time"),)
    searched = {"times": (1, 5), "minutes": (1.0, 240.0)}

    times: PositiveInt = 2
    minutes: PositiveFloat = 10.0

    def start(self) -> Memory:
        visits = tuple[tuple[Id, FiniteFloat], ...]
        return _click_tables() | {
            "accounts": BoundedTable(_Account, (None, 0, 0), self.memory),
            "pairs": BoundedTable(NonNegativeInt, 0, self.memory),
            "latest": BoundedTable(visits, (), max(self.memory // _COMPANIONS, 2)),
            "clock": clock_table(),
        }

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        seen = memory["totals"]["all"][0]
        clicked, rates = _find_clicks(memory, batch["reward"])
        acts = (clicked == (rates < 0.5)).tolist()
        accounts, admitted = memory["accounts"], []
        users, items = batch["user"].tolist(), batch["item"].tolist()
        times = [time for time, _, _ in follow_clock(memory["clock"], batch["time"])]
        for at, user in enumerate(users):
            if user is None:
                admitted.append(True)
                continue
            first, count, together = accounts[user]
            admitted.append(together < self.times or 2 * together < count)
            if acts[at]:
                accounts[user] = seen + at if first is None else first, count + 1, together
                self._compare(memory, user, items[at], times[at])
        return admitted

    def _compare(self, memory: Memory, user: Hashable, item: Hashable, time: float) -> None:
        accounts, pairs, reach = memory["accounts"], memory["pairs"], 60 * self.minutes
        # Those out of reach stay, or one misdated row would clear the list.
        others = [visit for visit in memory["latest"][item] if visit[0] != user]
        memory["latest"][item] = (*others, (user, time))[-_COMPANIONS:]
        for other, then in others:
            if abs(time - then) > reach:
                continue
            older, younger = sorted((other, user), key=lambda one: accounts[one][0] or 0)
            pairs[older, younger] = shared = pairs[older, younger] + 1
            first, count, together = accounts[younger]
            accounts[younger] = first, count, max(together, shared)


# The stream's length at an item's first row and at its latest, its rows, and its recent ones.
_Growth = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, _Evidence]

_POPULAR_TIMES = 3  # in a small catalogue, a popular item also gets so many times the mean share


@part
class Surge(RowRule):
    """For interactions: do not let new accounts make an item grow much faster than it used to.

    An item's recent rows are those of about the last `recent` share of the stream. They may be
    `limit` times as many as its own past would give, and `slack` more. Beyond that, only an account
    that has had `rows` rows may add to them. A new item is judged by its own short past, so a
    release passes. An item that gets a `popular` share of all rows is left alone: dropping its rows
    would reorder the lists that newcomers get, at a high cost.
    """

    needs = (("user", "item"),)
    searched = {"limit": (1.0, 1.5), "slack": (0.2, 4.0), "recent": (0.02, 0.3), "rows": (50, 999)}

    limit: Annotated[float, Field(ge=1)] = 1.1
    slack: PositiveFloat = 0.5
    recent: Annotated[float, Field(ge=0.01, lt=1)] = 0.05
    rows: PositiveInt = 300
    popular: Annotated[float, Field(gt=0, le=1)] = 0.002

    def start(self) -> Memory:
        return {
            "totals": BoundedTable(NonNegativeInt, 0),
            "counts": BoundedTable(NonNegativeInt, 0, self.memory),
            "items": BoundedTable(_Growth, (0, 0, 0, 0.0), self.memory),
        }

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        counts, items, admitted = memory["counts"], memory["items"], []
        now = memory["totals"]["all"]
        # The stream's row i weighs (i / now) ** power, so all rows weigh `recent` on average.
        power = 1 / self.recent - 1
        for user, item in zip(batch["user"].tolist(), batch["item"].tolist(), strict=True):
            now += 1
            first, latest, count, weight = items[item]
            weight *= (latest / now) ** power
            is_trusted = user is not None and _increment(counts, user) > self.rows
            if count and not is_trusted:
                # What its rows would weigh, had they come evenly since the first.
                born = first / now
                usual = count * self.recent * (1 - born ** (power + 1)) / (1 - born)
                least = max(self.popular, _POPULAR_TIMES / (len(items) + 1))
                is_popular = usual > least * self.recent * now
                if weight >= self.limit * usual + self.slack and not is_popular:
                    admitted.append(False)
                    continue
            items[item] = first or now, now, count + 1, weight + 1
            admitted.append(True)
        memory["totals"]["all"] = now
        return admitted


RULES: Registry[RowRule] = Registry(
    "rule",
    {
        "user-cap": UserCap(),
        "repeats": Repeats(),
        "min-age": MinAge(),
        "min-activity": MinActivity(),
        "click-rate": ClickRate(),
        "lockstep": Lockstep(),
        "flood": Flood(),
        "surge": Surge(),
    },
)
