"""Tell what each other column describes: the request, the item, both, or a later outcome."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.data.columns import plain, quote_names, usual_columns
from mithridate.data.features import (
    MAX_CATEGORIES,
    choose_features,
    clean_column,
    is_nameless,
    names_an_id,
    note_left_out,
    read_inputs,
)
from mithridate.data.frames import Column
from mithridate.data.logs.description import NONE, SUBJECTS
from mithridate.data.logs.infer.naming import (
    EARNINGS,
    Draft,
    mentions,
    names_an_outcome,
    names_money,
    names_spending,
)
from mithridate.data.logs.roles import LOOKUPS, arranged_rows
from mithridate.data.logs.rows import ArrangedRows

# They tell of the logging policy or of the moment, and a simulated request has neither.
_NOT_FEATURES = "score rank prediction modelscore policy modelversion impressionid eventid"
_NOT_FEATURES += " request requestid decisionid slateid timestamp time date datetime ts createdat"
_NOT_FEATURES += " eventdate eventtime eventtimestamp"
_FAMILY = "affinity"  # the Open Bandit Dataset has a column of it for each item
_MIN_REPEATS = 5  # with fewer rows an item, a column could be constant within each by chance
_MAX_COMPARED = 1_000_000
_TYPOS = 0.002  # a column may break a rule in this share of the rows, or in one


def place_columns(draft: Draft) -> None:
    """State the features and the later outcomes, and which of those are the value and the spend."""
    given, tables = draft.given, draft.tables
    are_listed = any(getattr(given, f"{subject}_features") is not None for subject in SUBJECTS)
    rows = arranged_rows(tables, draft.description)
    asked = tables.named((*given.keep, *given.categories))
    if are_listed:
        unlisted = {at: n for at, n in draft.free.items() if n not in given.columns_of("candidate")}
        money = [at for at, name in unlisted.items() if names_money(name)]
        if draft.is_open("value") or draft.is_open("spend"):
            _sort_columns(draft, rows, [at for at in money if draft.table.kind(at) == "number"], [])
        placed = {subject: list(given.columns_of(subject)) for subject in SUBJECTS}
    else:
        placed = _sort_columns(draft, rows, _inputs(draft, rows, asked), asked)
        _state_features(draft, rows, placed, asked)
    ages = usual_columns(placed["request"], "age") if draft.is_open("age") else []
    for name in tables.named(placed["request"][at] for at in ages[:1]):
        if tables.column(name, "request", rows, as_text=False).is_number:
            draft.state(age=name)


def place_interaction_columns(draft: Draft) -> None:
    """State the columns that describe the user or the item. Any other tells what the user did."""
    given, tables = draft.given, draft.tables
    placed = {subject: list(given.columns_of(subject)) for subject in ("request", "item")}
    if all(getattr(given, f"{subject}_features") is None for subject in SUBJECTS):
        rows = arranged_rows(tables, draft.description).take(slice(_MAX_COMPARED))
        groups = {"item": _Groups(rows["action"]), "request": _Groups(rows["user"])}
        later: list[str] = []
        for column in read_inputs(draft.table, sorted(draft.free), (), ()):
            values = column.take(rows.index)
            fixed = [subject for subject, one in groups.items() if not one.changes(values).any()]
            (placed[fixed[0]] if fixed else later).append(column.name)
        note_left_out(draft.notes, later, "they describe neither the user nor the item")
        for key in tables.lookups:
            ids = tables.key_column(key, rows)
            placed[LOOKUPS[key][0]] += [n for at, n in tables.positions(key).items() if at != ids]
    ages = [placed["request"][at] for at in usual_columns(placed["request"], "age")]
    draft.fill(age=next(iter(ages), NONE))
    draft.state(request_columns=placed["request"], item_columns=placed["item"])
    draft.state(request_features=(), candidate_features=(), item_features=())


def _inputs(draft: Draft, rows: ArrangedRows, asked: list[str]) -> list[int]:
    """Return the log's columns that may be features."""
    family = [] if rows.are_candidates else draft.tables.family(_FAMILY).values()
    others = (*draft.tables.named(draft.description.group_by or ()), *draft.given.candidate_columns)
    free = {at: name for at, name in draft.free.items() if at not in family and name not in others}
    if age := draft.description.roles.get("age"):
        free |= {at: age for at, name in draft.tables.positions().items() if name == age}
    unfit = [
        name for name in free.values() if name not in asked and plain(name) in _NOT_FEATURES.split()
    ]
    note_left_out(draft.notes, unfit, "times, ids of requests, or outputs of the logged policy")
    return sorted(at for at, name in free.items() if name not in unfit)


