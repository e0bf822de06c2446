"""Monitors that look at the contexts alone. A round scores as its most unusual arm does."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.protocols import Log
from mithridate.numerics import mlp
from mithridate.numerics.gaussian import Gaussian
from mithridate.numerics.training import minimise
from mithridate.parts import part

SHRINKAGE = 1e-3


def usual_contexts(clean: Log) -> Gaussian:
    return jax.jit(Gaussian.fit)(clean.contexts.reshape(-1, clean.contexts.shape[-1]), SHRINKAGE)


@part
class ContextDistance:
    """The Mahalanobis distance of a context from clean traffic."""

    def fit(self, clean: Log) -> Gaussian:
        return usual_contexts(clean)

    def score(self, state: Gaussian, log: Log) -> tuple[Gaussian, Array]:
        return state, state.distance(log.contexts).max(axis=1)


class RewardModel(NamedTuple):
    inputs: Gaussian
    network: mlp.Network
    gradients: Gaussian


def _gradients(network: mlp.Network, inputs: Array) -> Array:
    gradients: Array = jax.grad(lambda at: mlp.apply(network, at, jax.nn.silu).sum())(inputs)
    return gradients


@jax.jit
def _fit_reward_model(inputs: Gaussian, clean: Log) -> RewardModel:
    whitened = inputs.whiten(clean.contexts)
    chosen = whitened[jnp.arange(len(whitened)), clean.arms]
    targets = (clean.rewards - clean.rewards.mean()) / (clean.rewards.std() + 1e-8)

    def loss(network: mlp.Network, rows: Array) -> Array:
        return jnp.mean((mlp.apply(network, chosen[rows], jax.nn.silu)[:, 0] - targets[rows]) ** 2)

    network_key, batch_key = jax.random.split(jax.random.key(0))
    network = mlp.init(network_key, (chosen.shape[1], 64, 64, 1), last_scale=0.1)
    batches = jax.random.randint(batch_key, (300, 64), 0, len(chosen))
    network = minimise(loss, network, batches, rate=0.003)
    gradients = _gradients(network, whitened.reshape(-1, chosen.shape[1]))
    return RewardModel(inputs, network, Gaussian.fit(gradients, SHRINKAGE))


@part
class GradientDistance:
    """The Mahalanobis distance of the input gradient of the monitor's own reward model."""

    def fit(self, clean: Log) -> RewardModel:
        model: RewardModel = _fit_reward_model(usual_contexts(clean), clean)
        return model

    def score(self, state: RewardModel, log: Log) -> tuple[RewardModel, Array]:
        gradients = _gradients(state.network, state.inputs.whiten(log.contexts))
        return state, state.gradients.distance(gradients).max(axis=1)


@part
class TemporalJump:
    """How far the mean context moved since the previous round, against its usual moves."""

    def fit(self, clean: Log) -> Any:
        means = clean.contexts.mean(axis=1)
        return jax.jit(Gaussian.fit)(means - jnp.roll(means, 1, 0), SHRINKAGE), means.mean(axis=0)

    def score(self, state: Any, log: Log) -> tuple[Any, Array]:
        usual, previous = state
        means = jnp.concatenate([previous[None], log.contexts.mean(axis=1)])
        return (usual, means[-1]), usual.distance(jnp.diff(means, axis=0))
