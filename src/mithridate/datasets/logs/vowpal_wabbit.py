"""Vowpal Wabbit's text format: several lines a round, or one line with numbered actions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.datasets.columns import counted
from mithridate.datasets.logs.decisions import DecisionLog
from mithridate.datasets.logs.events import Arm, Event, Features, gather, numbered_lines


class _Label(NamedTuple):
    action: str
    cost: float
    probability: float


class _Line(NamedTuple):
    number: int
    words: list[str]  # before the first bar, less the labels and the tag
    labels: list[_Label]
    tag: str | None
    features: Features


def read_vowpal_wabbit(path: Path, encoding: str) -> DecisionLog:
    notes = ["The labelled arm is the action, with minus its cost as the reward."]
    actions = _numbered_actions(path, encoding)
    return gather(path.name, _events(path, encoding, actions, notes), notes)


def _groups(path: Path, encoding: str) -> Iterator[Iterator[_Line]]:
    """The lines between blank ones."""
    for filled, lines in groupby(numbered_lines(path, encoding), lambda line: bool(line[1])):
        if filled:
            yield (_parse(path.name, *line) for line in lines)


def _numbered_actions(path: Path, encoding: str) -> int:
    """How many actions the one-line form has, or 0 if rounds have several lines."""
    most, is_one_line = 0, False
    for lines in _groups(path, encoding):
        labelled = count = 0
        for line in lines:
            if "shared" in line.words:
                return 0
            labelled, count = labelled + bool(line.labels), count + 1
            for action in (*line.words, *(label.action for label in line.labels)):
                most = max(most, int(action) if action.isdecimal() else 0)
        if not is_one_line and labelled == 1 < count:
            return 0
        is_one_line |= labelled > 1
    if most > MAX_ARMS:
        raise InputError(f"{path.name} has the action {most:,}; the limit is {MAX_ARMS} arms.")
    return most


def _events(path: Path, encoding: str, actions: int, notes: list[str]) -> Iterator[Event]:
    unlabelled = 0
    for group in _groups(path, encoding):
        for lines in ([line] for line in group) if actions else [list(group)]:
            labelled = [line for line in lines for _ in line.labels]
            if len(labelled) > 1:
                raise InputError(
                    f"{path.name}, line {labelled[1].number:,}: a round has one chosen arm, and "
                    "this is its second label. A blank line ends a round."
                )
            if labelled:
                yield _one_line(lines[0], actions) if actions else _several(lines, labelled[0])
            unlabelled += not labelled
    if unlabelled:
        notes.append(f"Skipped {counted(unlabelled, 'round')} without a label.")


def _one_line(line: _Line, actions: int) -> Event:
    """Actions count from 1. If the line lists others, only those were on offer."""
    action, cost, probability = line.labels[0]
    names = map(str, range(1, actions + 1))
    arms = [Arm({}, name, not line.words or name in (action, *line.words)) for name in names]
    chosen = int(action) - 1 if action.isdecimal() else -1
    return Event(line.number, line.features, arms, chosen, cost, probability)


def _several(lines: Sequence[_Line], labelled: _Line) -> Event:
    shared = {k: v for line in lines if "shared" in line.words for k, v in line.features.items()}
    rows = [line for line in lines if "shared" not in line.words]
    arms = [Arm(line.features, line.tag) for line in rows]
    chosen = rows.index(labelled) if labelled in rows else -1
    return Event(labelled.number, shared, arms, chosen, *labelled.labels[0][1:])


def _parse(file: str, number: int, text: str) -> _Line:
    head, *namespaces = text.split("|")
    words = head.split()
    touches_bar = (
        words and not head[-1].isspace() and ":" not in words[-1] and words[-1] != "shared"
    )
    tag = words.pop().lstrip("'") if touches_bar or (words and words[-1][0] == "'") else None
    try:
        if not namespaces:
            raise ValueError
        labels = [_label(*word.split(":")) for word in words if ":" in word]
        features: dict[str, float] = defaultdict(float)
        for namespace in namespaces:
            for name, value in _features(namespace):
                features[name] += value
    except (ValueError, TypeError):
        raise InputError(
            f"{file}, line {number:,} is not 'ACTION:COST:PROBABILITY |NAMESPACE NAME:NUMBER ...': "
            f"{text[:60]!r}"
        ) from None
    return _Line(number, [word for word in words if ":" not in word], labels, tag, features)


def _label(action: str, cost: str, probability: str) -> _Label:
    return _Label(action, float(cost), float(probability))


def _features(namespace: str) -> Iterator[tuple[str, float]]:
    words = namespace.split()
    name, _, scale = (words.pop(0) if namespace[:1].strip() else "").partition(":")
    for word in words:
        feature, _, value = word.partition(":")
        yield f"{name}.{feature}" if name else feature, float(value or 1) * float(scale or 1)
