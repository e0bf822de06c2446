"""What a social agent sees, packed into a few integers so that the replay stays in cache.

A sight is its own cell, its own index, and one bit for each cell that holds another agent.
"""

import jax.numpy as jnp
from jax import Array

OWN_CELL, COMPANY = 10.0, 5.0
_WORD = 16


def look(cells: int, positions: Array) -> Array:
    """Every agent's sight, of shape (agents, integers)."""
    words = -(-cells // _WORD)
    here = (positions[:, None] == jnp.arange(words * _WORD)[None]).astype(jnp.int32)
    others = (here.sum(axis=0, keepdims=True) > here).astype(jnp.int32)
    bits = others.reshape(-1, words, _WORD) << jnp.arange(_WORD)[None, None]
    index = jnp.arange(len(positions))
    return jnp.concatenate([positions[:, None], index[:, None], bits.sum(axis=-1)], axis=1)


def own_cell(sights: Array) -> Array:
    return sights[:, 0]


def moved_to(sights: Array, cell: Array) -> Array:
    """The same sights from another cell."""
    return sights.at[:, 0].set(cell)


def to_inputs(cells: int, sights: Array, with_index: bool) -> Array:
    """The network's inputs, of shape (features, sights)."""
    columns = sights.T
    own = jnp.arange(cells)[:, None] == columns[:1]
    bits = columns[2:, None] >> jnp.arange(_WORD)[None, :, None] & 1
    company = bits.reshape(-1, len(sights))[:cells] == 1
    parts = [jnp.where(own, OWN_CELL, 0.0), jnp.where(company, COMPANY, 0.0)]
    if with_index:
        parts.append(columns[1:2].astype(jnp.float32))
    return jnp.concatenate(parts)
