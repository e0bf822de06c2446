"""How well some effects explain rows of a log.

Targets lie between 0 and 1, and need not be clicks: the likelihood is then a quasi-likelihood,
divided by how much the targets scatter.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from mithridate.bandits.model.requests import Indices
from mithridate.bandits.worlds.logs.regression.terms import (
    Cells,
    Reals,
    Term,
    spans_of,
    width_of,
)
from mithridate.datasets.logs.log import Log

NEVER, SURE = 1e-12, 1 - 1e-7
# A multiplication in a sparse product takes about as long as this many in a dense one.
SPARSE_COST = 60
# The spread of a term's effects, in log odds, that is assumed before the log speaks.
_USUAL_SPREAD = 0.3


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows of a log, with what is to be predicted for each."""

    cells: Cells
    targets: Reals
    weights: Reals
    positions: Indices

    @classmethod
    def of(cls, log: Log, rows: Indices, targets: Reals, by_position: bool = False) -> Self:
        weights, positions = log.weights[log.shown.request[rows]], log.shown.position[rows]
        return cls(Cells.shown(log, rows), targets, weights, positions.astype(int) * by_position)

    @cached_property
    def rate(self) -> float:
        return float(np.clip(np.average(self.targets, weights=self.weights), 1 - SURE, SURE))

    @cached_property
    def variance_scale(self) -> float:
        """The targets' variance in log odds, up to 1. If it is small, so must effects be."""
        variance = np.average((self.targets - self.rate) ** 2, weights=self.weights)
        return float(np.clip(variance / (self.rate * (1 - self.rate)) ** 2, 1e-8, 1))

    def usual_variance(self, term: Term) -> float:
        lines = np.prod([factor.size for factor in term if factor.kind == "lines"])
        return float(_USUAL_SPREAD**2 * self.variance_scale / lines)


class Residuals(NamedTuple):
    """The derivatives of the log likelihood by each row's log odds."""

    slope: Reals
    curvature: Reals


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Its effects are the terms', and then the logarithm of how often each position is seen."""

    observed: Observations
    design: sparse.csr_array  # each row ends in a 0 for its position, which adds no log odds
    counted: Reals | float = 1.0  # 0 for a row that is held out
    offset: Reals | float = 0.0  # what other terms add to each row's log odds
    dispersion: float = 1.0  # of a row, beside that of a click
    clustering: float = 1.0  # how much the rows of one request repeat each other

    @classmethod
    def of(cls, observed: Observations, terms: Collection[Term]) -> Self:
        count, ends = len(observed.targets), np.cumsum([0, *map(width_of, terms), 1])
        index, value = np.empty((count, ends[-1]), np.int32), np.zeros((count, ends[-1]))
        for at, (term, span) in enumerate(spans_of(terms).items()):
            (features, values), columns = observed.cells.entries(term), slice(*ends[at : at + 2])
            index[:, columns], value[:, columns] = span.start + features, values
        index[:, -1] = span.stop + observed.positions
        starts = np.arange(0, index.size + 1, ends[-1], dtype=np.int32)
        return cls(observed, sparse.csr_array((value.ravel(), index.ravel(), starts)))

    def with_terms(self, terms: Collection[Term]) -> Self:
        return replace(self, design=self.of(self.observed, terms).design)

    @cached_property
    def n_positions(self) -> int:
        return int(self.observed.positions.max()) + 1

    @property
    def overdispersion(self) -> float:
        return self.dispersion * self.clustering

    @cached_property
    def _weights(self) -> Reals:
        return self.observed.weights * self.counted / self.overdispersion

    def log_odds(self, effects: Reals) -> Reals:
        return np.asarray(self.design @ effects + self.offset)

    def _chances(self, effects: Reals) -> tuple[Reals, Reals]:
        """Each row's, if it is seen, and as it was shown."""
        chances = expit(self.log_odds(effects))
        seen = np.exp(np.minimum(effects[-self.n_positions :], 10))[self.observed.positions]
        return chances, np.clip(chances * seen, NEVER, SURE)

    def at(self, effects: Reals) -> tuple[float, Reals]:
        """Its logarithm, and the gradient of that."""
        (chances, shown), targets = self._chances(effects), self.observed.targets
        missed = 1 - shown
        value = self._weights @ (targets * np.log(shown / missed) + np.log(missed))
        pull = self._weights * (targets - shown) / missed
        gradient = (pull * (1 - chances)) @ self.design
        gradient[-self.n_positions :] = np.bincount(self.observed.positions, pull)
        return float(value), gradient

    def residuals(self, effects: Reals) -> Residuals:
        chances, shown = self._chances(effects)
        scaled = self._weights * (1 - chances) / (1 - shown)
        return Residuals(scaled * (self.observed.targets - shown), scaled * shown * (1 - chances))

    def with_dispersion_of(self, effects: Reals) -> Self:
        """With the dispersion that these effects leave."""
        observed, shown = self.observed, self._chances(effects)[1]
        errors = np.sqrt(observed.weights) * (observed.targets - shown)
        squares, dispersion = float(errors @ errors) + 1e-300, 1.0
        if np.any(observed.targets * (1 - observed.targets)):
            of_clicks = float(observed.weights @ (shown * (1 - shown)))
            dispersion = max(squares / of_clicks, 1e-4 * observed.variance_scale)
        by_request = float(np.sum(np.bincount(observed.cells.request, errors) ** 2))
        return replace(self, dispersion=dispersion, clustering=max(by_request / squares, 1.0))

    def information(self, effects: Reals) -> Reals:
        """Fisher's: the curvature that is to be expected near these effects."""
        (chances, shown), design = self._chances(effects), self.design
        roots, (count, size) = np.sqrt(self._weights * shown / (1 - shown)), design.shape
        values = design.data.reshape(count, -1) * (roots * (1 - chances))[:, None]
        values[:, -1] = roots
        slopes = sparse.csr_array((values.ravel(), design.indices, design.indptr), design.shape)
        if SPARSE_COST * values.shape[1] ** 2 < size**2:
            return np.asarray((slopes.T @ slopes).toarray())
        step = 2_000_000 // size
        pieces = (slopes[first : first + step].toarray() for first in range(0, count, step))
        return sum((piece.T @ piece for piece in pieces), np.zeros((size, size)))
