"""Read a table as a log. Decisions, ranked lists, candidates, events and counts are all rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.datasets.columns import Question, brief, counted, plain, usual_columns
from mithridate.datasets.frames import Column, Frame, as_ids, seconds_of
from mithridate.datasets.logs import checks
from mithridate.datasets.logs.log import Candidates, Log, Names, Shown
from mithridate.datasets.logs.offer import with_offer_windows
from mithridate.datasets.logs.tabular import arranging
from mithridate.datasets.logs.tabular.joining import Side, joined_columns
from mithridate.datasets.logs.tabular.merging import merge_rows
from mithridate.datasets.logs.tabular.placing import Placed, affinities, place_columns
from mithridate.datasets.logs.tabular.roles import find_roles, only_position
from mithridate.datasets.logs.tabular.sheet import Sheet, starts_of
from mithridate.datasets.options import TableLogOptions
from mithridate.datasets.rounds import pad
from mithridate.datasets.tables.features import as_features, check_precision, check_size
from mithridate.datasets.tables.reader import TableReader

_WORDS = {"action": "item", "chosen": "mark of a shown row", "event": "type of event"}


class TableLog(NamedTuple):
    log: Log
    roles: dict[str, str]  # each part's column
    later: dict[str, str | None]  # the likely outcomes, with the role that each could be given


def read_table_log(
    table: TableReader, sides: Mapping[str, Side], options: TableLogOptions
) -> TableLog:
    sheet, age = _read_sheet(table, options)
    merge_rows(sheet, options)
    is_cost = "cost" in sheet
    if is_cost:
        sheet.parts["reward"] = sheet.parts.pop("cost")
        sheet["reward"] = 0.0 - sheet["reward"]
    if (only := only_position(table, options)) is not None:
        arranging.keep_position(sheet, only)
    if "count" in sheet:
        arranging.split_counts(sheet)
    requests = arranging.into_requests(sheet, options)
    is_shown = arranging.shown_rows(sheet, requests, options)
    lists_candidates = is_shown is None or not is_shown.all()
    _check_rows(sheet, is_shown, options)
    if not lists_candidates:
        requests = _few_enough_items(sheet, requests, options.top_items)
        is_shown = np.ones(len(sheet), bool)
    elif options.top_items:
        raise InputError(f"{sheet.file} lists each request's candidates, so it takes no top_items.")
    if "action" in sheet:
        sheet.parts["action"] = arranging.compacted(sheet.parts["action"])

    shown = _shown(sheet, requests, is_shown, options)
    asked = [name for name in table.columns if _is_named(name, options) or name == age]
    placed = place_columns(sheet, requests, is_shown, shown, asked)
    log = _assembled(sheet, requests, shown, placed, sides, options, lists_candidates)
    roles = {role: column.name for role, column in sheet.parts.items()}
    names = _names(roles, is_cost, _age_column(log, age))
    log = replace(log, names=names, notes=(_roles_note(roles, is_cost), *brief(sheet.notes)))
    if not lists_candidates:
        log = with_offer_windows(log, options.offer == "auto" and _is_in_order(sheet))
    log = checks.concluded(
        replace(log, is_full=is_shown is None),
        lambda at: sheet.where(at if is_shown is None else np.flatnonzero(is_shown)[at]),
        options.cap,
    )
    return TableLog(log, roles, placed.later)


def _read_sheet(table: TableReader, options: TableLogOptions) -> tuple[Sheet, str | None]:
    """With the name of the column that holds an account's age."""
    loaded = sorted(set(range(len(table.columns))) - table.named(*options.ignore))
    check_size(table.file, len(loaded) - 15)
    checks.check_rows(table.file, table.count_unloaded())
    table.load(loaded)
    roles = find_roles(table, options)
    if ignored := [role for role, at in roles.items() if at not in loaded]:
        raise InputError(f"{table.file}: the {ignored[0]}'s column cannot also be ignored.")
    age = table.columns[roles["age"]] if "age" in roles else options.age
    return Sheet.of(table, roles, options), age


def _is_named(column: str, options: TableLogOptions) -> bool:
    return plain(column) in map(plain, (*options.keep, *options.categories))


