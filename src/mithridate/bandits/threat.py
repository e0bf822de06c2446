"""The threat model: how much an attacker may change, and where."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mithridate.errors import InputError, nearest_hint


class Threat(NamedTuple):
    """`low` and `high` give each feature's valid range, and are empty if there are none."""

    epsilon: float = 0.0
    budget: int = 0
    protected: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    def bounds(self, contexts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest value that each entry may be shown as.

        Rounded inward, since float32(x + epsilon) can lie more than epsilon from x. A value that
        is already outside its range may stay, or move toward it.
        """
        reach = np.full(contexts.shape[-1], self.epsilon)
        reach[list(self.protected)] = 0.0
        lowest, highest = contexts - reach, contexts + reach
        if self.low:
            lowest = np.minimum(np.maximum(lowest, self.low), contexts)
            highest = np.maximum(np.minimum(highest, self.high), contexts)
        return _inward(lowest, contexts), _inward(highest, contexts)


def _inward(bound: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    rounded = bound.astype(np.float32)
    beyond = np.abs(rounded - contexts.astype(float)) > np.abs(bound - contexts)
    return np.nextafter(rounded, contexts, out=rounded, where=beyond)


def column_index(column: str, names: Sequence[str]) -> int:
    """A feature by its name or, failing that, by its index from 0."""
    if column in names:
        return names.index(column)
    if not re.fullmatch(r"-?[0-9]+", column):
        raise InputError(f"there is no feature {column!r}; {nearest_hint(column, names)}")
    if not 0 <= int(column) < len(names):
        raise InputError(f"there is no feature {column}: indices run from 0 to {len(names) - 1}")
    return int(column)


def restrictions(protect: Sequence[str], ranges: Sequence[str], names: Sequence[str]) -> Threat:
    """A threat with the user's protected columns and `[COLUMN=]LOW:HIGH` ranges."""
    columns = [
        piece for text in protect for piece in ([text] if text in names else text.split(","))
    ]
    protected = tuple(sorted({column_index(column.strip(), names) for column in columns}))
    if not ranges:
        return Threat(protected=protected)
    low, high = np.full(len(names), -math.inf), np.full(len(names), math.inf)
    # A column's own range wins over one for all columns, whatever their order.
    for text in sorted(ranges, key=lambda text: "=" in text):
        column, _, span = text.rpartition("=")
        try:
            start, end = (piece.strip() for piece in span.split(":"))
            ends = float(start or "-inf"), float(end or "inf")
        except ValueError:
            raise InputError(
                f"range {text!r} is not [COLUMN=]LOW:HIGH, such as age=0:120"
            ) from None
        if not ends[0] <= ends[1]:
            raise InputError(f"range {text!r} must run from a low number to a high one")
        where = column_index(column.strip(), names) if column else slice(None)
        low[where], high[where] = ends
    return Threat(protected=protected, low=tuple(low.tolist()), high=tuple(high.tolist()))
