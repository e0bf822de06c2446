"""Read a log's columns from a table: its outcomes, its items and its features."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets import features
from mithridate.datasets.columns import (
    counted,
    listing,
    named_column,
    plain,
    spelling,
    usual_columns,
)
from mithridate.datasets.logs.decisions import as_ids
from mithridate.datasets.tables import TableReader, TextFormat, is_missing, open_table

# They tell of the logging policy or of the moment, and a simulated request has neither.
_NOT_FEATURES = {"timestamp", "time", "date", "datetime", "ts", "createdat", "score", "rank"}
_NOT_FEATURES |= {"prediction", "modelscore", "policy", "modelversion"}
_SLIP_RARITY = 10
_YES_OR_NO = "MAP(['true', 'yes', 'false', 'no'], [1, 1, 0, 0])[lower(c{})]"


class FeatureOptions(NamedTuple):
    """What the user said of a log's features."""

    ignore: Sequence[str] = ()
    categories: Sequence[str] = ()
    items: Path | None = None
    form: TextFormat = TextFormat()
    keep: Sequence[str] = ()

    def for_log_and_items(self) -> tuple["FeatureOptions", "FeatureOptions"]:
        """A column that is named belongs to the table of items if that has it."""
        if self.items is None:
            return self, self
        with open_table(self.items, self.form) as table:
            held = set(map(plain, table.columns))

        def part(of_items: bool) -> FeatureOptions:
            named = {"ignore": self.ignore, "categories": self.categories, "keep": self.keep}
            own: dict[str, Any] = {
                option: [name for name in names if (plain(name) in held) == of_items]
                for option, names in named.items()
            }
            return self._replace(**own)

        return part(False), part(True)


def load(
    table: TableReader, roles: Sequence[int], options: FeatureOptions, lists_items: bool = False
) -> list[int]:
    """Load the table, and return the columns that may be features."""
    ignored = {named_column(table.columns, name, table.file) for name in options.ignore}
    others = [at for at in range(len(table.columns)) if at not in {*roles, *ignored}]
    asked = {
        named_column(table.columns, name, table.file)
        for name in (*options.categories, *options.keep)
    }
    spare = {*usual_columns(table.columns, "request"), *usual_columns(table.columns, "reward")}
    unfit = [
        at
        for at in others
        if at not in asked and (at in spare or plain(table.columns[at]) in _NOT_FEATURES)
    ]
    features.note_left_out(table, unfit, "times, ids of requests, or outputs of the logged policy")
    inputs = [at for at in others if at not in unfit]
    features.check_size(table.file, len(inputs), n_rows=0)
    table.load([*inputs, *roles])
    # Each item may well have a price of its own, and the items may be listed by price.
    named = {at for at in inputs if lists_items and not features.is_nameless(table.columns[at])}
    inputs = features.without_row_numbers(table, inputs, asked | named)
    undated = {*features.without_dates(table, [at for at in inputs if at not in asked]), *asked}
    return [at for at in inputs if at in undated]


def numbers(table: TableReader, at: int) -> NDArray[np.float64]:
    """A column of outcomes or flags, with NaN where it is empty."""
    value = f"coalesce({table.number(at)}, {_YES_OR_NO.format(at)})"
    if table.count(f"{value} IS NULL AND NOT {is_missing(at)}"):
        table.rows(f"UPDATE cells SET c{at} = NULL WHERE {is_missing(at)}")
        table.require_numbers(at)
    table.require_plain_points(at)
    return table.arrays(f"SELECT coalesce({value}, 'NaN'::DOUBLE) FROM cells ORDER BY rowid")[0]


def numbered(table: TableReader, at: int, role: str) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """A column's distinct values, in the order in which they first appear, and each row's."""
    if found := table.rows(f"SELECT rowid FROM cells WHERE c{at} IS NULL ORDER BY 1 LIMIT 1"):
        raise InputError(f"{table.file}, data row {found[0][0] + 1:,}: the {role} is missing.")
    firsts = f"(SELECT c{at}, min(rowid) AS first FROM cells GROUP BY 1)"
    [texts] = table.arrays(f"SELECT c{at} FROM {firsts} ORDER BY first")
    [rows] = table.arrays(
        f"SELECT first FROM cells JOIN {firsts} USING (c{at}) ORDER BY cells.rowid"
    )
    return texts, np.unique(rows, return_inverse=True)[1]


