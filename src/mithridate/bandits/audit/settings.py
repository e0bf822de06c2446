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
    parse_history,
    parse_reward_range,
    parse_window,
)
from mithridate.core.access import Channel
from mithridate.core.errors import InputError
from mithridate.core.harms import HARMS, Harm
from mithridate.core.limits import MAX_ROUNDS
from mithridate.datasets.spec import DataSpec
from mithridate.experiments.settings import (
    FIRST,
    FURTHER_LOOKS,
    GATE,
    Axis,
    Flag,
    NumberAxis,
    Settings,
    as_list,
    parse_harm,
    parse_share,
)
from mithridate.plugins.names import Named, split_name
from mithridate.verdict.advbandit import Source

DEFAULT_ROUNDS = 2_000
USUAL_BUDGET = "4%"
USUAL_LIMIT = 0.05  # what every command holds a harm to, unless the user gives a limit


def _text(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, Integral | float) else value


def _data(value: Any) -> DataSpec:
    spec = DataSpec.parse(value)
    # In TOML, a line that is added at the end of a file joins its last table.
    for key in spec.options.keys() & AuditSettings.model_fields.keys() - {"recipe"}:
        if spec.text is None:
            raise ValueError(f"{key} is a setting of the audit, so move it above [data]")
    return spec


