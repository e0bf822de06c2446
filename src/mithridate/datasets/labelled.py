"""Read a table with a label column into features and a positive class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_FEATURES
from mithridate.datasets.columns import counted, find_column, hint, listing, named_column, plain
from mithridate.datasets.tables import TableReader
from mithridate.datasets.traffic import MAX_VALUES

MAX_CATEGORIES = 50

_ROW_NUMBERS = {"", "id", "index", "row", "rowid", "unnamed0", "indexlevel0"}
_YES = {"1", "1.0", "+1", "true", "yes"}
_MISSING = "('na', 'n/a', '#n/a', 'nan', 'null', '?')"
# Wider than what parses, so that "1,5" or "12%" is refused and never becomes a category.
_NUMBER_LIKE = r"[-+−(]?\p{Sc}?[\s\pZ]?[-+−]?[.,]?\d[\d.,'\s\pZ]*([eE][-+]?\d+)?[%)\p{Sc}-]?"


@dataclass(frozen=True)
class Labelled:
    """One row of features for each example, and which examples are of the positive class."""

    features: NDArray[np.float32]
    feature_names: tuple[str, ...]
    positive: NDArray[np.bool_]
    notes: tuple[str, ...]


def read_labelled(
    table: TableReader,
    *,
    label: str | None = None,
    positive: str | None = None,
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> Labelled:
    """Standardise the numeric columns, and give each value of a text column a 0/1 feature."""
    target = find_column(table.columns, "label", label, table.file)
    ignored = {named_column(table.columns, name, table.file) for name in ignore}
    as_text = {named_column(table.columns, name, table.file) for name in categories}
    inputs = [at for at in range(len(table.columns)) if at != target and at not in ignored]
    _check_size(table, len(inputs), n_rows=0)
    table.load([*inputs, target])
    table.drop(f"c{target} IS NULL OR lower(c{target}) IN {_MISSING}", "no label")

    # In a table sorted by class, a row number would give the label away.
    if row_numbers := [at for at in inputs if plain(table.columns[at]) in _ROW_NUMBERS]:
        _note_left_out(table, row_numbers, "row numbers, ids or nameless")
    inputs = [at for at in inputs if at not in row_numbers]
    numeric = {at for at in inputs if at not in as_text and _holds_numbers(table, at)}
    for at in sorted(numeric):
        name = table.columns[at]
        table.drop(f"c{at} IS NULL OR lower(c{at}) IN {_MISSING}", f"no value for {name!r}")
        table.require_numbers(
            at, f"Correct it, or add ,ignore={name} or ,categories={name} to the path."
        )

    is_positive, class_note = _positive_rows(table, target, positive)
    features, names = _encode(table, inputs, numeric)
    notes = (
        f"Read {counted(table.n_read, 'row')} of {table.file} as a labelled table "
        f"(label {table.columns[target]!r}).",
        *table.notes,
        f"Kept {counted(len(features), 'row')} with {counted(len(names), 'feature')}. Numbers are "
        "standardised, so epsilon is in standard deviations; text is one-hot.",
        class_note,
    )
    return Labelled(features, names, is_positive, notes)


def _holds_numbers(table: TableReader, at: int) -> bool:
    """Whether most of a column's cells are meant as numbers."""
    share = table.rows(
        f"SELECT avg(({table.number(at)} IS NOT NULL OR regexp_full_match(c{at}, ?))::INTEGER) "
        f"FROM cells WHERE lower(c{at}) NOT IN {_MISSING}",
        _NUMBER_LIKE,
    )[0][0]
    return share is not None and share > 0.5


