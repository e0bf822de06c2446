"""A log's rows while they are being tidied."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.core.cells import is_compact_date
from mithridate.core.errors import InputError
from mithridate.datasets.columns import counted, plain, spelling, usual_columns
from mithridate.datasets.frames import Column
from mithridate.datasets.logs.provenance import Provenance
from mithridate.datasets.logs.tabular.outcomes import note_outcomes
from mithridate.datasets.logs.tabular.roles import Roles
from mithridate.datasets.options import TableLogOptions
from mithridate.datasets.tables.features import names_an_id, note_left_out, read_columns
from mithridate.datasets.tables.reader import TableReader

# They tell of the logging policy or of the moment, and a simulated request has neither.
_NOT_FEATURES = "score rank prediction modelscore policy modelversion impressionid eventid"
_NOT_FEATURES += " request requestid decisionid slateid timestamp time date datetime ts createdat"
_CATEGORIES = ("request", "user", "event", "action", "position")
_SLIP_RARITY = 10


@dataclass
class Sheet:
    file: str
    options: TableLogOptions
    notes: list[str]
    numbers: NDArray[np.int32]  # of each row in the file, counted from 1 below the header
    parts: dict[str, Column]  # by role
    inputs: list[Column]  # the columns that may be features
    is_cost: bool = False  # whether the file holds minus the reward
    provenance: Provenance = field(default_factory=Provenance)

    # These are set once the rows are arranged.
    requests: NDArray[np.int32] = field(init=False)  # of each row, numbered in order of time
    shown_rows: NDArray[np.intp] | slice = field(default_factory=lambda: slice(None))
    is_full: bool = False  # whether every row is a candidate with a reward of its own

    @classmethod
    def of(cls, table: TableReader, roles: Roles, options: TableLogOptions) -> Self:
        parts = {role: _part(table, role, at) for role, at in roles.items()}
        if is_cost := "cost" in parts:
            parts["reward"] = replace(cost := parts.pop("cost"), values=0.0 - cost.values)
        if "action" in parts:
            parts["action"] = without_slips(parts["action"], table.notes)
        numbers, inputs = table.row_numbers(), _inputs(table, roles, options)
        dates = table.date_orders.get(roles.get("time", -1), "auto")
        provenance = Provenance(options.blank, dates, options.decimal)
        return cls(table.file, options, table.notes, numbers, parts, inputs, is_cost, provenance)

    def record(self, **steps: Any) -> None:
        """Add to its provenance."""
        self.provenance = self.provenance._replace(**steps)

    def add_caveat(self, text: str) -> None:
        self.record(caveats=(*self.provenance.caveats, text))

    def names(self, *roles: str) -> tuple[str, ...]:
        """The columns of those of these roles that the log has."""
        return tuple(self.parts[role].name for role in roles if role in self)

    @property
    def lists_candidates(self) -> bool:
        return self.is_full or not isinstance(self.shown_rows, slice)

    def shown(self, role: str) -> NDArray[Any]:
        return self[role][self.shown_rows]

    def is_asked_for(self, column: str) -> bool:
        """Whether the user wants it as a feature, whatever it looks like."""
        named = (*self.options.keep, *self.options.categories)
        return column in named or plain(column) in filter(None, map(plain, named))

    def __len__(self) -> int:
        return len(self.numbers)

    def __contains__(self, role: str) -> bool:
        return role in self.parts

    def __getitem__(self, role: str) -> NDArray[Any]:
        return self.parts[role].values

    def __setitem__(self, role: str, values: NDArray[Any]) -> None:
        self.parts[role] = replace(self.parts[role], values=values)

    def get(self, role: str) -> NDArray[Any] | None:
        return self.parts[role].values if role in self.parts else None

    def name(self, role: str) -> str | None:
        return self.parts[role].name if role in self else None

    def where(self, row: int | np.integer[Any]) -> str:
        return f"{self.file}, data row {self.numbers[row]:,}"

    def where_shown(self, row: int) -> str:
        return self.where(np.arange(len(self))[self.shown_rows][row])

    def take(self, rows: NDArray[np.integer[Any]]) -> None:
        if len(rows) == len(self) and (rows[1:] > rows[:-1]).all():
            return
        self.numbers = self.numbers[rows]
        for role, column in self.parts.items():
            self.parts[role] = column.take(rows)
        for at, column in enumerate(self.inputs):
            self.inputs[at] = column.take(rows)

    def drop(self, rows: NDArray[np.bool_], reason: str) -> None:
        if rows.any():
            self.notes.append(f"Dropped {counted(rows.sum(), 'row')}: {reason}.")
            self.take(np.flatnonzero(~rows))

    def require(self, *roles: str) -> None:
        for role in filter(self.__contains__, roles):
            if (gaps := self.parts[role].is_missing).any():
                advice = f" Fill it in, or add ,{role}=none to the path." * (role != "action")
                raise InputError(f"{self.where(gaps.argmax())}: the {role} is missing.{advice}")

    def key(self, *roles: str) -> NDArray[np.int64]:
        """A number that is equal in rows that agree in these roles, as far as the log has them."""
        return joint_key([self[role] for role in roles if role in self], len(self))


def joint_key(arrays: Iterable[NDArray[Any]], length: int) -> NDArray[np.int64]:
    """Rows sort by it as they do by the arrays, the first array first."""
    key, span = np.zeros(length, np.int64), 1
    for values in arrays:
        is_code = values.dtype.kind == "i" and 0 <= values.min() <= values.max() < 2**40
        codes = values if is_code else np.unique(values, return_inverse=True)[1]
        if span * (size := int(codes.max()) + 1) >= 2**63:
            key, span = np.unique(key, return_inverse=True)[1], length
        key *= size
        key += codes
        span *= size
    return key


def starts_of(key: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows start a run of equal values."""
    return np.append(True, key[1:] != key[:-1])


