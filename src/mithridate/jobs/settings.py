"""What the settings of both domains share.

A setting is declared once, as a field. That makes it a key of an experiment file and a keyword in
Python, and with a `Flag` an option of the command too. `--help` reads this, so it needs no NumPy.
"""

import inspect
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from mithridate.core.errors import InputError, explain, nearest_hint
from mithridate.core.limits import MAX_SEEDS
from mithridate.core.threat import HARMS, Harm

AUTO_SEEDS = (5, 10, 20, 40)
# A gate's first look is an ordinary one. Later ones are strict, so as to add few wrong passes.
FURTHER_LOOKS = 8
FIRST, GATE, RUNNING = "A first run", "The verdict", "Running and output"  # headings in the help

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def as_list(value: Any) -> list[Any]:
    """Return a sequence or an array as a list, and any other value as a list of one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _as_numbers(value: object) -> list[object]:
    if isinstance(value, str):
        return [piece.strip() for piece in value.split(",")]
    return as_list(value)


def parse_amount(text: str) -> Fraction | None:
    """Parse a number exactly, less any closing `%`, or return None if it is none."""
    try:
        # Through float, which refuses to spell out an exponent such as 1e999999999.
        return Fraction(str(float(text.removesuffix("%"))))
    except ValueError:
        return None


def parse_share(name: str, value: object) -> float:
    """Parse `5%` or `0.05`. `name` is the setting's, for the error."""
    text = str(value).strip()
    amount = parse_amount(text)
    if amount is not None and text.endswith("%") and amount >= 0:
        return float(amount / 100)
    if amount is None or not 0 <= amount < 1:
        raise ValueError(f"{name} must be a share, such as 5% or 0.05, not {text!r}")
    return float(amount)


def parse_harm(value: object) -> Harm:
    """Parse the name of a harm."""
    text = str(value).strip().lower()
    for harm in HARMS:
        if harm == text:
            return harm
    raise ValueError(f"unknown harm {value!r}; {nearest_hint(text, HARMS)}")


class Limit(NamedTuple):
    """The largest share that may be taken of one harm or, with none named, of every other."""

    harm: Harm | None
    share: float


def _parse_limits(value: object) -> tuple[Limit, ...]:
    """Shares, `HARM=SHARE` texts and mappings from harms, alone or in a list."""
    entries: list[tuple[Any, Any]] = []
    for item in as_list(value):
        if isinstance(item, Mapping):
            entries += item.items()
        else:
            entries += [piece.rpartition("=")[::2] for piece in str(item).split(",")]
    limits = [Limit(parse_harm(h) if h else None, parse_share("fail-over", s)) for h, s in entries]
    for harm, count in Counter(limit.harm for limit in limits).items():
        if count > 1:
            raise ValueError(f"fail-over gives {count} limits for {harm or 'every harm'}")
    return tuple(limits)


def _write_limits(limits: Sequence[Limit]) -> float | list[float | str] | None:
    if len(limits) == 1 and limits[0].harm is None:
        return limits[0].share
    return [f"{harm}={100 * share:.12g}%" if harm else share for harm, share in limits] or None


def _parse_seeds(value: object) -> int | Literal["auto"]:
    if str(value).strip().lower() == "auto":
        return "auto"
    return _SeedCount.model_validate({"seeds": value}).seeds


class _SeedCount(BaseModel):
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)]


# An axis of the grid: one value or a list. Numbers may also come as comma-separated text.
Axis = Annotated[list[T], BeforeValidator(as_list)]
NumberAxis = Annotated[list[T], BeforeValidator(_as_numbers), Field(min_length=1)]


@dataclass(frozen=True)
class Flag:
    """How a setting appears on the command line. `default` is only shown in the help."""

    metavar: str
    help: str
    default: str = ""
    repeats: bool = False
    kind: type = str
    name: str = ""  # if it is not the setting's own
    group: str = ""  # its heading in the help


class Settings(BaseModel):
    """The settings of one experiment. Each domain adds its own fields."""

    harms: ClassVar[Sequence[Harm]] = ("reward",)  # those that its domain can measure

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    title: str = ""  # the report's heading
    fail_over: Annotated[
        tuple[Limit, ...],
        PlainValidator(_parse_limits),
        PlainSerializer(_write_limits),
        Flag(
            "[HARM=]5%",
            "Exit 0 only if no attack takes a larger share. With no HARM, it limits them all.",
            repeats=True,
            group=FIRST,
        ),
    ] = ()
    strict: Annotated[
        bool | None,
        Flag("", "Exit 4 if the gate is inconclusive.", "strict", kind=bool, group=GATE),
    ] = None
    share_of: Annotated[
        Literal["reward", "gain"] | None,
        Flag(
            "reward|gain",
            "Take shares of the reward, or of the gain over random play.",
            "reward",
            group=GATE,
        ),
    ] = None
    seeds: Annotated[
        int | Literal["auto"],
        PlainValidator(_parse_seeds),
        Flag(
            "N|auto",
            "Run seeds 0 to N-1, or add seeds until the verdict is decided.",
            "5; an audit's gate may add more",
            group=GATE,
        ),
    ] = 5
    resume: Annotated[
        bool,
        Field(exclude=True),  # It says how to run, and is no part of a result.
        Flag(
            "",
            "Reuse finished jobs that ran your code. Only if nothing that it uses has changed.",
            kind=bool,
            group=RUNNING,
        ),
    ] = False

    @model_validator(mode="after")
    def _has_a_sound_gate(self) -> Self:
        if self.strict and not self.fail_over:
            raise ValueError("strict needs a limit to be strict about: add fail-over")
        for harm, _ in self.fail_over:
            if harm not in (None, *self.harms):
                raise ValueError(f"fail-over limits {harm}, and only the reward is measured here")
        return self

    def limits(self, measured: Sequence[Harm]) -> dict[Harm, float]:
        """Return the limit on each of these harms that has one."""
        given = dict(self.fail_over)
        named = {harm: given.get(harm, given.get(None)) for harm in measured}
        return {harm: share for harm, share in named.items() if share is not None}

    @property
    def is_strict(self) -> bool:
        return self.strict is not False

    @property
    def seed_counts(self) -> tuple[int, ...]:
        """The numbers of seeds at which the audit may stop."""
        return AUTO_SEEDS if self.seeds == "auto" else (self.seeds,)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate what a user gave. A value of None stands for the default."""
        for key in values:
            if key not in cls.model_fields:
                raise InputError(f"unknown setting {key!r}; {nearest_hint(key, cls.model_fields)}")
        try:
            return cls(**{key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            raise InputError(explain(error)) from None

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        """Return the flags by their settings' names, with those that both domains share last."""
        fields = sorted(cls.model_fields.items(), key=lambda item: item[0] in Settings.model_fields)
        return {n: tag for n, field in fields for tag in field.metadata if isinstance(tag, Flag)}

    @classmethod
    def as_keywords(cls, function: Function) -> Function:
        """Spell out `**settings` in a function's signature, and `{settings}` in its docstring."""
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        flags = {
            name: flag for name, flag in cls.flags().items() if name not in signature.parameters
        }
        more = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None) for n in flags]
        function.__dict__["__signature__"] = signature.replace(parameters=[own[0], *more, *own[1:]])
        lines = "\n".join(
            f"{name}: {flag.help}" + (f" The default is {flag.default}." if flag.default else "")
            for name, flag in flags.items()
        )
        text = inspect.getdoc(function) or ""
        function.__doc__ = text.replace("{settings}", textwrap.indent(lines, "    ").lstrip())
        return function