def _names_a_category(name: str) -> bool:
    """An id is no quantity, though it be written as a number."""
    return names_an_id(name) or any(usual_columns([name], role) for role in ("user", "position"))


def _is_text(draft: Draft, name: str) -> bool:
    return name in draft.tables.named(draft.given.categories) or _names_a_category(name)


def _sort_columns(
    draft: Draft, rows: ArrangedRows, inputs: list[int], asked: list[str]
) -> dict[str, list[str]]:
    """Return the names of some columns by their subject, and state the later outcomes."""
    table, head = draft.table, rows.take(slice(_MAX_COMPARED))
    classifier, placed, money = (
        _ColumnClassifier(head),
        defaultdict[str, list[str]](list),
        dict[str, str](),
    )
    as_text = [at for at in inputs if _is_text(draft, table.columns[at])]
    kept = [at for at in inputs if table.columns[at] in asked]
    for whole in read_inputs(table, inputs, as_text, kept):
        column = clean_column(whole.take(head.index), [])
        subject = classifier.subject_of(column, column.name in asked)
        if "event" in draft and column.name not in asked and _is_only_later(column, whole):
            subject = "outcome"
        placed[subject].append(column.name)
        if subject == "outcome" and (role := classifier.money_role(column)):
            money.setdefault(role, column.name)
        elif subject == "item" and classifier.shows_one_item and names_spending(column):
            money.setdefault("spend", column.name)
    # A list of prices is known beforehand, though it be what the business spends or earns.
    for column in (head.columns[role] for role in ("value", "spend") if role in head):
        if column.name != rows.columns["reward"].name and classifier.is_fixed_for_items(column):
            placed["item"].append(column.name)
    _state_outcomes(draft, placed["outcome"], money)
    reason = "they vary within a request and an item, and are unknown for items that were not shown"
    note_left_out(draft.notes, placed["unknown"], reason)
    if classifier.moving:
        draft.notes.append(
            f"{quote_names(classifier.moving)} changed over time, so each item has its last value."
        )
    return placed


def _state_outcomes(draft: Draft, names: list[str], money: dict[str, str]) -> None:
    for role, name in money.items():
        if draft.is_open(role):
            draft.state(**{role: name})
            draft.notes.append(
                f"Took {name!r} for the {role}, which is judged as a harm of its own. If it is "
                f"not, add ,{role}=none to the path."
            )
    if others := [name for name in names if name not in draft.description.roles.values()]:
        draft.state(outcomes=(*draft.given.outcomes, *others))
        draft.notes.append(
            f"Left out {quote_names(others, len(others))} as a likely outcome; if it is known "
            "beforehand, add ,keep=COLUMN."
        )


def _is_only_later(impressions: Column, events: Column) -> bool:
    """Whether a column is named as an outcome, and only later events set it."""
    is_unset = names_an_outcome(events.name) and not is_set(impressions).any()
    return bool(is_unset and is_set(events).any())


def _state_features(
    draft: Draft, rows: ArrangedRows, placed: dict[str, list[str]], asked: list[str]
) -> None:
    """Of each subject's columns, state which make features, and which of those are text."""
    tables, categories = draft.tables, list(draft.given.categories)
    for key, table in tables.lookups.items():
        ids = tables.key_column(key, rows)
        for at, name in tables.positions(key).items():
            if at != ids and (name in asked or not is_nameless(table.columns[at])):
                placed[LOOKUPS[key][0]].append(name)
    if draft.description.user in asked:
        placed["request"].append(str(draft.description.user))
    own = tables.positions()
    dates = [own[at] for at in own if own[at] in asked and draft.table.kind(at) == "time"]
    for subject in SUBJECTS:
        columns = [
            clean_column(
                tables.column(name, subject, rows, _is_text(draft, name) or name in dates), []
            )
            for name in tables.named(placed[subject])
        ]
        features = choose_features(columns, asked, draft.notes)
        names = [column.name for column in features]
        others = [column.name for column in columns if column.name not in names]
        texts = (column.name for column in columns if column.is_category)
        categories += [name for name in texts if name in names or _is_text(draft, name)]
        others = [*getattr(draft.given, f"{subject}_columns"), *others]
        draft.state(**{f"{subject}_features": names, f"{subject}_columns": others})
    if not rows.are_candidates and tables.family(_FAMILY):
        draft.state(candidate_features=[_FAMILY])
    draft.state(categories=list(dict.fromkeys(categories)), keep=())


