"""Tell from its values how a log's rows hang together: times, requests, copies and counts."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mithridate.core.cells import NO, SECONDS_PER_UNIT, YES, infer_time_unit, is_compact_date
from mithridate.core.database import literal
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.data.columns import day_order, plain, quote_names
from mithridate.data.features import names_an_id
from mithridate.data.logs.description import NONE
from mithridate.data.logs.infer.features import grows_with
from mithridate.data.logs.infer.naming import Draft, mentions, name_reward, names_an_outcome
from mithridate.data.logs.roles import are_of_type, as_key, read_roles, row_hashes, time_unit_of
from mithridate.data.logs.rows import Arrangement

_SAMPLED_ROWS = 300_000
_MIN_ROWS_A_LIST = 1.5  # with fewer rows for each id, a repeated id is an accident
_NEARLY_ALL = 0.9
_HOUR, _MAX_SKEW, _MIN_EARLY = 3_600, 60, 0.01
_MIN_LEAD_RATIO = 100  # so many times nearer to the next impression, an event is not the last one's
_MIN_DISTINCT_ROWS, _OVER_CHANCE = 20, 5
_SET = (*YES, "1", "1.0")
_FLAGS = {*_SET, *NO, "0", "0.0"}
_COMPACT_FORMATS = {  # by their number of digits
    8: "%Y%m%d",
    10: "%Y%m%d%H",
    12: "%Y%m%d%H%M",
    14: "%Y%m%d%H%M%S",
    17: "%Y%m%d%H%M%S%g",
}
_MEANS = "avg average mean rate ratio ctr cvr per"
_SPREADSHEET_DAYS = 30_000, 60_000  # since 1900

# Each may also describe a request, so these only decide which answer is assumed.
_LIKELY_ACTIONS = ("offer", "product", "article", "ad", "banner", "message", "template", "model")


def infer_time(draft: Draft) -> None:
    """Find the column of times, and their unit, their format or the order of day and month."""
    table = draft.table
    if draft.is_open("time"):
        # A column `time` may hold hours or words. One of any name counts if it orders the rows.
        found = [at for at in draft.usual("time") if _is_time(draft, at)]
        dated = (at for at in draft.free if table.kind(at) == "time" and _is_sorted(draft, at))
        draft.take("time", found or [*dated][:1])
    if "time" not in draft or not draft.is_open("time_unit"):
        return
    name = draft.description.roles["time"]
    if table.kind(at := draft.tables.at(name)) in ("whole", "number"):
        if not np.isnan(values := table.numbers(at)).all():
            draft.state(time_unit=_time_unit(values, name))
    elif draft.given.dates == "auto" and not re.match(r"\d{4}", "".join(table.sample(at)[:1])):
        texts = list(map(str, table.categories(at).raw_levels))
        if len(orders := day_order(texts)) != 1:
            draft.ask(
                f"{draft.file}: in {name!r}, a date such as {texts[-1][:40]!r} could have its day "
                "or month first. Add ,dates=day-first or ,dates=month-first to the path.",
                {},
            )
        draft.state(dates="day-first" if True in orders else "month-first")


def _is_time(draft: Draft, at: int) -> bool:
    kind = draft.table.kind(at)
    if kind == "time" or plain(draft.table.columns[at]) != "time":
        return True
    return kind != "text" and _is_sorted(draft, at)


def _is_sorted(draft: Draft, at: int) -> bool:
    """Whether a column of numbers or times rises, or falls, through the table."""
    table = draft.table
    try:
        if table.kind(at) != "time":
            readings = [table.numbers(at)]
        else:
            readings = [table.times(at, None, one).values for one in ("month-first", "day-first")]
    except InputError:
        return False
    return any((one[1:] >= one[:-1]).all() != (one[1:] <= one[:-1]).all() for one in readings)


def _time_unit(values: NDArray[np.float64], name: str) -> str:
    least, most = np.nanmin(values), np.nanmax(np.abs(values))
    if (digits := len(f"{most:.0f}")) in _COMPACT_FORMATS:
        some = values[~np.isnan(values)][:: len(values) // _SAMPLED_ROWS + 1]
        days = some // 10 ** (digits - 8)
        if (some % 1 == 0).all() and is_compact_date(days).all():
            return _COMPACT_FORMATS[digits]
    is_serial = _SPREADSHEET_DAYS[0] <= least <= most <= _SPREADSHEET_DAYS[1]
    return "d" if is_serial else infer_time_unit(most, name)


def _are_impressions(draft: Draft) -> NDArray[np.bool_]:
    if "event" not in draft:
        return np.ones(draft.table.count(), bool)
    return are_of_type(draft.file, draft.read("event"), draft.description.impression or ())


def _sample(draft: Draft, *roles: str) -> pd.DataFrame:
    """Return the codes of some roles, for whole groups of rows by the first that the log has."""
    count = draft.table.count()
    arrays = {role: as_key(draft.read(role)) for role in roles if role in draft}
    keys, arrays["is_impression"] = next(iter(arrays.values())), _are_impressions(draft)
    rows = np.flatnonzero(pd.util.hash_array(keys) % (count // _SAMPLED_ROWS + 1) == 0)
    rows = rows if len(rows) else np.arange(min(count, _SAMPLED_ROWS))
    return pd.DataFrame({role: values[rows] for role, values in arrays.items()}, rows)


def _seconds(draft: Draft) -> float:
    """Return the seconds in one unit of the times."""
    return SECONDS_PER_UNIT[time_unit_of(draft.read("time"), draft.description)]


def infer_rows(draft: Draft) -> None:
    """Find how the rows form requests, and what one row stands for."""
    name_reward(draft)
    if "event" not in draft and "reward" in draft:
        _infer_count(draft)
    if "count" in draft or draft.description.group_by in ((), (NONE,)):
        draft.state(group_by=(), request=NONE if "count" in draft else draft.description.request)
    orders_positions = "position" in draft and draft.is_open("position_order")
    if orders_positions:
        draft.state(position_order=_text_positions(draft) or None)
    is_open = any(map(draft.is_open, ("group_by", "action", "chosen", "rows")))
    lists = _find_lists(draft) if is_open and draft.description.group_by != () else None
    if draft.is_open("action") or ("action" not in draft and not draft.description.group_by):
        _infer_action(draft, lists)
    if "event" in draft and not ("action" in draft and ("request" in draft or "user" in draft)):
        raise InputError(
            f"{draft.file}: to join the events in {draft.description.event!r} to their "
            "impressions, name the item's column and the request's or the user's, as in "
            ",action=COLUMN,request=COLUMN. If every row is an impression, add ,event=none."
        )
    if orders_positions and draft.description.position_order:
        _order_positions(draft)
    _infer_kind(draft, lists)


def _find_lists(draft: Draft) -> pd.DataFrame | None:
    """State `group_by`. If it makes lists, return a sample of their rows with their `group`."""
    roles = draft.description.roles
    by_id = _by_id(draft) if "request" in draft else None
    is_named, keys = "request" in draft.given.roles, tuple[str, ...]()
    if by_id is not None and (is_named or _are_lists(by_id)):
        lists, keys = by_id, ("request", "user")
    elif (lists := _by_time(draft)) is not None:
        keys = "user", "time"
        if draft.given.request is None:
            draft.state(request=NONE)  # The id is one of events or of impressions.
    elif by_id is not None and ("position" in draft or "chosen" in draft):
        lists, keys = by_id, ("request", "user")
    if draft.given.rows == "impressions" and "position" not in draft:
        keys = ()
    draft.fill(group_by=[roles[role] for role in keys if role in roles])
    is_list = lists is not None and ("chosen" in draft or _are_lists(lists, 1 + 1e-9))
    return lists if is_list else None


def _grouped(rows: pd.DataFrame, *keys: str) -> pd.DataFrame:
    rows = rows[rows["is_impression"]]
    return rows.assign(group=rows.groupby([key for key in keys if key in rows]).ngroup())


def _are_lists(rows: pd.DataFrame, least: float = _MIN_ROWS_A_LIST) -> bool:
    """Whether the groups have so many different rows on average."""
    is_told_apart = "action" in rows or "position" in rows
    keys = [key for key in ("group", "action", "position") if key in rows]
    count = len(rows.drop_duplicates(keys)) if is_told_apart else len(rows)
    return count >= least * max(rows["group"].nunique(), 1)


def _by_id(draft: Draft) -> pd.DataFrame | None:
    rows = _sample(draft, "request", "user", "time", "action", "position")
    shown, later = rows["request"][rows["is_impression"]], rows["request"][~rows["is_impression"]]
    links_nothing = (later >= 0).any() and not later.isin(shown).any()
    if links_nothing and draft.given.request is None and "user" in draft:
        draft.state(request=NONE)  # Each event has an id of its own.
        return None
    rows = _grouped(rows, "request", "user")
    if "time" in rows and draft.is_open("group_by"):
        # Ids that start again each day, or that name a session, would merge different requests.
        unpaid = rows
        if "event" not in draft and "reward" in draft:  # A click may come as a second row.
            unpaid = rows[np.nan_to_num(draft.read("reward").values[rows.index]) == 0]
        waits = unpaid.groupby("group")["time"].diff().dropna()
        if (waits.abs() * _seconds(draft) > _HOUR).mean() > 1 - _NEARLY_ALL:
            draft.ask(
                f"{draft.file}: rows with the same {draft.description.request!r} lie hours apart, "
                "so it does not tell requests apart. Add ,request=COLUMN or ,request=none to the "
                "path.",
                {"request": NONE},
            )
            return None
    if _are_lists(rows):
        _infer_position(draft, rows)
    return rows


def _by_time(draft: Draft) -> pd.DataFrame | None:
    """Without an id, the rows of one user and time form a list if their positions differ."""
    if "time" not in draft:
        return None
    rows = _grouped(_sample(draft, "time", "user", "action", "position"), "time", "user")
    if not _are_lists(rows):
        return None
    _infer_position(draft, rows)
    is_list = "position" in draft and _differs_within(rows, draft.read("position").values)
    return rows if is_list else None


def _differs_within(lists: pd.DataFrame, values: NDArray[Any]) -> bool:
    """Whether nearly every row of a list has a value of its own, though the lists share values."""
    rows = lists.assign(own=values[lists.index])
    if keys := [key for key in ("action", "position") if key in rows]:
        rows = rows.drop_duplicates(["group", "own", *keys])
    distinct = len(rows.drop_duplicates(["group", "own"]))
    return distinct >= _NEARLY_ALL * len(rows) and distinct > rows["own"].nunique()


def _infer_position(draft: Draft, lists: pd.DataFrame) -> None:
    if draft.is_open("position") and "chosen" not in draft:
        named = draft.called(".*(position|pos|slot|index|idx)|rank")
        whole = [at for at in named if re.fullmatch(r"[\d.]+", "".join(draft.table.sample(at)))]
        found = [at for at in whole if _differs_within(lists, draft.table.categories(at).values)]
        draft.take("position", found if len(found) == 1 else [])


def _text_positions(draft: Draft) -> list[str]:
    levels = draft.table.categories(draft.tables.at(draft.description.roles["position"])).raw_levels
    texts = [str(level) for level in levels if level is not None]
    return [] if all(re.fullmatch(r"-?\d+(\.\d*)?", text) for text in texts) else texts


def _order_positions(draft: Draft) -> None:
    """Order positions that are no numbers by their mean reward."""
    columns = read_roles(draft.tables, draft.description)
    positions, rewards = columns["position"], pd.Series(np.nan_to_num(columns["reward"].values))
    means = rewards.groupby(positions.values).mean().sort_values(ascending=False, kind="stable")
    levels = positions.raw_levels[means.index]
    draft.state(position_order=[str(level) for level in levels if level is not None])
    draft.notes.append(f"The positions in {positions.name!r} are ordered by their mean reward.")


def _infer_action(draft: Draft, lists: pd.DataFrame | None) -> None:
    """Find an item that has no usual name: in lists it differs from row to row, and it recurs."""
    table = draft.table
    sizes = {
        at: np.bincount(table.categories(at).values)
        for at, name in draft.free.items()
        if table.kind(at) == "text" or (table.kind(at) == "whole" and names_an_id(name))
    }
    if lists is None:
        found = [at for at in sizes if 2 <= len(sizes[at]) <= MAX_ARMS]
    else:
        found = [at for at in sizes if _differs_within(lists, table.categories(at).values)]
    # An experiment gives its arms equal shares, so the most even column is the likeliest.
    found.sort(key=lambda at: sizes[at].max() / max(sizes[at].min(), 1))
    found.sort(key=lambda at: plain(table.columns[at]) not in _LIKELY_ACTIONS)
    choices = [table.columns[at] for at in found]
    ids = list(filter(names_an_id, choices))
    if lists is not None and len(ids) == 1:
        draft.state(action=ids[0])
    elif lists is None or choices or "position" in draft:
        offer = (
            f"it could be {quote_names(choices)}"
            if choices
            else f"it has {quote_names(table.columns)}"
        )
        other = "" if lists is None else ", or ,action=none if the candidates have no ids"
        draft.ask(
            f"{draft.file} does not say which column holds the action, the item that was shown: "
            f"{offer}. Add ,action=COLUMN to the path{other}.",
            {"action": (ids or choices)[0]} if choices and draft.is_open("action") else {},
        )


def _infer_count(draft: Draft) -> None:
    """Beside single clicks, `impressions` or `views` describe an item, and count nothing."""
    table, reward = draft.table, draft.description.roles["reward"]
    found = [at for at in draft.usual("count") if table.kind(at) != "text"]
    kept = draft.tables.named(draft.given.keep)
    names = [table.columns[at] for at in found if table.columns[at] not in kept]
    if not names or not draft.is_open("count") or draft.given.rows in ("impressions", "candidates"):
        return
    paid, is_plural = np.nan_to_num(draft.read("reward").values), _names_totals(reward)
    are_clicks = ((paid <= table.numbers(found[0])) & (paid % 1 == 0)).all()
    if draft.given.rows or (paid.max() > 1 and is_plural and are_clicks):
        draft.take("count", found)
    elif (
        paid.max() > 1 or is_plural or mentions(reward, _MEANS) or plain(names[0]) in ("count", "n")
    ):
        draft.ask(
            f"{draft.file}: {names[0]!r} may be the number of impressions that each row stands "
            f"for. If it is, add ,count={names[0]} to the path, and otherwise ,count=none.",
            {"count": names[0]},
        )


def _names_totals(name: str) -> bool:
    is_rating = mentions(name, "star rating score second minute")
    is_plural = re.search("[^s]s$", plain(name)) and not is_rating
    return bool(is_plural or re.search(r"(count|sum)$|total", plain(name)))


def _infer_kind(draft: Draft, lists: pd.DataFrame | None) -> None:
    """Tell whether a row is an impression or a candidate, or holds totals or means."""
    description = draft.description
    if ("count" in draft) != (description.rows in ("totals", "means")) and description.rows:
        raise InputError(
            f"{draft.file}: rows that hold totals or means, and no others, have a count."
        )
    if description.rows == "candidates" and not description.group_by:
        raise InputError(
            f"{draft.file}: candidates need their request. Add ,request=COLUMN to the path."
        )
    if "count" in draft:
        reward = draft.read("reward" if "reward" in draft else "cost")
        are_means = mentions(reward.name, _MEANS)
        grows = grows_with(np.abs(np.nan_to_num(reward.values)), draft.read("count").values)
        draft.fill(
            rows="totals" if not are_means and (grows or _names_totals(reward.name)) else "means"
        )
    elif lists is not None and description.group_by and description.rows != "impressions":
        _infer_candidates(draft, lists)
    draft.fill(rows="impressions")


def _infer_candidates(draft: Draft, lists: pd.DataFrame) -> None:
    """Find what marks the rows that were shown, if a request also has others."""
    columns = read_roles(draft.tables, draft.description)
    rewards = pd.Series(columns["reward"].values[lists.index], lists.index)
    if "chosen" in draft:
        is_shown = columns["chosen"].values == 1
        # Exports fill the other rows' rewards with blanks, zeros, or copies of the chosen row's.
        is_copy = rewards.groupby(lists["group"]).nunique().max() == 1
        has_own = rewards.notna().all() and rewards[~is_shown[lists.index]].any() and not is_copy
        if has_own and draft.given.chosen is None:
            draft.state(chosen=NONE)
        draft.fill(rows="impressions" if is_shown.all() else "candidates")
        return
    draft.take("chosen", _flags(draft, lists, rewards))
    marks = ["position"] if "position" in draft else ["propensity"]
    if marks != ["position"] and draft.given.blank == "refuse" and "event" not in draft:
        marks.append("reward")
    for column in (columns[role] for role in marks if role in columns):
        if column.is_missing[_are_impressions(draft)].any():
            draft.fill(chosen=column.name)
    if "chosen" in draft or "position" not in draft:
        draft.fill(rows="candidates")
    if "propensity" in draft and not ("chosen" in draft or "position" in draft or draft.given.rows):
        draft.ask(
            f"{draft.file} has propensities and several rows for a request, but does not say which "
            "were shown. Add ,chosen=COLUMN or ,position=COLUMN to the path; or ,propensity=none "
            "if every row holds what that item would have paid.",
            {},
        )


def _flags(draft: Draft, lists: pd.DataFrame, rewards: "pd.Series[float]") -> list[int]:
    """Find the one column that marks equally many rows of each request, which alone are paid."""
    table, is_paid, found = draft.table, rewards.fillna(0) != 0, []
    for at, name in draft.free.items():
        if names_an_outcome(name) or not {text.lower() for text in table.sample(at)} <= _FLAGS:
            continue
        is_set = table.each(f"coalesce(lower(c{at}::VARCHAR) IN {literal(_SET)}, false)")
        marks = pd.Series(is_set[lists.index], lists.index)
        counts = marks.groupby(lists["group"]).sum().unique()
        is_regular = len(counts) == 1 and (counts[0] == 1 or "position" in draft)
        if is_regular and not (marks.all() or is_paid[~marks].any() or is_paid[marks].all()):
            found.append(at)
    return found if len(found) == 1 else []


def infer_copies(draft: Draft) -> None:
    """Decide whether equal rows are copies. Without ids, they are so only beyond chance."""
    description = draft.description
    if description.group_by or "request" in draft or "count" in draft:
        draft.fill(repeats="drop" if "action" in draft and "count" not in draft else "keep")
    if not draft.is_open("repeats"):
        return
    rows = pd.DataFrame({"content": row_hashes(draft.tables, description, with_time=False)})
    if "time" in draft:
        rows["time"] = times = as_key(draft.read("time"))
        shuffled = rows.assign(time=np.random.default_rng(0).permutation(times))
        is_precise = (np.round(times * _seconds(draft), 3) % _HOUR != 0).any()
        if is_precise and rows.duplicated().sum() >= _OVER_CHANCE * shuffled.duplicated().sum():
            draft.state(repeats="drop")
            return
    # If every row comes a multiple of n times, the whole log was delivered n times.
    counts = rows.value_counts(sort=False).to_numpy()
    deliveries = int(np.gcd.reduce(counts)) if len(counts) >= _MIN_DISTINCT_ROWS else 1
    draft.state(repeats=deliveries if deliveries > 1 else "keep")


def infer_skew(draft: Draft) -> None:
    """Allow for another clock, if events come just before an impression and long after any."""
    if not (draft.is_open("skew") and "event" in draft and "time" in draft and "user" in draft):
        return
    rows = _sample(draft, "user", "request", "time", "action", "position")
    arrays = {str(name): values.to_numpy() for name, values in rows.items()}
    leads = Arrangement(draft.table.database, arrays).leads(_MIN_LEAD_RATIO) * _seconds(draft)
    leads = leads[leads <= _MAX_SKEW]
    is_skewed = len(leads) > _MIN_EARLY * np.count_nonzero(~arrays["is_impression"])
    draft.state(skew=math.ceil(leads.max()) if is_skewed else 0)
    if is_skewed:
        draft.notes.append(f"An event may precede its impression by {draft.description.skew:g} s.")
