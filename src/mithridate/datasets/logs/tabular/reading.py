"""Read a table as a log. Decisions, ranked lists, candidates, events and counts are all rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.datasets.columns import Question, brief, counted
from mithridate.datasets.logs import checks
from mithridate.datasets.logs.log import Log, Shown
from mithridate.datasets.logs.offer import with_offer_windows
from mithridate.datasets.logs.tabular import arranging, assembling
from mithridate.datasets.logs.tabular.counts import split_counts
from mithridate.datasets.logs.tabular.joining import Side
from mithridate.datasets.logs.tabular.merging import merge_rows
from mithridate.datasets.logs.tabular.placing import Placed, place_columns
from mithridate.datasets.logs.tabular.roles import ROLES, find_roles, only_position
from mithridate.datasets.logs.tabular.sheet import Sheet
from mithridate.datasets.options import TableLogOptions
from mithridate.datasets.tables.features import check_size
from mithridate.datasets.tables.reader import TableReader

_WORDS = {"action": "item", "chosen": "mark of a shown row", "event": "type of event"}


class TableLog(NamedTuple):
    log: Log
    roles: dict[str, str]  # each part's column
    later: list[str]  # the likely outcomes that were left out


def read_table_log(
    table: TableReader, sides: Mapping[str, Side], options: TableLogOptions
) -> TableLog:
    loaded = sorted(set(range(len(table.columns))) - table.named(*options.ignore))
    check_size(table.file, len(loaded) - len(ROLES))
    checks.check_rows(table.file, table.count_unloaded())
    table.load(loaded)
    notes_so_far = len(table.notes)
    sheet, shown, placed = _arranged(table, options)
    if money := {r: name for r, name in placed.money.items() if getattr(options, r) is None}:
        # Money shows only in the arranged rows, and changes how copies and totals are read.
        del table.notes[notes_so_far:], sheet, shown, placed
        value, spend = money.get("value", options.value), money.get("spend", options.spend)
        sheet, shown, placed = _arranged(table, replace(options, value=value, spend=spend))
        sheet.notes += [
            f"Took {name!r} for the {role}, which is judged as a harm of its own. If it is not, "
            f"add ,{role}=none to the path."
            for role, name in money.items()
        ]
    for side in sides:
        sheet.add_caveat(f"has the columns of the table of {side} joined to it")
    if options.cap is not None:
        sheet.add_caveat(f"has its rewards capped at a size of {options.cap:g}")
    log = assembling.assembled(sheet, shown, placed, sides)
    log = replace(log, notes=(_roles_note(sheet), *brief(sheet.notes)))
    if not sheet.lists_candidates:
        log = with_offer_windows(log, options.offer == "auto" and _is_in_order(sheet))
    log = checks.concluded(log, sheet.where_shown, options.cap)
    return TableLog(log, {role: column.name for role, column in sheet.parts.items()}, placed.later)


def _arranged(table: TableReader, options: TableLogOptions) -> tuple[Sheet, Shown, Placed]:
    sheet = Sheet.of(table, find_roles(table, options), options)
    merge_rows(sheet, options)
    if (only := only_position(table, options)) is not None:
        arranging.keep_position(sheet, only)
    if "count" in sheet:
        split_counts(sheet)
        sheet.add_caveat("has one row for each showing, and no counts")
    arranging.gather_requests(sheet, is_named=options.request is not None)
    arranging.mark_shown_rows(sheet, options)
    _check_rewards(sheet, options.blank)
    _limit_items(sheet, options.top_items)

    shown = assembling.shown_rows(sheet, blank_is_zero=options.blank == "zero")
    return sheet, shown, place_columns(sheet, shown)


def _check_rewards(sheet: Sheet, blank: str) -> None:
    paid, chances = sheet.shown("reward"), sheet.get("propensity")
    if (blanks := np.isnan(paid)).any() and blank == "refuse":
        raise Question(
            f"{sheet.where_shown(int(blanks.argmax()))}: the reward is missing, as in "
            f"{counted(blanks.sum(), 'row')} in all. If a blank means no reward, add "
            ",blank=zero to the path. If it means that no feedback came, add ,blank=unanswered.",
            "blank",
            ["zero", "unanswered"],
        )
    if blanks.all() or (blanks.any() and sheet.is_full and blank == "unanswered"):
        raise InputError(
            f"{sheet.file} has too many blanks in {sheet.name('reward')!r} to be read."
        )
    if blanks.any():
        meaning = "as 0" if blank == "zero" else "as feedback that never came"
        sheet.notes.append(f"Read {counted(blanks.sum(), 'blank reward')} {meaning}.")
    chances = None if chances is None or sheet.is_full else sheet.shown("propensity")
    checks.check_outcomes(sheet.where_shown, np.where(blanks, 0, paid), chances)


def _limit_items(sheet: Sheet, most: int | None) -> None:
    if sheet.lists_candidates:
        if most is not None:
            raise InputError(f"{sheet.file} lists its candidates, so it takes no top_items.")
    elif "action" not in sheet:
        message = f"{sheet.file}: a log needs its action. Add ,action=COLUMN to the path."
        raise Question(message, "action", [c.name for c in sheet.inputs if c.is_category])
    elif most is not None:
        arranging.keep_top_items(sheet, most)
    elif (count := np.count_nonzero(np.bincount(sheet["action"]))) > MAX_ARMS:
        raise Question(
            f"{sheet.file} has {count:,} items, and a decision may have {MAX_ARMS} arms. Add "
            f",top_items={MAX_ARMS} to keep the most chosen, or log one row for each candidate.",
            "top_items",
            [str(MAX_ARMS)],
        )
    if "action" in sheet:
        sheet.parts["action"] = sheet.parts["action"].compacted()


def _is_in_order(sheet: Sheet) -> bool:
    """Whether the rows are known to be in order of time: by a time, or by ids that rise."""
    if "time" in sheet:
        return True
    ids = sheet.parts.get("request")
    is_numbered = ids is not None and ids.levels is not None and ids.levels.dtype.kind in "iu"
    return is_numbered and bool((np.diff(sheet["request"]) >= 0).all())


def _roles_note(sheet: Sheet) -> str:
    signs = {"reward": "minus " * sheet.is_cost}
    text = "; ".join(
        f"the {_WORDS.get(role, role)} is {signs.get(role, '')}{sheet.name(role)!r}"
        for role in ROLES
        if role in sheet
    )
    return f"T{text[1:]}."
