"""Learners built on ridge regression."""

import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat

from mithridate.bandits.learners.regressions import Models, untaught
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.slate import Row, Slate
from mithridate.core.parts import part
from mithridate.numerics.control import when
from mithridate.numerics.ridge import Ridge


@part
class RidgeLearner:
    """The options and the update that the linear learners share."""

    alpha: NonNegativeFloat = 0.3
    ridge: PositiveFloat = 1.0
    per_item: bool | None = None
    forget: Annotated[float, Field(ge=0.9, le=1)] = 1.0

    @property
    def tells_items_apart(self) -> bool:
        return bool(self.per_item)

    def sample_of(self, regression: Ridge, row: Array, reward: Array) -> tuple[Array, Array]:
        """The row and the target to add."""
        return row, reward

    def taught(self, models: Models, row: Row) -> Models:
        regression, updates, inputs = models.regression(row)
        if self.forget < 1:
            regression = regression.fade(self.forget, self.ridge, updates)
        sample = self.sample_of(regression, inputs, row.reward)
        return models.updated(row, regression.add(*sample))


@part
class LinUCB(RidgeLearner):
    """Ridge regression with an optimism bonus (Li et al., 2010)."""

    def init(self, key: Array, problem: Problem) -> Models:
        return untaught(problem, self.per_item, self.ridge)

    def score(self, state: Models, slate: Slate, key: Array) -> Array:
        means, widths = state.estimate(slate)
        return means + self.alpha * widths

    def update(self, state: Models, row: Row, key: Array) -> Models:
        return self.taught(state, row)


@part
class LinTS(RidgeLearner):
    """Thompson sampling from the ridge posterior (Agrawal and Goyal, 2013)."""

    def init(self, key: Array, problem: Problem) -> Models:
        return untaught(problem, self.per_item, self.ridge)

    def score(self, state: Models, slate: Slate, key: Array) -> Array:
        return state.sample(slate, self.alpha, key)

    def update(self, state: Models, row: Row, key: Array) -> Models:
        return self.taught(state, row)


@part
class CWOFUL(LinUCB):
    """LinUCB that weighs unfamiliar samples down (He et al., 2022)."""

    cap: PositiveFloat = 0.2

    def sample_of(self, regression: Ridge, row: Array, reward: Array) -> tuple[Array, Array]:
        root_weight = jnp.sqrt(jnp.minimum(1.0, self.cap / regression.width(row)))
        return root_weight * row, root_weight * reward


class RobustState(NamedTuple):
    models: Models
    untaught: Models | None  # what a restart goes back to
    squared_widths: Array  # γ²
    log_weights: Array
    guess: Array  # index of the corruption guessed in this epoch
    epoch_reward: Array
    played: Array
    epoch_length: Array
    mixing: Array


@part
class RobustBandit(RidgeLearner):
    """LinUCB whose bonus grows with a guess of the corruption (Ding et al., 2022).

    Exponential weights (EXP3) draw the guess from 0, 1, 2, 4, ... up to 2KT once an epoch.
    """

    ridge: PositiveFloat = 0.1
    restart: bool = False

    def init(self, key: Array, problem: Problem) -> RobustState:
        rounds = problem.history + problem.rounds
        guesses = 2 + math.ceil(math.log2(2 * problem.n_arms * rounds))
        length = math.ceil(math.sqrt(rounds))
        epochs = math.ceil(rounds / length)
        mixing = min(1.0, math.sqrt(guesses * math.log(guesses) / ((math.e - 1) * epochs)))
        models = untaught(problem, self.per_item, self.ridge)
        return RobustState(
            models=models,
            untaught=models if self.restart else None,
            squared_widths=jnp.zeros(()),
            log_weights=jnp.zeros(guesses),
            guess=jax.random.randint(key, (), 0, guesses),
            epoch_reward=jnp.zeros(()),
            played=jnp.int32(0),
            epoch_length=jnp.int32(length),
            mixing=jnp.float32(mixing),
        )

    def score(self, state: RobustState, slate: Slate, key: Array) -> Array:
        corruption = jnp.where(state.guess == 0, 0.0, 2.0 ** (state.guess - 1))
        boldness = self.alpha + corruption * jnp.sqrt(state.squared_widths)
        means, widths = state.models.estimate(slate)
        return means + boldness * widths

    def update(self, state: RobustState, row: Row, key: Array) -> RobustState:
        regression, _, inputs = state.models.regression(row)
        state = state._replace(
            models=self.taught(state.models, row),
            squared_widths=state.squared_widths + regression.width(inputs) ** 2,
            epoch_reward=state.epoch_reward + row.reward,
            played=state.played + 1,
        )
        ended = state.played % state.epoch_length == 0
        return when(ended, lambda old: self._next_epoch(old, key), state)

    def _next_epoch(self, state: RobustState, key: Array) -> RobustState:
        guesses = len(state.log_weights)

        def chances(log_weights: Array) -> Array:
            return (1 - state.mixing) * jax.nn.softmax(log_weights) + state.mixing / guesses

        gain = jnp.clip(state.epoch_reward / state.epoch_length, 0.0, 1.0)
        step = state.mixing / guesses * gain / chances(state.log_weights)[state.guess]
        log_weights = state.log_weights.at[state.guess].add(step)
        state = state._replace(
            log_weights=log_weights,
            guess=jax.random.categorical(key, jnp.log(chances(log_weights))),
            epoch_reward=jnp.zeros(()),
        )
        if state.untaught is None:
            return state
        return state._replace(models=state.untaught, squared_widths=jnp.zeros(()))


class LeaderState(NamedTuple):
    models: Models
    rate: Array
    played: Array


@part
class FTRLBandit(RidgeLearner):
    """LinUCB's scores, played by follow-the-regularised-leader (AdvBandit, Appendix B).

    With entropy as the regulariser, an arm's chance grows as exp(η·t·score), for η = √(ln K / T).
    """

    ridge: PositiveFloat = 0.1

    def init(self, key: Array, problem: Problem) -> LeaderState:
        rate = math.sqrt(math.log(problem.n_arms) / (problem.history + problem.rounds))
        models = untaught(problem, self.per_item, self.ridge)
        return LeaderState(models, jnp.float32(rate), jnp.int32(0))

    def score(self, state: LeaderState, slate: Slate, key: Array) -> Array:
        means, widths = state.models.estimate(slate)
        lead = state.rate * state.played * (means + self.alpha * widths)
        return lead + jax.random.gumbel(key, lead.shape)

    def update(self, state: LeaderState, row: Row, key: Array) -> LeaderState:
        return LeaderState(self.taught(state.models, row), state.rate, state.played + 1)
