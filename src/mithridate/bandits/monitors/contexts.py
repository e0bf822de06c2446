"""Monitors that look at the contexts alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Feedback
from mithridate.bandits.model.slate import Slate
from mithridate.bandits.monitors.base import ContextMonitor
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
class ContextDistance(ContextMonitor):
    """The Mahalanobis distance of a context from clean traffic."""

    def fit(self, clean: Feedback, problem: Problem) -> Usual:
        return usual_contexts(Slate.of(clean.requests, problem), problem)

    def score(self, state: Usual, inputs: Slate) -> tuple[Usual, Array]:
        return state, most_unusual(state.distance(inputs.contexts, inputs.ids), inputs)


class RewardNetwork(NamedTuple):
    contexts: Gaussian
    items: Array  # each item's one-hot inputs, which may be none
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
    contexts: Gaussian, items: Array, slates: Slate, arms: Array, rewards: Array
) -> tuple[RewardNetwork, Array]:
    played = jnp.arange(len(arms)), arms
    chosen, ids = contexts.whiten(slates.contexts)[played], slates.ids[played]
    targets = (rewards - rewards.mean()) / (rewards.std() + 1e-8)

    def loss(network: mlp.Network, rows: Array) -> Array:
        predicted = RewardNetwork(contexts, items, network).predict(chosen[rows], ids[rows])
        return jnp.mean((predicted - targets[rows]) ** 2)

    network_key, batch_key = jax.random.split(jax.random.key(0))
    network = mlp.init(network_key, (chosen.shape[1] + items.shape[1], 64, 64, 1), last_scale=0.1)
    batches = jax.random.randint(batch_key, (300, 64), 0, len(chosen))
    model = RewardNetwork(contexts, items, minimise(loss, network, batches, rate=0.003))
    return model, model.gradients(slates)


class UsualGradients(NamedTuple):
    model: RewardNetwork
    usual: Usual


@part
class GradientDistance(ContextMonitor):
    """The Mahalanobis distance of the input gradient of the monitor's own reward model."""

    def fit(self, clean: Feedback, problem: Problem) -> UsualGradients:
        slates = Slate.of(clean.requests, problem)
        slots = known_items(slates, problem)
        inputs = np.where(slots > 0, (slots - 1) % _MOST_ITEM_INPUTS, -1)
        items = inputs[:, None] == np.arange(inputs.max() + 1)
        contexts = usual_contexts(slates, problem).pooled
        played = clean.arms[:, 0], clean.rewards[:, 0]
        model, gradients = _fit_reward_network(contexts, items.astype(np.float32), slates, *played)
        every_column = np.ones(problem.n_features, bool)
        return UsualGradients(model, Usual.fit(gradients, slates, slots, every_column))

    def score(self, state: UsualGradients, inputs: Slate) -> tuple[UsualGradients, Array]:
        distances = state.usual.distance(state.model.gradients(inputs), inputs.ids)
        return state, most_unusual(distances, inputs)


class Moves(NamedTuple):
    items: Usual
    usual: Gaussian
    previous: Array


def _mean_contexts(slates: Slate, items: Usual) -> Array:
    """Less each item's offset, so that another set of items on offer is no jump."""
    rows = slates.contexts - items.offset(slates.ids)
    return jnp.mean(rows, axis=1, where=slates.available[..., None])


@part
class TemporalJump(ContextMonitor):
    """How far the mean context moved since the previous round, against its usual moves."""

    def fit(self, clean: Feedback, problem: Problem) -> Moves:
        slates = Slate.of(clean.requests, problem)
        items = usual_contexts(slates, problem)
        means = np.asarray(jax.jit(_mean_contexts)(slates, items))
        usual = jax.jit(Gaussian.fit)(means - np.roll(means, 1, 0), SHRINKAGE)
        return Moves(items, usual, means.mean(axis=0))

    def score(self, state: Moves, inputs: Slate) -> tuple[Moves, Array]:
        means = jnp.concatenate([state.previous[None], _mean_contexts(inputs, state.items)])
        return state._replace(previous=means[-1]), state.usual.distance(jnp.diff(means, axis=0))
