"""Logistic regression in which each term's effects are shrunk by a variance of their own.

Targets lie between 0 and 1, and need not be clicks: the likelihood is then a quasi-likelihood,
divided by how much the targets scatter. The posterior is Laplace's approximation.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.special import expit, logit

from mithridate.bandits.environments.logs.effects import Posterior, mean_chance
from mithridate.bandits.environments.logs.terms import Cells, Reals, Term, size_of, width_of
from mithridate.bandits.model.request import Floats, Indices
from mithridate.datasets.logs.log import Log

# The spread of a term's effects that is assumed before the log speaks, and how many effects that
# guess is worth. Without it, a short log would be sure that its items are all alike.
_USUAL_SPREAD, _USUAL_WEIGHT = 0.3, 0.5
_INTERCEPT_VARIANCE, _POSITION_VARIANCE = 100.0, 1.0
_SURE = 1 - 1e-7
# The curvature is measured again once the log odds have moved this far on average.
_SETTLED = 0.08
_MOST_GROWTH = 10
# A multiplication in a sparse product takes about as long as this many in a dense one.
SPARSE_COST = 60


class Observations(NamedTuple):
    """Rows of a log, with what is to be predicted for each."""

    cells: Cells
    targets: Reals
    weights: Reals  # the showings that a row stands for
    positions: Indices

    @classmethod
    def of(cls, log: Log, rows: Indices, targets: Reals, score: Floats | None = None) -> Self:
        """With no regard to their positions."""
        weights = log.weights[log.shown.request[rows]]
        return cls(Cells.shown(log, rows, score), targets, weights, np.zeros(len(rows), int))


class Residuals(NamedTuple):
    """The derivatives of the log likelihood by each row's log odds."""

    slope: Reals
    curvature: Reals


class Spread(NamedTuple):
    """What residuals say of the effects of a term that the model lacks."""

    score: float  # in standard errors above what chance would give
    variance: float


