"""A rule's file: writing it safely, and checking all of it as it is loaded."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from mithridate.rules.columns import canonical_id
from mithridate.rules.memory import Memory
from mithridate.rules.times import CLOCK_ROWS, Clock

FORMAT = 2
_SINCE_FORMAT_2 = {"clock", "extremes"}


class SavedRule(BaseModel):
    format: Literal[1, 2]
    spec: str
    columns: dict[str, str]
    memories: list[dict[str, list[list[tuple[Any, Any]]]]]


def restore(memory: Memory, tables: dict[str, Any], format: int) -> None:
    """Fill a rule's empty memory from its saved tables, or raise ValueError."""
    expected = memory.keys() - (_SINCE_FORMAT_2 if format == 1 else set())
    if tables.keys() != expected:
        raise ValueError(f"its tables are not {', '.join(sorted(expected))}")
    for name, generations in tables.items():
        memory[name].restore(_with_canonical_ids(generations) if format == 1 else generations)
    if format == 1 and "clock" in memory:
        memory["clock"]["all"] = Clock(rows=CLOCK_ROWS)  # the stream began long ago


def _with_canonical_ids(generations: list[list[tuple[Any, Any]]]) -> list[list[tuple[Any, Any]]]:
    """Format 1 kept each id as its batch spelt it."""

    def canonical(key: Any) -> Any:
        return [*map(canonical_id, key)] if isinstance(key, list) else canonical_id(key)

    def exact(cell: Any) -> Any:
        """Ids that passed through floats were accepted then."""
        if isinstance(cell, list):
            return [*map(exact, cell)]
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    return [[(canonical(exact(key)), value) for key, value in pairs] for pairs in generations]


def describe_fault(error: ValueError) -> str:
    """Without the value at fault, which may be an account's id."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    place = first["loc"][0] if error.title == SavedRule.__name__ and first["loc"] else "its state"
    return f"{place}: {first['msg']}"


def write_atomically(path: Path, text: str) -> None:
    """Replace a file, or the one that a link names. It keeps its mode, and survives a crash."""
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    # The draft is private until it has the mode of the file that it replaces.
    mode = 0o600 if path.exists() else 0o666
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            if path.exists():
                _copy_permissions(path, draft)
            os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _copy_permissions(source: Path, target: Path) -> None:
    if os.name == "posix":
        status = source.stat()
        with suppress(PermissionError):  # only root may give a file away
            os.chown(target, status.st_uid, status.st_gid)
    shutil.copymode(source, target)
