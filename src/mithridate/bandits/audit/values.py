"""The small notations of an audit's settings: budgets, shares, epsilons and spans."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from mithridate.core.limits import MAX_ROUNDS
from mithridate.experiments.settings import as_list, parse_amount

DEFAULT_EPSILON = 0.3
_MOST_EPSILON = 1e12


class Budget(NamedTuple):
    """A number of attacked rounds, or a share of the rounds."""

    amount: Fraction
    is_share: bool

    def of(self, rounds: int) -> int:
        return (
            math.floor(self.amount * rounds + Fraction(1, 2)) if self.is_share else int(self.amount)
        )


def parse_budget(value: Any) -> Budget:
    text = str(value).strip()
    amount = parse_amount(text)
    if amount is None or amount < 0:
        raise ValueError(f"budget must be a count such as 200 or a share such as 4%, not {text!r}")
    if text.endswith("%"):
        if amount > 100:
            raise ValueError(f"budget {text} is above the rounds: a share is at most 100%")
        return Budget(amount / 100, is_share=True)
    if amount.denominator != 1:
        raise ValueError(f"budget {text} is not a whole number of rounds; write a share as 4%")
    return Budget(amount, is_share=False)


class Size(NamedTuple):
    """An epsilon, in a feature's own units or in its standard deviations."""

    amount: float
    in_deviations: bool = False

    def __str__(self) -> str:
        return f"{self.amount:g}{'sd' if self.in_deviations else ''}"


class Epsilons(NamedTuple):
    """`general` is an axis of the grid. A column's own size holds at every point of it."""

    general: tuple[Size, ...] = ()
    by_column: tuple[tuple[str, Size], ...] = ()

    def with_default(self, in_deviations: bool) -> "Epsilons":
        """A user's features may be in any unit, so their default is in standard deviations."""
        return self._replace(general=self.general or (Size(DEFAULT_EPSILON, in_deviations),))


def _size(value: Any) -> Size:
    text = str(value).strip().lower()
    try:
        amount = float(text.removesuffix("sd"))
    except ValueError:
        raise ValueError(
            f"epsilon should be a valid number, as in 0.3, 0.5sd or age=5, not {value!r}"
        ) from None
    if not math.isfinite(amount):
        raise ValueError(f"epsilon should be a finite number, not {value!r}")
    if not 0 <= amount <= _MOST_EPSILON:
        end = "greater than or equal to 0" if amount < 0 else f"at most {_MOST_EPSILON:g}"
        raise ValueError(f"epsilon should be {end}, not {value!r}")
    return Size(amount, text.endswith("sd"))


def parse_epsilons(value: Any) -> Epsilons:
    """Numbers, `COLUMN=X` texts and mappings from columns, alone or in a list."""
    entries: list[tuple[str, Any]] = []
    for item in as_list(value):
        if isinstance(item, Mapping):
            entries += [(str(column), size) for column, size in item.items()]
        else:
            entries += [piece.rpartition("=")[::2] for piece in str(item).split(",")]
    if not entries:
        raise ValueError("epsilon needs at least one value")
    general = sorted({_size(size) for column, size in entries if not column.strip()})
    if len({size.in_deviations for size in general if size.amount}) > 1:
        raise ValueError(
            "epsilon mixes standard deviations with the features' own units; use one for a curve"
        )
    by_column = tuple((column.strip(), _size(size)) for column, size in entries if column.strip())
    return Epsilons(tuple(general), by_column)


def parse_history(value: Any) -> int | Literal["all"]:
    text = str(value).strip().lower()
    if text == "all":
        return "all"
    amount = None if text.endswith("%") else parse_amount(text)
    if amount is None or amount.denominator != 1 or not 0 <= amount <= MAX_ROUNDS:
        raise ValueError(
            f"history should be 'all' or a whole number from 0 to {MAX_ROUNDS}, not {value!r}"
        )
    return int(amount)


def parse_span(text: str) -> tuple[float, float]:
    """`LOW:HIGH`, in which either end may be left out. Anything else is a ValueError."""
    low, high = (piece.strip() for piece in text.split(":"))
    return float(low or "-inf"), float(high or "inf")


def _ends(value: Any) -> str:
    return ":".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def parse_window(value: Any) -> tuple[int, float]:
    try:
        first, last = parse_span(_ends(value))
        if math.isinf(first) and first < 0:
            first = 0.0
        if 0 <= first <= last and first.is_integer() and (math.isinf(last) or last.is_integer()):
            return int(first), last
    except ValueError:
        pass
    raise ValueError(
        f"window must be FIRST:LAST, two rounds counted from 0 such as 1000:1999, not {value!r}"
    )


def parse_reward_range(value: Any) -> tuple[float, float]:
    try:
        low, high = parse_span(_ends(value))
        if -_MOST_EPSILON <= low < high <= _MOST_EPSILON:
            return low, high
    except ValueError:
        pass
    raise ValueError(f"reward-range must be LOW:HIGH, such as 0:5, not {value!r}")
