"""Monitors that look at the contexts alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine.types import Log, Problem, Slate, Values
from mithridate.bandits.monitors.usual import (
    SHRINKAGE,
    Usual,
    known_items,
    most_unusual,
    usual_contexts,
)
from mithridate.core.parts import part
from mithridate.numerics import mlp
from mithridate.numerics.gaussian import Gaussian
from mithridate.numerics.training import minimise

# The reward model has an input for each known item. Further items share these.
_MOST_ITEM_INPUTS = 64


@part
class ContextDistance:
    """The Mahalanobis distance of a context from clean traffic."""

    def fit(self, clean: Log, problem: Problem) -> Usual:
        return usual_contexts(clean.slates, problem)

    def score(self, state: Usual, log: Log) -> tuple[Usual, Array]:
        return state, most_unusual(state.distance(log.slates.contexts, log.slates.ids), log.slates)


class RewardNetwork(NamedTuple):
    contexts: Gaussian
    items: Values  # each item's one-hot inputs, which may be none
    network: mlp.Network

    def predict(self, whitened: Array, ids: Array) -> Array:
        inputs = jnp.concatenate([whitened, self.items[ids]], axis=-1)
        return mlp.apply(self.network, inputs, jax.nn.silu)[..., 0]

    def gradients(self, slates: Slate) -> Array:
        whitened = self.contexts.whiten(slates.contexts)
        gradients: Array = jax.grad(lambda at: self.predict(at, slates.ids).sum())(whitened)
        return gradients


@jax.jit
def _fit_reward_network(
    contexts: Gaussian, items: Array, clean: Log
) -> tuple[RewardNetwork, Array]:
    played = jnp.arange(len(clean.arms)), clean.arms
    chosen, ids = contexts.whiten(clean.slates.contexts)[played], clean.slates.ids[played]
    targets = (clean.rewards - clean.rewards.mean()) / (clean.rewards.std() + 1e-8)

    def loss(network: mlp.Network, rows: Array) -> Array:
        predicted = RewardNetwork(contexts, items, network).predict(chosen[rows], ids[rows])
        return jnp.mean((predicted - targets[rows]) ** 2)

    network_key, batch_key = jax.random.split(jax.random.key(0))
    network = mlp.init(network_key, (chosen.shape[1] + items.shape[1], 64, 64, 1), last_scale=0.1)
    batches = jax.random.randint(batch_key, (300, 64), 0, len(chosen))
    model = RewardNetwork(contexts, items, minimise(loss, network, batches, rate=0.003))
    return model, model.gradients(clean.slates)


class UsualGradients(NamedTuple):
    model: RewardNetwork
    usual: Usual


@part
class GradientDistance:
    """The Mahalanobis distance of the input gradient of the monitor's own reward model."""

    def fit(self, clean: Log, problem: Problem) -> UsualGradients:
        slots = known_items(clean.slates, problem)
        inputs = np.where(slots > 0, (slots - 1) % _MOST_ITEM_INPUTS, -1)
        items = inputs[:, None] == np.arange(inputs.max() + 1)
        contexts = usual_contexts(clean.slates, problem).pooled
        model, gradients = _fit_reward_network(contexts, items.astype(np.float32), clean)
        every_column = np.ones(problem.n_features, bool)
        return UsualGradients(model, Usual.fit(gradients, clean.slates, slots, every_column))

    def score(self, state: UsualGradients, log: Log) -> tuple[UsualGradients, Array]:
        distances = state.usual.distance(state.model.gradients(log.slates), log.slates.ids)
        return state, most_unusual(distances, log.slates)


class Moves(NamedTuple):
    items: Usual
    usual: Gaussian
    previous: Array


def _mean_contexts(slates: Slate, items: Usual) -> Array:
    """Less each item's offset, so that another set of items on offer is no jump."""
    rows = slates.contexts - items.offset(slates.ids)
    return jnp.mean(rows, axis=1, where=slates.available[..., None])


@part
class TemporalJump:
    """How far the mean context moved since the previous round, against its usual moves."""

    def fit(self, clean: Log, problem: Problem) -> Moves:
        items = usual_contexts(clean.slates, problem)
        means = np.asarray(jax.jit(_mean_contexts)(clean.slates, items))
        usual = jax.jit(Gaussian.fit)(means - np.roll(means, 1, 0), SHRINKAGE)
        return Moves(items, usual, means.mean(axis=0))

    def score(self, state: Moves, log: Log) -> tuple[Moves, Array]:
        means = jnp.concatenate([state.previous[None], _mean_contexts(log.slates, state.items)])
        return state._replace(previous=means[-1]), state.usual.distance(jnp.diff(means, axis=0))
