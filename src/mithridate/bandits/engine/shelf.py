"""Work that the jobs of one process share, though each brings its own copy of the environment."""

from collections.abc import Callable
from typing import TypeVar, cast

import jax

from mithridate.bandits.environments import Environment

T = TypeVar("T")

_MOST_ENTRIES, _MOST_BYTES = 256, 300_000_000
_SHELF: dict[object, tuple[object, int]] = {}  # with its size, and the latest used last


def kept(environment: Environment, name: object, work: Callable[[], T]) -> T:
    key = environment.checksum, name
    if (entry := _SHELF.pop(key, None)) is None:
        result = work()
        entry = result, sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(result))
        _make_room(entry[1])
    _SHELF[key] = entry
    return cast("T", entry[0])


def _make_room(size: int) -> None:
    held = sum(size for _, size in _SHELF.values())
    while _SHELF and (len(_SHELF) >= _MOST_ENTRIES or held + size > _MOST_BYTES):
        held -= _SHELF.pop(next(iter(_SHELF)))[1]
