"""What a user may say of a table, after its path."""

from typing import Annotated, Literal

from pydantic import Field

from mithridate.core.limits import MAX_ARMS
from mithridate.core.parts import part


@part
class TextOptions:
    """What cannot be told safely from a text file's bytes."""

    encoding: str = "utf-8"
    skip: Annotated[int, Field(ge=0, le=1_000)] | None = None
    decimal: Literal["auto", "point", "comma"] = "auto"  # a point, unless it may mark thousands
    dates: Literal["auto", "day-first", "month-first"] = "auto"


@part
class ColumnOptions(TextOptions):
    """Columns to leave out, to treat as text, or to keep as features whatever they look like."""

    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()


@part
class TableLogOptions(ColumnOptions):
    """The column that plays each part in a log, or `none`; and how its rows are to be read."""

    action: str | None = None
    reward: str | None = None
    cost: str | None = None
    propensity: str | None = None
    request: str | None = None
    chosen: str | None = None
    position: str | None = None
    event: str | None = None
    user: str | None = None
    time: str | None = None
    age: str | None = None
    value: str | None = None
    spend: str | None = None
    count: str | None = None
    outcomes: tuple[str, ...] = ()
    items: str | None = None
    users: str | None = None
    blank: Literal["refuse", "zero", "unanswered"] = "refuse"
    repeats: Literal["drop", "keep"] = "drop"
    offer: Literal["auto", "all"] = "auto"
    cap: Annotated[float, Field(gt=0)] | None = None
    top_items: Annotated[int, Field(ge=2, le=MAX_ARMS)] | None = None
