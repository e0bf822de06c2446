"""Turn a table's columns into features: numbers as they are, and text as one-hot groups."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_FEATURES
from mithridate.datasets.columns import counted, listing, plain
from mithridate.datasets.tables import TableReader
from mithridate.datasets.traffic import MAX_VALUES, finite

MAX_CATEGORIES = 50

_ROW_NUMBERS = {"", "id", "index", "row", "rowid", "unnamed0", "indexlevel0"}
_MISSING = "('na', 'n/a', '#n/a', 'nan', 'null', '?')"
# Wider than what parses, so that "1,5" or "12%" is refused and never becomes a category.
_NUMBER_LIKE = r"[-+−(]?\p{Sc}?[\s\pZ]?[-+−]?[.,]?\d[\d.,'\s\pZ]*([eE][-+]?\d+)?[%)\p{Sc}-]?"


def is_missing(at: int) -> str:
    """SQL for whether a cell is empty, or says that it is."""
    return f"(c{at} IS NULL OR lower(c{at}) IN {_MISSING})"


def without_row_numbers(table: TableReader, inputs: Sequence[int]) -> list[int]:
    """In a table sorted by its outcome, a row number would give that away."""
    row_numbers = [at for at in inputs if plain(table.columns[at]) in _ROW_NUMBERS]
    note_left_out(table, row_numbers, "row numbers, ids or nameless")
    return [at for at in inputs if at not in row_numbers]


def holds_numbers(table: TableReader, at: int) -> bool:
    """Whether most of a column's cells are meant as numbers."""
    share = table.rows(
        f"SELECT avg(CASE WHEN {table.number(at)} IS NOT NULL THEN 1 "
        f"ELSE regexp_full_match(c{at}, ?)::INTEGER END) FROM cells WHERE NOT {is_missing(at)}",
        _NUMBER_LIKE,
    )[0][0]
    return share is not None and share > 0.5


def require_numbers(table: TableReader, at: int) -> None:
    name = table.columns[at]
    table.require_numbers(
        at, f"Correct it, or add ,ignore={name} or ,categories={name} to the path."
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
    for at, (name, query, values) in enumerate(plan):
        [column] = table.arrays(f"SELECT {query} FROM cells ORDER BY rowid", *values)
        features[:, at] = (
            column if column.dtype == bool else finite(scaled(column), name, table.file)
        )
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