def items_of(table: TableReader, at: int) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The ids of the items, sorted, and each row's item as a number."""
    # A column with gaps that went through pandas has whole numbers written as 3.0.
    table.rows(f"UPDATE cells SET c{at} = c{at}[:-3] WHERE regexp_full_match(c{at}, '\\d+\\.0')")
    texts, rows = numbered(table, at, "action")
    texts, rows = _without_slips(table, texts, rows)
    items, places = as_ids(texts)
    return items, places[rows].astype(np.int32)


def _without_slips(
    table: TableReader, texts: NDArray[Any], rows: NDArray[np.intp]
) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """A rare spelling of an item is a slip. Common ones may be ids in which case matters."""
    counts, meant, apart = np.bincount(rows), np.arange(len(texts)), []
    usual: dict[str, np.intp] = {}
    for at in np.argsort(-counts, kind="stable"):
        usual_at = usual.setdefault(spelling(texts[at]), at)
        if counts[at] * _SLIP_RARITY <= counts[usual_at]:
            meant[at] = usual_at
        elif usual_at != at:
            apart.append(texts[at])
    if slips := list(texts[meant != np.arange(len(texts))]):
        table.notes.append(f"Took {listing(slips)} as other spellings of commoner items.")
    if apart:
        table.notes.append(f"Took {listing(apart)} as items apart from others spelt nearly alike.")
    kept, places = np.unique(meant, return_inverse=True)
    return texts[kept], places[rows]


def data_rows(table: TableReader) -> NDArray[np.int64]:
    """Each row's number in the file, counted from 1 below the header."""
    return table.arrays("SELECT rowid + 1 FROM cells ORDER BY rowid")[0]


def encoded(
    table: TableReader, inputs: Sequence[int], categories: Sequence[str]
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    """Numbers keep their units, since a user's learner expects them."""
    as_text = {named_column(table.columns, name, table.file) for name in categories}
    as_text |= {at for at in inputs if _names_something(table.columns[at])}
    numeric = [at for at in inputs if at not in as_text and features.holds_numbers(table, at)]
    for at in numeric:
        features.fill_gaps(table, at)
        features.require_numbers(table, at)
    return features.encode(table, inputs, numeric)


def _names_something(column: str) -> bool:
    """An id is no quantity, though it be written as a number."""
    roles = (usual_columns([column], role) for role in ("user", "position"))
    return features.names_an_id(column) or any(roles)


def read_catalogue(
    items: NDArray[Any], key: str, options: FeatureOptions, notes: list[str]
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    """Each item's features from a table with one row an item, joined on the log's own column."""
    if options.items is None:
        return np.zeros((len(items), 0), np.float32), ()
    with open_table(options.items, options.form) as table:
        at = _key_column(table, key)
        inputs = load(table, [at], options, lists_items=True)
        listed, rows = items_of(table, at)
        places = {str(item): row for row, item in enumerate(listed[rows])}
        if len(places) < len(rows):
            twice = listed[np.bincount(rows).argmax()]
            raise InputError(f"{table.file} has several rows for the item {str(twice)!r}.")
        if missing := [str(item) for item in items if str(item) not in places]:
            raise InputError(f"{table.file} has no row for the item {missing[0]!r} of the log.")
        values, names = encoded(table, inputs, options.categories)
        notes += [
            f"Joined {counted(len(names), 'feature')} of the items from {table.file}.",
            *table.notes,
        ]
    return values[[places[str(item)] for item in items]], names


def _key_column(table: TableReader, key: str) -> int:
    names = list(map(plain, table.columns))
    found = [at for at, name in enumerate(names) if name == plain(key)]
    found += usual_columns(table.columns, "action") or [
        at for at, n in enumerate(names) if n == "id"
    ]
    return found[0] if found else named_column(table.columns, key, table.file)
