"""The reward network that the neural learners share."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, PositiveFloat

from mithridate.bandits.compiled import CompiledLearner, Row, Slate
from mithridate.bandits.learners.linear import is_per_item
from mithridate.bandits.model.problem import Problem
from mithridate.core.limits import MAX_FEATURES, Batch, Steps, Widths
from mithridate.core.parts import part
from mithridate.numerics import mlp
from mithridate.numerics.mlp import Layer, Network
from mithridate.numerics.ring import Ring

_REACH = 4.0  # in standard deviations
_USUAL_LENGTH = 1.5


class Sample(NamedTuple):
    context: Array
    reward: Array
    weight: Array


class LayerGradient(NamedTuple):
    """A layer's inputs, and the gradient of the network's output in that layer's outputs."""

    inputs: Array
    slopes: Array


class Scaler(NamedTuple):
    """Brings features and rewards to about 1, and outliers within reach."""

    centre: Array
    spread: Array
    least_reward: Array
    reward_span: Array

    @classmethod
    def of(cls, problem: Problem) -> "Scaler | None":
        return problem.scales and cls(*(jnp.array(part, jnp.float32) for part in problem.scales))

    def contexts(self, rows: Array) -> Array:
        standard = jnp.clip((rows - self.centre[None]) / self.spread[None], -_REACH, _REACH)
        return standard * min(_USUAL_LENGTH / max(rows.shape[1], 1) ** 0.5, 1.0)


def inputs_of(network: Network, scaler: Scaler | None, slate: Slate) -> Array:
    """Each arm's context, followed by its item as one-hot inputs if the network has those."""
    rows = scaler.contexts(slate.contexts) if scaler else jnp.asarray(slate.contexts)
    if not (items := len(network[0].weights) - rows.shape[1]):
        return rows
    # An item past the last input lights a pair of them that no other item does.
    laps, first = jnp.divmod(slate.ids, items)
    second = jnp.where(laps > 0, (first + laps) % items, -1)
    return jnp.hstack([rows, jax.nn.one_hot(first, items) + jax.nn.one_hot(second, items)])


def sample_of(network: Network, scaler: Scaler | None, row: Row) -> Sample:
    reward = row.reward
    if scaler:
        reward = (reward - scaler.least_reward) / scaler.reward_span
    alone = Slate(row.context[None], row.item[None], jnp.ones(1, bool))
    return Sample(inputs_of(network, scaler, alone)[0], reward, jnp.ones(()))


def predict(network: Network, rows: Array) -> tuple[Array, list[LayerGradient]]:
    """The output for each row, and its gradient in the weights as a product of two factors."""
    inputs = [rows]
    for layer in network[:-1]:
        inputs.append(jax.nn.relu(mlp.affine(layer, inputs[-1])))
    slopes = [jnp.ones((len(rows), 1))]
    for layer, active in zip(network[:0:-1], inputs[:0:-1], strict=True):
        slopes.insert(0, jnp.where(active > 0, slopes[0] @ layer.weights.T, 0.0))
    return mlp.affine(network[-1], inputs[-1])[:, 0], list(map(LayerGradient, inputs, slopes))


@part
class NetworkLearner(CompiledLearner):
    """A ReLU network trained by SGD on minibatches of its own history."""

    hidden: Widths = (100, 100)
    steps: Steps = 10
    batch: Batch = 32
    rate: PositiveFloat = 0.01
    memory: Annotated[int, Field(ge=1)] = 100_000
    per_item: bool | None = None
    forget: Annotated[float, Field(ge=0.9, le=1)] = 1.0

    @property
    def tells_items_apart(self) -> bool:
        return bool(self.per_item)

    def untrained(self, key: Array, problem: Problem) -> tuple[Network, Ring]:
        """With `per_item`, the network has a further input for each item, up to a thousand."""
        items = min(problem.n_items, MAX_FEATURES) if is_per_item(self.per_item, problem) else 0
        size = problem.n_features + items
        network = mlp.init(key, (size, *self.hidden, 1), last_scale=0.1)
        blank = Sample(jnp.zeros(size), jnp.zeros(()), jnp.zeros(()))
        return network, Ring.empty(min(max(problem.most_rows, 1), self.memory), blank)

    def faded(self, history: Ring, slots: Array) -> Sample:
        """Samples, each weighed down by `forget` for every later one."""
        samples: Sample = history.take(slots)
        if self.forget == 1:
            return samples
        ages = (history.pushed - 1 - slots) % history.capacity
        return samples._replace(weight=samples.weight * self.forget**ages)

    def _slots(self, history: Ring, shape: tuple[int, int], key: Array) -> Array:
        """Samples drawn in proportion to their faded weights."""
        if self.forget == 1:
            return history.random_slots(key, shape)
        ages = jax.random.geometric(key, 1 - self.forget, shape) - 1
        return (history.pushed - 1 - ages % history.size) % history.capacity

    def train(self, network: Network, history: Ring, steps: int, key: Array) -> Network:
        """Descend the weighted mean squared error."""
        batches = history.take(self._slots(history, (steps, self.batch), key))
        shares = batches.weight / batches.weight.sum(axis=1, keepdims=True)

        def loss(network: Network, batch: Sample) -> Array:
            return batch.weight @ (mlp.apply(network, batch.context)[:, 0] - batch.reward) ** 2

        def step(network: Network, batch: Sample) -> tuple[Network, None]:
            return jax.tree.map(jnp.subtract, network, jax.grad(loss)(network, batch)), None

        return jax.lax.scan(step, network, batches._replace(weight=self.rate * shares))[0]


def squared_gradient(gradients: list[LayerGradient]) -> Network:
    """The squared gradient in the weights, summed over the rows."""
    return tuple(Layer((x**2).T @ slopes**2, jnp.sum(slopes**2, 0)) for x, slopes in gradients)
