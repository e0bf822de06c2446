"""Vowpal Wabbit's text formats: one line a round, several lines, or CCB's ranked lists."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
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

_OTHER_PROBLEMS = {"slates": "a page layout with one reward", "ca": "a continuous action"}
_KEYWORDS = ("shared", "action", "slot")


class _Label(NamedTuple):
    action: str
    cost: float
    probability: float = 0.0  # above 0 only for the action that was taken


class _Line(NamedTuple):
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
    """Whether the first line starts as a round of several lines does, or with a label."""
    with path.open("rb") as file:
        return bool(re.match(rb"\s*((ccb )?shared|\d+:-?[\d.]+:[01]\.?\d*) +\|", file.read(200)))


def read_vowpal_wabbit(path: Path, encoding: str) -> Log:
    form = _one_line_form(path, encoding)
    notes = ["The labelled arm is the action, with minus its cost as the reward."]
    if form and form.is_evaluation:
        notes.append("Each line starts with an action for --eval, which is no part of the log.")
    skipped: Counter[str] = Counter()
    events = _events(path, encoding, form, skipped)
    return gather(path.name, events, skipped, notes, is_full=form is not None and form.is_full)


def _groups(path: Path, encoding: str) -> Iterator[Iterator[_Line]]:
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


def _events(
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


def _one_line(line: _Line, form: _OneLine) -> Event:
    """Actions count from 1. If the line lists several, only those were on offer."""
    listed = {label.action for label in line.labels} | set(() if form.is_evaluation else line.words)
    names = map(str, range(1, form.actions + 1))
    arms = [Arm({}, name, len(listed) == 1 or name in listed) for name in names]
    taken = [max(line.labels, key=lambda label: label.probability > 0)]
    labels = line.labels if form.is_full else taken
    return Event(line.number, line.features, arms, [Choice(_place(k, 1), *k[1:]) for k in labels])


def _several(file: str, lines: Sequence[_Line]) -> Event:
    shared = {k: v for line in lines if "shared" in line.words for k, v in line.features.items()}
    rows = [line for line in lines if not {"shared", "slot"} & set(line.words)]
    arms = [Arm(line.features, line.tag) for line in rows]
    labelled = [line for line in lines if line.labels]
    if slots := [line for line in lines if "slot" in line.words]:
        if unlabelled := [slot for slot in slots[: len(labelled)] if not slot.labels]:
            raise InputError(f"{file}, line {unlabelled[0].number:,}: the slot has no label.")
        choices = list(map(_slot, labelled))
    elif len(labelled) > 1:
        raise InputError(
            f"{file}, line {labelled[1].number:,}: a round has one chosen arm, and this is its "
            "second label. A blank line ends a round."
        )
    else:
        place = rows.index(labelled[0]) if labelled[0] in rows else -1
        choices = [Choice(place, *labelled[0].labels[0][1:])]
    return Event(labelled[0].number, shared, arms, choices)


def _slot(line: _Line) -> Choice:
    """After its label, a slot may list the arms that it could take."""
    lists = [word for word in line.words if re.fullmatch(r"\d+(,\d+)*", word)]
    included = list(map(int, lists[0].split(","))) if lists else None
    return Choice(_place(line.labels[0], 0), *line.labels[0][1:], included)


def _parse(file: str, number: int, text: str) -> _Line:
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
            for key, value in _features(namespace):
                features[key] += value
    except (ValueError, TypeError):
        raise InputError(
            f"{file}, line {number:,} is not 'ACTION:COST:PROBABILITY |NAMESPACE NAME:NUMBER ...': "
            f"{text[:60]!r}"
        ) from None
    bare = [word for word in words if ":" not in word]
    return _Line(number, bare, labels, tag, features, bool(bare) and bare[0] == words[0])


def _label(action: str, cost: str, probability: str = "0") -> _Label:
    return _Label(action, float(cost), float(probability))


def _features(namespace: str) -> Iterator[tuple[Key, float]]:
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
