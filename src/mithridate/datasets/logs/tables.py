"""A log's table, with the lookup tables of its items and users, and their columns by name."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets.columns import counted, named_column, plain, usual_columns
from mithridate.datasets.frames import Column, as_ids
from mithridate.datasets.logs import checks
from mithridate.datasets.logs.description import ROLES, Description
from mithridate.datasets.logs.rows import Indices, Rows
from mithridate.datasets.tables.features import check_size, read_column
from mithridate.datasets.tables.table import Table

# For each key of a description that names a lookup table: what it describes, and by which role.
LOOKUPS = {"items": ("item", "action"), "users": ("request", "user")}


def lookup_path(key: str, given: str, folder: Path | None) -> Path:
    """Find a lookup table. A relative path starts from the current folder, or else the log's."""
    for path in (Path(os.path.expanduser(given)), (folder or Path()) / given):  # noqa: PTH111
        if path.exists():
            return path
    raise InputError(f"no such file of {key}: {given}")


class LogTables:
    """A lookup table's column whose name the log has too is called `item.NAME` or `user.NAME`."""

    def __init__(self, log: Table, lookups: Mapping[str, Table]) -> None:
        self.log, self.lookups = log, lookups
        self.origins: list[tuple[str, str | None, int]] = []  # each column's name, lookup and place

    def load(self, description: Description) -> None:
        """Run the description's query, and load every column that it does not ignore."""
        log = self.log
        log.run(description.query)
        checks.check_rows(log.file, log.n_read or log.count_unloaded())
        self.origins = [(name, None, at) for at, name in enumerate(log.columns)]
        for key, table in self.lookups.items():
            self.origins += [
                (f"{key[:-1]}.{name}" if name in log.columns else name, key, at)
                for at, name in enumerate(table.columns)
            ]
        ignored = self.named(description.ignore)
        self.origins = [origin for origin in self.origins if origin[0] not in ignored]
        for lookup, table in (None, log), *self.lookups.items():
            check_size(table.file, len(positions := self.positions(lookup)) - len(ROLES))
            table.load(positions)

    def positions(self, key: str | None = None) -> dict[int, str]:
        """Return the loaded columns of the log, or of a lookup table."""
        return {at: name for name, lookup, at in self.origins if lookup == key}

    def named(self, wanted: Iterable[str]) -> list[str]:
        """Return the names of the columns that a user named in any case, in the tables' order."""
        names = [name for name, _, _ in self.origins]
        found = {named_column(names, one, self.log.file) for one in wanted}
        return [names[at] for at in sorted(found)]

    def at(self, name: str) -> int:
        """Return the place of one of the log's own columns."""
        at = named_column(self.log.columns, name, self.log.file)
        if at not in self.positions():
            raise InputError(f"{self.log.file}: the column {name!r} is needed, and also ignored.")
        return at

    def column(self, name: str, subject: str, rows: Rows, as_text: bool) -> Column:
        """Read a column, with a value for each request, candidate or item of some rows."""
        _, key, at = next(origin for origin in self.origins if origin[0] == name)
        picks: Indices | slice = slice(None)
        if subject != "candidate":
            picks = rows.firsts if subject == "request" else rows.lasts
        if key is None:
            return read_column(self.log, at, as_text).take(rows.index[picks])
        table, (described, role) = self.lookups[key], LOOKUPS[key]
        if subject != described:
            raise InputError(f"{name!r} is in {table.file}, so it describes the {described}.")
        found, column = (
            self._lookup_rows(key, rows, rows[role][picks]),
            read_column(table, at, as_text),
        )
        return replace(_with_a_last_gap(column) if found.min() < 0 else column, name=name).take(
            found
        )

    def key_column(self, key: str, rows: Rows) -> int:
        """Find a lookup table's ids: under the log's name for them, or under a usual one."""
        table, role = self.lookups[key], LOOKUPS[key][1]
        if role not in rows:
            raise InputError(
                f"{rows.label} names no {key} to join. Add ,{role}=COLUMN to the path."
            )
        names, own = list(map(plain, table.columns)), rows.columns[role].name
        found = [at for at, name in enumerate(names) if name == plain(own)]
        found += usual_columns(table.columns, role) or [a for a, n in enumerate(names) if n == "id"]
        return found[0] if found else named_column(table.columns, own, table.file)

    def _lookup_rows(self, key: str, rows: Rows, codes: NDArray[np.integer]) -> NDArray[np.intp]:
        """Return the row of each id in a lookup table. Only a user may lack one, which gives -1."""
        table, at = self.lookups[key], self.key_column(key, rows)
        ids = rows.columns[LOOKUPS[key][1]].raw_levels

        def match() -> NDArray[np.intp]:
            listed = [str(one) for one in table.categories(at).raw()]
            places = {one: row for row, one in enumerate(listed)}
            if len(places) < len(listed):
                twice = next(one for row, one in enumerate(listed) if places[one] != row)
                raise InputError(f"{table.file} has several rows for the {key[:-1]} {twice!r}.")
            return np.array([places.get(str(one), -1) for one in ids])

        found = table.cached(("rows", self.log.query, rows.columns[LOOKUPS[key][1]].name), match)[
            codes
        ]
        if (is_absent := found < 0).all() or (key == "items" and is_absent.any()):
            absent = str(ids[codes[is_absent.argmax()]])
            raise InputError(f"{table.file} has no row for the {key[:-1]} {absent!r} of the log.")
        return found

    def lookup_notes(self, rows: Rows) -> list[str]:
        notes = [f"Joined the {key} of {table.file}." for key, table in self.lookups.items()]
        if "users" in self.lookups and "user" in rows:
            found = self._lookup_rows("users", rows, rows["user"][rows.firsts])
            if absent := np.count_nonzero(found < 0):
                notes.append(f"Its table lacks the users of {counted(absent, 'request')}.")
        return notes

    def family(self, name: str) -> dict[str, int]:
        """Return, by item, the columns that each hold one item's value, as `affinity_7` does."""
        pattern = re.compile(rf"(?:.*[-_])?{re.escape(name)}_(.+)")
        matches = {at: pattern.fullmatch(column) for at, column in self.positions().items()}
        return {found[1]: at for at, found in matches.items() if found}

    def family_column(self, name: str, rows: Rows) -> Column:
        """Read such columns as one, with a value for each pair of a request and an item."""
        if not (family := self.family(name)):
            raise InputError(
                f"{rows.label} does not list its candidates, so {name!r} is unknown for the items "
                "that were not shown. List it in request_features or item_features."
            )
        ids = as_ids(rows.items).astype(str)
        checks.check_values(rows.label, len(rows.firsts) * len(ids))
        values = np.zeros((len(rows.firsts), len(ids)), np.float32)
        for place in np.flatnonzero(np.isin(ids, list(family))):
            numbers = self.log.numbers(family[ids[place]])
            values[:, place] = np.nan_to_num(numbers[rows.index[rows.firsts]])
        return Column(name, values.ravel())


def _with_a_last_gap(column: Column) -> Column:
    values, levels = column.values, column.levels
    if levels is None:
        gap = np.full_like(values[:1], np.nan, values.dtype if values.dtype.kind == "M" else float)
        return replace(column, values=np.concatenate([values, gap]))
    if levels[0] is not None:
        values, levels = values.astype(np.int32) + 1, np.append(np.array([None]), levels)
    return replace(column, values=np.append(values, 0), levels=levels)
