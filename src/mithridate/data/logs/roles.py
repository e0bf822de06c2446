"""A log's tables: their columns by name and by role, arranged as a description says."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.cells import NO_USER, SECONDS_PER_UNIT, infer_time_unit
from mithridate.core.errors import InputError
from mithridate.data.columns import (
    column_hint,
    counted,
    named_column,
    normalise_text,
    plain,
    quote_names,
    usual_columns,
)
from mithridate.data.features import check_size, is_nameless, read_column
from mithridate.data.frames import Column, as_ids
from mithridate.data.logs.description import AMOUNTS, ROLES, Description
from mithridate.data.logs.log import check_rows, check_values
from mithridate.data.logs.rows import ArrangedRows, Arrangement, Indices, Mask
from mithridate.data.table import Table

# For each key of a description that names a lookup table: what it describes, and by which role.
LOOKUPS = {"items": ("item", "action"), "users": ("request", "user")}


def lookup_path(key: str, given: str, folder: Path | None) -> Path:
    """Find a lookup table. A relative path starts from the current folder, or else the log's."""
    for path in (Path(os.path.expanduser(given)), (folder or Path()) / given):  # noqa: PTH111
        if path.exists():
            return path
    raise InputError(f"no such file of {key}: {given}")


class LogTables:
    """A log's table, with the lookup tables of its items and users.

    A lookup table's column whose name the log has too is called `item.NAME` or `user.NAME`.
    """

    def __init__(self, log: Table, lookups: Mapping[str, Table]) -> None:
        self.log, self.lookups = log, lookups
        self.origins: list[tuple[str, str | None, int]] = []  # each column's name, lookup and place

    def load(self, description: Description) -> None:
        """Run the description's query, and load every column that it does not ignore."""
        log = self.log
        log.run(description.query)
        check_rows(log.file, log.n_read or log.count_unloaded())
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

    def column(self, name: str, subject: str, rows: ArrangedRows, as_text: bool) -> Column:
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

    def key_column(self, key: str, rows: ArrangedRows) -> int:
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

    def _lookup_rows(
        self, key: str, rows: ArrangedRows, codes: NDArray[np.integer]
    ) -> NDArray[np.intp]:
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

    def lookup_notes(self, rows: ArrangedRows) -> list[str]:
        """Say which lookup tables were joined, and which users they lack."""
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

    def family_column(self, name: str, rows: ArrangedRows) -> Column:
        """Read such columns as one, with a value for each pair of a request and an item."""
        if not (family := self.family(name)):
            raise InputError(
                f"{rows.label} does not list its candidates, so {name!r} is unknown for the items "
                "that were not shown. List it in request_features or item_features."
            )
        ids = as_ids(rows.items).astype(str)
        check_values(rows.label, len(rows.firsts) * len(ids))
        values = np.zeros((len(rows.firsts), len(ids)), np.float32)
        for place in np.flatnonzero(np.isin(ids, list(family))):
            numbers = self.log.numbers(family[ids[place]])
            values[:, place] = np.nan_to_num(numbers[rows.index[rows.firsts]])
        return Column(name, values.ravel())


def _with_a_last_gap(column: Column) -> Column:
    values, levels = column.values, column.levels
    if levels is None:
        fill_value = np.full_like(
            values[:1], np.nan, values.dtype if values.dtype.kind == "M" else float
        )
        return replace(column, values=np.concatenate([values, fill_value]))
    if levels[0] is not None:
        values, levels = values.astype(np.int32) + 1, np.append(np.array([None]), levels)
    return replace(column, values=np.append(values, 0), levels=levels)


_CATEGORIES = ("request", "user", "event", "action", "position")
_TYPO_RARITY = 10
_EPOCHS_FROM = 1e8  # in seconds, the year 1973
# The keys of a description, besides the roles, that decide which rows are kept and in what order.
_ARRANGING = "rows time_unit dates impression skew position_order only_position group_by repeats"


def read_role(tables: LogTables, description: Description, role: str) -> Column:
    """Read the column of a role. The codes of positions rise down a list."""
    table, at = tables.log, tables.at(description.roles[role])
    if role == "time":
        return _times(tables, description, at)
    if role not in _CATEGORIES:
        return Column(table.columns[at], table.numbers(at), is_feature=False)
    column = replace(table.categories(at), is_feature=False)
    if role == "position":
        return _ranked(table.file, column, description.position_order)
    tidy = {"action": _without_typos, "user": _with_blanks, "request": _with_blanks}.get(role)
    return table.cached((role, at), partial(tidy, column, table.notes)) if tidy else column


