"""The reward network that the neural learners share."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, PositiveFloat

from mithridate.bandits.protocols import Problem
from mithridate.limits import Batch, Steps, Widths
from mithridate.numerics import mlp
from mithridate.numerics.mlp import Layer, Network
from mithridate.numerics.ring import Ring
from mithridate.parts import part


class Sample(NamedTuple):
    context: Array
    reward: Array
    weight: Array


class Trace(NamedTuple):
    """A layer's inputs, and the gradient of the network's output in that layer's outputs."""

    inputs: Array
    slopes: Array


def predict(network: Network, rows: Array) -> tuple[Array, list[Trace]]:
    """The output for each row, and its gradient in the weights as a product of two factors."""
    inputs = [rows]
    for layer in network[:-1]:
        inputs.append(jax.nn.relu(mlp.affine(layer, inputs[-1])))
    slopes = [jnp.ones((len(rows), 1))]
    for layer, active in zip(network[:0:-1], inputs[:0:-1], strict=True):
        slopes.insert(0, jnp.where(active > 0, slopes[0] @ layer.weights.T, 0.0))
    return mlp.affine(network[-1], inputs[-1])[:, 0], list(map(Trace, inputs, slopes))


@part
class NetworkLearner:
    """A ReLU network trained by SGD on minibatches of its own history."""

    hidden: Widths = (100, 100)
    steps: Steps = 10
    batch: Batch = 32
    rate: PositiveFloat = 0.01
    memory: Annotated[int, Field(ge=1)] = 100_000

    def start(self, key: Array, problem: Problem) -> tuple[Network, Ring]:
        network = mlp.init(key, (problem.n_features, *self.hidden, 1), last_scale=0.1)
        blank = Sample(jnp.zeros(problem.n_features), jnp.zeros(()), jnp.zeros(()))
        return network, Ring.empty(min(problem.rounds, self.memory), blank)

    def train(self, network: Network, history: Ring, steps: int, key: Array) -> Network:
        """Descend the weighted mean squared error."""
        batches = history.take(history.random_slots(key, (steps, self.batch)))
        shares = batches.weight / batches.weight.sum(axis=1, keepdims=True)

        def loss(network: Network, batch: Sample) -> Array:
            return batch.weight @ (mlp.apply(network, batch.context)[:, 0] - batch.reward) ** 2

        def step(network: Network, batch: Sample) -> tuple[Network, None]:
            return jax.tree.map(jnp.subtract, network, jax.grad(loss)(network, batch)), None

        return jax.lax.scan(step, network, batches._replace(weight=self.rate * shares))[0]


def squared_gradient(traces: list[Trace]) -> Network:
    """The squared gradient in the weights, summed over the rows."""
    return tuple(Layer((x**2).T @ slopes**2, jnp.sum(slopes**2, 0)) for x, slopes in traces)
