"""Work that the jobs of one process share, though each brings its own copy of the world."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar, cast

import jax
import pandas as pd

from mithridate.bandits.worlds import World

T = TypeVar("T")

_MOST_ENTRIES, _MOST_BYTES = 256, 300_000_000
_SHELF: dict[object, tuple[object, int]] = {}  # with its size, and the latest used last


def kept(world: World, name: object, work: Callable[[], T]) -> T:
    """The result is shared, so nobody may change it."""
    key = world.checksum, name
    if (entry := _SHELF.pop(key, None)) is None:
        result = work()
        entry = result, _size(result)
        _make_room(entry[1])
    _SHELF[key] = entry
    return cast("T", entry[0])


def kept_pieces(world: World, name: object, pieces: Iterable[T]) -> Iterator[T]:
    """Pieces that are made as they are needed, and kept unless they would crowd out the rest."""
    if (world.checksum, name) in _SHELF:
        yield from kept(world, name, list[T])
        return
    made, room = list[T](), _MOST_BYTES // 4
    for piece in pieces:
        made.append(piece)
        if (room := room - _size(piece)) < 0:
            made.clear()
        yield piece
    if room >= 0:
        kept(world, name, lambda: made)


def _size(result: object) -> int:
    return sum(
        leaf.memory_usage().sum() if isinstance(leaf, pd.DataFrame) else getattr(leaf, "nbytes", 0)
        for leaf in jax.tree.leaves(result)
    )


def _make_room(size: int) -> None:
    held = sum(size for _, size in _SHELF.values())
    while _SHELF and (len(_SHELF) >= _MOST_ENTRIES or held + size > _MOST_BYTES):
        held -= _SHELF.pop(next(iter(_SHELF)))[1]
