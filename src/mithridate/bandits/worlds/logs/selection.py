"""Find the terms that a log supports: try those that its residuals hint at, and keep the useful."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from mithridate.bandits.model.requests import Doubles, Mask
from mithridate.bandits.worlds.logs.regression import (
    NEVER,
    SPARSE_COST,
    SURE,
    Observations,
    Posterior,
    Regression,
    mean_chance,
)
from mithridate.bandits.worlds.logs.terms import Term, is_item, size_of, width_of

# Limits on the effects with one covariance, on those of one such term, and of a separate one.
_MAX_JOINT, _LARGEST_JOINT, _LARGEST_SEPARATE = 1_500, 1_000, 2_000_000
# Limits on the work: multiplications for one curvature, and entries that are held or screened.
_MAX_PRODUCTS, _MAX_ENTRIES, _MAX_SCREENED = 4e10, 25_000_000, 100_000_000
# So many terms are tried at once, and with no hint only up to so many effects in all.
_MAX_TRIED, _MAX_UNHINTED = 8, 700
# The scores at which a term is tried, and at which a separate one is kept.
_HINT, _CLEAR = 2.0, 4.0
# The log Bayes factor that a term needs if it was one of many to be screened.
_MIN_EVIDENCE = 2.0
_LOOSENING = 25


_TURNS = 4


class MixedModel(NamedTuple):
    """A regression beside random effects that are too many for one covariance, as users' are."""

    joint: Regression
    variances: dict[Term, float]
    effects: dict[Term, Doubles]  # the means and the standard deviations, as two rows

    @classmethod
    def fitted(cls, joint: Regression, variances: dict[Term, float]) -> Self:
        """Fit the separate effects and the joint ones in turn.

        Each is fitted to the mean chance under its own uncertainty, since its likeliest value would
        overstate how often a rare click comes.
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
                if _is_items(term):
                    joint, own[term], variance = _recentre(joint, own[term], variances[term])
                    variances = variances | {term: variance}
            joint = beside(joint).at_mode()
        return cls(joint, variances, own)

    def posterior(self) -> Posterior:
        """Return the posterior of all effects."""
        return replace(self.joint.posterior(), separate=self.effects)

    def fit_without(self, rows: Mask) -> Posterior:
        """Fit the same terms without some rows. The result has a mean, and no draws."""
        others = replace(self.joint.likelihood, counted=np.where(rows, 0.0, 1.0))
        joint, _, effects = self.fitted(
            replace(self.joint, likelihood=others).at_mode(), self.variances
        )
        return Posterior(tuple(joint.variances), joint.mean, np.zeros((0, 0)), effects)


def _recentre(
    joint: Regression, effects: Doubles, variance: float
) -> tuple[Regression, Doubles, float]:
    """Move the items' common effect into the intercept, and update their variance as MacKay does.

    A policy shows its good items most, so the intercept starts out as theirs. Taking turns alone
    would leave it there, and every item that was seldom shown would look as good.
    """
    means, deviations = effects
    determined = np.maximum(1 - deviations**2 / variance, 1e-9)
    shift = means.sum() / determined.sum()
    means, intercept_first = means - shift * determined, joint.mean.copy()
    intercept_first[0] += shift
    variance = (means @ means + variance) / (determined.sum() + 1)
    return replace(joint, mean=intercept_first), np.array([means, deviations]), float(variance)


class _Spread(NamedTuple):
    """What a regression's residuals say of the effects of a term that it lacks."""

    score: float  # in standard errors above what chance would give
    variance: float  # of the chances, beside their mean


