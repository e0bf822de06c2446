"""Rules that decide which rows of feedback a learner is taught. An audit plays this very code.

This package needs only NumPy and pydantic, since teams import it into their own pipelines.
"""

import json
import os
import re
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import with_options
from mithridate.rules.builtin import ROLES, RULES, RowRule
from mithridate.rules.columns import (
    CLOCK_ROWS,
    Batch,
    Clock,
    Mask,
    Memory,
    Notation,
    Rows,
    canonical_id,
    read_column,
)

__all__ = ["Rule"]

FORMAT = 2  # of a saved rule
_SINCE_FORMAT_2 = {"clock", "extremes"}

# Each keyword of the notation, with the columns whose reading it affects.
_NOTATION = {
    "blank": {"reward"},
    "dates": {"time"},
    "decimal": {"reward", "age"},
    "time_unit": {"time"},
}


class Rule:
    """One built-in rule or a chain of them, with all that it remembers of the rows so far.

    Args:
        spec: As `--defence` takes it. In a chain, a rule sees what those to its left admitted.
        **keywords: Your column for each of `user`, `item`, `reward` (or `cost`), `time` and `age`
            (in days) that the rules need, and `chosen` if some rows were not shown. `blank`,
            `dates`, `decimal` and `time_unit` say how the cells are written.

    Raises:
        InputError: If a rule, an option or a keyword is unknown, or a needed column is not named.

    Example:
        rule = Rule("click-rate,limit=5+flood", user="user_id", item="item_id", reward="click")
        learner.learn(rows[rule.admit(rows)])
    """

    def __init__(self, spec: str | RowRule, **keywords: str) -> None:
        if unknown := keywords.keys() - {*ROLES, *_NOTATION}:
            key = min(unknown)
            hint = nearest_hint(key, (*ROLES, *_NOTATION))
            raise InputError(f"a rule has no keyword {key!r}; {hint}")
        if "reward" in keywords and "cost" in keywords:
            raise InputError("a rule takes reward= or cost=, and not both")
        notation = {key: keywords[key] for key in _NOTATION if key in keywords}
        self._notation = with_options(Notation(), notation, "a rule")
        self._is_cost = "cost" in keywords
        columns = keywords | ({"reward": keywords["cost"]} if self._is_cost else {})
        self._parts = (
            [spec] if isinstance(spec, RowRule) else [*map(RULES.build, split_chain(spec))]
        )
        self._reads = [_require_columns(part, columns) for part in self._parts]
        self._columns = {role: name for reads in self._reads for role, name in reads.items()}
        if "chosen" in columns:
            self._columns["chosen"] = columns["chosen"]
        if self._notation.blank == "unanswered":
            if "reward" not in columns:
                raise InputError('blank="unanswered" needs the column reward= or cost=')
            self._columns["reward"] = columns["reward"]
        self._memories = [part.start() for part in self._parts]

    def admit(self, rows: Rows) -> Mask:
        """Decide which rows to learn from, and remember them.

        Show it every row once, in order of time. How they are cut into batches makes no difference.

        Args:
            rows: A DataFrame, or any mapping from a column's name to its values.

        Returns:
            A boolean for each row, which is True if the learner should be taught it.

        Raises:
            InputError: If a column is missing, or holds a cell that cannot be read.
        """
        batch = self._read(rows)
        admitted = np.ones(len(next(iter(batch.values()))), bool)
        if "chosen" in batch:
            admitted &= batch["chosen"] == 1
        if "reward" in batch:
            admitted &= ~np.isnan(batch["reward"])
        for part, reads, memory in zip(self._parts, self._reads, self._memories, strict=True):
            if admitted.any():
                left = {role: batch[role][admitted] for role in reads}
                admitted[admitted] = part.admit(memory, left)
        return admitted

    def introduce(self, rows: Rows) -> None:
        """Tell it that each row's account was opened at that row's time. No row is counted.

        Args:
            rows: As `admit` takes them.
        """
        batch = self._read(rows)
        if "user" in batch and "time" in batch:
            for user, time in zip(batch["user"].tolist(), batch["time"].tolist(), strict=True):
                for part, memory in zip(self._parts, self._memories, strict=True):
                    part.register(memory, user, time)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rule and its memory, which holds accounts' ids, as JSON.

        Args:
            path: The file. One that exists is replaced whole or not at all, and keeps its mode.
        """
        memories = [{name: table.as_lists() for name, table in m.items()} for m in self._memories]
        saved = {"format": FORMAT, "spec": self._spec(), "columns": self._keywords()}
        _replace_file(Path(path), json.dumps(saved | {"memories": memories}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a rule that `save` wrote, in this release or an earlier one.

        Args:
            path: Its file.

        Returns:
            The rule, which goes on where it stopped.

        Raises:
            InputError: If the file holds no rule that this release can load.
        """
        try:
            saved = SavedRule.model_validate_json(Path(path).read_bytes())
            rule = cls(saved.spec, **saved.columns)
            for memory, tables in zip(rule._memories, saved.memories, strict=True):
                _restore_memory(memory, tables, saved.format)
        except ValueError as error:
            cause = _describe_fault(error)
            raise InputError(f"{path} is not a rule that this version can load: {cause}") from None
        return rule

    def __repr__(self) -> str:
        """The call that makes this rule anew, with every option that decides what it admits."""
        keywords = (f"{key}={value!r}" for key, value in self._keywords().items())
        return f"Rule({self._spec()!r}, {', '.join(keywords)})"

    def _read(self, rows: Rows) -> Batch:
        batch = {
            role: read_column(rows, self._keyword(role), name, self._notation)
            for role, name in self._columns.items()
        }
        if len({len(values) for values in batch.values()}) > 1:
            raise InputError(f"the columns {', '.join(self._columns.values())} differ in length")
        return batch

    def _spec(self) -> str:
        return "+".join(map(_full_spec, self._parts))

    def _keyword(self, role: str) -> str:
        return "cost" if role == "reward" and self._is_cost else role

    def _keywords(self) -> dict[str, str]:
        """The columns that it reads, and what was said of how their cells are written."""
        roles = [role for role in ROLES if role in self._columns]
        keywords = {self._keyword(role): self._columns[role] for role in roles}
        for field in fields(Notation):
            value = getattr(self._notation, field.name)
            if value != field.default and _NOTATION[field.name] & {*roles}:
                keywords[field.name] = value
        return keywords


