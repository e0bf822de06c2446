"""What the settings of both domains share."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mithridate.errors import InputError, explain, nearest_hint
from mithridate.limits import MAX_SEEDS

T = TypeVar("T")


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]


def _as_numbers(value: Any) -> Any:
    if isinstance(value, str):
        return [piece.strip() for piece in value.split(",")]
    return _as_list(value)


# An axis of the grid: one value or a list. Numbers may also come as comma-separated text.
Axis = Annotated[list[T], BeforeValidator(_as_list)]
NumberAxis = Annotated[list[T], BeforeValidator(_as_numbers), Field(min_length=1)]


class Settings(BaseModel):
    """One experiment. The fields are the keys of an experiment file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    title: str = ""
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)] = 5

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
