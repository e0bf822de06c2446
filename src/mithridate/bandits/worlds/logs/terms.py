"""The terms of a reward model: a log's columns, alone or crossed, as sparse features."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import Doubles, Floats, Indices
from mithridate.data.frames import Frame
from mithridate.data.logs.log import Log

Subject: TypeAlias = Literal["request", "pair", "item", "user", "time", "score"]

_KNOTS, _TIME_KNOTS, _DRIFT_KNOTS = 8, 24, 4


class Entries(NamedTuple):
    """Sparse features: along the last axis, those of a cell that may not be 0, and their values."""

    features: Indices
    values: Doubles


class Factor(NamedTuple):
    """Features from one side's columns. With no columns, they are from the side's own number.

    `levels` has one feature for each category, `lines` one for each number, and `spline` one for
    each knot of a broken line.
    """

    kind: Literal["levels", "lines", "spline"]
    subject: Subject
    columns: tuple[int, ...]  # by number, since a name can hold a cell of the data
    size: int
    knots: tuple[float, ...] = ()
    scaling: tuple[tuple[bool, float, float], ...] = ()  # take logarithms?, centre, scale

    @property
    def width(self) -> int:
        return {"levels": 1, "spline": 2, "lines": self.size}[self.kind]

    def entries(self, cells: "RequestArms") -> Entries:
        """Return its sparse features for some arms."""
        values = cells.values(self.subject, self.columns)
        if self.kind == "levels":
            return Entries(values.astype(np.intp), np.ones((1,) * values.ndim))
        values = values.astype(float)
        if self.kind == "spline":
            place = np.interp(values, self.knots, np.arange(self.size))
            left = np.minimum(place.astype(int), self.size - 2)
            index = np.concatenate([left, left + 1], axis=-1)
            return Entries(index, 1 - np.abs(place - index))
        logarithms, centres, scales = np.array(self.scaling).T
        values = np.log(values, out=values, where=logarithms > 0)
        index = np.arange(self.size).reshape(*(1,) * (values.ndim - 1), -1)
        return Entries(index, (values - centres) / scales)


Term: TypeAlias = tuple[Factor, ...]  # none for the intercept, and two for an interaction


@dataclass(frozen=True, eq=False)
class RequestArms:
    """Pairs of a log's request and an arm. The arrays need only broadcast to one shape."""

    log: Log
    request: Indices
    arm: Indices
    item: Indices
    time: Doubles | None
    score: Floats | None = None  # what a flexible model expects, as log odds
    _known: dict[Factor, Entries] = field(default_factory=dict, init=False)

    @classmethod
    def shown(cls, log: Log, rows: Indices) -> Self:
        """Return the arms that some rows of a log showed."""
        request = log.shown.request[rows]
        time = None if log.times is None else log.times[request]
        return cls(log, request, log.shown.arm[rows], log.shown.item[rows], time)

    @classmethod
    def offered(
        cls, log: Log, requests: Indices, time: Doubles | None, score: Floats | None = None
    ) -> Self:
        """Return every arm of some requests, as (requests, arms)."""
        place = np.arange(log.n_arms)[None]
        item = place if log.candidates is None else log.candidates.ids[requests]
        column = None if time is None else time[:, None]
        return cls(log, requests[:, None], place, item, column, score)

    def at(self, which: Indices) -> Self:
        """Select some of them, along the first axis."""
        arrays: list[Any] = [self.request, self.arm, self.item, self.time, self.score]
        count = len(self.request)
        taken = (one if one is None or len(one) < count else one[which] for one in arrays)
        return type(self)(self.log, *taken)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.request.shape, self.item.shape)

    def values(self, subject: Subject, columns: tuple[int, ...]) -> NDArray[Any]:
        """Return codes or numbers, with one column after another along a new last axis."""
        if not columns:
            user = None if self.log.users is None else self.log.users[self.request]
            own = {"item": self.item, "user": user, "time": self.time, "score": self.score}[subject]
            assert own is not None
            return own[..., None]
        if subject == "pair":
            rows: Indices = self.request.astype(np.int64) * self.log.n_arms + self.arm
        else:
            rows = self.request if subject == "request" else self.item
        return _values(_frames(self.log)[subject], columns, rows)

    def entries(self, term: Term) -> Entries:
        """Return a term's sparse features. An interaction has one for each pair of its factors'."""
        for factor in term:
            if factor not in self._known:
                self._known[factor] = factor.entries(self)
        if not term:
            single = (1,) * (self.request.ndim + 1)
            return Entries(np.zeros(single, int), np.ones(single))
        if len(term) == 1:
            return self._known[term[0]]
        first, second = (self._known[factor] for factor in term)
        index = first.features[..., :, None] * term[1].size + second.features[..., None, :]
        value = first.values[..., :, None] * second.values[..., None, :]
        width = width_of(term)
        return Entries(
            index.reshape(*index.shape[:-2], width), value.reshape(*value.shape[:-2], width)
        )

    def total(self, term: Term, coefficients: Doubles) -> Doubles:
        """Return what a term with these coefficients adds for each arm."""
        index, value = self.entries(term)
        if all(factor.kind == "levels" for factor in term):
            return coefficients.take(index[..., 0])
        return np.asarray(np.einsum("...k,...k->...", coefficients.take(index), value))


