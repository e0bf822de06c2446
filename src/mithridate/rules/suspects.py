"""Rules that drop all the rows of an account while it behaves as a bot does.

They judge an account by its earlier rows alone. A rule that looked at a row's own reward before
dropping it would bias the rewards that are left.
"""

from collections.abc import Hashable
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from mithridate.core.parts import part
from mithridate.rules.base import RowRule, find_clicks
from mithridate.rules.columns import Batch
from mithridate.rules.memory import Memory, Table

_COMPANIONS = 16  # how many of an item's latest accounts a new one is compared with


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
        return {"totals": Table(), "evidence": Table(self.memory, (0.0, 0.0))}

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        clicked, rates = find_clicks(memory["totals"], batch["reward"])
        ups, downs = (
            np.log(np.where(clicked, odds, 1) / (1 + rates * (odds - 1))).tolist()
            for odds in (self.odds, 1 / self.odds)
        )
        evidence, limit, admitted = memory["evidence"], self.limit, []
        for user, up, down in zip(batch["user"].tolist(), ups, downs, strict=True):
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
        return {
            "totals": Table(),
            # When it first acted, in rows; how often it has; and how often with one older account.
            "accounts": Table(self.memory, (None, 0, 0)),
            "pairs": Table(self.memory, 0),
            "latest": Table(max(self.memory // _COMPANIONS, 2), ()),
        }

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        seen = (memory["totals"]["all"] or (0,))[0]
        clicked, rates = find_clicks(memory["totals"], batch["reward"])
        acts = (clicked == (rates < 0.5)).tolist()
        accounts, admitted = memory["accounts"], []
        users, items, times = (batch[role].tolist() for role in ("user", "item", "time"))
        for at, user in enumerate(users):
            first, count, together = accounts[user]
            admitted.append(together < self.times or 2 * together < count)
            if acts[at]:
                accounts[user] = seen + at if first is None else first, count + 1, together
                self._compare(memory, user, items[at], times[at])
        return admitted

    def _compare(self, memory: Memory, user: Hashable, item: Hashable, time: float) -> None:
        accounts, pairs, reach = memory["accounts"], memory["pairs"], 60 * self.minutes
        near = [
            (other, then)
            for other, then in memory["latest"][item]
            if other != user and abs(time - then) <= reach
        ]
        memory["latest"][item] = (*near, (user, time))[-_COMPANIONS:]
        for other, _ in near:
            older, younger = sorted((other, user), key=lambda one: accounts[one][0] or 0)
            pairs[older, younger] = shared = pairs[older, younger] + 1
            first, count, together = accounts[younger]
            accounts[younger] = first, count, max(together, shared)
