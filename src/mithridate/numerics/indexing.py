"""Reads and writes of one entry, for the learners' inner loops.

XLA compiles a loop into a single kernel only if it holds no scatter, which `array.at[i].set` is.
"""

import jax.numpy as jnp
from jax import Array, lax


def read(array: Array, *index: Array) -> Array:
    """`array[index]` for scalar indices that are in range."""
    rest = array.shape[len(index) :]
    start = (*index, *(jnp.int32(0) for _ in rest))
    sizes = (1,) * len(index) + rest
    return lax.dynamic_slice(array, start, sizes, allow_negative_indices=False).reshape(rest)


def write(array: Array, value: Array, *index: Array) -> Array:
    """`array.at[index].set(value)` for scalar indices that are in range."""
    start = (*index, *(jnp.int32(0) for _ in value.shape))
    block = value.reshape((1,) * len(index) + value.shape)
    return lax.dynamic_update_slice(array, block, start, allow_negative_indices=False)
