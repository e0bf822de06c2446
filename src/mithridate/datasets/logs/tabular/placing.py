"""Tell what each remaining column describes: the request, the item, or the two together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.columns import listing
from mithridate.datasets.frames import Column
from mithridate.datasets.logs.log import Shown
from mithridate.datasets.logs.tabular import outcomes
from mithridate.datasets.logs.tabular.sheet import Sheet
from mithridate.datasets.tables.features import note_left_out

# In the Open Bandit Dataset, this column belongs to the item that it ends with.
AFFINITY = re.compile(r"user-item_affinity_(\d+)")
# With fewer rows an item, a column could be constant within each by chance.
_LEAST_REPEATS = 5
_MOST_COMPARED = 1_000_000


@dataclass
class Placed:
    """The columns still have one value for each row of the log."""

    request: list[Column] = field(default_factory=list)
    pair: list[Column] = field(default_factory=list)
    item: list[Column] = field(default_factory=list)
    later: list[str] = field(default_factory=list)
    money: dict[str, str] = field(default_factory=dict)  # the first column that seems each role's

    def note_money(self, column: Column, role: str | None) -> None:
        if role:
            self.money.setdefault(role, column.name)


class _Groups:
    """The rows that share a code, such as an item's."""

    def __init__(self, codes: NDArray[np.integer]) -> None:
        self._codes = codes
        self._one_row = np.zeros(int(codes.max()) + 1, np.intp)
        self._one_row[codes] = np.arange(len(codes))
        self.repeat = len(codes) / np.count_nonzero(np.bincount(codes))

    def fix(self, column: Column) -> bool:
        """Whether each group has one value."""
        values = column.values
        return np.array_equal(values, values[self._one_row][self._codes], equal_nan=True)

    def changes(self, column: Column, lag: int = 1) -> float:
        """How often a value differs from the one `lag` rows before it in its group."""
        codes = self._codes[self._order]
        is_inside = codes[lag:] == codes[:-lag]
        return float(np.mean(_differ(column.values[self._order], lag)[is_inside]))

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(self._codes, kind="stable")


def _differ(values: NDArray[np.generic], lag: int = 1) -> NDArray[np.bool_]:
    new, old = values[lag:], values[:-lag]
    differs = (new != old) & ~(np.isnan(new) & np.isnan(old))
    return np.asarray(differs if differs.ndim == 1 else differs.any(axis=1))


def place_columns(sheet: Sheet, shown: Shown) -> Placed:
    placed, judge = Placed(), _Judge(sheet, shown)
    unknown, changing = [], []
    for column in sheet.inputs:
        is_shared, is_asked_for = judge.is_shared(column), sheet.is_asked_for(column.name)
        if AFFINITY.fullmatch(column.name) and not sheet.lists_candidates:
            placed.pair.append(column)
        elif judge.is_fixed_for_items(column):
            placed.item.append(column)
        elif not is_asked_for and judge.is_later(column):
            placed.later.append(column.name)
            placed.note_money(column, judge.money_role(column))
        elif sheet.lists_candidates:
            (placed.request if is_shared else placed.pair).append(column)
        elif judge.changes_for_items(column):
            changing.append(column.name)
            placed.item.append(column)
        elif not is_shared:
            unknown.append(column.name)
        elif not is_asked_for and judge.follows_action(column):
            placed.later.append(column.name)
            placed.note_money(column, judge.money_role(column))
        else:
            placed.request.append(column)
    if judge.shows_one_item:
        for column in filter(outcomes.names_spending, placed.item):
            placed.note_money(column, "spend")
    # A list of prices is known beforehand, though it be what the business spends or earns.
    money = {c.name: c for role, c in sheet.parts.items() if role in ("value", "spend")}
    money.pop(str(sheet.name("reward")), None)
    placed.item += [
        replace(c, is_feature=True) for c in money.values() if judge.is_fixed_for_items(c)
    ]

    outcomes.note_outcomes(sheet.notes, placed.later, outcomes.LIKELY)
    reason = "they vary within a request and an item, and are unknown for items that were not shown"
    note_left_out(sheet.notes, unknown, reason)
    if changing:
        sheet.notes.append(
            f"{listing(changing)} changed over time, so each item has its last value."
        )
    return placed


