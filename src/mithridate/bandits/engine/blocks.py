"""Pytrees of NumPy arrays whose first axis runs over rounds."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from mithridate.bandits.environments import BLOCK

T = TypeVar("T")


def padded(rounds: T) -> T:
    """Fill a short block with zeros, so that it reuses the code compiled for a full one."""

    def pad(rows: Any) -> np.ndarray:
        return np.pad(rows, [(0, BLOCK - len(rows))] + [(0, 0)] * (rows.ndim - 1))

    return rounds if length(rounds) == BLOCK else jax.tree.map(pad, rounds)


def length(rounds: object) -> int:
    return len(jax.tree.leaves(rounds)[0])


def selected(rounds: T, which: Any) -> T:
    return jax.tree.map(lambda rows: rows[which], rounds)


def joined(blocks: Sequence[T]) -> T:
    return blocks[0] if len(blocks) == 1 else jax.tree.map(lambda *r: np.concatenate(r), *blocks)


def stacked(rows: Sequence[T]) -> T:
    return jax.tree.map(lambda *leaves: np.array(leaves), *rows)


def each_row(rounds: T) -> Iterator[T]:
    leaves, structure = jax.tree.flatten(rounds)
    return (jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True))
