"""What every rule is: frozen options, with methods that work on a separate memory."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mithridate.core.parts import part
from mithridate.rules.columns import Batch, Floats
from mithridate.rules.memory import Memory, Table

ROLES = ("user", "item", "reward", "time", "age")
DAY = 86_400.0


@part
class RowRule:
    """A rule takes rows one by one, so its answers do not depend on how they are batched."""

    needs: ClassVar[tuple[tuple[str, ...], ...]]  # sets of roles, any one of which is enough
    # The range of each option that `harden` searches, on a logarithmic scale.
    searched: ClassVar[dict[str, tuple[float, float]]]

    memory: Annotated[int, Field(ge=2)] = 1_000_000  # the most keys in each of its tables

    def reads(self, columns: Mapping[str, str]) -> dict[str, str] | None:
        """The columns that it reads, by role, or None if these are not enough."""
        enough = (roles for roles in self.needs if all(role in columns for role in roles))
        return next(({role: columns[role] for role in roles} for roles in enough), None)

    def start(self) -> Memory:
        raise NotImplementedError

    def admit(self, memory: Memory, batch: Batch) -> list[bool]:
        raise NotImplementedError


def find_clicks(totals: Table, rewards: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """Which rows are clicks, and the rate of clicks up to each row.

    A click is a reward above the mean so far, so that any unit of reward will do.
    """
    rows, reward, clicks = totals["all"] or (0, 0.0, 0)
    counts = np.arange(rows + 1.0, rows + 1.0 + len(rewards))
    sums = np.concatenate(([reward], rewards)).cumsum()[1:]
    clicked = rewards * counts > sums
    so_far = clicks + clicked.cumsum()
    totals["all"] = rows + len(rewards), float(sums[-1]), int(so_far[-1])
    return clicked, (so_far + 1) / (counts + 2)
