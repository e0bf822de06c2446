"""Vowpal Wabbit's logs: its text formats, and the DSJSON of its decision service."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, count, groupby, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.data.columns import counted
from mithridate.data.logs.log import Log
from mithridate.data.logs.sparse import (
    Arm,
    Event,
    Features,
    Key,
    LoggedChoice,
    log_from_events,
    numbered_lines,
)

_OTHER_PROBLEMS = {"slates": "a page layout with one reward", "ca": "a continuous action"}
_KEYWORDS = ("shared", "action", "slot")


class _Label(NamedTuple):
    action: str
    cost: float
    probability: float = 0.0  # above 0 only for the action that was taken


class _TextLine(NamedTuple):
    number: int
    words: list[str]  # before the first bar, less the labels and the tag
    labels: list[_Label]
    tag: str | None
    features: Features
    starts_with_word: bool


class _OneLine(NamedTuple):
    """What a whole file of one line a round shows."""

    actions: int
    is_full: bool  # whether every action that is listed has its cost
    is_evaluation: bool  # whether each line starts with the action of a policy, as for --eval


def looks_like_vowpal_wabbit(path: Path) -> bool:
    """Tell whether the first line starts as a round of several lines does, or with a label."""
    with path.open("rb") as file:
        return bool(re.match(rb"\s*((ccb )?shared|\d+:-?[\d.]+:[01]\.?\d*) +\|", file.read(200)))


def read_vowpal_wabbit(path: Path, encoding: str) -> Log:
    """Read a log in any of Vowpal Wabbit's text formats."""
    form = _one_line_form(path, encoding)
    notes = ["The labelled arm is the action, with minus its cost as the reward."]
    if form and form.is_evaluation:
        notes.append("Each line starts with an action for --eval, which is no part of the log.")
    skipped: Counter[str] = Counter()
    events = _text_events(path, encoding, form, skipped)
    return log_from_events(
        path.name, events, skipped, notes, is_full=form is not None and form.is_full
    )


def _groups(path: Path, encoding: str) -> Iterator[Iterator[_TextLine]]:
    """The lines between blank ones."""
    for filled, lines in groupby(numbered_lines(path, encoding), lambda line: bool(line[1])):
        if filled:
            yield (_parse(path.name, *line) for line in lines)


def _one_line_form(path: Path, encoding: str) -> _OneLine | None:
    """None if rounds have several lines."""
    most, is_one_line, is_full, is_evaluation = 0, False, True, True
    for lines in _groups(path, encoding):
        labelled = length = 0
        for line in lines:
            if {"shared", "ccb"} & set(line.words):
                return None
            labelled, length = labelled + bool(line.labels), length + 1
            for action in (*line.words, *(label.action for label in line.labels)):
                most = max(most, int(action) if action.isdecimal() else 0)
            if line.labels:
                is_full &= len(line.labels) > 1 and not line.words
                is_evaluation &= line.starts_with_word and len(line.words) == len(line.labels) == 1
        if not is_one_line and labelled == 1 < length:
            return None
        is_one_line |= labelled > 1
    if most > MAX_ARMS:
        raise InputError(f"{path.name} has the action {most:,}; the limit is {MAX_ARMS} arms.")
    return _OneLine(most, is_full, is_evaluation) if most else None


def _text_events(
    path: Path, encoding: str, form: _OneLine | None, skipped: Counter[str]
) -> Iterator[Event]:
    for group in _groups(path, encoding):
        for lines in ([line] for line in group) if form else [list(group)]:
            if not any(line.labels for line in lines):
                skipped["a round without a label"] += 1
            else:
                yield _one_line(lines[0], form) if form else _several(path.name, lines)


def _place(label: _Label, first: int) -> int:
    return int(label.action) - first if label.action.isdecimal() else -1


def _one_line(line: _TextLine, form: _OneLine) -> Event:
    """Actions count from 1. If the line lists several, only those were on offer."""
    listed = {label.action for label in line.labels} | set(() if form.is_evaluation else line.words)
    names = map(str, range(1, form.actions + 1))
    arms = [Arm({}, name, len(listed) == 1 or name in listed) for name in names]
    taken = [max(line.labels, key=lambda label: label.probability > 0)]
    labels = line.labels if form.is_full else taken
    return Event(
        line.number, line.features, arms, [LoggedChoice(_place(k, 1), *k[1:]) for k in labels]
    )


def _several(file: str, lines: Sequence[_TextLine]) -> Event:
    shared = {k: v for line in lines if "shared" in line.words for k, v in line.features.items()}
    rows = [line for line in lines if not {"shared", "slot"} & set(line.words)]
    arms = [Arm(line.features, line.tag) for line in rows]
    labelled = [line for line in lines if line.labels]
    if slots := [line for line in lines if "slot" in line.words]:
        if unlabelled := [slot for slot in slots[: len(labelled)] if not slot.labels]:
            raise InputError(f"{file}, line {unlabelled[0].number:,}: the slot has no label.")
        choices = list(map(_text_slot, labelled))
    elif len(labelled) > 1:
        raise InputError(
            f"{file}, line {labelled[1].number:,}: a round has one chosen arm, and this is its "
            "second label. A blank line ends a round."
        )
    else:
        place = rows.index(labelled[0]) if labelled[0] in rows else -1
        choices = [LoggedChoice(place, *labelled[0].labels[0][1:])]
    return Event(labelled[0].number, shared, arms, choices)


