"""The error for bad input, and the wording that such errors share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

from mithridate.core.masking import active_secrets

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """What the user gave cannot be used. The message is one line that names the cause.

    `private` is a part of the message that may hold the user's data, and is shown but never stored.
    """

    def __init__(self, message: str = "", *, private: str = "") -> None:
        super().__init__(message)
        self.private = private


class WorkersLostError(Exception):
    """The workers are gone, so no further job can run."""


def printable(text: str) -> str:
    """Make a text safe for a terminal: mask its secrets, and spell out control characters."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]",
        lambda found: ascii(found[0])[1:-1],
        active_secrets().mask(text),
    )


def nearest_hint(name: str, valid: Iterable[str]) -> str:
    """Return a closing phrase that offers the nearest valid name, or else all of them."""
    names = list(valid)
    if not names:
        return "there are none"
    if close := get_close_matches(name.lower(), names, n=1):
        return f"did you mean {close[0]!r}?"
    return "choose from " + ", ".join(names)


def explain(error: "ValidationError") -> str:
    """Return the first complaint of a pydantic error, on one line."""
    first = error.errors()[0]
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    field = next((step for step in first["loc"] if isinstance(step, str)), "the value")
    if first["type"] == "missing":
        return f"{field} is missing"
    return f"{field} {first['msg'].removeprefix('Input ')}, not {first['input']!r}"
