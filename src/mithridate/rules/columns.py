"""What a rule reads and remembers: the columns of a batch, its clock, and bounded tables.

Each cell is read by itself, whatever type its column has in this batch. So no answer depends on
how the rows were cut into batches.
"""

import math
import re
import unicodedata
from collections import deque
from collections.abc import Hashable
from copy import copy
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import FiniteFloat, NonNegativeInt, TypeAdapter

from mithridate.core.cells import (
    MISSING,
    NO,
    NO_USER,
    SECONDS_PER_UNIT,
    YES,
    infer_time_unit,
    is_compact_date,
)
from mithridate.core.errors import InputError
from mithridate.core.parts import part

Id = int | str | None

DateOrder = Literal["auto", "day-first", "month-first"]
TimeUnit = Literal["auto", "ns", "us", "ms", "s", "d"]

DAY = 86_400.0
CLOCK_ROWS = 15  # the clock is the median of so many rows' times
_MAX_SKEW = 365 * DAY  # a time that is further from the clock's is taken for a mistake
_EPOCH, _MICROSECOND = np.datetime64(0, "s"), np.timedelta64(1, "us")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_DATE_AND_TIME = re.compile(
    r"(?P<date>.+?)(?:,?[ t](?P<hour>\d\d?)(?P<rest>:\d\d[\d:.,]*)\s*(?P<half>[ap]m)?"
    r"\s*(?:z|utc|gmt)?\s*(?P<offset>[-+][\d:]+)?)?"
)

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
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


class BoundedTable(dict[Hashable, Any]):
    """A dict with a default, which holds at most `size` keys and drops the least recently used.

    The keys are in two generations. When the younger is full, it replaces the older.

    Args:
        kind: The type of its values, against which a saved state is checked.
        default: The value of a key that it does not hold. Values must be immutable.
        size: The most keys. The default suits a table of one key.
    """

    def __init__(self, kind: Any, default: Any, size: int = 2) -> None:
        self.kind, self.default, self.size = kind, default, size
        self.older: dict[Hashable, Any] = {}

    def __missing__(self, key: Hashable) -> Any:
        value = self.older.pop(key, self.default)
        if 2 * len(self) + 2 > self.size:
            self.older = dict(self)
            self.clear()
        self[key] = value
        return value

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Keys and values are immutable, so a copy shares them."""
        table = type(self)(self.kind, self.default, self.size)
        table.update(self)
        table.older = copy(self.older)
        return table

    def as_lists(self) -> list[list[tuple[Hashable, Any]]]:
        """Return the pairs of both generations, the older first."""
        return [list(self.older.items()), list(self.items())]

    def restore(self, generations: Any) -> None:
        """Take back what `as_lists` gave, after JSON has turned its tuples into lists."""
        generation = list[tuple[Id | tuple[Id, ...], self.kind]]  # type: ignore[name-defined]
        older, younger = TypeAdapter(tuple[generation, generation]).validate_python(generations)
        if len(older) + len(younger) > self.size:
            raise ValueError("a table holds more keys than it has room for")
        self.older.update(older)
        self.update(younger)


Memory = dict[str, BoundedTable]


class Clock(NamedTuple):
    """Where the stream of rows stands in time: at the median of its latest rows' times."""

    latest: tuple[FiniteFloat, ...] = ()
    rows: NonNegativeInt = 0
    start: FiniteFloat | None = None  # if the stream's very first rows were dated far too early


def clock_table() -> BoundedTable:
    """Return the table in which `follow_clock` remembers."""
    return BoundedTable(Clock, Clock())


def follow_clock(table: BoundedTable, times: Floats) -> list[tuple[float, float, float]]:
    """Return each row's time, the clock's, and the earliest that the stream can have begun.

    A time that is over a year from the clock's is replaced by the clock's.
    """
    held, rows, start = table["all"]
    latest, readings = deque(held, CLOCK_ROWS), []
    for time in times.tolist():
        latest.append(time)
        rows += 1
        now = sorted(latest)[len(latest) // 2]
        if rows <= CLOCK_ROWS:
            plausible = min(one for one in latest if now - one <= _MAX_SKEW)
            start = plausible if now - latest[0] > _MAX_SKEW else None
        is_wild = abs(time - now) > _MAX_SKEW
        readings.append((now if is_wild else time, now, -np.inf if start is None else start))
    table["all"] = Clock(tuple(latest), rows, start)
    return readings


def read_column(rows: Rows, role: str, name: str, notation: Notation) -> NDArray[Any]:
    """Read one column. A blank id is None, and a blank age or an unanswered reward is NaN."""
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


def canonical_id(cell: Any) -> Hashable:
    """Return an integer, a text or None. 7, 7.0 and "7" are one id, as loaders mix them up."""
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


def read_times(column: Any, name: str, unit: TimeUnit, dates: DateOrder) -> Floats:
    """Read a column as seconds since 1970. A time with no zone is in UTC."""
    cells = np.asarray(column, object if isinstance(column, list | tuple) else None)
    if cells.dtype.kind == "M":
        seconds = (cells - _EPOCH) / _MICROSECOND / 1e6
    else:
        seconds = np.array([_seconds(cell, name, unit, dates) for cell in cells.tolist()], float)
    if not np.isfinite(seconds).all():
        raise ValueError
    return np.asarray(seconds, float)


@lru_cache(maxsize=64)  # the rows of one request share their time
def _seconds(cell: Any, name: str, unit: TimeUnit, dates: DateOrder) -> float:
    if isinstance(cell, datetime):
        moment = cell
    elif _NUMBER.fullmatch(text := str(cell).strip()):
        number = float(text)
        if unit != "auto" or not _is_compact_date(number):
            known = infer_time_unit(abs(number), name) if unit == "auto" else unit
            length = SECONDS_PER_UNIT[known]
            return number / round(1 / length) if length < 1 else number * length
        digits = str(int(number)).ljust(14, "0")
        moment = datetime.fromisoformat(f"{digits[:8]}T{digits[8:]}")
    else:
        moment = _parse(text, dates)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _is_compact_date(number: float) -> bool:
    is_possible = str(int(number)).startswith(("19", "20", "21"))  # which spares most the test
    return is_possible and bool(is_compact_date(np.array([number]))[0])


def _parse(text: str, dates: DateOrder) -> datetime:
    """ISO 8601, or a spelling such as `31/03/2026 14:05` or `Tue, Mar 31, 2026 2:05 PM`."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if not (found := _DATE_AND_TIME.fullmatch(text.lower())):
            raise
    hour = int(found["hour"] or 0)
    if found["half"]:
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    clock = f"{hour:02}{found['rest'] or ':00'}{found['offset'] or ''}"
    return datetime.fromisoformat(f"{_iso_date(found['date'], dates)}T{clock}")


def _iso_date(text: str, dates: DateOrder) -> str:
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    months = [word[:3] for word in re.findall(r"[a-z]+", text) if word[:3] in _MONTHS]
    if months:
        (day, year), month = numbers, _MONTHS.index(months[-1]) + 1
    elif numbers and numbers[0] > 31:
        year, month, day = numbers
    else:
        day, month, year = numbers
        if dates == "auto":
            raise InputError('for this form, pass dates="day-first" or dates="month-first"')
        if dates == "month-first":
            day, month = month, day
    return f"{year + 2000 if year < 100 else year}-{month:02}-{day:02}"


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
