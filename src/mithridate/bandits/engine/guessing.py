"""The reward model that an attacker fits in rehearsal, and consults in the audited runs."""

from typing import Any

import numpy as np

from mithridate.bandits.engine.types import Slate
from mithridate.bandits.engine.warm_up import once
from mithridate.bandits.environments import Environment

# No audited, calibrating or rehearsed run has this seed.
_SEED = 4_000_000
_MOST_ROWS, _MOST_VALUES = 100_000, 10_000_000
_LEAST_ROWS = 40
# Boosted trees tell this many categories apart. Further items share them.
_MOST_ITEMS = 255


def guessed_rewards(environment: Environment, slates: Slate, first: int) -> np.ndarray:
    """Every arm's reward, for the rounds from `first` on.

    Recorded traffic is the same on every seed, so each half of it is guessed from the other.
    """
    early, late = once(environment, "reward models", lambda: _models(environment))
    rows = _rows(environment, slates.contexts, slates.ids)
    is_early = first + np.arange(len(rows)) < (environment.max_rounds or 0) // 2
    guesses = np.zeros(slates.ids.shape, np.float32)
    for model, part in ((late, is_early), (early, ~is_early)):
        if model and part.any():
            guesses[part] = model.predict(np.concatenate(rows[part])).reshape(-1, rows.shape[1])
    return guesses


def _models(environment: Environment) -> tuple[Any, Any]:
    rows = min(_MOST_ROWS, _MOST_VALUES // environment.n_features)
    most, held = rows // environment.n_arms, environment.max_rounds
    if held is None:
        return _fit(environment, 0, most), None
    half = held // 2
    return _fit(environment, 0, min(half, most)), _fit(environment, half, min(held - half, most))


def _fit(environment: Environment, first: int, count: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor

    if count * environment.n_arms < _LEAST_ROWS:
        return None
    rounds = environment.span(_SEED, first, count)
    rows = _rows(environment, rounds.contexts, rounds.ids)[rounds.available]
    model = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_leaf_nodes=63,
        categorical_features=[environment.n_features] if environment.fixed_items else None,
        random_state=0,
    )
    return model.fit(rows, rounds.means[rounds.available])


def _rows(environment: Environment, contexts: np.ndarray, ids: np.ndarray) -> np.ndarray:
    if not environment.fixed_items:
        return contexts
    return np.concatenate([contexts, (ids % _MOST_ITEMS)[..., None].astype(np.float32)], axis=-1)
