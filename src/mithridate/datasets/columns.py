"""Find the column that plays a role, by the user's word or by its usual names."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import SupportsInt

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


def spelling(text: str) -> str:
    """The same for texts that differ only in case, spacing, Unicode form or a full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def counted(count: SupportsInt, noun: str) -> str:
    """Write a count with its noun: `1 row`, `2,000 rows`."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str], most: int = 12) -> str:
    """Quote some names for a one-line message."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def brief(notes: Sequence[str], most: int = 20) -> list[str]:
    """A wide table may have a note on each of its columns."""
    if len(notes) <= most + 1:
        return list(notes)
    return [*notes[: most - 5], f"({len(notes) - most:,} more such notes.)", *notes[-5:]]


def hint(wanted: str, names: Sequence[str]) -> str:
    """Offer the nearest of the names that a file holds, in whatever case, or else list some."""
    by_lower = {name.lower(): name for name in names}
    if close := get_close_matches(wanted.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    return f"it has {listing(names)}."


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
        raise InputError(f"{file} has no column {wanted!r}; {hint(wanted, columns)}")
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
            f"{file} has no {role} column among {listing(columns)}. "
            f"Name it by adding ,{role}=COLUMN to the path."
        )
    if len(found) > 1:
        raise InputError(which_of(file, role, [columns[at] for at in found]))
    return found[0]


def which_of(file: str, role: str, names: Sequence[str]) -> str:
    return (
        f"{file} has several columns that could be the {role}: {listing(names)}. "
        f"Add ,{role}=COLUMN to the path."
    )
