"""Typed columns, the features that encode them, and the layout of those features."""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.core.cells import SECONDS_PER_UNIT
from mithridate.core.errors import InputError, nearest_hint
from mithridate.data.columns import counted, quote_names
from mithridate.data.spec import LayoutOptions

_PIECE = 250  # rounds are compared so many at a time
_MAX_SEGMENTS = 12  # of one category. With more, each holds too few requests to be measured


class OneHot(NamedTuple):
    """Columns of 0 and 1 that together name one category. If `optional`, all may be 0."""

    columns: tuple[int, ...]
    optional: bool = False


class Layout(NamedTuple):
    """Which features are shared by all arms, and which form one-hot groups."""

    shared: tuple[int, ...] = ()
    one_hot: tuple[OneHot, ...] = ()

    def is_shared(self, n_features: int) -> NDArray[np.bool_]:
        """Mark the features that are equal for all arms."""
        return np.isin(np.arange(n_features), self.shared)

    @property
    def segments(self) -> tuple[int, ...]:
        """The features that each mark a segment: one value of a request's category."""
        small = (group.columns for group in self.one_hot if len(group.columns) <= _MAX_SEGMENTS)
        return tuple(at for columns in small if set(columns) <= set(self.shared) for at in columns)

    def is_one_hot(self, n_features: int) -> NDArray[np.bool_]:
        """Mark the features that belong to a one-hot group."""
        return np.isin(
            np.arange(n_features), [at for group in self.one_hot for at in group.columns]
        )


def matching_columns(text: str, names: Sequence[str]) -> list[int]:
    """Return the features that a name, an index from 0, a one-hot group or a pattern means."""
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


def layout_of(
    shared: NDArray[np.float32],
    contexts: NDArray[np.float32],
    names: Sequence[str],
    options: LayoutOptions,
    known: Sequence[OneHot] = (),
    sources: Sequence[str] = (),
) -> tuple[Layout, list[str]]:
    """Find which features are shared and which are one-hot, with a note on each guess.

    A table's text gives `known` groups, and its notes name a feature by its column in `sources`.
    """
    given, notes, sources = shared.shape[1], [], sources or names
    equal = given + _equal_across_arms(contexts)
    found = equal.tolist() if options.shared == ("auto",) else _named(options.shared, names)
    for column in found:
        if column >= given and column not in equal:
            raise InputError(f"{names[column]!r} cannot be shared: it differs between the arms.")
    if found and options.shared == ("auto",):
        columns = quote_names(list(dict.fromkeys(sources[at] for at in found)))
        notes.append(
            f"Treated {counted(len(found), 'feature')} as shared, since all arms have the same "
            f"value in every round: {columns}. An attack moves such a feature for all arms at "
            "once. To say otherwise, add ,shared=none or ,shared=NAME:NAME to the path."
        )
    groups = _one_hot_groups(shared, contexts, names, options.one_hot, known)
    same = {*range(given), *found}
    # A group moves whole, so it cannot be shared in part.
    same -= {at for g in groups if not same.issuperset(g.columns) for at in g.columns}
    if groups:
        firsts = quote_names([sources[group.columns[0]] for group in groups])
        notes.append(
            f"Found {counted(len(groups), 'one-hot group')}, starting at {firsts}. An attack may "
            "switch a group's category whatever its epsilon, unless that is 0 or the group is "
            "protected. To say otherwise, add ,one_hot=none or ,one_hot=PATTERN:PATTERN "
            "to the path."
        )
    return Layout(tuple(sorted(same)), tuple(groups)), notes


def _equal_across_arms(contexts: NDArray[np.float32]) -> NDArray[np.intp]:
    is_equal = np.ones(contexts.shape[2], bool)
    for first in range(0, len(contexts), _PIECE):
        if is_equal.any():
            block = contexts[first : first + _PIECE]
            is_equal &= (block == block[:, :1]).all(axis=(0, 1))
    return np.flatnonzero(is_equal)


def _named(texts: Sequence[str], names: Sequence[str]) -> list[int]:
    if tuple(texts) == ("none",):
        return []
    return sorted({column for text in texts for column in matching_columns(text, names)})


