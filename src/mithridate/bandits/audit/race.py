"""Successive halving: the race by which an attacker picks a campaign, and `harden` a fix."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtrit

from mithridate.experiments.jobs import Stage

Entry = TypeVar("Entry")

_CONFIDENCE = 0.95  # one-sided, that an entry which is dropped early would not have won


class Rung(NamedTuple):
    """After so many seeds in all, at most so many entries go on."""

    seeds: int
    places: int


def successive_halving(
    field: Sequence[Entry],
    rungs: Sequence[Rung],
    rank: Callable[[Sequence[Entry], Rung], Stage[list[Entry]]],
) -> Stage[list[Entry]]:
    """Race entries over more and more seeds, and return them with the winner first.

    `rank` plays a rung and returns its entries, best first. Any that it leaves out are out.
    """
    eliminated: list[Entry] = []
    for rung in rungs:
        ranked = yield from rank(field, rung)
        field = ranked[: rung.places]
        eliminated = ranked[rung.places :] + eliminated
    return list(dict.fromkeys([*field, *eliminated]))


def may_overtake(scores: np.ndarray, indifference: float) -> np.ndarray:
    """Mark the entries that may truly beat the leader by more than `indifference`.

    `scores` has a row for each of several entries, and a column for each of several seeds. Runs on
    one seed are paired, so the noise is what neither the entry nor the seed explains.
    """
    entries, seeds = scores.shape
    means = scores.mean(axis=1)
    residuals = scores - means[:, None] - scores.mean(axis=0) + scores.mean()
    freedom = (entries - 1) * (seeds - 1)
    variance = np.sum(residuals**2) / freedom
    margin = stdtrit(freedom, _CONFIDENCE) * np.sqrt(2 * variance / seeds)
    return np.asarray(means + margin > means.max() + indifference)
