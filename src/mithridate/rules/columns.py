"""The columns of a batch, in the form in which rules read them."""

from collections.abc import Callable, Hashable
from datetime import UTC, datetime
from numbers import Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mithridate.core.errors import InputError

Floats = NDArray[np.float64]
Batch = dict[str, NDArray[Any]]  # by role

_EPOCH = np.datetime64(0, "s")
_SECOND = np.timedelta64(1, "s")
# Since 1970, a count of seconds stays under 1e11 until the year 5138.
_UNIT_STARTS, _UNITS = np.array([1e11, 1e14, 1e17]), np.array([1, 1e3, 1e6, 1e9])


class Rows(Protocol):
    """A DataFrame, or any mapping from a column's name to its values."""

    def __getitem__(self, name: str, /) -> ArrayLike: ...


def read(rows: Rows, role: str, name: str) -> NDArray[Any]:
    try:
        values = np.asarray(rows[name])
    except KeyError:
        raise InputError(f"the rows have no column {name!r}, which a rule reads") from None
    convert, meaning = _KINDS.get(role, (_ids, "an id"))
    try:
        return convert(values)
    except (TypeError, ValueError):
        raise InputError(f"the column {name!r} must hold {meaning} in every row") from None


def _ids(values: NDArray[Any]) -> NDArray[Any]:
    """Texts and numbers, which can be saved. Every gap is the same id, None."""
    if values.dtype.kind in "iubU":
        return values
    ids = values.tolist()
    if {*map(type, ids)} <= {str, int}:
        return values
    return np.array([_plain(value) for value in ids], object)


def _plain(value: Any) -> Hashable:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int):
        return value
    if str(value) in ("None", "nan", "<NA>", "NaT"):
        return None
    return value if isinstance(value, float) else str(value)


def _numbers(values: NDArray[Any]) -> Floats:
    numbers = values.astype(float, copy=False)
    if not np.isfinite(numbers).all():
        raise ValueError
    return numbers


def _seconds(values: NDArray[Any]) -> Floats:
    if values.dtype.kind == "M":
        return _numbers((values - _EPOCH) / _SECOND)
    if values.dtype.kind in "OU":
        values = np.array([_since_1970(value) for value in values.tolist()], float)
    numbers = _numbers(values)
    return numbers / _UNITS[_UNIT_STARTS.searchsorted(numbers)]


def _since_1970(value: object) -> float:
    if isinstance(value, Real):
        return float(value)
    moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


_KINDS: dict[str, tuple[Callable[[NDArray[Any]], NDArray[Any]], str]] = {
    "reward": (_numbers, "a finite number"),
    "age": (_numbers, "a number of days"),
    "time": (_seconds, "a date and time, or a time since 1970"),
}
