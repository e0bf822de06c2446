"""A log's rows: their arrangement in SQL, and the one way from them to a `Log`.

The queries see the view `logged`, which holds only numbers: each category is a code, and a blank
is -1. So no name or value from a file enters them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.data.arrays import pad_unavailable
from mithridate.data.formats import Database
from mithridate.data.frames import Column, Frame, as_ids, seconds_of
from mithridate.data.logs.description import AMOUNTS, COPIES, JOINED, UNMATCHED, Account, Dropped
from mithridate.data.logs.log import (
    Candidates,
    Log,
    LoggedRows,
    Where,
    check_outcomes,
    check_positions,
    check_sizes,
    check_values,
)

Arrays = Mapping[str, NDArray[Any]]
Mask = NDArray[np.bool_]

_MEMORY_LIMIT = "700MB"  # less than a table has, since the arrays take memory too
_DEFAULTS = {
    **dict.fromkeys(("request", "user", "action", "position", "event"), "-1"),
    "content": "0",
    "time": "row",
    "is_impression": "true",
}

_DIGESTS = "SELECT IF(is_impression, hash({keys}), content) AS digest FROM logged"
_COPIES = """
CREATE OR REPLACE TEMP TABLE links AS
SELECT row, first(row) OVER same AS target FROM logged WHERE is_kept AND is_repeated
WINDOW same AS (PARTITION BY digest, action, user ORDER BY time, row)
QUALIFY (row_number() OVER same - 1) % {deliveries} > 0
"""

# An event with no item is of the one in its position, or else of its request's only one.
_VIEWS = """
CREATE OR REPLACE TEMP VIEW impressions AS FROM logged WHERE is_kept AND is_impression;
CREATE OR REPLACE TEMP VIEW later AS FROM logged WHERE is_kept AND NOT is_impression;

CREATE OR REPLACE TEMP VIEW by_request AS
SELECT l.row, arg_min(i.row, (l.position <> i.position, i.position, i.row)) AS target
FROM later l JOIN impressions i ON l.request = i.request AND CASE
    WHEN l.action >= 0 THEN l.action = i.action
    WHEN l.position >= 0 THEN l.position = i.position
    ELSE true END
WHERE l.request >= 0
GROUP BY l.row HAVING min(i.action) = max(i.action);

CREATE OR REPLACE TEMP VIEW neighbours AS
WITH loose AS (SELECT row, user, action, time FROM later WHERE request < 0 AND user >= 0),
shown AS (
    SELECT user, action, time, arg_min(row, (position, row)) AS row
    FROM impressions SEMI JOIN loose USING (user, action) GROUP BY ALL
)
SELECT l.row, p.row AS previous, f.row AS following,
    l.time - p.time AS since, f.time - l.time AS until
