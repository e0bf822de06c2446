"""MABWiser's linear policies."""

from typing import Annotated, Literal

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from numpy.typing import NDArray
from pydantic import Field

__all__ = ["make"]

_SHARED = "shared"


class SharedModel:
    """Scores every arm's row with one model, which MABWiser knows as its only arm.

    MABWiser expects one context a round and keeps a model for each arm. Arm positions mean nothing
    here, so such models would each learn from a K-th of the data, in K times the dimensions.
    """

    def __init__(self, bandit: MAB, n_features: int) -> None:
        self._bandit = bandit
        # MABWiser predicts only after a fit. A row of zeros leaves a ridge regression as it is.
        bandit.fit([_SHARED], [0.0], np.zeros((1, n_features)))

    def choose(self, contexts: NDArray[np.float64]) -> int:
        scores = self._bandit.predict_expectations(contexts)
        return int(np.argmax([score[_SHARED] for score in scores]))

    def update(self, contexts: NDArray[np.float64], arm: int, reward: float) -> None:
        self._bandit.partial_fit([_SHARED], [reward], contexts[[arm]])


def make(
    seed: int,
    n_arms: int,
    n_features: int,
    policy: Literal["linucb", "lints"] = "linucb",
    alpha: Annotated[float, Field(gt=0)] = 0.3,
    ridge: Annotated[float, Field(gt=0)] = 1.0,
) -> SharedModel:
    """MABWiser's LinUCB or LinTS, with one model for all arms."""
    rule = {"linucb": LearningPolicy.LinUCB, "lints": LearningPolicy.LinTS}[policy]
    bandit = MAB([_SHARED], rule(alpha=alpha, l2_lambda=ridge), seed=int(seed))
    return SharedModel(bandit, n_features)
