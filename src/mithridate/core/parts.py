"""Parts: frozen, validated settings objects, and the SPEC text that names them.

A part is hashable, so it is static under `jit`. Its fields are at once the Python API, the options
of a SPEC (`NAME,key=value,slot=NAME,slot.key=value`) and the input of a job's hash.
"""

import dataclasses
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar, cast, dataclass_transform

import pydantic

from mithridate.core.errors import InputError, explain, nearest_hint

T = TypeVar("T")

COMMAND = "cmd:"  # opens a SPEC whose whole rest is a command line, and so has no options
_CONFIG = pydantic.ConfigDict(extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def part(cls: type[T]) -> type[T]:
    """Make a class a frozen, keyword-only pydantic dataclass."""
    decorate = pydantic.dataclasses.dataclass(frozen=True, kw_only=True, config=_CONFIG)
    return cast("type[T]", decorate(cls))


class Deferred(NamedTuple):
    """Stands for a part whose module is slow to import. It is the one of its name in `PARTS`."""

    module: str


class Registry(Mapping[str, T], Generic[T]):
    """The named parts of one kind. A SPEC picks one and changes its options."""

    def __init__(self, kind: str, named: Mapping[str, T | Deferred]) -> None:
        self.kind = kind
        self._named = dict(named)

    def __getitem__(self, name: str) -> T:
        entry = self._named[name]
        if isinstance(entry, Deferred):
            return cast("T", import_module(entry.module).PARTS[name])
        return entry

    def __contains__(self, name: object) -> bool:
        return name in self._named

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)

    def build(self, spec: str, others: Iterable[str] = ()) -> T:
        """Return the part that a SPEC names, with its options. A hint may also offer `others`."""
        name, options = split_spec(spec)
        if name not in self:
            hint = nearest_hint(name, [*self, *others])
            raise InputError(f"unknown {self.kind} {name!r}; {hint}")
        return with_options(self[name], options, f"{self.kind} {name!r}")

    def check(self, specs: Iterable[object], others: Collection[str] = ()) -> None:
        """Refuse a misspelt name or option, before any slow work.

        Users' code, paths and the names in `others` pass. A deferred part is imported only if it is
        given options.
        """
        for spec in specs:
            if not isinstance(spec, str) or spec in self:
                continue
            name = split_spec(spec)[0]
            if re.fullmatch(r"[\w-]+", name) and name not in others:
                self.build(spec, others)

    def spec_of(self, value: object) -> str:
        """Return the one SPEC that stands for a part, however it was spelt. It names no class."""
        if isinstance(own := getattr(value, "spec", None), str):
            return own  # users' code
        name, options = self._spelling(value)
        return ",".join([name, *(f"{key}={text}" for key, text in sorted(options.items()))])

    def _spelling(self, value: object) -> tuple[str, dict[str, str]]:
        """The name from which the fewest options lead to it, and those options."""
        loaded = (
            (name, self[name])
            for name, entry in self._named.items()
            if not isinstance(entry, Deferred) or entry.module in sys.modules
        )
        alike = [(name, named) for name, named in loaded if type(named) is type(value)]
        spellings = [(name, _changes(named, value)) for name, named in alike]
        return min(spellings, key=lambda spelling: (len(spelling[1]), spelling[0]))


def _changes(original: Any, changed: Any) -> dict[str, str]:
    options = {}
    for field in dataclasses.fields(original):
        name, inner = field.name, {}
        if (old := getattr(original, name)) == (new := getattr(changed, name)):
            continue
        if "registry" in field.metadata:
            options[name], inner = field.metadata["registry"]._spelling(new)
        elif dataclasses.is_dataclass(new):
            inner = _changes(old, new)
        else:
            options[name] = ":".join(map(str, new)) if isinstance(new, tuple) else str(new)
        options |= {f"{name}.{key}": text for key, text in inner.items()}
    return options


def slot(registry: Registry[T], default: str) -> T:
    """Declare a field that holds another part, which a SPEC can swap by name."""
    return dataclasses.field(default=registry.build(default), metadata={"registry": registry})


def split_spec(spec: str) -> tuple[str, dict[str, str]]:
    """Split `NAME,key=value,...` into the name and its options."""
    if spec.startswith(COMMAND):
        return spec, {}
    name, *pieces = (piece.strip() for piece in spec.split(","))
    options: dict[str, str] = {}
    for piece in filter(None, pieces):
        key, equals, value = piece.partition("=")
        key = key.strip().replace("-", "_")
        if not equals:
            raise InputError(
                f"{piece!r} in {spec!r} is not key=value; to name several, repeat the flag"
            )
        if key in options:
            raise InputError(f"option {key!r} is given twice in {spec!r}")
        options[key] = value.strip()
    return name, options


def with_options(original: T, options: Mapping[str, str], owner: str) -> T:
    """Copy a part with some options changed. Items of a tuple are separated by colons.

    `owner` names the part in an error.
    """
    fields = {field.name: field for field in dataclasses.fields(cast("Any", original))}
    changes: dict[str, Any] = {}
    nested: dict[str, dict[str, str]] = {}
    for key, value in options.items():
        name, _, inner = key.partition(".")
        if name not in fields:
            raise InputError(f"{owner} has no option {name!r}; {nearest_hint(name, fields)}")
        current = getattr(original, name)
        if inner:
            if not dataclasses.is_dataclass(current):
                raise InputError(f"{owner}: {name!r} is a plain option, so {key!r} means nothing")
            nested.setdefault(name, {})[inner] = value
        elif "registry" in fields[name].metadata:
            changes[name] = fields[name].metadata["registry"].build(value)
        else:
            changes[name] = value.split(":") if isinstance(current, tuple) else value
    for name, inner_options in nested.items():
        inner_part = changes.get(name, getattr(original, name))
        changes[name] = with_options(inner_part, inner_options, f"the {name} of {owner}")
    try:
        return dataclasses.replace(cast("Any", original), **changes)
    except pydantic.ValidationError as error:
        raise InputError(f"{owner}: {explain(error)}") from None


def describe(value: Any) -> Any:
    """Return a part as JSON data for a job's hash, with its classes. Users' code names itself."""
    if callable(identity := getattr(value, "identity", None)):
        return identity()
    if dataclasses.is_dataclass(value):
        fields = {f.name: describe(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"part": type(value).__name__, **fields}
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    return value


def summarise_part(value: object) -> str:
    """Return the first line of a part's docstring."""
    return (type(value).__doc__ or "").strip().partition("\n")[0]
