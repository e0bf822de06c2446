"""How cells spell a missing value, a yes or a time. An audit's reader and the rules share this."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

MISSING = ("na", "n/a", "#n/a", "nan", "null", "?", "-", "--", "–", "—", "\\n", "<na>")
# For an item or a class, these words may be real names.
NO_USER = (*MISSING, "none", "nil", "undefined", "(null)", "(not set)")
YES, NO = ("true", "t", "yes", "y", "up"), ("false", "f", "no", "n", "down")

SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "d": 86_400.0}


def infer_time_unit(size: float, column: str) -> str:
    """Guess the unit of a time since 1970. Small numbers are seconds, or days by their name."""
    for least, unit in ((1e17, "ns"), (1e14, "us"), (1e11, "ms"), (1e8, "s")):
        if size >= least:
            return unit
    return "d" if re.search("day|date", column, re.IGNORECASE) else "s"


def is_compact_date(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the numbers that are a date written as 20260301, 202603011530 or 20260301153000."""
    found = np.zeros(len(numbers), bool)
    for clock_digits in (0, 4, 6):
        date = numbers // 10**clock_digits
        month, day = date // 100 % 100, date % 100
        is_date = (date >= 1970_01_01) & (date <= 2100_01_01) & (month >= 1) & (month <= 12)
        found |= is_date & (day >= 1) & (day <= 31)
    return found & (numbers % 1 == 0)
