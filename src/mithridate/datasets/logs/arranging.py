"""Drop copies, join later events to their impressions, and order the rows, all in SQL.

The queries see the view `logged`, which holds only numbers: each category is a code, and a blank
is -1. So no name or value from a file enters them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mithridate.datasets.logs.account import COPIES, JOINED, UNMATCHED, Dropped
from mithridate.datasets.logs.description import AMOUNTS
from mithridate.datasets.tables.formats import Database

Arrays = Mapping[str, NDArray[Any]]
Flags = NDArray[np.bool_]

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

    def drop(self, rows: Flags, why: str, moved: float = 0.0) -> None:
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
