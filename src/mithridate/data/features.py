"""Tables: from a file or a DataFrame to typed columns, and from those to features."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_FEATURES, MAX_MAGNITUDE, MAX_VALUES
from mithridate.data.arrays import Rounding
from mithridate.data.columns import counted, normalise_text, plain, quote_names
from mithridate.data.frames import Column, Frame
from mithridate.data.table import Table

MAX_CATEGORIES = 50

_ROW_NUMBERS = {"id", "index", "row", "rowid", "unnamed0", "indexlevel0"}
# With fewer rows, distinct whole numbers may come in order by chance.
_MIN_NUMBERED_ROWS = 20


def is_nameless(column: str) -> bool:
    """Tell whether a column has no name, or that of a row number."""
    return column.strip() in ("", "#") or plain(column) in _ROW_NUMBERS


def names_an_id(column: str) -> bool:
    """Tell whether a column's name ends as that of an id does."""
    return column.lower().endswith(("_id", " id", "-id")) or column.endswith(("Id", "ID"))


def as_option(column: str) -> str:
    """Spell a column's name for an option, whose value can hold no comma or colon."""
    return re.sub(r"[,:]", "_", column)


def note_left_out(notes: list[str], names: Sequence[str], reason: str) -> None:
    """Add a note that some columns were left out, if any were."""
    if names:
        notes.append(f"Left out {counted(len(names), 'column')} ({reason}): {quote_names(names)}.")


def check_size(file: str, n_features: int, n_rows: int = 0) -> None:
    """Refuse a table with too many features, or too many values in all."""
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


def read_column(table: Table, at: int, as_text: bool = False) -> Column:
    """Read a column in its own type, or as text. Dates are no features."""
    kind = "text" if as_text else table.kind(at)
    if kind == "time":
        is_typed = table.fields[at].kind == "time"
        return table.times(at) if is_typed else replace(table.categories(at), is_feature=False)
    if kind == "list":
        return Column(table.columns[at], table.lists(at))
    return table.categories(at) if kind == "text" else _quantities(table, at)


def read_inputs(
    table: Table, positions: Iterable[int], as_text: Collection[int], kept: Collection[int]
) -> list[Column]:
    """Read the columns that may be features, and note in the table which are row numbers."""
    columns, row_numbers, width = [], [], 0
    for at in positions:
        if at not in kept and is_nameless(table.columns[at]):
            row_numbers.append(table.columns[at])
            continue
        column = read_column(table, at, at in as_text or (at in kept and table.kind(at) == "time"))
        if at not in kept and _numbers_rows(column):
            row_numbers.append(column.name)
            continue
        columns.append(column)
        width += 0 if _is_free_text(column) else len(column.feature_names)
        check_size(table.file, width)
    note_left_out(table.notes, row_numbers, "row numbers, ids or nameless; ,keep=COLUMN keeps one")
    if repeated := [name for name, count in Counter(c.name for c in columns).items() if count > 1]:
        raise InputError(f"{table.file} has several columns named {repeated[0]!r}: rename them.")
    return columns


def _quantities(table: Table, at: int) -> Column:
    name = as_option(table.columns[at])
    values = table.numbers(
        at, f"Correct it, or add ,ignore={name} or ,categories={name} to the path."
    )
    is_whole = (
        table.kind(at) == "whole" and ((values == values.round()) & (abs(values) < 2**53)).all()
    )
    return Column(table.columns[at], values.astype(np.int64) if is_whole else values)


def _numbers_rows(column: Column) -> bool:
    """Tell whether a column numbers the rows, which in a sorted table gives the outcome away.

    It holds different whole numbers that come in order, leave no gap, or are called ids.
    """
    values = column.values
    if not column.is_number:
        return False
    for some in (values[:1_000], values):
        is_whole = ((some >= 0) & (some == some.round())).all()
        if not (is_whole and len(np.unique(some)) == len(some) >= _MIN_NUMBERED_ROWS):
            return False
    is_ordered = abs(np.sign(np.diff(values)).sum()) == len(values) - 1
    return bool(is_ordered or np.ptp(values) == len(values) - 1 or names_an_id(column.name))