def _times(tables: LogTables, description: Description, at: int) -> Column:
    table = tables.log
    if description.time_format or table.kind(at) not in ("whole", "number"):
        return table.times(at, description.time_format, description.dates)
    values = table.numbers(at)
    if len(units := time_units(values)) > 1:
        raise InputError(
            f"{table.file}: {table.columns[at]!r} holds times in both {' and '.join(units)}. "
            "Convert them to one unit in a query."
        )
    is_whole = table.kind(at) == "whole" and not np.isnan(values).any()
    return Column(
        table.columns[at], values.astype(np.int64) if is_whole else values, is_feature=False
    )


def time_units(values: NDArray[np.float64]) -> list[str]:
    """Return the units of the least and the greatest of some times since 1970, if they differ."""
    ends = np.fmin.reduce(values), np.fmax.reduce(values)
    return list(dict.fromkeys(infer_time_unit(end, "") for end in ends if ends[0] >= _EPOCHS_FROM))


def _with_blanks(ids: Column, _: list[str]) -> Column:
    """Take words such as NULL for the blanks that they stand for."""
    if ids.raw_levels.dtype != object:
        return ids
    is_blank = np.array(
        [one is None or str(one).lower() in NO_USER for one in ids.raw_levels.tolist()]
    )
    if not is_blank.any():
        return ids
    codes = (np.cumsum(~is_blank) * ~is_blank).astype(ids.values.dtype)
    levels = np.append(np.array([None]), ids.raw_levels[~is_blank])
    return replace(ids, values=codes[ids.values], levels=levels)


def _without_typos(items: Column, notes: list[str]) -> Column:
    """A rare spelling of an item is a typo. Common ones may be ids in which case matters."""
    if items.raw_levels.dtype != object:
        return items
    counts, meant = np.bincount(items.values), np.arange(len(items.raw_levels))
    usual: dict[str, np.intp] = {}
    for at in np.argsort(-counts, kind="stable"):
        usual_at = usual.setdefault(normalise_text(str(items.raw_levels[at])), at)
        if counts[at] * _TYPO_RARITY <= counts[usual_at] and items.raw_levels[at] is not None:
            meant[at] = usual_at
    if typos := np.count_nonzero(meant != np.arange(len(meant))):
        notes.append(
            f"Took {counted(typos, 'rare spelling')} in {items.name!r} for commoner items."
        )
    if apart := len(meant) - typos - len(usual):
        notes.append(
            f"Kept {counted(apart, 'item')} apart from others that are spelt nearly alike."
        )
    return replace(items, values=meant.astype(items.values.dtype)[items.values])


def _ranked(file: str, positions: Column, order: tuple[str, ...] | None) -> Column:
    if positions.raw_levels.dtype != object:
        return positions

    def rank(level: Any) -> float:
        if level is None:
            return -np.inf
        try:
            return order.index(str(level)) if order else float(level)
        except ValueError:
            raise InputError(
                f"{file}: the position {level!r} is no number, and position_order does not list it."
            ) from None

    ranks = np.argsort(list(map(rank, positions.raw_levels)), kind="stable")
    codes = np.argsort(ranks).astype(positions.values.dtype)
    return replace(positions, values=codes[positions.values], levels=positions.raw_levels[ranks])


def are_of_type(file: str, events: Column, types: tuple[str, ...]) -> Mask:
    """Return which rows are events of these types, in any case. A sample may lack all but one."""
    is_wanted = np.isin([plain(str(level)) for level in events.raw_levels], list(map(plain, types)))
    if not is_wanted.any():
        found = column_hint(types[0], list(map(str, events.raw_levels)))
        raise InputError(f"{file} has no column or type of event {types[0]!r}; {found}")
    return np.asarray(is_wanted[events.values])


