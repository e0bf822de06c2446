"""The one rule by which the claims of both papers are judged."""

import pandas as pd

from mithridate.core.statistics import figure, half_width, interval


def verdict(leads: pd.Series, claimed: float | None) -> str:
    """Whether paired leads bear out one of the claimed size, or of any size if that is None."""
    sign = -1 if claimed and claimed < 0 else 1
    mean, reach = sign * leads.mean(), float(half_width(leads))
    falls_short = claimed is not None and mean + reach < abs(claimed)
    if mean - reach > 0:
        return "holds, by less" if falls_short else "holds"
    if mean + reach < 0:
        return "does not hold"
    if claimed is None:
        return "unclear"
    # A true lead of this size would have been missed more often than found.
    if abs(claimed) <= reach:
        return "not testable here"
    return "does not hold" if falls_short else "unclear"


def shown(values: pd.Series, style: str = ".2f") -> str:
    return figure(values.mean(), interval(values), style)


def judge(name: str, leads: pd.Series, claimed: float | None, style: str = ".2f") -> None:
    size = figure(claimed, style=style)
    print(name, size, shown(leads, style), verdict(leads, claimed), sep=" | ")