class SavedRule(BaseModel):
    """The JSON file that `Rule.save` writes."""

    format: Literal[1, 2]
    spec: str
    columns: dict[str, str]
    memories: list[dict[str, list[list[tuple[Any, Any]]]]]


def _restore_memory(memory: Memory, tables: dict[str, Any], format: int) -> None:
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


def _describe_fault(error: ValueError) -> str:
    """Without the value at fault, which may be an account's id."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    place = first["loc"][0] if error.title == SavedRule.__name__ and first["loc"] else "its state"
    return f"{place}: {first['msg']}"


def _replace_file(path: Path, text: str) -> None:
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


def _full_spec(part: RowRule) -> str:
    """Return a rule's SPEC with its defaults too, since a later release may choose others."""
    pieces = [_name(part)]
    for field in fields(part):
        value = getattr(part, field.name)
        if value and (field.name, value) != ("memory", field.default):
            text = ":".join(value) if isinstance(value, tuple) else str(value).removesuffix(".0")
            pieces.append(f"{field.name}={text}")
    return ",".join(pieces)


def _name(part: RowRule) -> str:
    return next(name for name, known in RULES.items() if type(known) is type(part))


def split_chain(spec: str) -> list[str]:
    """Split `A+B` into SPECs. A plus before a digit belongs to a number, such as 1e+3."""
    return re.split(r"\+(?!\d)", spec)


def _require_columns(part: RowRule, columns: Mapping[str, str]) -> dict[str, str]:
    if (reads := part.reads(columns)) is None:
        lacking = ([role for role in roles if role not in columns] for roles in part.needs)
        options = ", or ".join(" and ".join(f"{role}=" for role in roles) for roles in lacking)
        raise InputError(f"the rule {_name(part)!r} needs a column that is not named: {options}")
    return reads
