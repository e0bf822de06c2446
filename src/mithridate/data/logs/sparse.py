"""Turn the events of a line-by-line log, whose features are named and sparse, into rows."""

from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS, MAX_FEATURES
from mithridate.data.arrays import as_finite_floats
from mithridate.data.columns import counted
from mithridate.data.files import lines_of, parts_of
from mithridate.data.frames import Column, Roles
from mithridate.data.logs.description import Dropped
from mithridate.data.logs.log import Log, check_values, finish_log
from mithridate.data.logs.rows import ArrangedRows, Arrangement, build_log
from mithridate.data.table import open_database

_INCLUDED = "Slots list their own arms ('_inc'), so each slot is a request among those."


class Key(NamedTuple):
    """A feature. One that marks a word or a string knows the field that held it."""

    name: str
    source: str | None = None


Features = Mapping[Key, float]


class Arm(NamedTuple):
    """One candidate of an event."""

    features: Features
    tag: str | None = None
    on_offer: bool = True

    @property
    def item(self) -> str | None:
        named = (key.name.partition("=") for key in self.features)
        ids = (value for field, _, value in named if field.rpartition(".")[2].lower() == "id")
        return self.tag or next(filter(None, ids), None)


class LoggedChoice(NamedTuple):
    """What an event showed in one position, and what that cost."""

    arm: int  # among the arms
    cost: float  # NaN if no feedback came
    probability: float
    included: Collection[int] | None = None  # the places that its slot could take, if not all


