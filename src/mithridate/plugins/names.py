"""How SPECs are named and joined, as in `v2=policy.py:make` and `implicit+agent.py:make`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from mithridate.core.parts import split_spec

_NAMED = re.compile(r"\s*(\w[\w .+-]*?)\s*=\s*(.+)", re.DOTALL)


class Named(NamedTuple):
    name: str | None
    spec: Any


def split_name(spec: Any) -> Named:
    found = isinstance(spec, str) and _NAMED.fullmatch(spec)
    # A file's own path may hold an equals sign.
    if not found or (".py:" in spec and Path(spec.partition(".py:")[0] + ".py").is_file()):
        return Named(None, spec)
    return Named(found[1], found[2])


def spec_label(spec: str | Callable[..., Any]) -> str:
    """How results name a SPEC or a factory that has no short name."""
    if callable(spec):
        return getattr(spec, "__name__", type(spec).__name__)
    name, options = split_spec(spec)
    return ",".join([name, *(f"{key}={value}" for key, value in options.items())])


def mixed_pieces(spec: str) -> list[str]:
    """The members of `A+B`. A file's own path may hold a plus, and so may a number such as 1e+3."""
    path, mark, rest = spec.partition(".py:")
    if not (mark and Path(f"{path}.py").is_file()):
        path, mark, rest = "", "", spec
    first, *others = re.split(r"\+(?!\d)", rest)
    return [path + mark + first, *others]
