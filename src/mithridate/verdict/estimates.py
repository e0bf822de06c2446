"""A figure for each seed, the estimate of its mean with a 95% interval, and how that is written."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit

NO_FIGURE = "–"
FALSE_ALARMS = 0.05  # the share of clean runs in which the monitors may sound

Fields = dict[str, Any]  # some of a record's fields, by name

ENOUGH_SEEDS = 5
N_BATCHES = 10
# In a table of runs: the suffix of the column for `Samples.batches`, and that for `model_spread`.
BATCH_TOTALS = "_by_stretch"
MODEL_SPREAD = "lasting_spread"


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval. `f"{estimate:.1%}"` writes both."""

    mean: float = math.nan  # where the figure does not exist
    interval: tuple[float, float] | None = None

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.mean)

    @property
    def low(self) -> float:
        return self.interval[0] if self.interval else math.nan

    @property
    def high(self) -> float:
        return self.interval[1] if self.interval else math.nan

    def times(self, factor: float) -> "Estimate":
        """Scale it and its interval."""
        low, high = sorted((factor * self.low, factor * self.high))
        return Estimate(factor * self.mean, self.interval and (low, high))

    def within(self, least: float = -math.inf, most: float = math.inf) -> "Estimate":
        """Cut its interval to the range that the figure can take."""
        low, high = (float(min(max(end, least), most)) for end in (self.low, self.high))
        return Estimate(self.mean, self.interval and (low, high))

    def __format__(self, style: str) -> str:
        return format_figure(self.mean, self.interval, style or ",.0f")


MISSING = Estimate()


@dataclass(frozen=True, eq=False)
class Samples:
    """One figure's value for each seed, with what its interval must allow for beyond those.

    Where every seed replays the same traffic, the seeds hold none of that traffic's randomness. It
    shows only in how the `batches` of a run differ, which then widens the interval (the method of
    batch means). Where each seed draws a model of one log, more seeds do not tell more about that
    model, so the share `model_spread` of their spread widens it too.
    """

    seeds: np.ndarray
    values: np.ndarray
    batches: np.ndarray | None = None  # (seeds, N_BATCHES): what each value is the sum of
    model_spread: float = 0.0

    @classmethod
    def of(cls, runs: pd.DataFrame, name: str) -> "Samples":
        """Take a column of a table whose index is the seed, over the seeds that have the figure."""
        values = runs[name].to_numpy(float) if name in runs else np.full(len(runs), np.nan)
        batches = np.stack(list(runs[name + BATCH_TOTALS])) if name + BATCH_TOTALS in runs else None
        model_spread = float(runs[MODEL_SPREAD].max()) if MODEL_SPREAD in runs else 0.0
        return cls(runs.index.to_numpy(), values, batches, model_spread)._at(np.isfinite(values))

    def _at(self, which: np.ndarray) -> "Samples":
        batches = None if self.batches is None else self.batches[which]
        return Samples(self.seeds[which], self.values[which], batches, self.model_spread)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> float:
        return float(self.values.mean()) if len(self) else math.nan

    def shared_with(self, other: "Samples") -> "Samples":
        """Keep only the seeds that another has too."""
        return self._at(np.intersect1d(self.seeds, other.seeds, return_indices=True)[1])

    def __sub__(self, other: "Samples") -> "Samples":
        """Paired, over the seeds that both have."""
        ours, theirs = self.shared_with(other), other.shared_with(self)
        values, model_spread = (
            ours.values - theirs.values,
            max(self.model_spread, other.model_spread),
        )
        if ours.batches is None or theirs.batches is None:
            return Samples(ours.seeds, values, None, model_spread)
        return Samples(ours.seeds, values, ours.batches - theirs.batches, model_spread)

    def times(self, factor: float) -> "Samples":
        """Scale every value."""
        batches = None if self.batches is None else factor * self.batches
        return Samples(self.seeds, factor * self.values, batches, self.model_spread)

    def estimate(self, comparisons: int = 1) -> Estimate:
        """Estimate the mean. `comparisons` counts the intervals that must all hold at once."""
        if len(self) < 2:
            return Estimate(self.mean)
        half = float(margin(self.values, comparisons, self.model_spread, self.batches))
        return Estimate(self.mean, (self.mean - half, self.mean + half))