FROM loose l
ASOF LEFT JOIN shown p ON l.user = p.user AND l.action = p.action AND l.time >= p.time
ASOF LEFT JOIN shown f ON l.user = f.user AND l.action = f.action AND l.time < f.time
"""

_JOINS = """
CREATE OR REPLACE TEMP TABLE links AS
FROM by_request UNION ALL
SELECT row, IF(until <= {skew} AND coalesce(until < since, true), following, previous) AS target
FROM neighbours WHERE target IS NOT NULL
"""

# Events of one type add up, as two purchases do. Of several types or copies, the largest counts.
_MERGED = """
WITH members AS (FROM links UNION ALL SELECT DISTINCT target, target FROM links),
totals AS (
    SELECT target, {sums} FROM members JOIN logged USING (row)
    GROUP BY target, is_impression, {kind}
)
SELECT target, {largest} FROM totals GROUP BY target
"""

# Ties in time go by id, so that the order of the file's rows makes no difference.
_ORDERED = """
WITH kept AS NOT MATERIALIZED (SELECT *, {occurrence} AS occurrence FROM logged WHERE is_kept),
requests AS (
    SELECT {keys}, (row_number() OVER (ORDER BY min(time), {keys}) - 1)::INTEGER AS number
    FROM kept GROUP BY {keys}
)
SELECT row, number FROM kept JOIN requests USING ({keys}) ORDER BY number, position, row
"""


class Arrangement:
    """A log's rows in the order of their file, of which fewer are kept with each step.

    `arrays` holds a number for each row under the names of `_DEFAULTS`, the amounts, and any
    further keys. Rows with equal `content` are equal in every column that matters.
    """

    def __init__(self, database: Database, arrays: Arrays) -> None:
        self._database, self.arrays = database, dict(arrays)
        count = len(next(iter(arrays.values())))
        self.is_kept = np.ones(count, bool)
        self.dropped: list[Dropped] = []
        self.unmatched_share = 0.0
        self._rows = np.arange(count, dtype=np.int32)
        database.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'")

    def drop(self, rows: Mask, why: str, moved: float = 0.0) -> None:
        """Drop some rows, of whose reward so much has `moved` to rows that stay."""
        if (rows := rows & self.is_kept).any():
            lost = float(np.nansum(self.arrays["reward"][rows])) - moved
            self.dropped.append(Dropped(int(rows.sum()), round(lost, 9), why))
            self.is_kept = self.is_kept & ~rows

    def drop_copies(self, keys: Sequence[str], deliveries: int | None = None) -> None:
        """Keep the first of the rows that agree in some keys, or one in each so many deliveries."""
        digests = self._run(_DIGESTS.format(keys=", ".join(keys)))["digest"]
        # Only the rows whose digest recurs are compared. A GROUP BY would take far longer.
        ordered = np.sort(digests)
        is_repeated = pd.Series(digests).isin(ordered[1:][ordered[1:] == ordered[:-1]]).to_numpy()
        query = _COPIES.format(deliveries=deliveries or len(digests))
        self._run(query, digest=digests, is_repeated=is_repeated)
        self._merge(COPIES, "row", "sum(reward)")

    def join_events(self, skew: float) -> None:
        """Join each later event to its request's impression of its item, or its user's nearest.

        It may precede that impression by at most `skew`, in the unit of the times.
        """
        is_later, sizes = (
            ~self.arrays["is_impression"],
            np.abs(np.nan_to_num(self.arrays["reward"])),
        )
        pays = [np.nan_to_num(self.arrays[name]) != 0 for name in self.amounts]
        self.drop(is_later & ~np.any(pays, axis=0), "other events, which pay nothing")
        total, is_flag = sizes[self.is_kept].sum(), np.isin(sizes, (0, 1)).all()
        self._run(_VIEWS, _JOINS.format(skew=skew))
        self._merge(JOINED, "event", "sign(sum(reward))" if is_flag else "sum(reward)")
        self.unmatched_share = float(sizes[is_later & self.is_kept].sum() / (total or 1))
        self.drop(is_later, UNMATCHED)

    def leads(self, ratio: float) -> NDArray[Any]:
        """Return the wait for the next impression, where the last lies so many times further."""
        query = f"SELECT until FROM neighbours WHERE until < coalesce(since / {ratio}, 'inf')"
        return self._run(_VIEWS, query)["until"]

    def order(self, keys: Sequence[str], has_ids: bool = True) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the kept rows in order, and the number of each one's request.

        The rows of a request agree in the keys. Unless those are ids, a position that comes again
        starts another request.
        """
        if not keys:
            times = self.arrays.get("time", self._rows)
            is_newest_first = times[0] > times[-1] and (times[1:] <= times[:-1]).all()
            ties = "row DESC" if is_newest_first else "row"
            rows = self._run(f"SELECT row FROM logged WHERE is_kept ORDER BY time, {ties}")["row"]
            return rows, np.arange(len(rows), dtype=np.int32)
        if (numbers := self._numbers_if_in_order(keys)) is not None:
            return self._rows, numbers
        listed = ", ".join(keys)
        occurrence = f"row_number() OVER (PARTITION BY {listed}, position ORDER BY row)"
        query = _ORDERED.format(
            keys=listed if has_ids else f"{listed}, occurrence",
            occurrence=0 if has_ids else occurrence,
        )
        found = self._run(query)
        return found["row"], found["number"]

    def _numbers_if_in_order(self, keys: Sequence[str]) -> NDArray[np.int32] | None:
        """Most logs are written in order with rising ids, and sorting them would take long."""
        ids, times = self.arrays[keys[0]], self.arrays.get("time", self._rows)
        if not self.is_kept.all() or any((one[1:] < one[:-1]).any() for one in (ids, times)):
            return None
        positions, starts = self.arrays.get("position", self._rows), ids[1:] != ids[:-1]
        follows = positions[1:] > positions[:-1]
        for values in (self.arrays[key] for key in keys[1:]):
            follows &= values[1:] == values[:-1]
        if not (starts | follows).all():
            return None
        return np.cumsum(np.append(False, starts), dtype=np.int32)

    @property
    def amounts(self) -> list[str]:
        return [name for name in (*AMOUNTS, "chosen") if name in self.arrays]

    def _merge(self, why: str, kind: str, reward: str) -> None:
        """Move the amounts of the rows in the table `links` to their targets, and drop them."""
        is_linked = np.zeros(len(self._rows), bool)
        is_linked[self._run("SELECT row FROM links")["row"]] = True
        if not is_linked.any():
            return
        totals = {name: f"fsum({name})" for name in self.amounts} | {"reward": reward}
        sums = ", ".join(f"{total}::DOUBLE AS {name}" for name, total in totals.items())
        largest = ", ".join(
            f"IF(max({name}) >= -min({name}), max({name}), min({name})) AS {name}"
            for name in totals
        )
        merged = self._run(_MERGED.format(sums=sums, largest=largest, kind=kind))
        targets = merged["target"]
        before = np.nansum(self.arrays["reward"][targets])
        for name in totals:
            self.arrays[name] = self.arrays[name].copy()
            self.arrays[name][merged["target"]] = np.ma.filled(merged[name], np.nan)
        self.drop(is_linked, why, float(np.nansum(self.arrays["reward"][targets]) - before))

    def _run(self, *queries: str, **more: NDArray[Any]) -> Arrays:
        arrays = {"row": self._rows, "is_kept": self.is_kept, **self.arrays, **more}
        others = [f"{sql} AS {name}" for name, sql in _DEFAULTS.items() if name not in arrays]
        self._database.register("arrays", pd.DataFrame(arrays, copy=False))
        view = (
            f"CREATE OR REPLACE TEMP VIEW logged AS SELECT {', '.join(['*', *others])} FROM arrays"
        )
        found: Any = self._database.execute(";".join([view, *queries])).fetchnumpy()
        self._database.unregister("arrays")
        return dict(found)