def select_terms(observed: Observations, terms: Sequence[Term]) -> MixedModel:
    """Fit the terms that a log supports, by stepwise selection.

    Single factors first, then interactions, then both, since a strong term hides weak ones.
    """
    fit, count = Regression.of(observed), len(observed.targets)
    joint = [term for term in terms if size_of(term) <= _LARGEST_JOINT and not _has_user(term)]
    alone, crossed = ([term for term in joint if len(term) == n] for n in (1, 2))
    tried: set[Term] = set()
    # Items that are too many for the joint fit come first, or time and age would stand in for them.
    separate = {t: observed.usual_variance(t) for t in terms if _is_items(t) and t not in joint}
    for group in (alone, crossed, joint):
        if separate and group is not joint:
            fit, separate, _ = MixedModel.fitted(fit, separate)
        untried = _affordable([term for term in group if term not in tried], count)
        if added := list(_promising(fit, untried)):
            tried.update(added)
            fit = _pruned(fit.with_terms(added))
    # A logging policy changes with time, so whatever is shrunk out of a trend lands on the items.
    trends = [term for term in fit.variances if [one.subject for one in term] == ["time"]]
    loose = {term: _LOOSENING * fit.variances[term] for term in trends}
    whole = MixedModel.fitted(replace(fit, variances=fit.variances | loose).at_mode(), separate)
    tried.update(separate)
    for term in _affordable(
        [one for one in terms if _may_be_separate(one) and one not in tried], count
    ):
        score, variance = _spread(whole.joint, term)
        if score > (0 if _is_items(term) else _CLEAR):
            # As if the chances were log-normal.
            whole = whole.fitted(whole.joint, whole.variances | {term: float(np.log1p(variance))})
    return whole


def _spread(fit: Regression, term: Term) -> _Spread:
    """From the products of the residuals of distinct rows that share an effect."""
    (slope, curvature), (features, values) = fit.residuals, fit.observed.cells.entries(term)
    slopes, curvatures = slope[:, None] * values, curvature[:, None] * values**2
    features = np.broadcast_to(features, slopes.shape).ravel()
    total, own, information, own_information = (
        np.bincount(features, one.ravel()) for one in (slopes, slopes**2, curvatures, curvatures**2)
    )
    products = total**2 - fit.likelihood.clustering * own
    pairs = np.maximum(information**2 - own_information, 0)
    weights = (1 + information * fit.observed.usual_variance(term)) ** -2
    if weights @ pairs < 1e-9:
        return _Spread(0.0, 0.0)
    score = weights @ products / np.sqrt(2 * weights**2 @ pairs)
    return _Spread(float(score), float(weights @ products / (weights @ pairs)))


def _has_user(term: Term) -> bool:
    return any(factor.subject == "user" for factor in term)


def _is_items(term: Term) -> bool:
    return len(term) == 1 and is_item(term[0])


def _may_be_separate(term: Term) -> bool:
    is_large = size_of(term) > _MAX_JOINT // 10 or _has_user(term)
    are_levels = all(factor.kind == "levels" for factor in term)
    return is_large and are_levels and size_of(term) <= _LARGEST_SEPARATE


def _is_expected(term: Term) -> bool:
    """Whether to try it with no hint. A logging policy's habits can hide these from the screen."""
    if len(term) == 1:
        return term[0].subject in ("item", "score") and term[0].kind != "spline"
    return is_item(term[0]) and (term[1].subject, term[1].kind) == ("request", "levels")


def _affordable(terms: Sequence[Term], count: int) -> list[Term]:
    narrow = [term for term in terms if count * width_of(term) <= _MAX_ENTRIES]
    work = np.cumsum([count * width_of(term) for term in narrow])
    return narrow[: np.searchsorted(work, _MAX_SCREENED, side="right")]


def _promising(fit: Regression, terms: Sequence[Term]) -> Iterator[Term]:
    """The best by their scores, and then those that are expected, as far as there is room."""
    scores = {term: _spread(fit, term).score for term in terms}
    hinted = sorted((term for term in terms if scores[term] >= _HINT), key=lambda one: -scores[one])
    size, width = (sum(map(measure, fit.variances)) for measure in (size_of, width_of))
    first = [*filter(_is_items, terms), *hinted[:_MAX_TRIED]]
    for term in dict.fromkeys([*first, *filter(_is_expected, terms)]):
        larger, wider, count = (
            size + size_of(term),
            width + width_of(term),
            len(fit.observed.targets),
        )
        products = count * min(SPARSE_COST * wider**2, larger**2)
        has_room = larger <= (_MAX_JOINT if term in first else _MAX_UNHINTED)
        if has_room and products <= _MAX_PRODUCTS and count * wider <= _MAX_ENTRIES:
            size, width = larger, wider
            yield term


def _pruned(fit: Regression) -> Regression:
    """Terms go a few at a time, since two that say the same both look needless."""
    while True:
        margins = {
            term: fit.evidence(term) - _MIN_EVIDENCE * (not _is_expected(term))
            for term in fit.variances
            if term and not _is_items(term)
        }
        weak = sorted((term for term in margins if margins[term] < 0), key=margins.__getitem__)
        if not weak:
            return fit
        fit = fit.without_terms(weak[: len(weak) // 3 + 1])
