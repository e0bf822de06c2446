"""The built-in names and their options, known without JAX, so that a slip is refused at once.

`python -m mithridate.catalogue` writes `names.json` from the registries, and a test compares them.
"""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import split_spec

FILE = Path(__file__).with_suffix(".json")


@cache
def known() -> dict[str, dict[str, Any]]:
    """By kind and name: a line `about` it, its `options`, and the `slots` among those."""
    names: dict[str, dict[str, Any]] = json.loads(FILE.read_bytes())
    return names


def check_names(specs: Iterable[Any], noun: str, *kinds: str, others: Iterable[str] = ()) -> None:
    """Only what could be a built-in name is judged here. Values are left to the part itself."""
    entries = {name: entry for kind in kinds for name, entry in known()[kind].items()}
    for spec in specs:
        name, options = split_spec(spec) if isinstance(spec, str) else ("", {})
        if name in entries:
            _check_options(entries[name], options, f"{noun} {name!r}")
        elif name.replace("-", "").replace("_", "").isalnum() and name not in others:
            raise InputError(f"unknown {noun} {name!r}; {nearest_hint(name, [*entries, *others])}")


def _check_options(entry: Mapping[str, Any], options: Mapping[str, str], owner: str) -> None:
    valid = entry.get("options", "")
    for key, value in options.items() if "options" in entry else ():
        if (name := key.partition(".")[0]) not in valid.split():
            raise InputError(f"{owner} has no option {name!r}; {nearest_hint(name, valid.split())}")
        noun, choices = entry.get("slots", {}).get(key, (None, ""))
        if noun and value not in choices.split():
            raise InputError(f"unknown {noun} {value!r}; {nearest_hint(value, choices.split())}")
