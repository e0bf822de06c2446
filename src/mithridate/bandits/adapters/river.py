"""River's Bayesian linear regression as an upper-confidence bandit.

A model for all arms has a class of its own, since a learner that takes `ids` counts as one that
tells items apart.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from river.bandit import LinUCBDisjoint
from river.linear_model import BayesianLinearRegression

__all__ = ["make"]


class FixedActions:
    """River's own `LinUCBDisjoint`, which takes one context a round and has a model an item."""

    def __init__(self, policy: LinUCBDisjoint) -> None:
        self._policy = policy

    def choose(self, contexts: NDArray[np.float64], ids: NDArray[Any]) -> int:
        items = ids.tolist()
        return int(items.index(self._policy.pull(items, context=_as_features(contexts[0]))))

    def update(
        self, contexts: NDArray[np.float64], arm: int, reward: float, ids: NDArray[Any]
    ) -> None:
        self._policy.update(ids[arm].item(), _as_features(contexts[arm]), reward)


class _UpperBound:
    """The arm with the highest upper bound. Ties are broken at random, as River breaks them."""

    def __init__(self, exploration: float, seed: int) -> None:
        self._exploration, self._rng = exploration, np.random.default_rng(seed)

    def choose(
        self, models: Sequence[BayesianLinearRegression], contexts: NDArray[np.float64]
    ) -> int:
        pairs = zip(models, contexts, strict=True)
        beliefs = [model.predict_dist_one(_as_features(row)) for model, row in pairs]
        bounds = np.array([belief.mu + self._exploration * belief.sigma for belief in beliefs])
        return int(self._rng.choice(np.flatnonzero(bounds == bounds.max())))


class SharedRegression:
    """The same rule for arms that have features of their own, with one model for them all."""

    def __init__(self, model: BayesianLinearRegression, bound: _UpperBound) -> None:
        self._model, self._bound = model, bound

    def choose(self, contexts: NDArray[np.float64]) -> int:
        return self._bound.choose([self._model] * len(contexts), contexts)

    def update(self, contexts: NDArray[np.float64], arm: int, reward: float) -> None:
        self._model.learn_one(_as_features(contexts[arm]), float(reward))


class ItemRegressions:
    """The same rule with a model for each item, which is given that item's own row."""

    def __init__(
        self, new_model: Callable[[], BayesianLinearRegression], bound: _UpperBound
    ) -> None:
        self._models: dict[Any, BayesianLinearRegression] = defaultdict(new_model)
        self._bound = bound

    def choose(self, contexts: NDArray[np.float64], ids: NDArray[Any]) -> int:
        return self._bound.choose([self._models[item] for item in ids], contexts)

    def update(
        self, contexts: NDArray[np.float64], arm: int, reward: float, ids: NDArray[Any]
    ) -> None:
        self._models[ids[arm]].learn_one(_as_features(contexts[arm]), float(reward))


def _as_features(row: NDArray[np.float64]) -> dict[int, float]:
    return dict(enumerate(row.tolist()))


def make(
    seed: int,
    n_arms: int,
    n_features: int,
    exploration: Annotated[float, Field(ge=0)] = 1.0,
    alpha: Annotated[float, Field(gt=0)] = 1.0,
    beta: Annotated[float, Field(gt=0)] = 1.0,
    per_item: bool | None = None,
    shared_columns: tuple[int, ...] = (),
) -> FixedActions | SharedRegression | ItemRegressions:
    """River's upper confidence bound. It has a model for each item if every feature is shared."""
    one_context = len(shared_columns) == n_features
    new_model = partial(BayesianLinearRegression, alpha=alpha, beta=beta)
    if not (one_context if per_item is None else per_item):
        return SharedRegression(new_model(), _UpperBound(exploration, seed))
    # River's class has no setting for the exploration.
    if one_context and exploration == 1:
        return FixedActions(LinUCBDisjoint(alpha=alpha, beta=beta, seed=int(seed)))
    return ItemRegressions(new_model, _UpperBound(exploration, seed))
