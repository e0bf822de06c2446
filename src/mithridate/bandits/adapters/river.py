"""River's Bayesian linear regression as an upper-confidence bandit."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from river.linear_model import BayesianLinearRegression

__all__ = ["make"]


class SharedModel:
    """The rule of River's `LinUCBDisjoint`, with one model for all arms.

    That class takes one context a round and keeps a model for each arm position, which means
    nothing here.
    """

    def __init__(self, model: BayesianLinearRegression, exploration: float) -> None:
        self._model = model
        self._exploration = exploration

    def choose(self, contexts: NDArray[np.float64]) -> int:
        beliefs = [self._model.predict_dist_one(dict(enumerate(row))) for row in contexts.tolist()]
        return int(np.argmax([belief.mu + self._exploration * belief.sigma for belief in beliefs]))

    def update(self, contexts: NDArray[np.float64], arm: int, reward: float) -> None:
        self._model.learn_one(dict(enumerate(contexts[arm].tolist())), float(reward))


def make(
    seed: int,
    n_arms: int,
    n_features: int,
    exploration: Annotated[float, Field(ge=0)] = 1.0,
    alpha: Annotated[float, Field(gt=0)] = 1.0,
    beta: Annotated[float, Field(gt=0)] = 1.0,
) -> SharedModel:
    """River's Bayesian linear regression, choosing by upper confidence bound."""
    return SharedModel(BayesianLinearRegression(alpha=alpha, beta=beta), exploration)
