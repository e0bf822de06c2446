"""Clean rounds played at random: a learner's history, and the warm-up of monitors and defences."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from mithridate.bandits.engine.protocols import AnyDefence, AnyMonitor
from mithridate.bandits.engine.types import Log, Problem, Slate
from mithridate.bandits.environments import Environment, Rounds
from mithridate.bandits.environments.base import WARM_UP_SEED, Stretch

WARM_UP_ROUNDS = 2_000
# A defence gets more, so that it can set its thresholds on rounds that it did not fit.
_DEFENCE_ROUNDS = 8_000
_MOST_ENTRIES = 20_000_000


def spelt_out(environment: Environment, rounds: Rounds) -> Rounds:
    contexts = environment.schema.contexts(rounds.requests)
    return rounds._replace(requests=rounds.requests.with_contexts(contexts))


def slates_of(rounds: Rounds) -> Slate:
    return Slate(rounds.requests.own, rounds.requests.ids, rounds.requests.available)


def played_at_random(rounds: Rounds, random: np.random.Generator) -> Log:
    offered = rounds.requests.available.cumsum(axis=1)
    arms = (offered > random.integers(offered[:, -1])[:, None]).argmax(axis=1).astype(np.int32)
    return Log(slates_of(rounds), arms, rounds.rewards[np.arange(len(arms)), arms])


def warm_up_log(
    environment: Environment, stretch: Stretch | None = None, most: int = WARM_UP_ROUNDS
) -> Log:
    seed, first, held = stretch or environment.warm_up(0)
    fits = _MOST_ENTRIES // (environment.n_arms * environment.n_features)
    rounds = spelt_out(environment, environment.span(seed, first, min(most, fits, held)))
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


@lru_cache(maxsize=64)
def _fit_slot(checksum: str, name: Any) -> list[Any]:
    return []


def once(environment: Environment, name: Any, fit: Callable[[], Any]) -> Any:
    """Each job brings its own copy of an environment, and those in one process share their fits."""
    slot = _fit_slot(environment.checksum, name)
    if not slot:
        slot.append(fit())
    return slot[0]


def fitted_monitor(monitor: AnyMonitor, environment: Environment, stretch: Stretch) -> Any:
    def fit() -> Any:
        return monitor.fit(warm_up_log(environment, stretch), problem_of(environment))

    return once(environment, (monitor, stretch), fit)


def fitted_defence(defence: AnyDefence, environment: Environment, seed: int) -> Any:
    def fit() -> Any:
        return defence.fit(
            warm_up_log(environment, stretch, _DEFENCE_ROUNDS), problem_of(environment)
        )

    stretch = environment.warm_up(seed)
    return once(environment, (defence, stretch), fit)
