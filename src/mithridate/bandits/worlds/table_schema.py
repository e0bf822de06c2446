"""Ids for users and requests that a log does not hold, which look like those that it does."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model import schema
from mithridate.bandits.model.requests import NO_USER, Floats, Indices, Requests
from mithridate.bandits.model.schema import Schema
from mithridate.bandits.worlds.base import SmallWorld
from mithridate.core.cells import SECONDS_PER_UNIT
from mithridate.core.errors import InputError
from mithridate.data.columns import column_hint, normalise_text, plain
from mithridate.data.frames import Column, Frame
from mithridate.data.logs.log import Log, Provenance

_EXAMPLES = 100
_MIN_RANDOM = 12  # with so many random characters, two ids never meet
_ROOM = 2**40


class IdStyle(NamedTuple):
    """Invents ids that look like a log's own.

    Either numbered ids that go on from the highest, or random ones after some examples.
    """

    first: int = 0
    pattern: str | None = None  # to be formatted with the number; None for integers
    examples: tuple[str, ...] = ()

    @classmethod
    def of(cls, known: Sequence[Any]) -> Self:
        """Find the style of some known ids."""
        ids = [value for value in known if value is not None]
        if all(isinstance(value, int) for value in ids):
            highest = max(ids, default=-1)
            return cls(highest + 1 if highest < 2**63 - _ROOM else _widest_gap(ids))
        texts = list(map(str, ids))
        prefix = re.sub(r"\d+$", "", _common_start(texts))
        suffix = re.sub(
            r"^\d+", "", _common_start([text[len(prefix) :][::-1] for text in texts])[::-1]
        )
        middles = [text[len(prefix) : len(text) - len(suffix)] for text in texts]
        start, end = (re.sub(r"([{}])", r"\1\1", text) for text in (prefix, suffix))
        if all(middle.isdecimal() and len(middle) < 18 for middle in middles):
            width = min(map(len, middles))
            return cls(max(map(int, middles)) + 1, f"{start}{{:0{width}}}{end}")
        if min(sum(map(str.isalnum, middle)) for middle in middles) >= _MIN_RANDOM:
            return cls(0, f"{start}{{}}{end}", tuple(middles[:_EXAMPLES]))
        # Names, or short codes. A number after a known one, longer than any there, is new.
        longest = max(len(re.sub(r"\D", "", middle)) for middle in middles)
        stem = re.sub(r"([{}])", r"\1\1", middles[0])
        return cls(10**longest, f"{start}{stem}{{}}{end}")

    def ids(self, numbers: NDArray[np.integer[Any]]) -> NDArray[Any]:
        """Return the new ids with these numbers, counted from 0."""
        if self.pattern is None:
            return self.first + numbers.astype(np.int64)
        distinct, places = np.unique(numbers, return_inverse=True)
        texts = [self.pattern.format(self._middle(number)) for number in distinct.tolist()]
        return np.array(texts, object)[places]

    def _middle(self, number: int) -> int | str:
        if not self.examples:
            return self.first + number
        rng, example = random.Random(f"id {number}"), self.examples[number % len(self.examples)]
        letters = [letter for letter in example if letter.isalnum()]
        drawn = iter(rng.choices([*letters, *"0123456789"], k=len(letters)))
        return "".join(next(drawn) if letter.isalnum() else letter for letter in example)


def _common_start(texts: Sequence[str]) -> str:
    first, last = min(texts), max(texts)
    return first[: next((at for at in range(len(first)) if first[at] != last[at]), len(first))]


def _widest_gap(ids: list[int]) -> int:
    """Hashes fill their type's whole range, and so new ones must lie between them."""
    ordered = np.array([0, *sorted(value for value in ids if 0 <= value < 2**63), 2**63 - 1])
    return int(ordered[np.diff(ordered).argmax()]) + 1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableSchema(Schema):
    """The schema of a table, whose raw columns users' code sees.

    The three frames are a log's: of its requests, of their candidates, and of its items.
    """

    frames: tuple[Frame, Frame, Frame]
    time_unit: str = "us"
    event_types: NDArray[Any] | None = None  # if rewards are codes into these
    provenance: Provenance | None = None
    user_ids: NDArray[Any] = field(default_factory=lambda: np.zeros(0, int))
    new_users: IdStyle = field(default_factory=IdStyle)
    new_requests: IdStyle = field(default_factory=IdStyle)

    def __repr__(self) -> str:
        """A world's checksum takes this in, so it stands for every raw value."""
        return f"{type(self).__name__}({self.roles}, {[frame.checksum for frame in self.frames]})"

    @cached_property
    def request_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.frames[0].columns)

    @cached_property
    def item_names(self) -> tuple[str, ...]:
        return self.roles.item, *(c.name for frame in self.frames[1:] for c in frame.columns)

    @property
    def numeric_names(self) -> tuple[str, ...]:
        return tuple(c.name for c in self._features() if c.is_number)

    @property
    def category_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self._features() if column.is_category)

    @property
    def list_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self._features() if column.values.ndim == 2)

    def _features(self) -> Iterator[Column]:
        return (column for frame in self.frames for column in frame.columns if column.is_feature)

    @property
    def stored_names(self) -> tuple[str, ...]:
        seen: Counter[str] = Counter()
        names = []
        for feature in (feature for frame in self.frames for feature in frame.features):
            seen[feature.column] += 1
            masked = f"{feature.column}=#{seen[feature.column]}"
            names.append(masked if feature.is_level else feature.name)
        return tuple(names)

    @cached_property
    def rule_keywords(self) -> dict[str, str]:
        keywords = dict(self.roles.for_rules)
        if self.roles.is_cost:
            keywords["cost"] = keywords.pop("reward")
        if self.roles.time and self.frames[0][self.roles.time].is_number:
            keywords["time_unit"] = self.time_unit
        return keywords

    def reward_column(self, rewards: Floats) -> schema.Column:
        if self.event_types is not None:
            return self.event_types[rewards.round().astype(int)]
        return 0.0 - rewards.astype(float) if self.roles.is_cost else rewards.astype(float)

    def request_column(self, name: str, requests: Requests, which: Indices) -> schema.Column:
        if name == self.roles.user:
            return self._users(requests.user[which])
        column, rows = self.frames[0][name], requests.source[which]
        values = self._as_played(0, column, rows, requests, which, np.zeros_like(which))
        if name == self.roles.request:
            is_new = (numbers := requests.number[which]) >= 0
            values = _put(values, is_new, self.new_requests.ids(numbers[is_new]))
        elif name == self.roles.time:
            is_new = ~np.isnan(seconds := requests.time[which])
            units = seconds[is_new] / SECONDS_PER_UNIT[self.time_unit]
            values = _put(values, is_new, _in_own_type(units, values))
        elif name == self.roles.age:
            is_new = ~np.isnan(days := requests.age[which])
            values = _put(values, is_new, days[is_new].astype(values.dtype))
        return _for_pandas(column, values)

    def item_column(
        self, name: str, requests: Requests, which: Indices, arms: Indices
    ) -> schema.Column:
        rows = requests.ids[which, arms]
        if name == self.roles.item:
            return self._ids[rows]
        if (at := 2 if name in self.frames[2] else 1) == 1:
            rows = requests.listing[which].astype(np.int64) * requests.ids.shape[1] + arms
        column = self.frames[at][name]
        return _for_pandas(column, self._as_played(at, column, rows, requests, which, arms))

    def _as_played(
        self,
        at: int,
        column: Column,
        rows: Indices,
        requests: Requests,
        which: Indices,
        arms: Indices,
    ) -> NDArray[Any]:
        """The logged values, but where an attack has changed the features."""
        values = column.raw(rows)
        if not column.is_feature or requests.arm_features.shape[-1] != len(self.feature_names):
            return values
        features = requests.arm_features[which, arms, self._span(at, column.name)]
        is_changed = (features != column.encode(rows).astype(np.float32)).any(axis=1)
        return _put(values, is_changed, column.decode(features[is_changed]))

    def _span(self, at: int, name: str) -> slice:
        first, span = (
            sum(len(frame.features) for frame in self.frames[:at]),
            self.frames[at].spans[name],
        )
        return slice(first + span.start, first + span.stop)

    @cached_property
    def _ids(self) -> NDArray[Any]:
        return self.items.astype(object) if self.items.dtype.kind == "U" else self.items

    def _users(self, users: Indices) -> NDArray[Any]:
        is_new = users >= len(self.user_ids)
        logged = self.user_ids[np.where(is_new, 0, users)]
        logged = _put(logged, users == NO_USER, np.full(np.sum(users == NO_USER), None))
        return _put(logged, is_new, self.new_users.ids(users[is_new] - len(self.user_ids)))

    def members(self, text: str) -> tuple[int, ...]:
        if "=" not in text or text.strip() in map(str, self.items.tolist()):
            return super().members(text)
        columns = [Column(self.roles.item, np.arange(len(self.items)), self.items)]
        columns += self.frames[2].columns
        splits = [(text[:at], text[at + 1 :]) for at, mark in enumerate(text) if mark == "="]
        for is_named in (str.__eq__, lambda name, typed: plain(name) == plain(typed)):
            for name, value in splits:
                for column in columns:
                    if is_named(column.name, name.strip()):
                        return _holders(column, value.strip())
        raise InputError(
            f"no column of the items is named {splits[0][0]!r}; "
            f"{column_hint(splits[0][0], [column.name for column in columns])}"
        )


