"""Gather a log's rows into requests, in order of time, and tell which rows were shown."""

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.datasets.columns import Question, counted, listing, plain
from mithridate.datasets.frames import Column
from mithridate.datasets.logs.tabular.sheet import Sheet, joint_key, starts_of
from mithridate.datasets.options import TableLogOptions

# With fewer rows for each id, a repeated id is an accident, and marks no list.
_LEAST_ROWS_A_REQUEST = 1.5


def keep_position(sheet: Sheet, only: str) -> None:
    positions = sheet.parts.pop("position")
    assert positions.levels is not None
    found = [str(level) for level in positions.levels]
    if only not in found:
        raise InputError(f"{sheet.file} has no position {only!r}; it has {listing(found)}.")
    sheet.record(position=(positions.name, positions.levels.tolist()[found.index(only)]))
    sheet.drop(positions.values != found.index(only), f"another position than {only}")


def gather_requests(sheet: Sheet, is_named: bool) -> None:
    """Sort the rows by request and position. `is_named` if the user named the request's column."""
    if "time" in sheet and (sheet["time"][1:] <= sheet["time"][:-1]).all():
        is_constant = sheet["time"][0] == sheet["time"][-1]
        sheet.take(np.arange(len(sheet))[:: 1 if is_constant else -1])
    key = _request_key(sheet, is_named)
    order = np.argsort(key, kind="stable")
    firsts = np.flatnonzero(starts := starts_of(key[order]))
    # Ties in time go by id, so that the order of the rows makes no difference.
    when = sheet["time"][order] if "time" in sheet else order
    ranks = np.argsort(np.argsort(np.minimum.reduceat(when, firsts), kind="stable"))
    requests = np.empty(len(sheet), np.int32)
    requests[order] = ranks[np.cumsum(starts) - 1]
    order = np.argsort(joint_key([requests, sheet.key("position")], len(sheet)), kind="stable")
    sheet.take(order)
    sheet.requests = requests[order]
    if (np.diff(sheet.numbers) < 0).any():
        ties = ("request", "user", "position") if "request" in sheet else ("user", "position")
        is_list = sheet.requests[-1] + 1 < len(sheet)
        sheet.record(order=sheet.names("time", *(ties if is_list else ())))


def _request_key(sheet: Sheet, is_named: bool) -> NDArray[np.int64]:
    """Without an id, rows of one user and time form a list if their positions differ."""
    if "request" in sheet:
        key = sheet.key("request", "user")
        if is_named or "position" in sheet or "chosen" in sheet or _repeats(key):
            return key
    elif "position" in sheet and "time" in sheet and "count" not in sheet:
        key = sheet.key("time", "user")
        if _repeats(key) and starts_of(np.sort(sheet.key("time", "user", "position"))).all():
            return key
    return np.arange(len(sheet))


def _repeats(key: NDArray[np.int64]) -> bool:
    return bool(len(key) >= _LEAST_ROWS_A_REQUEST * np.count_nonzero(starts_of(np.sort(key))))


def mark_shown_rows(sheet: Sheet, options: TableLogOptions) -> None:
    is_shown = _are_shown(sheet, options)
    sheet.is_full = is_shown is None
    if sheet.is_full:
        sheet.add_caveat("holds only the candidates that were shown")
    if is_shown is not None and not is_shown.all():
        sheet.shown_rows = np.flatnonzero(is_shown)
        marks = (role for role in ("position", "propensity", "reward") if role in sheet)
        filled = None if "chosen" in sheet else sheet.name(next(marks))
        sheet.record(chosen=sheet.name("chosen"), filled=filled)
        if not (lengths := np.bincount(sheet.requests, is_shown)).all():
            row = np.searchsorted(sheet.requests, lengths.argmin())
            raise InputError(f"{sheet.where(row)}: its request has no chosen row.")


def _are_shown(sheet: Sheet, options: TableLogOptions) -> NDArray[np.bool_] | None:
    """None if every row is a candidate with a reward of its own."""
    if "chosen" in sheet:
        flags = np.nan_to_num(sheet["chosen"])
        if (odd := ~np.isin(flags, (0, 1))).any():
            raise InputError(f"{sheet.where(odd.argmax())}: a row is chosen (1) or not (0).")
        is_shown = np.asarray(flags == 1)
        return is_shown if _are_fillers(sheet, is_shown) else None
    if sheet.requests[-1] + 1 == len(sheet):
        sheet.require("position")
        return np.ones(len(sheet), bool)
    if options.chosen is None and (flag := _find_flag(sheet)) is not None:
        sheet.inputs.remove(flag)
        sheet.parts["chosen"] = flag
        return _is_one(flag)
    if "position" in sheet:
        return ~sheet.parts["position"].is_missing
    for role in ("propensity", "reward"):
        tells = role in sheet and (role == "propensity" or options.blank == "refuse")
        if tells and (gaps := sheet.parts[role].is_missing).any():
            return ~gaps
    if "propensity" in sheet:
        raise Question(
            f"{sheet.file} has propensities and several rows for a request, but does not say which "
            "were shown. Add ,chosen=COLUMN or ,position=COLUMN to the path; or ,propensity=none "
            "if every row holds what that item would have paid.",
            "chosen",
            [column.name for column in sheet.inputs if _is_one(column).any()],
        )
    return None


