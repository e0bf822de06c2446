"""Clean rounds played at random: a learner's history, and the warm-up of monitors and defences."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from mithridate.bandits.engine.protocols import AnyDefence, AnyMonitor
from mithridate.bandits.engine.types import Log, Problem, Slate
from mithridate.bandits.environments import Environment, Rounds
from mithridate.bandits.environments.base import WARM_UP_SEED

# No audited run has a seed this high.
FIRST_CALIBRATION_SEED = 1_000_000

_ROUNDS = 2_000
_MOST_ENTRIES = 20_000_000


def slates_of(rounds: Rounds) -> Slate:
    return Slate(rounds.contexts, rounds.ids, rounds.available)


def played_at_random(rounds: Rounds, random: np.random.Generator) -> Log:
    offered = rounds.available.cumsum(axis=1)
    arms = (offered > random.integers(offered[:, -1])[:, None]).argmax(axis=1).astype(np.int32)
    return Log(slates_of(rounds), arms, rounds.rewards[np.arange(len(arms)), arms])


def warm_up_log(environment: Environment) -> Log:
    """Replayed traffic gives its own first rounds."""
    fits = _MOST_ENTRIES // (environment.n_arms * environment.n_features)
    count = min(_ROUNDS, fits, environment.max_rounds or _ROUNDS)
    rounds = environment.span(WARM_UP_SEED, 0, count)
    return played_at_random(rounds, np.random.default_rng(WARM_UP_SEED))


def problem_of(environment: Environment) -> Problem:
    """What the traffic alone decides of a problem."""
    return Problem(
        environment.n_arms,
        environment.n_features,
        rounds=0,
        most_attacks=0,
        n_items=len(environment.items),
        layout=environment.layout,
        by_item=environment.fixed_items,
    )


@lru_cache(maxsize=4)
def _fits_on(checksum: str) -> dict[Any, Any]:
    return {}


def once(environment: Environment, name: object, fit: Callable[[], Any]) -> Any:
    """Each job brings its own copy of an environment, and those in one process share their fits."""
    known = _fits_on(environment.checksum)
    if name not in known:
        known[name] = fit()
    return known[name]


def fitted(guard: AnyMonitor | AnyDefence, environment: Environment) -> Any:
    """A monitor's or defence's starting state."""
    problem = problem_of(environment)
    return once(environment, guard, lambda: guard.fit(warm_up_log(environment), problem))