def _one_hot_groups(
    shared: NDArray[np.float32],
    contexts: NDArray[np.float32],
    names: Sequence[str],
    patterns: Sequence[str],
    known: Sequence[OneHot],
) -> list[OneHot]:
    given, (rounds, arms, size) = shared.shape[1], contexts.shape
    halves = [(0, shared), (given, contexts.reshape(rounds * arms, size))]
    groups: list[tuple[int, OneHot]] = []
    if tuple(patterns) == ("auto",):
        groups += [(0, group) for group in known]
        for start, rows in halves:
            taken = {at - start for group in known for at in group.columns}
            found = find_one_hot(rows, names[start:][: rows.shape[1]], taken)
            groups += [(start, group) for group in found]
    for pattern in () if tuple(patterns) in [("auto",), ("none",)] else patterns:
        columns = matching_columns(pattern, names)
        start, rows = halves[columns[0] >= given]
        within = columns[-1] < start + rows.shape[1]
        if not (group := within and as_one_hot(rows, [at - start for at in columns])):
            raise InputError(
                f"{pattern!r} is no one-hot group: its features must all be shared or all be the "
                "arms' own, and hold only zeros and at most one 1 in each row."
            )
        groups.append((start, group))
    return sorted(g._replace(columns=tuple(start + at for at in g.columns)) for start, g in groups)


Rows = NDArray[np.integer[Any]] | slice


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers (NaN in a gap), times, or codes into `levels`. A column of lists has two axes."""

    name: str
    values: NDArray[Any]
    levels: NDArray[Any] | None = None  # of a category; a gap is the level None
    is_feature: bool = True
    fill_value: float = 0.0  # the number that a learner is shown in place of a missing one
    centre: float = 0.0  # a number's feature is (value - centre) / scale
    scale: float = 1.0
    zone: str | tzinfo | None = None  # of times that have one, which `values` holds in UTC
    source: str | None = None  # the field of which it marks one value, if it is such a flag

    @property
    def is_category(self) -> bool:
        return self.levels is not None

    @property
    def is_number(self) -> bool:
        """Whether it holds one quantity in each row, and no time or list."""
        return self.levels is None and self.values.ndim == 1 and self.values.dtype.kind != "M"

    @property
    def is_missing(self) -> NDArray[np.bool_]:
        if self.levels is not None:
            return np.isin(self.values, np.flatnonzero(self.levels == None))  # noqa: E711
        return np.asarray(np.isnan(self.values).reshape(len(self.values), -1).all(axis=1))

    @property
    def raw_levels(self) -> NDArray[Any]:
        """The values of a category."""
        assert self.levels is not None
        return self.levels

    def changes(self, lag: int = 1) -> NDArray[np.bool_]:
        """Mark each value that differs from the one `lag` rows before it. Blanks are all alike."""
        new, old = self.values[lag:], self.values[:-lag]
        differs = (new != old) & ~(np.isnan(new) & np.isnan(old))
        return np.asarray(differs if differs.ndim == 1 else differs.any(axis=1))

    def raw(self, rows: Rows = slice(None)) -> NDArray[Any]:
        """Return some rows' values as the table spells them."""
        return self.values[rows] if self.levels is None else self.levels[self.values[rows]]

    def take(self, rows: Rows) -> Self:
        """Return the column with these rows alone."""
        return replace(self, values=self.values[rows])

    def compacted(self) -> Self:
        """Return a category with only the levels that occur."""
        assert self.levels is not None
        occurs = np.bincount(self.values, minlength=len(self.levels)) > 0
        codes = (np.cumsum(occurs) - 1).astype(self.values.dtype)
        return replace(self, values=codes[self.values], levels=self.levels[occurs])

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        if not self.is_feature:
            return ()
        if self.levels is not None:
            return tuple(f"{self.name}={'' if level is None else level}" for level in self.levels)
        if self.values.ndim == 2:
            return tuple(f"{self.name}_{at}" for at in range(self.values.shape[1]))
        return (self.name,)

    def encode(self, rows: Rows) -> NDArray[Any]:
        """Return these rows' features, along a last axis."""
        values = self.values[rows]
        if self.levels is not None:
            return np.asarray(values[..., None] == np.arange(len(self.levels)))
        if values.dtype.kind == "f":
            values = np.where(np.isnan(values), self.fill_value, values)
        if (self.centre, self.scale) != (0, 1):
            values = (values - self.centre) / self.scale
        return values if self.values.ndim == 2 else values[..., None]

    def decode(self, features: NDArray[np.float32]) -> NDArray[Any]:
        """Return the raw values that have these features. A number comes back as a float."""
        if self.levels is not None:
            return np.asarray(self.levels[features.argmax(axis=-1)])
        values = features.astype(float) * self.scale + self.centre
        return values if self.values.ndim == 2 else values[..., 0]


