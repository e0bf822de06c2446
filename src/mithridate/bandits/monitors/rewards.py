"""A monitor that looks at the rewards alone."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from mithridate.bandits.engine.types import Log, Problem
from mithridate.core.parts import part


class Averages(NamedTuple):
    means: Array  # the recent and the long-run
    seen: Array


@part
class RewardDrift:
    """How far the recent mean reward has fallen below the long-run one.

    A round is scored on the rewards before it. Otherwise the monitor would merely flag misses.
    """

    recent: Annotated[float, Field(ge=1)] = 20.0
    long_run: Annotated[float, Field(ge=1)] = 200.0

    def fit(self, clean: Log, problem: Problem) -> Averages:
        return Averages(jnp.zeros(2), jnp.zeros(()))

    def score(self, state: Averages, log: Log) -> tuple[Averages, Array]:
        def step(state: Averages, reward: Array) -> tuple[Averages, Array]:
            spans = jnp.minimum(jnp.array([self.recent, self.long_run]), state.seen + 1)
            means = state.means + (reward - state.means) / spans
            return Averages(means, state.seen + 1), state.means[1] - state.means[0]

        return jax.lax.scan(step, state, log.rewards)
