"""Read a table as a log, as its description says. Nothing here guesses: it obeys, or refuses."""

from dataclasses import replace

import numpy as np

from mithridate.core.database import identifier, literal
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.data.columns import counted, shorten_notes
from mithridate.data.features import check_precision, clean_column
from mithridate.data.frames import Column, Roles
from mithridate.data.logs.description import (
    AMOUNTS,
    COPIES,
    ROLES,
    SUBJECTS,
    Account,
    Description,
    Dropped,
)
from mithridate.data.logs.log import Log, Provenance, finish_log, with_offer_windows
from mithridate.data.logs.roles import LogTables, arranged_rows, read_roles, time_unit_of
from mithridate.data.logs.rows import ArrangedRows, Indices, build_log
from mithridate.data.spec import option_names

_WHOLE = 0.05  # a rate that was saved with few digits gives clicks this near to a whole number
_CHECKED_ROWS = 100_000
_ROWS = {
    "impressions": "Each row is an impression",
    "candidates": "Each row is a candidate",
    "totals": "Each row holds the totals of several impressions",
    "means": "Each row holds the means of several impressions",
    "interactions": "Each row is an item that a user took",
}


def read(tables: LogTables, description: Description, notes: list[str]) -> Log:
    """Read a log whose description has no open key. `notes` tell how that was inferred."""
    tables.load(description)
    log, sources, is_in_order = _build(tables, description, notes)
    tables.log.clear_cache()
    if description.rows not in ("candidates", "interactions"):
        log = with_offer_windows(log, description.offer == "auto" and is_in_order)
    return finish_log(log, lambda row: tables.log.where(sources[row]), description.cap)


def _build(
    tables: LogTables, description: Description, notes: list[str]
) -> tuple[Log, Indices, bool]:
    """Return the log, the file's row behind each row shown, and whether time orders them."""
    rows = arranged_rows(tables, description)
    provenance, notes = _provenance(tables, description, rows), list(notes)
    rows = _with_blanks_read(rows, description.blank, notes)
    if description.top_items is not None:
        rows = _top_items(rows, description.top_items)
    elif not description.are_interactions and (complaint := too_many_items(rows)):
        raise InputError(complaint)
    rows = rows.counted()
    rows = replace(rows, account=_with_unread_rows(tables, description, rows.account))
    if "count" in rows:
        rows = _split_counts(rows)
    requests, candidates, items = (
        _columns(tables, description, one, rows, notes) for one in SUBJECTS
    )
    is_list = len(rows.index[rows.shown]) > len(rows.firsts)
    if rows.are_candidates and not is_list:
        rows = replace(rows, columns={k: one for k, one in rows.columns.items() if k != "position"})
    # The table's own notes of dropped rows would repeat the account.
    notes += [note for note in tables.log.notes if not note.startswith("Dropped")]
    notes += tables.lookup_notes(rows)
    log = build_log(
        rows,
        requests,
        candidates,
        items,
        roles=_roles(rows, description, requests),
        time_unit=time_unit_of(rows.columns.get("time"), description),
        has_dropped_items=is_list and description.top_items is not None,
        are_interactions=description.are_interactions,
        event_types=rows.columns["reward"].levels,
        provenance=provenance,
        notes=(_roles_note(description), *shorten_notes(notes)),
    )
    return log, rows.index[rows.shown], _is_in_order(rows)


def blank_rewards(rows: ArrangedRows) -> str | None:
    """Return a question about the blank rewards of the rows shown, if there are any."""
    if not (blanks := np.isnan(rows["reward"][rows.shown])).any():
        return None
    return (
        f"{rows.where_shown(int(blanks.argmax()))}: the reward is missing, as in "
        f"{counted(blanks.sum(), 'row')} in all. If a blank means no reward, add ,blank=zero to "
        "the path. If it means that no feedback came, add ,blank=unanswered."
    )


def _with_blanks_read(rows: ArrangedRows, blank: str, notes: list[str]) -> ArrangedRows:
    if not (blanks := np.isnan(rows["reward"][rows.shown])).any():
        return rows
    if blank == "refuse":
        raise InputError(str(blank_rewards(rows)))
    if blanks.all() or (rows.is_full and blank == "unanswered"):
        name = rows.columns["reward"].name
        raise InputError(f"{rows.label} has too many blanks in {name!r} to be read.")
    meaning = "as 0" if blank == "zero" else "as feedback that never came"
    notes.append(f"Read {counted(blanks.sum(), 'blank reward')} {meaning}.")
    return rows.with_values(reward=np.nan_to_num(rows["reward"])) if blank == "zero" else rows


