"""Typed rows that are flat in JSON: the estimate `x` is the keys `x` and `x_ci` there."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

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


class Record(BaseModel):
    """A field whose default is None is left out of the JSON while it is None."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)
    omits_missing: ClassVar[bool] = False  # whether an unknown estimate is left out too

    @classmethod
    @cache
    def _estimate_keys(cls) -> list[str]:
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
        values = dict(given)
        for key in cls._estimate_keys():
            if key in values and not isinstance(mean := values[key], Estimate):
                interval = values.pop(f"{key}_ci", None)
                values[key] = MISSING if mean is None else {"mean": mean, "interval": interval}
        return values

    @model_serializer(mode="wrap")
    def _flat(self, nested: SerializerFunctionWrapHandler) -> dict[str, Any]:
        estimates, optional = self._estimate_keys(), self._optional_keys()
        flat = {}
        for key, value in nested(self).items():
            if key in estimates:
                mean, interval = value["mean"], value["interval"]
                if self.omits_missing and math.isnan(mean):
                    continue
                flat[key] = None if math.isnan(mean) else mean
                flat[f"{key}_ci"] = interval and list(interval)
            elif value is not None or key not in optional:
                flat[key] = value
        return flat

    @classmethod
    def of(cls, *groups: "Mapping[str, object] | Record", **fields: object) -> Self:
        """From groups of fields, each a mapping or another record, and from single fields."""
        merged = {name: value for group in groups for name, value in dict(group).items()}
        return cls.model_validate(merged | fields)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)