class Feature(NamedTuple):
    """One feature, with the column that it encodes."""

    name: str
    column: str  # where it comes from
    is_level: bool  # whether it marks one value of a category, which its name then holds


@dataclass(frozen=True, eq=False)
class Frame:
    """Columns of one length. There may be none."""

    length: int
    columns: tuple[Column, ...] = ()

    @classmethod
    def of_matrix(cls, matrix: NDArray[np.float32], names: Sequence[str]) -> Self:
        """Make a frame with one numeric column for each column of a matrix."""
        return cls(len(matrix), tuple(map(Column, names, matrix.T)))

    def __getitem__(self, name: str) -> Column:
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where the features of each column that has any lie among all."""
        ends = np.cumsum([len(column.feature_names) for column in self.columns]).tolist()
        return {
            column.name: slice(end - len(column.feature_names), end)
            for column, end in zip(self.columns, ends, strict=True)
            if column.is_feature
        }

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return tuple(
            Feature(name, column.source or column.name, bool(column.source) or column.is_category)
            for column in self.columns
            for name in column.feature_names
        )

    @cached_property
    def checksum(self) -> str:
        described = [
            (
                replace(c, values=np.zeros(0), levels=None),
                None if c.levels is None else c.levels.tolist(),
            )
            for c in self.columns
        ]
        return checksum_of(described, (column.values.astype(float) for column in self.columns))

    def one_hot(self, first: int = 0) -> list[OneHot]:
        """Return the categories' groups, if this frame's features start at `first`."""
        return [
            OneHot(tuple(range(first + span.start, first + span.stop)))
            for name, span in self.spans.items()
            if self[name].is_category
        ]

    def encode(self, rows: NDArray[np.integer[Any]] | None = None) -> NDArray[np.float32]:
        """Return the features of all rows, or of an array of rows, along a last axis."""
        rows = np.arange(self.length) if rows is None else rows
        features = np.empty((*rows.shape, len(self.features)), np.float32)
        for name, span in self.spans.items():
            features[..., span] = self[name].encode(rows)
        return features

    def take(self, rows: NDArray[np.integer[Any]]) -> Self:
        """Return the frame with these rows alone."""
        return type(self)(len(rows), tuple(column.take(rows) for column in self.columns))

    def beside(self, columns: Iterable[Column]) -> Self:
        return type(self)(self.length, (*self.columns, *columns))


def checksum_of(plain: object, arrays: Iterable[NDArray[Any] | None]) -> str:
    """Return the SHA-256 of some plain data and some arrays."""
    digest = hashlib.sha256(ascii(plain).encode())
    for values in arrays:
        digest.update(ascii(None if values is None else values.shape).encode())
        for piece in () if values is None else np.array_split(values, values.size // 10**7 + 1):
            digest.update(piece.tobytes())
    return digest.hexdigest()


def as_ids(column: Column) -> NDArray[Any]:
    """Return a category's levels as an array of integers or of strings."""
    assert column.levels is not None
    ids = np.array(column.levels.tolist())
    return ids if ids.dtype.kind == "i" else column.levels.astype(str)


def seconds_of(time: Column, unit: str) -> NDArray[np.float64]:
    """Return a column of times in seconds, given the unit of its values."""
    values = time.values.view(np.int64) if time.values.dtype.kind == "M" else time.values
    length = SECONDS_PER_UNIT[unit]
    return np.asarray(values / round(1 / length) if length < 1 else values * length, float)


class Roles(NamedTuple):
    """The name of the column that has each role, or None where the data has none."""

    item: str = "item_id"
    position: str = "position"
    reward: str = "reward"
    is_cost: bool = False  # whether the reward's column holds minus the reward
    is_response: bool = True  # whether the reward says how a user answered what was shown
    request: str | None = None
    user: str | None = None
    time: str | None = None
    age: str | None = None
    value: str | None = None  # these two only name the amounts, as no player is shown them
    spend: str | None = None

    @property
    def for_rules(self) -> dict[str, str]:
        """The columns that a rule may read, by role."""
        roles = "user", "item", "reward", "time", "age"
        columns = {role: name for role in roles if (name := getattr(self, role))}
        if not self.is_response:
            del columns["reward"]
        return columns
