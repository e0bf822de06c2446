"""Read a log in whichever form it has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mithridate.bandits.worlds.layouts import layout_of
from mithridate.bandits.worlds.options import (
    EventOptions,
    LogOptions,
    ModelOptions,
    parse_options,
)
from mithridate.core.errors import InputError
from mithridate.datasets.arrays import ArraySource
from mithridate.datasets.locating import JSON_SUFFIXES, parts_of, suffix_of
from mithridate.datasets.logs.arrays import read_array_log
from mithridate.datasets.logs.dsjson import looks_like_dsjson, read_dsjson
from mithridate.datasets.logs.log import Log
from mithridate.datasets.logs.tabular.joining import open_sides
from mithridate.datasets.logs.tabular.reading import read_table_log
from mithridate.datasets.logs.vowpal_wabbit import read_vowpal_wabbit
from mithridate.datasets.tables.reader import InMemory, TableReader

_SURVEYED_VALUES = 1_000_000


class OpenLog(NamedTuple):
    """A log that has been read, and has no simulator yet."""

    log: Log
    options: ModelOptions
    roles: Mapping[str, str] = {}  # in a table, each part's column
    later: Sequence[str] = ()  # the likely outcomes that were left out


def kind_of_lines(path: Path, encoding: str) -> str:
    """`dsjson` or `vw`, or nothing if the file is a table."""
    if (suffix := suffix_of(parts_of(path)[0])) in (".vw", ".ldf"):
        return "vw"
    is_json = suffix in JSON_SUFFIXES
    return (
        "dsjson" if suffix == ".dsjson" or (is_json and looks_like_dsjson(path, encoding)) else ""
    )


def open_events(path: Path, kind: str, given: Mapping[str, str]) -> OpenLog:
    options = parse_options(EventOptions(), given, f"the log {path.name!r}")
    read = read_dsjson if kind == "dsjson" else read_vowpal_wabbit
    return OpenLog(_laid_out(read(path, options.encoding), options), options)


def open_array_log(source: ArraySource, given: Mapping[str, str]) -> OpenLog:
    options = parse_options(ModelOptions(), given, f"the log {source.label!r}")
    return OpenLog(_laid_out(read_array_log(source), options), options)


def open_table_log(
    table: TableReader, folder: Path | None, sides: Mapping[str, InMemory], given: Mapping[str, str]
) -> OpenLog:
    """`sides` holds the DataFrames of `items` and `users`, and `folder` may hold their files."""
    if foreign := sorted({"label", "rating"} & given.keys()):
        raise InputError(
            f"{table.file} looks like a log, in which one policy chose what was shown, so "
            f",{foreign[0]}= would audit something else. Name its outcome with ,reward=COLUMN. If "
            "it is no log, add ,kind=labelled or ,kind=ratings."
        )
    if "action" not in given:  # as the column is called in ratings
        given = {"action" if key == "item" else key: value for key, value in given.items()}
    options = parse_options(LogOptions(), given, f"the log {table.file!r}")
    with open_sides(table, folder, sides, options) as (opened, own):
        log, roles, later = read_table_log(table, opened, own)
    return OpenLog(_laid_out(log, options), options, roles, later)


def _laid_out(log: Log, options: ModelOptions) -> Log:
    """With what some of its requests, and the user, say of shared features and one-hot groups."""
    most = _SURVEYED_VALUES // (log.n_places * len(log.features) + 1) + 100
    some = log.offers(np.arange(0, log.n_requests, -(-log.n_requests // most)))
    sources = [feature.column for feature in log.features]
    layout, notes = layout_of(
        some.shared, some.own, log.feature_names, options, log.layout.one_hot, sources
    )
    return replace(log, found_layout=layout, notes=(*log.notes, *notes))
