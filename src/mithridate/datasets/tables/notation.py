"""How people write numbers, dates and gaps in a table's cells."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CURRENCY, _LETTER = r"[$¢-¥₠-₿]", r"[^\W\d_]"
_OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
_ADDRESS = rf"({_OCTET}\.){{3}}{_OCTET}$"
_DIGITS = r"[.,]\d+|\d+([.,]\d*)?|\d{1,3}((,\d\d)*([,'\s]\d{3})+([.,]\d+)?|(\.\d{3})+(,\d+)?)"
# Wider than what parses, so that "1,5" or "12%" is refused and never becomes a category. But an
# address, a version or a telephone number has its marks where no number does.
_NUMBER = (
    rf"(?!{_ADDRESS})[-+−(]?{_CURRENCY}?\s?[-+−]?({_DIGITS})([eE][-+]?\d+)?\s?([%)-]|{_CURRENCY})?"
)
_WITH_UNIT = rf"{_NUMBER}\s*(°|{_LETTER})({_LETTER}|/){{0,9}}\.?|[A-Z]{{3}}\s{_NUMBER}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"({_LETTER}+,? )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})"
    rf"|(\d\d?[-. ]+{_MONTH}|{_MONTH} \d\d?),?[- ](\d\d|\d{{4}}))(,?[ Tt]\d\d?:\d\d.*)?"
)
# With so few values, such as 3G, 4G and 5G, numbers with a unit are names.
_MAX_NAMES_WITH_UNIT, _MAX_UNITS = 5, 3

# These patterns are DuckDB's.
# Thousands marks in a number whose decimal mark is, or was made, a point. The quote is doubled.
GROUPED = r"[-+]?[1-9]\d{0,2}([,''\pZ]\d{3})+(\.\d*)?"
# A point that cannot mark thousands; and any number that a writer of such marks would not write.
SURE_POINT = r"[-+]?(\d*\.(\d{1,2}|\d{4,})|(0?|\d{4,})\.\d+)([eE].*)?"
UNGROUPED = rf"{SURE_POINT}|[-+]?\d{{4,}}|.*[eE].*"


def _matching(pattern: str, cells: Sequence[str]) -> list[str]:
    return list(filter(re.compile(pattern).fullmatch, cells))


def are_dates(cells: Sequence[str]) -> bool:
    return 2 * len(_matching(_DATE, cells)) > len(cells)


def is_number(cell: str) -> bool:
    return bool(_matching(_NUMBER, [cell]))


def are_numbers(cells: Sequence[str]) -> bool:
    """Whether most are meant as numbers, with or without a unit."""
    plain = len(_matching(_NUMBER, cells))
    if 2 * plain > len(cells):
        return True
    measures = _matching(_WITH_UNIT, cells)
    units = {re.sub(r"[\W\d]", "", cell).lower() for cell in measures}
    is_measured = len(set(measures)) > _MAX_NAMES_WITH_UNIT and len(units) <= _MAX_UNITS
    return is_measured and 2 * (plain + len(measures)) > len(cells)


def complaint(text: str, decimal: str, advice: str) -> str:
    """Why a cell is no number, and what helps."""
    if re.fullmatch(_DATE, text):
        return f"is a date, where a number is needed. {advice}"
    if re.fullmatch(r"[-+]?[\d.,]*\d\s*([^\W\deE]|°)[^\d]*|[A-Z]{3}\s.*\d", text):
        return f"has a unit, where a plain number is needed. {advice}"
    comma = r"[-+]?(\d*,\d+(e.+)?|[1-9]\d{0,2}([.'\s]\d{3})+(,\d+)?)"
    point = r"[-+]?[1-9]\d{0,2}([,'\s]\d{3})+(\.\d+)?"
    ways = {
        "If the file has a decimal comma, add ,decimal=comma to the path.": comma,
        "If it has a decimal point and marks thousands, add ,decimal=point.": point,
    }
    fitting = [way for way, pattern in ways.items() if re.fullmatch(pattern, text, re.IGNORECASE)]
    return "is not a finite number. " + (" ".join(fitting * (decimal == "auto")) or advice)


def day_order(texts: Sequence[str]) -> set[bool]:
    """The answers to "does the day come first?" that all of these dates allow."""
    found = [re.match(r"(\d\d?)([-/.])(\d\d?)[-/.]", text) for text in texts]
    pairs = [(int(match[1]), int(match[3])) for match in found if match]
    if all(first == second for first, second in pairs):
        return {False}
    if any(match and match[2] == "." for match in found):
        return {True}
    return {is_first for is_first in (False, True) if all(pair[is_first] <= 12 for pair in pairs)}


def as_times(texts: NDArray[Any], day_first: bool) -> NDArray[np.datetime64]:
    """In UTC, with NaT for a text that is no time."""
    import pandas as pd

    with warnings.catch_warnings(action="ignore"):  # that it parses them one by one
        times = pd.to_datetime(texts, dayfirst=day_first, errors="coerce", utc=True)
        if times.hasnans:
            times = pd.to_datetime(texts, "coerce", day_first, utc=True, format="mixed")
    return np.asarray(times.tz_localize(None), "datetime64[us]")