Indices = NDArray[np.integer[Any]]


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrangedRows:
    """One row for each impression or candidate, in order of request and then of position."""

    label: str
    where: Where  # names a row of the file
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
            is_merged = role in arrangement.amounts and not column.is_category
            values = arrangement.arrays[role] if is_merged else column.values
            taken[role] = replace(column, values=values).take(slice(None) if is_in_order else index)
        return cls(index=index, request=request, columns=taken, account=account, **facts)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> NDArray[Any]:
        return self.columns[role].values

    def with_values(self, **values: NDArray[Any]) -> Self:
        """Return the rows with other values for some roles."""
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

    def without(self, rows: Mask, why: str) -> Self:
        """Drop some rows, and enter them in the account."""
        if not rows.any():
            return self
        entry = Dropped(int(rows.sum()), float(np.nansum(self["reward"][rows])), why)
        return self.take(np.flatnonzero(~rows))._with_dropped(entry)

    def _with_dropped(self, entry: Dropped) -> Self:
        return replace(self, account=self.account._replace(dropped=(*self.account.dropped, entry)))

    def counted(self) -> Self:
        """Close the account, now that no further row of the file will be dropped."""
        rewards, rows = np.nan_to_num(self["reward"]), self
        if self.columns["reward"].is_category:
            rewards = np.ones(len(self))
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
        """Name one of the rows shown, as the user knows it."""
        return self.where(int(self.index[self.shown][row]))

    @cached_property
    def firsts(self) -> Indices:
        """Each request's first row."""
        return np.flatnonzero(np.diff(self.request, prepend=-1))

    @cached_property
    def arms(self) -> NDArray[np.int32]:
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
            return Column("item_id", self.arms, np.arange(self.arms.max() + 1))
        items = self.columns["action"].compacted()
        return replace(items, values=items.values.astype(np.int32))

    @cached_property
    def lasts(self) -> Indices:
        """Each item's last row."""
        lasts = np.zeros(self.items.values.max() + 1, np.intp)
        np.maximum.at(lasts, self.items.values, np.arange(len(self)))
        return lasts


