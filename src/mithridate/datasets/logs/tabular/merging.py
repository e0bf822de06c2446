"""Leave one row for each showing: join its later events to it, and drop what was sent twice."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mithridate.core.errors import InputError
from mithridate.datasets.columns import Question, counted, listing, plain, usual_columns
from mithridate.datasets.frames import Column, seconds_of
from mithridate.datasets.logs.provenance import Merge
from mithridate.datasets.logs.tabular.roles import SHOWINGS
from mithridate.datasets.logs.tabular.sheet import Sheet, joint_key, starts_of
from mithridate.datasets.options import TableLogOptions

_HOUR = 3_600
_LEAST_DISTINCT_ROWS = 20
_OVER_CHANCE = 5


def merge_rows(sheet: Sheet, options: TableLogOptions) -> None:
    is_reply = _replies(sheet, options.reward) if "event" in sheet else np.zeros(len(sheet), bool)
    sheet.require("request", "action", "time")
    if "request" in sheet and "time" in sheet:
        _refuse_reused_ids(sheet, is_reply)
    if is_reply.any() or ("request" in sheet and "action" in sheet and options.repeats == "drop"):
        _join(sheet, is_reply)
    if "request" not in sheet and "count" not in sheet and options.repeats == "drop":
        sheet.record(drops_copies=bool((copies := _copies(sheet)).any()))
        sheet.drop(copies, "copies of other rows; if they are not, add ,repeats=keep")


def _replies(sheet: Sheet, wanted: str | None) -> NDArray[np.bool_]:
    """Which rows are no showings. If no column holds the reward, one type of event is it."""
    sheet.require("event")
    events = sheet.parts["event"]
    assert events.levels is not None
    kinds = [plain(str(level)) for level in events.levels]
    # If a mail is both sent and delivered, the commoner is its showing.
    counts = np.bincount(events.values) + len(sheet) * np.isin(kinds, SHOWINGS.split())
    shows = np.array(kinds) == kinds[counts.argmax()]
    others = sorted({kind for kind, is_shown in zip(kinds, shows, strict=True) if not is_shown})
    merge = Merge((), events.name, tuple(events.levels[shows].tolist()))
    if "reward" not in sheet:
        usual = [others[at] for at in usual_columns(others, "reward")] or others
        paying = [kind for kind in others if kind == plain(wanted)] if wanted else usual
        if len(paying) != 1:
            raise Question(
                f"{sheet.file} does not say which type of event in {events.name!r} is the reward: "
                f"it has {listing(others)}. Add ,reward=TYPE to the path.",
                "reward",
                others,
            )
        pays = np.array(kinds) == paying[0]
        merge = merge._replace(rewards=tuple(events.levels[pays].tolist()))
        rewards = pays[events.values].astype(float)
        sheet.parts["reward"] = Column(wanted or paying[0], rewards, is_feature=False)
    sheet.record(merge=merge)
    sheet["reward"] = np.where(
        shows[events.values], np.nan_to_num(sheet["reward"]), sheet["reward"]
    )
    return np.asarray(~shows[events.values])


def _refuse_reused_ids(sheet: Sheet, is_reply: NDArray[np.bool_]) -> None:
    """Ids that start again each day, or that name a session, would merge different requests."""
    rows = np.flatnonzero(~is_reply & (np.nan_to_num(sheet["reward"]) == 0))
    key = sheet.key("request", "user")[rows]
    order = np.argsort(key, kind="stable")
    waits = np.abs(np.diff(seconds_of(sheet.parts["time"])[rows[order]]))[
        ~starts_of(key[order])[1:]
    ]
    if len(waits) and np.mean(waits > _HOUR) > 0.1:
        raise Question(
            f"{sheet.file}: rows with the same {sheet.name('request')!r} lie hours apart, so it "
            "does not tell requests apart. Add ,request=COLUMN or ,request=none to the path.",
            "request",
            ["none"],
        )


def _join(sheet: Sheet, is_reply: NDArray[np.bool_]) -> None:
    """A reply belongs to its request's showing of the item, or else to its user's last one."""
    if "request" in sheet and "action" in sheet:
        # A reply may name no user. An item in two positions of one list is two showings.
        key = sheet.key("request", "action", *([] if is_reply.any() else ["user"]))
        keys = sheet.names("request", "action", *([] if is_reply.any() else ["user", "position"]))
        places = np.where(is_reply, 0, sheet.key("position"))
        order = np.argsort(
            joint_key([key, is_reply.astype(np.int8), places], len(sheet)), stable=True
        )
        starts = starts_of(key[order]) | (starts_of(places[order]) & ~is_reply[order])
    elif "user" in sheet and "action" in sheet:
        key, keys = sheet.key("user", "action"), sheet.names("user", "action")
        order = np.lexsort((is_reply & ("time" in sheet), sheet.key("time"), key))
        starts = starts_of(key[order]) | ~is_reply[order]
    else:
        raise InputError(
            f"{sheet.file}: to join the events in {sheet.name('event')!r} to their showings, name "
            "the item's column and the request's or the user's, as in ,action=COLUMN,"
            "request=COLUMN. If every row is a showing, add ,event=none."
        )
    if starts.all() and not is_reply.any():
        return
    heads = order[starts]
    if is_reply[heads].sum() > is_reply.sum() / 2:
        return  # Each row is a showing, and its type says what came of it.
    merge = sheet.provenance.merge or Merge(())
    sheet.record(merge=merge._replace(keys=keys, to_latest="request" not in sheet))
    for role in {"reward", "value", "spend", "chosen"} & sheet.parts.keys():
        values = sheet[role].copy()
        most, least = (
            f.reduceat(values[order], np.flatnonzero(starts)) for f in (np.fmax, np.fmin)
        )
        values[heads] = np.where(most >= -least, most, least)
        sheet[role] = values
    sheet.notes.append(
        f"Joined {counted(len(sheet) - len(heads), 'row')} to the first with the same "
        f"{'request' if 'request' in sheet else 'user'} and item, as later events or copies."
    )
    sheet.take(heads := np.sort(heads))
    sheet.drop(is_reply[heads], "events whose showing is not in the log")


def _copies(sheet: Sheet) -> NDArray[np.bool_]:
    """Without ids, equal rows may be different decisions. They are copies only beyond chance."""
    content = np.zeros(len(sheet), np.uint64)
    for column in (*sheet.inputs, *(c for role, c in sheet.parts.items() if role != "time")):
        content = _mixed(content, column)
    if "time" not in sheet:
        return _multiples(content)
    time = sheet.parts["time"]
    rows = _mixed(content, time)
    if not (repeats := _count_repeats(rows)):
        return np.zeros(len(sheet), bool)
    shuffled = replace(time, values=np.random.default_rng(0).permutation(time.values))
    is_precise = (seconds_of(time) % _HOUR != 0).any()
    if not is_precise or repeats < _OVER_CHANCE * _count_repeats(_mixed(content, shuffled)):
        return _multiples(rows)
    is_copy = np.ones(len(sheet), bool)
    is_copy[np.unique(rows, return_index=True)[1]] = False
    return is_copy


def _mixed(hashes: NDArray[np.uint64], column: Column) -> NDArray[np.uint64]:
    for values in column.values.reshape(len(hashes), -1).T:
        wide = values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
        hashes = (hashes ^ wide.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _count_repeats(rows: NDArray[np.uint64]) -> int:
    return int(np.count_nonzero(~starts_of(np.sort(rows))))


def _multiples(rows: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """If every row comes a multiple of n times, the whole log was delivered n times."""
    is_copy = np.zeros(len(rows), bool)
    counts = np.diff(np.flatnonzero(np.append(starts_of(np.sort(rows)), True)))
    if len(counts) >= _LEAST_DISTINCT_ROWS and (times := np.gcd.reduce(counts)) > 1:
        is_copy[np.argsort(rows, kind="stable")] = np.arange(len(rows)) % times != 0
    return is_copy
