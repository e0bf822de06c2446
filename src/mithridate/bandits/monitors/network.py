"""Training the reward network of the gradient monitor. No other monitor needs JAX."""

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.numerics import mlp
from mithridate.numerics.training import minimise

_HIDDEN, _STEPS, _BATCH = (64, 64), 300, 64


@jax.jit
def train_network(inputs: Array, rewards: Array) -> mlp.Network:
    """Fit a network with SiLU activations to the standardised rewards."""
    targets = (rewards - rewards.mean()) / (rewards.std() + 1e-8)

    def loss(network: mlp.Network, rows: Array) -> Array:
        return jnp.mean((mlp.apply(network, inputs[rows], jax.nn.silu)[:, 0] - targets[rows]) ** 2)

    network_key, batch_key = jax.random.split(jax.random.key(0))
    network = mlp.init(network_key, (inputs.shape[1], *_HIDDEN, 1), last_scale=0.1)
    batches = jax.random.randint(batch_key, (_STEPS, _BATCH), 0, len(inputs))
    return minimise(loss, network, batches, rate=0.003)
