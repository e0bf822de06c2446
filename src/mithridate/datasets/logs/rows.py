"""A log's arranged rows, and the one way from those to a `Log`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets.arrays import pad
from mithridate.datasets.frames import Column, Frame, as_ids, seconds_of
from mithridate.datasets.logs import checks
from mithridate.datasets.logs.account import Account, Dropped
from mithridate.datasets.logs.arranging import Arrangement, Flags
from mithridate.datasets.logs.log import Candidates, Log, Shown

Indices = NDArray[np.integer[Any]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows:
    """One row for each impression or candidate, in order of request and then of position."""

    label: str
    where: checks.Where  # names a row of the file
    index: Indices  # of each row in the file
    request: NDArray[np.int32]  # numbered in order of time
    columns: Mapping[str, Column]  # by role. A blank reward is NaN
    are_candidates: bool  # if so, those that are not `chosen` were not shown
    account: Account

    @classmethod
    def of(
        cls,
        arrangement: Arrangement,
        order: tuple[Indices, NDArray[np.int32]],
        columns: Mapping[str, Column],
        **facts: Any,
    ) -> Self:
        """Take the rows that an arrangement kept, with the amounts that it merged."""
        index, request = order
        account = Account(0, 0.0, tuple(arrangement.dropped), arrangement.unmatched_share)
        is_in_order = len(index) == len(arrangement.is_kept) and (index[1:] > index[:-1]).all()
        taken = {}
        for role, column in columns.items():
            values = arrangement.arrays[role] if role in arrangement.amounts else column.values
            taken[role] = replace(column, values=values).take(slice(None) if is_in_order else index)
        return cls(index=index, request=request, columns=taken, account=account, **facts)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> NDArray[Any]:
        return self.columns[role].values

    def with_values(self, **values: NDArray[Any]) -> Self:
        changed = {role: replace(self.columns[role], values=one) for role, one in values.items()}
        return replace(self, columns={**self.columns, **changed})

    def take(self, rows: Indices | slice) -> Self:
        """Keep some rows, which must be in order, and number their requests anew."""
        request = self.request[rows]
        return replace(
            self,
            index=self.index[rows],
            request=np.cumsum(np.diff(request, prepend=-1) > 0, dtype=np.int32) - 1,
            columns={role: column.take(rows) for role, column in self.columns.items()},
        )

    def without(self, rows: Flags, why: str) -> Self:
        if not rows.any():
            return self
        entry = Dropped(int(rows.sum()), float(np.nansum(self["reward"][rows])), why)
        return self.take(np.flatnonzero(~rows))._with_dropped(entry)

    def _with_dropped(self, entry: Dropped) -> Self:
        return replace(self, account=self.account._replace(dropped=(*self.account.dropped, entry)))

    def counted(self) -> Self:
        """Close the account, now that no further row of the file will be dropped."""
        rewards, rows = np.nan_to_num(self["reward"]), self
        kept = float(rewards[self.shown].sum())
        if lost := float(rewards.sum()) - kept:
            rows = self._with_dropped(Dropped(0, lost, "on candidates that were not shown"))
        return replace(rows, account=rows.account._replace(rows=len(self), reward=kept))

    @property
    def is_full(self) -> bool:
        """Whether every row is a candidate with a reward of its own."""
        return self.are_candidates and "chosen" not in self

    @cached_property
    def shown(self) -> Indices | slice:
        """The rows that were shown, in order of request and then of position."""
        if "chosen" not in self:
            return slice(None)
        rows = np.flatnonzero(self["chosen"])
        if "position" not in self:
            return rows
        return rows[np.lexsort((self["position"][rows], self.request[rows]))]

    def where_shown(self, row: int) -> str:
        return self.where(int(self.index[self.shown][row]))

    @cached_property
    def firsts(self) -> Indices:
        """Each request's first row."""
        return np.flatnonzero(np.diff(self.request, prepend=-1))

    @cached_property
    def places(self) -> NDArray[np.int32]:
        """Each row's place among its request's candidates, which are all items unless listed."""
        if "place" in self:
            return self["place"].astype(np.int32)
        if self.are_candidates:
            return (np.arange(len(self)) - self.firsts[self.request]).astype(np.int32)
        return self.items.values

    @cached_property
    def items(self) -> Column:
        """Where the log names no items, each is a place."""
        if "action" not in self:
            return Column("item_id", self.places, np.arange(self.places.max() + 1))
        items = self.columns["action"].compacted()
        return replace(items, values=items.values.astype(np.int32))

    @cached_property
    def lasts(self) -> Indices:
        """Each item's last row."""
        lasts = np.zeros(self.items.values.max() + 1, np.intp)
        np.maximum.at(lasts, self.items.values, np.arange(len(self)))
        return lasts


