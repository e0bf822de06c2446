"""The lines that deploy a chain of rules on a team's rows, as pandas loads them from its log."""

from collections.abc import Iterator

from mithridate.bandits.model.schema import Schema
from mithridate.bandits.worlds.table_schema import TableSchema
from mithridate.data.columns import counted, plain
from mithridate.data.logs.description import Description
from mithridate.data.logs.log import Provenance
from mithridate.rules import Rule

_UNKNOWN = "has one row for each item shown, with the columns named above"


def deployment_code(rules: str, schema: Schema) -> str:
    """Return Python that leaves in `rows` those that the audit's own rules would admit."""
    provenance = schema.provenance if isinstance(schema, TableSchema) else None
    keywords, caveats, steps = dict(schema.rule_keywords), [_UNKNOWN], list[str]()
    if provenance is not None:
        keywords |= _notation(provenance.description)
        caveats, steps = list(_caveats(provenance)), list(_preparation(provenance))
    imports = ["import pandas as pd", ""] if any("pd." in step for step in steps) else []
    lines = [
        *imports,
        "from mithridate.rules import Rule",
        "",
        f"rule = {Rule(rules, **keywords)!r}",
        *(f"# `rows` {caveat}." for caveat in caveats),
        *steps,
        "rows = rows[rule.admit(rows)]  # first the history, then each new batch",
    ]
    return "\n".join(lines)


def _notation(description: Description) -> dict[str, str]:
    roles = description.roles
    # An impression that no event follows has no reward.
    blank = "zero" if "event" in roles else description.blank
    keywords = {"blank": blank, "dates": description.dates, "decimal": description.decimal}
    has_flag = "chosen" in roles and not description.is_chosen_if_filled
    return keywords | ({"chosen": roles["chosen"]} if has_flag else {})


def _caveats(provenance: Provenance) -> Iterator[str]:
    """Say what the audit did to the rows that the lines leave to the team."""
    description = provenance.description
    if description.query is not None:
        yield "is what the audit's query makes of the log; reshape it in the same way first"
    if not provenance.has_simple_events:
        yield "has one row for each impression, with its later events joined to it as the reward"
    if "count" in description.roles:
        yield "has one row for each impression, and no counts"
    if description.rows == "candidates" and "chosen" not in description.roles:
        yield "holds only the candidates that were shown"
    if description.top_items is not None:
        yield f"was audited on the {counted(description.top_items, 'most chosen item')} alone"
    if description.cap is not None:
        yield f"has its rewards capped at a size of {description.cap:g}"
    yield from (f"has the columns of the table of {key} joined to it" for key in provenance.lookups)


def _preparation(provenance: Provenance) -> Iterator[str]:
    """Do to the rows what the audit's reader did, in the same order."""
    description, roles = provenance.description, provenance.description.roles
    reward, groups = roles.get("reward") or roles.get("cost", ""), description.group_by or ()
    if description.time_format:
        form = description.time_format.replace("%g", "%f")  # as pandas writes fractions
        times = f"pd.to_datetime(rows[{roles['time']!r}].astype(str), format={form!r}, utc=True)"
        yield _assigning(roles["time"], times)
    is_keyed = (groups or "request" in roles) and "action" in roles
    if provenance.has_copies and not is_keyed:
        yield "rows = rows.drop_duplicates()"
    if "event" in roles and provenance.has_simple_events and not description.are_interactions:
        yield from _joining(description, reward, provenance.is_reward_an_event)
    if provenance.has_copies and is_keyed:
        others = (
            roles[role] for role in ("request", "user", "action", "position") if role in roles
        )
        keys = list(dict.fromkeys([*groups, *others]))
        best = "min" if "cost" in roles else "max"
        yield _assigning(
            reward, f"rows.groupby({keys}, dropna=False)[{reward!r}].transform({best!r})"
        )
        yield f"rows = rows.drop_duplicates({keys})"
    if (only := description.only_position) is not None:
        position = int(only) if only.isdecimal() else only
        yield f"rows = rows[rows[{roles['position']!r}] == {position!r}]"
    if description.is_chosen_if_filled:
        yield f"rows = rows.dropna(subset=[{roles['chosen']!r}])"
    if provenance.is_reordered and ("time" in roles or groups):
        order = [roles.get("time"), *groups, roles.get("position") if groups else None]
        yield _sorting(description, list(dict.fromkeys(filter(None, order))))


def _assigning(column: str, values: str) -> str:
    return f"rows = rows.assign(**{{{column!r}: {values}}})"


def _sorting(description: Description, columns: list[str]) -> str:
    key = ""
    if description.dates != "auto":
        day_first = description.dates == "day-first"
        parsed = f"pd.to_datetime(c.astype(str), dayfirst={day_first}, format='mixed', utc=True)"
        key = f", key=lambda c: {parsed} if c.name == {description.time!r} else c"
    return f"rows = rows.sort_values({columns!r}, kind='stable'{key})"


def _joining(description: Description, reward: str, is_an_event: bool) -> Iterator[str]:
    roles = description.roles
    if "request" not in roles and "time" in roles:
        yield _sorting(description, [roles["time"]])
    yield f"types = rows[{roles['event']!r}].astype(str).str.normalize('NFKC').str.casefold()"
    yield r"types = types.str.replace(r'[\W_]+', '', regex=True)"
    yield f"shown = types.isin({list(map(plain, description.impression or ()))!r})"
    if is_an_event:
        yield _assigning(reward, f"(types == {plain(reward)!r}).astype(int)")
    keys = repr([roles.get("request") or roles["user"], roles["action"]])
    if "request" not in roles:
        yield f"impression = shown.groupby([rows[key] for key in {keys}]).cumsum()"
        keys = f"[{keys[1:-1]}, impression]"
    yield _assigning(reward, f"rows.groupby({keys})[{reward!r}].transform('max')")
    yield "rows = rows[shown]"
