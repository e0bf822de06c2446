"""Gather the events of a line-by-line log, whose features are named and sparse."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS, MAX_FEATURES
from mithridate.datasets.columns import counted
from mithridate.datasets.frames import Column, Frame
from mithridate.datasets.locating import parts_of
from mithridate.datasets.logs import checks
from mithridate.datasets.logs.log import Candidates, Log, Names, Shown
from mithridate.datasets.rounds import finite, pad
from mithridate.datasets.tables.text_files import lines_of


class Key(NamedTuple):
    """A feature. One that marks a word or a string knows the field that held it."""

    name: str
    source: str | None = None


Features = Mapping[Key, float]


class Arm(NamedTuple):
    features: Features
    tag: str | None = None
    on_offer: bool = True

    @property
    def item(self) -> str | None:
        named = (key.name.partition("=") for key in self.features)
        ids = (value for field, _, value in named if field.rpartition(".")[2].lower() == "id")
        return self.tag or next(filter(None, ids), None)


class Choice(NamedTuple):
    place: int  # among the arms
    cost: float | None  # None if no feedback came
    probability: float


class Event(NamedTuple):
    line: int
    shared: Features
    arms: Sequence[Arm]
    choices: Sequence[Choice]  # one for each position
    weight: float = 1.0
    time: float = np.nan
    id: str | None = None


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """The parts of a log follow one another, with a blank line between them."""
    lines = (line for part in parts_of(path) for line in chain(lines_of(part, encoding), [""]))
    return enumerate(map(str.strip, lines), 1)


class _Sparse:
    """Rows of named values, which take memory only for the values that they have."""

    def __init__(self) -> None:
        self._numbers: dict[Key, int] = {}
        self._rows, self._columns, self._values = array("q"), array("i"), array("d")

    def add(self, row: int, features: Features) -> None:
        self._rows.extend([row] * len(features))
        self._columns.extend(self._numbers.setdefault(n, len(self._numbers)) for n in features)
        self._values.extend(features.values())

    def commonest(self, most: int) -> list[Key]:
        keys, counts = list(self._numbers), np.bincount(np.asarray(self._columns, int))
        kept = (keys[at] for at in np.argsort(-counts, kind="stable")[:most])
        return sorted(kept, key=lambda key: key.name)

    def __len__(self) -> int:
        return len(self._numbers)

    def frame(self, keys: Sequence[Key], places: NDArray[Any], length: int, label: str) -> Frame:
        """`places` gives each row's place in the result."""
        kept = np.full(len(self), -1)
        kept[[self._numbers[key] for key in keys]] = np.arange(len(keys))
        columns = kept[np.asarray(self._columns, int)]
        rows, values = places[np.asarray(self._rows, int)], np.asarray(self._values)
        dense = np.zeros((len(keys), length), np.float32)
        if len(values):
            is_kept = columns >= 0
            dense[columns[is_kept], rows[is_kept]] = finite(values, "values", label)[is_kept]
        made = (
            Column(key.name, row, source=key.source) for key, row in zip(keys, dense, strict=True)
        )
        return Frame(length, tuple(made))


class _Gathered:
    """The events so far. One that is sent again adds only its news of a cost."""

    def __init__(self, label: str) -> None:
        self.label, self.repeats = label, 0
        self.shared, self.own = _Sparse(), _Sparse()
        self.tags: dict[str | None, int] = {}
        self.items, self.offered = array("i"), array("b")
        self.requests, self.rows = array("d"), array("d")  # four numbers for each, and six
        self._first_rows: dict[tuple[object, ...], int] = {}

    def add(self, event: Event) -> None:
        self._check(event)
        key = event.id, *(choice.place for choice in event.choices)
        if key in self._first_rows:
            self._add_again(event, self._first_rows[key])
            return
        number = len(self.requests) // 4
        if event.id is not None:
            self._first_rows[key] = len(self.rows)
        self.shared.add(number, event.shared)
        for arm in event.arms:
            self.own.add(len(self.items), arm.features)
            self.items.append(self.tags.setdefault(arm.item, len(self.tags)))
            self.offered.append(arm.on_offer)
        self.requests.extend((event.line, len(event.arms), event.weight, event.time))
        for position, (place, cost, chance) in enumerate(event.choices):
            self.rows.extend((cost or 0, cost is not None, number, position, place, chance))

    def _add_again(self, event: Event, first: int) -> None:
        self.repeats += 1
        for at, choice in zip(count(first, 6), event.choices):
            if choice.cost is not None and abs(choice.cost) >= abs(self.rows[at]):
                self.rows[at], self.rows[at + 1] = choice.cost, True

    def _check(self, event: Event) -> None:
        where = f"{self.label}, line {event.line:,}"
        if len(event.arms) > MAX_ARMS:
            raise InputError(f"{where} has {len(event.arms):,} arms; the limit is {MAX_ARMS}.")
        for place, _, _ in event.choices:
            if not (0 <= place < len(event.arms) and event.arms[place].on_offer):
                raise InputError(f"{where}: the chosen action is not on offer.")


