"""Typed rows that are flat in JSON: the estimate `x` is the keys `x` and `x_ci` there."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from mithridate.core.statistics import figure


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