def half_width(samples: ArrayLike, comparisons: int = 1) -> np.ndarray:
    """Return half the 95% t interval of the mean over the first axis; NaN with one sample.

    With several `comparisons` the intervals hold for all of them at once (Bonferroni).
    """
    values = np.asarray(samples, dtype=float)
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], np.nan)
    quantile = stdtrit(count - 1, 1 - 0.025 / comparisons)
    return np.asarray(quantile * values.std(axis=0, ddof=1) / np.sqrt(count))


def format_figure(
    value: float | None, bounds: Sequence[float] | None = None, style: str = ",.0f"
) -> str:
    """Write `12 [9, 15]` in the given format. Small amounts get decimals all the same."""
    if value is None or np.isnan(value):
        return NO_FIGURE
    ends = np.abs([value, *(bounds or ())])
    if style == ",.0f" and 0 < ends.max() < 10 and (ends % 1).any():
        style = f".{min(1 - math.floor(math.log10(ends.max())), 6)}f"
    text = format(value, "z" + style)
    return f"{text} [{bounds[0]:z{style}}, {bounds[1]:z{style}}]" if bounds else text


def batch_totals(values: np.ndarray) -> np.ndarray:
    """Sum a run's figure over each of `N_BATCHES` consecutive batches of its rounds."""
    return np.array([piece.sum(dtype=float) for piece in np.array_split(values, N_BATCHES)])


def margin(
    values: np.ndarray,
    comparisons: int = 1,
    model_spread: float = 0.0,
    batches: np.ndarray | None = None,
) -> np.ndarray:
    """Return half the 95% interval of a mean over seeds, the first axis. NaN with one seed.

    Every interval of a bandit audit comes from here. The arguments are as in `Samples`, and the
    second axis of `batches` is the batch.
    """
    half = half_width(values, comparisons)
    if len(values) < 2:
        return half
    if batches is not None and (count := batches.shape[1]) > 1:
        half = np.hypot(half, half_width(count * batches.mean(axis=0), comparisons))
    of_model = ndtri(1 - 0.025 / comparisons) * model_spread * values.std(axis=0, ddof=1)
    return np.asarray(np.hypot(half, of_model))


def estimate_columns(
    runs: pd.DataFrame,
    names: Iterable[str],
    comparisons: int = 1,
    least: float = -math.inf,
    most: float = math.inf,
) -> Fields:
    """Estimate several columns' means, for the fields of a record that have the same names."""
    return {
        name: Samples.of(runs, name).estimate(comparisons).within(least, most) for name in names
    }


def mean_of(values: ArrayLike) -> Estimate:
    """Estimate the mean of one value for each seed."""
    found = np.asarray(values, float)
    return Samples(np.arange(len(found)), found).estimate()


def estimate_rate(events: int, trials: int) -> Estimate:
    """Estimate a share of yes-or-no outcomes, with its exact interval (Clopper and Pearson)."""
    if trials < 2:
        return Estimate(events / trials) if trials else MISSING
    low = betaincinv(events, trials - events + 1, 0.025) if events else 0.0
    high = betaincinv(events + 1, trials - events, 0.975) if events < trials else 1.0
    return Estimate(events / trials, (float(low), float(high)))


def seed_warnings(counts: Iterable[int]) -> list[str]:
    """Return a warning if any of these numbers of seeds is too small."""
    if (fewest := min(counts, default=ENOUGH_SEEDS)) >= ENOUGH_SEEDS:
        return []
    effect = "there are no intervals" if fewest == 1 else "the intervals are wide and shaky"
    return [f"Too few seeds: with {fewest}, {effect}. Use {ENOUGH_SEEDS} or more."]
