"""Experiment files, and the `KEY=VALUE` changes that override them."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mithridate.core.errors import InputError

MAX_FILE_BYTES = 1_000_000


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not TOML: {error}. Text, paths and shares such as '4%' go in plain quotes"
        ) from None


def dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    """Nested tables as one, in which `{"a": {"b": 1}}` is `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in dotted(value).items()}
        else:
            flat[key] = value
    return flat


def _parse_assignment(text: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`. A list or quoted text is TOML; the rest stays text, as a flag's does."""
    key, equals, value = (piece.strip() for piece in text.partition("="))
    if not (key and equals):
        raise InputError(f"--set takes KEY=VALUE, not {text!r}")
    key = key.replace("-", "_")
    if not re.match(r"""["'\[]""", value):
        return key, value
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        raise InputError(
            f"""cannot read {value!r}; write a list as in TOML: --set '{key}=["a", "b"]'"""
        ) from None


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in map(_parse_assignment, texts):
        if key in settings:
            raise InputError(
                f"""{key} is set twice; for several values write --set '{key}=["a", "b"]'"""
            )
        settings[key] = value
    return settings