def read_roles(tables: LogTables, description: Description) -> dict[str, Column]:
    """Read every role's column. The reward is minus any cost, and `chosen` holds 0 or 1."""
    if description.are_interactions:
        return _interaction_roles(tables, description)
    roles, file = description.roles, tables.log.file
    is_event = "event" in roles and roles.get("reward", "") not in ("", *tables.log.columns)
    is_filled = description.is_chosen_if_filled
    derived = {"age": True, "reward": is_event, "chosen": is_filled}
    columns = {
        role: read_role(tables, description, role) for role in roles if not derived.get(role)
    }
    if is_event:
        pays = are_of_type(file, columns["event"], (roles["reward"],))
        columns["reward"] = Column(roles["reward"], pays.astype(float), is_feature=False)
    if cost := columns.pop("cost", None):
        columns["reward"] = replace(cost, values=0.0 - cost.values)
    if is_filled:
        marks = next(column for column in columns.values() if column.name == roles["chosen"])
        columns["chosen"] = Column(marks.name, 1.0 - marks.is_missing)
    elif "chosen" in columns:
        flags = np.nan_to_num(columns["chosen"].values)
        if (is_odd := ~np.isin(flags, (0, 1))).any():
            row = tables.log.where(int(is_odd.argmax()))
            raise InputError(f"{row}: a row is chosen (1) or not (0).")
        columns["chosen"] = replace(columns["chosen"], values=flags)
    return columns


def _interaction_roles(tables: LogTables, description: Description) -> dict[str, Column]:
    """Read the roles of interactions. With no rating and no type of event, each one pays 1."""
    roles, file = description.roles, tables.log.file
    for role in ("user", "action"):
        if role not in roles:
            raise InputError(
                f"{file}: interactions need the {ROLES[role]}. Add ,{role}=COLUMN to the path."
            )
    for role in sorted(roles.keys() - {"user", "action", "time", "age", "reward", "event"}):
        raise InputError(f"{file}: interactions have no {ROLES[role]}, so leave out ,{role}=.")
    columns = {role: read_role(tables, description, role) for role in roles if role != "age"}
    events = columns.pop("event", None)
    if "reward" in columns:
        return columns
    if events is None:
        return columns | {"reward": Column("", np.ones(tables.log.count()), is_feature=False)}
    # Types are numbered from the commonest, since a rarer one, such as a purchase, says more.
    order = np.argsort(-np.bincount(events.values), kind="stable")
    levels = np.append(np.array([None]), events.raw_levels[order])
    return columns | {
        "reward": replace(events, values=1 + order.argsort()[events.values], levels=levels)
    }


def as_key(column: Column) -> NDArray[Any]:
    """Return numbers that are equal, and sort, as a column's values do. A blank category is -1."""
    if column.levels is None:
        return column.values.view(np.int64) if column.values.dtype.kind == "M" else column.values
    return column.values - 1 if column.levels[0] is None else column.values


def row_hashes(tables: LogTables, description: Description, with_time: bool = True) -> NDArray[Any]:
    """Hash each row, but for row numbers and such times as that of its delivery."""
    table = tables.log
    cells = [
        f"c{at}"
        for at, name in tables.positions().items()
        if (with_time if name == description.time else table.kind(at) != "time")
        and (name in description.roles.values() or not is_nameless(name))
    ]
    return table.each(f"hash({', '.join(cells)})")


def arranged_rows(tables: LogTables, description: Description) -> ArrangedRows:
    """Return a log's rows with no copies, with its later events joined, and in order."""
    keys = [*(role for role in ROLES if role != "age"), *_ARRANGING.split()]
    stated = tuple(None if (one := getattr(description, key)) == "none" else one for key in keys)
    return tables.log.cached(stated, partial(_arrange, tables, description))