def _holders(column: Column, value: str) -> tuple[int, ...]:
    held = [str(cell) for cell in column.raw().tolist()]
    for alike in (str, lambda text: normalise_text(text).removesuffix(".0")):
        if found := tuple(at for at, cell in enumerate(held) if alike(cell) == alike(value)):
            return found
    raise InputError(
        f"no item has {value!r} in {column.name!r}; {column_hint(value, sorted(set(held)))}"
    )


def _put(values: NDArray[Any], where: NDArray[np.bool_], new: NDArray[Any]) -> NDArray[Any]:
    if not len(new):
        return values
    is_wider = new.dtype.kind in "fO" and new.dtype.kind != values.dtype.kind
    values = values.astype(np.result_type(values, new) if is_wider else values.dtype)
    values[where] = new
    return values


def _in_own_type(units: NDArray[np.float64], like: NDArray[Any]) -> NDArray[Any]:
    return units if like.dtype.kind == "f" else units.round().astype(np.int64).astype(like.dtype)


def _for_pandas(column: Column, values: NDArray[Any]) -> schema.Column:
    """A list is one cell, and a time carries its zone."""
    if values.ndim == 2:
        return np.fromiter(values, object, len(values))
    if column.zone is None:
        return values
    import pandas as pd

    return pd.DatetimeIndex(values, tz="UTC").tz_convert(column.zone).array


