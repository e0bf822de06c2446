"""Exact quantiles of a sliding window, without a sort in every round."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from mithridate.numerics.ring import Ring


class SlidingQuantiles(NamedTuple):
    arrivals: Ring
    ascending: Array  # empty slots hold infinity, and so come last

    @classmethod
    def empty(cls, capacity: int) -> "SlidingQuantiles":
        return cls(Ring.empty(capacity, jnp.zeros(())), jnp.full(capacity, jnp.inf, jnp.float32))

    def push(self, value: Array) -> "SlidingQuantiles":
        ring, order = self
        place = jnp.arange(ring.capacity)
        full = ring.pushed >= ring.capacity
        oldest = jnp.where(full, ring.take(ring.pushed % ring.capacity), jnp.inf)
        order = jnp.where(order < oldest, order, jnp.append(order[1:], jnp.inf))
        gap = jnp.sum(order < value)
        order = jnp.where(place < gap, order, jnp.where(place == gap, value, jnp.roll(order, 1)))
        return SlidingQuantiles(ring.push(value), order)

    def top(self, share: Array) -> Array:
        """The value that a fresh draw exceeds with about this probability."""
        size = self.arrivals.size
        above = jnp.maximum(jnp.round(share * (size + 1.0)), 1).astype(jnp.int32)
        return jnp.where(above > size, -jnp.inf, self.ascending[size - above])