def gather(label: str, events: Iterable[Event], notes: list[str], is_full: bool = False) -> Log:
    """`notes` may grow while the events are read. In full traffic, every arm is a choice."""
    found = _Gathered(label)
    for event in events:
        found.add(event)
    if not any(found.rows[1::6]):
        raise InputError(f"{label} holds no decision with a cost. {' '.join(notes)}".strip())
    if found.repeats:
        notes.append(f"Joined {counted(found.repeats, 'event')} to the first with the same id.")
    lines, counts, weights, times = np.reshape(found.requests, (-1, 4)).T
    is_timed = not np.isnan(times).any()
    order = np.argsort(times, kind="stable") if is_timed else np.arange(len(lines))
    items, requests, candidates = _described(found, counts.astype(int), order, notes)

    rows = np.reshape(found.rows, (-1, 6))
    rows[:, 2] = np.argsort(order)[rows[:, 2].astype(int)]
    costs, answered, *whole, chances = rows[np.argsort(rows[:, 2], kind="stable")].T
    request, position, place = (values.astype(np.int32) for values in whole)

    def where(row: int) -> str:
        return f"{label}, line {lines[order[request[row]]]:,.0f}"

    checks.check_outcomes(where, costs, None if is_full else chances)
    shown = Shown.one_each(candidates.ids[request, place], place, 0 - costs, chances)
    if is_timed:
        moments = (times[order] * 1e6).round().astype("datetime64[us]")
        requests = requests.beside([Column("Timestamp", moments, is_feature=False, zone="UTC")])
    log = Log(
        label=label,
        names=Names(time="Timestamp" if is_timed else None),
        notes=tuple(notes),
        requests=requests,
        weights=weights[order],
        times=times[order] if is_timed else None,
        items=items,
        names_items=None not in found.tags,
        catalogue=Frame(len(items)),
        arrives=np.zeros(len(items), np.int32),
        leaves=np.full(len(items), len(order), np.int32),
        candidates=candidates,
        shown=shown._replace(
            request=request, position=position.astype(np.int16), answered=answered > 0
        ),
        is_full=is_full,
    )
    return checks.concluded(log, where)


def _described(
    found: _Gathered, counts: NDArray[np.intp], order: NDArray[np.intp], notes: list[str]
) -> tuple[NDArray[Any], Frame, Candidates]:
    """The items, the requests and their candidates, with the requests in this order."""
    label, shared, own = found.label, found.shared, found.own
    rounds, arms = len(counts), int(counts.max())
    checks.check_sizes(label, rounds, arms)
    listed = np.arange(arms) < counts[:, None]
    available, places = listed.copy(), np.tile(np.arange(arms, dtype=np.int32), (rounds, 1))
    available[listed], ids, items = found.offered, places.copy(), np.arange(arms)
    if None not in found.tags:
        items, numbers = _as_ids(np.array(list(found.tags)))
        ids[listed] = numbers[found.items]
    else:
        notes.append("The arms have no tag and no feature 'id', so an item is a place, from 0.")

    shared_keys = shared.commonest(max(MAX_FEATURES - len(own), MAX_FEATURES // 2))
    own_keys = own.commonest(MAX_FEATURES - len(shared_keys))
    if left_out := len(shared) + len(own) - len(shared_keys) - len(own_keys):
        notes.append(
            f"Left out the {counted(left_out, 'rarest feature')}, to stay within the limit."
        )
    checks.check_values(label, rounds * (len(shared_keys) + arms * len(own_keys)))
    pairs = own.frame(own_keys, np.flatnonzero(listed), rounds * arms, label)
    requests = shared.frame(shared_keys, np.argsort(order), rounds, label)
    apart = [
        Column(f"shared.{c.name}", c.values, source=c.source) if c.name in pairs else c
        for c in requests.columns
    ]
    rows = order[:, None] * arms + pad(places, available)[order]
    candidates = Candidates(pad(ids, available)[order], available[order], pairs.take(rows.ravel()))
    return items, Frame(rounds, tuple(apart)), candidates


def _as_ids(texts: NDArray[np.str_]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Distinct ids in order, as integers if they all are, and each text's place among them."""
    is_whole = np.char.isdecimal(texts) & ~np.char.startswith(texts, "0") | (texts == "0")
    fits = (is_whole & (np.char.str_len(texts) < 19)).all()
    return np.unique(texts.astype(np.int64) if fits else texts, return_inverse=True)
