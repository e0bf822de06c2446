"""A ring buffer of fixed size, so that a growing history never recompiles."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Ring(NamedTuple):
    """The latest items of a stream. `items` is a pytree whose leaves share their first axis."""

    items: Any
    pushed: Array

    @classmethod
    def empty(cls, capacity: int, like: Any) -> "Ring":
        items = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), like)
        return cls(items, jnp.zeros((), jnp.int32))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    @property
    def size(self) -> Array:
        return jnp.minimum(self.pushed, self.capacity)

    @property
    def filled(self) -> Array:
        """Which slots hold an item."""
        return jnp.arange(self.capacity) < self.pushed

    def push(self, item: Any) -> "Ring":
        slot = self.pushed % self.capacity
        items = jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, slot, 0),
            self.items,
            item,
        )
        return Ring(items, self.pushed + 1)

    def at(self, number: Array) -> Any:
        """The item that was pushed as this one, counted from 0, if it is still held."""
        return self.take(number % self.capacity)

    def take(self, slots: Array) -> Any:
        return jax.tree.map(lambda rows: jnp.take(rows, slots, 0, mode="clip"), self.items)

    def random_slots(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Filled slots, drawn with replacement."""
        slots = jax.random.bits(key, shape) % jnp.maximum(self.size, 1).astype(jnp.uint32)
        return slots.astype(jnp.int32)

    def latest_slots(self, count: int) -> Array:
        """The newest slots, repeated if fewer than `count` are filled."""
        return (self.pushed - 1 - jnp.arange(count) % jnp.maximum(self.size, 1)) % self.capacity
