"""The reference distribution of clean rows. An item that recurs is judged by its own past."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Feedback, Flags, Floats, Indices, Requests

_SHRINKAGE = 1e-3  # of each variance, which is added to it so that no covariance is singular
# An item that was seen less often is judged like any other.
_MIN_SIGHTINGS = 30
# The least variance within an item, as a share of that over all items. It may truly be none.
_MIN_VARIANCE = 1e-2


class Whitener(NamedTuple):
    """Maps rows to those of zero mean and unit covariance."""

    mean: Floats
    matrix: Floats

    @classmethod
    def of(cls, mean: np.ndarray, covariance: np.ndarray) -> Self:
        variances, identity = np.diag(covariance), np.eye(len(mean))
        spread = np.sqrt(variances + 1e-8 * variances.mean() + 1e-20)
        correlation = covariance / np.outer(spread, spread) + _SHRINKAGE * identity
        inverse = solve_triangular(np.linalg.cholesky(correlation), identity, lower=True)
        return cls(mean.astype(np.float32), (inverse.T / spread[:, None]).astype(np.float32))

    @classmethod
    def fit(cls, rows: Floats) -> Self:
        mean = rows.mean(axis=0, dtype=float)
        centred = rows - mean
        return cls.of(mean, centred.T @ centred / len(rows))

    def whiten(self, rows: Floats) -> Floats:
        centred = (rows - self.mean).reshape(-1, len(self.mean))
        return (centred @ self.matrix).reshape(rows.shape)

    def distance(self, rows: Floats) -> Floats:
        """Return the squared Mahalanobis distance over the dimension: about 1 for a typical row."""
        whitened = self.whiten(rows)
        return np.asarray(np.vecdot(whitened, whitened) / np.float32(len(self.mean)))


def known_items(requests: Requests, problem: Problem) -> Indices:
    """Number the items that are judged by their own past from 1, and give the others 0."""
    known = (requests.offer_counts(problem.n_items) >= _MIN_SIGHTINGS) & problem.by_item
    return (known.cumsum() * known).astype(np.int32)


class Reference(NamedTuple):
    """What the rows of clean requests' arms look like."""

    pooled: Whitener
    within: Whitener | None  # of a known item's rows, less its offset
    offsets: Floats  # how far each known item's mean lies from the mean of all
    known: Indices  # from `known_items`

    @classmethod
    def fit(cls, rows: Floats, requests: Requests, known: Indices, per_item: Flags) -> Self:
        """`rows` has one for each arm. `per_item` marks the columns that have offsets."""
        rows, items = rows[requests.available], known[requests.ids[requests.available]]
        pooled, offsets = Whitener.fit(rows), np.zeros((known.max() + 1, rows.shape[1]))
        if not (known.any() and per_item.any()):
            return cls(pooled, None, offsets.astype(np.float32), known)
        mean = rows.mean(axis=0, dtype=float)
        np.add.at(offsets, items, (rows - mean) * per_item)
        offsets[1:] /= np.bincount(items)[1:, None]
        offsets[0] = 0
        centred = (rows - mean - offsets[items])[items > 0]
        floor = np.diag(_MIN_VARIANCE * rows.var(axis=0))
        within = Whitener.of(mean, centred.T @ centred / len(centred) + floor)
        return cls(pooled, within, offsets.astype(np.float32), known)

    @classmethod
    def of_contexts(cls, clean: Feedback, problem: Problem, columns: Indices | None = None) -> Self:
        """Fit one to some columns of the contexts, or to all."""
        kept = slice(None) if columns is None else columns
        contexts = problem.schema.contexts(clean.requests)[..., kept]
        is_own = ~problem.layout.is_shared(problem.n_features)[kept]
        return cls.fit(contexts, clean.requests, known_items(clean.requests, problem), is_own)

    def offset(self, ids: Indices) -> Floats | np.float32:
        return np.float32(0) if self.within is None else self.offsets[self.known[ids]]

    def distance(self, rows: Floats, ids: Indices) -> Floats:
        """Return the squared Mahalanobis distance over the dimension: about 1 for a typical row."""
        if self.within is None:
            return self.pooled.distance(rows)
        distances, is_unknown = self.within.distance(rows - self.offset(ids)), self.known[ids] == 0
        distances[is_unknown] = self.pooled.distance(rows[is_unknown])
        return distances
