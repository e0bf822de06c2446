"""Read a log in whichever form it has, and build its simulator."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from mithridate.bandits.environments.base import Environment
from mithridate.bandits.environments.logs.simulator import simulator_of
from mithridate.bandits.environments.options import (
    EventOptions,
    LogOptions,
    ModelOptions,
    parse_options,
)
from mithridate.bandits.environments.replay import replay_environment
from mithridate.core.errors import InputError
from mithridate.datasets.arrays import ArraySource
from mithridate.datasets.columns import usual_columns
from mithridate.datasets.locating import ITEM_FILE
from mithridate.datasets.logs.arrays import read_array_log
from mithridate.datasets.logs.by_candidate import read_candidates
from mithridate.datasets.logs.by_decision import read_decisions
from mithridate.datasets.logs.columns import FeatureOptions
from mithridate.datasets.logs.dsjson import looks_like_dsjson, read_dsjson
from mithridate.datasets.logs.roles import find_roles
from mithridate.datasets.logs.vowpal_wabbit import read_vowpal_wabbit
from mithridate.datasets.tables import TableReader, TextFormat
from mithridate.datasets.traffic import Traffic


def kind_of_lines(path: Path, encoding: str) -> str:
    """`dsjson` or `vw`, or nothing if the file is a table."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".vw", ".ldf"):
        return "vw"
    is_json = suffix in (".json", ".jsonl", ".ndjson")
    return (
        "dsjson" if suffix == ".dsjson" or (is_json and looks_like_dsjson(path, encoding)) else ""
    )


def open_events(name: str, path: Path, kind: str, given: Mapping[str, str]) -> Environment:
    options = parse_options(EventOptions(), given, f"the log {path.name!r}")
    read = read_dsjson if kind == "dsjson" else read_vowpal_wabbit
    return simulator_of(name, read(path, options.encoding), options)


def open_array_log(name: str, source: ArraySource, given: Mapping[str, str]) -> Environment:
    options = parse_options(ModelOptions(), given, f"the log {source.label!r}")
    return simulator_of(name, read_array_log(source), options)


def open_table_log(
    name: str, table: TableReader, path: Path, given: Mapping[str, str], form: TextFormat
) -> Environment:
    if foreign := sorted({"label", "rating", "user", "item"} & given.keys()):
        raise InputError(
            f"{table.file} looks like a log, in which one policy chose what was shown, so "
            f",{foreign[0]}= would audit something else. Name its outcome with ,reward=COLUMN. If "
            "it is no log, add ,kind=labelled or ,kind=ratings."
        )
    options = parse_options(LogOptions(), given, f"the log {path.name!r}")
    items = _item_file(path, options.items)
    features = FeatureOptions(options.ignore, options.categories, items, form, options.keep)
    by_candidate = _has_candidates(table, options)
    roles = find_roles(table, asdict(options) | {"position": None}, by_candidate)
    if not by_candidate:
        log = read_decisions(table, roles, features, options.position, options.top_items)
        return simulator_of(name, log, options)
    if options.position or options.top_items:
        raise InputError(f"{table.file}: position and top_items need one row for each decision.")
    found = read_candidates(table, roles, features)
    if isinstance(found, Traffic):
        return replay_environment(name, found, options)
    return simulator_of(name, found, options)


def _has_candidates(table: TableReader, options: LogOptions) -> bool:
    """By what the user said; else by a column that marks a row, or by requests that repeat."""
    if options.request or options.chosen:
        return options.request != "none"
    if usual_columns(table.columns, "chosen"):
        return True
    requests = usual_columns(table.columns, "request")
    if not requests or usual_columns(table.columns, "position"):
        return False
    return table.repeats(requests[0])


def _item_file(log: Path, given: str | None) -> Path | None:
    """A relative path starts from the current folder, or else from the log's."""
    if given == "none":
        return None
    if given is None:
        return log.parent / ITEM_FILE if (log.parent / ITEM_FILE).exists() else None
    for path in (Path(os.path.expanduser(given)), log.parent / given):  # noqa: PTH111
        if path.is_file():
            return path
    raise InputError(f"no such file of items: {given}")
