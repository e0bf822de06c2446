"""What an encoder must provide, and the training that both share.

Both are auto-encoders whose decoder maps a latent vector and a cell to the action taken there.
"""

from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mithridate.numerics import Network, apply, init
from mithridate.populations.engine.traces import Layout, Trace

LATENT = 5
HIDDEN = (36, 36)
BATCH = 64
RATE = 3e-3


class Reading(NamedTuple):
    """Pairs of a cell and a symbol (0 for no action, else the action plus 1), on the last axis."""

    cells: Array
    symbols: Array


@runtime_checkable
class Encoder(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def fits_any_size(self) -> bool: ...

    @property
    def outputs(self) -> int:
        """The width of its network's last layer."""

    def read(self, traces: Trace) -> Reading:
        """The part of each trace that it encodes."""

    def inputs(self, reading: Reading, layout: Layout) -> Array: ...

    def sample(self, outputs: Array, noise: Array) -> tuple[Array, Array]:
        """Each trace's latent vector, and the penalty that training puts on it."""

    def pool(self, outputs: Array) -> Array:
        """One code for the population, from outputs of shape (..., agents, outputs)."""


class AutoEncoder(NamedTuple):
    encoder: Network
    decoder: Network


@partial(jax.jit, static_argnums=0)
def encode(encoder: Encoder, network: Network, traces: Trace) -> Array:
    """The code of a population, from traces whose last leading axis is that of its agents."""
    return encoder.pool(apply(network, encoder.inputs(encoder.read(traces), traces.layout)))


@partial(jax.jit, static_argnums=(0, 3, 4))
def fit(
    encoder: Encoder, training: Reading, held_out: Reading, layout: Layout, steps: int, key: Array
) -> tuple[Network, Array]:
    """The encoding network, and the share of held-out symbols that are decoded correctly."""
    optimiser = optax.adam(RATE)

    def decode(model: AutoEncoder, reading: Reading, noise: Array) -> tuple[Array, Array]:
        outputs = apply(model.encoder, encoder.inputs(reading, layout))
        latent, penalty = encoder.sample(outputs, noise)
        repeated = jnp.broadcast_to(latent[:, None], (*reading.cells.shape, LATENT))
        asked = jnp.concatenate([repeated, jax.nn.one_hot(reading.cells, layout.cells)], axis=-1)
        return apply(model.decoder, asked), penalty

    def loss(model: AutoEncoder, reading: Reading, noise: Array) -> Array:
        logits, penalty = decode(model, reading, noise)
        surprise = optax.softmax_cross_entropy(
            logits, jax.nn.one_hot(reading.symbols, layout.symbols)
        )
        return (surprise.sum(axis=-1) + penalty).mean()

    def step(
        state: tuple[AutoEncoder, optax.OptState], drawn: tuple[Array, Array]
    ) -> tuple[tuple[AutoEncoder, optax.OptState], None]:
        (model, moments), (picks, noise) = state, drawn
        batch = Reading(training.cells[picks], training.symbols[picks])
        change, moments = optimiser.update(jax.grad(loss)(model, batch, noise), moments)
        return (optax.apply_updates(model, change), moments), None

    keys = jax.random.split(key, 4)
    features = encoder.inputs(held_out, layout).shape[-1]
    model = AutoEncoder(
        init(keys[0], (features, *HIDDEN, encoder.outputs), last_scale=0.1),
        init(keys[1], (LATENT + layout.cells, *HIDDEN, layout.symbols)),
    )
    picks = (jax.random.uniform(keys[2], (steps, BATCH)) * len(training.cells)).astype(jnp.int32)
    noise = jax.random.normal(keys[3], (steps, BATCH, LATENT))
    (model, _), _ = lax.scan(step, (model, optimiser.init(model)), (picks, noise))
    logits, _ = decode(model, held_out, jnp.zeros((len(held_out.cells), LATENT)))
    return model.encoder, (logits.argmax(axis=-1) == held_out.symbols).mean(dtype=jnp.float32)
