"""What a shown item earns or costs the business: whether there is any amount, and then how much."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.model.requests import Floats
from mithridate.bandits.worlds.logs.regression.likelihood import Observations
from mithridate.bandits.worlds.logs.regression.posterior import Posterior
from mithridate.bandits.worlds.logs.regression.selection import select
from mithridate.bandits.worlds.logs.regression.terms import Cells, Term
from mithridate.datasets.logs.log import Log
from mithridate.experiments.jobs import Arrays

# An amount follows a click if under this share of it came without one.
_STRAY = 0.01
# Far below its ceiling, a logistic curve is an exponential one, which suits positive amounts.
_HEADROOM = 10


class Amount(NamedTuple):
    """Its mean is its size times the chance that it occurs, which may be that after a click."""

    occurs: Posterior
    size: Posterior
    low: float  # the size at a chance of 0
    high: float
    follows_click: bool

    @classmethod
    def fitted(cls, log: Log, amounts: Floats, terms: Sequence[Term], needs_view: bool) -> Self:
        """If it `needs_view`, it is that of an item that is seen, and else of one that is shown."""
        shown, sizes = log.shown, np.abs(amounts)
        rewards = np.unique(shown.reward[shown.answered])
        clicked = shown.answered & (shown.reward == rewards[-1])
        stray = sizes[shown.answered & ~clicked].sum()
        follows_click = bool(
            needs_view and len(rewards) == 2 and stray < _STRAY * sizes[clicked].sum()
        )
        rows = np.flatnonzero(clicked | (not follows_click))
        occurred, by_position = (sizes[rows] > 0).astype(float), needs_view and not follows_click
        occurs = select(Observations.of(log, rows, occurred, by_position), terms).posterior()

        rows = rows[sizes[rows] > 0] if sizes.any() else rows[:1]
        low, high = float(amounts[rows].min()), float(amounts[rows].max())
        low, high = (0.0, _HEADROOM * high) if low > 0 else (low, high)
        targets = (amounts[rows].astype(float) - low) / (high - low or 1)
        size = select(Observations.of(log, rows, targets), terms).posterior()
        return cls(occurs, size, low, high, follows_click)

    def draw(self, stream: np.random.Generator) -> Callable[[Cells, Floats], Floats]:
        """One model: the means of some cells, given their chances of a click."""
        occurs, size = self.occurs.draw(stream), self.size.draw(stream)

        def means(cells: Cells, clicks: Floats) -> Floats:
            chances = (
                occurs.chances(cells) * clicks if self.follows_click else occurs.chances(cells)
            )
            return chances * (self.low + (self.high - self.low) * size.chances(cells))

        return means

    def as_arrays(self, name: str) -> Arrays:
        parts = self.occurs.as_arrays(f"{name}/occurs") | self.size.as_arrays(f"{name}/size")
        return parts | {name: np.array([self.low, self.high, self.follows_click])}

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        occurs, size = (
            Posterior.from_arrays(arrays, f"{name}/{one}") for one in ("occurs", "size")
        )
        low, high, follows_click = arrays[name].tolist()
        return cls(occurs, size, low, high, bool(follows_click))
