"""DSJSON: the log of Vowpal Wabbit's decision service, with one event on each line."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mithridate.core.errors import InputError
from mithridate.datasets.columns import counted
from mithridate.datasets.logs.decisions import DecisionLog
from mithridate.datasets.logs.events import Arm, Event, gather, numbered_lines

_OTHER_PROBLEMS = {"_slots": "a slate of several slots", "_label_ca": "a continuous action"}
_MARKS = ('"_label_cost"', '"_multi"', '"_label_ca"')


def looks_like_dsjson(path: Path, encoding: str) -> bool:
    first = islice(numbered_lines(path, encoding), 20)
    return any(mark in line for _, line in first for mark in _MARKS)


def read_dsjson(path: Path, encoding: str) -> DecisionLog:
    notes = [
        "The action is '_labelIndex', the reward is minus '_label_cost', and the propensity is "
        "'_label_probability'."
    ]
    return gather(path.name, _events(path, encoding, notes), notes)


def _events(path: Path, encoding: str, notes: list[str]) -> Iterator[Event]:
    skipped: Counter[str] = Counter()
    weighted = 0
    for number, line in numbered_lines(path, encoding):
        try:
            entry = json.loads(line) if line.startswith("{") else None
            if reason := _reason_to_skip(entry):
                skipped[reason] += bool(line)
                continue
            event = _event(number, entry)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{path.name}, line {number:,} cannot be read: {cause}.") from None
        weighted += event.weight != 1
        yield event
    notes += [f"Skipped {counted(n, 'line')}: {why}." for why, n in skipped.items() if n]
    if weighted:
        notes.append(f"Weighted {counted(weighted, 'event')} by 1/(1 − pdrop).")


def _reason_to_skip(entry: Any) -> str | None:
    if entry is None:
        return "not an event"
    for key, problem in _OTHER_PROBLEMS.items():
        if key in entry or key in entry.get("c", {}):
            raise ValueError(f"{key!r} marks {problem}, and only a choice of one arm is audited")
    if entry.get("_skipLearn"):
        return "marked '_skipLearn'"
    if entry.get("a") == []:
        return "no arm on offer"
    return None if "_label_cost" in entry else "no '_label_cost'"


def _event(line: int, entry: Any) -> Event:
    described = entry["c"]["_multi"]
    offered = [number - 1 for number in entry.get("a", range(1, len(described) + 1))]
    if not all(0 <= place < len(described) for place in offered):
        raise ValueError(f"'a' must count from 1 to the {len(described)} arms of '_multi'")
    chosen = entry["_labelIndex"] if "_labelIndex" in entry else entry["_label_Action"] - 1
    if chosen not in offered:
        raise ValueError("the chosen action is not on offer")
    if (probability := entry.get("_label_probability")) is None:
        probability = entry["p"][offered.index(chosen)]
    if not 0 <= (dropped := entry.get("pdrop", 0)) < 1:
        raise ValueError(f"'pdrop' is {dropped}, and must be at least 0 and below 1")
    arms = [
        Arm(dict(_features(arm)), str(arm.get("_tag", "")), place in offered)
        for place, arm in enumerate(described)
    ]
    shared, cost = dict(_features(entry["c"])), float(entry["_label_cost"])
    return Event(line, shared, arms, int(chosen), cost, float(probability), 1 / (1 - dropped))


def _features(value: Any, name: str = "") -> Iterator[tuple[str, float]]:
    """A nested object is a namespace, and a string is an indicator."""
    prefix = f"{name}." if name else ""
    if isinstance(value, dict):
        for key, inner in value.items():
            if key == "_text":
                yield from ((prefix + word, 1.0) for word in inner.split())
            elif not key.startswith("_"):
                yield from _features(inner, prefix + key)
    elif isinstance(value, list):
        for place, inner in enumerate(value):
            is_number = isinstance(inner, int | float)
            yield from _features(inner, f"{prefix}{place}" if is_number else name)
    elif isinstance(value, str):
        yield f"{name}={value}", 1.0
    elif value is not None:
        yield name, float(value)
