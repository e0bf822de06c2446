"""Draws from the gamma distribution. JAX's own take seconds to compile."""

import jax
import jax.numpy as jnp
from jax import Array

# Each succeeds at least 95% of the time, and if none does the draw is near the mode.
_ATTEMPTS = 4


def log_gamma(key: Array, shapes: Array) -> Array:
    """The logarithm of a draw for each shape, by the method of Marsaglia and Tsang (2000)."""
    uniform = jax.random.uniform(key, (2 * _ATTEMPTS + 1, *shapes.shape), minval=1e-7)
    normal, luck = jax.scipy.special.ndtri(uniform[:_ATTEMPTS]), jnp.log(uniform[_ATTEMPTS:])
    mode = shapes[None] + 2 / 3  # of the shape plus one, which the last term corrects for
    cubes = jnp.maximum(1 + normal / jnp.sqrt(9 * mode), 1e-6) ** 3
    accepted = luck[1:] < normal**2 / 2 + mode * (1 - cubes + jnp.log(cubes))
    first = jnp.take_along_axis(jnp.where(accepted, cubes, 1.0), accepted.argmax(0)[None], 0)
    return jnp.log(mode * first)[0] + luck[0] / shapes
