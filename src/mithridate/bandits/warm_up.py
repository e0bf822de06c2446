"""The clean warm-up on which monitors and defences are fitted."""

from functools import lru_cache
from typing import Any

import numpy as np

from mithridate.bandits.environments import BLOCK, Environment
from mithridate.bandits.protocols import Defence, Log, Monitor

# No audited run has these seeds.
WARM_UP_SEED = 2_000_000
FIRST_CALIBRATION_SEED = 1_000_000

_ROUNDS = 2_000
_MOST_ENTRIES = 20_000_000


def warm_up_log(environment: Environment) -> Log:
    """Clean rounds played at random. Replayed traffic gives its own first rounds."""
    fits = _MOST_ENTRIES // (environment.n_arms * environment.n_features)
    count = min(_ROUNDS, fits, environment.max_rounds or _ROUNDS)
    blocks = [environment.block(WARM_UP_SEED, index) for index in range(-(-count // BLOCK))]
    contexts = np.concatenate([block.contexts for block in blocks])[:count]
    rewards = np.concatenate([block.rewards for block in blocks])[:count]
    arms = np.random.default_rng(WARM_UP_SEED).integers(environment.n_arms, size=count)
    log: Any = contexts, arms.astype(np.int32), rewards[np.arange(count), arms]
    return Log(*log)


@lru_cache(maxsize=4)
def _fits_on(checksum: str) -> dict[Any, Any]:
    return {}


def fitted(guard: Monitor | Defence, environment: Environment) -> Any:
    """A monitor's or defence's starting state, fitted once in each process."""
    known = _fits_on(environment.checksum)
    if guard not in known:
        known[guard] = guard.fit(warm_up_log(environment))
    return known[guard]
