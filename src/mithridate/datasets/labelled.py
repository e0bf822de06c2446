"""Read a table with a label column into features and a positive class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets.columns import (
    brief,
    counted,
    find_column,
    hint,
    listing,
    named_column,
    plain,
    spelling,
)
from mithridate.datasets.features import (
    MAX_CATEGORIES,
    check_size,
    encode,
    fill_gaps,
    holds_numbers,
    require_numbers,
    without_dates,
    without_row_numbers,
)
from mithridate.datasets.leaks import leak_warnings
from mithridate.datasets.tables import TableReader, is_missing

_YES = {"1", "1.0", "+1", "true", "yes", "fake"}
# A column named "class" or "y" may be a feature, such as a ticket's class, beside one of these.
_OTHER_LABELS = "labels result response survived churn churned fraud isfraud default diagnosis"
# If fewer rows are complete, gaps are filled, since dropping rows would leave too little.
_LEAST_COMPLETE = 0.25


@dataclass(frozen=True)
class Labelled:
    """One row of features for each example, and which examples are of the positive class."""

    features: NDArray[np.float32]
    feature_names: tuple[str, ...]
    positive: NDArray[np.bool_]
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()


def read_labelled(
    table: TableReader,
    *,
    label: str | None = None,
    positive: str | None = None,
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    keep: Sequence[str] = (),
) -> Labelled:
    """Standardise the numeric columns, and give each value of a text column a 0/1 feature."""
    target = label_column(table, label)
    ignored = {named_column(table.columns, name, table.file) for name in ignore}
    as_text = {named_column(table.columns, name, table.file) for name in categories}
    inputs = [at for at in range(len(table.columns)) if at != target and at not in ignored]
    check_size(table.file, len(inputs), n_rows=0)
    table.load([*inputs, target])
    table.drop(is_missing(target), "no label")

    kept = {named_column(table.columns, name, table.file) for name in keep}
    inputs = without_row_numbers(table, inputs, kept | as_text)
    undated = {*without_dates(table, [at for at in inputs if at not in as_text]), *as_text}
    inputs = [at for at in inputs if at in undated]
    numeric = [at for at in inputs if at not in as_text and holds_numbers(table, at)]
    complete = table.count(" AND ".join(["true", *(f"NOT {is_missing(at)}" for at in numeric)]))
    fills = complete < _LEAST_COMPLETE * table.count()
    for at in numeric:
        if fills:
            fill_gaps(table, at)
        table.drop(is_missing(at), f"no value for {table.columns[at]!r}")
        require_numbers(table, at)

    is_positive, class_note = positive_rows(table, target, positive)
    features, names = encode(table, inputs, numeric, _standardised)
    if not names:
        raise InputError(f"{table.file} has no usable feature. {' '.join(table.notes)}".strip())
    notes = (
        f"Read {counted(table.n_read, 'row')} of {table.file} as a labelled table "
        f"(label {table.columns[target]!r}).",
        *brief(table.notes),
        f"Kept {counted(len(features), 'row')} with {counted(len(names), 'feature')}. Numbers are "
        "standardised, so epsilon is in standard deviations; text is one-hot.",
        class_note,
    )
    warnings = leak_warnings(table.file, features, names, is_positive)
    return Labelled(features, names, is_positive, notes, warnings)


def label_column(table: TableReader, wanted: str | None) -> int:
    at = find_column(table.columns, "label", wanted, table.file)
    rivals = [name for name in table.columns if plain(name) in _OTHER_LABELS.split()]
    if wanted is None and rivals and plain(table.columns[at]) in ("class", "y"):
        raise InputError(
            f"{table.file} has several columns that could be the label: "
            f"{listing([table.columns[at], *rivals])}. Add ,label=COLUMN to the path."
        )
    return at


def _standardised(column: NDArray[np.float64]) -> NDArray[np.float64]:
    column = column / np.abs(column).max()  # so that squares cannot overflow
    return np.asarray((column - column.mean()) / column.std())


def positive_rows(table: TableReader, at: int, wanted: str | None) -> tuple[NDArray[np.bool_], str]:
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
        chosen, why = yes[0], "it means yes or fake; change it with ,positive=CLASS"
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
    return spelling(name).removesuffix(".0")
