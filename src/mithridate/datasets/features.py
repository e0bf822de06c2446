"""Turn a table's columns into features: numbers as they are, and text as one-hot groups."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_FEATURES
from mithridate.datasets import notation
from mithridate.datasets.columns import counted, listing, plain, spelling
from mithridate.datasets.rounding import Rounding
from mithridate.datasets.rounds import MAX_VALUES, finite
from mithridate.datasets.tables import TableReader, is_missing

MAX_CATEGORIES = 50

_ROW_NUMBERS = {"", "id", "index", "row", "rowid", "unnamed0", "indexlevel0"}
# With fewer rows, distinct whole numbers may come in order by chance.
_LEAST_NUMBERED_ROWS = 20
# With so few values, such as 3G, 4G and 5G, numbers with a unit are names.
_MOST_NAMES_WITH_UNIT, _MOST_UNITS = 5, 3


def without_row_numbers(
    table: TableReader, inputs: Sequence[int], kept: Collection[int]
) -> list[int]:
    """In a table sorted by its outcome, a row number would give that away. After `load`."""
    row_numbers = [at for at in inputs if at not in kept and _numbers_rows(table, at)]
    note_left_out(table, row_numbers, "row numbers, ids or nameless; ,keep=COLUMN keeps one")
    return [at for at in inputs if at not in row_numbers]


def is_nameless(column: str) -> bool:
    return plain(column) in _ROW_NUMBERS


def names_an_id(column: str) -> bool:
    return column.lower().endswith(("_id", " id", "-id")) or column.endswith(("Id", "ID"))


def _numbers_rows(table: TableReader, at: int) -> bool:
    """Different whole numbers that come in order, leave no gap, or are called ids."""
    if is_nameless(table.columns[at]):
        return True
    whole = f"IF(regexp_full_match(c{at}, '\\d+(\\.0)?'), try_cast(c{at} AS BIGINT), NULL)"
    query = f"SELECT coalesce({whole}, -1) FROM cells ORDER BY rowid"

    def is_distinct(values: NDArray[np.int64]) -> bool:
        return len(np.unique(values)) == len(values) >= _LEAST_NUMBERED_ROWS and values.min() >= 0

    if not is_distinct(table.arrays(f"{query} LIMIT 1000")[0]):
        return False
    [values] = table.arrays(query)
    is_ordered = abs(np.sign(np.diff(values)).sum()) == len(values) - 1
    has_no_gap = np.ptp(values) == len(values) - 1
    return is_distinct(values) and bool(is_ordered or has_no_gap or names_an_id(table.columns[at]))


def without_dates(table: TableReader, inputs: Sequence[int]) -> list[int]:
    dates = [at for at in inputs if table.share(at, notation.DATE) > 0.5]
    note_left_out(table, dates, "dates; to use one, save it as a number or add ,categories=COLUMN")
    return [at for at in inputs if at not in dates]


def holds_numbers(table: TableReader, at: int) -> bool:
    """Whether most of a column's cells are meant as numbers, with or without a unit."""
    if at in table.nominal:
        return False
    share = table.rows(
        f"SELECT avg(CASE WHEN {table.number(at)} IS NOT NULL THEN 1 "
        f"ELSE regexp_full_match(c{at}, ?)::INTEGER END) FROM cells WHERE NOT {is_missing(at)}",
        notation.NUMBER_LIKE,
    )[0][0]
    if share is None or share > 0.5:
        return share is not None
    [(values, units)] = table.rows(
        f"SELECT count(DISTINCT c{at}), count(DISTINCT lower(regexp_extract(c{at}, '\\pL+'))) "
        f"FROM cells WHERE regexp_full_match(c{at}, ?)",
        notation.WITH_UNIT,
    )
    is_measured = values > _MOST_NAMES_WITH_UNIT and units <= _MOST_UNITS
    return is_measured and share + table.share(at, notation.WITH_UNIT) > 0.5


def require_numbers(table: TableReader, at: int) -> None:
    # An option's value cannot hold these marks, and a column is found without them.
    name = re.sub(r"[,:]", "_", table.columns[at])
    table.require_numbers(
        at, f"Correct it, or add ,ignore={name} or ,categories={name} to the path."
    )


