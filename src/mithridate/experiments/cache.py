"""What this machine keeps between commands: here, since a result folder may be sent on."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_dir

from mithridate.core.errors import InputError
from mithridate.core.files import write_atomically
from mithridate.core.opened import fingerprint

COMPILED = "compiled"  # the folder of JAX's compiled code


def cache_folder() -> Path:
    return Path(os.environ.get("MITHRIDATE_CACHE") or user_cache_dir("mithridate")).absolute()


def digest(value: Any) -> str:
    """Of plain JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def remember(name: str, files: Mapping[str, str], **more: Any) -> None:
    """Keep the fingerprints of some files. Where that cannot be done, work is only done again."""
    record = {"working_folder": str(Path.cwd()), "files": files, **more}
    with suppress(InputError):
        write_atomically(_path(name), json.dumps(record).encode())


def recall(name: str) -> dict[str, Any] | None:
    """The record, if all its files are unchanged, and relative paths still lead to them."""
    try:
        record: dict[str, Any] = json.loads(_path(name).read_bytes())
    except (OSError, ValueError):
        return None
    is_current = record["working_folder"] == str(Path.cwd()) and all(
        fingerprint(Path(path)) == mark for path, mark in record["files"].items()
    )
    return record if is_current else None


def _path(name: str) -> Path:
    return cache_folder() / "files-read" / f"{digest(name)}.json"
