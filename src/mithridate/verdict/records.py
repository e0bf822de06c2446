"""Estimates with their intervals, and typed rows that hold them as the keys `x` and `x_ci`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from scipy.special import betaincinv, stdtrit

NO_FIGURE = "–"
FALSE_ALARMS = 0.05  # the share of clean runs in which the monitors may sound


def half_width(samples: ArrayLike, comparisons: int = 1) -> np.ndarray:
    """Half the 95% t interval of the mean over the first axis; NaN with one sample.

    With several `comparisons` the intervals hold for all of them at once (Bonferroni).
    """
    values = np.asarray(samples, dtype=float)
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], np.nan)
    quantile = stdtrit(count - 1, 1 - 0.025 / comparisons)
    return np.asarray(quantile * values.std(axis=0, ddof=1) / np.sqrt(count))


def interval(samples: ArrayLike, comparisons: int = 1) -> list[float] | None:
    """`[low, high]` of the mean, or None with one sample."""
    half = float(half_width(samples, comparisons))
    if np.isnan(half):
        return None
    mean = float(np.mean(np.asarray(samples, dtype=float)))
    return [mean - half, mean + half]


def within(
    bounds: list[float] | None, least: float = 0.0, most: float = np.inf
) -> list[float] | None:
    """An interval, cut to the range that its figure can take."""
    return bounds and [float(np.clip(end, least, most)) for end in bounds]


def share_interval(samples: ArrayLike, comparisons: int = 1) -> list[float] | None:
    return within(interval(samples, comparisons), 0.0, 1.0)


def count_interval(events: int, trials: int) -> list[float] | None:
    """The exact 95% interval of a share of yes-or-no outcomes (Clopper and Pearson)."""
    if trials < 2:
        return None
    low = betaincinv(events, trials - events + 1, 0.025) if events else 0.0
    high = betaincinv(events + 1, trials - events, 0.975) if events < trials else 1.0
    return [float(low), float(high)]


def figure(value: float | None, bounds: Sequence[float] | None = None, style: str = ",.0f") -> str:
    """`12 [9, 15]`, in the given format. Small amounts get decimals all the same."""
    if value is None or np.isnan(value):
        return NO_FIGURE
    ends = np.abs([value, *(bounds or ())])
    if style == ",.0f" and 0 < ends.max() < 10 and (ends % 1).any():
        style = f".{min(1 - math.floor(math.log10(ends.max())), 6)}f"
    text = format(value, "z" + style)
    return f"{text} [{bounds[0]:z{style}}, {bounds[1]:z{style}}]" if bounds else text


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval. `f"{estimate:.1%}"` writes both."""

    mean: float = math.nan  # where the figure does not exist
    interval: tuple[float, float] | None = None

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.mean)

    @property
    def low(self) -> float:
        return self.interval[0] if self.interval else math.nan

    @property
    def high(self) -> float:
        return self.interval[1] if self.interval else math.nan

    def times(self, factor: float) -> "Estimate":
        low, high = sorted((factor * self.low, factor * self.high))
        return Estimate(factor * self.mean, self.interval and (low, high))

    def within(self, least: float = -math.inf, most: float = math.inf) -> "Estimate":
        """With its interval cut to the range that the figure can take."""
        low, high = (float(min(max(end, least), most)) for end in (self.low, self.high))
        return Estimate(self.mean, self.interval and (low, high))

    def __format__(self, style: str) -> str:
        return figure(self.mean, self.interval, style or ",.0f")


MISSING = Estimate()
Fields = dict[str, Any]  # some of a record's fields, by name


def flattened(key: str, estimate: Estimate) -> Fields:
    """Return an estimate's two keys of the JSON."""
    mean = estimate.mean if estimate.is_known else None
    return {key: mean, f"{key}_ci": estimate.interval and list(estimate.interval)}


def gathered(flat: Mapping[str, Any], keys: Iterable[str]) -> Fields:
    """Join each of these keys of the JSON with its interval."""
    values = dict(flat)
    for key in keys:
        if key in values and not isinstance(mean := values[key], Estimate):
            interval = values.pop(f"{key}_ci", None)
            values[key] = MISSING if mean is None else {"mean": mean, "interval": interval}
    return values


class Record(BaseModel):
    """A field whose default is None is left out of the JSON while it is None."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    @classmethod
    @cache
    def estimate_keys(cls) -> list[str]:
        fields = cls.model_fields.items()
        return [field.alias or name for name, field in fields if field.annotation is Estimate]

    @classmethod
    @cache
    def _optional_keys(cls) -> list[str]:
        fields = cls.model_fields.items()
        return [field.alias or name for name, field in fields if field.default is None]

    @model_validator(mode="before")
    @classmethod
    def _gathered(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return gathered(given, cls.estimate_keys())

    @model_serializer(mode="wrap")
    def _flat(self, nested: SerializerFunctionWrapHandler) -> dict[str, Any]:
        estimates, optional = self.estimate_keys(), self._optional_keys()
        flat: Fields = {}
        for key, value in nested(self).items():
            if key in estimates:
                flat |= flattened(key, Estimate(**value))
            elif value is not None or key not in optional:
                flat[key] = value
        return flat

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)
