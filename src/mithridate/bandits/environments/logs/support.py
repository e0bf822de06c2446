"""Where a log has support: which arms its policy would have chosen now and then."""

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.environments.logs import models
from mithridate.bandits.environments.logs.evidence import Evidence
from mithridate.bandits.environments.logs.models import MODELS, Task

# An arm has no support if the logged policy chose it less than this share as often as chance would.
_LEAST_SUPPORT = 0.05
_LEAST_REQUESTS, _MOST_VALUES = 100, 10_000_000


def logging_policy(evidence: Evidence) -> NDArray[np.float64]:
    """Each arm's chance under the logged policy, for the pool's requests.

    A log gives it for the chosen arm at most, so a classifier learns it from the choices.
    """
    pool, size = evidence.pool, evidence.rows.shape[1] + 1
    (count, arms), offered = pool.ids.shape, pool.available
    policy = offered.astype(float)
    if count >= _LEAST_REQUESTS and offered.sum() >= count + _LEAST_REQUESTS:
        most = max(_MOST_VALUES // (arms * size), _LEAST_REQUESTS)
        is_chosen = np.arange(arms) == evidence.actions[:count, None]
        for half in (0, 1):
            seen = np.arange(half, count, 2)[:most]
            rows = evidence.inputs(pool.rows(seen), pool.ids[seen])[offered[seen]]
            weights = np.repeat(evidence.weights[seen], offered[seen].sum(axis=1))
            model = MODELS["trees"](Task(True, evidence.n_items, size - 1, len(rows), 0))
            models.fit(model, rows, is_chosen[seen][offered[seen]], weights, 0)
            held = np.arange(1 - half, count, 2)
            for part in np.array_split(held, len(held) // most + 1):
                rows = evidence.inputs(pool.rows(part), pool.ids[part]).reshape(-1, size)
                policy[part] *= models.predicted(model, rows).reshape(-1, arms) + 1e-12
    return np.asarray(policy / policy.sum(axis=1, keepdims=True))


def unsupported(policy: NDArray[np.float64], offered: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(policy * offered.sum(axis=1, keepdims=True) < _LEAST_SUPPORT)
