"""Terms with too many effects for one covariance, such as one for each user."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from mithridate.bandits.model.requests import Flags
from mithridate.bandits.worlds.logs.regression.joint import Regression
from mithridate.bandits.worlds.logs.regression.likelihood import NEVER, SURE
from mithridate.bandits.worlds.logs.regression.posterior import Posterior, mean_chance
from mithridate.bandits.worlds.logs.regression.terms import Reals, Term, size_of

_TURNS = 4


class WithSeparate(NamedTuple):
    """A regression, beside terms of which each row has one effect."""

    joint: Regression
    variances: dict[Term, float]
    effects: dict[Term, Reals]  # the means and the standard deviations, as two rows

    @classmethod
    def fitted(cls, joint: Regression, variances: dict[Term, float]) -> Self:
        """The separate effects and the joint ones take turns.

        Each is fitted to the mean chance under its own uncertainty, since its likeliest value
        would overstate how often a rare click comes.
        """
        index = {term: joint.observed.cells.entries(term).features[:, 0] for term in variances}
        own = {
            term: np.outer([0, one**0.5], np.ones(size_of(term))) for term, one in variances.items()
        }

        def beside(fit: Regression) -> Regression:
            bare = fit.likelihood.design @ fit.mean
            centre = sum((own[term][0, at] for term, at in index.items()), bare)
            variance = sum((own[term][1, at] ** 2 for term, at in index.items()), np.zeros(()))
            offset = logit(np.clip(mean_chance(centre, variance), NEVER, SURE)) - bare
            return replace(fit, likelihood=replace(fit.likelihood, offset=offset))

        for _ in range(_TURNS if variances else 0):
            for term in [*variances] * 2:
                sums = (
                    np.bincount(index[term], one, size_of(term)) for one in beside(joint).residuals
                )
                (slope, curvature), means = sums, own[term][0]
                precision = curvature + 1 / variances[term]
                step = np.clip((slope - means / variances[term]) / precision, -1, 1)
                own[term] = np.array([means + step, precision**-0.5])
            joint = beside(joint).at_mode()
        return cls(joint, variances, own)

    def posterior(self) -> Posterior:
        return replace(self.joint.posterior(), separate=self.effects)

    def blind_to(self, rows: Flags) -> Posterior:
        """The best guess of the same terms, fitted without these rows. It has no draws."""
        others = replace(self.joint.likelihood, counted=np.where(rows, 0.0, 1.0))
        joint, _, effects = self.fitted(
            replace(self.joint, likelihood=others).at_mode(), self.variances
        )
        return Posterior(tuple(joint.variances), joint.mean, np.zeros((0, 0)), effects)
