"""Rules that count an account's rows, and never look at a reward."""

from collections.abc import Hashable
from typing import NamedTuple

from pydantic import FiniteFloat, NonNegativeInt, PositiveFloat, PositiveInt

from mithridate.core.parts import part
from mithridate.rules.base import RowRule
from mithridate.rules.columns import Batch
from mithridate.rules.memory import Memory, Table
from mithridate.rules.times import DAY, clock_table, follow_clock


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
        return {"periods": Table(_Periods, _Periods(None, 0), self.memory), "clock": clock_table()}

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
        return {"counts": Table(NonNegativeInt, 0, self.memory)}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        counts, pairs = (
            memory["counts"],
            zip(batch["user"].tolist(), batch["item"].tolist(), strict=True),
        )
        return [pair[0] is None or _increment(counts, pair) <= self.rows for pair in pairs]


@part
class MinActivity(RowRule):
    """Do not learn from the first rows of each account."""

    needs = (("user",),)
    searched = {"rows": (1, 100)}

    rows: PositiveInt = 10

    def start(self) -> Memory:
        return {"counts": Table(NonNegativeInt, 0, self.memory)}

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
        return {"earliest": Table(FiniteFloat | None, None, self.memory), "clock": clock_table()}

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


def _increment(counts: Table, key: Hashable) -> int:
    counts[key] = count = counts[key] + 1
    return int(count)
