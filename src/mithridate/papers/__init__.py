"""What belongs to each paper: its presets, the numbers that it reports, and their tests.

This file has the rules by which any paper's claim is judged.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from mithridate.verdict import ClaimVerdict
from mithridate.verdict.estimates import Estimate, mean_of


def judge_lead(
    lead: Estimate, claimed: float | None = None, room: float = math.inf
) -> ClaimVerdict:
    """Judge whether a paired lead bears out the claimed size, or any size if that is None.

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


def judge_level(
    by_seed: ArrayLike, least: float = -math.inf, most: float = math.inf
) -> ClaimVerdict:
    """Judge whether a figure lies in a range. A paper may show its best run, so that counts too."""
    values, mean = np.asarray(by_seed, float), mean_of(by_seed)
    if mean.interval is None:
        return "not testable here"
    if least <= mean.low and mean.high <= most:
        return "holds"
    if ((least <= values) & (values <= most)).any():
        return "holds for the best seed"
    return "does not hold" if mean.high < least or mean.low > most else "unclear"


def under_every_reading(first: ClaimVerdict, *others: ClaimVerdict) -> ClaimVerdict:
    """Join the verdicts on a claim that the paper's text lets one test in several ways."""
    standings = {first, *others}
    if len(standings) == 1:
        return first
    holding = sorted(one for one in standings if one.startswith("holds"))
    if len(holding) == len(standings):
        return holding[-1]
    return "depends on the reading" if holding else "unclear"
