"""Gather the events of a line-by-line log, whose features are named and sparse."""

import gzip
import re
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS, MAX_FEATURES
from mithridate.datasets.columns import counted
from mithridate.datasets.logs.decisions import (
    DecisionLog,
    as_ids,
    check_outcomes,
    check_sizes,
    check_values,
)
from mithridate.datasets.rounds import finite, pad

Features = Mapping[str, float]

_ID = re.compile(r"(?:.*\.)?id=(.+)", re.IGNORECASE)


class Arm(NamedTuple):
    features: Features
    tag: str | None = None
    on_offer: bool = True

    @property
    def item(self) -> str | None:
        return self.tag or next((m[1] for m in map(_ID.fullmatch, self.features) if m), None)


class Event(NamedTuple):
    line: int
    shared: Features
    arms: Sequence[Arm]
    chosen: int  # a place among the arms
    cost: float
    probability: float
    weight: float = 1.0


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding) as lines:
            yield from enumerate(map(str.strip, lines), 1)
    except (UnicodeError, LookupError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path.name} cannot be read as {encoding} text ({error}). If it has another "
            "encoding, add it to the path, as in ,encoding=utf-16."
        ) from None


class _Sparse:
    """Rows of named values, which take memory only for the values that they have."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._rows, self._columns, self._values = array("q"), array("i"), array("d")

    def add(self, row: int, features: Features) -> None:
        self._rows.extend([row] * len(features))
        self._columns.extend(self._numbers.setdefault(n, len(self._numbers)) for n in features)
        self._values.extend(features.values())

    def commonest(self, most: int) -> list[str]:
        names, counts = list(self._numbers), np.bincount(np.asarray(self._columns, int))
        return sorted(names[at] for at in np.argsort(-counts, kind="stable")[:most])

    def __len__(self) -> int:
        return len(self._numbers)

    def dense(
        self, names: Sequence[str], places: NDArray[np.intp], label: str
    ) -> NDArray[np.float32]:
        """`places` gives each row's place in the result."""
        kept = np.full(len(self), -1)
        kept[[self._numbers[name] for name in names]] = np.arange(len(names))
        columns = kept[np.asarray(self._columns, int)]
        rows, values = places[np.asarray(self._rows, int)], np.asarray(self._values)
        dense = np.zeros((places.max() + 1, len(names)), np.float32)
        if len(values):
            is_kept = columns >= 0
            dense[rows[is_kept], columns[is_kept]] = finite(values, "values", label)[is_kept]
        return dense


def gather(label: str, events: Iterable[Event], notes: list[str]) -> DecisionLog:
    """`notes` may grow while the events are read."""
    shared, own, numbers = _Sparse(), _Sparse(), array("d")
    tags: dict[str | None, int] = {}
    items, offered = array("i"), array("b")
    for number, event in enumerate(events):
        _check(label, event)
        shared.add(number, event.shared)
        for arm in event.arms:
            own.add(len(items), arm.features)
            items.append(tags.setdefault(arm.item, len(tags)))
            offered.append(arm.on_offer)
        numbers.extend((event.line, len(event.arms), *event[3:]))
    if not numbers:
        raise InputError(f"{label} holds no decision with a cost. {' '.join(notes)}".strip())
    lines, counts, chosen, costs, propensities, weights = np.reshape(numbers, (-1, 6)).T
    check_outcomes(lambda at: f"{label}, line {lines[at]:,.0f}", costs, propensities)

    rounds, arms = len(lines), int(counts.max())
    check_sizes(label, rounds, arms, 0)
    listed = np.arange(arms) < counts[:, None]
    available, ids = listed.copy(), np.tile(np.arange(arms, dtype=np.int32), (rounds, 1))
    available[listed], names = offered, np.arange(arms)
    if None not in tags:
        names, places = as_ids(np.array(list(tags)))
        ids[listed] = places[items]
    else:
        notes.append("The arms have no tag and no feature 'id', so an item is a place, from 0.")

    shared_names = shared.commonest(max(MAX_FEATURES - len(own), MAX_FEATURES // 2))
    own_names = own.commonest(MAX_FEATURES - len(shared_names))
    if left_out := len(shared) + len(own) - len(shared_names) - len(own_names):
        notes.append(
            f"Left out the {counted(left_out, 'rarest feature')}, to stay within the limit."
        )
    check_values(label, rounds * (len(shared_names) + arms * len(own_names)))
    places = np.append(np.flatnonzero(listed), rounds * arms - 1)
    contexts = own.dense(own_names, places, label).reshape(rounds, arms, -1)
    return DecisionLog(
        label=label,
        shared=shared.dense(shared_names, np.arange(rounds), label),
        contexts=pad(contexts, available),
        catalogue=np.zeros((len(names), 0), np.float32),
        ids=pad(ids, available),
        available=available,
        items=names,
        names_items=None not in tags,
        actions=chosen.astype(np.int32),
        rewards=(0 - costs).astype(np.float32),
        propensities=propensities,
        weights=weights,
        feature_names=(*(f"shared.{n}" if n in own_names else n for n in shared_names), *own_names),
        notes=tuple(notes),
    )


def _check(label: str, event: Event) -> None:
    if len(event.arms) > MAX_ARMS:
        raise InputError(
            f"{label}, line {event.line:,} has {len(event.arms):,} arms; the limit is {MAX_ARMS}."
        )
    if not (0 <= event.chosen < len(event.arms) and event.arms[event.chosen].on_offer):
        raise InputError(f"{label}, line {event.line:,}: the chosen action is not on offer.")
