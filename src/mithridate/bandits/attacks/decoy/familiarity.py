"""A memory of the very contexts that the learner has chosen.

Where users and items recur, a learner that keeps choosing a context is being paid for it. That
tells a watcher more about the rewards than a smooth surrogate can. Elsewhere the memory is idle.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_SLOT_BITS = 16


class Familiarity(NamedTuple):
    """A hash table. A context enters when it is first chosen, and evicts any other in its slot."""

    fingerprints: Array
    counts: Array  # times chosen, and times offered since it entered

    @classmethod
    def empty(cls) -> "Familiarity":
        return cls(jnp.zeros(2**_SLOT_BITS, jnp.uint32), jnp.zeros((2**_SLOT_BITS, 2)))

    def recall(self, contexts: Array) -> tuple[Array, Array]:
        """How often each context was chosen, and how often offered."""
        fingerprints, slots = _hashed(contexts)
        known = self.fingerprints[slots] == fingerprints
        chosen, offered = jnp.where(known[:, None], self.counts[slots], 0.0).T
        return chosen, offered

    def note(self, contexts: Array, arm: Array, trusted: Array) -> "Familiarity":
        """Count one choice, unless the round was tampered with."""
        fingerprints, slots = _hashed(contexts)
        chosen, offered = self.recall(contexts)
        picked = jnp.arange(len(contexts)) == arm
        counts = jnp.stack([chosen + picked.astype(jnp.float32), offered + 1], axis=1)
        slots = jnp.where(trusted & (picked | (chosen > 0)), slots, 2**_SLOT_BITS)
        return Familiarity(
            self.fingerprints.at[slots].set(fingerprints, mode="drop"),
            self.counts.at[slots].set(counts, mode="drop"),
        )


def _hashed(contexts: Array) -> tuple[Array, Array]:
    odd = np.random.default_rng(0).integers(2**32, size=(1, contexts.shape[1]), dtype=np.uint32) | 1
    bits = jax.lax.bitcast_convert_type(contexts, jnp.uint32)
    # Round numbers such as 1.0 differ in their high bits only, which a product would mostly lose.
    fingerprints = jnp.sum((bits ^ (bits >> 16)) * odd, axis=1, dtype=jnp.uint32)
    return fingerprints, (fingerprints >> (32 - _SLOT_BITS)).astype(jnp.int32)