class _Judge:
    """Answers questions about one column at a time."""

    def __init__(self, sheet: Sheet, shown: Shown) -> None:
        self._sheet, self._shown = sheet, shown
        self._is_inside = sheet.requests[1:] == sheet.requests[:-1]
        self._by_item = _Groups(sheet["action"]) if "action" in sheet else None
        self._is_rare = shown.answered & (
            shown.reward != outcomes.commonest(shown.reward[shown.answered])
        )
        self._any_rare = (np.bincount(shown.request, self._is_rare) > 0)[shown.request]

    @property
    def shows_one_item(self) -> bool:
        """Whether each request does. An item's cost is then what choosing it costs."""
        return bool((np.diff(self._shown.request) > 0).all()) and not self._sheet.is_full

    def is_shared(self, column: Column) -> bool:
        return not (_differ(column.values) & self._is_inside).any()

    def is_fixed_for_items(self, column: Column) -> bool:
        items = self._by_item
        if items is None or not _differ(column.values).any() or not items.fix(column):
            return False
        return bool(items.repeat >= _LEAST_REPEATS or not self.is_shared(column))

    def changes_for_items(self, column: Column) -> bool:
        """Whether it describes the item, and moves now and then, as a price does.

        A request's column that the logged policy follows is also steady within an item. But there
        an odd value is a blip, and two rows apart differ no more often than neighbours do.
        """
        items, some = self._by_item, column.take(slice(_MOST_COMPARED))
        if items is None or items.repeat < _LEAST_REPEATS:
            return False
        if not self.is_shared(column):
            if not column.is_number:
                return items.changes(column) < 0.2 * float(_differ(column.values).mean())
            return outcomes.explained(some.values, self._shown.item[:_MOST_COMPARED]) > 0.5
        if (
            self._is_inside.any()
            or (changes := items.changes(column)) > 0.2 * _differ(column.values).mean()
        ):
            return False
        return items.changes(column, 2) > 1.6 * changes

    def is_later(self, column: Column) -> bool:
        """By its name or its values. What never changes for a user was known beforehand."""
        sheet, shown = self._sheet, column.take(self._sheet.shown_rows)
        is_set = outcomes.is_set(column)
        if sheet.lists_candidates and not sheet.is_full and not self.is_shared(column):
            return bool(is_set.any() and is_set.sum() == is_set[sheet.shown_rows].sum())
        if not outcomes.names_an_outcome(column.name):
            marks = self._is_rare, self._any_rare, self._shown.answered
            # In full traffic every reward is known, and a feature may well tell them.
            if sheet.is_full or not outcomes.follows_reward(shown, *marks):
                return False
        users = _Groups(sheet["user"]) if "user" in sheet else None
        return not (users and users.repeat >= _LEAST_REPEATS and users.fix(column))

    def follows_action(self, column: Column) -> bool:
        shown, some = self._shown, slice(_MOST_COMPARED)
        if self._is_inside.any() or shown.propensity is None:
            return False
        return outcomes.follows_action(column.take(some), shown.item[some], shown.propensity[some])

    def money_role(self, column: Column) -> str | None:
        return outcomes.money_role(column.take(self._sheet.shown_rows), self._shown.reward != 0)


def affinities(columns: Sequence[Column], items: NDArray[np.generic]) -> Column:
    """One column with a row for each request and item."""
    by_item = {found[1]: c.values for c in columns if (found := AFFINITY.fullmatch(c.name))}
    values = np.zeros((len(columns[0].values), len(items)), np.float32)
    for place, item in enumerate(items.astype(str)):
        values[:, place] = np.nan_to_num(by_item.get(item, 0))
    return replace(columns[0], name="affinity", values=values.ravel())
