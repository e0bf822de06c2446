"""A table with one row for each candidate of each request: a log, or else full traffic."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets.arrays import from_mapping
from mithridate.datasets.logs import columns
from mithridate.datasets.logs.columns import FeatureOptions
from mithridate.datasets.logs.decisions import (
    DecisionLog,
    check_outcomes,
    check_sizes,
    check_values,
)
from mithridate.datasets.logs.roles import Roles
from mithridate.datasets.rounds import pad
from mithridate.datasets.tables import TableReader
from mithridate.datasets.traffic import Traffic, read_traffic


class _Slates:
    """Lays the rows out by request and by place, in the order of the file."""

    def __init__(self, table: TableReader, request: int) -> None:
        self._table = table
        self.names, self.request = columns.numbered(table, request, "request")
        counts = np.bincount(self.request)
        check_sizes(table.file, len(counts), int(counts.max()), 0)
        self.available = np.arange(counts.max()) < counts[:, None]
        self.rows: NDArray[np.intp] = np.zeros(self.available.shape, int)
        self.rows[self.available] = np.argsort(self.request, kind="stable")
        pad(self.rows, self.available)

    def where(self, row: int) -> str:
        number, request = columns.data_rows(self._table)[row], self.names[self.request[row]]
        return f"{self._table.file}, data row {number:,} (request {request[:40]!r})"

    def chosen_places(self, flags: NDArray[np.float64]) -> NDArray[np.int32]:
        if (odd := ~np.isin(np.nan_to_num(flags), (0, 1))).any():
            raise InputError(f"{self.where(int(odd.argmax()))}: a row is chosen (1) or not (0).")
        marks = (flags[self.rows] == 1) & self.available
        if (second := marks & (marks.cumsum(axis=1) > 1)).any():
            raise InputError(f"{self.where(self.rows[second].min())} is its second chosen row.")
        if (none := ~marks.any(axis=1)).any():
            raise InputError(f"{self.where(self.rows[none, 0].min())} has no chosen row.")
        return marks.argmax(axis=1).astype(np.int32)


def read_candidates(
    table: TableReader, roles: Roles, options: FeatureOptions
) -> DecisionLog | Traffic:
    assert roles.request is not None
    options, of_items = options.for_log_and_items()
    inputs = columns.load(table, roles.columns, options)
    slates = _Slates(table, roles.request)
    rows, available = slates.rows, slates.available
    rewards = roles.sign * columns.numbers(table, roles.outcome) + 0.0
    items: NDArray[Any] = np.arange(rows.shape[1])
    ids = pad(np.tile(items.astype(np.int32), (len(rows), 1)), available)
    catalogue = np.zeros((len(items), 0), np.float32)
    more: tuple[str, ...] = ()
    if roles.action is not None:
        items, numbers = columns.items_of(table, roles.action)
        key, ids = table.columns[roles.action], numbers[rows]
        catalogue, more = columns.read_catalogue(items, key, of_items, table.notes)
    elif options.items:
        raise InputError(f"{table.file} names no items to join. Add ,action=COLUMN to the path.")

    values, names = columns.encoded(table, inputs, options.categories)
    is_shared = _equal_within_requests(values, names, rows[slates.request, 0])
    check_values(table.file, rows.size * (int(np.sum(~is_shared)) + len(more)))
    shared, contexts = values[rows[:, 0]][:, is_shared], values[:, ~is_shared][rows]
    names = tuple(names[at] for at in np.argsort(~is_shared, kind="stable"))
    names += tuple(f"item.{name}" if name in names else name for name in more)
    notes = (roles.note(table.columns), *table.notes)

    if (actions := _actions(table, roles, slates, rewards)) is None:
        check_outcomes(slates.where, rewards, None)
        arrays: dict[str, Any] = {
            "shared": shared,
            "contexts": np.concatenate([contexts, catalogue[ids]], axis=2),
            "rewards": rewards[rows],
            "feature_names": np.array(names, str),
            "ids": None if roles.action is None else items[ids],
            "available": None if available.all() else available,
        }
        traffic = read_traffic(from_mapping(table.file, arrays))
        full = "Every candidate has a reward, so this is full traffic, and needs no reward model."
        return replace(traffic, notes=(*traffic.notes, full, *notes))

    taken = rows[np.arange(len(rows)), actions]
    chances = None if roles.propensity is None else columns.numbers(table, roles.propensity)[taken]
    check_outcomes(lambda at: slates.where(taken[at]), rewards[taken], chances)
    return DecisionLog(
        label=table.file,
        shared=shared,
        contexts=contexts,
        catalogue=catalogue,
        ids=ids,
        available=available,
        items=items,
        names_items=roles.action is not None,
        actions=actions,
        rewards=rewards[taken].astype(np.float32),
        propensities=chances,
        weights=np.ones(len(rows)),
        feature_names=names,
        notes=notes,
    )


def _equal_within_requests(
    values: NDArray[np.float32], names: tuple[str, ...], firsts: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """A one-hot group is shared whole, or not at all."""
    sources = [name.partition("=")[0] for name in names]
    varying = {
        s for s, column in zip(sources, values.T, strict=True) if (column != column[firsts]).any()
    }
    return np.array([source not in varying for source in sources], bool)


def _actions(
    table: TableReader, roles: Roles, slates: _Slates, rewards: NDArray[np.float64]
) -> NDArray[np.int32] | None:
    """The chosen places, or None if every candidate has a reward of its own."""
    if roles.chosen is None:
        known = ~np.isnan(rewards)
        return None if known.all() else slates.chosen_places(known.astype(float))
    actions = slates.chosen_places(columns.numbers(table, roles.chosen))
    paid, is_chosen = rewards[slates.rows], np.arange(slates.rows.shape[1]) == actions[:, None]
    others = slates.available & ~is_chosen
    # Exports fill the other rows with zeros, or with copies of the chosen row's reward.
    is_filler = not paid[others].any() or (paid == paid[is_chosen][:, None])[others].all()
    return actions if is_filler or np.isnan(rewards).any() else None
