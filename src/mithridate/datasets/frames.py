"""Raw, typed columns under a table's own names, and the features that are a view of them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.core.cells import SECONDS_PER_UNIT
from mithridate.datasets.layout import OneHot

Rows = NDArray[np.integer[Any]] | slice


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers (NaN in a gap), times, or codes into `levels`. A column of lists has two axes."""

    name: str
    values: NDArray[Any]
    levels: NDArray[Any] | None = None  # of a category; a gap is the level None
    is_feature: bool = True
    gap: float = 0.0  # the number that a learner is shown in place of a missing one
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
        """Whether each value differs from the one `lag` rows before it. Gaps are all alike."""
        new, old = self.values[lag:], self.values[:-lag]
        differs = (new != old) & ~(np.isnan(new) & np.isnan(old))
        return np.asarray(differs if differs.ndim == 1 else differs.any(axis=1))

    def raw(self, rows: Rows = slice(None)) -> NDArray[Any]:
        return self.values[rows] if self.levels is None else self.levels[self.values[rows]]

    def take(self, rows: Rows) -> Self:
        return replace(self, values=self.values[rows])

    def compacted(self) -> Self:
        """A category with only the values that occur."""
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
        """These rows' features, along a last axis."""
        values = self.values[rows]
        if self.levels is not None:
            return np.asarray(values[..., None] == np.arange(len(self.levels)))
        if values.dtype.kind == "f":
            values = np.where(np.isnan(values), self.gap, values)
        if (self.centre, self.scale) != (0, 1):
            values = (values - self.centre) / self.scale
        return values if self.values.ndim == 2 else values[..., None]

    def decode(self, features: NDArray[np.float32]) -> NDArray[Any]:
        """The raw values that have these features. A number comes back as a float."""
        if self.levels is not None:
            return np.asarray(self.levels[features.argmax(axis=-1)])
        values = features.astype(float) * self.scale + self.centre
        return values if self.values.ndim == 2 else values[..., 0]


class Feature(NamedTuple):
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
        """The categories' groups, if this frame's features start at `first`."""
        return [
            OneHot(tuple(range(first + span.start, first + span.stop)))
            for name, span in self.spans.items()
            if self[name].is_category
        ]

    def encode(self, rows: NDArray[np.integer[Any]] | None = None) -> NDArray[np.float32]:
        """The features of all rows, or of an array of rows of any shape, along a last axis."""
        rows = np.arange(self.length) if rows is None else rows
        features = np.empty((*rows.shape, len(self.features)), np.float32)
        for name, span in self.spans.items():
            features[..., span] = self[name].encode(rows)
        return features

    def take(self, rows: NDArray[np.integer[Any]]) -> Self:
        return type(self)(len(rows), tuple(column.take(rows) for column in self.columns))

    def beside(self, columns: Iterable[Column]) -> Self:
        return type(self)(self.length, (*self.columns, *columns))


def checksum_of(plain: object, arrays: Iterable[NDArray[Any] | None]) -> str:
    digest = hashlib.sha256(ascii(plain).encode())
    for values in arrays:
        digest.update(ascii(None if values is None else values.shape).encode())
        for piece in () if values is None else np.array_split(values, values.size // 10**7 + 1):
            digest.update(piece.tobytes())
    return digest.hexdigest()


def as_ids(column: Column) -> NDArray[Any]:
    """A category's values as an array of integers or of strings."""
    assert column.levels is not None
    ids = np.array(column.levels.tolist())
    return ids if ids.dtype.kind == "i" else column.levels.astype(str)


def seconds_of(time: Column, unit: str) -> NDArray[np.float64]:
    values = time.values.view(np.int64) if time.values.dtype.kind == "M" else time.values
    length = SECONDS_PER_UNIT[unit]
    return np.asarray(values / round(1 / length) if length < 1 else values * length, float)