def _part(table: TableReader, role: str, at: int) -> Column:
    if role in _CATEGORIES:
        return replace(table.categories(at), is_feature=False)
    if role == "time" and table.kind(at) not in ("whole", "number"):
        return table.times(at)
    values = table.numbers(at)
    if role == "time" and table.kind(at) == "whole" and not np.isnan(values).any():
        if is_compact_date(values).all():
            return table.times(at)
        values = values.astype(np.int64)
    return Column(table.columns[at], values, is_feature=False)


def _inputs(table: TableReader, roles: Roles, options: TableLogOptions) -> list[Column]:
    as_text, outcomes = table.named(*options.categories), table.named(*options.outcomes)
    asked = as_text | table.named(*options.keep)
    taken = set(roles.values())
    note_outcomes(
        table.notes, [table.columns[at] for at in sorted(outcomes - taken)], "as later outcomes"
    )
    others = sorted(
        set(range(len(table.columns))) - taken - outcomes - table.named(*options.ignore)
    )
    unfit = [
        at for at in others if at not in asked and plain(table.columns[at]) in _NOT_FEATURES.split()
    ]
    reason = "times, ids of requests, or outputs of the logged policy"
    note_left_out(table.notes, [table.columns[at] for at in unfit], reason)
    others = [at for at in others if at not in unfit]
    as_text |= {at for at in others if names_something(table.columns[at])}
    return read_columns(table, others, as_text, asked)


def names_something(column: str) -> bool:
    """An id is no quantity, though it be written as a number."""
    return names_an_id(column) or any(usual_columns([column], r) for r in ("user", "position"))


def without_slips(items: Column, notes: list[str]) -> Column:
    """A rare spelling of an item is a slip. Common ones may be ids in which case matters."""
    assert items.levels is not None
    if items.levels.dtype != object:
        return items
    counts, meant = np.bincount(items.values), np.arange(len(items.levels))
    usual: dict[str, np.intp] = {}
    for at in np.argsort(-counts, kind="stable"):
        usual_at = usual.setdefault(spelling(str(items.levels[at])), at)
        if counts[at] * _SLIP_RARITY <= counts[usual_at] and items.levels[at] is not None:
            meant[at] = usual_at
    if slips := np.count_nonzero(meant != np.arange(len(meant))):
        notes.append(
            f"Took {counted(slips, 'rare spelling')} in {items.name!r} for commoner items."
        )
    if apart := len(meant) - slips - len(usual):
        notes.append(
            f"Kept {counted(apart, 'item')} apart from others that are spelt nearly alike."
        )
    return replace(items, values=meant.astype(items.values.dtype)[items.values])
