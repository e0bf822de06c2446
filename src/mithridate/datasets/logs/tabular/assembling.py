"""Build the log from its tidied rows: one frame for requests, one for candidates, one for items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mithridate.core.cells import MISSING
from mithridate.core.errors import InputError
from mithridate.datasets.columns import named_column, usual_columns
from mithridate.datasets.frames import Column, Frame, as_ids, seconds_of
from mithridate.datasets.logs import checks
from mithridate.datasets.logs.log import Candidates, Log, Names, Shown
from mithridate.datasets.logs.tabular.arranging import positions_of
from mithridate.datasets.logs.tabular.joining import Side, joined_columns
from mithridate.datasets.logs.tabular.placing import Placed, affinities
from mithridate.datasets.logs.tabular.sheet import Sheet, starts_of
from mithridate.datasets.rounds import pad
from mithridate.datasets.tables.features import as_features, check_precision


def shown_rows(sheet: Sheet, blank_is_zero: bool) -> Shown:
    requests, rows, paid = sheet.requests, sheet.shown_rows, sheet.shown("reward")
    if sheet.lists_candidates:
        places = np.arange(len(sheet)) - np.searchsorted(requests, requests)
    else:
        places = sheet["action"]
    places = places[rows].astype(np.int32)

    def money(role: str) -> NDArray[np.float32] | None:
        return np.nan_to_num(sheet.shown(role)).astype(np.float32) if role in sheet else None

    return Shown(
        request=requests[rows],
        item=sheet.shown("action").astype(np.int32) if "action" in sheet else places,
        place=places,
        position=places.astype(np.int16) if sheet.is_full else positions_of(sheet),
        reward=np.nan_to_num(paid).astype(np.float32),
        answered=~np.isnan(paid) | blank_is_zero,
        count=sheet.shown("count") if "count" in sheet else np.broadcast_to(1.0, len(paid)),
        propensity=sheet.shown("propensity") if "propensity" in sheet else None,
        value=money("value"),
        spend=money("spend"),
    )


def assembled(sheet: Sheet, shown: Shown, placed: Placed, sides: Mapping[str, Side]) -> Log:
    for side, role in (("users", "user"), ("items", "action")):
        if side in sides and role not in sheet:
            raise InputError(
                f"{sheet.file} names no {side} to join. Add ,{role}=COLUMN to the path."
            )
    firsts = np.flatnonzero(starts_of(sheet.requests))
    marks = {r: sheet.parts[r].take(firsts) for r in ("request", "time", "user") if r in sheet}
    if "user" in marks:
        marks["user"] = _numbered_users(marks["user"])
    requests = _requests(sheet, firsts, marks, placed.request, sides.get("users"))
    items, catalogue = _catalogue(sheet, placed.item, sides.get("items"))
    return Log(
        label=sheet.file,
        names=_names(sheet, requests),
        requests=requests,
        weights=np.asarray(sheet["count"])
        if "count" in sheet
        else np.broadcast_to(1.0, len(firsts)),
        users=marks["user"].values if "user" in marks else None,
        times=seconds_of(marks["time"]) if "time" in marks else None,
        items=items,
        names_items="action" in sheet,
        catalogue=catalogue,
        arrives=np.zeros(len(items), np.int32),
        leaves=np.full(len(items), len(firsts), np.int32),
        candidates=_candidates(sheet, firsts, placed.pair, items),
        shown=shown,
        is_full=sheet.is_full,
        provenance=sheet.provenance,
    )


def _frame(sheet: Sheet, length: int, columns: Sequence[Column]) -> Frame:
    asked = [column.name for column in columns if sheet.is_asked_for(column.name)]
    frame = Frame(length, as_features(columns, asked, sheet.notes))
    check_precision(sheet.file, frame.columns, sheet.notes)
    return frame


def _requests(
    sheet: Sheet,
    firsts: NDArray[np.intp],
    marks: Mapping[str, Column],
    shared: Sequence[Column],
    users: Side | None,
) -> Frame:
    """`marks` holds the request's id, time and user. Only the last may also be a feature."""
    columns = [
        replace(mark, is_feature=role == "user" and sheet.is_asked_for(mark.name))
        for role, mark in marks.items()
    ]
    columns += [column.take(firsts) for column in shared]
    if users is not None:
        columns += joined_columns(users, "user", marks["user"], sheet)
    return _frame(sheet, len(firsts), columns)


