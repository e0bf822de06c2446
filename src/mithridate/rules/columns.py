"""The columns of a batch, in the form in which rules read them.

Each cell is read by itself, whatever type its column has in this batch. So no answer depends on
how the rows were cut into batches.
"""

import math
import re
import unicodedata
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mithridate.core.cells import MISSING, NO, NO_USER, YES
from mithridate.core.errors import InputError
from mithridate.core.parts import part
from mithridate.rules.times import DateOrder, TimeUnit, read_times

Floats = NDArray[np.float64]
Batch = dict[str, NDArray[Any]]  # by role

_BLANKS = {"", "nat", *MISSING}
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,39})(\.0)?")
_MEANINGS = {
    "reward": "a finite number, or yes or no",
    "cost": "a finite number, or yes or no",
    "age": "a number of days",
    "chosen": "yes or no",
    "time": "a date and time, or a time since 1970",
}
_MAX_REWARD = float(np.finfo(np.float32).max)


class Rows(Protocol):
    """A DataFrame, or any mapping from a column's name to its values."""

    def __getitem__(self, name: str, /) -> ArrayLike: ...


@part
class Notation:
    """What the cells cannot say of themselves. The first three are options of a log too."""

    blank: Literal["refuse", "zero", "unanswered"] = "refuse"
    dates: DateOrder = "auto"
    decimal: Literal["auto", "point", "comma"] = "auto"
    time_unit: TimeUnit = "auto"


def read(rows: Rows, role: str, name: str, notation: Notation) -> NDArray[Any]:
    """One column. A blank id is None, and a blank age or an unanswered reward is NaN."""
    column = _column(rows, name)
    try:
        if role == "time":
            return read_times(column, name, notation.time_unit, notation.dates)
        if role in ("reward", "cost"):
            rewards = _rewards(_numbers(column, notation.decimal), notation.blank)
            return 0.0 - rewards if role == "cost" else rewards
        if role == "user":
            return _users(column)
        return _numbers(column, notation.decimal) if role in _MEANINGS else _ids(column)
    except (TypeError, ValueError, OverflowError) as error:
        advice = f"; {error}" if isinstance(error, InputError) else ""
        meaning = _MEANINGS.get(role, "an id")
        raise InputError(f"the column {name!r} must hold {meaning} in every row{advice}") from None


def _column(rows: Rows, name: str) -> Any:
    try:
        return rows[name]
    except KeyError:
        # An audit trims the names in a file's header, and pandas does not.
        for key in getattr(rows, "keys", tuple)():
            if str(key).strip() == name:
                return rows[key]
    raise InputError(f"the rows have no column {name!r}, which a rule reads")


def _cells(column: Any) -> list[Any]:
    """Python's own values. `np.asarray` would turn integers beside a null into floats."""
    for method in ("to_pylist", "to_list", "tolist"):  # Arrow; pandas and Polars; NumPy
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def _ids(column: Any) -> NDArray[Any]:
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iu" and not np.ma.isMaskedArray(column):
        return np.asarray(column)
    cells = list(np.asarray(column)) if dtype == np.float32 else _cells(column)
    return np.fromiter(map(canonical_id, cells), object, len(cells))


def _users(column: Any) -> NDArray[Any]:
    ids = _ids(column)
    if ids.dtype == object:
        ids[[isinstance(one, str) and one.lower() in NO_USER for one in ids]] = None
    return ids


def canonical_id(cell: Any) -> Hashable:
    """An integer, a text or None. 7, 7.0 and "7" are one id, since loaders mix them up."""
    if isinstance(cell, str):
        return _id_of_text(cell)
    if isinstance(cell, int) or cell is None:
        return cell
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        if abs(np.spacing(cell)) > 1:
            raise InputError(
                "its ids are floats too large to be exact, so load it as integers or as text"
            )
        return int(cell)
    return _id_of_text(str(cell))


@lru_cache(maxsize=2**16)
def _id_of_text(text: str) -> Hashable:
    text = unicodedata.normalize("NFC", text.strip())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return int(whole[1])
    return None if text.lower() in _BLANKS else text


def _numbers(column: Any, decimal: str) -> Floats:
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and not np.ma.isMaskedArray(column):
        numbers = np.asarray(column, float)
    else:
        numbers = np.array([_number(cell, decimal) for cell in _cells(column)], float)
    if np.isinf(numbers).any():
        raise ValueError
    return numbers


def _number(cell: Any, decimal: str) -> float:
    if isinstance(cell, int | float):
        return cell
    text = str(cell).strip().lower()
    if cell is None or text in _BLANKS:
        return math.nan
    if text in YES or text in NO:
        return float(text in YES)
    if isinstance(cell, str) and decimal != "auto":
        if decimal == "comma":
            text = text.translate(str.maketrans(",.", ".,"))
        text = re.sub(r"[,'\s](?=\d{3})", "", text)
    return float(text)


def _rewards(numbers: Floats, blank: str) -> Floats:
    if blank == "zero":
        numbers = np.nan_to_num(numbers)
    elif blank == "refuse" and np.isnan(numbers).any():
        raise InputError('if it may be blank, pass blank="zero" or blank="unanswered"')
    # An audit holds rewards in single precision, and a rule must see the same numbers.
    return numbers.clip(-_MAX_REWARD, _MAX_REWARD).astype(np.float32).astype(float)