def _are_fillers(sheet: Sheet, is_shown: NDArray[np.bool_]) -> bool:
    """Exports fill the other rows' rewards with blanks, zeros, or copies of the chosen row's."""
    paid, requests = sheet["reward"], sheet.requests
    is_copy = (paid == paid[np.searchsorted(requests, requests)]).all()
    return bool(np.isnan(paid).any() or not paid[~is_shown].any() or is_copy)


def _is_one(column: Column) -> NDArray[np.bool_]:
    """Where a column from 0 to 1, or of yes and no, is set. Nowhere, for any other."""
    if column.levels is None:
        is_flag = column.is_number and not np.any((column.values > 1) | (column.values < 0))
        return np.asarray(column.values == 1) if is_flag else np.zeros(len(column.values), bool)
    words = np.array([plain(str(level)) for level in column.levels[:4]])
    if len(words) > 3:
        return np.zeros(len(column.values), bool)
    return np.asarray(np.isin(words, ("true", "yes", "y", "1"))[column.values])


def _find_flag(sheet: Sheet) -> Column | None:
    """A column that marks equally many rows of each request, which alone are ever paid."""
    is_paid, requests, found = np.nan_to_num(sheet["reward"]) != 0, sheet.requests, []
    for column in sheet.inputs:
        if not (marks := _is_one(column))[: np.searchsorted(requests, 1)].any():
            continue
        counts = np.bincount(requests, marks)
        is_regular = 0 < counts[0] == counts.min() == counts.max() and not marks.all()
        is_list = counts[0] == 1 or "position" in sheet
        if is_regular and is_list and not is_paid[~marks].any() and not is_paid[marks].all():
            found.append(column)
    return found[0] if len(found) == 1 else None


def positions_of(sheet: Sheet) -> NDArray[np.int16]:
    """Of the rows shown, counted from 0."""
    requests, rows = sheet.requests, np.arange(len(sheet))[sheet.shown_rows]
    if "position" in sheet and (len(rows) > requests[-1] + 1 or not sheet.lists_candidates):
        positions = _ranks(sheet, rows)
    else:
        sheet.parts.pop("position", None)
        positions = np.zeros(len(rows), np.int16)
    key = joint_key([requests[rows], positions], len(rows))
    order = np.argsort(key, kind="stable")
    if (is_second := ~starts_of(key[order])).any():
        place = sheet.where(rows[order[is_second.argmax()]])
        if "position" in sheet:
            raise InputError(
                f"{place} is its request's second item in that position. If "
                f"{sheet.name('request')!r} marks no single list, add ,request=none to the path."
            )
        raise InputError(
            f"{place} is its request's second chosen row. For a ranked list, add ,position=COLUMN."
        )
    return positions


def _ranks(sheet: Sheet, rows: NDArray[np.intp]) -> NDArray[np.int16]:
    column = sheet.parts["position"].take(rows).compacted()
    assert column.levels is not None
    if (gaps := column.is_missing).any():
        raise InputError(f"{sheet.where(rows[gaps.argmax()])}: the position is missing.")
    if len(column.levels) > MAX_ARMS:
        raise InputError(
            f"{sheet.file} has {len(column.levels):,} positions in {column.name!r}; the limit is "
            f"{MAX_ARMS}. If it is no place in a list, add ,position=none to the path."
        )
    if not any(isinstance(level, str) and not level.isdecimal() for level in column.levels):
        order = np.argsort(column.levels.astype(int))
    else:
        paid = np.bincount(column.values, np.nan_to_num(sheet["reward"][rows]))
        order = np.argsort(-paid / np.bincount(column.values), kind="stable")
        sheet.notes.append(f"The positions in {column.name!r} are ordered by their mean reward.")
    return np.asarray(np.argsort(order)[column.values], np.int16)


def keep_top_items(sheet: Sheet, most: int) -> None:
    """Propensities become chances given that one of these items is shown."""
    counts, before = np.bincount(sheet["action"], sheet.get("count")), sheet.requests[-1] + 1
    is_kept = np.isin(sheet["action"], np.argsort(-counts, kind="stable")[:most])
    sheet.add_caveat(f"was audited on the {counted(most, 'most chosen item')} alone")
    sheet.drop(~is_kept, f"not among the {counted(most, 'most chosen item')}")
    sheet.requests = np.cumsum(starts_of(sheet.requests[is_kept]), dtype=np.int32) - 1
    if "propensity" in sheet:
        sheet["propensity"] = sheet["propensity"] * before / (sheet.requests[-1] + 1)
