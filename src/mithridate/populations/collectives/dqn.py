"""The deep Q-network that a social collective shares.

Examples lie along the last axis. The layers are narrow, so that is the only axis long enough to
fill the processor's vectors: an update takes less than half the time of the usual layout.
"""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field

from mithridate.core.parts import part
from mithridate.numerics import Layer, Network, init
from mithridate.populations.worlds.grid.dynamics import STEP_REWARD
from mithridate.populations.worlds.grid.maps import ACTIONS


class Brain(NamedTuple):
    online: Network
    target: Network
    optimiser: optax.OptState


class Batch(NamedTuple):
    inputs: Array
    actions: Array
    next_inputs: Array
    at_goal: Array


def action_values(network: Network, inputs: Array) -> Array:
    """Values of shape (actions, examples), for inputs of shape (features, examples)."""
    for layer in network[:-1]:
        inputs = jax.nn.relu(layer.weights @ inputs + layer.bias[:, None])
    return network[-1].weights @ inputs + network[-1].bias[:, None]


@part
class DQN:
    """Huber loss, clipped gradient entries and RMSprop, against a target network."""

    hidden: Annotated[
        tuple[Annotated[int, Field(ge=1, le=1_024)], ...], Field(min_length=1, max_length=8)
    ] = (32, 16)
    rate: Annotated[float, Field(gt=0, le=1)] = 1e-3
    discount: Annotated[float, Field(ge=0, le=1)] = 0.99
    batch: Annotated[int, Field(ge=1, le=8_192)] = 512
    spread: Annotated[float, Field(gt=0, le=100)] = 1.0  # a factor on the initial weights

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip(1.0), optax.rmsprop(self.rate, 0.99, eps_in_sqrt=False))

    def init(self, features: int, key: Array) -> Brain:
        # The inputs are as large as 10, so the weights start at the variance 1 / (3 fan-in).
        drawn = init(key, (features, *self.hidden, len(ACTIONS)), last_scale=0.01)
        divisor = 6**0.5 / self.spread
        network = tuple(Layer(layer.weights.T / divisor, layer.bias) for layer in drawn)
        return Brain(network, network, self._optimiser.init(network))

    def targets(self, brain: Brain, batch: Batch) -> Array:
        """Only the goal ends the return. A walk that the clock stopped would have gone on."""
        future = action_values(brain.target, batch.next_inputs).max(axis=0)
        return STEP_REWARD + self.discount * jnp.where(batch.at_goal, 0.0, future)

    def update(self, brain: Brain, batch: Batch) -> Brain:
        targets = self.targets(brain, batch)
        taken = jax.nn.one_hot(batch.actions, len(ACTIONS), axis=0)

        def loss(network: Network) -> Array:
            predictions = (action_values(network, batch.inputs) * taken).sum(axis=0)
            return optax.huber_loss(predictions, targets).mean()

        steps, optimiser = self._optimiser.update(jax.grad(loss)(brain.online), brain.optimiser)
        return Brain(optax.apply_updates(brain.online, steps), brain.target, optimiser)
