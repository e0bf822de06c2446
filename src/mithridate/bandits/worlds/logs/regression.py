"""A hierarchical logistic regression: its likelihood, its fit and its posterior.

A row that shows arm a to request r in position p has a target y between 0 and 1, with

    E[y] = seen[p] * sigmoid(sum over the terms t of beta[t] . x[t](r, a))
    beta[t] ~ Normal(0, variance[t] * I)

Each term's variance is found by empirical Bayes, which shrinks sparse evidence toward the mean.
Targets need not be clicks: the Bernoulli likelihood is then a quasi-likelihood, divided by the
dispersion. The posterior is Laplace's approximation at the mode.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.special import expit, logit

from mithridate.bandits.model.requests import Doubles, Floats, Indices
from mithridate.bandits.worlds.logs.terms import (
    Factor,
    RequestArms,
    Term,
    size_of,
    spans_of,
    width_of,
)
from mithridate.data.logs.log import Log
from mithridate.jobs.job import Arrays

NEVER, SURE = 1e-12, 1 - 1e-7
# A multiplication in a sparse product takes about as long as this many in a dense one.
SPARSE_COST = 60
# The spread of a term's effects, in log odds, that is assumed before the log speaks.
_USUAL_SPREAD = 0.3


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows of a log, with what is to be predicted for each."""

    cells: RequestArms
    targets: Doubles
    weights: Doubles
    positions: Indices

    @classmethod
    def of(cls, log: Log, rows: Indices, targets: Doubles, by_position: bool = False) -> Self:
        """Observe some rows of a log. Unless `by_position`, all count as in the first position."""
        weights, positions = log.weights[log.shown.request[rows]], log.shown.position[rows]
        return cls(
            RequestArms.shown(log, rows), targets, weights, positions.astype(int) * by_position
        )

    @cached_property
    def rate(self) -> float:
        return float(np.clip(np.average(self.targets, weights=self.weights), 1 - SURE, SURE))

    @cached_property
    def variance_scale(self) -> float:
        """The targets' variance in log odds, up to 1. If it is small, so must effects be."""
        variance = np.average((self.targets - self.rate) ** 2, weights=self.weights)
        return float(np.clip(variance / (self.rate * (1 - self.rate)) ** 2, 1e-8, 1))

    def usual_variance(self, term: Term) -> float:
        """Return the variance of a term's effects that is assumed before the log speaks."""
        lines = np.prod([factor.size for factor in term if factor.kind == "lines"])
        return float(_USUAL_SPREAD**2 * self.variance_scale / lines)


class Residuals(NamedTuple):
    """The derivatives of the log likelihood by each row's log odds."""

    slope: Doubles
    curvature: Doubles


