"""The setting `data`, parsed once into a value, and the options that may follow a path."""

import glob
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, Field, ValidationError

from mithridate.core.errors import InputError, explain, nearest_hint
from mithridate.core.limits import MAX_ARMS, MAX_FEATURES
from mithridate.core.parts import part, split_spec

T = TypeVar("T")

# Each is a part of that name in `bandits.worlds`.
BUILT_IN_DATA = ("digits", "wine", "synthetic", "shop", "market", "likes", "movielens")


def _split_names(value: Any) -> Any:
    return value.split(":") if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]  # a list, or text with colons
Arms = Annotated[int, Field(ge=2, le=MAX_ARMS)]
Features = Annotated[int, Field(ge=1, le=MAX_FEATURES)]


@part
class TableOptions:
    """What cannot be told safely from a file's bytes, and a query that reshapes its rows."""

    query: str | None = None  # one SELECT in DuckDB's SQL, in which `source` is the file
    encoding: str = "utf-8"  # any of Python's codec names, such as `cp1252`
    skip: Annotated[int, Field(ge=0, le=1_000)] | None = None  # lines above the header
    #: `backslash` for quotation marks as Spark and MySQL write them.
    escape: Literal["quote", "backslash"] = "quote"
    #: `comma` for 3,5 or `point` for 15,000.5; `auto` refuses what could be either.
    decimal: Literal["auto", "point", "comma"] = "auto"
    #: `day-first` or `month-first`, where no row settles the order.
    dates: Literal["auto", "day-first", "month-first"] = "auto"


@part
class ColumnOptions(TableOptions):
    """Columns to leave out, to treat as text, or to keep as features whatever they look like."""

    ignore: Names = ()  # columns to leave out
    categories: Names = ()  # columns to treat as text, however many values they have
    keep: Names = ()  # columns to keep as features, though they look like ids or outcomes


@part
class LayoutOptions:
    """Each option is `auto`, `none`, or names and patterns of features."""

    #: The features that describe the request: `auto`, `none`, or names and patterns.
    shared: Names = ("auto",)
    one_hot: Names = ("auto",)  # the groups of one-hot features, given in the same way


def option_names(options: Any) -> list[str]:
    """List the options of a part, or of its class."""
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


_FEATURE_LISTS = ("request_features", "item_features", "candidate_features")


@dataclass(frozen=True, eq=False)
class DataSpec:
    """A built-in name, a path, or data in memory. A built-in name wins over a file of that name."""

    source: str  # in memory, "table" or "traffic"
    options: Mapping[str, Any] = field(default_factory=dict)
    memory: Mapping[str, Any] | None = None  # DataFrames or arrays, by name
    text: str | None = None  # the SPEC, unless it came as a mapping or a DataFrame

    @classmethod
    def parse(cls, value: Any) -> Self:
        """Parse `NAME` or `PATH` with any `,key=value` options, a mapping, or a DataFrame."""
        if isinstance(value, cls):
            return value
        if isinstance(value, str | os.PathLike):
            return cls(*_split_source(os.fspath(value)), text=os.fspath(value))
        if hasattr(value, "columns"):
            return cls("table", memory={"table": value})
        if not isinstance(value, Mapping):
            raise InputError(
                f"data must be a name, a path, a DataFrame or a mapping, not {value!r:.60}"
            )
        entries = dict(value)
        options = split_spec(f"data,{entries.pop('options', '')}")[1]
        if "table" in entries:
            frames = {key: one for key, one in entries.items() if hasattr(one, "columns")}
            frames["table"] = entries["table"]
            others = {key: one for key, one in entries.items() if key not in frames}
            return cls("table", options | _stated(others), frames)
        if "path" in entries:
            source, more = _split_source(str(entries.pop("path")))
            return cls(source, more | options | _stated(entries))
        if all(isinstance(one, str) for one in entries.values()) or "query" in entries:
            raise InputError('the table of data has no path; add path = "FILE" to it')
        return cls("traffic", options, entries)

    @property
    def is_built_in(self) -> bool:
        return self.source in BUILT_IN_DATA

    @property
    def path(self) -> Path:
        return Path(os.path.abspath(_expanded(self.source)))  # noqa: PTH100 (a link keeps its name)

    @property
    def label(self) -> str:
        """What a result calls it. A full description would be too long for a name."""
        options = sorted(self.options.items())
        if self.text is None and self.options.keys() & {"query", *_FEATURE_LISTS}:
            options = []
        return ",".join([self.path.name, *(f"{key}={value}" for key, value in options)])


def _stated(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table's keys as options. One that describes a log has no features but its lists."""
    options = {
        str(key).replace("-", "_"): [*map(str, one)] if isinstance(one, list | tuple) else str(one)
        for key, one in entries.items()
        if one is not None
    }
    return {"request_features": []} | options if options.keys() & {"rows", "action"} else options


def find_source(spec: str, is_source: Callable[[str], bool]) -> tuple[str, list[str]] | None:
    """Split a SPEC into the longest start that is a source, and its options as they were typed.

    A file's name may hold a comma, so the first comma need not end it.
    """
    pieces = spec.split(",")
    for end in range(len(pieces), 0, -1):
        if (source := ",".join(pieces[:end]).strip()) and is_source(source):
            return source, pieces[end:]
    return None


def _split_source(spec: str) -> tuple[str, dict[str, str]]:
    """Return the built-in name or the file that a SPEC starts with, and its options."""
    if found := find_source(spec, lambda name: name in BUILT_IN_DATA or _exists(_expanded(name))):
        source, options = found
        return source, split_spec(",".join([Path(source).name.replace(",", " "), *options]))[1]
    pieces = spec.split(",")
    while len(pieces) > 1 and "=" in pieces[-1]:
        pieces.pop()
    raise InputError(_not_found(",".join(pieces).strip()))


def _exists(path: str) -> bool:
    """Whether it names a file, or is a pattern that matches one."""
    return os.path.exists(path) or any(glob.iglob(path, recursive=True))  # noqa: PTH110, PTH207


def _expanded(source: str) -> str:
    return os.path.expanduser(source)  # noqa: PTH111 (pathlib raises for an unknown ~user)


def _not_found(source: str) -> str:
    if "://" in source:
        return f"{source} is an address. Download the file, and give its path."
    path = Path(_expanded(source))
    if not path.suffix and path.name == source:
        return f"no data set or file {source!r}; {nearest_hint(source, BUILT_IN_DATA)}"
    try:
        neighbours = [entry.name for entry in path.parent.iterdir()]
    except OSError:
        neighbours = []
    close = get_close_matches(path.name, neighbours, n=1)
    return f"no such file: {source}" + (f"; did you mean {close[0]!r}?" if close else "")
