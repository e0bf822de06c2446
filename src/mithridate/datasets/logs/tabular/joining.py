"""Join a table with one row for each item, or for each user, to a log."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mithridate.core.errors import InputError
from mithridate.datasets.columns import counted, named_column, plain, usual_columns
from mithridate.datasets.frames import Column
from mithridate.datasets.locating import ITEM_FILE
from mithridate.datasets.logs.tabular.sheet import Sheet, names_something
from mithridate.datasets.options import TableLogOptions
from mithridate.datasets.tables.features import is_nameless, read_columns
from mithridate.datasets.tables.reader import InMemory, TableReader, open_table

_NAMING = ("ignore", "categories", "keep")


class Side(NamedTuple):
    """A table beside the log, with the options that name its columns."""

    table: TableReader
    options: TableLogOptions


@contextmanager
def open_sides(
    log: TableReader, folder: Path | None, given: Mapping[str, InMemory], options: TableLogOptions
) -> Iterator[tuple[dict[str, Side], TableLogOptions]]:
    """The tables of `items` and `users`, and the options that are left for the log itself."""
    with ExitStack() as stack:
        sides, own = {}, options
        for what in ("items", "users"):
            if source := given.get(what) or _path(what, getattr(options, what), folder):
                table = stack.enter_context(open_table(source, replace(options, skip=None)))
                sides[what] = Side(table, _naming(options, table.columns))
                own = _naming(own, log.columns, unless=table.columns)
        yield sides, own


def _naming(
    options: TableLogOptions, columns: tuple[str, ...], unless: tuple[str, ...] | None = None
) -> TableLogOptions:
    """With the names that these columns hold; with `unless`, also all that those do not."""

    def stays(name: str) -> bool:
        is_elsewhere = unless is None or plain(name) in map(plain, unless)
        return plain(name) in map(plain, columns) or not is_elsewhere

    kept = {key: tuple(filter(stays, getattr(options, key))) for key in _NAMING}
    return replace(options, **kept)  # type: ignore[arg-type]


def _path(what: str, given: str | None, folder: Path | None) -> Path | None:
    """A relative path starts from the current folder, or else from the log's."""
    if given is None:
        usual = folder / ITEM_FILE if folder and what == "items" else None
        return usual if usual and usual.exists() else None
    if given == "none":
        return None
    for path in (Path(os.path.expanduser(given)), (folder or Path()) / given):  # noqa: PTH111
        if path.exists():
            return path
    raise InputError(f"no such file of {what}: {given}")


def joined_columns(side: Side, role: str, keys: Column, sheet: Sheet) -> list[Column]:
    """Its columns, with a row for each row of `keys`. Only a user may be missing from it."""
    (table, options), noun = side, "item" if role == "action" else role
    at, notes = _key_column(table, role, keys.name), sheet.notes
    inputs = sorted(set(range(len(table.columns))) - table.named(*options.ignore) - {at})
    table.load([at, *inputs])
    listed = [str(key) for key in table.categories(at).raw()]
    places = {key: row for row, key in enumerate(listed)}
    if len(places) < len(listed):
        twice = next(key for row, key in enumerate(listed) if places[key] != row)
        raise InputError(f"{table.file} has several rows for the {noun} {twice!r}.")
    assert keys.levels is not None
    rows = np.array([places.get(str(key), -1) for key in keys.levels])[keys.values]
    if (is_absent := rows < 0).all() or (role == "action" and is_absent.any()):
        key = str(keys.raw()[is_absent.argmax()])
        raise InputError(f"{table.file} has no row for the {noun} {key!r} of the log.")
    as_text = table.named(*options.categories)
    as_text |= {at for at in inputs if names_something(table.columns[at])}
    # Each item may well have a price of its own, and the items may be listed by price.
    kept = {at for at in inputs if not is_nameless(table.columns[at]) and table.kind(at) != "time"}
    columns = read_columns(table, inputs, as_text, kept | table.named(*options.keep))
    notes += [f"Joined {counted(len(columns), 'column')} from {table.file}.", *table.notes]
    if is_absent.any():
        notes.append(f"{table.file} lacks the users of {counted(is_absent.sum(), 'request')}.")
        columns = list(map(_with_a_last_gap, columns))
    taken = {column.name for column in (*sheet.inputs, *sheet.parts.values())}
    return [
        replace(column.take(rows), name=f"{noun}." * (column.name in taken) + column.name)
        for column in columns
    ]


def _with_a_last_gap(column: Column) -> Column:
    values, levels = column.values, column.levels
    if levels is None:
        gap = np.full_like(values[:1], np.nan, values.dtype if values.dtype.kind == "M" else float)
        return replace(column, values=np.concatenate([values, gap]))
    if levels[0] is not None:
        values, levels = values.astype(np.int32) + 1, np.append(np.array([None]), levels)
    return replace(column, values=np.append(values, 0), levels=levels)


def _key_column(table: TableReader, role: str, key: str) -> int:
    names = list(map(plain, table.columns))
    found = [at for at, name in enumerate(names) if name == plain(key)]
    found += usual_columns(table.columns, role) or [at for at, n in enumerate(names) if n == "id"]
    return found[0] if found else named_column(table.columns, key, table.file)
