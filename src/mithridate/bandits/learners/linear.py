"""Learners built on ridge regression."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import NonNegativeFloat, PositiveFloat

from mithridate.bandits.protocols import Contexts, Problem
from mithridate.numerics.ridge import Ridge
from mithridate.parts import part


@part
class LinUCB:
    """Ridge regression with an optimism bonus (Li et al., 2010)."""

    alpha: NonNegativeFloat = 0.3
    ridge: PositiveFloat = 1.0

    def init(self, key: Array, problem: Problem) -> Ridge:
        return Ridge.prior(problem.n_features, self.ridge)

    def choose(self, state: Ridge, contexts: Contexts, key: Array) -> Array:
        return jnp.argmax(contexts @ state.weights + self.alpha * state.width(contexts))

    def update(
        self, state: Ridge, contexts: Contexts, arm: Array, reward: Array, key: Array
    ) -> Ridge:
        return state.add(contexts[arm], reward)


@part
class LinTS(LinUCB):
    """Thompson sampling from the ridge posterior (Agrawal and Goyal, 2013)."""

    def sample(self, state: Ridge, key: Array) -> Array:
        """Weights drawn from N(θ, alpha² A⁻¹)."""
        return state.weights + self.alpha * jax.random.normal(key, state.weights.shape) @ state.root

    def choose(self, state: Ridge, contexts: Contexts, key: Array) -> Array:
        return jnp.argmax(contexts @ self.sample(state, key))


@part
class CWOFUL(LinUCB):
    """LinUCB that weighs unfamiliar samples down (He et al., 2022)."""

    cap: PositiveFloat = 0.2

    def update(
        self, state: Ridge, contexts: Contexts, arm: Array, reward: Array, key: Array
    ) -> Ridge:
        root_weight = jnp.sqrt(jnp.minimum(1.0, self.cap / state.width(contexts[arm])))
        return state.add(root_weight * contexts[arm], root_weight * reward)


class RobustState(NamedTuple):
    ridge: Ridge
    squared_widths: Array  # γ²
    log_weights: Array
    guess: Array  # index of the corruption guessed in this epoch
    epoch_reward: Array
    played: Array
    epoch_length: Array
    mixing: Array


@part
class RobustBandit:
    """LinUCB whose bonus grows with a guess of the corruption (Ding et al., 2022).

    Exponential weights (EXP3) draw the guess from 0, 1, 2, 4, ... up to 2KT once an epoch.
    """

    alpha: NonNegativeFloat = 0.3
    ridge: PositiveFloat = 0.1
    restart: bool = False

    def init(self, key: Array, problem: Problem) -> RobustState:
        guesses = 2 + math.ceil(math.log2(2 * problem.n_arms * problem.rounds))
        length = math.ceil(math.sqrt(problem.rounds))
        epochs = math.ceil(problem.rounds / length)
        mixing = min(1.0, math.sqrt(guesses * math.log(guesses) / ((math.e - 1) * epochs)))
        return RobustState(
            ridge=Ridge.prior(problem.n_features, self.ridge),
            squared_widths=jnp.zeros(()),
            log_weights=jnp.zeros(guesses),
            guess=jax.random.randint(key, (), 0, guesses),
            epoch_reward=jnp.zeros(()),
            played=jnp.int32(0),
            epoch_length=jnp.int32(length),
            mixing=jnp.float32(mixing),
        )

    def choose(self, state: RobustState, contexts: Contexts, key: Array) -> Array:
        corruption = jnp.where(state.guess == 0, 0.0, 2.0 ** (state.guess - 1))
        boldness = self.alpha + corruption * jnp.sqrt(state.squared_widths)
        return jnp.argmax(contexts @ state.ridge.weights + boldness * state.ridge.width(contexts))

    def update(
        self, state: RobustState, contexts: Contexts, arm: Array, reward: Array, key: Array
    ) -> RobustState:
        state = state._replace(
            ridge=state.ridge.add(contexts[arm], reward),
            squared_widths=state.squared_widths + state.ridge.width(contexts[arm]) ** 2,
            epoch_reward=state.epoch_reward + reward,
            played=state.played + 1,
        )
        ended = state.played % state.epoch_length == 0
        return jax.lax.cond(ended, lambda: self._next_epoch(state, key), lambda: state)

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
        if self.restart:
            fresh = Ridge.prior(len(state.ridge.weights), self.ridge)
            return state._replace(ridge=fresh, squared_widths=jnp.zeros(()))
        return state
