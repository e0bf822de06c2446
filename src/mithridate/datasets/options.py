"""What a user may say of any table, after its path."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, Field, ValidationError

from mithridate.core.errors import InputError, explain, nearest_hint
from mithridate.core.limits import MAX_ARMS, MAX_FEATURES
from mithridate.core.parts import part

T = TypeVar("T")


def _split(value: Any) -> Any:
    return value.split(":") if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]  # a list, or text with colons
Arms = Annotated[int, Field(ge=2, le=MAX_ARMS)]
Features = Annotated[int, Field(ge=1, le=MAX_FEATURES)]


@part
class TableOptions:
    """What cannot be told safely from a file's bytes, and a query that reshapes its rows."""

    query: str | None = None
    encoding: str = "utf-8"
    skip: Annotated[int, Field(ge=0, le=1_000)] | None = None
    escape: Literal["quote", "backslash"] = "quote"
    decimal: Literal["auto", "point", "comma"] = "auto"  # a point, unless it may mark thousands
    dates: Literal["auto", "day-first", "month-first"] = "auto"


@part
class ColumnOptions(TableOptions):
    """Columns to leave out, to treat as text, or to keep as features whatever they look like."""

    ignore: Names = ()
    categories: Names = ()
    keep: Names = ()


@part
class LayoutOptions:
    """Each option is `auto`, `none`, or names and patterns of features."""

    shared: Names = ("auto",)
    one_hot: Names = ("auto",)


def option_names(options: Any) -> list[str]:
    return [field.name for field in fields(options)]


def parse_options(defaults: T, given: Mapping[str, Any], owner: str) -> T:
    """Apply the user's options. A fixed choice may be in any case, and a near miss gets a hint."""
    changes, types = dict(given), get_type_hints(type(defaults))
    for key, value in given.items():
        if key not in (names := option_names(defaults)):
            raise InputError(f"{owner} has no option {key!r}; {nearest_hint(key, names)}")
        # A choice may be optional, and so be the first member of a union.
        for kind in (types[key], *get_args(types[key])[:1]):
            if get_origin(kind) is Literal and not str(value).isdecimal():
                changes[key] = str(value).lower()
                if changes[key] not in get_args(kind):
                    hint = nearest_hint(str(value), get_args(kind))
                    raise InputError(f"{owner}: unknown {key} {value!r}; {hint}")
    try:
        return replace(defaults, **changes)  # type: ignore[type-var]
    except ValidationError as error:
        raise InputError(f"{owner}: {explain(error)}") from None