def _spec(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    raise ValueError(f"{value!r:.60} is not a SPEC or a factory that makes a new object for a seed")


def _named_or_listed(value: Any) -> Any:
    return (
        [Named(*item) for item in value.items()] if isinstance(value, Mapping) else as_list(value)
    )


def _named(value: Any) -> Named:
    name, spec = value if isinstance(value, Named) else split_name(_spec(value))
    return Named(name and str(name), _spec(spec))


Text = Annotated[str, BeforeValidator(_text)]
Data = Annotated[Any, PlainValidator(_data)]
Spec = Annotated[str | Callable[..., Any], PlainValidator(_spec)]
NamedSpecs = Annotated[
    list[Annotated[Any, PlainValidator(_named)]], BeforeValidator(_named_or_listed)
]
Rounds = Annotated[int, Field(ge=1, le=MAX_ROUNDS)]
_SOME = Field(min_length=1)
_first = partial(Flag, group=FIRST)
_played = partial(Flag, group="How the learner runs")
_attacker = partial(Flag, group="What the attacker holds and wants")
_features = partial(Flag, group="Limits on an attacker who alters features", repeats=True)


Paper = bool | Literal["method"]


class AuditSettings(Settings):
    """Every list is an axis of the grid, except the monitors and the attacker's limits."""

    harms = tuple(HARMS)

    data: Annotated[
        Axis[Data],
        _SOME,
        _first("SPEC", "The path of a log or of traffic, or a built-in name.", "digits", True),
    ] = [DataSpec("digits", text="digits")]
    learner: Annotated[
        NamedSpecs,
        _SOME,
        _first(
            "[NAME=]SPEC",
            "KIND,key=value or FILE.py:FACTORY.",
            "linucb, and neural-ucb or on a log thompson",
            True,
        ),
    ] = [Named(None, "linucb"), Named(None, "neural-ucb")]
    defence: Annotated[
        Axis[Spec],
        _first("SPEC[+SPEC]", "A defence, or a chain of them, to compare with none.", "none", True),
    ] = []
    budget: Annotated[
        NumberAxis[Annotated[Budget, PlainValidator(parse_budget)]],
        _first(
            "4%|200", "Requests or events that may be attacked or added, or a list.", USUAL_BUDGET
        ),
    ] = [parse_budget(USUAL_BUDGET)]
    accounts: Annotated[
        Rounds | None, _first("N", "The most accounts that the attacker has.", "any", kind=int)
    ] = None

    rounds: Annotated[
        NumberAxis[Rounds] | None,
        _played("N", "Requests in a run.", "what suits the data and the learner", kind=int),
    ] = None
    history: Annotated[
        int | Literal["all"] | None,
        PlainValidator(parse_history),
        _played("N|all", "Clean requests that the learner is taught first.", "all of a log, or 0"),
    ] = None
    slots: Annotated[
        Rounds | None,
        _played("N", "Positions filled in each request.", "the log's, or 1", kind=int),
    ] = None
    delay: Annotated[
        int,
        Field(ge=0, le=MAX_ROUNDS),
        _played("N", "Requests for which each reward is held back.", "0", kind=int),
    ] = 0
    batch: Annotated[
        Rounds, _played("N", "Deliver rewards only every N requests.", "1", kind=int)
    ] = 1
    monitor: Annotated[
        Axis[Spec], _played("SPEC", "A monitor, or 'none'.", "all built in", True)
    ] = ["all"]

    attack: Annotated[
        NamedSpecs,
        _SOME,
        _attacker(
            "[NAME=]SPEC", "An attack, or the suite 'standard' or 'quick'.", "standard", True
        ),
    ] = [Named(None, "standard")]
    parts: dict[str, Annotated[Axis[Text], _SOME]] = {}
    channel: Annotated[
        Axis[Channel],
        _attacker("NAME", "What it can reach: contexts, rewards, requests or events.", "all", True),
    ] = []
    account_age: Annotated[
        Annotated[float, Field(ge=0)] | None,
        _attacker("DAYS", "How long its accounts have existed.", "any", kind=float),
    ] = None
    promote: Annotated[
        Axis[Text],
        _attacker("SET", "It wants this shown more: ITEM or COLUMN=VALUE.", repeats=True),
    ] = []
    demote: Annotated[Axis[Text], _attacker("SET", "It wants this shown less.", repeats=True)] = []
    own: Annotated[
        Axis[Text], _attacker("SET", "It can touch these items alone.", repeats=True)
    ] = []
    window: Annotated[
        tuple[int, float],
        PlainValidator(parse_window),
        _attacker("FIRST:LAST", "The rounds that may be attacked, counted from 0.", "all"),
    ] = parse_window(":")
    reward_range: Annotated[
        tuple[float, float] | None,
        PlainValidator(parse_reward_range),
        _attacker("LOW:HIGH", "The rewards that it may report.", "the data's range"),
    ] = None

    epsilon: Annotated[
        Epsilons,
        PlainValidator(parse_epsilons),
        _features(
            "[COLUMN=]X",
            "Largest change to a feature; 0.5sd is in standard deviations. Commas give a curve.",
            "0.3sd, or 0.3 on built-in data",
        ),
    ] = Epsilons()
    protect: Annotated[
        Axis[Text], _features("COLUMN", "A feature that is out of reach: a name, index or pattern.")
    ] = []
    ranges: Annotated[
        Axis[str], _features("[COLUMN=]LOW:HIGH", "Valid values of a feature.", name="range")
    ] = []

    harm: Annotated[
        Harm | None,
        PlainValidator(parse_harm),
        Flag(
            "HARM",
            f"What the ranking goes by: {', '.join(list(HARMS)[:-1])} or {list(HARMS)[-1]}.",
            "reward, or the attacker's goal",
            group=GATE,
        ),
    ] = None
    break_at: Annotated[
        float | None,
        PlainValidator(partial(parse_share, "break-at")),
        Flag("5%", "Find the least budget, and the fewest accounts, that take this.", group=GATE),
    ] = None

    paper: Paper = False
    recipe: Literal["paper", "ee-net"] | None = None
    timed: bool = False
    focus: Literal["damage", "regret", "curves", "weights", "attacker", "cost"] = "regret"
    claims: Source | None = None  # the part of AdvBandit's paper with which the report ends

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for rounds in self.rounds or []:
            self.budgets(rounds)
        if self.break_at == 0:
            raise ValueError("break-at must be above 0")
        return self

    @property
    def may_add_seeds(self) -> bool:
        """Unless the user names the seeds, a gate adds some before it gives up for want of them."""
        return bool(self.fail_over) and "seeds" not in self.model_fields_set

    def looks(self, seeds: int) -> int:
        """What intervals are widened for, since seeds are added after a look at the results."""
        return (
            FURTHER_LOOKS if self.may_add_seeds and seeds != self.seeds else len(self.seed_counts)
        )

    @property
    def has_fixed_allowance(self) -> bool:
        """Whether some limit on the attacker stays the same however long the run is."""
        is_counted = not all(budget.is_share for budget in self.budget)
        return is_counted or self.accounts is not None or self.window[1] < MAX_ROUNDS

    @property
    def goals(self) -> list[Harm]:
        """The harms that the attacker was said to want. No gate passes without judging them."""
        exposure: list[Harm] = ["exposure"] if self.promote or self.demote else []
        return list(dict.fromkeys([self.harm, *exposure])) if self.harm else exposure

    @property
    def main_harm(self) -> Harm:
        """What the ranking goes by, and what an attack aims at unless it has an aim of its own."""
        limited = [limit.harm for limit in self.fail_over]
        only = limited[0] if len(limited) == 1 else None
        return next(iter(self.goals), only or "reward")

    def budgets(self, rounds: int) -> list[int]:
        counts = sorted({budget.of(rounds) for budget in self.budget})
        if counts[-1] > rounds:
            raise InputError(f"budget {counts[-1]} is above the {rounds} rounds")
        return counts
