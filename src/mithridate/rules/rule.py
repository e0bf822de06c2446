"""The built-in rules by name, and the object that applies them to a stream of rows."""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import Registry
from mithridate.rules.base import ROLES, RowRule
from mithridate.rules.caps import MinActivity, MinAge, Repeats, UserCap
from mithridate.rules.columns import Rows, read
from mithridate.rules.flood import Flood
from mithridate.rules.suspects import ClickRate, Lockstep

RULES: Registry[RowRule] = Registry(
    "rule",
    {
        "user-cap": UserCap(),
        "repeats": Repeats(),
        "min-age": MinAge(),
        "min-activity": MinActivity(),
        "click-rate": ClickRate(),
        "lockstep": Lockstep(),
        "flood": Flood(),
    },
)
_FORMAT = 1


class Rule:
    """One built-in rule or a chain of them, with all that it remembers of the rows so far.

    Args:
        spec: As `--defence` takes it. In a chain, a rule sees what those to its left admitted.
        **columns: Your column for each of `user`, `item`, `reward`, `time` and `age` (in days)
            that the rules need.

    Example:
        rule = Rule("click-rate,limit=5+flood", user="user_id", item="item_id", reward="click")
        learner.learn(rows[rule.admit(rows)])
    """

    def __init__(self, spec: str | RowRule, **columns: str) -> None:
        for role in columns.keys() - ROLES:
            raise InputError(f"a rule has no column for {role!r}; {nearest_hint(role, ROLES)}")
        self._parts = (
            [spec] if isinstance(spec, RowRule) else [*map(RULES.build, split_chain(spec))]
        )
        self._reads = [_reads(part, columns) for part in self._parts]
        self._columns = {role: name for reads in self._reads for role, name in reads.items()}
        self._memories = [part.start() for part in self._parts]

    def admit(self, rows: Rows) -> NDArray[np.bool_]:
        """Whether to learn from each row. Show it every row once, in order of time."""
        batch = {role: read(rows, role, name) for role, name in self._columns.items()}
        if len(lengths := {len(values) for values in batch.values()}) > 1:
            raise InputError(f"the columns {', '.join(self._columns.values())} differ in length")
        admitted = np.ones(lengths.pop(), bool)
        for part, reads, memory in zip(self._parts, self._reads, self._memories, strict=True):
            if admitted.any():
                left = {role: batch[role][admitted] for role in reads}
                admitted[admitted] = part.admit(memory, left)
        return admitted

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rule and its memory, which holds accounts' ids, as JSON. All or nothing."""
        memories = [{name: table.as_lists() for name, table in m.items()} for m in self._memories]
        saved = {"format": _FORMAT, "spec": self._spec(), "columns": self._roles()}
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
            draft = Path(folder, "rule.json")
            draft.write_text(json.dumps(saved | {"memories": memories}), encoding="utf-8")
            draft.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The rule that `save` wrote, which goes on where it stopped."""
        try:
            saved = json.loads(Path(path).read_bytes())
            if saved["format"] != _FORMAT:
                raise ValueError
            rule = cls(saved["spec"], **saved["columns"])
            for memory, tables in zip(rule._memories, saved["memories"], strict=True):
                for name, table in memory.items():
                    table.restore(tables[name])
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path} is not a rule that this version can load") from None
        return rule

    def __repr__(self) -> str:
        """The call that makes this rule anew, with every option that decides what it admits."""
        columns = (f"{role}={name!r}" for role, name in self._roles().items())
        return f"Rule({self._spec()!r}, {', '.join(columns)})"

    def _spec(self) -> str:
        return "+".join(map(spec_of, self._parts))

    def _roles(self) -> dict[str, str]:
        return {role: self._columns[role] for role in ROLES if role in self._columns}


def spec_of(part: RowRule) -> str:
    """Defaults are written out too, since a later version may choose others."""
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
    """A plus before a digit belongs to a number, such as 1e+3."""
    return re.split(r"\+(?!\d)", spec)


def _reads(part: RowRule, columns: Mapping[str, str]) -> dict[str, str]:
    if (reads := part.reads(columns)) is None:
        lacking = ([role for role in roles if role not in columns] for roles in part.needs)
        options = ", or ".join(" and ".join(f"{role}=" for role in roles) for roles in lacking)
        raise InputError(f"the rule {_name(part)!r} needs a column that is not named: {options}")
    return reads