def _numbered_users(column: Column) -> Column:
    """Numbered as they first come. A request that names no user has one of its own."""
    assert column.levels is not None
    is_blank = [str(level).lower() in MISSING for level in column.levels.tolist()]
    if any(is_blank):
        column = replace(column, levels=np.where(is_blank, np.array(None), column.levels))
    assert column.levels is not None
    count = len(column.values)
    firsts = np.full(len(column.levels), count)
    np.minimum.at(firsts, column.values, np.arange(count))
    first = np.where(column.is_missing, np.arange(count), firsts[column.values])
    is_new = first == np.arange(count)
    users = np.cumsum(is_new, dtype=np.int32)[first] - 1
    return replace(column, values=users, levels=column.raw(np.flatnonzero(is_new)))


def _catalogue(
    sheet: Sheet, fixed: Sequence[Column], listed: Side | None
) -> tuple[NDArray[Any], Frame]:
    """The items' ids, and their columns as they were last logged."""
    if "action" not in sheet:
        places = int(np.bincount(sheet.requests).max())
        return np.arange(places), Frame(places)
    items = as_ids(sheet.parts["action"])
    lasts = np.zeros(len(items), np.intp)
    np.maximum.at(lasts, sheet["action"], np.arange(len(sheet)))
    columns = [column.take(lasts) for column in fixed]
    if listed is not None:
        columns += joined_columns(listed, "action", sheet.parts["action"].take(lasts), sheet)
    return items, _frame(sheet, len(items), columns)


def _candidates(
    sheet: Sheet, firsts: NDArray[np.intp], columns: Sequence[Column], items: NDArray[Any]
) -> Candidates | None:
    if not sheet.lists_candidates:
        if not columns:
            return None
        checks.check_values(sheet.file, len(firsts) * len(items))
        own = affinities([column.take(firsts) for column in columns], items)
        return Candidates.of_all(len(firsts), len(items), _frame(sheet, len(own.values), [own]))
    sizes = np.bincount(sheet.requests)
    width = int(sizes.max())
    checks.check_sizes(sheet.file, len(sizes), width)
    checks.check_values(sheet.file, len(sizes) * width * max(len(columns), 1))
    available = np.arange(width) < sizes[:, None]
    places = pad(np.tile(np.arange(width, dtype=np.int32), (len(sizes), 1)), available)
    rows = firsts[:, None] + places
    ids = sheet["action"][rows].astype(np.int32) if "action" in sheet else places
    return Candidates(ids, available, _frame(sheet, len(sheet), columns).take(rows.ravel()))


def _names(sheet: Sheet, requests: Frame) -> Names:
    roles = ("request", "user", "time", "position", "value", "spend")
    return Names(
        item=sheet.name("action") or "item_id",
        reward=sheet.parts["reward"].name,
        is_cost=sheet.is_cost,
        age=_age_column(sheet, requests),
        **{role: sheet.name(role) for role in roles},
    )


def _age_column(sheet: Sheet, requests: Frame) -> str | None:
    """It is a feature like any other, and may come from the table of users."""
    names = [c.name for c in requests.columns if c.is_number]
    if (named := sheet.options.age) is None:
        return next((names[at] for at in usual_columns(names, "age")), None)
    if named == "none":
        return None
    try:
        return names[named_column(names, named, sheet.file)]
    except InputError:
        raise InputError(
            f"{sheet.file}: the age {named!r} must be a column of days, with one number for each "
            "request."
        ) from None