def _check_rows(sheet: Sheet, is_shown: NDArray[np.bool_] | None, options: TableLogOptions) -> None:
    rows = np.arange(len(sheet)) if is_shown is None else np.flatnonzero(is_shown)
    paid = sheet["reward"][rows]
    if (blanks := np.isnan(paid)).any() and options.blank == "refuse":
        raise Question(
            f"{sheet.where(rows[blanks.argmax()])}: the reward is missing, as in "
            f"{counted(int(blanks.sum()), 'row')} in all. If a blank means no reward, add "
            ",blank=zero to the path. If it means that no feedback came, add ,blank=unanswered.",
            "blank",
            ["zero", "unanswered"],
        )
    if blanks.all() and options.blank == "unanswered":
        raise InputError(f"{sheet.file}: every reward in {sheet.name('reward')!r} is blank.")
    if blanks.any():
        meaning = "as 0" if options.blank == "zero" else "as feedback that never came"
        sheet.notes.append(f"Read {counted(int(blanks.sum()), 'blank reward')} {meaning}.")
    chances = sheet["propensity"][rows] if "propensity" in sheet and is_shown is not None else None
    checks.check_outcomes(lambda at: sheet.where(rows[at]), np.where(blanks, 0, paid), chances)


def _few_enough_items(
    sheet: Sheet, requests: NDArray[np.int32], most: int | None
) -> NDArray[np.int32]:
    if "action" not in sheet:
        message = f"{sheet.file}: a log needs its action. Add ,action=COLUMN to the path."
        raise Question(message, "action", [c.name for c in sheet.inputs if c.is_category])
    if most is not None:
        return arranging.keep_top_items(sheet, requests, most)
    if (count := np.count_nonzero(np.bincount(sheet["action"]))) > MAX_ARMS:
        raise Question(
            f"{sheet.file} has {count:,} items, and a decision may have {MAX_ARMS} arms. Add "
            f",top_items={MAX_ARMS} to keep the most chosen, or log one row for each candidate.",
            "top_items",
            [str(MAX_ARMS)],
        )
    return requests


def _shown(
    sheet: Sheet,
    requests: NDArray[np.int32],
    is_shown: NDArray[np.bool_] | None,
    options: TableLogOptions,
) -> Shown:
    is_all = is_shown is None or is_shown.all()
    rows = slice(None) if is_shown is None or is_all else np.flatnonzero(is_shown)
    places = (np.arange(len(sheet)) - np.searchsorted(requests, requests)).astype(np.int32)
    items = sheet["action"].astype(np.int32) if "action" in sheet else places
    paid = sheet["reward"][rows]

    def money(role: str) -> NDArray[np.float32] | None:
        return np.nan_to_num(sheet[role][rows]).astype(np.float32) if role in sheet else None

    return Shown(
        request=requests[rows],
        item=items[rows],
        place=(items if is_shown is not None and is_all else places)[rows],
        position=places.astype(np.int16)
        if is_shown is None
        else arranging.positions_of(sheet, requests, is_shown),
        reward=np.nan_to_num(paid).astype(np.float32),
        answered=~np.isnan(paid) | (options.blank == "zero"),
        count=sheet["count"][rows] if "count" in sheet else np.broadcast_to(1.0, len(paid)),
        propensity=sheet["propensity"][rows] if "propensity" in sheet else None,
        value=money("value"),
        spend=money("spend"),
    )


def _assembled(
    sheet: Sheet,
    requests: NDArray[np.int32],
    shown: Shown,
    placed: Placed,
    sides: Mapping[str, Side],
    options: TableLogOptions,
    lists_candidates: bool,
) -> Log:
    firsts = np.flatnonzero(starts_of(requests))
    rows = firsts if len(firsts) < len(sheet) else slice(None)
    marks = {
        role: sheet.parts[role].take(rows) for role in ("request", "time", "user") if role in sheet
    }
    if "user" in marks:
        if _is_named(marks["user"].name, options):
            placed.request.append(replace(sheet.parts["user"], is_feature=True))
        marks["user"] = _numbered_users(marks["user"])
    shared = [column.take(rows) for column in placed.request]
    taken = {column.name for column in (*sheet.inputs, *sheet.parts.values())}
    if "users" in sides:
        if "user" not in marks:
            raise InputError(f"{sheet.file} names no users to join. Add ,user=COLUMN to the path.")
        shared += joined_columns(sides["users"], "user", marks["user"], taken, sheet.notes)
    items, fixed = _catalogue(sheet, placed, sides.get("items"), taken, int(shown.place.max()) + 1)
    candidates = _candidates(sheet, requests, placed.pair, items, lists_candidates)
    if candidates is not None and "action" not in sheet:
        items = np.arange(candidates.ids.shape[1])

    def settled(length: int, columns: Any) -> Frame:
        asked = [c.name for c in columns if _is_named(c.name, options)]
        frame = Frame(length, as_features(columns, asked, sheet.notes))
        check_precision(sheet.file, frame.columns, sheet.notes)
        return frame

    described = settled(len(firsts), shared)
    if candidates is not None:
        pairs = settled(candidates.ids.size, candidates.columns.columns)
        candidates = candidates._replace(columns=pairs)
    own = [mark for mark in marks.values() if mark.name not in described]
    return Log(
        label=sheet.file,
        requests=Frame(len(firsts), (*own, *described.columns)),
        weights=shown.count if "count" in sheet else np.broadcast_to(1.0, len(firsts)),
        users=marks["user"].values if "user" in marks else None,
        times=seconds_of(marks["time"]) if "time" in marks else None,
        items=items,
        names_items="action" in sheet,
        catalogue=settled(len(items), fixed),
        arrives=np.zeros(len(items), np.int32),
        leaves=np.full(len(items), len(firsts), np.int32),
        candidates=candidates,
        shown=shown,
    )


