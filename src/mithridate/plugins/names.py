"""How SPECs are named and joined, as in `v2=policy.py:make` and `implicit+agent.py:make`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from mithridate.core.parts import split_spec

_NAMED = re.compile(r"\s*([^,=\s][^,=]*?)\s*=\s*(.+)", re.DOTALL)


class Named(NamedTuple):
    name: str | None
    spec: Any


def split_name(spec: Any, folder: Path = Path()) -> Named:
    found = isinstance(spec, str) and _NAMED.fullmatch(spec)
    # A file's own path may hold an equals sign.
    if not found or _starts_with_a_file(spec, folder):
        return Named(None, spec)
    return Named(found[1], found[2])


def spec_label(spec: str | Callable[..., Any]) -> str:
    """How results name a SPEC or a factory that has no short name."""
    if callable(spec):
        return getattr(spec, "__name__", type(spec).__name__)
    name, options = split_spec(spec)
    return ",".join([name, *(f"{key}={value}" for key, value in options.items())])


def mixed_pieces(spec: str, folder: Path = Path()) -> list[str]:
    """The members of `A+B`. A file's own path may hold a plus, and so may a number such as 1e+3."""
    start = spec.index(".py:") if _starts_with_a_file(spec, folder) else 0
    if not (plus := re.compile(r"\+(?!\d)").search(spec, start)):
        return [spec]
    return [spec[: plus.start()], *mixed_pieces(spec[plus.end() :], folder)]


def _starts_with_a_file(spec: str, folder: Path) -> bool:
    path, mark, _ = spec.partition(".py:")
    return bool(mark) and os.path.isfile(folder / f"{path}.py")  # noqa: PTH113 (any text may come)
