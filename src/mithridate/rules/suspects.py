"""Rules that drop all the rows of an account while it behaves as a bot does.

They judge an account by its earlier rows alone. A rule that looked at a row's own reward before
dropping it would bias the rewards that are left.
"""

from collections.abc import Hashable
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveFloat, PositiveInt

from mithridate.core.parts import part
from mithridate.rules.base import RowRule
from mithridate.rules.columns import Batch
from mithridate.rules.memory import Id, Memory, Table
from mithridate.rules.rewards import click_tables, find_clicks
from mithridate.rules.times import clock_table, follow_clock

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
        evidence = Table(tuple[_Evidence, _Evidence], (0.0, 0.0), self.memory)
        return click_tables() | {"evidence": evidence}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        clicked, rates = find_clicks(memory, batch["reward"])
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
        return click_tables() | {
            "accounts": Table(_Account, (None, 0, 0), self.memory),
            "pairs": Table(NonNegativeInt, 0, self.memory),
            "latest": Table(visits, (), max(self.memory // _COMPANIONS, 2)),
            "clock": clock_table(),
        }

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        seen = memory["totals"]["all"][0]
        clicked, rates = find_clicks(memory, batch["reward"])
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