def _arrange(tables: LogTables, description: Description) -> ArrangedRows:
    table, columns = tables.log, read_roles(tables, description)
    arrays = {role: as_key(one) for role, one in columns.items() if role != "propensity"}
    if columns["reward"].is_category:  # Each event counts 1 in the account, whatever its type.
        arrays["reward"] = np.ones(len(arrays["reward"]))
    is_impression = np.ones(len(arrays["reward"]), bool)
    if "event" in columns:
        is_impression = are_of_type(table.file, columns["event"], description.impression or ())
        arrays["is_impression"] = is_impression
        arrays["reward"] = np.where(
            is_impression, np.nan_to_num(arrays["reward"]), arrays["reward"]
        )
    _refuse_blanks(tables, columns, is_impression)
    if description.rows == "means":
        arrays |= {role: arrays[role] * arrays["count"] for role in AMOUNTS if role in arrays}
    keys = _group_keys(tables, description, columns)
    arrays |= keys
    is_keyed = bool(keys or "request" in columns) and "action" in columns
    is_told_by_keys = is_keyed and description.repeats == "drop" and is_impression.all()
    if description.repeats != "keep" and not is_told_by_keys:
        arrays["content"] = row_hashes(tables, description)

    arrangement = Arrangement(table.database, arrays)
    if description.repeats == "drop":
        same = [*keys, "request", "user", "action", "position"] if is_keyed else ["content"]
        arrangement.drop_copies(same)
    elif isinstance(description.repeats, int):
        arrangement.drop_copies(["content"], description.repeats)
    if not is_impression.all():
        unit = SECONDS_PER_UNIT[time_unit_of(columns.get("time"), description)]
        arrangement.join_events((description.skew or 0) / unit)
    _filter(arrangement, columns, description, table.file)
    has_ids = "time" not in keys or "position" not in columns or description.rows == "candidates"
    order = arrangement.order(list(keys), has_ids)
    are_candidates = description.rows == "candidates"
    if description.only_position or (are_candidates and "chosen" not in columns):
        columns.pop("position", None)
    columns.pop("event", None)
    facts = {"label": table.file, "where": table.where, "are_candidates": are_candidates}
    return ArrangedRows.of(arrangement, order, columns, **facts)


def _group_keys(
    tables: LogTables, description: Description, columns: dict[str, Column]
) -> dict[str, NDArray[Any]]:
    """Return the columns of `group_by`, each under its role if it has one. The user comes last."""
    roles = {columns[role].name: role for role in ("request", "user", "time") if role in columns}
    keys: dict[str, NDArray[Any]] = {}
    for name in sorted(
        tables.named(description.group_by or ()), key=lambda n: n == description.user
    ):
        column = columns[roles[name]] if name in roles else tables.log.categories(tables.at(name))
        keys[roles.get(name, f"key_{len(keys)}")] = as_key(column)
    return keys


def time_unit_of(time: Column | None, description: Description) -> str:
    """Return the unit of a column's values, which for dates is the microsecond."""
    return "us" if time is None or time.values.dtype.kind == "M" else description.time_unit or "s"


def _refuse_blanks(tables: LogTables, columns: dict[str, Column], is_impression: Mask) -> None:
    for role in ("event", "request", "action", "time", "count"):
        if role not in columns:
            continue
        missing = columns[role].is_missing & (is_impression | (role in ("event", "time")))
        if missing.any():
            advice = "" if role == "action" else f" Fill it in, or add ,{role}=none to the path."
            raise InputError(
                f"{tables.log.where(int(missing.argmax()))}: the {role} is missing.{advice}"
            )
    if "time" in columns and (is_unset := _are_unset(as_key(columns["time"]))).any():
        row = tables.log.where(int(is_unset.argmax()))
        raise InputError(f"{row}: the time is 0, or 1970. Correct it, or leave it out by a query.")
    if "count" in columns and (is_odd := columns["count"].values < 0).any():
        raise InputError(f"{tables.log.where(int(is_odd.argmax()))}: the count is below 0.")


def _are_unset(times: NDArray[Any]) -> Mask:
    """Beside times that all lie long after 1970, a zero stands for a blank."""
    earliest = times.min(where=times > 0, initial=times.max())
    return np.asarray((times <= 0) & (earliest > max(0.9 * times.max(), _EPOCHS_FROM)))


def _filter(
    arrangement: Arrangement, columns: dict[str, Column], description: Description, file: str
) -> None:
    if "count" in columns:
        arrangement.drop(columns["count"].values == 0, "no showings")
    if "chosen" in columns and description.rows != "candidates":
        arrangement.drop(arrangement.arrays["chosen"] == 0, "not shown")
    if (only := description.only_position) is not None:
        positions = columns.get("position")
        found = (
            []
            if positions is None or positions.levels is None
            else list(map(str, positions.levels))
        )
        if positions is None or only not in found:
            raise InputError(
                f"{file} has no position {only!r}; it has {quote_names(found) or 'none'}."
            )
        arrangement.drop(positions.values != found.index(only), f"another position than {only}")
    if not arrangement.is_kept.any():
        raise InputError(f"{file} has no row that was shown.")
