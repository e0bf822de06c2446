"""Reading a column of times as seconds, and a clock that wild times do not move."""

import re
from collections import deque
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat, NonNegativeInt

from mithridate.core.cells import SECONDS_PER_UNIT, infer_time_unit, is_compact_date
from mithridate.core.errors import InputError
from mithridate.rules.memory import Table

DateOrder = Literal["auto", "day-first", "month-first"]
TimeUnit = Literal["auto", "ns", "us", "ms", "s", "d"]

DAY = 86_400.0
CLOCK_ROWS = 15
_MAX_SKEW = 365 * DAY
_EPOCH, _MICROSECOND = np.datetime64(0, "s"), np.timedelta64(1, "us")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_DATE_AND_TIME = re.compile(
    r"(?P<date>.+?)(?:,?[ t](?P<hour>\d\d?)(?P<rest>:\d\d[\d:.,]*)\s*(?P<half>[ap]m)?"
    r"\s*(?:z|utc|gmt)?\s*(?P<offset>[-+][\d:]+)?)?"
)


def read_times(column: Any, name: str, unit: TimeUnit, dates: DateOrder) -> NDArray[np.float64]:
    """Seconds since 1970. A time with no zone is in UTC."""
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
            length = SECONDS_PER_UNIT[
                infer_time_unit(abs(number), name) if unit == "auto" else unit
            ]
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


class Clock(NamedTuple):
    """Where the stream of rows stands in time: at the median of its latest rows' times."""

    latest: tuple[FiniteFloat, ...] = ()
    rows: NonNegativeInt = 0
    start: FiniteFloat | None = None  # if the stream's very first rows were dated far too early


def clock_table() -> Table:
    return Table(Clock, Clock())


def follow_clock(table: Table, times: NDArray[np.float64]) -> list[tuple[float, float, float]]:
    """For each row: its time, the clock's, and the earliest that the stream can have begun.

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