@dataclass(frozen=True, eq=False)
class Regression:
    """Each method that fits something returns a new regression."""

    seen: Observations
    variances: dict[Term, float]  # of the joint terms, the intercept first
    mean: Reals  # of their effects, and then of the positions'
    dispersion: float = 1.0  # of a row, beside that of a click
    clustering: float = 1.0  # how much the rows of one request repeat each other
    separate: dict[Term, Reals] = field(default_factory=dict)  # as in `Posterior`
    offset: Reals | float = 0.0  # what those add to each row's log odds
    information: Reals | None = None  # the likelihood's curvature, somewhere near `mean`
    design: sparse.csr_array | None = None

    @classmethod
    def of(cls, seen: Observations) -> Self:
        """With an intercept and the positions."""
        rate = np.average(seen.targets, weights=seen.weights)
        mean = np.zeros(2 + int(seen.positions.max()))
        mean[0] = logit(np.clip(rate, 1 - _SURE, _SURE))
        return cls(seen, {(): _INTERCEPT_VARIANCE}, mean).with_terms([]).at_mode()

    def with_terms(self, added: Collection[Term]) -> Self:
        variances = self.variances | {term: self.usual_variance(term) for term in added}
        room = np.zeros(sum(map(size_of, added)))
        mean = np.insert(self.mean, self._n_effects, room)
        return replace(self, variances=variances, mean=mean, information=None, design=None)._ready()

    def without_terms(self, dropped: Collection[Term]) -> Self:
        assert self.information is not None
        kept = np.ones(len(self.mean), bool)
        for term in dropped:
            kept[self._spans[term]] = False
        return replace(
            self,
            variances={term: one for term, one in self.variances.items() if term not in dropped},
            mean=self.mean[kept],
            information=self.information[np.ix_(kept, kept)],
            design=None,
        ).at_mode()

    def settled(self) -> Self:
        """With the effects, their variances and the scatter fitted in turn, until they agree."""
        fit = self.at_mode()
        measured_at = self._log_odds
        for _ in range(6):
            moved = np.average((fit._log_odds - measured_at) ** 2, weights=fit._residuals.curvature)
            if moved > _SETTLED**2 * min(fit.dispersion, fit._room):
                fit, measured_at = fit._measured(), fit._log_odds
            elif fit.variances != self.variances:
                break
            fit = fit.with_variances()
        return fit

    def with_variances(self, steps: int = 6) -> Self:
        """MacKay's updates, which climb the evidence of a likelihood that is taken as normal.

        It is so only near the mode, so no variance may grow far at once.
        """
        fit, pull = self, self._precision @ self.mean
        for _ in range(steps):
            mean, uncertainty = fit._covariance @ pull, np.diag(fit._covariance)
            variances = dict(fit.variances)
            for term, span in list(fit._spans.items())[1:]:
                determined = size_of(term) - uncertainty[span].sum() / variances[term]
                squares = np.sum(mean[span] ** 2) + _USUAL_WEIGHT * self.usual_variance(term)
                most = _MOST_GROWTH * self.variances[term]
                variances[term] = float(min(squares / (determined + _USUAL_WEIGHT), most))
            fit = replace(fit, variances=variances)
        return fit.at_mode()

    def at_mode(self, weights: Reals | None = None) -> Self:
        """The likeliest effects. The search is quick, as the curvature tells it their scales."""
        fit = self._ready()
        root, prior = fit._root, fit._prior
        weights = fit._weights if weights is None else weights

        def loss(steps: Reals) -> tuple[float, Reals]:
            effects = fit.mean + root @ steps
            value, gradient = fit._likelihood(effects, weights)
            return prior @ effects**2 / 2 - value, (prior * effects - gradient) @ root

        options = {"gtol": 0.02, "ftol": 0.0, "maxiter": 40}
        start = np.zeros(len(root))
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        return replace(fit, mean=fit.mean + root @ found.x)

    def evidence(self, term: Term) -> float:
        """The log Bayes factor for a joint term, by the Savage-Dickey ratio."""
        span = self._spans[term]
        root = linalg.cholesky(self._covariance[span, span], lower=True)
        distance = np.sum(linalg.solve_triangular(root, self.mean[span], lower=True) ** 2)
        return float(distance / 2 + np.log(np.diag(root) / np.sqrt(self.variances[term])).sum())

    def spread(self, term: Term) -> Spread:
        """From the products of the residuals of distinct showings that share an effect."""
        slope, curvature = self._residuals
        index, value = self.seen.cells.entries(term)
        slopes, curvatures = slope[:, None] * value, curvature[:, None] * value**2
        shape = len(slope), width_of(term)
        index = np.broadcast_to(index, shape).ravel()
        total, own, information, own_information = (
            np.bincount(index, np.broadcast_to(one, shape).ravel())
            for one in (slopes, slopes**2, curvatures, curvatures**2)
        )
        products = total**2 - self.clustering * own
        pairs = np.maximum(information**2 - own_information, 0)
        weights = (1 + information * self.usual_variance(term)) ** -2
        if weights @ pairs < 1e-9:
            return Spread(0.0, 0.0)
        score = weights @ products / np.sqrt(2 * weights**2 @ pairs)
        return Spread(float(score), float(weights @ products / (weights @ pairs)))

    def with_separate(self, variances: dict[Term, float], weights: Reals | None = None) -> Self:
        """Fit these terms' effects one by one, in turn with the joint ones.

        Each is fitted to the mean chance under its own uncertainty. Its likeliest value would
        overstate how often a rare click comes.
        """
        fit, cells = self, self.seen.cells
        weights = self._weights if weights is None else weights
        index = {term: cells.entries(term).index[:, 0] for term in variances}
        own = {
            term: np.outer([0, np.sqrt(one)], np.ones(size_of(term)))
            for term, one in variances.items()
        }

        def offset(joint: Reals) -> Reals:
            centre = sum((own[term][0, at] for term, at in index.items()), joint)
            variance = sum((own[term][1, at] ** 2 for term, at in index.items()), np.zeros(()))
            return np.asarray(logit(np.clip(mean_chance(centre, variance), 1e-12, _SURE)) - joint)

        for _ in range(4 * bool(variances)):
            joint = fit._log_odds - fit.offset
            for term in [*variances] * 2:
                residuals = replace(fit, offset=offset(joint))._residuals_for(weights)
                slope, curvature = (
                    np.bincount(index[term], one, size_of(term)) for one in residuals
                )
                precision = curvature + 1 / variances[term]
                step = np.clip((slope - own[term][0] / variances[term]) / precision, -1, 1)
                own[term] = np.array([own[term][0] + step, precision**-0.5])
            fit = replace(fit, separate=dict(own), offset=offset(joint)).at_mode(weights)
        return fit

    def blind_to(self, rows: Indices, separate: dict[Term, float]) -> Posterior:
        """The same terms, fitted without these rows."""
        weights = self._weights.copy()
        weights[rows] = 0
        fit = self.with_separate(separate, weights) if separate else self.at_mode(weights)
        return Posterior(tuple(fit.variances), fit.mean, np.zeros((0, 0)), fit.separate)

    def posterior(self) -> Posterior:
        """Laplace's approximation, corrected by the likelihood's slopes at some of its own draws.

        It is narrowed where they fit the log worse than they should, as when a column tells the
        reward exactly. It is moved so that they, and not its mode, match the log's rewards.
        """
        fit = self._measured()
        root, half = fit._root, np.random.default_rng(0).standard_normal((6, len(fit.mean)))
        steps = np.concatenate([half, -half])
        for _ in range(12):
            draws = fit.mean + steps @ root.T
            slopes = [
                fit._likelihood(one, fit._weights)[1] - fit._prior * one for one in draws
            ] @ root
            if -np.sum(slopes * steps) < 1.25 * np.sum(steps**2):
                break
            root = 0.8 * root
        mean = fit.mean + root @ np.clip(slopes.mean(axis=0), -1, 1)
        return Posterior(tuple(fit.variances), mean, root, fit.separate)

    def usual_variance(self, term: Term) -> float:
        lines = np.prod([factor.size for factor in term if factor.kind == "lines"])
        return float(_USUAL_SPREAD**2 * self._room / lines)

    @cached_property
    def _room(self) -> float:
        """Targets that hardly vary leave room for small effects only."""
        targets, weights = self.seen.targets, self.seen.weights
        mean = np.clip(np.average(targets, weights=weights), 1 - _SURE, _SURE)
        variance = np.average((targets - mean) ** 2, weights=weights)
        return float(np.clip(variance / (mean * (1 - mean)) ** 2, 1e-8, 1))

    @cached_property
    def _spans(self) -> dict[Term, slice]:
        ends = np.cumsum([size_of(term) for term in self.variances]).tolist()
        return {
            term: slice(end - size_of(term), end)
            for term, end in zip(self.variances, ends, strict=True)
        }

    @property
    def _n_effects(self) -> int:
        return sum(map(size_of, self.variances))

    @cached_property
    def _weights(self) -> Reals:
        return self.seen.weights / (self.dispersion * self.clustering)

    @cached_property
    def _prior(self) -> Reals:
        """Each effect's precision. The first position that is logged is the others' measure."""
        prior = np.full(len(self.mean), 1 / _POSITION_VARIANCE)
        for term, span in self._spans.items():
            prior[span] = 1 / self.variances[term]
        is_free = np.bincount(self.seen.positions) > 0
        is_free[is_free.argmax()] = False
        prior[self._n_effects :][~is_free] = 1e14
        return prior

    @property
    def _precision(self) -> Reals:
        assert self.information is not None
        return np.asarray(
            self.information / (self.dispersion * self.clustering) + np.diag(self._prior)
        )

    @cached_property
    def _root(self) -> Reals:
        lower = linalg.cholesky(self._precision, lower=True)
        return np.asarray(linalg.lapack.dtrtri(lower, lower=True)[0].T)

    @cached_property
    def _covariance(self) -> Reals:
        return self._root @ self._root.T

    @cached_property
    def _log_odds(self) -> Reals:
        assert self.design is not None
        return np.asarray(self.design @ self.mean + self.offset)

    @cached_property
    def _residuals(self) -> Residuals:
        return self._residuals_for(self._weights)

    def _chances(self, effects: Reals) -> tuple[Reals, Reals]:
        """Each row's, if it is seen, and as it was shown."""
        assert self.design is not None
        chances = expit(self.design @ effects + self.offset)
        seen = np.exp(np.minimum(effects[self._n_effects :], 10))[self.seen.positions]
        return chances, np.clip(chances * seen, 1e-12, _SURE)

    def _residuals_for(self, weights: Reals) -> Residuals:
        chances, shown = self._chances(self.mean)
        scaled = weights * (1 - chances) / (1 - shown)
        return Residuals(scaled * (self.seen.targets - shown), scaled * shown * (1 - chances))

    def _likelihood(self, effects: Reals, weights: Reals) -> tuple[float, Reals]:
        """Its logarithm, and the gradient of that."""
        (chances, shown), targets = self._chances(effects), self.seen.targets
        missed = 1 - shown
        value = weights @ (targets * np.log(shown / missed) + np.log(missed))
        pull = weights * (targets - shown) / missed
        gradient = (pull * (1 - chances)) @ self.design
        gradient[self._n_effects :] = np.bincount(self.seen.positions, pull)
        return float(value), gradient

    def _ready(self) -> Self:
        fit = self if self.design is not None else replace(self, design=self._design())
        return fit if fit.information is not None else fit._measured()

    def _design(self) -> sparse.csr_array:
        """Each row ends in a 0 for its position, which is no part of its log odds."""
        count, widths = len(self.seen.targets), np.cumsum([0, *map(width_of, self.variances), 1])
        index, value = np.empty((count, widths[-1]), np.int32), np.empty((count, widths[-1]))
        for (term, span), first, last in zip(self._spans.items(), widths, widths[1:], strict=False):
            entries = self.seen.cells.entries(term)
            index[:, first:last], value[:, first:last] = entries.index + span.start, entries.value
        index[:, -1], value[:, -1] = self._n_effects + self.seen.positions, 0
        starts = np.arange(count + 1, dtype=np.int32) * np.int32(widths[-1])
        return sparse.csr_array((value.ravel(), index.ravel(), starts), (count, len(self.mean)))

    def _measured(self) -> Self:
        """With the scatter and Fisher's information, as they are at `mean`."""
        assert self.design is not None
        (chances, shown), (cells, targets, weights, _) = self._chances(self.mean), self.seen
        errors = np.sqrt(weights) * (targets - shown)
        squares = max(errors @ errors, 1e-300)
        are_clicks = not np.any(targets * (1 - targets))
        dispersion = (
            1.0
            if are_clicks
            else max(squares / (weights @ (shown * (1 - shown))), 1e-4 * self._room)
        )
        clustering = max(np.sum(np.bincount(cells.request, errors) ** 2) / squares, 1.0)

        roots, count = np.sqrt(weights * shown / (1 - shown)), len(targets)
        values = self.design.data.reshape(count, -1) * (roots * (1 - chances))[:, None]
        values[:, -1] = roots
        slopes = sparse.csr_array(
            (values.ravel(), self.design.indices, self.design.indptr), self.design.shape
        )
        size = slopes.shape[1]
        if SPARSE_COST * (slopes.nnz / count) ** 2 < size**2:
            information = (slopes.T @ slopes).toarray()
        else:
            step = 2_000_000 // size
            pieces = (slopes[first : first + step].toarray() for first in range(0, count, step))
            information = sum((piece.T @ piece for piece in pieces), np.zeros((size, size)))
        return replace(
            self,
            information=information,
            dispersion=float(dispersion),
            clustering=float(clustering),
        )
