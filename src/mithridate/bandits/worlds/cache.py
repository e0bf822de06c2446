"""Work that the jobs of one process share: traffic, histories and fits."""

from collections.abc import Callable
from threading import RLock
from typing import TypeVar, cast

import pandas as pd
from cachetools import LRUCache

from mithridate.bandits.model.problem import Problem

T = TypeVar("T")

_MAX_BYTES = 300_000_000
_MAX_DEPTH = 6


def _bytes_of(value: object, depth: int = 0) -> int:
    """Estimate the memory that the arrays within a value take."""
    if isinstance(value, pd.DataFrame):
        return int(value.memory_usage().sum())
    if isinstance(value, bytes):
        return len(value)
    if isinstance(size := getattr(value, "nbytes", None), int):
        return 0 if 0 in getattr(value, "strides", ()) else size
    if depth == _MAX_DEPTH or isinstance(value, Problem):
        return 0
    members = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return sum(_bytes_of(member, depth + 1) for member in members)


def _weight(value: object) -> int:
    """A huge block counts for less, since a run would otherwise draw it anew in every round."""
    return min(_bytes_of(value) + 1_000, _MAX_BYTES // 4)


_CACHE: LRUCache[object, object] = LRUCache(_MAX_BYTES, _weight)
_LOCK = RLock()  # a cluster's worker may have several threads


def cached(key: object, work: Callable[[], T]) -> T:
    """Return the result of some work, done once for each key. Nobody may change that result."""
    with _LOCK:
        if key in _CACHE:
            return cast("T", _CACHE[key])
    result = work()
    with _LOCK:
        _CACHE[key] = result
    return result
