"""Terms that are fitted together, each with its effects shrunk by a variance of its own."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, optimize
from scipy.special import logit

from mithridate.bandits.worlds.logs.regression.likelihood import (
    Likelihood,
    Observations,
    Residuals,
)
from mithridate.bandits.worlds.logs.regression.posterior import Posterior
from mithridate.bandits.worlds.logs.regression.terms import Reals, Term, size_of, spans_of

# A term's usual variance counts as this many effects. Without it, a short log would be sure that
# its items are all alike.
_USUAL_WEIGHT = 0.5
_INTERCEPT_VARIANCE, _POSITION_VARIANCE, _FIXED = 100.0, 1.0, 1e-14
# The curvature is measured again once the log odds have moved this far on average.
_SETTLED = 0.08
_MAX_GROWTH = 10


@dataclass(frozen=True, eq=False)
class Regression:
    """Each method that fits something returns a new regression."""

    likelihood: Likelihood
    variances: dict[Term, float]  # the intercept's first
    mean: Reals  # of the likelihood's effects
    information: Reals  # its curvature, somewhere near `mean`

    @classmethod
    def of(cls, observed: Observations) -> Self:
        """With an intercept and the positions."""
        likelihood = Likelihood.of(observed, [()])
        mean = np.array([logit(observed.rate), *np.zeros(likelihood.n_positions)])
        return cls._measured(likelihood, {(): _INTERCEPT_VARIANCE}, mean).at_mode()

    @classmethod
    def _measured(cls, likelihood: Likelihood, variances: dict[Term, float], mean: Reals) -> Self:
        likelihood = likelihood.with_dispersion_of(mean)
        return cls(likelihood, variances, mean, likelihood.information(mean))

    def remeasured(self) -> Self:
        return self._measured(self.likelihood, self.variances, self.mean)

    @property
    def observed(self) -> Observations:
        return self.likelihood.observed

    def with_terms(self, added: Collection[Term]) -> Self:
        """The effects, their variances and the dispersion are fitted in turn, until they agree."""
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
        """The likeliest effects. The search is quick, as the curvature tells it their scales."""
        root = self._root

        def loss(steps: Reals) -> tuple[float, Reals]:
            value, gradient = self._log_density(self.mean + root @ steps)
            return -value, -gradient @ root

        start, options = np.zeros(len(root)), {"gtol": 0.02, "ftol": 0.0, "maxiter": 40}
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        return replace(self, mean=self.mean + root @ found.x)

    def evidence(self, term: Term) -> float:
        """The log Bayes factor for a term, by the Savage-Dickey ratio."""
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

    def _log_density(self, effects: Reals) -> tuple[float, Reals]:
        value, gradient = self.likelihood.at(effects)
        return value - float(self._prior @ effects**2) / 2, gradient - self._prior * effects

    @cached_property
    def _prior(self) -> Reals:
        """Each effect's precision. The first position that is logged is the others' measure."""
        is_free = np.bincount(self.observed.positions) > 0
        is_free[is_free.argmax()] = False
        terms = np.repeat(list(self.variances.values()), list(map(size_of, self.variances)))
        return 1 / np.concatenate([terms, np.where(is_free, _POSITION_VARIANCE, _FIXED)])

    @cached_property
    def _root(self) -> Reals:
        """Times its transpose, the covariance."""
        lower = linalg.cholesky(self.information + np.diag(self._prior), lower=True)
        return np.asarray(linalg.lapack.dtrtri(lower, lower=True)[0].T)

    @cached_property
    def _covariance(self) -> Reals:
        return self._root @ self._root.T