@dataclass(frozen=True, eq=False, kw_only=True)
class MaybeTable(SmallWorld):
    """Data that may have come as a table, whose own columns users' code then sees."""

    columns: TableSchema | None = None

    @cached_property
    def schema(self) -> Schema:
        return self.columns or super().schema


def table_schema(log: Log, newcomers: int = 0) -> TableSchema:
    """Make the schema of a log.

    Users past the logged ones, be they `newcomers` or an attacker's, get invented ids.
    """
    roles, user_ids = log.roles, _user_ids(log)
    request_ids: NDArray[Any] = np.zeros(0)
    if roles.request:
        column = log.requests[roles.request]
        request_ids = column.values if column.levels is None else column.levels
    return TableSchema(
        feature_names=log.feature_names,
        items=log.items,
        shared=log.layout.shared,
        catalogue=log.catalogue.encode(),
        roles=roles,
        n_users=len(user_ids) + newcomers,
        frames=log.frames,
        time_unit=log.time_unit,
        event_types=log.event_types,
        provenance=log.provenance,
        allows_logged_out=bool(log.is_logged_out.any()),
        user_ids=user_ids,
        new_users=IdStyle.of(user_ids.tolist()),
        new_requests=IdStyle.of(request_ids.tolist()),
    )


def _user_ids(log: Log) -> NDArray[Any]:
    """By their numbers, which are the column's codes unless it is also a feature."""
    if log.users is None or log.roles.user is None:
        return np.zeros(0, int)
    column = log.requests[log.roles.user]
    if column.levels is not None and np.array_equal(column.values, log.users):
        return column.levels
    raw = column.raw()
    ids = np.full(log.users.max() + 1, raw[0], raw.dtype)
    ids[log.users] = raw
    return ids


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RowSchema(TableSchema):
    """The schema of a labelled table, any of whose rows may be a candidate."""

    def item_column(
        self, name: str, requests: Requests, which: Indices, arms: Indices
    ) -> schema.Column:
        if name == self.roles.item:
            return self.items[requests.ids[which, arms]]
        column, features = (
            self.frames[1][name],
            requests.arm_features[which, arms, self._span(1, name)],
        )
        values = column.decode(features)
        if name in self._numbers:
            encoded, logged = self._numbers[name]
            places = np.searchsorted(encoded, features[:, 0]).clip(max=len(encoded) - 1)
            is_changed = encoded[places] != features[:, 0]
            values = _put(logged[places], is_changed, values[is_changed])
        return _for_pandas(column, values)

    @cached_property
    def _numbers(self) -> dict[str, tuple[Floats, NDArray[Any]]]:
        """Each column's features in order, and the exact values behind them."""
        found = {}
        for name in self.numeric_names:
            column = self.frames[1][name]
            logged = np.unique(np.nan_to_num(column.values, nan=column.fill_value))
            found[name] = ((logged - column.centre) / column.scale).astype(np.float32), logged
        return found
