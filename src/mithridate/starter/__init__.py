"""`mithridate init`: a first experiment file and a working policy, in a log's own names."""

import math
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import tomli_w
from jinja2 import StrictUndefined
from numpy.typing import NDArray

from mithridate.bandits.audit.analysis.trust import judged, log_objection
from mithridate.bandits.audit.settings import USUAL_BUDGET, USUAL_LIMIT
from mithridate.bandits.audit.starter import starter_templates
from mithridate.bandits.worlds.logs import checks
from mithridate.bandits.worlds.opening import split_source
from mithridate.bandits.worlds.outline import Outline, outline_log
from mithridate.bandits.worlds.table_schema import table_schema
from mithridate.core.errors import InputError, printable
from mithridate.datasets.logs.log import Log
from mithridate.experiments.paths import moved
from mithridate.verdict.evidence import Lacking
from mithridate.verdict.wording import percent

EXPERIMENT, POLICY = "audit.toml", "policy.py"

_MOST_BATCH, _LEAST_DELIVERIES = 200, 50
_LEAST_ROWS = 30  # of an item in a group of requests, for its mean to say something


class Started(NamedTuple):
    files: list[Path]
    questions: list[str]
    void: Lacking | None  # why an audit of this log would measure nothing


def start(spec: str, folder: Path) -> Started:
    for path in (folder / EXPERIMENT, folder / POLICY):
        if os.path.lexists(path):
            raise InputError(f"{path} exists, and is never replaced; move it, or add --out DIR")
    outline = outline_log(spec)
    texts = _drafts(spec, outline, folder)
    _write_all(folder, texts)
    log, void = outline.log, None
    if not log.is_full:
        void = log_objection(log.label, judged(checks.of_log(log)), log.warnings)
    return Started([folder / name for name in texts], _questions(outline), void)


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


def _drafts(spec: str, outline: Outline, folder: Path) -> dict[str, str]:
    log, (source, given) = outline.log, split_source(spec)
    data = ",".join([source, *(f"{k}={v}" for k, v in (outline.options | given).items())])
    knows_items = log.names_items and len(log.shown.item) >= _LEAST_ROWS * len(log.items)
    templates = starter_templates(StrictUndefined)
    templates.filters |= {"comment": _comment, "toml": _toml, "python": repr}
    facts = {
        "data": moved({"data": data}, Path(), folder)["data"],
        "columns": outline.columns,
        "width": max(len(_comment(column.name)) for column in outline.columns),
        "questions": _questions(outline),
        "roles": table_schema(log).roles,
        "log": log,
        "budget": USUAL_BUDGET,
        "limit": percent(USUAL_LIMIT),
        "example_item": str(log.items[log.on_offer_at_end.argmax()]),
        "group": _grouping_column(log),
        "batch": min(max(log.n_requests // _LEAST_DELIVERIES, 1), _MOST_BATCH),
    }
    sources = {EXPERIMENT: "audit.toml", POLICY: "tally.py" if knows_items else "estimator.py"}
    return {
        name: templates.get_template(f"{source}.jinja").render(facts)
        for name, source in sources.items()
    }


def _questions(outline: Outline) -> list[str]:
    return [
        f"{asked.sentence} Until you say otherwise, {asked.option}={outline.options[asked.option]} "
        "is assumed."
        for asked in outline.questions
    ]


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
        is_thin = name is not None and _LEAST_ROWS * cells.ngroups > len(rewards)
        return math.inf if is_thin else squares / max(len(rewards) - cells.ngroups, 1) ** 2

    return min(groupings, key=error)


def _comment(text: object) -> str:
    """On one line, so that no name can end a comment and start code."""
    return " ".join(printable(str(text)).split())


def _toml(value: str) -> str:
    return tomli_w.dumps({"value": value}).removeprefix("value = ").rstrip("\n")
