"""DSJSON: the log of Vowpal Wabbit's decision service, with one event on each line."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from mithridate.core.errors import InputError
from mithridate.datasets.columns import counted
from mithridate.datasets.logs.events import (
    Arm,
    Choice,
    Event,
    Features,
    Key,
    gather,
    numbered_lines,
)
from mithridate.datasets.logs.log import Log

Entry = dict[str, Any]  # with its keys in lower case, since writers differ

_REPEATS = "_repeats"  # holds the earlier values of a key that an object has twice
_MARKS = ('"_label_cost"', '"_multi"', '"_label_ca"')


def looks_like_dsjson(path: Path, encoding: str) -> bool:
    first = islice(numbered_lines(path, encoding), 20)
    return any(mark in line.lower() for _, line in first for mark in _MARKS)


def read_dsjson(path: Path, encoding: str) -> Log:
    notes = [
        "The action is '_labelIndex', or in a list each outcome's first '_a'. The reward is minus "
        "'_label_cost'."
    ]
    skipped: Counter[str] = Counter()
    return gather(path.name, _events(path, encoding, skipped, notes), skipped, notes)


def _events(path: Path, encoding: str, skipped: Counter[str], notes: list[str]) -> Iterator[Event]:
    weighted = 0
    for number, line in numbered_lines(path, encoding):
        try:
            entry = _entry(line) if line.startswith("{") else None
            if reason := _reason_to_skip(entry):
                skipped.update([reason] if line else [])
                continue
            assert entry is not None
            event = _event(number, entry)
        except json.JSONDecodeError:
            skipped["cut short, or not JSON"] += 1
            continue
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{path.name}, line {number:,} cannot be read: {cause}.") from None
        weighted += event.weight != 1
        yield event
    if weighted:
        notes.append(f"Weighted {counted(weighted, 'event')} by 1/(1 − pdrop).")


def _entry(line: str) -> Entry:
    """In Vowpal Wabbit's plain JSON, the features stand beside the label, and not under 'c'."""
    entry = json.loads(line, object_pairs_hook=_keeping_repeats)
    return _lowered(entry) | ({"c": entry} if "_multi" in entry else {})


def _keeping_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    last = dict(pairs)
    if len(last) == len(pairs):
        return last
    places = {key: at for at, (key, _) in enumerate(pairs)}
    return last | {_REPEATS: [{k: v} for at, (k, v) in enumerate(pairs) if places[k] != at]}


def _lowered(entry: Entry) -> Entry:
    return {key.lower(): value for key, value in entry.items()}


def _reason_to_skip(entry: Entry | None) -> str | None:
    if entry is None:
        return "not an event"
    if "_label_ca" in entry:
        raise ValueError("'_label_ca' marks a continuous action, and only choices are audited")
    context = entry.get("c", {})
    is_layout = "_label_cost" in entry or any(
        "_slot_id" in arm for arm in context.get("_multi", ())
    )
    if "_slots" in context and is_layout:
        raise ValueError(
            "'_slots' marks the slates format here, which is a page layout with one "
            "reward. A ranked list is read from the CCB format, which has a cost for each slot"
        )
    if entry.get("_skiplearn"):
        return "marked '_skipLearn'"
    if entry.get("a") == []:
        return "no arm on offer"
    if entry.get("pdrop") == 1:
        return "its 'pdrop' is 1"
    return None if "_label_cost" in entry or entry.get("_outcomes") else "no '_label_cost'"


def _event(line: int, entry: Entry) -> Event:
    described = entry["c"]["_multi"]
    offered = list(range(len(described)))
    if "_label_cost" in entry:
        offered, choices = _one_choice(entry, len(described))
    else:
        slots: Iterator[Entry] = chain(entry["c"].get("_slots", ()), repeat({}))
        choices = list(map(_slot, map(_lowered, entry["_outcomes"]), slots))
    if not 0 <= (dropped := entry.get("pdrop", 0)) < 1:
        raise ValueError(f"'pdrop' is {dropped}, and must lie between 0 and 1")
    arms = [
        Arm(_features(arm), str(arm.get("_tag", "")), place in offered)
        for place, arm in enumerate(described)
    ]
    event = Event(line, _features(entry["c"]), arms, choices, 1 / (1 - dropped))
    return event._replace(time=_seconds(entry.get("timestamp")), id=entry.get("eventid") or None)


def _one_choice(entry: Entry, count: int) -> tuple[list[int], list[Choice]]:
    """The places on offer, and the choice. As a rule 'a' counts from 1, with the chosen first."""
    listed, index = entry.get("a", range(1, count + 1)), entry.get("_labelindex")
    is_from_0 = 0 in listed or (listed[0] == index and max(listed) < count)
    offered = [number - (not is_from_0) for number in listed]
    if not all(0 <= place < count for place in offered):
        raise ValueError(f"'a' must number the {count} arms of '_multi', from 1 or from 0")
    chosen = entry["_label_action"] - (not is_from_0) if index is None else index
    if chosen not in offered:
        raise ValueError("the chosen action is not on offer")
    if (probability := entry.get("_label_probability")) is None:
        probability = entry["p"][offered.index(chosen)]
    return offered, [Choice(int(chosen), float(entry["_label_cost"]), float(probability))]


def _slot(outcome: Entry, slot: Entry) -> Choice:
    """'_a' and '_p' are aligned, with the chosen first. They count from 0, and may be scalars."""
    place, chance = (v[0] if isinstance(v, list) else v for v in (outcome["_a"], outcome["_p"]))
    cost = outcome.get("_label_cost")
    return Choice(
        int(place), float("nan" if cost is None else cost), float(chance), slot.get("_inc")
    )


def _seconds(text: object) -> float:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return float("nan")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _features(value: Any) -> Features:
    """A feature that is repeated is summed, as Vowpal Wabbit does."""
    features: dict[Key, float] = defaultdict(float)
    for key, amount in _flattened(value, ""):
        features[key] += amount
    return features


def _flattened(value: Any, name: str) -> Iterator[tuple[Key, float]]:
    """A nested object is a namespace, and a string is an indicator."""
    prefix = f"{name}." if name else ""
    if isinstance(value, dict):
        for key, inner in value.items():
            if key == "_text":
                yield from ((Key(prefix + word, prefix + key), 1.0) for word in inner.split())
            elif key == _REPEATS:
                yield from _flattened(inner, name)
            elif not key.startswith("_"):
                yield from _flattened(inner, prefix + key)
    elif isinstance(value, list):
        for place, inner in enumerate(value):
            is_number = isinstance(inner, int | float)
            yield from _flattened(inner, f"{prefix}{place}" if is_number else name)
    elif isinstance(value, str):
        yield Key(f"{name}={value}", name), 1.0
    elif value is not None:
        yield Key(name), float(value)
