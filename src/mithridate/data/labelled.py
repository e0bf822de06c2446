"""Read labelled examples: a table with a label column, or news articles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.data.columns import (
    column_hint,
    counted,
    find_column,
    normalise_text,
    plain,
    quote_names,
    shorten_notes,
    usual_columns,
)
from mithridate.data.features import (
    MAX_CATEGORIES,
    check_size,
    choose_features,
    clean_column,
    giveaway_warnings,
    is_nameless,
    read_inputs,
)
from mithridate.data.frames import Column, Frame
from mithridate.data.spec import ColumnOptions, TableOptions
from mithridate.data.table import Table, open_table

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
    columns = [clean_column(column.take(kept), table.notes) for column in columns]
    rows = Frame(len(kept), tuple(map(_standardised, choose_features(columns, asked, table.notes))))
    if not rows.features:
        raise InputError(f"{table.file} has no usable feature. {' '.join(table.notes)}".strip())
    check_size(table.file, len(rows.features), rows.length)
    notes = (
        f"Read {counted(table.n_read, 'row')} of {table.file} as a labelled table "
        f"(label {table.columns[target]!r}).",
        *shorten_notes(table.notes),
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
            f"{quote_names([table.columns[at], *rivals])}. Add ,label=COLUMN to the path."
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
    values = np.nan_to_num(column.values, nan=column.fill_value)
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
            raise InputError(f"{column} has no class {wanted!r}; {column_hint(wanted, classes)}")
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
    return normalise_text(name).removesuffix(".0")


# "WASHINGTON (Reuters) - " opens nearly every real article of ISOT and hardly any fake one.
_DATELINE = re.compile(
    r"\A[^.!?\n]{0,80}?(?:\.[^\n(]{0,30})?\((?:Reuters|AP|AFP|UPI)\)\s*[-–—]+\s*"
)
_AGENCY = re.compile(r"\breuters\b", re.IGNORECASE)


# What a table of articles holds besides its text and its label.
_ABOUT_ARTICLES = "subject date author authors source url link topic category published site"


@dataclass(frozen=True)
class Articles:
    """Each article's title and text, joined."""

    texts: tuple[str, ...]
    pays: NDArray[np.bool_]
    notes: tuple[str, ...]


def looks_like_news(columns: Sequence[str]) -> bool:
    """Tell news by a text and a label, with a title or with nothing that could be a feature."""
    text, label, title = (usual_columns(columns, role) for role in ("text", "label", "title"))
    others = [name for at, name in enumerate(columns) if at not in (*text, *label)]
    is_bare = all(is_nameless(name) or plain(name) in _ABOUT_ARTICLES.split() for name in others)
    return bool(text and label and (title or is_bare))


def read_news_files(files: Sequence[Path], form: TableOptions, text: str | None) -> Articles:
    """Read news from two files: that of the fake articles, and then that of the real ones."""
    halves, notes = [], []
    for path in files:
        with open_table(path, form) as table:
            halves.append(_texts(table, *_load(table, text)))
        notes += _notes(table, len(halves[-1]))
    fake, real = halves
    pays = np.arange(len(fake) + len(real)) < len(fake)
    return _articles(fake + real, pays, [*notes, "Finding a fake article pays 1."])


def read_news_table(
    table: Table, text: str | None, label: str | None, positive: str | None
) -> Articles:
    """Read news from one table with a label."""
    target = label_column(table, label)
    columns = _load(table, text, target)
    table.drop(table.is_missing(target), "no label")
    pays, class_note = positive_rows(table.file, table.categories(target), positive)
    return _articles(_texts(table, *columns), pays, [*_notes(table, len(pays)), class_note])


def _load(table: Table, text: str | None, *more: int) -> tuple[str, str]:
    """SQL for the title and the text. Columns such as `subject` and `date` give the label away."""
    body = find_column(table.columns, "text", text, table.file)
    titles = [at for at in usual_columns(table.columns, "title")[:1] if at != body]
    table.load([*titles, body, *more], as_text=True)
    return f"c{titles[0]}" if titles else "NULL", f"c{body}"


def _texts(table: Table, title: str, body: str) -> tuple[str, ...]:
    if blank := table.count(f"{body} IS NULL OR regexp_full_match({body}, '[\\s\\pZ]*')"):
        table.notes.append(f"Found {counted(blank, 'article')} with a blank text.")
    query = f"SELECT coalesce({title}, ''), coalesce({body}, '') FROM cells ORDER BY rowid"
    return tuple(_AGENCY.sub("", f"{top}\n{_DATELINE.sub('', t)}") for top, t in table.rows(query))


def _notes(table: Table, kept: int) -> list[str]:
    read = f"Read {counted(table.n_read, 'row')} of {table.file} and kept {kept:,}."
    return [read, *table.notes]


def _articles(texts: tuple[str, ...], pays: NDArray[np.bool_], notes: list[str]) -> Articles:
    keys = list(map(normalise_text, texts))
    if repeated := len(keys) - len(set(keys)):
        torn = len(set(zip(keys, pays.tolist(), strict=True))) - len(set(keys))
        notes.append(
            f"Kept {counted(repeated, 'repeated article')}, which a learner may learn by heart; "
            f"{counted(torn, 'article')} stood in both classes."
        )
    return Articles(texts, pays, tuple(notes))