def _text_slot(line: _TextLine) -> LoggedChoice:
    """After its label, a slot may list the arms that it could take."""
    lists = [word for word in line.words if re.fullmatch(r"\d+(,\d+)*", word)]
    included = list(map(int, lists[0].split(","))) if lists else None
    return LoggedChoice(_place(line.labels[0], 0), *line.labels[0][1:], included)


def _parse(file: str, number: int, text: str) -> _TextLine:
    head, *namespaces = text.split("|")
    words = head.split()
    if words and words[0] in _OTHER_PROBLEMS:
        raise InputError(
            f"{file}, line {number:,}: {words[0]!r} marks {_OTHER_PROBLEMS[words[0]]}, and only "
            "choices and ranked lists are audited."
        )
    last = words[-1] if words else ":"
    touches_bar = head[-1:].strip() and ":" not in last and last not in _KEYWORDS
    tag = words.pop().lstrip("'") if touches_bar or last[0] == "'" else None
    try:
        if not namespaces:
            raise ValueError
        # In a slot, the chances of the other actions follow the label, after commas.
        labels = [_label(*word.split(",")[0].split(":")) for word in words if ":" in word]
        features: dict[Key, float] = defaultdict(float)
        for namespace in namespaces:
            for key, value in _namespace_features(namespace):
                features[key] += value
    except (ValueError, TypeError):
        raise InputError(
            f"{file}, line {number:,} is not 'ACTION:COST:PROBABILITY |NAMESPACE NAME:NUMBER ...': "
            f"{text[:60]!r}"
        ) from None
    bare = [word for word in words if ":" not in word]
    return _TextLine(number, bare, labels, tag, features, bool(bare) and bare[0] == words[0])


def _label(action: str, cost: str, probability: str = "0") -> _Label:
    return _Label(action, float(cost), float(probability))


def _namespace_features(namespace: str) -> Iterator[tuple[Key, float]]:
    """One without a name is numbered by its place, and one whose value is text is an indicator."""
    words, unnamed = namespace.split(), count()
    space, _, scale = (words.pop(0) if namespace[:1].strip() else "").partition(":")
    prefix, weight = f"{space}." if space else "", float(scale or 1)
    for word in words:
        feature, _, value = word.partition(":")
        name = prefix + (feature or f"#{next(unnamed)}")
        try:
            yield Key(name, None if value else _field(prefix, feature)), float(value or 1) * weight
        except ValueError:
            yield Key(f"{name}={value}", name), weight


def _field(prefix: str, word: str) -> str:
    """What a word without a value is a value of."""
    return prefix + (word.partition("=")[0] if "=" in word else "_text")


Entry = dict[str, Any]  # with its keys in lower case, since writers differ

_REPEATS = "_repeats"  # holds the earlier values of a key that an object has twice
_MARKS = ('"_label_cost"', '"_multi"', '"_label_ca"')


def looks_like_dsjson(path: Path, encoding: str) -> bool:
    """Tell whether the first lines of a JSON file hold the keys of DSJSON."""
    first = islice(numbered_lines(path, encoding), 20)
    return any(mark in line.lower() for _, line in first for mark in _MARKS)


def read_dsjson(path: Path, encoding: str) -> Log:
    """Read a log in DSJSON, which has one event on each line."""
    notes = [
        "The action is '_labelIndex', or in a list each outcome's first '_a'. The reward is minus "
        "'_label_cost'."
    ]
    skipped: Counter[str] = Counter()
    return log_from_events(path.name, _json_events(path, encoding, skipped, notes), skipped, notes)


def _json_events(
    path: Path, encoding: str, skipped: Counter[str], notes: list[str]
) -> Iterator[Event]:
    weighted = 0
    for number, line in numbered_lines(path, encoding):
        try:
            entry = _entry(line) if line.startswith("{") else None
            if reason := _reason_to_skip(entry):
                skipped.update([reason] if line else [])
                continue
            assert entry is not None
            event = _json_event(number, entry)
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


def _json_event(line: int, entry: Entry) -> Event:
    described = entry["c"]["_multi"]
    offered = list(range(len(described)))
    if "_label_cost" in entry:
        offered, choices = _one_choice(entry, len(described))
    else:
        slots: Iterator[Entry] = chain(entry["c"].get("_slots", ()), repeat({}))
        choices = list(map(_json_slot, map(_lowered, entry["_outcomes"]), slots))
    if not 0 <= (dropped := entry.get("pdrop", 0)) < 1:
        raise ValueError(f"'pdrop' is {dropped}, and must lie between 0 and 1")
    arms = [
        Arm(_json_features(arm), str(arm.get("_tag", "")), place in offered)
        for place, arm in enumerate(described)
    ]
    event = Event(line, _json_features(entry["c"]), arms, choices, 1 / (1 - dropped))
    return event._replace(time=_seconds(entry.get("timestamp")), id=entry.get("eventid") or None)


def _one_choice(entry: Entry, count: int) -> tuple[list[int], list[LoggedChoice]]:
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
    return offered, [LoggedChoice(int(chosen), float(entry["_label_cost"]), float(probability))]


def _json_slot(outcome: Entry, slot: Entry) -> LoggedChoice:
    """'_a' and '_p' are aligned, with the chosen first. They count from 0, and may be scalars."""
    place, chance = (v[0] if isinstance(v, list) else v for v in (outcome["_a"], outcome["_p"]))
    cost = outcome.get("_label_cost")
    return LoggedChoice(
        int(place), float("nan" if cost is None else cost), float(chance), slot.get("_inc")
    )


def _seconds(text: object) -> float:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return float("nan")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _json_features(value: Any) -> Features:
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