def _catalogue(
    sheet: Sheet, placed: Placed, side: Side | None, taken: set[str], places: int
) -> tuple[NDArray[Any], list[Column]]:
    """The items' ids, and their columns as they were last logged."""
    if "action" not in sheet:
        if side is not None:
            raise InputError(
                f"{sheet.file} names no items to join. Add ,action=COLUMN to the path."
            )
        return np.arange(places), []
    items = as_ids(sheet.parts["action"])
    lasts = np.zeros(len(items), np.intp)
    np.maximum.at(lasts, sheet["action"], np.arange(len(sheet)))
    columns = [column.take(lasts) for column in placed.item]
    if side is not None:
        columns += joined_columns(
            side, "action", sheet.parts["action"].take(lasts), taken, sheet.notes
        )
    return items, columns


def _candidates(
    sheet: Sheet,
    requests: NDArray[np.int32],
    columns: list[Column],
    items: NDArray[Any],
    are_listed: bool,
) -> Candidates | None:
    sizes = np.bincount(requests)
    if not (are_listed or columns):
        return None
    width = int(sizes.max()) if are_listed else len(items)
    checks.check_sizes(sheet.file, len(sizes), width)
    checks.check_values(
        sheet.file, len(sizes) * width * (max(len(columns), 1) if are_listed else 1)
    )
    if not are_listed:
        firsts = np.flatnonzero(starts_of(requests))
        own = affinities([column.take(firsts) for column in columns], items)
        return Candidates.of_all(len(sizes), width, Frame(len(own.values), (own,)))
    available = np.arange(width) < sizes[:, None]
    places = pad(np.tile(np.arange(width, dtype=np.int32), (len(sizes), 1)), available)
    rows = (np.cumsum(sizes) - sizes)[:, None] + places
    ids = sheet["action"][rows].astype(np.int32) if "action" in sheet else places
    return Candidates(ids, available, Frame(len(sheet), tuple(columns)).take(rows.ravel()))


def _numbered_users(column: Column) -> Column:
    """Numbered as they first come. A request that names no user has one of its own."""
    assert column.levels is not None
    count = len(column.values)
    firsts = np.full(len(column.levels), count)
    np.minimum.at(firsts, column.values, np.arange(count))
    first = np.where(column.is_missing, np.arange(count), firsts[column.values])
    is_new = first == np.arange(count)
    users = np.cumsum(is_new, dtype=np.int32)[first] - 1
    return replace(column, values=users, levels=column.raw(np.flatnonzero(is_new)))


def _is_in_order(sheet: Sheet) -> bool:
    """Whether the rows are known to be in order of time: by a time, or by ids that rise."""
    if "time" in sheet:
        return True
    ids = sheet.parts.get("request")
    is_numbered = ids is not None and ids.levels is not None and ids.levels.dtype.kind in "iu"
    return is_numbered and bool((np.diff(sheet["request"]) >= 0).all())


def _age_column(log: Log, named: str | None) -> str | None:
    """It may come from the table of users."""
    names = [column.name for column in log.requests.columns]
    if named is None:
        return next((names[at] for at in usual_columns(names, "age")), None)
    if named != "none" and (named not in names or log.requests[named].is_category):
        raise InputError(
            f"{log.label}: the age {named!r} must be a number of days with one value for each "
            "request. Correct it, or add ,age=none to the path."
        )
    return None if named == "none" else named


def _names(roles: Mapping[str, str], is_cost: bool, age: str | None) -> Names:
    others = {
        role: roles.get(role) for role in ("request", "user", "time", "position", "value", "spend")
    }
    return Names(roles.get("action", "item_id"), roles["reward"], is_cost, age=age, **others)


def _roles_note(roles: Mapping[str, str], is_cost: bool) -> str:
    order = ("request", "user", "time", "event", "action", "chosen", "position", "reward")
    order += ("propensity", "count", "value", "spend")
    signs = {"reward": "minus " * is_cost}
    text = "; ".join(
        f"the {_WORDS.get(role, role)} is {signs.get(role, '')}{roles[role]!r}"
        for role in order
        if role in roles
    )
    return f"T{text[1:]}."
