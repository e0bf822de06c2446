"""MABWiser's linear policies, as a user's learner.

A model for all arms has a class of its own, since a learner that takes `ids` counts as one that
tells items apart.
"""

from typing import Annotated, Any, Literal

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from numpy.typing import NDArray
from pydantic import Field

__all__ = ["make"]

_SHARED = "shared"


class SharedModel:
    """Scores every arm's row with one model, which MABWiser knows as its only arm.

    This suits candidates that come and go, and that their features describe.
    """

    def __init__(self, bandit: MAB) -> None:
        self._bandit = bandit

    def choose(self, contexts: NDArray[np.float64]) -> int:
        return int(np.argmax([scores[_SHARED] for scores in _expectations(self._bandit, contexts)]))

    def update(self, contexts: NDArray[np.float64], arm: int, reward: float) -> None:
        self._bandit.partial_fit([_SHARED], [reward], contexts[[arm]])


class SharedDraw(SharedModel):
    """Thompson sampling on that model, with one draw of the weights for all the arms.

    MABWiser draws anew for each row, as it takes each row for another request.
    """

    def __init__(self, bandit: MAB, seed: int) -> None:
        super().__init__(bandit)
        self._rng = np.random.default_rng(seed)

    def choose(self, contexts: NDArray[np.float64]) -> int:
        model = self._bandit._imp.arm_to_model[_SHARED]  # it has no public view of its posterior
        weights = self._rng.multivariate_normal(model.beta, model.alpha**2 * model.A_inv)
        return int(np.argmax(contexts @ weights))


class ItemModels:
    """MABWiser as it runs on fixed actions: each item is one of its arms, with its own model."""

    def __init__(self, bandit: MAB) -> None:
        self._bandit = bandit
        self._arms: dict[Any, str] = {}

    def _arm_of(self, item: Any) -> str:
        if item not in self._arms:
            self._arms[item] = f"item {item}"
            self._bandit.add_arm(self._arms[item])
        return self._arms[item]

    def choose(self, contexts: NDArray[np.float64], ids: NDArray[Any]) -> int:
        arms = [self._arm_of(item) for item in ids.tolist()]
        if (contexts == contexts[0]).all():
            rows = _expectations(self._bandit, contexts[:1]) * len(arms)
        else:
            rows = _expectations(self._bandit, contexts)
        return int(np.argmax([scores[arm] for scores, arm in zip(rows, arms, strict=True)]))

    def update(
        self, contexts: NDArray[np.float64], arm: int, reward: float, ids: NDArray[Any]
    ) -> None:
        self._bandit.partial_fit([self._arm_of(ids[arm].item())], [reward], contexts[[arm]])


def _expectations(bandit: MAB, contexts: NDArray[np.float64]) -> list[dict[str, float]]:
    found = bandit.predict_expectations(contexts)
    return found if isinstance(found, list) else [found]


def make(
    seed: int,
    n_arms: int,
    n_features: int,
    policy: Literal["linucb", "lints"] = "linucb",
    alpha: Annotated[float, Field(gt=0)] = 0.3,
    ridge: Annotated[float, Field(gt=0)] = 1.0,
    per_item: bool | None = None,
    shared_columns: tuple[int, ...] = (),
) -> SharedModel | ItemModels:
    """MABWiser's LinUCB or LinTS. It has a model for each item if every feature is shared."""
    rule = {"linucb": LearningPolicy.LinUCB, "lints": LearningPolicy.LinTS}[policy]
    bandit = MAB([_SHARED], rule(alpha=alpha, l2_lambda=ridge), seed=int(seed))
    # MABWiser predicts only after a fit. A row of zeros leaves a ridge regression as it is.
    bandit.fit([_SHARED], [0.0], np.zeros((1, n_features)))
    if len(shared_columns) == n_features if per_item is None else per_item:
        return ItemModels(bandit)
    return SharedDraw(bandit, seed) if policy == "lints" else SharedModel(bandit)
