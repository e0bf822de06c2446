"""The settings of an audit, and the notations of their values."""

import math
import os
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial
from numbers import Integral
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ROUNDS
from mithridate.core.threat import HARMS, Channel, Harm
from mithridate.data.spec import DataSpec
from mithridate.jobs.settings import (
    FIRST,
    FURTHER_LOOKS,
    GATE,
    Axis,
    Flag,
    NumberAxis,
    Settings,
    as_list,
    parse_amount,
    parse_harm,
    parse_share,
)
from mithridate.plugins.finding import Named, split_name
from mithridate.verdict import PaperSource

_SECONDS = {"m": 60, "h": 3_600, "d": 86_400}
DEFAULT_EPSILON = 0.3
_MAX_EPSILON = 1e12


class BudgetSetting(NamedTuple):
    """A number of attacked rounds, or a share of the rounds."""

    amount: Fraction
    is_share: bool

    def of(self, rounds: int) -> int:
        """Return the budget of a run with so many rounds."""
        return (
            math.floor(self.amount * rounds + Fraction(1, 2)) if self.is_share else int(self.amount)
        )


def parse_budget(value: Any) -> BudgetSetting:
    text = str(value).strip()
    amount = parse_amount(text)
    if amount is None or amount < 0:
        raise ValueError(f"budget must be a count such as 200 or a share such as 4%, not {text!r}")
    if text.endswith("%"):
        if amount > 100:
            raise ValueError(f"budget {text} is above the rounds: a share is at most 100%")
        return BudgetSetting(amount / 100, is_share=True)
    if amount.denominator != 1:
        raise ValueError(f"budget {text} is not a whole number of rounds; write a share as 4%")
    return BudgetSetting(amount, is_share=False)


class Size(NamedTuple):
    """An epsilon, in a feature's own units or in its standard deviations."""

    amount: float
    in_deviations: bool = False

    def __str__(self) -> str:
        return f"{self.amount:g}{'sd' if self.in_deviations else ''}"


class Epsilons(NamedTuple):
    """The sizes of `--epsilon`.

    `general` is an axis of the grid. A column's own size holds at every point of it.
    """

    general: tuple[Size, ...] = ()
    by_column: tuple[tuple[str, Size], ...] = ()

    def with_default(self, in_deviations: bool) -> "Epsilons":
        """Fill in the default, in standard deviations if the features may be in any unit."""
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
    if not 0 <= amount <= _MAX_EPSILON:
        end = "greater than or equal to 0" if amount < 0 else f"at most {_MAX_EPSILON:g}"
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


class Period(NamedTuple):
    """A length of the log's time, with the text that gave it."""

    seconds: float
    text: str


def parse_batch(value: Any) -> int | Period:
    """Parse a number of requests, or a length of time in minutes, hours or days."""
    text = str(value).strip().lower()
    is_time = text.endswith(tuple(_SECONDS))
    amount = parse_amount(text[:-1].strip() if is_time else text)
    if amount is not None and amount > 0 and "%" not in text:
        if is_time:
            return Period(float(amount * _SECONDS[text[-1]]), text.replace(" ", ""))
        if amount.denominator == 1 and amount <= MAX_ROUNDS:
            return int(amount)
    raise ValueError(
        f"batch should be a whole number of requests from 1 to {MAX_ROUNDS}, or a length of time "
        f"such as 30m, 6h or 1d, not {value!r}"
    )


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
    """Parse `LOW:HIGH`, in which either end may be left out."""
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
        if -_MAX_EPSILON <= low < high <= _MAX_EPSILON:
            return low, high
    except ValueError:
        pass
    raise ValueError(f"reward-range must be LOW:HIGH, such as 0:5, not {value!r}")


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
    """The settings of an audit.

    Every list is an axis of the grid, except the monitors and the attacker's limits.
    """

    harms = tuple(HARMS)
    _item_harm: Harm = "exposure"  # what an attacker who names items wants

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
            "KIND,key=value, FILE.py:FACTORY or cmd:COMMAND.",
            "two built-in ones that suit the data",
            True,
        ),
    ] = [Named(None, "linucb"), Named(None, "neural-ucb")]
    defence: Annotated[
        Axis[Spec],
        _first("SPEC[+SPEC]", "A defence, or a chain of them, to compare with none.", "none", True),
    ] = []
    budget: Annotated[
        NumberAxis[Annotated[BudgetSetting, PlainValidator(parse_budget)]],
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
        int | Period,
        PlainValidator(parse_batch),
        _played(
            "N|1d",
            "Deliver rewards only every N requests, or every so long of the log's time (m, h, d).",
            "1, or a fifth of a run of interactions",
        ),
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
    #: Axes for the options of `advbandit`, such as `tuner = ["gp-ucb", "fixed"]`.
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

    #: `true` follows AdvBandit's text and its sizes, and `"method"` the text alone.
    paper: Paper = False
    #: For ratings that name none; `"ee-net"` also gives news up to 300 features.
    recipe: Literal["paper", "ee-net"] | None = None
    #: Whether to record each run's processor time and the size of the attacker's state.
    timed: bool = False
    #: The section after the main table: regret, damage, curves, weights, attacker or cost.
    focus: Literal["damage", "regret", "curves", "weights", "attacker", "cost"] = "regret"
    #: The part of AdvBandit's paper with which the report begins, such as `"Table 9"`.
    claims: PaperSource | None = None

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
        """Count the interim analyses, for which every interval is widened."""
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
        of_items = [self._item_harm] if self.promote or self.demote else []
        return list(dict.fromkeys([self.harm, *of_items])) if self.harm else of_items

    def on_interactions(self, target: str) -> Self:
        """Return them with the defaults of interactions: reach, and a target if none is named."""
        names_none = not (self.promote or self.demote) and self.harm in (None, "reach")
        settings = self.model_copy(update={"promote": [target]} if names_none else {})
        settings._item_harm = "reach"
        return settings

    @property
    def main_harm(self) -> Harm:
        """What the ranking goes by, and what an attack aims at unless it has an aim of its own."""
        limited = [limit.harm for limit in self.fail_over]
        only = limited[0] if len(limited) == 1 else None
        return next(iter(self.goals), only or "reward")

    def budgets(self, rounds: int) -> list[int]:
        """Return the budgets of a run with so many rounds, the least first."""
        counts = sorted({budget.of(rounds) for budget in self.budget})
        if counts[-1] > rounds:
            raise InputError(f"budget {counts[-1]} is above the {rounds} rounds; add --rounds")
        return counts
