"""A log with one row for each decision, in which every item is always on offer."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.datasets.columns import counted, listing
from mithridate.datasets.logs import columns
from mithridate.datasets.logs.columns import FeatureOptions
from mithridate.datasets.logs.decisions import DecisionLog, check_outcomes, check_values, every_item
from mithridate.datasets.logs.roles import Roles
from mithridate.datasets.tables import TableReader

# In the Open Bandit Dataset, this column belongs to the item that it ends with.
_AFFINITY = re.compile(r"user-item_affinity_(\d+)")
# With fewer rows an item, a column could be constant within each by chance.
_LEAST_REPEATS = 5


def read_decisions(
    table: TableReader,
    roles: Roles,
    options: FeatureOptions,
    only_position: str | None,
    top_items: int | None,
) -> DecisionLog:
    assert roles.action is not None
    options, of_items = options.for_log_and_items()
    inputs = columns.load(table, roles.columns, options)
    inputs += _position(table, roles.position, only_position)
    _keep_top_items(table, roles.action, top_items)
    items, actions = columns.items_of(table, roles.action)

    rewards = roles.sign * columns.numbers(table, roles.outcome) + 0.0
    propensities = None if roles.propensity is None else columns.numbers(table, roles.propensity)
    check_outcomes(
        lambda at: f"{table.file}, data row {columns.data_rows(table)[at]:,}", rewards, propensities
    )

    affinities = {m[1]: at for at in inputs if (m := _AFFINITY.fullmatch(table.columns[at]))}
    inputs = [at for at in inputs if at not in affinities.values()]
    values, names = columns.encoded(table, inputs, options.categories)
    shared, catalogue, names = _set_items_apart(table, values, names, actions)
    joined, more = columns.read_catalogue(items, table.columns[roles.action], of_items, table.notes)
    own = ("affinity",) * bool(affinities)
    ids, available = every_item(len(actions), len(items))
    return DecisionLog(
        label=table.file,
        shared=shared,
        contexts=_affinities(table, affinities, items),
        catalogue=np.hstack([catalogue, joined]),
        ids=ids,
        available=available,
        items=items,
        names_items=True,
        actions=actions,
        rewards=rewards.astype(np.float32),
        propensities=propensities,
        weights=np.ones(len(actions)),
        feature_names=(
            *names[: shared.shape[1]],
            *own,
            *names[shared.shape[1] :],
            *(f"item.{name}" if name in names else name for name in more),
        ),
        notes=(
            roles.note(table.columns),
            "Every item is taken to be always on offer.",
            *table.notes,
        ),
    )


def _position(table: TableReader, at: int | None, only: str | None) -> list[int]:
    """An item is clicked more at the top, so positions are never pooled as if they were alike."""
    if at is None:
        if only is not None:
            raise InputError(f"{table.file} has no column 'position' in which to find {only!r}.")
        return []
    found = [row[0] or "" for row in table.rows(f"SELECT DISTINCT c{at} FROM cells ORDER BY 1")]
    if only is None:
        if len(found) > 1:
            table.notes.append(
                f"The log has the positions {listing(found)}. Each row is one decision, with its "
                "position as a shared feature. To audit one position, add ,position=VALUE."
            )
        return [at]
    if only not in found:
        raise InputError(f"{table.file} has no position {only!r}; it has {listing(found)}.")
    table.drop(f"c{at} IS DISTINCT FROM ?", f"another position than {only}", only)
    return []


def _keep_top_items(table: TableReader, at: int, most: int | None) -> None:
    [(count,)] = table.rows(f"SELECT count(DISTINCT c{at}) FROM cells")
    if most is None and count > MAX_ARMS:
        raise InputError(
            f"{table.file} has {count:,} items, and a decision may have {MAX_ARMS} arms. Add "
            f",top_items={MAX_ARMS} to keep the most chosen, or log one row for each candidate."
        )
    if most is not None:
        top = f"SELECT c{at} FROM cells GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {most:d}"
        table.drop(f"c{at} NOT IN ({top})", f"not among the {most} most chosen items")


def _set_items_apart(
    table: TableReader, values: NDArray[np.float32], names: Sequence[str], items: NDArray[np.int32]
) -> tuple[NDArray[np.float32], NDArray[np.float32], tuple[str, ...]]:
    """The shared features, the items' own and the names of both.

    A column with one value for each item, such as a price, describes the chosen item. As a shared
    feature it would tell a learner what the logged policy chose.
    """
    firsts = np.unique(items, return_index=True)[1]
    sources = [name.partition("=")[0] for name in names]
    varying = {
        source
        for source, column in zip(sources, values.T, strict=True)
        if len(items) < _LEAST_REPEATS * len(firsts) or (column != column[firsts][items]).any()
    }
    is_shared = np.array([source in varying for source in sources], bool)
    if fixed := list(dict.fromkeys(source for source in sources if source not in varying)):
        table.notes.append(
            f"Took {counted(len(fixed), 'column')} to describe the item, since each item has one "
            f"value there: {listing(fixed)}."
        )
    ordered = tuple(names[at] for at in np.argsort(~is_shared, kind="stable"))
    return values[:, is_shared] if fixed else values, values[firsts][:, ~is_shared], ordered


def _affinities(
    table: TableReader, found: dict[str, int], items: NDArray[Any]
) -> NDArray[np.float32]:
    check_values(table.file, table.count() * len(items) * bool(found))
    contexts = np.zeros((table.count(), len(items), int(bool(found))), np.float32)
    for place, item in enumerate(items.astype(str)):
        if item in found:
            contexts[:, place, 0] = np.nan_to_num(columns.numbers(table, found[item]))
    return contexts
