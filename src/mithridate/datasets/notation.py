"""How people write numbers, dates and gaps in a table's cells. The patterns are DuckDB's."""

import re

MISSING = ("na", "n/a", "#n/a", "nan", "null", "?", "-", "--", "–", "—")

# Wider than what parses, so that "1,5" or "12%" is refused and never becomes a category.
NUMBER_LIKE = r"[-+−(]?\p{Sc}?[\s\pZ]?[-+−]?[.,]?\d[\d.,'\s\pZ]*([eE][-+]?\d+)?[%)\p{Sc}-]?"
UNIT = r"[\pL°µ][\pL/²³]{0,9}\.?"
WITH_UNIT = rf"{NUMBER_LIKE}[\s\pZ]*{UNIT}|[A-Z]{{3}}[\s\pZ]{NUMBER_LIKE}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})"
    rf"|(\d\d?[-. ]+{_MONTH}|{_MONTH} \d\d?),?[- ](\d\d|\d{{4}}))([ T]\d\d?:\d\d.*)?"
)

# Thousands marks in a number whose decimal mark is, or was made, a point. The quote is doubled.
GROUPED = r"[-+]?[1-9]\d{0,2}([,''\pZ]\d{3})+(\.\d*)?"
# A point that cannot mark thousands; and any number that a writer of such marks would not write.
SURE_POINT = r"[-+]?(\d*\.(\d{1,2}|\d{4,})|(0?|\d{4,})\.\d+)([eE].*)?"
UNGROUPED = rf"{SURE_POINT}|[-+]?\d{{4,}}|.*[eE].*"


def complaint(text: str, decimal: str, advice: str) -> str:
    """Why a cell is no number, and what helps."""
    if re.fullmatch(DATE, text):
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
