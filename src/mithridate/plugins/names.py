"""The short name that a user may put before a SPEC, as in `v2=policy.py:make`."""

import re
from pathlib import Path
from typing import Any, NamedTuple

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