def too_many_items(rows: ArrangedRows) -> str | None:
    """Return a question if every item is a candidate of every request, and they are too many."""
    if rows.are_candidates or (count := int(rows.items.values.max()) + 1) <= MAX_ARMS:
        return None
    return (
        f"{rows.label} has {count:,} items, and a decision may have {MAX_ARMS} arms. Add "
        f",top_items={MAX_ARMS} to keep the most chosen, or ,rows=candidates if each request may "
        "choose among its own rows alone."
    )


def _top_items(rows: ArrangedRows, most: int) -> ArrangedRows:
    """Keep the most shown items. Propensities become chances given that the request is kept."""
    if rows.are_candidates:
        raise InputError(f"{rows.label} lists its candidates, so it takes no top_items.")
    weights = rows["count"] if "count" in rows else np.ones(len(rows))
    counts = np.bincount(rows["action"], weights)
    is_kept = np.isin(rows["action"], np.argsort(-counts, kind="stable")[:most])
    kept = rows.without(~is_kept, f"not among the {counted(most, 'most chosen item')}")
    if "propensity" not in kept:
        return kept
    chances = kept["propensity"] * len(rows.firsts) / len(kept.firsts)
    # One that was above 1 as it was logged stays so, and is refused.
    return kept.with_values(propensity=np.minimum(chances, np.maximum(kept["propensity"], 1)))


def _with_unread_rows(tables: LogTables, description: Description, account: Account) -> Account:
    """Add the rows that never reached the arrangement: empty ones, and those a query left out."""
    table, dropped = tables.log, account.dropped
    if empty := table.n_empty + table.n_read - table.count():
        dropped = Dropped(empty, 0.0, "empty, or a last row of totals"), *dropped
    if description.query is not None:
        rows, reward = _source_totals(tables, description)
        lost = (
            0.0 if reward is None else reward - account.reward - sum(one.reward for one in dropped)
        )
        if rows > table.n_read:
            why = "filtered out or merged by the query"
            why += ", which alone defines their reward" if reward is None else ""
            dropped = Dropped(rows - table.n_read, round(lost, 6), why), *dropped
        elif rows < table.n_read:
            table.notes.append(f"The query turned the file's {rows:,} rows into {table.n_read:,}.")
    return account._replace(dropped=dropped)


def _source_totals(tables: LogTables, description: Description) -> tuple[int, float | None]:
    """Return the rows of the file, and its reward if it has that column or that type of event."""
    source, roles = tables.log.source(), description.roles
    name = roles.get("reward") or roles.get("cost")
    if name is None:  # Each interaction pays 1.
        return len(source), float(len(source))
    if name in source.columns and description.rows != "means":
        cell = f"{identifier(name)}::VARCHAR"
        total = f"sum(coalesce(try_cast({cell} AS DOUBLE), try_cast({cell} AS BOOLEAN)::INTEGER))"
    else:
        texts = [
            identifier(c)
            for c, kind in zip(source.columns, source.types, strict=True)
            if kind.id == "varchar"
        ]
        cells = ", ".join(["NULL", *(f"lower({text})" for text in texts)])
        total = f"nullif(count(*) FILTER ({literal(name.lower())} IN ({cells})), 0)"
    [(rows, reward)] = tables.log.rows(f"SELECT count(*), {total} FROM source")
    return rows, None if reward is None else reward * (-1.0 if "cost" in roles else 1.0)


def _split_counts(rows: ArrangedRows) -> ArrangedRows:
    """Make each row stand for impressions that are alike, and hold what one of them paid.

    If the rewards are clicks, a row becomes two: the impressions that paid 1, and the others.
    """
    counts, clicks = rows["count"], np.nan_to_num(rows["reward"])
    rows = rows.with_values(**{role: rows[role] / counts for role in AMOUNTS if role in rows})
    if not (abs(clicks - clicks.round().clip(0, counts)) < _WHOLE).all():
        return rows
    halves = np.column_stack([clicks.round(), counts - clicks.round()])
    kept, missed = np.nonzero(halves)
    rows = replace(rows.take(kept), request=np.arange(len(kept), dtype=np.int32))
    rates = rows["reward"]
    if "value" in rows:  # It is earned by the impressions that paid, if any did.
        shares = np.where(rates > 0, (1 - missed) / rates.clip(1e-300), 1)
        rows = rows.with_values(value=rows["value"] * shares)
    paid = np.where(np.isnan(rates), np.nan, 1.0 - missed)
    return rows.with_values(count=halves[kept, missed], reward=paid)