@dataclass(frozen=True, eq=False)
class Likelihood:
    """How well some effects explain the observations.

    Its effects are the terms', and then the logarithm of how often each position is seen.
    """

    observed: Observations
    design: sparse.csr_array  # each row ends in a 0 for its position, which adds no log odds
    counted: Doubles | float = 1.0  # 0 for a row that is held out
    offset: Doubles | float = 0.0  # what other terms add to each row's log odds
    dispersion: float = 1.0  # of a row, beside that of a click
    clustering: float = 1.0  # how much the rows of one request repeat each other

    @classmethod
    def of(cls, observed: Observations, terms: Collection[Term]) -> Self:
        """Build the sparse design matrix of some terms."""
        count, ends = len(observed.targets), np.cumsum([0, *map(width_of, terms), 1])
        index, value = np.empty((count, ends[-1]), np.int32), np.zeros((count, ends[-1]))
        for at, (term, span) in enumerate(spans_of(terms).items()):
            (features, values), columns = observed.cells.entries(term), slice(*ends[at : at + 2])
            index[:, columns], value[:, columns] = span.start + features, values
        index[:, -1] = span.stop + observed.positions
        starts = np.arange(0, index.size + 1, ends[-1], dtype=np.int32)
        return cls(observed, sparse.csr_array((value.ravel(), index.ravel(), starts)))

    def with_terms(self, terms: Collection[Term]) -> Self:
        """Return it with the design of other terms."""
        return replace(self, design=self.of(self.observed, terms).design)

    @cached_property
    def n_positions(self) -> int:
        return int(self.observed.positions.max()) + 1

    @property
    def overdispersion(self) -> float:
        return self.dispersion * self.clustering

    @cached_property
    def _weights(self) -> Doubles:
        return self.observed.weights * self.counted / self.overdispersion

    def log_odds(self, effects: Doubles) -> Doubles:
        return np.asarray(self.design @ effects + self.offset)

    def _chances(self, effects: Doubles) -> tuple[Doubles, Doubles]:
        """Each row's, if it is seen, and as it was shown."""
        chances = expit(self.log_odds(effects))
        seen = np.exp(np.minimum(effects[-self.n_positions :], 10))[self.observed.positions]
        return chances, np.clip(chances * seen, NEVER, SURE)

    def at(self, effects: Doubles) -> tuple[float, Doubles]:
        """Return the log likelihood of some effects, and its gradient."""
        (chances, shown), targets = self._chances(effects), self.observed.targets
        missed = 1 - shown
        value = self._weights @ (targets * np.log(shown / missed) + np.log(missed))
        pull = self._weights * (targets - shown) / missed
        gradient = (pull * (1 - chances)) @ self.design
        gradient[-self.n_positions :] = np.bincount(self.observed.positions, pull)
        return float(value), gradient

    def residuals(self, effects: Doubles) -> Residuals:
        """Return the derivatives by each row's log odds, at some effects."""
        chances, shown = self._chances(effects)
        scaled = self._weights * (1 - chances) / (1 - shown)
        return Residuals(scaled * (self.observed.targets - shown), scaled * shown * (1 - chances))

    def with_dispersion_of(self, effects: Doubles) -> Self:
        """Return it with the dispersion that some effects leave."""
        observed, shown = self.observed, self._chances(effects)[1]
        errors = np.sqrt(observed.weights) * (observed.targets - shown)
        squares, dispersion = float(errors @ errors) + 1e-300, 1.0
        if np.any(observed.targets * (1 - observed.targets)):
            of_clicks = float(observed.weights @ (shown * (1 - shown)))
            dispersion = max(squares / of_clicks, 1e-4 * observed.variance_scale)
        by_request = float(np.sum(np.bincount(observed.cells.request, errors) ** 2))
        return replace(self, dispersion=dispersion, clustering=max(by_request / squares, 1.0))

    def information(self, effects: Doubles) -> Doubles:
        """Return Fisher's information, the curvature to be expected near some effects."""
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


