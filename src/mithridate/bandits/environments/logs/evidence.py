"""The part of a log that its reward model is fitted to and checked on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.logs.decisions import DecisionLog, Requests

_MOST_FITTED, _MOST_FITTED_VALUES = 500_000, 25_000_000
# The simulator needs a prediction for every arm of every request that it may draw.
_MOST_PREDICTED, _MOST_POOLED_VALUES = 500_000, 25_000_000


class Evidence(NamedTuple):
    """Decisions in a random order. The first of them are the `pool`, which the simulator plays."""

    rows: NDArray[np.float32]  # of the chosen arms
    items: NDArray[np.int32]
    actions: NDArray[np.int32]
    rewards: NDArray[np.float64]
    propensities: NDArray[np.float64] | None
    weights: NDArray[np.float64]
    pool: Requests
    n_items: int  # 0 if an item is a mere place
    outcomes: tuple[float, ...]  # the two values of the reward, if it has no more

    def first(self, count: int) -> "Evidence":
        names = "rows", "items", "actions", "rewards", "weights"
        return self._replace(**{name: getattr(self, name)[:count] for name in names})

    def inputs(self, rows: NDArray[np.float32], items: NDArray[np.int32]) -> NDArray[np.float32]:
        """What a model is given: an arm's features, then its item's number, or else 0."""
        numbers = (items * bool(self.n_items)).astype(np.float32)
        return np.concatenate([rows, numbers[..., None]], axis=-1)


def rare_outcomes(log: DecisionLog) -> NDArray[np.bool_]:
    """Which decisions had another reward than the commonest: the clicks, as a rule."""
    values, counts = np.unique(log.rewards, return_counts=True)
    return np.asarray(log.rewards != values[counts.argmax()])


def evidence_of(log: DecisionLog) -> Evidence:
    """A long log gives a weighted sample, in which rare outcomes are thinned last."""
    size, arms = len(log.feature_names), log.ids.shape[1]
    room, is_rare = min(_MOST_FITTED, _MOST_FITTED_VALUES // size), rare_outcomes(log)
    rare, common = int(is_rare.sum()), int((~is_rare).sum())
    rare_kept = min(rare, max(room // 2, room - common))
    chances = np.where(is_rare, rare_kept / max(rare, 1), min((room - rare_kept) / common, 1.0))
    random = np.random.default_rng(0)
    kept = random.permutation(np.flatnonzero(random.random(len(chances)) < chances))
    own = size - log.shared.shape[1]
    pooled = min(_MOST_PREDICTED // arms, _MOST_POOLED_VALUES // (size + arms * own))
    outcomes = np.unique(log.rewards).tolist()
    return Evidence(
        *log.chosen(kept),
        actions=log.actions[kept],
        rewards=log.rewards[kept].astype(float),
        propensities=None if log.propensities is None else log.propensities[kept].astype(float),
        weights=log.weights[kept] / chances[kept],
        pool=log.requests(kept[:pooled]),
        n_items=len(log.items) * log.names_items,
        outcomes=tuple(outcomes) if len(outcomes) <= 2 else (),
    )
