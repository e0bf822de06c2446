"""From the options of a SPEC, which are text, to the values that a user's factory takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import pydantic

from mithridate.core.errors import InputError, explain


def converted(
    options: Mapping[str, Any], factory: Callable[..., Any], owner: str
) -> dict[str, Any]:
    """Each takes the type of its parameter's annotation, or else of its default."""
    values = {}
    for key, text in options.items():
        parameter = inspect.signature(factory, eval_str=True).parameters[key]
        kind: Any = parameter.annotation
        if kind is parameter.empty:
            either = Annotated[int | float | str, pydantic.Field(union_mode="left_to_right")]
            kinds = {bool: bool, str: str, int: int | float, float: float}
            kind = kinds.get(type(parameter.default), either)
        try:
            values[key] = pydantic.TypeAdapter(kind).validate_python(text)
        except pydantic.ValidationError as error:
            raise InputError(f"{owner}: {explain(error).replace('the value', key)}") from None
    return values
