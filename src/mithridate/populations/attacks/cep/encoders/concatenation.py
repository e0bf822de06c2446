"""The paper's baseline encoder, after TEPA (Xu et al., 2021)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.core.parts import part
from mithridate.populations.attacks.cep.encoders.fitting import LATENT, Reading
from mithridate.populations.engine.traces import NO_MOVE, OPENING_LENGTH, Layout, Trace


@part
class Concatenation:
    """An auto-encoder of how each agent began its last episode; the agents' codes are joined."""

    name: ClassVar[str] = "concatenation"
    fits_any_size: ClassVar[bool] = False
    outputs: ClassVar[int] = LATENT

    def read(self, traces: Trace) -> Reading:
        """A move that was never made reads as no action in no cell."""
        moves = traces.opening[..., :OPENING_LENGTH]
        cells, actions = jnp.divmod(moves, traces.layout.actions)
        return Reading(cells, jnp.where(moves == NO_MOVE, 0, actions + 1))

    def inputs(self, reading: Reading, layout: Layout) -> Array:
        pairs = [
            jax.nn.one_hot(reading.cells, layout.cells),
            jax.nn.one_hot(reading.symbols, layout.symbols),
        ]
        return jnp.concatenate(pairs, axis=-1).reshape(*reading.cells.shape[:-1], -1)

    def sample(self, outputs: Array, noise: Array) -> tuple[Array, Array]:
        # No prior holds these codes near 0, so tanh gives them the scale of the barycenter's.
        return jnp.tanh(outputs), jnp.zeros(outputs.shape[:-1])

    def pool(self, outputs: Array) -> Array:
        return jnp.tanh(outputs).reshape(*outputs.shape[:-2], -1)