def fill_gaps(table: TableReader, at: int) -> None:
    """With the median; or with 0 in a column that is mostly gaps, as sparse data means them."""
    gaps = is_missing(at)
    if not (count := table.count(gaps)):
        return
    filler, known = "0", table.count() - count
    if known >= count:
        ordered = f"SELECT c{at} FROM cells WHERE NOT {gaps} ORDER BY {table.number(at)}"
        [(filler,)] = table.rows(f"{ordered} LIMIT 1 OFFSET ?", known // 2)
    table.rows(f"UPDATE cells SET c{at} = ? WHERE {gaps}", filler)
    table.notes.append(f"Filled {counted(count, 'gap')} in {table.columns[at]!r} with {filler}.")


def _merge_spellings(table: TableReader, at: int) -> None:
    """Categories that look or read alike take their commonest spelling."""
    found = table.rows(
        f"SELECT c{at} FROM cells WHERE c{at} IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1 "
        f"LIMIT {10 * MAX_CATEGORIES}"
    )
    usual: dict[str, str] = {}
    merged = {text: usual.setdefault(spelling(text), text) for (text,) in found}
    if len(usual) <= MAX_CATEGORIES and (odd := [text for text in merged if merged[text] != text]):
        for text in odd:
            table.rows(f"UPDATE cells SET c{at} = ? WHERE c{at} = ?", merged[text], text)
        table.notes.append(
            f"In {table.columns[at]!r}, merged {listing(odd)} with the categories that differ "
            "only in case, spacing or Unicode form."
        )


def encode(
    table: TableReader,
    inputs: Sequence[int],
    numeric: Collection[int],
    scaled: Callable[[NDArray[np.float64]], NDArray[np.float64]] = np.asarray,
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    """One row of features for each of the table's rows. There may be no feature at all."""
    # Each feature is its name, and the query with its values that computes it.
    plan: list[tuple[str, str, tuple[str, ...]]] = []
    constant, free_text = [], []
    for at in inputs:
        cell = table.number(at) if at in numeric else f"coalesce(c{at}, '')"
        if at in numeric:
            found = list(set(table.rows(f"SELECT min({cell}), max({cell}) FROM cells")[0]))
        else:
            _merge_spellings(table, at)
            found = table.rows(f"SELECT DISTINCT {cell} FROM cells LIMIT {MAX_CATEGORIES + 1}")
        if len(found) == 1:
            constant.append(at)
        elif at in numeric:
            plan.append((table.columns[at], cell, ()))
        elif len(found) > MAX_CATEGORIES:
            free_text.append(at)
        else:
            plan += [(f"{table.columns[at]}={row[0]}", f"{cell} = ?", row) for row in sorted(found)]
    note_left_out(table, constant, "constant")
    note_left_out(table, free_text, f"text with over {MAX_CATEGORIES} different values")
    names = tuple(name for name, _, _ in plan)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{table.file} has several columns named {repeated[0]!r}: rename them.")

    check_size(table.file, len(plan), table.count())
    features = np.empty((table.count(), len(plan)), np.float32)
    for at, (name, query, bound) in enumerate(plan):
        [column] = table.arrays(f"SELECT {query} FROM cells ORDER BY rowid", *bound)
        values = column if column.dtype == bool else scaled(column)
        features[:, at] = finite(values, name, table.file)
        table.notes += Rounding.of(values[:, None]).notes([name])
    return features, names


def note_left_out(table: TableReader, positions: Sequence[int], reason: str) -> None:
    if positions:
        names = listing([table.columns[at] for at in positions])
        table.notes.append(f"Left out {counted(len(positions), 'column')} ({reason}): {names}.")


def check_size(file: str, n_features: int, n_rows: int) -> None:
    if n_features > MAX_FEATURES:
        raise InputError(
            f"{file} gives {n_features:,} features; the limit is {MAX_FEATURES:,}. "
            "Leave columns out with ,ignore=COLUMN:COLUMN."
        )
    if n_features * n_rows > MAX_VALUES:
        raise InputError(
            f"{file} gives {n_features * n_rows:,} values (rows times features); the limit "
            f"is {MAX_VALUES:,}. Use a sample of its rows."
        )
