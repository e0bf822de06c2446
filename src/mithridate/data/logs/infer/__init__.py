"""Infer the description of a log from its table. No other code guesses how a log is to be read."""

from collections.abc import Collection
from typing import NamedTuple

from mithridate.data.columns import usual_columns
from mithridate.data.logs.description import NONE, ROLES, Description
from mithridate.data.logs.infer import features, naming, queries, structure
from mithridate.data.logs.infer.naming import Draft
from mithridate.data.logs.reading import blank_rewards, too_many_items
from mithridate.data.logs.roles import LogTables, arranged_rows
from mithridate.data.table import Table


class Inference(NamedTuple):
    """A log's description with no key left open, and what is to be said about it."""

    description: Description
    questions: list[str]  # with the answers that the description assumes
    notes: list[str]


def infer(tables: LogTables, given: Description, assume: bool = False) -> Inference:
    """Fill in every key that a description leaves open, and change none that it states.

    Where the table leaves a doubt, this raises the question. With `assume` it takes the likeliest
    answer instead, if there is one.
    """
    draft = Draft(tables, given, assume)
    queries.unnest_lists(draft)
    tables.load(draft.description)
    naming.name_roles(draft)
    structure.infer_time(draft)
    queries.mend_columns(draft)
    if draft.description.are_interactions:
        structure.infer_copies(draft)
        features.place_interaction_columns(draft)
    else:
        _infer_impressions(draft)
    draft.state(**{role: NONE for role in ROLES if draft.is_open(role)})
    if draft.description.query != given.query:
        query = " ".join(str(draft.description.query).split())
        draft.notes.insert(0, f"The rows are those of this query: {query}")
    return Inference(draft.description, draft.questions, draft.notes)


def _infer_impressions(draft: Draft) -> None:
    """Describe a log that says what was shown."""
    tables, given = draft.tables, draft.given
    structure.infer_rows(draft)
    structure.infer_copies(draft)
    structure.infer_skew(draft)

    rows = arranged_rows(tables, draft.description)
    if given.top_items is None and (question := too_many_items(rows)):
        may_replay = len(rows) > len(rows.firsts) and given.rows is None
        draft.ask(question, {"rows": "candidates"} if may_replay else {})
    if given.blank == "refuse" and (question := blank_rewards(rows)):
        draft.ask(question, {"blank": "zero"})
    features.place_columns(draft)


def looks_like_log(table: Table, options: Collection[str]) -> bool:
    """Tell a log from other tables: by its names, or by lists of what was shown and clicked."""
    if naming.has_names_of_a_log(table.columns, options):
        return True
    is_other = any(usual_columns(table.columns, role) for role in ("label", "rating"))
    return not (is_other or {"label", "rating", "text"} & {*options}) and queries.has_known_lists(
        table
    )
