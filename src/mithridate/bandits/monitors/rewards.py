"""Monitors that look at the rewards."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from mithridate.bandits.engine.types import Log, Problem
from mithridate.bandits.monitors.trusted import TrustedModel
from mithridate.core.parts import part

Span = Annotated[float, Field(ge=1)]


class Averages(NamedTuple):
    means: Array  # the recent and the long-run
    seen: Array


@part
class RewardDrift:
    """How far the recent mean reward has fallen below the long-run one.

    A round is scored on the rewards before it. Otherwise the monitor would merely flag misses.
    """

    recent: Span = 20.0
    long_run: Span = 200.0

    def fit(self, clean: Log, problem: Problem) -> Averages:
        return Averages(jnp.zeros(2), jnp.zeros(()))

    def score(self, state: Averages, log: Log) -> tuple[Averages, Array]:
        def step(state: Averages, reward: Array) -> tuple[Averages, Array]:
            spans = jnp.minimum(jnp.array([self.recent, self.long_run]), state.seen + 1)
            means = state.means + (reward - state.means) / spans
            return Averages(means, state.seen + 1), state.means[1] - state.means[0]

        return jax.lax.scan(step, state, log.rewards)


class Residuals(NamedTuple):
    model: TrustedModel
    sums: Array  # of the fading residuals, and of their variances


@part
class Surprise:
    """How far the recent rewards lie from a trusted model's predictions, in standard errors."""

    recent: Span = 20.0

    def fit(self, clean: Log, problem: Problem) -> Residuals:
        return Residuals(TrustedModel.fit(clean, problem), jnp.zeros(2))

    def score(self, state: Residuals, log: Log) -> tuple[Residuals, Array]:
        fade = 1 - 1 / self.recent

        def step(sums: Array, latest: Array) -> tuple[Array, Array]:
            sums = sums * jnp.array([fade, fade**2]) + latest
            return sums, jnp.abs(sums[0]) * jax.lax.rsqrt(sums[1])

        sums, scores = jax.lax.scan(step, state.sums, jnp.stack(state.model.residuals(log), 1))
        return state._replace(sums=sums), scores