def build_log(
    rows: Rows,
    requests: Sequence[Column],
    candidates: Sequence[Column],
    items: Sequence[Column],
    **facts: Any,
) -> Log:
    """Make a log of some rows, and of the columns that describe their three subjects.

    Each column has a value for each of its subjects. Where the rows are no candidates, every pair
    of a request and an item is one.
    """
    count, ids, marks = len(rows.firsts), as_ids(rows.items), {}
    for role in ("request", "time", "user"):
        if role in rows:
            column = rows.columns[role].take(rows.firsts)
            marks[role] = _numbered_users(column) if role == "user" else column
    frame = Frame(count, tuple({c.name: c for c in (*marks.values(), *requests)}.values()))
    unit = facts.get("time_unit", "us")
    weights = [rows[role][rows.firsts] for role in ("count", "weight") if role in rows]
    return Log(
        label=rows.label,
        account=rows.account,
        requests=frame,
        weights=weights[0] if weights else np.broadcast_to(1.0, count),
        users=marks["user"].values if "user" in marks else None,
        times=seconds_of(marks["time"], unit) if "time" in marks else None,
        items=ids,
        names_items="action" in rows,
        catalogue=Frame(len(ids), tuple(items)),
        arrives=np.zeros(len(ids), np.int32),
        leaves=np.full(len(ids), count, np.int32),
        candidates=_candidates(rows, candidates),
        shown=_shown(rows),
        is_full=rows.is_full,
        **facts,
    )


def _numbered_users(column: Column) -> Column:
    """Number users as they first come. A request that names no user has one of its own."""
    count = len(column.values)
    firsts = np.full(len(column.raw_levels), count)
    np.minimum.at(firsts, column.values, np.arange(count))
    first = np.where(column.is_missing, np.arange(count), firsts[column.values])
    is_new = first == np.arange(count)
    users = np.cumsum(is_new, dtype=np.int32)[first] - 1
    return replace(column, values=users, levels=column.raw(np.flatnonzero(is_new)))


def _candidates(rows: Rows, columns: Sequence[Column]) -> Candidates | None:
    count, width = len(rows.firsts), int(rows.places.max()) + 1
    if not rows.are_candidates:
        frame = Frame(count * width, tuple(columns))
        return Candidates.of_all(count, width, frame) if columns else None
    checks.check_sizes(rows.label, count, width)
    checks.check_values(rows.label, count * width * max(len(columns), 1))
    table = np.full((count, width), -1, np.int32)
    table[rows.request, rows.places] = np.arange(len(rows))
    available = table >= 0
    table = pad(table, available)
    frame = Frame(len(rows), tuple(columns)).take(table.ravel())
    return Candidates(rows.items.values[table], available, frame)


def _shown(rows: Rows) -> Shown:
    at = rows.shown
    request, rewards = rows.request[at], rows["reward"][at]
    if not (lengths := np.bincount(request, minlength=len(rows.firsts))).all():
        first = rows.index[rows.firsts[lengths.argmin()]]
        raise InputError(f"{rows.where(first)}: its request has no chosen row.")
    propensities = rows["propensity"][at] if "propensity" in rows else None
    checked = None if rows.is_full else propensities
    checks.check_outcomes(rows.where_shown, np.where(np.isnan(rewards), 0, rewards), checked)

    def amounts(role: str) -> Any:
        return np.nan_to_num(rows[role][at].astype(np.float32)) if role in rows else None

    return Shown(
        request=request,
        item=rows.items.values[at],
        place=rows.places[at],
        position=rows.places.astype(np.int16) if rows.is_full else _positions(rows, request),
        reward=amounts("reward"),
        answered=~np.isnan(rewards),
        count=rows["count"][at] if "count" in rows else np.broadcast_to(1.0, len(request)),
        propensity=propensities,
        value=amounts("value"),
        spend=amounts("spend"),
    )


def _positions(rows: Rows, request: Indices) -> NDArray[np.int16]:
    """Return the positions of the rows shown, counted from 0."""
    positions = np.zeros(len(request), np.int16)
    advice = "chosen row. For a ranked list, add ,position=COLUMN."
    if "position" in rows:
        column = rows.columns["position"].take(rows.shown).compacted()
        if (gaps := column.is_missing).any():
            raise InputError(f"{rows.where_shown(int(gaps.argmax()))}: the position is missing.")
        checks.check_positions(rows.label, column.name, int(column.values.max()) + 1)
        positions = column.values.astype(np.int16)
        advice = "item in that position. If no column marks a list, add ,request=none to the path."
    if (is_second := (np.diff(request) == 0) & (np.diff(positions) == 0)).any():
        row = rows.where_shown(int(is_second.argmax()) + 1)
        raise InputError(f"{row} is its request's second {advice}")
    return positions
