"""Cheap random numbers for the learners' inner loops.

A Threefry draw costs more than a whole tabular step. So Threefry makes a 64-bit seed for each
learner and attack step, and an integer hash of that seed and a counter makes the draws.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def new_seed(key: Array) -> Array:
    return jax.random.bits(key, (2,), jnp.uint32)


def uniform(seed: Array, counter: Array) -> Array:
    """A draw from [0, 1) for each entry of `counter`."""
    bits = _mix(_mix(counter.astype(jnp.uint32) + seed[0]) ^ seed[1])
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def _mix(bits: Array) -> Array:
    """A xorshift-multiply permutation of the 32-bit integers."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x21F0AAAD)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x735A2D97)
    return bits ^ (bits >> 15)