def size_of(term: Term) -> int:
    """Count a term's effects."""
    return math.prod(factor.size for factor in term)


def spans_of(terms: Collection[Term]) -> dict[Term, slice]:
    """Return where each term's effects lie among all."""
    ends = accumulate(map(size_of, terms))
    return {term: slice(end - size_of(term), end) for term, end in zip(terms, ends, strict=True)}


def width_of(term: Term) -> int:
    """Count the features of a term that one arm has."""
    return math.prod(factor.width for factor in term)


def name_of(term: Term, log: Log) -> str:
    """Name a term, as in `segment × category`."""

    def named(factor: Factor) -> str:
        columns = [_frames(log)[factor.subject].columns[at] for at in factor.columns]
        names = list(dict.fromkeys(column.source or column.name for column in columns))
        return f"{len(names)} numbers" if len(names) > 3 else ", ".join(names) or factor.subject

    return " × ".join(map(named, term))


def is_item(factor: Factor) -> bool:
    """Tell whether a factor has one effect for each item."""
    return factor.subject == "item" and not factor.columns


def tells_arms_apart(term: Term) -> bool:
    """Tell whether a term differs between the arms of a request."""
    return any(factor.subject in ("pair", "item", "score") for factor in term)


def possible_terms(cells: RequestArms) -> list[Term]:
    """List each factor alone, and then the interactions, of which the item's come first."""
    log, factors = cells.log, []
    if log.names_items:
        factors.append(Factor("levels", "item", (), len(log.items)))
    if log.users is not None:
        factors.append(Factor("levels", "user", (), int(log.users.max()) + 1))
    for subject, frame in _frames(log).items():
        factors += _of_frame(subject, frame)
    alone = list(factors)
    if cells.time is not None:
        alone += _spline("time", (), cells.time, _TIME_KNOTS)
        factors += _spline("time", (), cells.time, _DRIFT_KNOTS)
    if cells.score is not None:
        alone += [_lines("score", (), cells.score[:, None]), *_spline("score", (), cells.score)]
    crossed = [
        (first, second)
        for at, first in enumerate(factors)
        for second in factors[at + 1 :]
        if first.subject != second.subject and tells_arms_apart((first, second))
        if "user" not in (first.subject, second.subject) or first.kind == second.kind
    ]
    return [*((factor,) for factor in alone), *crossed]


def _frames(log: Log) -> dict[Subject, Frame]:
    return dict(zip(("request", "pair", "item"), log.frames, strict=True))


def _values(frame: Frame, columns: tuple[int, ...], rows: Indices) -> NDArray[Any]:
    parts = []
    for column in (frame.columns[at] for at in columns):
        values = column.values[rows] if column.values.ndim == 2 else column.values[rows][..., None]
        parts.append(
            np.where(np.isnan(values), column.fill_value, values)
            if values.dtype.kind == "f"
            else values
        )
    return np.concatenate(parts, axis=-1)


def _of_frame(subject: Subject, frame: Frame) -> Iterator[Factor]:
    # By name, so that the order of a table's columns decides nothing.
    ordered = sorted(enumerate(frame.columns), key=lambda pair: pair[1].name)
    columns, every = {at: one for at, one in ordered if one.is_feature}, np.arange(frame.length)
    for at, column in columns.items():
        if column.levels is not None and len(column.levels) > 1:
            yield Factor("levels", subject, (at,), len(column.levels))
    if numbers := tuple(at for at, column in columns.items() if column.levels is None):
        yield _lines(subject, numbers, _values(frame, numbers, every))
    for at in numbers:
        if columns[at].values.ndim == 1:
            yield from _spline(subject, (at,), _values(frame, (at,), every))


def _lines(subject: Subject, columns: tuple[int, ...], values: NDArray[Any]) -> Factor:
    scaling = []
    for numbers in (column.astype(float) for column in values.T):
        # Prices and counts act by their ratios.
        is_skewed = bool(numbers.min() > 0 and numbers.mean() > 1.02 * np.median(numbers))
        numbers = np.log(numbers) if is_skewed else numbers
        scale = max(numbers.std(), np.ptp(numbers) / 10) if np.ptp(numbers) else 1.0
        scaling.append((is_skewed, float(numbers.mean()), float(scale)))
    return Factor("lines", subject, columns, len(scaling), scaling=tuple(scaling))


def _spline(
    subject: Subject, columns: tuple[int, ...], values: NDArray[Any], most: int = _KNOTS
) -> list[Factor]:
    """None, if the values are all equal."""
    levels = np.linspace(0, 1, most)
    knots = np.unique(np.quantile(values.astype(float), levels, method="inverted_cdf")).tolist()
    return [Factor("spline", subject, columns, len(knots), tuple(knots))] * (len(knots) > 1)
