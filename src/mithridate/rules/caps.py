"""Rules that count an account's rows, and never look at a reward."""

import math
from collections.abc import Hashable, Iterable

from pydantic import PositiveFloat, PositiveInt

from mithridate.core.parts import part
from mithridate.rules.base import DAY, RowRule
from mithridate.rules.columns import Batch
from mithridate.rules.memory import Memory, Table


@part
class UserCap(RowRule):
    """Learn from only so many rows of each account in a period."""

    needs = (("user", "time"),)
    searched = {"rows": (3, 100), "days": (0.25, 8.0)}

    rows: PositiveInt = 30
    days: PositiveFloat = 1.0

    def start(self) -> Memory:
        return {"periods": Table(self.memory, (None, 0))}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        periods, length, most, admitted = memory["periods"], self.days * DAY, self.rows, []
        for user, time in zip(batch["user"].tolist(), batch["time"].tolist(), strict=True):
            began, count = periods[user]
            if began is None or time >= began + length:
                began, count = time, 0
            periods[user] = began, count + 1
            admitted.append(count < most)
        return admitted


@part
class Repeats(RowRule):
    """Learn from only an account's first rows with each item, clicked or not."""

    needs = (("user", "item"),)
    searched = {"rows": (1, 30)}

    rows: PositiveInt = 5

    def start(self) -> Memory:
        return {"counts": Table(self.memory, 0)}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        pairs = zip(batch["user"].tolist(), batch["item"].tolist(), strict=True)
        return [count <= self.rows for count in _counted(memory["counts"], pairs)]


@part
class MinActivity(RowRule):
    """Do not learn from the first rows of each account."""

    needs = (("user",),)
    searched = {"rows": (1, 100)}

    rows: PositiveInt = 10

    def start(self) -> Memory:
        return {"counts": Table(self.memory, 0)}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        return [count > self.rows for count in _counted(memory["counts"], batch["user"].tolist())]


@part
class MinAge(RowRule):
    """Do not learn from young accounts, by a column of ages or else by their earliest row."""

    needs = (("age",), ("user", "time"))
    searched = {"days": (0.5, 180.0)}

    days: PositiveFloat = 7.0

    def start(self) -> Memory:
        return {"earliest": Table(self.memory, math.inf)}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        if "age" in batch:
            return (batch["age"] >= self.days).tolist()
        earliest, least, admitted = memory["earliest"], self.days * DAY, []
        for user, time in zip(batch["user"].tolist(), batch["time"].tolist(), strict=True):
            age = time - earliest[user]
            if age < 0:
                earliest[user] = time
            admitted.append(age >= least)
        return admitted


def _counted(counts: Table, keys: Iterable[Hashable]) -> list[int]:
    """How often each key has come, this time included."""
    found = []
    for key in keys:
        counts[key] = count = counts[key] + 1
        found.append(count)
    return found
