"""Pytrees of arrays that share their first axis."""

from typing import TypeVar

import jax
import numpy as np
from jax import Array

T = TypeVar("T")


def padded(rows: T, size: int) -> T:
    """Fill a short block with zeros, so that it reuses the code compiled for a full one."""

    def pad(leaf: np.ndarray) -> np.ndarray:
        if len(leaf) == size:
            return leaf
        whole = np.zeros((size, *leaf.shape[1:]), leaf.dtype)
        whole[: len(leaf)] = leaf
        return whole

    filled: T = jax.tree.map(pad, rows)
    return filled


def selected(rows: T, which: int | slice | Array | np.ndarray) -> T:
    some: T = jax.tree.map(lambda leaf: leaf[which], rows)
    return some


def stored(rows: T, row: T, at: Array) -> T:
    """In compiled code: the rows, with one of them replaced."""
    changed: T = jax.tree.map(
        lambda leaf, value: jax.lax.dynamic_update_index_in_dim(leaf, value, at, 0), rows, row
    )
    return changed
