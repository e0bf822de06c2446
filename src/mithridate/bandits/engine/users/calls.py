"""Calling a user's method: it is shown float64 copies of the arms on offer, and is checked."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from mithridate.bandits.engine.types import Slate
from mithridate.bandits.engine.users.precision import in_users_precision
from mithridate.bandits.environments import Environment
from mithridate.core.errors import InputError
from mithridate.plugins.code import named_parameters


class Method:
    """A user's method, which is also given `ids` and `shared_columns` if it names them."""

    def __init__(self, function: Callable[..., Any], environment: Environment) -> None:
        named = named_parameters(function)
        self._function, self._items = in_users_precision(function), environment.items
        self.wants_ids = "ids" in named
        self._facts = (
            {"shared_columns": environment.layout.shared} if "shared_columns" in named else {}
        )

    def bound_to(self, ids: np.ndarray) -> Callable[..., Any]:
        """The method with its keywords, at no cost if it takes none."""
        keywords = {"ids": self._items[ids], **self._facts} if self.wants_ids else self._facts
        return partial(self._function, **keywords) if keywords else self._function

    def on(self, slate: Slate, arm: Any = None, *more: Any) -> Any:
        """Call it with the rows on offer, then the row of `arm` if there is one."""
        offered = np.asarray(slate.available)
        rows = np.asarray(slate.contexts)[offered].astype(float)
        chosen = () if arm is None else (row_of(offered, arm), *more)
        return self.bound_to(np.asarray(slate.ids)[offered])(rows, *chosen)


def row_of(offered: np.ndarray, arm: Any) -> int:
    return int(np.count_nonzero(offered[:arm]))


def integer_within(answer: Any, low: int, high: int) -> int | None:
    value = answer.item() if getattr(answer, "shape", None) in ((), (1,)) else answer
    is_integer = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    return int(value) if is_integer and low <= value <= high else None


def checked_row(answer: Any, rows: int, source: str, round: int) -> int:
    if (row := integer_within(answer, 0, rows - 1)) is None:
        raise InputError(
            f"{source} {answer!r:.80} in round {round} (counted from 0); "
            f"an arm is an integer from 0 to {rows - 1}"
        )
    return row


def place_of(slate: Slate, answer: Any, source: str, round: int) -> np.int32:
    places = np.flatnonzero(slate.available)
    return np.int32(places[checked_row(answer, len(places), source, round)])
