"""`mithridate init`: a first experiment file and a working policy, in a log's own names."""

import math
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tomli_w
from jinja2 import StrictUndefined
from numpy.typing import NDArray

from mithridate.bandits.audit.check import starter_templates
from mithridate.bandits.audit.settings import USUAL_BUDGET, USUAL_LIMIT
from mithridate.bandits.model.requests import DAY
from mithridate.bandits.worlds import as_keys, reading
from mithridate.bandits.worlds.files import read_log
from mithridate.bandits.worlds.interactions import Interactions
from mithridate.bandits.worlds.logs.validation import add_objections, log_diagnostics, log_objection
from mithridate.bandits.worlds.table_schema import table_schema
from mithridate.core.errors import InputError, printable
from mithridate.data.logs.description import ROLES, SUBJECTS, Account, Description
from mithridate.data.logs.log import Log
from mithridate.data.spec import DataSpec
from mithridate.jobs.experiment_file import rebase_paths
from mithridate.verdict.candidates import Objection
from mithridate.verdict.wording import percent

EXPERIMENT, POLICY = "audit.toml", "policy.py"

_MAX_BATCH, _MIN_DELIVERIES = 200, 50  # a short log gets smaller batches, so that it has enough
_MIN_ROWS = 30  # of an item in a group of requests, for its mean to say something


class StarterFiles(NamedTuple):
    """What `init` wrote, and what it found in the log."""

    files: list[Path]
    log: Log
    questions: list[str]
    void: Objection | None  # why an audit of this log would measure nothing

    def as_json(self) -> dict[str, Any]:
        """Return the account of the reading. `users` counts those that have an id."""
        log = self.log
        account = log.account or Account(len(log.shown.item), float(log.shown.reward.sum()))
        users = None if log.users is None else len(np.unique(log.users[~log.is_logged_out]))
        return {
            "files": list(map(str, self.files)),
            "log": {
                "requests": round(log.shown.count[log.first_rows[:-1]].sum()),
                "rows": account.rows,
                "items": len(log.items),
                "users": users,
                "reward": account.reward,
                "days": None if log.times is None else float(np.ptp(log.times)) / DAY,
            },
            "dropped": [entry._asdict() for entry in account.dropped],
            "questions": self.questions,
        }


class _PolicyColumn(NamedTuple):
    """A column that a policy sees."""

    name: str
    meaning: str
    seen_in: str


def write_starter(data: str, folder: Path) -> StarterFiles:
    """Read a log, and write an experiment file and a policy for it."""
    for path in (folder / EXPERIMENT, folder / POLICY):
        if os.path.lexists(path):
            raise InputError(f"{path} exists, and is never replaced; move it, or add --out DIR")
    spec = DataSpec.parse(data)
    with reading(spec):
        log, _, inference = read_log(spec, assume=True)
    questions = [*(inference.questions if inference else ())]
    questions += log.account.questions(log.label) if log.account else ()
    keys = {
        "path": spec.source,
        **(_state_keys(inference.description) if inference else spec.options),
    }
    texts = _render_files(log, rebase_paths({"data": keys}, Path(), folder)["data"], questions)
    _write_all(folder, texts)
    void = (
        None
        if log.is_full or log.are_interactions
        else log_objection(log.label, add_objections(log_diagnostics(log)), log.warnings)
    )
    return StarterFiles([folder / name for name in texts], log, questions, void)


def _state_keys(description: Description) -> dict[str, Any]:
    """Return the keys that differ from their defaults, with one of `reward` and `cost`."""
    keys = {field.name: getattr(description, field.name) for field in fields(description)}
    keys["cost" if "reward" in description.roles else "reward"] = None
    if description.are_interactions:  # The roles of what was shown mean nothing here.
        keys |= dict.fromkeys(("request", "chosen", "position", "cost", "propensity", "count"))
        keys |= dict.fromkeys(("value", "spend", "group_by", "candidate_features"))
        keys["reward"] = description.reward
    if description.query is not None:
        keys["query"] += "\n"
    return {
        one.name: keys[one.name] for one in fields(description) if keys[one.name] != one.default
    }


