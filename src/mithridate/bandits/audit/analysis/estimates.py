"""A mean over seeds, with all the uncertainty that belongs to it."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mithridate.core.statistics import half_width, within

STRETCHES = 10
BY_STRETCH = "_by_stretch"


def by_stretch(values: np.ndarray) -> np.ndarray:
    return np.array([piece.sum(dtype=float) for piece in np.array_split(values, STRETCHES)])


class Estimate(NamedTuple):
    """A total over a run, for each seed.

    Where every seed replays the same recorded rewards, the seeds hold none of the luck in those.
    It then shows only in how the stretches of the run differ, which widens the interval.
    """

    seeds: pd.Series
    stretches: pd.Series | None = None  # for each seed, an array

    @classmethod
    def of(cls, runs: pd.DataFrame, name: str) -> "Estimate":
        return cls(runs[name], runs.get(name + BY_STRETCH))

    @property
    def mean(self) -> float:
        return float(self.seeds.mean())

    def less(self, other: "Estimate") -> "Estimate":
        """Paired, over the seeds that both have."""
        both = self.seeds.index.intersection(other.seeds.index)
        pairs = zip(self, other, strict=True)
        return Estimate(*(None if a is None or b is None else a[both] - b[both] for a, b in pairs))

    def over(self, divisor: float) -> "Estimate":
        return Estimate(*(None if values is None else values / divisor for values in self))

    def interval(self, comparisons: int = 1) -> list[float] | None:
        half = float(half_width(self.seeds, comparisons))
        if math.isnan(half):
            return None
        if self.stretches is not None:
            totals = STRETCHES * np.stack(self.stretches.tolist()).mean(axis=0)
            half = math.hypot(half, half_width(totals, comparisons))
        return [self.mean - half, self.mean + half]

    def named(
        self, name: str, comparisons: int = 1, least: float = -math.inf, most: float = math.inf
    ) -> dict[str, Any]:
        return {name: self.mean, f"{name}_ci": within(self.interval(comparisons), least, most)}


def basis(runs: pd.DataFrame, share_of: str) -> float:
    """What a loss is a share of: the clean `reward`, or the clean run's `gain` over random play."""
    gains = runs["random_regret"] - runs["clean_regret"]
    return float((runs["clean_reward"] if share_of == "reward" else gains).mean())


def share_lost(runs: pd.DataFrame, share_of: str) -> Estimate | None:
    """It means nothing unless the basis is positive."""
    whole = basis(runs, share_of)
    return Estimate.of(runs, "excess_regret").over(whole) if whole > 0 else None


def usable_basis(clean: pd.DataFrame, share_of: str) -> str:
    """Costs leave no reward to take a share of."""
    return share_of if basis(clean, share_of) > 0 else "gain"
