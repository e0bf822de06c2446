"""Write the queries that reshape a table into a log's rows, for its owner to read and edit.

Every name and value from the file is quoted, and so stays text.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from mithridate.core.cells import NO_USER
from mithridate.core.database import identifier, literal
from mithridate.data.columns import are_dates, plain, quote_names, usual_columns
from mithridate.data.logs.infer.naming import Draft, mentions
from mithridate.data.logs.log import check_rows
from mithridate.data.logs.roles import time_units
from mithridate.data.table import Table

_SAMPLED_ROWS = 500
_REWARDS = "click clicked reward conversion converted label purchased bought"
_MARKED = re.compile(r"\S+-[01]")  # an item and its click, as in the MIND data
_OTHER_IDS = "(anonymous|anon|device|cookie|client|visitor|guest|browser|userpseudo|session)id"


class _List(NamedTuple):
    """A column with a list in each cell."""

    name: str
    sql: str  # for it as a list
    cells: list[list[Any]]  # a sample

    @property
    def members(self) -> list[Any]:
        return [member for cell in self.cells for member in cell]


def unnest_lists(draft: Draft) -> None:
    """Give each item of a list a row of its own, if the table has one row for a whole list."""
    given, table = draft.given, draft.table
    if given.query is not None or given.rows or given.action:
        return
    has_action, has_reward = (usual_columns(table.columns, role) for role in ("action", "reward"))
    if has_action and any("event" in plain(name) for name in table.columns):
        return
    if (
        has_action
        and has_reward
        and not any(text[:1] == "[" for text in table.head()[has_reward[0]])
    ):
        return
    if not (lists := _lists_of(table)):
        return
    if query := _unnesting(table, lists):
        draft.state(query=query, action="item_id" if " AS item_id" in query else None)
    elif not has_action and not has_reward and (lists := [o for o in lists if "' ')" not in o.sql]):
        draft.ask(
            f"{draft.file} has a list in each cell of {quote_names([one.name for one in lists])}, "
            "and a log needs a row for each item. Give a query in the table [data], such as: "
            f"SELECT *, unnest({lists[0].sql}) AS item_id, {_position(lists[0])} FROM source",
            {},
        )


def has_known_lists(table: Table) -> bool:
    """Tell whether a table is a log with one row for each list, in one of the usual layouts."""
    return table.query is None and _unnesting(table, _lists_of(table)) is not None


def _lists_of(table: Table) -> list[_List]:
    """Find the columns that hold lists: as their type, as JSON, or as words between marks."""
    if not any(map(_may_be_lists, table.head())):
        return []
    check_rows(table.file, table.count_unloaded())
    source, found = table.source().limit(_SAMPLED_ROWS), []
    for name, kind in zip(source.columns, source.types, strict=True):
        column = identifier(name)
        if kind.id not in ("list", "array", "varchar"):
            continue
        sql = column
        if kind.id == "varchar":
            texts = [text for (text,) in source.select(column).fetchall() if text]
            marks = [
                mark for mark in "|;, " if 2 * sum(mark in text for text in texts) > len(texts)
            ]
            if texts and all(text.startswith("[") for text in texts):
                sql = f"try_cast({column} AS VARCHAR[])"
            elif marks or mentions(name, _REWARDS):
                mark = marks[0] if marks else next((m for m in "|;," if m in "".join(texts)), " ")
                sql = f"string_split({column}, {literal(mark)})"
            else:
                continue
        cells = source.select(f"to_json({sql})::VARCHAR").fetchall()
        found.append(_List(name, sql, [json.loads(cell or "[]") for (cell,) in cells]))
    return [one for one in found if one.members]


def _may_be_lists(cells: Sequence[str]) -> bool:
    return any(re.search(r"^\[|[|;, ]", cell) for cell in cells) and not are_dates(cells)


def _unnesting(table: Table, lists: Sequence[_List]) -> str | None:
    """Return a query for one of the usual layouts of lists, if these have one."""
    for one in lists:
        first, item = one.members[0], f"unnest({one.sql})"
        if isinstance(first, dict) and usual_columns(list(first), "action"):
            has_position = any(re.search("pos|index|rank|slot", plain(key)) for key in first)
            added = [f"unnest({one.sql}, max_depth := 2)", _position(one)]
            return _select(table, [one], added[:1] if has_position else added)
        if all(_MARKED.fullmatch(str(member)) for member in one.members):
            added = [f"{item}[:-3] AS item_id", _position(one), f"{item}[-1] AS click"]
            return _select(table, [one] if table.has_header else lists, added)
    for paid in (one for one in lists if mentions(one.name, _REWARDS)):
        for shown in (one for one in lists if one is not paid):
            if query := _pairing(table, shown, paid):
                return query
    return None


def _pairing(table: Table, shown: _List, paid: _List) -> str | None:
    """Return a query if one list holds a flag for each item of the other, or those clicked."""
    added = [f"unnest({shown.sql}) AS item_id", _position(shown)]
    cells = list(zip(shown.cells, paid.cells, strict=True))
    are_flags = len(set(map(str, paid.members))) <= 2 < len(set(map(str, shown.members)))
    if are_flags and all(len(items) == len(flags) for items, flags in cells):
        return _select(table, [shown, paid], [*added, f"unnest({paid.sql}) AS click"])
    if 2 * sum(item in items for items, clicked in cells for item in clicked) <= len(paid.members):
        return None
    # As events, clicks on items that a list does not hold stay in the account.
    impressions = _select(table, [shown, paid], [*added, "'impression' AS event"])
    clicks = _select(table, [shown, paid], [f"unnest({paid.sql}) AS item_id", "'click' AS event"])
    return f"{impressions}\nUNION ALL BY NAME\n{clicks}"


def _position(one: _List) -> str:
    return f"generate_subscripts({one.sql}, 1) AS position"


def _select(table: Table, lists: Sequence[_List], added: Sequence[str]) -> str:
    """Select the other columns too, and number the requests if nothing else tells them apart."""
    names = table.source().columns
    # The row's own item, if it has one, is the page that the list was shown on.
    unwanted = [one.name for one in lists] + [
        n for n in names if plain(n) in ("itemid", "position", "click")
    ]
    renamed = {} if table.has_header else _headerless_roles(table, unwanted)
    columns = [f"{identifier(name)} AS {role}" for role, name in renamed.items()]
    if table.has_header:
        columns.append(f"* EXCLUDE ({', '.join(map(identifier, dict.fromkeys(unwanted)))})")
    is_stream = any("event" in plain(name) for name in names)
    if not (usual_columns([*names, *renamed], "request") or is_stream):
        columns.insert(0, "row_number() OVER () AS request_id")
    return "SELECT\n    " + ",\n    ".join([*columns, *added]) + "\nFROM source"


def _headerless_roles(table: Table, unwanted: Sequence[str]) -> dict[str, str]:
    """Name a first column of whole numbers, a first one of text, and a first one of times."""
    roles: dict[str, str] = {}
    for at, name in enumerate(table.columns):
        role = {"whole": "request_id", "text": "user_id", "time": "timestamp"}.get(table.kind(at))
        if role and (name not in unwanted or role == "timestamp"):
            roles.setdefault(role, name)
    return roles


def mend_columns(draft: Draft) -> None:
    """Bring times in several units to seconds, and fill blank users that events are joined by."""
    if draft.given.query is not None or draft.given.rows:
        return
    table, changes = draft.table, _in_seconds(draft) | _with_other_ids(draft)
    if changes and (table.query or changes.keys() <= set(table.source().columns)):
        replaced = ",\n    ".join(f"{sql} AS {identifier(name)}" for name, sql in changes.items())
        rows = f"(\n{table.query}\n)" if table.query else "source"
        draft.state(query=f"SELECT * REPLACE (\n    {replaced}\n)\nFROM {rows}")
    draft.tables.load(draft.description)


def _in_seconds(draft: Draft) -> dict[str, str]:
    description = draft.description
    if description.time_unit == draft.given.time_unit or description.time_format:
        return {}
    name = description.roles["time"]
    if len(time_units(draft.table.numbers(draft.tables.at(name)))) < 2:
        return {}
    draft.state(time_unit="s")
    cases = (f"WHEN {identifier(name)} >= 1e{8 + zeros} THEN 1e{zeros}" for zeros in (9, 6, 3))
    return {name: f"{identifier(name)} / CASE {' '.join(cases)} ELSE 1 END"}


def _with_other_ids(draft: Draft) -> dict[str, str]:
    """Where no request links an event to its impression, a visitor's other id has to."""
    roles, table = draft.description.roles, draft.table
    if not {"event", "user"} <= roles.keys() or plain(roles.get("request", "eventid")) != "eventid":
        return {}
    is_blank = draft.read("user").is_missing
    others = [
        at for at in draft.called(_OTHER_IDS) if not table.categories(at).is_missing[is_blank].all()
    ]
    if not others:
        return {}
    user, other = (
        f"{identifier(one)}::VARCHAR" for one in (roles["user"], table.columns[others[0]])
    )
    if table.exists(f"lower(c{draft.tables.at(roles['user'])}::VARCHAR) IN {literal(NO_USER)}"):
        user = f"IF(lower({user}) IN {literal(NO_USER)}, NULL, {user})"
    return {roles["user"]: f"coalesce({user}, {other})"}
