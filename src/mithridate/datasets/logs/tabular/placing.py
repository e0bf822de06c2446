"""Tell what each remaining column describes: the request, the item, or the two together."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from mithridate.datasets.columns import listing
from mithridate.datasets.frames import Column
from mithridate.datasets.logs.log import Shown
from mithridate.datasets.logs.tabular import outcomes
from mithridate.datasets.logs.tabular.sheet import Sheet, starts_of
from mithridate.datasets.tables.features import as_option, note_left_out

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
    later: dict[str, str | None] = field(default_factory=dict)  # with the role that each could have


class _Groups:
    """Rows in order of some key, and within that of time."""

    def __init__(self, key: NDArray[np.integer]) -> None:
        self.order = np.argsort(key, kind="stable")
        self.groups = np.cumsum(starts_of(key[self.order]), dtype=np.int32)
        self.repeat = len(key) / self.groups[-1]

    def changes(self, column: Column, lag: int = 1) -> float:
        """How often a value differs from the one `lag` rows before it in its group."""
        is_inside = self.groups[lag:] == self.groups[:-lag]
        return float(
            np.sum(_differ(column.values[self.order], lag) & is_inside) / max(is_inside.sum(), 1)
        )


def _differ(values: NDArray[np.generic], lag: int = 1) -> NDArray[np.bool_]:
    new, old = values[lag:], values[:-lag]
    differs = (new != old) & ~(np.isnan(new) & np.isnan(old))
    return np.asarray(differs if differs.ndim == 1 else differs.any(axis=1))


def place_columns(
    sheet: Sheet,
    requests: NDArray[np.int32],
    is_shown: NDArray[np.bool_] | None,
    shown: Shown,
    asked: Collection[str],
) -> Placed:
    placed, unknown, changing = Placed(), [], []
    lists_candidates = is_shown is None or not is_shown.all()
    by_item = _Groups(sheet["action"]) if "action" in sheet else None
    judge = _OutcomeJudge(sheet, is_shown, shown)
    is_inside = requests[1:] == requests[:-1]
    money = {
        sheet.parts[role].name: sheet.parts[role] for role in ("value", "spend") if role in sheet
    }
    for name, column in money.items():  # A price list is known beforehand.
        if (
            by_item
            and name != sheet.name("reward")
            and by_item.repeat >= _LEAST_REPEATS
            and by_item.changes(column) == 0
        ):
            placed.item.append(replace(column, is_feature=True))
    for column in sheet.inputs:
        differs = _differ(column.values)
        is_shared = not (differs & is_inside).any()
        changes = by_item.changes(column) if by_item and differs.any() else 1.0
        is_repeated = by_item is not None and (by_item.repeat >= _LEAST_REPEATS or not is_shared)
        if AFFINITY.fullmatch(column.name) and not lists_candidates:
            placed.pair.append(column)
        elif changes == 0 and is_repeated:
            placed.item.append(column)
        elif column.name not in asked and judge.is_later(column):
            placed.later[column.name] = judge.money_role(column)
        elif lists_candidates and not is_shared:
            placed.pair.append(column)
        elif by_item and is_repeated and _steps(column, by_item, changes, float(differs.mean())):
            changing.append(column.name)
            placed.item.append(column)
        elif is_shared and (column.name in asked or not judge.follows_action(column)):
            placed.request.append(column)
        elif is_shared:
            placed.later[column.name] = judge.money_role(column)
        else:
            unknown.append(column.name)
    _note_later(sheet.notes, placed.later)
    reason = "they vary within a request and an item, and are unknown for items that were not shown"
    note_left_out(sheet.notes, unknown, reason)
    if changing:
        sheet.notes.append(
            f"{listing(changing)} changed over time, so each item has its last value."
        )
    return placed


def _steps(column: Column, by_item: _Groups, changes: float, changes_overall: float) -> bool:
    """Whether each item keeps a value for long, and then another, as with a price.

    A request's column that the logged policy follows is also steady within an item. But there an
    odd value is a blip, and two rows apart differ no more often than neighbours do.
    """
    return changes < 0.2 * changes_overall and by_item.changes(column, 2) > 1.6 * changes


def _note_later(notes: list[str], later: dict[str, str | None]) -> None:
    uses = [f",{role}={as_option(name)}" for name, role in later.items() if role]
    advice = f". To measure money, add {' or '.join(uses)} to the path" if uses else ""
    outcomes.note_outcomes(
        notes,
        list(later),
        f"as a likely outcome; if it is known beforehand, add ,keep=COLUMN{advice}",
    )


class _OutcomeJudge:
    def __init__(self, sheet: Sheet, is_shown: NDArray[np.bool_] | None, shown: Shown) -> None:
        self._is_shown, self._shown = is_shown, shown
        self._rows = slice(None) if is_shown is None or is_shown.all() else np.flatnonzero(is_shown)
        self._is_paid = shown.reward != 0
        self._any_paid = (np.bincount(shown.request, self._is_paid) > 0)[shown.request]
        self._by_user = _Groups(sheet["user"]) if "user" in sheet else None
        self._is_single = len(sheet) == shown.request[-1] + 1

    def is_later(self, column: Column) -> bool:
        """By its name or its values. What never changes for a user was known beforehand."""
        if not (outcomes.names_an_outcome(column.name) or self._follows_reward(column)):
            return False
        users = self._by_user
        is_steady = users and users.repeat >= _LEAST_REPEATS and users.changes(column) == 0
        return not is_steady

    def _follows_reward(self, column: Column) -> bool:
        if self._is_shown is None:  # Every reward is known, and a feature may well tell them.
            return False
        if not self._is_shown.all() and np.array_equal(~column.is_missing, self._is_shown):
            return True
        return outcomes.follows_reward(column.take(self._rows), self._is_paid, self._any_paid)

    def follows_action(self, column: Column) -> bool:
        shown, some = self._shown, slice(_MOST_COMPARED)
        if not self._is_single or shown.propensity is None:
            return False
        return outcomes.follows_action(column.take(some), shown.item[some], shown.propensity[some])

    def money_role(self, column: Column) -> str | None:
        return outcomes.money_role(column.take(self._rows), self._is_paid)


def affinities(columns: list[Column], items: NDArray[np.generic]) -> Column:
    """One column with a row for each request and item."""
    by_item = {found[1]: c.values for c in columns if (found := AFFINITY.fullmatch(c.name))}
    values = np.zeros((len(columns[0].values), len(items)), np.float32)
    for place, item in enumerate(items.astype(str)):
        values[:, place] = np.nan_to_num(by_item.get(item, 0))
    return replace(columns[0], name="affinity", values=values.ravel())