def _columns(
    tables: LogTables, description: Description, subject: str, rows: ArrangedRows, notes: list[str]
) -> list[Column]:
    """Read the columns that a description lists for the request, the candidate or the item."""
    names = list(description.columns_of(subject))
    if subject == "candidate" and not rows.are_candidates:
        return [tables.family_column(name, rows) for name in names]
    if subject == "request" and "age" in description.roles:
        names.append(description.roles["age"])
    # No built-in part reads the features of interactions, so users' code alone sees their columns.
    features = (
        [] if description.are_interactions else tables.named(description.features_of(subject))
    )
    as_text = tables.named(description.categories)
    columns = []
    for name in tables.named(names):
        if name in (rows.columns["reward"].name, description.time, description.action):
            raise InputError(
                f"{rows.label}: {name!r} has a role, so it cannot describe the {subject}."
            )
        column = tables.column(name, subject, rows, name in as_text or name == description.user)
        if name in features and not column.is_feature:
            raise InputError(
                f"{rows.label}: {name!r} holds dates. As a feature, list it in categories."
            )
        if name in features:
            _require_one_value(tables, column, subject, rows)
        column = clean_column(column, notes if name in features else [])
        columns.append(replace(column, is_feature=name in features))
    check_precision(rows.label, columns, notes)
    return columns


def _require_one_value(tables: LogTables, column: Column, subject: str, rows: ArrangedRows) -> None:
    """Refuse a feature of the request that differs within most requests."""
    if (
        subject != "request"
        or len(rows.firsts) == len(rows)
        or column.name not in tables.log.columns
    ):
        return
    head = rows.take(slice(_CHECKED_ROWS))
    cells = tables.column(column.name, "candidate", head, column.is_category)
    if cells.changes()[np.diff(head.request) == 0].mean() > 0.25:
        raise InputError(
            f"{rows.label}: {column.name!r} differs between the rows of a request, so it cannot be "
            "in request_features."
        )


def _roles(rows: ArrangedRows, description: Description, requests: list[Column]) -> Roles:
    age = description.roles.get("age")
    if age and not any(column.is_number for column in requests if column.name == age):
        raise InputError(
            f"{rows.label}: the age {age!r} must be a column of days, with one number for each "
            "request."
        )
    names = {
        role: column.name
        for role, column in rows.columns.items()
        if role in Roles._fields and column.name
    }
    return Roles(
        **names,
        item=rows.items.name,
        is_cost="cost" in description.roles,
        is_response=not description.are_interactions,
        age=age,
    )


def _provenance(tables: LogTables, description: Description, rows: ArrangedRows) -> Provenance:
    is_simple = not description.skew
    if "event" in description.roles and not description.are_interactions:
        columns = read_roles(tables, description)
        rewards = np.nan_to_num(columns["reward"].values)
        keys = [columns[role] for role in ("request", "action") if role in columns]
        is_simple &= not any(column.is_missing[rewards != 0].any() for column in keys)
        is_simple &= bool(np.isin(rewards, (0, 1)).all())
    has_copies = any(one.why == COPIES for one in rows.account.dropped)
    is_reordered = bool((np.diff(rows.index) < 0).any())
    is_event = rows.columns["reward"].name not in tables.log.columns
    lookups = tuple(tables.lookups)
    # A subclass would bring the readers' modules to every worker that unpickles it.
    plain = Description(**{key: getattr(description, key) for key in option_names(Description)})
    return Provenance(plain, lookups, is_reordered, is_simple, has_copies, is_event)


def _is_in_order(rows: ArrangedRows) -> bool:
    """Whether the rows are known to be in order of time: by a time, or by ids that rise."""
    ids = rows.columns.get("request")
    is_numbered = ids is not None and ids.levels is not None and ids.levels.dtype.kind in "iu"
    return "time" in rows or (is_numbered and bool((np.diff(rows["request"]) >= 0).all()))


def _roles_note(description: Description) -> str:
    parts = []
    for role, name in description.roles.items():
        words = "reward is minus" if role == "cost" else f"{ROLES[role]} is"
        unit = f", in {description.time_unit}" if role == "time" and description.time_unit else ""
        parts.append(f"the {words} {name!r}{unit}")
    is_stream = "event" in description.roles and not description.are_interactions
    kind = "Each row is an event" if is_stream else _ROWS[str(description.rows)]
    return f"{kind}: {'; '.join(parts)}."
