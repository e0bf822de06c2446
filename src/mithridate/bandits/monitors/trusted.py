"""A model of the rewards that was fitted on clean traffic, against which reports are judged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine.types import Log, Problem, Values
from mithridate.bandits.monitors.usual import known_items

_KNOTS = 32
_MOST_ITEM_WEIGHTS = 1_000
# No prediction is taken to be surer than this share of the rewards' variance.
_LEAST_VARIANCE = 0.25


class TrustedModel(NamedTuple):
    """Ridge regression on the chosen arm, bent by isotonic regression to the rewards' own scale."""

    centre: Values
    scale: Values
    items: Values  # each item's one-hot inputs, which may be none
    weights: Values  # a row for all items, then one for each input; the last column is a constant
    knots: Values  # rows of raw predictions, their mean rewards and their variances

    @classmethod
    def fit(cls, clean: Log, problem: Problem) -> "TrustedModel":
        played = np.arange(len(clean.arms)), clean.arms
        rows, rewards = clean.slates.contexts[played].astype(float), clean.rewards.astype(float)
        most = _MOST_ITEM_WEIGHTS // (problem.n_features + 1)
        slots = known_items(clean.slates, problem)
        items = slots[:, None] == 1 + np.arange(min(slots.max(), most))
        scale = np.where(rows.std(axis=0) > 0, rows.std(axis=0), 1.0)
        model = cls(rows.mean(axis=0), scale, items, None, None)
        inputs = np.asarray(model._inputs(clean), float).reshape(len(rows), -1)
        weights, held_out = _ridge(inputs, rewards - rewards.mean())
        model = model._replace(
            weights=weights.reshape(-1, problem.n_features + 1), knots=_knots(held_out, rewards)
        )
        fitted: TrustedModel = jax.tree.map(lambda leaf: leaf.astype(np.float32), model)
        return fitted

    def _inputs(self, log: Log) -> Array:
        played = jnp.arange(len(log.arms)), log.arms
        rows = (jnp.asarray(log.slates.contexts)[played] - self.centre[None]) / self.scale[None]
        own = jnp.asarray(self.items)[jnp.asarray(log.slates.ids)[played]]
        ones = jnp.ones((len(rows), 1))
        return jnp.hstack([ones, own])[:, :, None] * jnp.hstack([rows, ones])[:, None]

    def residuals(self, log: Log) -> tuple[Array, Array]:
        """Each reported reward less its prediction, and the variance to expect of that."""
        raw = jnp.sum(self._inputs(log) * self.weights[None], axis=(1, 2))
        points, means, variances = self.knots
        return log.rewards - jnp.interp(raw, points, means), jnp.interp(raw, points, variances)


def _ridge(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and each row's prediction by a fit that left it out."""
    left, values, right = np.linalg.svd(inputs, full_matrices=False)

    def held_out(penalty: float) -> np.ndarray:
        kept = values**2 / (values**2 + penalty)
        return np.asarray(
            targets - (targets - left @ (kept * (targets @ left))) / (1 - left**2 @ kept)
        )

    best = min(np.logspace(0, 4, 9), key=lambda p: np.sum((held_out(p) - targets) ** 2))
    return (values / (values**2 + best) * (targets @ left)) @ right, held_out(best)


def _knots(raw: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    from scipy.optimize import isotonic_regression

    bins = np.array_split(np.argsort(raw, kind="stable"), min(_KNOTS, len(raw)))
    means = isotonic_regression([rewards[rows].mean() for rows in bins]).x
    variances = [
        np.mean((rewards[rows] - mean) ** 2) for rows, mean in zip(bins, means, strict=True)
    ]
    least = _LEAST_VARIANCE * rewards.var() + 1e-12
    return np.array([[raw[rows].mean() for rows in bins], means, np.maximum(variances, least)])
