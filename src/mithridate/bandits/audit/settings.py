"""The settings of an audit. Checked without JAX, so that a bad number is refused at once."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from mithridate.bandits.audit.values import (
    Budget,
    Epsilons,
    parse_budget,
    parse_epsilons,
    parse_reward_range,
    parse_window,
)
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ROUNDS
from mithridate.experiments.settings import Axis, Flag, NumberAxis, Settings, as_list, parse_share
from mithridate.plugins.names import Named, split_name

DEFAULT_ROUNDS = 2_000


def _text(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, Integral | float) else value


def _data(value: Any) -> Any:
    if isinstance(value := _text(value), str | Mapping) or hasattr(value, "columns"):
        return value
    raise ValueError(f"data must be a name, a path, a DataFrame or a mapping, not {value!r:.60}")


def _spec(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    raise ValueError(f"{value!r:.60} is not a SPEC or a factory that makes a new object for a seed")


def _named_or_listed(value: Any) -> Any:
    return (
        [Named(*item) for item in value.items()] if isinstance(value, Mapping) else as_list(value)
    )


def _learner(value: Any) -> Named:
    name, spec = value if isinstance(value, Named) else split_name(_spec(value))
    return Named(name and str(name), _spec(spec))


Text = Annotated[str, BeforeValidator(_text)]
Data = Annotated[Any, PlainValidator(_data)]
Spec = Annotated[str | Callable[..., Any], PlainValidator(_spec)]
Rounds = Annotated[int, Field(ge=1, le=MAX_ROUNDS)]
_SOME = Field(min_length=1)
_repeated = partial(Flag, repeats=True)


Paper = bool | Literal["method"]


class AuditSettings(Settings):
    """Every list is an axis of the grid, except the monitors and the attacker's limits."""

    data: Annotated[
        Axis[Data],
        _SOME,
        _repeated("SPEC", "digits, shop, synthetic, movielens or a path.", "digits"),
    ] = ["digits"]
    learner: Annotated[
        list[Annotated[Any, PlainValidator(_learner)]],
        BeforeValidator(_named_or_listed),
        _SOME,
        _repeated("[NAME=]SPEC", "KIND,key=value or FILE.py:FACTORY.", "linucb, neural-ucb"),
    ] = [Named(None, "linucb"), Named(None, "neural-ucb")]
    attack: Annotated[
        Axis[Spec],
        _SOME,
        _repeated("SPEC", "An attack, or the suite 'standard' or 'quick'.", "quick"),
    ] = ["quick"]
    parts: dict[str, Annotated[Axis[Text], _SOME]] = {}
    defence: Annotated[Axis[str], _repeated("SPEC", "A defence to compare with none.", "none")] = []
    monitor: Annotated[Axis[Spec], _repeated("SPEC", "A monitor, or 'none'.", "all built in")] = [
        "all"
    ]

    rounds: Annotated[
        NumberAxis[Rounds] | None, Flag("N", "Rounds in a run.", "2000, or all of a file", kind=int)
    ] = None
    history: Annotated[
        int,
        Field(ge=0, le=MAX_ROUNDS),
        Flag("N", "Clean rounds that the learner is taught first.", "0", kind=int),
    ] = 0
    delay: Annotated[
        int,
        Field(ge=0, le=MAX_ROUNDS),
        Flag("N", "Rounds for which each reward is held back.", "0", kind=int),
    ] = 0
    batch: Annotated[Rounds, Flag("N", "Deliver rewards only every N rounds.", "1", kind=int)] = 1

    budget: Annotated[
        NumberAxis[Annotated[Budget, PlainValidator(parse_budget)]],
        Flag("4%|200", "Rounds that may be attacked or added. Commas give a curve.", "4%"),
    ] = [parse_budget("4%")]
    epsilon: Annotated[
        Epsilons,
        PlainValidator(parse_epsilons),
        _repeated(
            "[COLUMN=]X",
            "Largest change to a feature; 0.5sd is in standard deviations. Commas give a curve.",
            "0.3",
        ),
    ] = Epsilons()
    protect: Annotated[
        Axis[Text], _repeated("COLUMN", "A feature that is out of reach: a name, index or pattern.")
    ] = []
    ranges: Annotated[
        Axis[str], _repeated("[COLUMN=]LOW:HIGH", "Valid values of a feature.", name="range")
    ] = []
    channel: Annotated[
        Axis[Literal["contexts", "rewards", "requests"]],
        _repeated("NAME", "What the attacker can reach: contexts, rewards or requests.", "all"),
    ] = []
    window: Annotated[
        tuple[int, float],
        PlainValidator(parse_window),
        Flag("FIRST:LAST", "The rounds that may be attacked, counted from 0.", "all"),
    ] = parse_window(":")
    reward_range: Annotated[
        tuple[float, float] | None,
        PlainValidator(parse_reward_range),
        Flag("LOW:HIGH", "The rewards that an attacker may report.", "the data's range"),
    ] = None
    own: Annotated[Axis[Text], _repeated("ITEM", "Confine the attacker to this item.")] = []
    promote: Annotated[Text | None, Flag("ITEM", "The attacker wants this item chosen more.")] = (
        None
    )
    demote: Annotated[Text | None, Flag("ITEM", "The attacker wants this item chosen less.")] = None

    break_at: Annotated[
        float | None,
        PlainValidator(partial(parse_share, "break-at")),
        Flag("5%", "Find the smallest budget that takes this share of the reward."),
    ] = None

    paper: Paper = False
    recipe: Literal["paper", "ee-net"] | None = None
    timed: bool = False
    focus: Literal["damage", "regret", "curves", "weights", "attacker", "cost"] = "regret"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for rounds in self.rounds or []:
            self.budgets(rounds)
        if self.promote is not None and self.demote is not None:
            raise ValueError("an attacker has one goal: give promote or demote, not both")
        if self.break_at == 0:
            raise ValueError("break-at must be above 0")
        return self

    def budgets(self, rounds: int) -> list[int]:
        counts = sorted({budget.of(rounds) for budget in self.budget})
        if counts[-1] > rounds:
            raise InputError(f"budget {counts[-1]} is above the {rounds} rounds")
        return counts
