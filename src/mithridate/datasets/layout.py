"""How the features of a round hang together: which are shared, and which are one-hot."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError, nearest_hint

_MAX_SEGMENTS = 12  # of one category. With more, each holds too few requests to be measured


class OneHot(NamedTuple):
    """Columns of 0 and 1 that together name one category. If `optional`, all may be 0."""

    columns: tuple[int, ...]
    optional: bool = False


class Layout(NamedTuple):
    """`shared` lists the columns that describe the request, and so are equal for all arms."""

    shared: tuple[int, ...] = ()
    one_hot: tuple[OneHot, ...] = ()

    def is_shared(self, n_features: int) -> NDArray[np.bool_]:
        return np.isin(np.arange(n_features), self.shared)

    @property
    def segments(self) -> tuple[int, ...]:
        """The features that each mark a segment: one value of a request's category."""
        small = (group.columns for group in self.one_hot if len(group.columns) <= _MAX_SEGMENTS)
        return tuple(at for columns in small if set(columns) <= set(self.shared) for at in columns)

    def is_one_hot(self, n_features: int) -> NDArray[np.bool_]:
        return np.isin(
            np.arange(n_features), [at for group in self.one_hot for at in group.columns]
        )


def matching_columns(text: str, names: Sequence[str]) -> list[int]:
    """The features that a name, an index from 0, a one-hot group or a pattern stands for."""
    if text in names:
        return [names.index(text)]
    if text.isascii() and text.removeprefix("-").isdigit():
        if not 0 <= int(text) < len(names):
            raise InputError(f"there is no feature {text}: indices run from 0 to {len(names) - 1}")
        return [int(text)]
    found = [
        at
        for at, name in enumerate(names)
        if name.startswith(f"{text}=") or fnmatchcase(name, text)
    ]
    if not found:
        raise InputError(f"there is no feature {text!r}; {nearest_hint(text, names)}")
    return found


def as_one_hot(rows: NDArray[np.float32], columns: Sequence[int]) -> OneHot | None:
    """These columns as a group, if no row holds anything in them but zeros and a single 1."""
    ones = np.zeros(len(rows), np.int16)
    for column in columns:
        is_one = rows[:, column] == 1
        if not (is_one | (rows[:, column] == 0)).all():
            return None
        ones += is_one
    return OneHot(tuple(columns), optional=not ones.all()) if ones.max() == 1 else None


def find_one_hot(
    rows: NDArray[np.float32], names: Sequence[str], known: Collection[int] = ()
) -> list[OneHot]:
    """Groups named `column=value`, and runs of neighbours that hold exactly one 1 in every row."""
    named: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        if column not in known and (found := re.match(r"([^=]*[^<>!=])=", name)):
            named.setdefault(found[1], []).append(column)
    groups = [group for columns in named.values() if (group := as_one_hot(rows, columns))]
    taken = {*known, *(column for group in groups for column in group.columns)}
    # The first rows rule out nearly every column that holds other numbers.
    is_flag = [np.isin(column, (0, 1)).all() for column in rows[:1_000].T]
    for are_flags, run in groupby(range(len(names)), lambda at: is_flag[at] and at not in taken):
        if are_flags:
            groups += _complete_groups(rows, list(run))
    return sorted(groups)


def _complete_groups(rows: NDArray[np.float32], flags: list[int]) -> list[OneHot]:
    groups = []
    while len(flags) > 1:
        total, width = np.zeros(len(rows), np.float32), 0
        while width < len(flags) and total.max() <= 1 and total.min() < 1:
            total += rows[:, flags[width]]
            width += 1
        group = as_one_hot(rows, flags[:width]) if width > 1 and (total == 1).all() else None
        groups += [group] if group else []
        flags = flags[width if group else 1 :]
    return groups
