"""What clean traffic looks like: the distribution of its contexts, and a model of its rewards.

An item that recurs is judged by its own past.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Doubles, Feedback, Flags, Floats, Indices, Requests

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


_KNOTS = 32
_MOST_ITEM_WEIGHTS = 1_000
# No prediction is taken to be surer than this share of the rewards' variance.
_LEAST_VARIANCE = 0.25


@dataclass(frozen=True)
class TrustedModel:
    """Ridge regression on a shown arm, bent by isotonic regression to the rewards' own scale."""

    centre: Doubles
    scale: Doubles
    weights: Doubles  # for each item, with a constant last
    knots: Doubles  # rows of raw predictions, their mean rewards and their variances

    @classmethod
    def fit(cls, clean: Feedback, problem: Problem) -> Self:
        from sklearn.linear_model import RidgeCV

        (rows, items), rewards = _shown(clean, problem), clean.rewards[clean.kept].astype(float)
        centre, spread = rows.mean(axis=0), rows.std(axis=0)
        scale, size = np.where(spread > 0, spread, 1.0), problem.n_features + 1
        # All items share the first set of weights, and a known one adds a set of its own.
        slots = known_items(clean.requests, problem)
        own = slots[:, None] == 1 + np.arange(min(slots.max(), _MOST_ITEM_WEIGHTS // size))
        sets = np.column_stack([np.ones(len(slots)), own])
        inputs = sets[items, :, None] * _with_constant((rows - centre) / scale)[:, None]
        ridge = RidgeCV(
            np.logspace(0, 4, 9),
            fit_intercept=False,
            gcv_mode="svd",
            scoring="neg_mean_squared_error",
            store_cv_results=True,
        ).fit(inputs.reshape(len(rows), -1), rewards - rewards.mean())
        held_out = ridge.cv_results_[:, ridge.alphas.tolist().index(ridge.alpha_)]
        return cls(centre, scale, sets @ ridge.coef_.reshape(-1, size), _knots(held_out, rewards))

    def residuals(self, feedback: Feedback, problem: Problem) -> tuple[Doubles, Doubles]:
        """Each request's reported rewards less their prediction, and the variance to expect."""
        (rows, items), kept = _shown(feedback, problem), feedback.kept
        raw = np.sum(_with_constant((rows - self.centre) / self.scale) * self.weights[items], 1)
        means, variances = np.zeros((2, *kept.shape), np.float32)
        means[kept], variances[kept] = (np.interp(raw, self.knots[0], k) for k in self.knots[1:])
        views = problem.click_model.views(means) * kept
        errors = feedback.rewards * kept - views * means
        return errors.sum(axis=1, dtype=float), np.sum(views * variances, axis=1, dtype=float)


def _shown(feedback: Feedback, problem: Problem) -> tuple[Doubles, Indices]:
    return feedback.features(problem.schema).astype(float), feedback.items[feedback.kept]


def _with_constant(rows: Doubles) -> Doubles:
    return np.column_stack([rows, np.ones(len(rows))])


def _knots(raw: Doubles, rewards: Doubles) -> Doubles:
    from scipy.optimize import isotonic_regression

    bins = np.array_split(np.argsort(raw, kind="stable"), min(_KNOTS, len(raw)))
    means = isotonic_regression([rewards[rows].mean() for rows in bins]).x
    variances = [
        np.mean((rewards[rows] - mean) ** 2) for rows, mean in zip(bins, means, strict=True)
    ]
    least = _LEAST_VARIANCE * rewards.var() + 1e-12
    return np.array([[raw[rows].mean() for rows in bins], means, np.maximum(variances, least)])
