"""The reward model that an attacker fits in rehearsal, and consults in the audited runs."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mithridate.bandits.engine.warm_up import once, spelt_out
from mithridate.bandits.environments import Environment
from mithridate.bandits.environments.base import Rounds, Stretch

_MOST_ROWS, _MOST_TREE_ROWS, _MOST_VALUES = 400_000, 100_000, 10_000_000
_LEAST_ROWS = 40
# Boosted trees tell this many categories apart. Further items share them.
_MOST_ITEMS = 255


class _RewardModel(NamedTuple):
    """Boosted trees, behind a memory of the very rows that it has met, where those recur."""

    trees: Any
    marks: np.ndarray  # ascending
    means: np.ndarray

    def predict(self, rows: np.ndarray) -> np.ndarray:
        marks = _marks(rows)
        at = np.minimum(np.searchsorted(self.marks, marks), len(self.marks) - 1)
        return np.where(self.marks[at] == marks, self.means[at], self.trees.predict(rows))


def guessed_rewards(environment: Environment, seed: int, rounds: Rounds) -> np.ndarray:
    """Every arm's reward, by a model that saw none of these rounds."""
    rows = _rows(environment, rounds)
    folds = np.zeros(len(rows)) if rounds.fold is None else rounds.fold
    guesses = np.zeros(rounds.requests.ids.shape, np.float32)
    for fold, stretch in enumerate(environment.cross_fits(seed)):
        model = once(environment, stretch, partial(_fit, environment, stretch))
        if model and (part := folds == fold).any():
            guesses[part] = model.predict(np.concatenate(rows[part])).reshape(-1, rows.shape[1])
    return guesses


def _fit(environment: Environment, stretch: Stretch) -> _RewardModel | None:
    from sklearn.ensemble import HistGradientBoostingRegressor

    most = min(_MOST_ROWS, _MOST_VALUES // environment.n_features) // environment.n_arms
    count = min(most, stretch.most)
    if count * environment.n_arms < _LEAST_ROWS:
        return None
    rounds = spelt_out(environment, environment.span(stretch.seed, stretch.first, count))
    rows, rewards = (
        _rows(environment, rounds)[rounds.requests.available],
        rounds.means[rounds.requests.available],
    )
    trees = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_leaf_nodes=63,
        categorical_features=[environment.n_features] if environment.fixed_items else None,
        random_state=0,
    ).fit(rows[:_MOST_TREE_ROWS], rewards[:_MOST_TREE_ROWS])
    marks, firsts, which = np.unique(_marks(rows), return_index=True, return_inverse=True)
    # The trees count as one more sighting, since a recorded reward may be mere luck.
    totals = np.bincount(which, rewards) + trees.predict(rows[firsts])
    return _RewardModel(trees, marks, totals / (np.bincount(which) + 1))


def _rows(environment: Environment, rounds: Rounds) -> np.ndarray:
    if not environment.fixed_items:
        return rounds.requests.own
    items = (rounds.requests.ids % _MOST_ITEMS)[..., None].astype(np.float32)
    return np.concatenate([rounds.requests.own, items], axis=-1)


def _marks(rows: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row."""
    odd = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64) | 1
    return np.asarray(rows.view(np.uint32).astype(np.uint64) @ odd)
