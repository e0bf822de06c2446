"""What the settings of both domains share.

A setting is declared once, as a field. That makes it a key of an experiment file and a keyword in
Python, and with a `Flag` an option of the command too. `--help` reads this, so it needs no NumPy.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)

from mithridate.core.errors import InputError, explain, nearest_hint
from mithridate.core.limits import MAX_SEEDS

AUTO_SEEDS = (5, 10, 20, 40)

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def as_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _as_numbers(value: Any) -> Any:
    if isinstance(value, str):
        return [piece.strip() for piece in value.split(",")]
    return as_list(value)


def parse_amount(text: str) -> Fraction | None:
    try:
        # Through float, which refuses to spell out an exponent such as 1e999999999.
        return Fraction(str(float(text.removesuffix("%"))))
    except ValueError:
        return None


def parse_share(name: str, value: Any) -> float:
    text = str(value).strip()
    amount = parse_amount(text)
    if amount is not None and text.endswith("%") and amount >= 0:
        return float(amount / 100)
    if amount is None or not 0 <= amount < 1:
        raise ValueError(f"{name} must be a share, such as 5% or 0.05, not {text!r}")
    return float(amount)


def _parse_seeds(value: Any) -> int | Literal["auto"]:
    if str(value).strip().lower() == "auto":
        return "auto"
    return _SeedCount(seeds=value).seeds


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


class Settings(BaseModel):
    """One experiment."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    title: str = ""
    fail_over: Annotated[
        float | None,
        PlainValidator(partial(parse_share, "fail-over")),
        Flag("5%", "Exit 3 if a worst case loses more of the reward."),
    ] = None
    strict: Annotated[bool, Flag("", "Exit 4 if the gate is inconclusive.", kind=bool)] = False
    share_of: Annotated[
        Literal["reward", "gain"],
        Flag(
            "reward|gain", "Take shares of the reward, or of the gain over random play.", "reward"
        ),
    ] = "reward"
    seeds: Annotated[
        int | Literal["auto"],
        PlainValidator(_parse_seeds),
        Flag("N|auto", "Run seeds 0 to N-1, or add seeds until the verdict is decided.", "5"),
    ] = 5

    @model_validator(mode="after")
    def _has_a_limit_if_strict(self) -> Self:
        if self.strict and self.fail_over is None:
            raise ValueError("strict needs a limit to be strict about: add fail-over")
        return self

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
        """By the setting's name, with those that both domains share last."""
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