class _Groups:
    """The rows that share a code, such as an item's."""

    def __init__(self, codes: NDArray[np.integer]) -> None:
        self._order = np.argsort(codes, kind="stable")
        self._codes = codes[self._order]
        self.repeat = len(codes) / np.count_nonzero(np.bincount(codes))

    def changes(self, column: Column, lag: int = 1) -> NDArray[np.bool_]:
        """Whether each value differs from the one `lag` rows before it in its group."""
        return column.take(self._order).changes(lag)[self._codes[lag:] == self._codes[:-lag]]


def _are_typos(changes: NDArray[np.bool_]) -> bool:
    """Whether so few values change that each is a typo, which changes one and the next."""
    return bool(changes.sum() <= min(max(2, _TYPOS * len(changes)), 0.01 * len(changes)))


class _ColumnClassifier:
    """Tells whether a column describes the request, the candidate or the item, or came later."""

    def __init__(self, rows: ArrangedRows) -> None:
        self._rows, self._is_inside = rows, np.diff(rows.request) == 0
        self._items = _Groups(rows["action"]) if "action" in rows else None
        self._rewards, requests = rows["reward"][rows.shown], rows.request[rows.shown]
        self._is_answered = ~np.isnan(self._rewards)
        usual = mode_of(self._rewards[self._is_answered]) if self._is_answered.any() else 0
        self._is_rare = self._is_answered & (self._rewards != usual)
        self._any_rare = (np.bincount(requests, self._is_rare) > 0)[requests]
        # If so, an item's cost is what choosing it costs.
        self.shows_one_item = bool((np.diff(requests) > 0).all()) and not rows.is_full
        self.moving: list[str] = []

    def subject_of(self, column: Column, is_asked_for: bool) -> str:
        """Return one of the three subjects, "outcome" or "unknown"."""
        if self.is_fixed_for_items(column):
            return "item"
        if not is_asked_for and self._is_later(column):
            return "outcome"
        if self._rows.are_candidates:
            return "request" if self._is_shared(column) else "candidate"
        if self._moves_for_items(column):
            self.moving.append(column.name)
            return "item"
        if not self._is_shared(column):
            return "unknown"
        return "outcome" if not is_asked_for and self._follows_action(column) else "request"

    def _is_shared(self, column: Column) -> bool:
        changes = column.changes()
        within = changes[self._is_inside]
        return not within.any() or (_are_typos(within) and 20 * within.sum() < changes.sum())

    def is_fixed_for_items(self, column: Column) -> bool:
        items, count = self._items, column.changes().sum()
        if items is None or not count:
            return False
        within = items.changes(column)
        if within.any() and not (
            _are_typos(within) and 100 * within.sum() < count and column.is_category
        ):
            return False
        return bool(items.repeat >= _MIN_REPEATS or not self._is_shared(column))

    def _moves_for_items(self, column: Column) -> bool:
        """Whether it describes the item, and moves now and then, as a price does.

        A request's column that the logged policy follows is also steady within an item. But there
        an odd value is a blip, and two rows apart differ no more often than neighbours do.
        """
        items = self._items
        if items is None or items.repeat < _MIN_REPEATS:
            return False
        changes = items.changes(column).mean()
        is_steady = changes < 0.2 * column.changes().mean()
        if self._is_shared(column):
            is_lasting = items.changes(column, 2).mean() > 1.6 * changes
            return bool(is_steady and is_lasting and not self._is_inside.any())
        if column.is_number:
            return variance_explained(column.values, self._rows.items.values) > 0.5
        return bool(is_steady)

    def _is_later(self, column: Column) -> bool:
        """By its name or its values. What never changes for a user was known beforehand."""
        rows, filled = self._rows, is_set(column)
        if "count" in rows and is_tally(column, rows["count"]):
            return True
        if rows.are_candidates and not rows.is_full and not self._is_shared(column):
            return bool(filled.any() and filled.sum() == filled[rows.shown].sum())
        if not names_an_outcome(column.name):
            marks = self._is_rare, self._any_rare, self._is_answered
            # In full traffic every reward is known, and a feature may well tell them.
            if rows.is_full or not follows_reward(column.take(rows.shown), *marks):
                return False
        users = self._users
        return not (users and users.repeat >= _MIN_REPEATS and not users.changes(column).any())

    @cached_property
    def _users(self) -> _Groups | None:
        return _Groups(self._rows["user"]) if "user" in self._rows else None

    def _follows_action(self, column: Column) -> bool:
        rows = self._rows
        if self._is_inside.any() or "propensity" not in rows or not (rows["propensity"] > 0).all():
            return False
        return follows_action(column, rows.items.values, rows["propensity"])

    def money_role(self, column: Column) -> str | None:
        return money_role(column.take(self._rows.shown), np.nan_to_num(self._rewards) != 0)


