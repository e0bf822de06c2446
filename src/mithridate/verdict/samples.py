"""A figure for each seed with its interval, and the rule by which a paper's claim is judged."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from mithridate.verdict.records import MISSING, Estimate, Fields, Record, count_interval, half_width

ENOUGH_SEEDS = 5
N_BATCHES = 10
BATCH_TOTALS = "_by_stretch"
MODEL_SPREAD = "lasting_spread"


def batch_totals(values: np.ndarray) -> np.ndarray:
    return np.array([piece.sum(dtype=float) for piece in np.array_split(values, N_BATCHES)])


@dataclass(frozen=True, eq=False)
class Samples:
    """Where every seed replays the same traffic, the seeds hold none of the luck in it.

    That luck shows only in how the stretches of a run differ, which then widens the interval.
    Where each seed draws a model of one log, more seeds do not tell more about that model, so the
    `lasting` share of their spread widens it too.
    """

    seeds: np.ndarray
    values: np.ndarray
    stretches: np.ndarray | None = None  # (seeds, STRETCHES): the parts of each value
    lasting: float = 0.0

    @classmethod
    def of(cls, runs: pd.DataFrame, name: str) -> "Samples":
        """A column of a table whose index is the seed, over the seeds that have the figure."""
        values = runs[name].to_numpy(float) if name in runs else np.full(len(runs), np.nan)
        parts = np.stack(list(runs[name + BATCH_TOTALS])) if name + BATCH_TOTALS in runs else None
        lasting = float(runs[MODEL_SPREAD].max()) if MODEL_SPREAD in runs else 0.0
        return cls(runs.index.to_numpy(), values, parts, lasting)._at(np.isfinite(values))

    def _at(self, which: np.ndarray) -> "Samples":
        parts = None if self.stretches is None else self.stretches[which]
        return Samples(self.seeds[which], self.values[which], parts, self.lasting)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> float:
        return float(self.values.mean()) if len(self) else math.nan

    def shared_with(self, other: "Samples") -> "Samples":
        return self._at(np.intersect1d(self.seeds, other.seeds, return_indices=True)[1])

    def __sub__(self, other: "Samples") -> "Samples":
        """Paired, over the seeds that both have."""
        ours, theirs = self.shared_with(other), other.shared_with(self)
        values, lasting = ours.values - theirs.values, max(self.lasting, other.lasting)
        if ours.stretches is None or theirs.stretches is None:
            return Samples(ours.seeds, values, None, lasting)
        return Samples(ours.seeds, values, ours.stretches - theirs.stretches, lasting)

    def times(self, factor: float) -> "Samples":
        parts = None if self.stretches is None else factor * self.stretches
        return Samples(self.seeds, factor * self.values, parts, self.lasting)

    def estimate(self, comparisons: int = 1) -> Estimate:
        """`comparisons` counts the intervals that must all hold at once."""
        if len(self) < 2:
            return Estimate(self.mean)
        half = float(margin(self.values, comparisons, self.lasting, self.stretches))
        return Estimate(self.mean, (self.mean - half, self.mean + half))


def margin(
    values: np.ndarray,
    comparisons: int = 1,
    lasting: float = 0.0,
    stretches: np.ndarray | None = None,
) -> np.ndarray:
    """Half the 95% interval of a mean over seeds, which are the first axis. NaN with one seed.

    Every interval of a bandit audit comes from here. The arguments are as in `Samples`, and the
    second axis of `stretches` is the stretch.
    """
    half = half_width(values, comparisons)
    if len(values) < 2:
        return half
    if stretches is not None and (count := stretches.shape[1]) > 1:
        half = np.hypot(half, half_width(count * stretches.mean(axis=0), comparisons))
    of_model = ndtri(1 - 0.025 / comparisons) * lasting * values.std(axis=0, ddof=1)
    return np.asarray(np.hypot(half, of_model))


def estimates(
    runs: pd.DataFrame,
    names: Iterable[str],
    comparisons: int = 1,
    least: float = -math.inf,
    most: float = math.inf,
) -> Fields:
    """Several columns' means, for the fields of a record that have the same names."""
    return {
        name: Samples.of(runs, name).estimate(comparisons).within(least, most) for name in names
    }


def mean_of(values: ArrayLike) -> Estimate:
    """Of one value for each seed."""
    found = np.asarray(values, float)
    return Samples(np.arange(len(found)), found).estimate()


def rate(events: int, trials: int) -> Estimate:
    """A share of yes-or-no outcomes, with its exact interval."""
    if not trials:
        return MISSING
    bounds = count_interval(events, trials)
    return Estimate(events / trials, (bounds[0], bounds[1]) if bounds else None)


def seed_warnings(counts: Iterable[int]) -> list[str]:
    if (fewest := min(counts, default=ENOUGH_SEEDS)) >= ENOUGH_SEEDS:
        return []
    effect = "there are no intervals" if fewest == 1 else "the intervals are wide and shaky"
    return [f"Too few seeds: with {fewest}, {effect}. Use {ENOUGH_SEEDS} or more."]


Standing = Literal[
    "holds",
    "holds, by less",
    "holds for the best seed",
    "does not hold",
    "not testable here",
    "unclear",
    "depends on the reading",
]


class Claim(Record):
    source: str  # the paper's figure or table
    claim: str
    paper: str  # what the paper reports
    ours: Estimate
    style: str = ".2f"  # in which `ours` is written
    verdict: Standing


def judge_lead(lead: Estimate, claimed: float | None = None, room: float = math.inf) -> Standing:
    """Whether a paired lead bears out one of the claimed size, or of any size if that is None.

    `room` is the largest lead that the run could have shown, such as 0.05 over a baseline whose
    accuracy is 0.95. A claim is never held to a size beyond it.
    """
    lead = lead.times(-1) if claimed and claimed < 0 else lead
    if lead.interval is None:
        return "not testable here"
    size = math.inf if claimed is None else abs(claimed)
    falls_short = claimed is not None and lead.high < size <= room
    if lead.low > 0:
        return "holds, by less" if falls_short else "holds"
    if lead.high < 0:
        return "does not hold"
    # A true lead of this size would have been missed more often than found.
    if min(size, room) <= lead.high - lead.mean or (claimed is not None and size > room):
        return "not testable here"
    return "does not hold" if falls_short else "unclear"


def judge_level(by_seed: ArrayLike, least: float = -math.inf, most: float = math.inf) -> Standing:
    """Whether a figure lies in a range. A paper may have shown its best run, so both are judged."""
    values, mean = np.asarray(by_seed, float), mean_of(by_seed)
    if mean.interval is None:
        return "not testable here"
    if least <= mean.low and mean.high <= most:
        return "holds"
    if ((least <= values) & (values <= most)).any():
        return "holds for the best seed"
    return "does not hold" if mean.high < least or mean.low > most else "unclear"


def under_every_reading(first: Standing, *others: Standing) -> Standing:
    """For a claim that the paper's text lets one test in several ways."""
    standings = {first, *others}
    if len(standings) == 1:
        return first
    holding = sorted(one for one in standings if one.startswith("holds"))
    if len(holding) == len(standings):
        return holding[-1]
    return "depends on the reading" if holding else "unclear"


# What an experiment file's key `claims` may name.
PaperSource = Literal[
    "Figure 1a",
    "Figure 1b",
    "Figure 2",
    "Figure 3 and Table 5",
    "Figure 4",
    "Figure 6",
    "Tables 2 and 8",
    "Table 3",
    "Table 4",
    "Table 6",
    "Table 7",
    "Table 9",
    "Tables 10 to 12",
]
