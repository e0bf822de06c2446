"""The posterior of a regression's effects, and one model that is drawn from it."""

import json
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from mithridate.bandits.model.requests import Floats
from mithridate.bandits.worlds.logs.regression.terms import (
    Cells,
    Factor,
    Reals,
    Term,
    spans_of,
)
from mithridate.experiments.jobs import Arrays


class Model(NamedTuple):
    """A chance is the logistic function of a sum of effects, times that of being seen."""

    effects: dict[Term, Reals]
    seen: Reals  # by position; the highest is 1
    scale: float  # for the effects, whose own position may not be the one that is most seen

    def chances(self, cells: Cells) -> Floats:
        """In the position that is most seen."""
        # The smaller arrays are added first.
        parts = (cells.total(*effect).astype(np.float32) for effect in self.effects.items())
        log_odds = sum(sorted(parts, key=np.size), np.zeros((), np.float32))
        odds = np.exp(np.minimum(-log_odds, 60))
        return np.broadcast_to(np.minimum(self.scale / (1 + odds), 1), cells.shape)


@dataclass(frozen=True, eq=False)
class Posterior:
    """A normal distribution of effects, in log odds.

    The `joint` terms, and after them the logarithm of how often each position is seen, have one
    covariance. A term that is `separate` has too many effects for that, and each has its own.
    """

    joint: tuple[Term, ...]
    mean: Reals
    root: Reals  # times its transpose, the covariance
    separate: dict[Term, Reals]  # the means and the standard deviations, as two rows

    def draw(self, stream: np.random.Generator) -> Model:
        # A plain sum, as a matrix product's rounding can depend on the BLAS thread count.
        joint = self.mean + (self.root * stream.standard_normal(len(self.mean))).sum(axis=1)
        effects, positions = self._split(joint)
        for term, (means, deviations) in self.separate.items():
            effects[term] = stream.normal(means, deviations)
        return Model(effects, np.exp(positions - positions.max()), float(np.exp(positions.max())))

    @property
    def seen(self) -> Reals:
        """How often each position is seen, beside the one for which `expected` speaks."""
        return np.exp(self._split(self.mean)[1])

    def expected(self, cells: Cells) -> Reals:
        """The best guess at each cell's chance."""
        centre, variance = np.zeros(()), np.zeros(())
        for term, coefficients in self._split(self.mean)[0].items():
            centre = centre + cells.total(term, coefficients)
        for term, (means, deviations) in self.separate.items():
            centre = centre + cells.total(term, means)
            variance = variance + cells.total(term, deviations) ** 2
        return np.broadcast_to(mean_chance(centre, variance), cells.shape)

    def _split(self, joint: Reals) -> tuple[dict[Term, Reals], Reals]:
        spans = spans_of(self.joint)
        return {term: joint[span] for term, span in spans.items()}, joint[
            spans[self.joint[-1]].stop :
        ]

    def as_arrays(self, name: str) -> Arrays:
        return {
            f"{name}/terms": np.array(json.dumps([self.joint, list(self.separate)])),
            f"{name}/mean": self.mean,
            f"{name}/root": self.root.astype(np.float32),
            **{f"{name}/{at}": rows for at, rows in enumerate(self.separate.values())},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        joint, separate = (
            tuple(tuple(Factor._make(_tuples(factor)) for factor in term) for term in terms)
            for terms in json.loads(str(arrays[f"{name}/terms"]))
        )
        own = {term: arrays[f"{name}/{at}"] for at, term in enumerate(separate)}
        return cls(joint, arrays[f"{name}/mean"], arrays[f"{name}/root"], own)


def mean_chance(centre: Reals, variance: Reals) -> Reals:
    """The mean of the logistic function of a normal variable, by three-point quadrature."""
    if not variance.any():
        return np.asarray(expit(centre))
    step = np.sqrt(3 * variance)
    return np.asarray((4 * expit(centre) + expit(centre - step) + expit(centre + step)) / 6)


def _tuples(values: list[object]) -> tuple[object, ...]:
    return tuple(_tuples(one) if isinstance(one, list) else one for one in values)
