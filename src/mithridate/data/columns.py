"""Names of columns and spellings of cells: which column has a role, and what a text means."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, SupportsInt

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError

# Within a role, an earlier group wins over a later one: "rating" beats "score".
USUAL_NAMES: dict[str, tuple[str, ...]] = {
    "user": (
        "user userid uid",
        "customer customerid reviewer reviewerid member memberid",
        "account accountid visitor visitorid",
    ),
    "item": (
        "item itemid iid movie movieid businessid productid",
        "business product asin book bookid isbn",
    ),
    "rating": ("rating ratings stars", "score overall bookrating"),
    "label": ("label class target y outcome",),
    "title": ("title headline",),
    "text": ("text body content article articletext fulltext",),
    "action": (
        "action arm chosenarm chosenaction actionid armid decision",
        "item itemid movieid productid articleid adid offerid sku",
        "variant variantid treatment creative creativeid",
    ),
    "reward": (
        "reward",
        "click clicked isclick clicks conversion converted",
        "rewards conversions thumb thumbs thumbup thumbsup",
    ),
    "cost": ("cost",),
    "propensity": ("propensity propensityscore pscore actionprob", "probability prob"),
    "request": (
        "request requestid reqid decisionid slateid",
        "queryid searchid listid auctionid",
        "impressionid",
        "eventid",
    ),
    "chosen": ("chosen ischosen selected isselected shown", "isshown served isserved displayed"),
    "position": ("position slot", "pos"),
    "time": (
        "timestamp datetime ts eventtime eventtimestamp eventts requesttime",
        "createdat loggedat servedat shownat",
        "date eventdate dt",
        "time",
    ),
    "age": ("accountagedays accountageindays accountage tenuredays dayssincesignup",),
    "count": ("impressions nimpressions numimpressions impressioncount showings", "count n views"),
}


@lru_cache(maxsize=20_000)
def plain(name: str) -> str:
    """Reduce a column name to what a person would call the same: `User ID` is `user_id`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def normalise_text(text: str) -> str:
    """Reduce a text, so that case, spacing, Unicode form and a full stop make no difference."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def counted(count: SupportsInt, noun: str) -> str:
    """Write a count with its noun: `1 row`, `2,000 rows`."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"


def quote_names(names: Sequence[str], most: int = 12) -> str:
    """Quote some names for a one-line message."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shorten_notes(notes: Sequence[str], most: int = 20) -> list[str]:
    """Cut a long list of notes, since a wide table may have one on each of its columns."""
    if len(notes) <= most + 1:
        return list(notes)
    return [*notes[: most - 5], f"({len(notes) - most:,} more such notes.)", *notes[-5:]]


def column_hint(wanted: str, names: Sequence[str]) -> str:
    """Offer the nearest of the names that a file holds, in whatever case, or else list some."""
    by_lower = {name.lower(): name for name in names}
    if close := get_close_matches(wanted.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    return f"it has {quote_names(names)}."


def usual_columns(columns: Sequence[str], role: str) -> list[int]:
    """Return the positions of the columns whose names suit the role best."""
    for group in USUAL_NAMES[role]:
        if found := [at for at, name in enumerate(columns) if plain(name) in group.split()]:
            return found
    return []


def named_column(columns: Sequence[str], wanted: str, file: str) -> int:
    """Return the position of the column that the user named, in any case."""
    found = [at for at, name in enumerate(columns) if name == wanted] or [
        at for at, name in enumerate(columns) if plain(wanted) and plain(name) == plain(wanted)
    ]
    if not found:
        raise InputError(f"{file} has no column {wanted!r}; {column_hint(wanted, columns)}")
    if len(found) > 1:
        raise InputError(f"{file} has {len(found)} columns named {wanted!r}: rename all but one.")
    return found[0]


def find_column(columns: Sequence[str], role: str, wanted: str | None, file: str) -> int:
    """Return the position of the column for a role, and never guess between two."""
    if wanted is not None:
        return named_column(columns, wanted, file)
    found = usual_columns(columns, role)
    if not found:
        raise InputError(
            f"{file} has no {role} column among {quote_names(columns)}. "
            f"Name it by adding ,{role}=COLUMN to the path."
        )
    if len(found) > 1:
        raise InputError(which_of(file, role, [columns[at] for at in found]))
    return found[0]


def which_of(file: str, role: str, names: Sequence[str]) -> str:
    """Word the question which of several columns has a role."""
    return (
        f"{file} has several columns that could be the {role}: {quote_names(names)}. "
        f"Add ,{role}=COLUMN to the path."
    )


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
    """Tell whether most of some cells are written as dates."""
    return 2 * len(_matching(_DATE, cells)) > len(cells)


def is_number(cell: str) -> bool:
    """Tell whether a cell is meant as a number, in any notation."""
    return bool(_matching(_NUMBER, [cell]))


def are_numbers(cells: Sequence[str]) -> bool:
    """Tell whether most of some cells are meant as numbers, with or without a unit."""
    plain = len(_matching(_NUMBER, cells))
    if 2 * plain > len(cells):
        return True
    measures = _matching(_WITH_UNIT, cells)
    units = {re.sub(r"[\W\d]", "", cell).lower() for cell in measures}
    is_measured = len(set(measures)) > _MAX_NAMES_WITH_UNIT and len(units) <= _MAX_UNITS
    return is_measured and 2 * (plain + len(measures)) > len(cells)


def explain_bad_number(text: str, decimal: str, advice: str) -> str:
    """Say why a cell is no number, and what helps."""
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
    """Return the answers to "does the day come first?" that all of these dates allow."""
    found = [re.match(r"(\d\d?)([-/.])(\d\d?)[-/.]", text) for text in texts]
    pairs = [(int(match[1]), int(match[3])) for match in found if match]
    if all(first == second for first, second in pairs):
        return {False}
    if any(match and match[2] == "." for match in found):
        return {True}
    return {is_first for is_first in (False, True) if all(pair[is_first] <= 12 for pair in pairs)}


def as_times(texts: NDArray[Any], day_first: bool) -> NDArray[np.datetime64]:
    """Parse texts as times in UTC, with NaT for a text that is no time."""
    import pandas as pd

    with warnings.catch_warnings(action="ignore"):  # that it parses them one by one
        times = pd.to_datetime(texts, dayfirst=day_first, errors="coerce", utc=True)
        if times.hasnans:
            times = pd.to_datetime(texts, "coerce", day_first, utc=True, format="mixed")
    return np.asarray(times.tz_localize(None), "datetime64[us]")
