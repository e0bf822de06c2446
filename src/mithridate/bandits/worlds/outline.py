"""What each column of a log is taken for, and what has to be asked. It serves `mithridate init`."""

from typing import Any, Literal, NamedTuple

from mithridate.bandits.worlds.logs.opening import OpenLog
from mithridate.bandits.worlds.opening import read_log
from mithridate.datasets.columns import Question
from mithridate.datasets.frames import Column
from mithridate.datasets.logs.log import Log
from mithridate.datasets.tables.features import as_option

_WORDS = {
    "request": "the request's id",
    "user": "the user",
    "time": "the time",
    "age": "the account's age in days",
    "event": "the type of event",
    "action": "the item that was shown",
    "chosen": "marks the rows that were shown",
    "position": "the position in the list",
    "reward": "the reward",
    "cost": "the cost, which is minus the reward",
    "propensity": "the chance of the logged choice",
    "count": "the showings that a row stands for",
    "value": "what a showing earned",
    "spend": "what a showing cost",
}


class ColumnRole(NamedTuple):
    name: str
    meaning: str
    seen_in: Literal["request", "items", "rows"] | None  # `rows` also holds the first two
    kind: Literal["number", "category", "time", "list"] | None = None  # of a request's or an item's


class Asked(NamedTuple):
    """A question, and its likely answers. The outline assumes the first."""

    sentence: str
    option: str
    choices: tuple[str, ...]


class Outline(NamedTuple):
    log: Log  # for its sizes, its notes, and the `names` under which users' code sees each role
    options: dict[str, str]  # to follow the path. They state every role, and assume the answers
    columns: list[ColumnRole]
    questions: list[Asked]


def outline_log(spec: Any) -> Outline:
    """Raises an `InputError` only for a fault in the data, or a question with no likely answer."""
    answers: dict[str, str] = {}
    questions = []
    while True:
        try:
            opened = read_log(spec, **answers)
            break
        except Question as question:
            if not question.choices or question.option in answers:
                raise
            questions.append(Asked(str(question), question.option, question.choices))
            answers[question.option] = as_option(question.choices[0])
    roles = dict(opened.roles)
    if opened.log.names.is_cost:
        roles["cost"] = roles.pop("reward")
    if opened.log.names.age:
        roles["age"] = opened.log.names.age
    options = {role: as_option(roles[role]) for role in _WORDS if role in roles}
    if outcomes := [name for name in opened.later if name not in roles.values()]:
        options["outcomes"] = ":".join(
            map(as_option, (*getattr(opened.options, "outcomes", ()), *outcomes))
        )
    return Outline(opened.log, options | answers, _columns(opened, roles), questions)


def _columns(opened: OpenLog, roles: dict[str, str]) -> list[ColumnRole]:
    log, meanings = opened.log, {name: _WORDS[role] for role, name in roles.items()}

    def described(column: Column, subject: str) -> str:
        return meanings.get(column.name, f"describes the {subject}")

    found = [
        ColumnRole(c.name, described(c, "request"), "request", _kind(c))
        for c in log.requests.columns
    ]
    found.append(ColumnRole(log.names.item, _WORDS["action"], "items", "category"))
    for subject, frame in zip(("candidate", "item"), log.frames[1:], strict=True):
        found += [
            ColumnRole(c.name, described(c, subject), "items", _kind(c)) for c in frame.columns
        ]
    listed, taught = {column.name for column in found}, (log.names.position, log.names.reward)
    for name in dict.fromkeys([*meanings, *opened.later]):
        if name not in listed:
            meaning = meanings.get(name, "a later outcome")
            found.append(ColumnRole(name, meaning, "rows" if name in taught else None))
    return found


def _kind(column: Column) -> Literal["number", "category", "time", "list"]:
    if column.is_category:
        return "category"
    return (
        "time"
        if column.values.dtype.kind == "M"
        else "list"
        if column.values.ndim > 1
        else "number"
    )
