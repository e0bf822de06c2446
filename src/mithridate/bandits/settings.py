"""The settings of an audit. Checked without JAX, so that a bad number is refused at once."""

import math
import os
from collections.abc import Callable
from fractions import Fraction
from numbers import Integral
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from mithridate.errors import InputError
from mithridate.experiments.settings import Axis, NumberAxis, Settings
from mithridate.limits import MAX_ROUNDS

DEFAULT_ROUNDS = 2_000


class Budget(NamedTuple):
    """A number of attacked rounds, or a share of the rounds."""

    amount: Fraction
    is_share: bool

    def of(self, rounds: int) -> int:
        return (
            math.floor(self.amount * rounds + Fraction(1, 2)) if self.is_share else int(self.amount)
        )


def _number(text: str) -> Fraction | None:
    try:
        # Through float, which refuses to spell out an exponent such as 1e999999999.
        return Fraction(str(float(text.removesuffix("%"))))
    except ValueError:
        return None


def _budget(value: Any) -> Budget:
    text = str(value).strip()
    amount = _number(text)
    if amount is None or amount < 0:
        raise ValueError(f"budget must be a count such as 200 or a share such as 4%, not {text!r}")
    if text.endswith("%"):
        if amount > 100:
            raise ValueError(f"budget {text} is above the rounds: a share is at most 100%")
        return Budget(amount / 100, is_share=True)
    if amount.denominator != 1:
        raise ValueError(f"budget {text} is not a whole number of rounds; write a share as 4%")
    return Budget(amount, is_share=False)


def _share_of_reward(value: Any) -> float:
    text = str(value).strip()
    amount = _number(text)
    if amount is not None and text.endswith("%") and amount >= 0:
        return float(amount / 100)
    if amount is None or not 0 <= amount < 1:
        raise ValueError(
            f"fail-over must be a share of the reward, such as 5% or 0.05, not {text!r}"
        )
    return float(amount)


def _text(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, Integral | float) else value


def _spec(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    raise ValueError(f"{value!r:.60} is not a SPEC or a factory that makes a new object for a seed")


Text = Annotated[str, BeforeValidator(_text)]
Spec = Annotated[str | Callable[..., Any], PlainValidator(_spec)]


class AuditSettings(Settings):
    """Every list is an axis of the grid."""

    data: Annotated[Axis[Text], Field(min_length=1)] = ["digits"]
    learner: Annotated[Axis[Spec], Field(min_length=1)] = ["linucb", "neural-ucb"]
    attack: Annotated[Axis[Spec], Field(min_length=1)] = ["quick"]
    parts: dict[str, Annotated[Axis[Text], Field(min_length=1)]] = {}
    defence: Axis[str] = []
    monitor: Axis[Spec] = ["all"]
    rounds: NumberAxis[Annotated[int, Field(ge=1, le=MAX_ROUNDS)]] | None = None
    budget: NumberAxis[Annotated[Budget, PlainValidator(_budget)]] = [_budget("4%")]
    epsilon: NumberAxis[Annotated[float, Field(ge=0, le=1e12)]] = [0.3]
    protect: Axis[Text] = []
    ranges: Axis[str] = []
    fail_over: Annotated[float, PlainValidator(_share_of_reward)] | None = None
    paper: bool = False
    timed: bool = False
    focus: Literal["damage", "regret", "curves", "weights", "attacker", "cost"] = "regret"

    @model_validator(mode="after")
    def _budget_fits(self) -> Self:
        for rounds in self.rounds or []:
            self.budgets(rounds)
        return self

    def budgets(self, rounds: int) -> list[int]:
        counts = sorted({budget.of(rounds) for budget in self.budget})
        if counts[-1] > rounds:
            raise InputError(f"budget {counts[-1]} is above the {rounds} rounds")
        return counts
