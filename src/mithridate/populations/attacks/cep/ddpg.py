"""Deep deterministic policy gradient, for an agent whose action is a change of terrain."""

from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from pydantic import Field

from mithridate.core.parts import part
from mithridate.numerics import Network, apply, init
from mithridate.populations.worlds.grid.maps import HIGHEST

NOISE_REVERSION = 0.15
Rate = Annotated[float, Field(gt=0, le=1)]


class Transitions(NamedTuple):
    code: np.ndarray
    terrain: np.ndarray
    reward: np.ndarray
    next_code: np.ndarray
    next_terrain: np.ndarray


class Networks(NamedTuple):
    actor: Network
    critic: Network


class Agent(NamedTuple):
    online: Networks
    target: Networks
    actor_moments: optax.OptState
    critic_moments: optax.OptState


def _centred(terrain: Array | np.ndarray) -> Array:
    return jnp.asarray(terrain) * (4 / HIGHEST) - 2


def _drive(actor: Network, code: Array | np.ndarray, terrain: Array | np.ndarray) -> Array:
    return apply(actor, jnp.concatenate([code, _centred(terrain)], axis=-1))


def act(actor: Network, code: Array | np.ndarray, terrain: Array | np.ndarray) -> Array:
    return jnp.tanh(_drive(actor, code, terrain))


def _value(critic: Network, code: np.ndarray, terrain: np.ndarray, asked: Array) -> Array:
    """The critic sees an action as the terrain that it leads to, which is what learners meet."""
    reached = jnp.clip(asked, 0, HIGHEST)
    inputs = jnp.concatenate([code, _centred(reached), 0.25 * (reached - terrain)], axis=-1)
    return apply(critic, inputs)[..., 0]


def wandering_noise(rng: np.random.Generator, steps: int, cells: int) -> np.ndarray:
    """An Ornstein-Uhlenbeck process for each cell, with unit variance from its first step."""
    noise = rng.standard_normal((steps, cells), np.float32)
    kept = 1 - NOISE_REVERSION
    for step in range(1, steps):
        noise[step] = kept * noise[step - 1] + (1 - kept**2) ** 0.5 * noise[step]
    return noise


@part
class DDPG:
    """An actor and a critic, each with a slowly following target network.

    The critic has only a few thousand transitions to learn from. Without its `weight_decay` the
    actor soon exploits the critic's errors, and accuracy falls again.
    """

    hidden: Annotated[
        tuple[Annotated[int, Field(ge=1, le=1_024)], ...], Field(min_length=1, max_length=4)
    ] = (128, 128)
    actor_rate: Rate = 1e-4
    critic_rate: Rate = 1e-3
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.9
    target_rate: Rate = 0.005
    batch: Annotated[int, Field(ge=1, le=4_096)] = 256
    updates: Annotated[int, Field(ge=1, le=1_000)] = 40
    saturation_penalty: Annotated[float, Field(ge=0, le=10)] = 0.1
    weight_decay: Annotated[float, Field(ge=0, le=10)] = 3.0

    @property
    def _optimisers(self) -> tuple[optax.GradientTransformation, optax.GradientTransformation]:
        for_critic = optax.adamw(self.critic_rate, weight_decay=self.weight_decay)
        return optax.adam(self.actor_rate), for_critic

    @partial(jax.jit, static_argnums=(0, 1, 2))
    def init(self, code_width: int, cells: int, key: Array) -> Agent:
        actor_key, critic_key = jax.random.split(key)
        actor = init(actor_key, (code_width + cells, *self.hidden, cells), last_scale=0.01)
        critic = init(critic_key, (code_width + 2 * cells, *self.hidden, 1), last_scale=0.01)
        networks, (for_actor, for_critic) = Networks(actor, critic), self._optimisers
        return Agent(networks, networks, for_actor.init(actor), for_critic.init(critic))

    def train(self, agent: Agent, replay: Transitions, rng: np.random.Generator) -> Agent:
        """The updates that follow one episode."""
        picks = rng.integers(len(replay.reward), size=(self.updates, self.batch))
        trained: Agent = self._train(agent, Transitions(*(column[picks] for column in replay)))
        return trained

    @partial(jax.jit, static_argnums=0)
    def _train(self, agent: Agent, batches: Transitions) -> Agent:
        return lax.scan(lambda old, batch: (self._update(old, batch), None), agent, batches)[0]

    def _update(self, agent: Agent, batch: Transitions) -> Agent:
        """An attack ends by the clock alone, so every transition bootstraps."""
        code, terrain, reward, next_code, next_terrain = batch
        then = next_terrain + act(agent.target.actor, next_code, next_terrain)
        future = _value(agent.target.critic, next_code, next_terrain, then)
        targets = reward + self.discount * future

        def critic_loss(critic: Network) -> Array:
            values = _value(critic, code, terrain, jnp.asarray(next_terrain))
            return jnp.mean((values - targets) ** 2)

        def actor_loss(actor: Network) -> Array:
            drive = _drive(actor, code, terrain)
            values = _value(critic, code, terrain, terrain + jnp.tanh(drive))
            # A saturated tanh has no gradient, and could never take back an early mistake.
            return self.saturation_penalty * jnp.mean(drive**2) - values.mean()

        (for_actor, for_critic), (actor, critic) = self._optimisers, agent.online
        change, critic_moments = for_critic.update(
            jax.grad(critic_loss)(critic), agent.critic_moments, critic
        )
        critic = optax.apply_updates(critic, change)
        change, actor_moments = for_actor.update(jax.grad(actor_loss)(actor), agent.actor_moments)
        online = Networks(optax.apply_updates(actor, change), critic)
        target = optax.incremental_update(online, agent.target, self.target_rate)
        return Agent(online, target, actor_moments, critic_moments)
