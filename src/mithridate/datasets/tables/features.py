"""Decide which of a table's columns are features: numbers as they are, text as one-hot groups."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_FEATURES
from mithridate.datasets.columns import counted, listing, plain, spelling
from mithridate.datasets.frames import Column
from mithridate.datasets.rounding import Rounding
from mithridate.datasets.rounds import MAX_MAGNITUDE, MAX_VALUES
from mithridate.datasets.tables.reader import TableReader

MAX_CATEGORIES = 50

_ROW_NUMBERS = {"id", "index", "row", "rowid", "unnamed0", "indexlevel0"}
# With fewer rows, distinct whole numbers may come in order by chance.
_LEAST_NUMBERED_ROWS = 20


def is_nameless(column: str) -> bool:
    return column.strip() in ("", "#") or plain(column) in _ROW_NUMBERS


def names_an_id(column: str) -> bool:
    return column.lower().endswith(("_id", " id", "-id")) or column.endswith(("Id", "ID"))


def as_option(column: str) -> str:
    """An option's value cannot hold these marks, and a column is found without them."""
    return re.sub(r"[,:]", "_", column)


def note_left_out(notes: list[str], names: Sequence[str], reason: str) -> None:
    if names:
        notes.append(f"Left out {counted(len(names), 'column')} ({reason}): {listing(names)}.")


def check_size(file: str, n_features: int, n_rows: int = 0) -> None:
    if n_features > MAX_FEATURES:
        raise InputError(
            f"{file} gives at least {n_features:,} features; the limit is {MAX_FEATURES:,}. "
            "Leave columns out with ,ignore=COLUMN:COLUMN."
        )
    if n_features * n_rows > MAX_VALUES:
        raise InputError(
            f"{file} gives {n_features * n_rows:,} values (rows times features); the limit "
            f"is {MAX_VALUES:,}. Use a sample of its rows."
        )


def read_columns(
    table: TableReader, positions: Iterable[int], as_text: Collection[int], kept: Collection[int]
) -> list[Column]:
    """Each in its own type. Row numbers are left out, and dates are no features."""
    columns, row_numbers, dates, width = [], [], [], 0
    for at in positions:
        name, kind = table.columns[at], "text" if at in as_text else table.kind(at)
        if at not in kept and is_nameless(name):
            row_numbers.append(name)
            continue
        if kind == "time" and at not in kept:
            dates.append(name)
            is_typed = table.fields[at].kind == "time"
            column = (
                table.times(at) if is_typed else replace(table.categories(at), is_feature=False)
            )
        elif kind in ("text", "time"):
            column = table.categories(at)
        else:
            column = Column(name, table.lists(at)) if kind == "list" else _quantities(table, at)
        if at not in kept and _numbers_rows(column):
            row_numbers.append(name)
            continue
        columns.append(column)
        is_free_text = column.levels is not None and len(column.levels) > MAX_CATEGORIES
        check_size(table.file, width := width + (0 if is_free_text else len(column.feature_names)))
    note_left_out(table.notes, row_numbers, "row numbers, ids or nameless; ,keep=COLUMN keeps one")
    note_left_out(
        table.notes, dates, "dates; to use one, save it as a number or add ,categories=COLUMN"
    )
    if repeated := [name for name, count in Counter(c.name for c in columns).items() if count > 1]:
        raise InputError(f"{table.file} has several columns named {repeated[0]!r}: rename them.")
    return columns


def _quantities(table: TableReader, at: int) -> Column:
    name = as_option(table.columns[at])
    values = table.numbers(
        at, f"Correct it, or add ,ignore={name} or ,categories={name} to the path."
    )
    is_whole = (
        table.kind(at) == "whole" and ((values == values.round()) & (abs(values) < 2**53)).all()
    )
    return Column(table.columns[at], values.astype(np.int64) if is_whole else values)