class Event(NamedTuple):
    """One request of a line-by-line log, with its candidates and its choices."""

    line: int
    shared: Features
    arms: Sequence[Arm]
    choices: Sequence[LoggedChoice]  # one for each position
    weight: float = 1.0
    time: float = np.nan
    id: object = None


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Number the lines of a log. Its parts follow one another, with a blank line between."""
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

    def columns(self, keys: Sequence[Key], length: int, label: str) -> list[Column]:
        kept = np.full(len(self), -1)
        kept[[self._numbers[key] for key in keys]] = np.arange(len(keys))
        columns, rows = kept[np.asarray(self._columns, int)], np.asarray(self._rows, int)
        dense, is_kept = np.zeros((len(keys), length), np.float32), columns >= 0
        if is_kept.any():
            values = as_finite_floats(np.asarray(self._values), "values", label)
            dense[columns[is_kept], rows[is_kept]] = values[is_kept]
        return [Column(k.name, row, source=k.source) for k, row in zip(keys, dense, strict=True)]


# What each candidate's row holds. An event that is sent again has the same `key`.
_FIELDS = "event line key time weight place action chosen position reward propensity"


def log_from_events(
    label: str,
    events: Iterable[Event],
    skipped: Counter[str],
    notes: list[str],
    is_full: bool = False,
) -> Log:
    """Read events as a log. `skipped` counts the other lines, by reason, while they are read."""
    shared, own, cells = _Sparse(), _Sparse(), array("d")
    tags: dict[str | None, int] = {}
    keys: dict[object, int] = {}
    width = len(_FIELDS.split())
    requests = (one for event in events for one in _by_slot(label, event, notes))
    for number, event in enumerate(requests):
        shared.add(number, event.shared)
        chosen = {
            one.arm: (1, position, 0.0 - one.cost, one.probability)
            for position, one in enumerate(event.choices)
        }
        key = keys.setdefault((event.id, *chosen), number) if event.id else number
        for place, arm in enumerate(event.arms):
            if arm.on_offer:
                own.add(len(cells) // width, arm.features)
                item = tags.setdefault(arm.item, len(tags))
                cells.extend((number, event.line, key, event.time, event.weight, place, item))
                cells.extend(chosen.get(place, (0, -1, np.nan, np.nan)))
    arrays = dict(zip(_FIELDS.split(), np.reshape(cells, (-1, width)).T, strict=True))
    if np.isnan(arrays["reward"]).all():
        reasons = "".join(f" Skipped {counted(n, 'line')}: {why}." for why, n in skipped.items())
        raise InputError(f"{label} holds no decision with a cost.{reasons}")
    rows = _arranged(label, arrays, list(tags), is_full)
    lines = tuple(Dropped(count, 0.0, f"skipped lines ({why})") for why, count in skipped.items())
    rows = replace(rows, account=rows.account._replace(dropped=lines + rows.account.dropped))
    if None in tags:
        notes.append("The arms have no tag and no feature 'id', so an item is a place, from 0.")
    columns = _columns(rows, shared, own, arrays["event"].astype(int), notes)
    time = "Timestamp" if "time" in rows else None
    log = build_log(rows, *columns, [], roles=Roles(time=time), notes=tuple(notes))
    return finish_log(log, rows.where_shown)


def _columns(
    rows: ArrangedRows, shared: _Sparse, own: _Sparse, events: NDArray[np.intp], notes: list[str]
) -> tuple[list[Column], list[Column]]:
    """Return the features of the requests and of the candidates, given each candidate's event."""
    shared_keys = shared.commonest(max(MAX_FEATURES - len(own), MAX_FEATURES // 2))
    own_keys = own.commonest(MAX_FEATURES - len(shared_keys))
    if rare := len(shared) + len(own) - len(shared_keys) - len(own_keys):
        notes.append(f"Left out the {counted(rare, 'rarest feature')}, to stay within the limit.")
    label, firsts = rows.label, events[rows.index[rows.firsts]]
    check_values(label, len(firsts) * len(shared_keys) + len(events) * len(own_keys))
    candidates = [one.take(rows.index) for one in own.columns(own_keys, len(events), label)]
    requests = [one.take(firsts) for one in shared.columns(shared_keys, events[-1] + 1, label)]
    taken = {column.name for column in candidates}
    renamed = [replace(c, name=f"shared.{c.name}") if c.name in taken else c for c in requests]
    return renamed, candidates


def _by_slot(label: str, event: Event, notes: list[str]) -> Iterator[Event]:
    """Check an event. If its slots choose among different arms, make each a request of its own."""
    where, places = f"{label}, line {event.line:,}", set(range(len(event.arms)))
    if len(places) > MAX_ARMS:
        raise InputError(f"{where} has {len(places):,} arms; the limit is {MAX_ARMS}.")
    is_split = any(one.included and not places <= set(one.included) for one in event.choices)
    if is_split and _INCLUDED not in notes:
        notes.append(_INCLUDED)
    for slot, choice in enumerate(event.choices):
        offered = places & set(choice.included or places)
        if choice.arm not in offered or not event.arms[choice.arm].on_offer:
            raise InputError(f"{where}: the chosen action is not on offer.")
        places.remove(choice.arm)
        if is_split:
            arms = [arm._replace(on_offer=at in offered) for at, arm in enumerate(event.arms)]
            yield event._replace(arms=arms, choices=[choice], id=event.id and (event.id, slot))
    if not is_split:
        yield event


def _arranged(
    label: str, arrays: dict[str, NDArray[Any]], tags: list[str | None], is_full: bool
) -> ArrangedRows:
    lines, places = arrays["line"], arrays["place"].astype(np.int32)
    columns = {role: Column(role, arrays[role]) for role in ("weight", "reward", "propensity")}
    columns["place"] = Column("place", places)
    if None not in tags:
        ids, numbers = _as_ids(np.array(tags))
        columns["action"] = Column("item_id", numbers[arrays["action"].astype(int)], ids)
    if not is_full:
        positions = arrays["position"].astype(np.int16)
        columns["position"] = Column("position", positions, np.arange(positions.max() + 1))
        columns["chosen"] = Column("chosen", arrays["chosen"])
    keys = {name: arrays[name] for name in ("key", "place", "chosen", "reward")}
    if not np.isnan(arrays["time"]).any():
        keys["time"] = (arrays["time"] * 1e6).round().astype(np.int64)
        moments = keys["time"].view("datetime64[us]")
        columns["time"] = Column("Timestamp", moments, is_feature=False, zone="UTC")
    with open_database() as database:
        arrangement = Arrangement(database, keys)
        arrangement.drop_copies(["key", "place"])
        order = arrangement.order(["key"])
    facts = {"label": label, "where": lambda row: f"{label}, line {lines[row]:,.0f}"}
    return ArrangedRows.of(arrangement, order, columns, are_candidates=True, **facts).counted()


def _as_ids(texts: NDArray[np.str_]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Distinct ids in order, as integers if they all are, and each text's place among them."""
    is_whole = np.char.isdecimal(texts) & ~np.char.startswith(texts, "0") | (texts == "0")
    fits = (is_whole & (np.char.str_len(texts) < 19)).all()
    return np.unique(texts.astype(np.int64) if fits else texts, return_inverse=True)