def _write_all(folder: Path, texts: Mapping[str, str]) -> None:
    """Write every file or none, since a part of one would block the next try."""
    with ExitStack() as undo:
        try:
            for missing in reversed([one for one in (folder, *folder.parents) if not one.exists()]):
                missing.mkdir()
                undo.callback(missing.rmdir)
            for name, text in texts.items():
                with (folder / name).open("x", encoding="utf-8") as file:
                    undo.callback((folder / name).unlink)
                    file.write(text)
        except OSError as error:
            raise InputError(f"cannot write {error.filename or folder}: {error.strerror}") from None
        undo.pop_all()


def _render_files(log: Log, data: Mapping[str, Any], questions: list[str]) -> dict[str, str]:
    columns = _columns(log)
    knows_items = log.names_items and len(log.shown.item) >= _MIN_ROWS * len(log.items)
    example = int(log.on_offer_at_end.argmax())
    if log.are_interactions:
        example = Interactions.of(log.label, log).usual_target()
    templates = starter_templates(StrictUndefined)
    templates.filters |= {"comment": _comment, "toml": _toml, "python": repr}
    facts = {
        "data": data,
        "description": log.provenance is not None,
        "columns": columns,
        "width": max(len(_comment(column.name)) for column in columns),
        "questions": list(map(as_keys, questions)),
        "roles": table_schema(log).roles,
        "log": log,
        "budget": USUAL_BUDGET,
        "limit": percent(USUAL_LIMIT),
        "example_item": str(log.items[example]),
        "group": None if log.are_interactions else _grouping_column(log),
        "batch": min(max(log.n_requests // _MIN_DELIVERIES, 1), _MAX_BATCH),
    }
    sources = {EXPERIMENT: "audit.toml", POLICY: "tally.py" if knows_items else "estimator.py"}
    if log.are_interactions:
        sources[POLICY] = "neighbours.py"
    return {
        name: templates.get_template(f"{source}.jinja").render(facts)
        for name, source in sources.items()
    }


def _columns(log: Log) -> list[_PolicyColumn]:
    roles = {
        name: f"the {ROLES[role]}" for role, name in log.roles._asdict().items() if role in ROLES
    }
    columns = [_PolicyColumn(log.roles.item, "the item", "items")]
    for subject, frame in zip(SUBJECTS, log.frames, strict=True):
        for column in frame.columns:
            meaning = roles.get(column.name, f"describes the {subject}")
            columns.append(
                _PolicyColumn(column.name, meaning, "request" if subject == "request" else "items")
            )
    return columns


def _grouping_column(log: Log) -> str | None:
    """The category of the request that tells most about which item does well, if any does."""
    shown, rewards = log.shown, pd.Series(log.shown.reward, dtype=float)
    groupings: dict[str | None, list[NDArray[Any]]] = {None: []}
    for column in log.requests.columns:
        if column.is_feature and column.is_category:
            groupings[column.name] = [column.values[shown.request]]

    def error(name: str | None) -> float:
        """Of each cell's mean on new rows, by generalised cross-validation."""
        cells = rewards.groupby([*groupings[name], shown.item])
        squares = ((rewards - cells.transform("mean")) ** 2).sum()
        is_thin = name is not None and _MIN_ROWS * cells.ngroups > len(rewards)
        return math.inf if is_thin else squares / max(len(rewards) - cells.ngroups, 1) ** 2

    return min(groupings, key=error)


def _comment(text: object) -> str:
    """On one line, so that no name can end a comment and start code."""
    return " ".join(printable(str(text)).split())


def _toml(value: Any) -> str:
    """Write a list on one line, and a query on several, with no escapes where it needs none."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    is_query = isinstance(value, str) and value.endswith("\n")
    if is_query and "'''" not in value and value.replace("\n", "").isprintable():
        return f"'''\n{value}'''"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").rstrip("\n")