def build_log(
    rows: ArrangedRows,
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


def _candidates(rows: ArrangedRows, columns: Sequence[Column]) -> Candidates | None:
    count, width = len(rows.firsts), int(rows.arms.max()) + 1
    if not rows.are_candidates:
        frame = Frame(count * width, tuple(columns))
        return Candidates.of_all(count, width, frame) if columns else None
    check_sizes(rows.label, count, width)
    check_values(rows.label, count * width * max(len(columns), 1))
    table = np.full((count, width), -1, np.int32)
    table[rows.request, rows.arms] = np.arange(len(rows))
    available = table >= 0
    table = pad_unavailable(table, available)
    frame = Frame(len(rows), tuple(columns)).take(table.ravel())
    return Candidates(rows.items.values[table], available, frame)


def _shown(rows: ArrangedRows) -> LoggedRows:
    at = rows.shown
    request, rewards = rows.request[at], rows["reward"][at]
    if not (lengths := np.bincount(request, minlength=len(rows.firsts))).all():
        first = rows.index[rows.firsts[lengths.argmin()]]
        raise InputError(f"{rows.where(first)}: its request has no chosen row.")
    propensities = rows["propensity"][at] if "propensity" in rows else None
    checked = None if rows.is_full else propensities
    check_outcomes(rows.where_shown, np.where(np.isnan(rewards), 0, rewards), checked)

    def amounts(role: str) -> Any:
        return np.nan_to_num(rows[role][at].astype(np.float32)) if role in rows else None

    return LoggedRows(
        request=request,
        item=rows.items.values[at],
        arm=rows.arms[at],
        position=rows.arms.astype(np.int16) if rows.is_full else _positions(rows, request),
        reward=amounts("reward"),
        answered=~np.isnan(rewards),
        count=rows["count"][at] if "count" in rows else np.broadcast_to(1.0, len(request)),
        propensity=propensities,
        value=amounts("value"),
        spend=amounts("spend"),
    )


def _positions(rows: ArrangedRows, request: Indices) -> NDArray[np.int16]:
    """Return the positions of the rows shown, counted from 0."""
    positions = np.zeros(len(request), np.int16)
    advice = "chosen row. For a ranked list, add ,position=COLUMN."
    if "position" in rows:
        column = rows.columns["position"].take(rows.shown).compacted()
        if (missing := column.is_missing).any():
            raise InputError(f"{rows.where_shown(int(missing.argmax()))}: the position is missing.")
        check_positions(rows.label, column.name, int(column.values.max()) + 1)
        positions = column.values.astype(np.int16)
        advice = "item in that position. If no column marks a list, add ,request=none to the path."
    if (is_second := (np.diff(request) == 0) & (np.diff(positions) == 0)).any():
        row = rows.where_shown(int(is_second.argmax()) + 1)
        raise InputError(f"{row} is its request's second {advice}")
    return positions
