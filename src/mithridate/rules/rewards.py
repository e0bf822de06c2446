"""Statistics of the rewards so far, which a few wild rows cannot move."""

from bisect import bisect_left, bisect_right, insort
from statistics import median, median_high, median_low
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, NonNegativeInt

from mithridate.rules.columns import Floats
from mithridate.rules.memory import Memory, Table

_TAIL = 32  # how many of the lowest rewards are held, and of the highest
_Extremes = Annotated[tuple[FiniteFloat, ...], Field(max_length=2 * _TAIL)]


class Winsorizer:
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
        """Returns the reward that this one shows to be no extreme, or 0 if there is none yet."""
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


def extremes_table() -> Table:
    return Table(_Extremes, ())


class _Totals(NamedTuple):
    rows: NonNegativeInt = 0
    reward: FiniteFloat = 0.0  # but for the extremes
    clicks: NonNegativeInt = 0


def click_tables() -> Memory:
    """What `find_clicks` remembers."""
    return {"totals": Table(_Totals, _Totals()), "extremes": extremes_table()}


def find_clicks(memory: Memory, rewards: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """Which rows are clicks, and the rate of clicks up to each row.

    A click is a reward above the winsorized mean so far, so that any unit of reward will do.
    """
    rows, total, clicks = memory["totals"]["all"]
    winsorizer, sums = Winsorizer(memory["extremes"]["all"]), []
    for reward in rewards.tolist():
        total += winsorizer.add(reward)
        sums.append(total + winsorizer.clipped_sum)
    counts = np.arange(rows + 1.0, rows + 1.0 + len(rewards))
    clicked = rewards * counts > sums
    so_far = clicks + clicked.cumsum()
    memory["totals"]["all"] = rows + len(rewards), total, int(so_far[-1])
    memory["extremes"]["all"] = tuple(winsorizer.extremes)
    return clicked, (so_far + 1) / (counts + 2)
