"""The values that an option may take, laid along the interval from 0 to 1."""

import math
from typing import NamedTuple

_WIDE = 8  # a range whose ends are this many times apart is searched by ratios
_NEAREST_TO_ONE = 300  # a range that ends at 1 is searched down to this part of its width from 1


class Choice(NamedTuple):
    values: tuple[str, ...]

    @property
    def extremes(self) -> tuple[str, ...]:
        return self.values

    def at(self, place: float) -> str:
        return self.values[min(int(place * len(self.values)), len(self.values) - 1)]

    def near(self, value: str, place: float, reach: float) -> str:
        return self.at(place / reach) if place < reach else value


class Interval(NamedTuple):
    """A rate of forgetting, such as 0.9 to 1, is searched by ratios of its distance from 1."""

    low: float
    high: float
    whole: bool = False

    @property
    def extremes(self) -> tuple[str, ...]:
        return self._text(self.low), self._text(self.high)

    def at(self, place: float) -> str:
        first, last = self._scaled(self.low), self._scaled(self.high)
        value = self._unscaled(first + place * (last - first))
        # Short numbers are easier to ship, and the search cannot tell longer ones apart.
        step = abs(self._unscaled(self._scaled(value) + (last - first) / 30) - value)
        value = round(value, 0 if self.whole else -math.floor(math.log10(step)))
        return self._text(min(max(value, self.low), self.high))

    def near(self, value: str, place: float, reach: float) -> str:
        """Within `reach` of a value, as a share of the range."""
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


Range = Choice | Interval


def parse_range(text: str) -> tuple[str, Range]:
    """`OPTION=LOW:HIGH` or `OPTION=A,B,C`. An interval is of whole numbers if its ends are."""
    name, _, values = (piece.strip() for piece in text.partition("="))
    choices = tuple(dict.fromkeys(filter(None, map(str.strip, values.split(",")))))
    if not name or "=" not in text:
        raise ValueError(f"tune must be OPTION=LOW:HIGH or OPTION=A,B,C, not {text!r}")
    if not choices:
        raise ValueError(f"the range of {name!r} is empty: give LOW:HIGH or A,B,C")
    name = name.replace("-", "_")
    if "," in values or ":" not in values:
        return name, Choice(choices)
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