def clean_column(column: Column, notes: list[str]) -> Column:
    """Make a column ready to be encoded, now that its rows are final."""
    if not column.is_feature:
        return column
    return _tidied(column, notes) if column.is_category else _filled(column, notes)


def choose_features(
    columns: Iterable[Column], asked: Collection[str], notes: list[str]
) -> list[Column]:
    """Return the cleaned columns that make features, and note why the others do not."""
    features, unfit = [], defaultdict(list)
    for column in columns:
        if not column.is_feature:
            unfit["dates; to use one, save it as a number or add ,categories=COLUMN"].append(column)
        elif _is_free_text(column) and column.name not in asked:
            reason = f"text with over {MAX_CATEGORIES} values; ,categories=COLUMN keeps one"
            unfit[reason].append(column)
        elif _is_constant(column):
            unfit["constant"].append(column)
        else:
            features.append(column)
    for reason, some in unfit.items():
        note_left_out(notes, [column.name for column in some], reason)
    return features


def _is_free_text(column: Column) -> bool:
    return column.levels is not None and len(column.levels) > MAX_CATEGORIES


def _is_constant(column: Column) -> bool:
    if column.levels is not None:
        return len(column.levels) == 1
    values = np.nan_to_num(column.values, nan=column.fill_value)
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
        meant[at] = usual.setdefault(normalise_text(texts[at]), at)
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
    if not (missing := column.values.size - known.size):
        return column
    is_sparse = missing > known.size or column.values.ndim > 1
    filler = "0" if is_sparse else "its median"
    notes.append(f"Filled {counted(missing, 'gap')} in {column.name!r} with {filler}.")
    return replace(
        column, fill_value=0 if is_sparse else float(np.quantile(known, 0.5, method="higher"))
    )


def check_precision(file: str, columns: Iterable[Column], notes: list[str]) -> None:
    """Numbers that keep their units must fit the features' type."""
    for column in columns:
        if column.is_feature and not column.is_category:
            known = column.values[~np.isnan(column.values)]
            if np.abs(known).max(initial=0) > MAX_MAGNITUDE:
                raise InputError(
                    f"{file}: {column.name!r} holds numbers over {MAX_MAGNITUDE:g}. Rescale it, or "
                    f"add ,ignore={as_option(column.name)} to the path."
                )
            notes += Rounding.of(known[:, None]).notes([column.name]) if known.size else []


_MAX_OF_A_CLASS, _MIN_OF_A_CLASS = 2_000, 20
_GIVEN_AWAY = 0.99  # the mean, over both classes, of the share of held-out rows that it tells


def giveaway_warnings(file: str, frame: Frame, pays: NDArray[np.bool_]) -> tuple[str, ...]:
    """Warn of any feature that alone tells which rows pay, which is most likely a leak."""
    rng = np.random.default_rng(0)
    classes = [np.flatnonzero(pays == kind) for kind in (False, True)]
    size = min(*map(len, classes), _MAX_OF_A_CLASS)
    if size < _MIN_OF_A_CLASS:
        return ()
    drawn = [rng.choice(rows, size, replace=False) for rows in classes]
    fitted, held = (np.concatenate([rows[half::2] for rows in drawn]) for half in (0, 1))

    def tells(column: Column) -> bool:
        """Whether most held-out rows are like the fitted ones with the nearest value."""
        values = np.nan_to_num(column.values[fitted], nan=column.fill_value)
        distinct, places = np.unique(values, return_inverse=True)
        votes = 2 * np.bincount(places, pays[fitted]) > np.bincount(places)
        borders = distinct[:-1] / 2 + distinct[1:] / 2
        guesses = votes[
            np.searchsorted(borders, np.nan_to_num(column.values[held], nan=column.fill_value))
        ]
        return bool(np.mean(guesses == pays[held]) >= _GIVEN_AWAY)

    single = [column for column in frame.columns if column.is_feature and column.values.ndim == 1]
    if not (leaks := [column.source or column.name for column in single if tells(column)]):
        return ()
    return (
        f"In {file}, {quote_names(leaks)} alone gives away which rows pay, so the audit says "
        "little about a real learner. If it is not known in advance, leave it out with "
        ",ignore=COLUMN.",
    )