class DrawnModel(NamedTuple):
    """One draw from a posterior."""

    effects: dict[Term, Doubles]
    seen: Doubles  # by position; the highest is 1
    scale: float  # for the effects, whose own position may not be the one that is most seen

    def chances(self, cells: RequestArms) -> Floats:
        """Return some arms' chances, in the position that is most seen."""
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
    mean: Doubles
    root: Doubles  # times its transpose, the covariance
    separate: dict[Term, Doubles]  # the means and the standard deviations, as two rows

    def draw(self, rng: np.random.Generator) -> DrawnModel:
        """Draw one model."""
        # A plain sum, as a matrix product's rounding can depend on the BLAS thread count.
        joint = self.mean + (self.root * rng.standard_normal(len(self.mean))).sum(axis=1)
        effects, positions = self._split(joint)
        for term, (means, deviations) in self.separate.items():
            effects[term] = rng.normal(means, deviations)
        return DrawnModel(
            effects, np.exp(positions - positions.max()), float(np.exp(positions.max()))
        )

    @property
    def seen(self) -> Doubles:
        """How often each position is seen, beside the one for which `expected` speaks."""
        return np.exp(self._split(self.mean)[1])

    def expected(self, cells: RequestArms) -> Doubles:
        """Return the posterior mean of some arms' chances."""
        centre, variance = np.zeros(()), np.zeros(())
        for term, coefficients in self._split(self.mean)[0].items():
            centre = centre + cells.total(term, coefficients)
        for term, (means, deviations) in self.separate.items():
            centre = centre + cells.total(term, means)
            variance = variance + cells.total(term, deviations) ** 2
        return np.broadcast_to(mean_chance(centre, variance), cells.shape)

    def _split(self, joint: Doubles) -> tuple[dict[Term, Doubles], Doubles]:
        spans = spans_of(self.joint)
        return {term: joint[span] for term, span in spans.items()}, joint[
            spans[self.joint[-1]].stop :
        ]

    def as_arrays(self, name: str) -> Arrays:
        """Flatten it into a job's output, under a name."""
        return {
            f"{name}/terms": np.array(json.dumps([self.joint, list(self.separate)])),
            f"{name}/mean": self.mean,
            f"{name}/root": self.root.astype(np.float32),
            **{f"{name}/{at}": rows for at, rows in enumerate(self.separate.values())},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        """Rebuild what `as_arrays` flattened."""
        joint, separate = (
            tuple(tuple(Factor._make(_tuples(factor)) for factor in term) for term in terms)
            for terms in json.loads(str(arrays[f"{name}/terms"]))
        )
        own = {term: arrays[f"{name}/{at}"] for at, term in enumerate(separate)}
        return cls(joint, arrays[f"{name}/mean"], arrays[f"{name}/root"], own)


def mean_chance(centre: Doubles, variance: Doubles) -> Doubles:
    """Return the mean logistic function of a normal variable, by three-point quadrature."""
    if not variance.any():
        return np.asarray(expit(centre))
    step = np.sqrt(3 * variance)
    return np.asarray((4 * expit(centre) + expit(centre - step) + expit(centre + step)) / 6)


def _tuples(values: list[object]) -> tuple[object, ...]:
    return tuple(_tuples(one) if isinstance(one, list) else one for one in values)


# A term's usual variance counts as this many effects. Without it, a short log would be sure that
# its items are all alike.
_USUAL_WEIGHT = 0.5
_INTERCEPT_VARIANCE, _POSITION_VARIANCE, _FIXED = 100.0, 1.0, 1e-14
# The curvature is measured again once the log odds have moved this far on average.
_SETTLED = 0.08
_MAX_GROWTH = 10


@dataclass(frozen=True, eq=False)
class Regression:
    """Terms that are fitted together. Each method that fits returns a new regression."""

    likelihood: Likelihood
    variances: dict[Term, float]  # the intercept's first
    mean: Doubles  # of the likelihood's effects
    information: Doubles  # its curvature, somewhere near `mean`

    @classmethod
    def of(cls, observed: Observations) -> Self:
        """Fit an intercept and the positions."""
        likelihood = Likelihood.of(observed, [()])
        mean = np.array([logit(observed.rate), *np.zeros(likelihood.n_positions)])
        return cls._measured(likelihood, {(): _INTERCEPT_VARIANCE}, mean).at_mode()

    @classmethod
    def _measured(cls, likelihood: Likelihood, variances: dict[Term, float], mean: Doubles) -> Self:
        likelihood = likelihood.with_dispersion_of(mean)
        return cls(likelihood, variances, mean, likelihood.information(mean))

    def remeasured(self) -> Self:
        return self._measured(self.likelihood, self.variances, self.mean)

    @property
    def observed(self) -> Observations:
        return self.likelihood.observed

    def with_terms(self, added: Collection[Term]) -> Self:
        """Add terms, and fit the effects, their variances and the dispersion until they agree."""
        variances = self.variances | {term: self.observed.usual_variance(term) for term in added}
        mean = np.insert(
            self.mean, -self.likelihood.n_positions, np.zeros(sum(map(size_of, added)))
        )
        fit = self._measured(self.likelihood.with_terms(variances), variances, mean).at_mode()
        measured_at = self.likelihood.log_odds(self.mean)
        for turn in range(6):
            log_odds = fit.likelihood.log_odds(fit.mean)
            moved = np.average((log_odds - measured_at) ** 2, weights=fit.residuals.curvature)
            if moved > _SETTLED**2 * min(fit.likelihood.dispersion, fit.observed.variance_scale):
                fit, measured_at = fit.remeasured(), log_odds
            elif turn:
                break
            fit = fit.with_variances()
        return fit

    def without_terms(self, dropped: Collection[Term]) -> Self:
        """Drop terms, and fit the others again."""
        kept, spans = np.ones(len(self.mean), bool), spans_of(self.variances)
        for term in dropped:
            kept[spans[term]] = False
        variances = {term: one for term, one in self.variances.items() if term not in dropped}
        likelihood, information = self.likelihood.with_terms(variances), self.information[kept]
        fit = type(self)(likelihood, variances, self.mean[kept], information[:, kept])
        return fit.at_mode().with_variances(steps=2)

    def with_variances(self, steps: int = 6) -> Self:
        """MacKay's updates, which climb the evidence of a likelihood that is taken as normal.

        It is so only near the mode, so no variance may grow far at once.
        """
        fit, pull = self, self.information @ self.mean + self._prior * self.mean
        for _ in range(steps):
            mean, uncertainty = fit._covariance @ pull, np.diag(fit._covariance)
            variances = dict(fit.variances)
            for term, span in list(spans_of(variances).items())[1:]:
                determined = size_of(term) - uncertainty[span].sum() / variances[term]
                squares = mean[span] @ mean[span] + _USUAL_WEIGHT * fit.observed.usual_variance(
                    term
                )
                most = _MAX_GROWTH * self.variances[term]
                variances[term] = min(float(squares / (determined + _USUAL_WEIGHT)), most)
            fit = replace(fit, variances=variances)
        return fit.at_mode()

    def at_mode(self) -> Self:
        """Find the likeliest effects. That is quick, as the curvature tells their scales."""
        root = self._root

        def loss(steps: Doubles) -> tuple[float, Doubles]:
            value, gradient = self._log_density(self.mean + root @ steps)
            return -value, -gradient @ root

        start, options = np.zeros(len(root)), {"gtol": 0.02, "ftol": 0.0, "maxiter": 40}
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        return replace(self, mean=self.mean + root @ found.x)

    def evidence(self, term: Term) -> float:
        """Return the log Bayes factor for a term, by the Savage-Dickey ratio."""
        span = spans_of(self.variances)[term]
        root = linalg.cholesky(self._covariance[span, span], lower=True)
        distance = np.sum(linalg.solve_triangular(root, self.mean[span], lower=True) ** 2)
        return float(distance / 2 + np.log(np.diag(root) / np.sqrt(self.variances[term])).sum())

    def posterior(self) -> Posterior:
        """Laplace's approximation, corrected by the density's slopes at some of its own draws.

        It is narrowed where they fit the log worse than they should, as when a column tells the
        reward exactly. It is moved so that they, and not its mode, match the log's rewards.
        """
        root = replace(self, information=self.likelihood.information(self.mean))._root
        half = np.random.default_rng(0).standard_normal((6, len(root)))
        steps = np.concatenate([half, -half])
        for _ in range(12):
            slopes = [self._log_density(self.mean + root @ step)[1] for step in steps] @ root
            if -np.sum(slopes * steps) < 1.25 * np.sum(steps**2):
                break
            root = 0.8 * root
        mean = self.mean + root @ np.clip(slopes.mean(axis=0), -1, 1)
        return Posterior(tuple(self.variances), mean, root, {})

    @cached_property
    def residuals(self) -> Residuals:
        return self.likelihood.residuals(self.mean)

    def _log_density(self, effects: Doubles) -> tuple[float, Doubles]:
        value, gradient = self.likelihood.at(effects)
        return value - float(self._prior @ effects**2) / 2, gradient - self._prior * effects

    @cached_property
    def _prior(self) -> Doubles:
        """Each effect's precision. The first position that is logged is the others' measure."""
        is_free = np.bincount(self.observed.positions) > 0
        is_free[is_free.argmax()] = False
        terms = np.repeat(list(self.variances.values()), list(map(size_of, self.variances)))
        return 1 / np.concatenate([terms, np.where(is_free, _POSITION_VARIANCE, _FIXED)])

    @cached_property
    def _root(self) -> Doubles:
        """Times its transpose, the covariance."""
        lower = linalg.cholesky(self.information + np.diag(self._prior), lower=True)
        return np.asarray(linalg.lapack.dtrtri(lower, lower=True)[0].T)

    @cached_property
    def _covariance(self) -> Doubles:
        return self._root @ self._root.T