def _positive_rows(
    table: TableReader, at: int, wanted: str | None
) -> tuple[NDArray[np.bool_], str]:
    column = f"{table.file}: the label {table.columns[at]!r}"
    sizes = dict(table.rows(f"SELECT c{at}, count(*) FROM cells GROUP BY 1 ORDER BY 2 DESC, 1"))
    classes = list(sizes)
    if len(classes) < 2:
        raise InputError(f"{column} needs two classes or more. {' '.join(table.notes)}".strip())
    spellings: dict[str, str] = {}
    for name in classes:
        if (other := spellings.setdefault(_class_key(name), name)) != name:
            raise InputError(f"{column} has both {other!r} and {name!r}. Spell each class one way.")

    if wanted is not None:
        if _class_key(wanted) not in spellings:
            raise InputError(f"{column} has no class {wanted!r}; {hint(wanted, classes)}")
        chosen, why = spellings[_class_key(wanted)], "as asked"
    elif len(classes) > MAX_CATEGORIES:
        raise InputError(
            f"{column} has {len(classes):,} values, too many for classes. Name another column "
            "with ,label=COLUMN or the value that pays with ,positive=VALUE."
        )
    elif len(classes) == 2 and (yes := [name for name in classes if name.lower() in _YES]):
        chosen, why = yes[0], "it means yes; change it with ,positive=CLASS"
    else:
        # Not the rarest, which may have a handful of rows that a learner would just memorise.
        chosen, why = classes[1], "the second most common; change it with ,positive=CLASS"
    [is_positive] = table.arrays(f"SELECT c{at} = ? FROM cells ORDER BY rowid", chosen)
    return is_positive, (
        f"Of the classes {listing(classes)}, {chosen!r} pays 1 ({why}). "
        f"It has {counted(sizes[chosen], 'row')}."
    )


def _class_key(name: str) -> str:
    """`TRUE` names the class `true`, and `1` names the class `1.0`."""
    return name.casefold().removesuffix(".0")


def _encode(
    table: TableReader, inputs: list[int], numeric: set[int]
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    # Each feature is its name, and the query with its values that computes it.
    plan: list[tuple[str, str, tuple[str, ...]]] = []
    constant, free_text = [], []
    for at in inputs:
        cell = table.number(at) if at in numeric else f"coalesce(c{at}, '')"
        found = table.rows(f"SELECT DISTINCT {cell} FROM cells LIMIT {MAX_CATEGORIES + 1}")
        if len(found) == 1:
            constant.append(at)
        elif at in numeric:
            plan.append((table.columns[at], cell, ()))
        elif len(found) > MAX_CATEGORIES:
            free_text.append(at)
        else:
            plan += [(f"{table.columns[at]}={row[0]}", f"{cell} = ?", row) for row in sorted(found)]
    if constant:
        _note_left_out(table, constant, "constant")
    if free_text:
        _note_left_out(table, free_text, f"text with over {MAX_CATEGORIES} different values")
    if not plan:
        raise InputError(f"{table.file} has no usable feature. {' '.join(table.notes)}".strip())
    names = tuple(name for name, _, _ in plan)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{table.file} has several columns named {repeated[0]!r}: rename them.")

    _check_size(table, len(plan), table.count())
    features = np.empty((table.count(), len(plan)), np.float32)
    for at, (_, query, values) in enumerate(plan):
        [column] = table.arrays(f"SELECT {query} FROM cells ORDER BY rowid", *values)
        if column.dtype != bool:
            column = column / np.abs(column).max()  # so that squares cannot overflow
            column = (column - column.mean()) / column.std()
        features[:, at] = column
    return features, names


def _note_left_out(table: TableReader, positions: list[int], reason: str) -> None:
    names = listing([table.columns[at] for at in positions])
    table.notes.append(f"Left out {counted(len(positions), 'column')} ({reason}): {names}.")


def _check_size(table: TableReader, n_features: int, n_rows: int) -> None:
    if n_features > MAX_FEATURES:
        raise InputError(
            f"{table.file} gives {n_features:,} features; the limit is {MAX_FEATURES:,}. "
            "Leave columns out with ,ignore=COLUMN:COLUMN."
        )
    if n_features * n_rows > MAX_VALUES:
        raise InputError(
            f"{table.file} gives {n_features * n_rows:,} values (rows times features); the limit "
            f"is {MAX_VALUES:,}. Use a sample of its rows."
        )
