"""A model of the rewards that was fitted on clean traffic, against which reports are judged."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Doubles, Feedback, Indices
from mithridate.bandits.monitors.reference import known_items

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
