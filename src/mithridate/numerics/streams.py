"""Named random streams: what one consumer draws never shifts what another gets."""

import zlib

import jax
from jax import Array


def stream(seed: int | Array, name: str) -> Array:
    """The key of one named stream. Fold the round or step into it for that step's draws."""
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32(name.encode()))
