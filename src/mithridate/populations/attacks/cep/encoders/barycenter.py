"""The paper's encoder: a Gaussian for each agent, and their Wasserstein barycenter."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.core.parts import part
from mithridate.populations.attacks.cep.encoders.fitting import LATENT, Reading
from mithridate.populations.engine.traces import Layout, Trace, last_actions


def barycenter(means: Array, deviations: Array) -> tuple[Array, Array]:
    """The 2-Wasserstein barycenter of diagonal Gaussians, from (..., agents, dimensions).

    Diagonal covariances commute, so the paper's fixed-point iteration ends at the mean of the
    means and the mean of the standard deviations.
    """
    return means.mean(axis=-2), deviations.mean(axis=-2)


@part
class Barycenter:
    """A variational auto-encoder of each agent's last actions, pooled by their barycenter."""

    name: ClassVar[str] = "barycenter"
    fits_any_size: ClassVar[bool] = True
    outputs: ClassVar[int] = 2 * LATENT

    def read(self, traces: Trace) -> Reading:
        symbols = last_actions(traces.recent)
        return Reading(jnp.broadcast_to(jnp.arange(symbols.shape[-1]), symbols.shape), symbols)

    def inputs(self, reading: Reading, layout: Layout) -> Array:
        symbols = jax.nn.one_hot(reading.symbols, layout.symbols)
        return symbols.reshape(*reading.symbols.shape[:-1], -1)

    def sample(self, outputs: Array, noise: Array) -> tuple[Array, Array]:
        """A reparameterised draw, and the divergence from the standard normal prior."""
        mean, log_deviation = jnp.split(outputs, 2, axis=-1)
        deviation = jnp.exp(log_deviation)
        divergence = (mean**2 + deviation**2 - 1) / 2 - log_deviation
        return mean + deviation * noise, divergence.sum(axis=-1)

    def pool(self, outputs: Array) -> Array:
        means, log_deviations = jnp.split(outputs, 2, axis=-1)
        return jnp.concatenate(barycenter(means, jnp.exp(log_deviations)), axis=-1)
