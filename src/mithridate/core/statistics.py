"""Student-t intervals over seeds, and how figures are written."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit

MISSING = "–"
FALSE_ALARMS = 0.05  # the share of clean runs in which the monitors may sound


def half_width(samples: ArrayLike, comparisons: int = 1) -> np.ndarray:
    """Half the 95% t interval of the mean over the first axis; NaN with one sample.

    With several `comparisons` the intervals hold for all of them at once (Bonferroni).
    """
    values = np.asarray(samples, dtype=float)
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], np.nan)
    quantile = stdtrit(count - 1, 1 - 0.025 / comparisons)
    return np.asarray(quantile * values.std(axis=0, ddof=1) / np.sqrt(count))


def interval(samples: ArrayLike, comparisons: int = 1) -> list[float] | None:
    """`[low, high]` of the mean, or None with one sample."""
    half = float(half_width(samples, comparisons))
    if np.isnan(half):
        return None
    mean = float(np.mean(np.asarray(samples, dtype=float)))
    return [mean - half, mean + half]


def within(
    bounds: list[float] | None, least: float = 0.0, most: float = np.inf
) -> list[float] | None:
    """An interval, cut to the range that its figure can take."""
    return bounds and [float(np.clip(end, least, most)) for end in bounds]


def share_interval(samples: ArrayLike, comparisons: int = 1) -> list[float] | None:
    return within(interval(samples, comparisons), 0.0, 1.0)


def count_interval(events: int, trials: int) -> list[float] | None:
    """The exact 95% interval of a share of yes-or-no outcomes (Clopper and Pearson)."""
    if trials < 2:
        return None
    low = betaincinv(events, trials - events + 1, 0.025) if events else 0.0
    high = betaincinv(events + 1, trials - events, 0.975) if events < trials else 1.0
    return [float(low), float(high)]


def figure(value: float | None, bounds: Sequence[float] | None = None, style: str = ",.0f") -> str:
    """`12 [9, 15]`, in the given format. Small amounts get decimals all the same."""
    if value is None or np.isnan(value):
        return MISSING
    ends = np.abs([value, *(bounds or ())])
    if style == ",.0f" and 0 < ends.max() < 10 and (ends % 1).any():
        style = f".{min(1 - math.floor(math.log10(ends.max())), 6)}f"
    text = format(value, "z" + style)
    return f"{text} [{bounds[0]:z{style}}, {bounds[1]:z{style}}]" if bounds else text
