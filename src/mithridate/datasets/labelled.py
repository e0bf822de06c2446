"""Read a table with a label column into features and a positive class."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets.columns import brief, counted, find_column, hint, listing, plain, spelling
from mithridate.datasets.frames import Column, Frame
from mithridate.datasets.options import ColumnOptions
from mithridate.datasets.tables.features import (
    MAX_CATEGORIES,
    check_size,
    choose_features,
    cleaned,
    giveaway_warnings,
    read_inputs,
)
from mithridate.datasets.tables.table import Table

_YES = {"1", "+1", "true", "yes", "fake"}
# A column named "class" or "y" may be a feature, such as a ticket's class, beside one of these.
_OTHER_LABELS = "labels result response survived churn churned fraud isfraud default diagnosis"
# If fewer rows are complete, gaps are filled, since dropping rows would leave too little.
_MIN_COMPLETE = 0.25


@dataclass(frozen=True)
class Labelled:
    """One row for each example, and which examples are of the positive class."""

    rows: Frame
    positive: NDArray[np.bool_]
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()


def read_labelled(
    table: Table, options: ColumnOptions, label: str | None, positive: str | None
) -> Labelled:
    """Standardise the numeric columns, and give each value of a text column a 0/1 feature."""
    target, as_text = label_column(table, label), table.named(*options.categories)
    inputs = sorted(set(range(len(table.columns))) - table.named(*options.ignore) - {target})
    check_size(table.file, len(inputs))
    if numeric := sum(table.fields[at].kind == "number" for at in inputs):
        check_size(table.file, numeric, table.count_unloaded())
    table.load([*inputs, target])
    table.drop(table.is_missing(target), "no label")
    columns = read_inputs(table, inputs, as_text, as_text | table.named(*options.keep))
    kept = _complete_rows(columns, table.count(), table.notes)
    is_positive, class_note = positive_rows(
        table.file, table.categories(target).take(kept), positive
    )
    asked = [table.columns[at] for at in as_text]
    columns = [cleaned(column.take(kept), table.notes) for column in columns]
    rows = Frame(len(kept), tuple(map(_standardised, choose_features(columns, asked, table.notes))))
    if not rows.features:
        raise InputError(f"{table.file} has no usable feature. {' '.join(table.notes)}".strip())
    check_size(table.file, len(rows.features), rows.length)
    notes = (
        f"Read {counted(table.n_read, 'row')} of {table.file} as a labelled table "
        f"(label {table.columns[target]!r}).",
        *brief(table.notes),
        f"Kept {counted(rows.length, 'row')} with {counted(len(rows.features), 'feature')}. "
        "Numbers are standardised, so epsilon is in standard deviations; text is one-hot.",
        class_note,
    )
    return Labelled(rows, is_positive, notes, giveaway_warnings(table.file, rows, is_positive))


def label_column(table: Table, wanted: str | None) -> int:
    at = find_column(table.columns, "label", wanted, table.file)
    rivals = [name for name in table.columns if plain(name) in _OTHER_LABELS.split()]
    if wanted is None and rivals and plain(table.columns[at]) in ("class", "y"):
        raise InputError(
            f"{table.file} has several columns that could be the label: "
            f"{listing([table.columns[at], *rivals])}. Add ,label=COLUMN to the path."
        )
    return at


def _is_quantity(column: Column) -> bool:
    return column.is_feature and not column.is_category


def _complete_rows(columns: list[Column], count: int, notes: list[str]) -> NDArray[np.intp]:
    is_complete, said = np.ones(count, bool), []
    for column in filter(_is_quantity, columns):
        if lost := np.count_nonzero(is_complete & column.is_missing):
            said.append(f"Dropped {counted(lost, 'row')}: no value for {column.name!r}.")
            is_complete &= ~column.is_missing
    if is_complete.sum() < _MIN_COMPLETE * count:
        return np.arange(count)
    notes += said
    return np.flatnonzero(is_complete)


def _standardised(column: Column) -> Column:
    """The members of a list share one scale, which keeps an embedding's shape."""
    if not _is_quantity(column):
        return column
    values = np.nan_to_num(column.values, nan=column.gap)
    size = float(np.abs(values).max()) or 1.0  # so that squares cannot overflow
    centre, scale = float((values / size).mean()), float((values / size).std())
    return replace(column, centre=centre * size, scale=scale * size or 1.0)


def positive_rows(file: str, labels: Column, wanted: str | None) -> tuple[NDArray[np.bool_], str]:
    """Which rows pay, and a note that holds no class but one that the user typed."""
    assert labels.levels is not None
    column, sizes = f"{file}: the label {labels.name!r}", np.bincount(labels.values)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    classes = [str(level) for level in labels.levels[order]]
    if len(classes) < 2:
        raise InputError(f"{column} needs two classes or more among the rows that are complete.")
    places: dict[str, int] = {}
    for at, name in enumerate(classes):
        if (other := places.setdefault(_class_key(name), at)) != at:
            raise InputError(
                f"{column} has both {classes[other]!r} and {name!r}. Spell each class one way."
            )

    change = " To choose another, add ,positive=CLASS to the path."
    if wanted is not None:
        if _class_key(wanted) not in places:
            raise InputError(f"{column} has no class {wanted!r}; {hint(wanted, classes)}")
        chosen, which, change = places[_class_key(wanted)], repr(wanted), ""
    elif len(classes) > MAX_CATEGORIES:
        raise InputError(
            f"{column} has {len(classes):,} values, too many for classes. Name another column "
            "with ,label=COLUMN or the value that pays with ,positive=VALUE."
        )
    elif len(classes) == 2 and (yes := [key for key in places if key in _YES]):
        chosen, which = places[yes[0]], f"the one that says {yes[0]!r}"
    else:
        # Not the rarest, which may have a handful of rows that a learner would just memorise.
        chosen, which = 1, "the second most common"
    return labels.values == order[chosen], (
        f"Of the {len(classes):,} classes, {which} pays 1. It has "
        f"{counted(sizes[order[chosen]], 'row')}.{change}"
    )


def _class_key(name: str) -> str:
    """`TRUE` names the class `true`, and `1` names the class `1.0`."""
    return spelling(name).removesuffix(".0")