def _numbers_rows(column: Column) -> bool:
    """Different whole numbers that come in order, leave no gap, or are called ids.

    In a table sorted by its outcome, a row number would give that away.
    """
    values = column.values
    if not column.is_number:
        return False
    for some in (values[:1_000], values):
        is_whole = ((some >= 0) & (some == some.round())).all()
        if not (is_whole and len(np.unique(some)) == len(some) >= _LEAST_NUMBERED_ROWS):
            return False
    is_ordered = abs(np.sign(np.diff(values)).sum()) == len(values) - 1
    return bool(is_ordered or np.ptp(values) == len(values) - 1 or names_an_id(column.name))


def as_features(
    columns: Iterable[Column], asked: Collection[str], notes: list[str]
) -> tuple[Column, ...]:
    """Ready to be encoded, now that their rows are final. Some turn out to be no features."""
    settled, constant, free_text = [], [], []
    for column in columns:
        if column.is_feature:
            column = _tidied(column, notes) if column.is_category else _filled(column, notes)
            is_free_text = column.levels is not None and len(column.levels) > MAX_CATEGORIES
            if is_free_text and column.name not in asked:
                free_text.append(column.name)
                column = replace(column, is_feature=False)
            elif _is_constant(column):
                constant.append(column.name)
                column = replace(column, is_feature=False)
        settled.append(column)
    note_left_out(notes, constant, "constant")
    note_left_out(
        notes, free_text, f"text with over {MAX_CATEGORIES} values; ,categories=COLUMN keeps one"
    )
    return tuple(settled)


def _is_constant(column: Column) -> bool:
    if column.levels is not None:
        return len(column.levels) == 1
    values = np.nan_to_num(column.values, nan=column.gap)
    return bool((values == values[0]).all())


def _tidied(column: Column, notes: list[str]) -> Column:
    """With only the values that occur. Those that read alike take their commonest spelling."""
    assert column.levels is not None
    counts = np.bincount(column.values, minlength=len(column.levels))
    occurring = np.flatnonzero(counts)
    if len(occurring) > MAX_FEATURES:
        return column
    texts = {at: "" if column.levels[at] is None else str(column.levels[at]) for at in occurring}
    usual: dict[str, np.intp] = {}
    meant = np.zeros(len(counts), int)
    for at in occurring[np.argsort(-counts[occurring], kind="stable")]:
        meant[at] = usual.setdefault(spelling(texts[at]), at)
    if len(usual) > MAX_CATEGORIES:  # ids, as a rule, in which case may matter
        meant[occurring] = occurring
    elif merged := len(occurring) - len(usual):
        notes.append(
            f"In {column.name!r}, merged {counted(merged, 'spelling')} with the categories that "
            "differ only in case, spacing or Unicode form."
        )
    kept = sorted(set(meant[occurring]), key=texts.__getitem__)
    codes = np.zeros(len(counts), column.values.dtype)
    codes[kept] = np.arange(len(kept))
    return replace(column, values=codes[meant][column.values], levels=column.levels[kept])


def _filled(column: Column, notes: list[str]) -> Column:
    """A gap takes the median; or 0 in a column that is mostly gaps, as sparse data means them."""
    known = column.values[~np.isnan(column.values)]
    if not known.size:
        return column
    if not (gaps := column.values.size - known.size):
        return column
    is_sparse = gaps > known.size or column.values.ndim > 1
    filler = "0" if is_sparse else "its median"
    notes.append(f"Filled {counted(gaps, 'gap')} in {column.name!r} with {filler}.")
    return replace(column, gap=0 if is_sparse else float(np.quantile(known, 0.5, method="higher")))


def check_precision(file: str, columns: Iterable[Column], notes: list[str]) -> None:
    """Numbers that keep their units must fit the features' type."""
    for column in columns:
        if column.is_feature and not column.is_category:
            known = column.values[~np.isnan(column.values)]
            if np.abs(known).max() > MAX_MAGNITUDE:
                raise InputError(
                    f"{file}: {column.name!r} holds numbers over {MAX_MAGNITUDE:g}. Rescale it, or "
                    f"add ,ignore={as_option(column.name)} to the path."
                )
            notes += Rounding.of(known[:, None]).notes([column.name])