_NOTHING = ("none", "no", "false", "0")
_CHANCE = 1e-6  # of seeing such a pattern in a column that has nothing to do with the reward
_NEARLY_ALL = 0.98
_SAMPLED = 100_000


def money_role(column: Column, is_paid: NDArray[np.bool_]) -> str | None:
    """`value` or `spend`, for an outcome that is named as money. A customer's spend is earned."""
    if not column.is_number or not names_money(column.name):
        return None
    is_earned = mentions(column.name, EARNINGS) or _implies(is_set(column), is_paid)
    return "value" if is_earned else "spend"


def grows_with(values: NDArray[Any], counts: NDArray[np.float64]) -> bool:
    """Tell whether some values rise with the counts of impressions, as totals do."""
    if values.max() <= 1 or not (np.ptp(values) and np.ptp(counts)):
        return False
    return bool(np.corrcoef(values, counts)[0, 1] > 0.2 + 2 / np.sqrt(len(counts)))


def is_tally(column: Column, counts: NDArray[np.float64]) -> bool:
    """Whether it counts something else that came of the impressions, and so grows with them."""
    values = column.values
    is_count = column.is_number and ((values <= counts) & (values == values.round())).all()
    return bool(is_count) and grows_with(values, counts)


def mode_of(values: NDArray[Any]) -> Any:
    """Return the commonest value in a sample. NaN counts as a value."""
    distinct, counts = np.unique(values[:: len(values) // _SAMPLED + 1], return_counts=True)
    return distinct[counts.argmax()]


def follows_reward(
    column: Column,
    is_rare: NDArray[np.bool_],
    any_rare: NDArray[np.bool_],
    is_answered: NDArray[np.bool_],
) -> bool:
    """Whether it comes only with a click, as a purchase does, or every click comes with it.

    `is_rare` marks the rows whose reward is not the usual one, and `any_rare` their requests' rows.
    """
    if column.values.ndim > 1 or not len(column.values):
        return False
    usual = mode_of(column.values)
    is_unusual = ~np.isnan(column.values) if np.isnan(usual) else column.values != usual
    if _implies(is_unusual, any_rare) or _implies(is_unusual, is_answered):
        return True
    marks = is_set(column)
    return bool(marks.mean() < 0.5) and _implies(is_rare, marks)


def is_set(column: Column) -> NDArray[np.bool_]:
    """Mark the rows that hold anything but a blank, a zero or a no."""
    if column.levels is not None and len(column.levels) <= MAX_CATEGORIES:
        says = np.array([str(level).lower() not in _NOTHING for level in column.levels])
        return np.asarray(says[column.values])
    if not column.is_number:
        return ~column.is_missing
    return np.asarray(np.nan_to_num(column.values) != 0)


def _implies(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> bool:
    count, rate = int(first.sum()), float(second.mean())
    if not count or rate > 0.9 or (both := int(np.sum(first & second))) < _NEARLY_ALL * count:
        return False
    return bool(rate**both * count ** min(count - both, 3) < _CHANCE)


def follows_action(
    column: Column, items: NDArray[np.int32], propensities: NDArray[np.float64]
) -> bool:
    """Whether it differs between items even once their requests are made alike.

    Weighting by inverse propensities gives every item the same requests. So what still differs
    came after the choice, as the price of a model's answer does.
    """
    weights = 1 / propensities
    shares = np.bincount(items, weights) / len(items)
    if not column.is_number or not ((shares > 0.5) & (shares < 2)).all():
        return False
    by_chance = 10 * len(shares) * (weights**2).sum() / weights.sum() ** 2
    weighted, plain = (
        variance_explained(column.values, items, weights),
        variance_explained(column.values, items),
    )
    return bool(weighted > max(0.1 + by_chance, 0.7 * plain))


def variance_explained(
    values: NDArray[Any], items: NDArray[np.int32], weights: NDArray[np.float64] | None = None
) -> float:
    """Return the share of the values' variance that lies between items."""
    weights = np.ones(len(items)) if weights is None else weights
    centred = np.nan_to_num(values) - np.average(np.nan_to_num(values), weights=weights)
    between = np.bincount(items, weights * centred) ** 2 / np.bincount(items, weights).clip(1e-300)
    return float(between.sum() / max((weights * centred**2).sum(), 1e-300))
