"""The settings of `harden`: those of one audit, and the ranges to search."""

import math
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, PlainValidator, model_validator

from mithridate.bandits.audit.settings import AuditSettings
from mithridate.jobs.settings import FIRST, Axis, Flag, parse_share
from mithridate.plugins.finding import Named

_WIDE = 8  # a range whose ends are this many times apart is searched by ratios
_NEAREST_TO_ONE = 300  # a range that ends at 1 is searched down to this part of its width from 1


class Choices(NamedTuple):
    """The values that an option may take, laid along the interval from 0 to 1."""

    values: tuple[str, ...]

    @property
    def extremes(self) -> tuple[str, ...]:
        return self.values

    def at(self, place: float) -> str:
        """Return the value at a place from 0 to 1."""
        return self.values[min(int(place * len(self.values)), len(self.values) - 1)]

    def near(self, value: str, place: float, reach: float) -> str:
        """Return a value or, with the chance `reach`, any other."""
        return self.at(place / reach) if place < reach else value


class Interval(NamedTuple):
    """A range of numbers, laid along the interval from 0 to 1.

    A rate of forgetting, such as 0.9 to 1, is searched by ratios of its distance from 1.
    """

    low: float
    high: float
    whole: bool = False

    @property
    def extremes(self) -> tuple[str, ...]:
        return self._text(self.low), self._text(self.high)

    def at(self, place: float) -> str:
        """Return the value at a place from 0 to 1."""
        first, last = self._scaled(self.low), self._scaled(self.high)
        value = self._unscaled(first + place * (last - first))
        # Short numbers are easier to ship, and the search cannot tell longer ones apart.
        step = abs(self._unscaled(self._scaled(value) + (last - first) / 30) - value)
        value = round(value, 0 if self.whole else -math.floor(math.log10(step)))
        return self._text(min(max(value, self.low), self.high))

    def near(self, value: str, place: float, reach: float) -> str:
        """Return a value within `reach` of another, as a share of the range."""
        try:
            inside = min(max(float(value), self.low), self.high)
        except ValueError:  # the learner starts from a word, such as "auto"
            return self.at(place)
        first, last = self._scaled(self.low), self._scaled(self.high)
        centre = (self._scaled(inside) - first) / (last - first)
        low, high = max(centre - reach, 0), min(centre + reach, 1)
        return self.at(low + place * (high - low))

    @property
    def _pole(self) -> float | None:
        """The value from which distances are taken in ratios, if they are."""
        if self.low >= 0.5 and self.high <= 1 and not self.whole:
            return 1 + (self.high == 1) * (1 - self.low) / _NEAREST_TO_ONE
        return 0.0 if 0 < _WIDE * self.low <= self.high else None

    def _scaled(self, value: float) -> float:
        return value if self._pole is None else math.log(abs(value - self._pole))

    def _unscaled(self, scaled: float) -> float:
        if self._pole is None:
            return scaled
        return self._pole + math.copysign(math.exp(scaled), self.low - self._pole)

    def _text(self, value: float) -> str:
        return str(int(value)) if self.whole else repr(float(value))


Range = Choices | Interval


def parse_range(text: str) -> tuple[str, Range]:
    """Parse `OPTION=LOW:HIGH` or `OPTION=A,B,C`. An interval is of integers if its ends are."""
    name, _, values = (piece.strip() for piece in text.partition("="))
    choices = tuple(dict.fromkeys(filter(None, map(str.strip, values.split(",")))))
    if not name or "=" not in text:
        raise ValueError(f"tune must be OPTION=LOW:HIGH or OPTION=A,B,C, not {text!r}")
    if not choices:
        raise ValueError(f"the range of {name!r} is empty: give LOW:HIGH or A,B,C")
    name = name.replace("-", "_")
    if "," in values or ":" not in values:
        return name, Choices(choices)
    ends = [end.strip() for end in values.split(":")]
    try:
        low, high = map(float, ends)
    except ValueError:
        low = high = math.nan
    if not math.isfinite(high - low):
        raise ValueError(f"the range of {name!r} must be two numbers, LOW:HIGH, not {values!r}")
    if low >= high:
        raise ValueError(f"the range {values} of {name!r} is empty: LOW must be below HIGH")
    return name, Interval(low, high, all(end.lstrip("-").isdigit() for end in ends))


_first = partial(Flag, group=FIRST)


def _reworded(name: str, flag: Flag) -> Any:
    """One of the audit's settings, with other words in the help."""
    field = AuditSettings.model_fields[name]
    checks = (one for one in field.metadata if not isinstance(one, Flag))
    return Annotated[field.annotation, *checks, flag]


_Learner: Any = _reworded("learner", _first("SPEC", "The learner as it is today.", "linucb", True))
_Defence: Any = _reworded(
    "defence", _first("SPEC[+SPEC]", "A defence to try beside the built-in ones.", repeats=True)
)


class HardenSettings(AuditSettings):
    """The settings of one audit, and what to search."""

    learner: _Learner = [Named(None, "linucb")]
    defence: _Defence = []
    tune: Annotated[
        Axis[str],
        _first(
            "OPTION=LOW:HIGH|A,B,C",
            "An option of the learner to search.",
            "a built-in learner's exploration and forgetting",
            repeats=True,
        ),
    ] = []
    max_cost: Annotated[
        float,
        PlainValidator(partial(parse_share, "max-cost")),
        _first("1%", "The most of the reward that the fix may cost on clean traffic.", "1%"),
    ] = 0.01
    trials: Annotated[
        int, Field(ge=1, le=1_000), _first("N", "The most candidates to try.", "32", kind=int)
    ] = 32

    @model_validator(mode="after")
    def _has_one_start_and_one_threat(self) -> Self:
        axes = {"data": self.data, "learner": self.learner, "budget": self.budget}
        for name, values in (
            axes | {"rounds": self.rounds, "epsilon": self.epsilon.general}
        ).items():
            if values and len(values) > 1:
                raise ValueError(f"harden takes one value of {name}, and was given {len(values)}")
        names = [parse_range(text)[0] for text in self.tune]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"tune names the option {twice[0]!r} twice")
        return self

    @property
    def tuned(self) -> dict[str, Range]:
        return dict(map(parse_range, self.tune))
