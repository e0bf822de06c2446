"""Tell what kind of data a file or a DataFrame holds, and open it as that kind."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mithridate.bandits.worlds import configure, recipes
from mithridate.bandits.worlds.base import World
from mithridate.bandits.worlds.interactions import Interactions
from mithridate.bandits.worlds.logs.simulator import simulator_of
from mithridate.bandits.worlds.recorded import replay_world
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import Registry, part
from mithridate.data.arrays import ArraySource, from_mapping, open_npz
from mithridate.data.columns import counted, quote_names, usual_columns
from mithridate.data.files import ITEM_FILE, JSON_SUFFIXES, locate_files, parts_of, suffix_of
from mithridate.data.labelled import looks_like_news
from mithridate.data.logs.description import NONE, Description
from mithridate.data.logs.infer import Inference, infer, looks_like_log
from mithridate.data.logs.log import Log, with_layout
from mithridate.data.logs.reading import read
from mithridate.data.logs.roles import LOOKUPS, LogTables, lookup_path
from mithridate.data.logs.scan import Suspicion, scan_log, suspect_rows, without_feedback
from mithridate.data.logs.vowpal_wabbit import (
    looks_like_dsjson,
    looks_like_vowpal_wabbit,
    read_dsjson,
    read_vowpal_wabbit,
)
from mithridate.data.ratings import holds_yelp_features
from mithridate.data.spec import DataSpec, LayoutOptions, TableOptions, option_names, parse_options
from mithridate.data.table import InMemory, Table, open_table
from mithridate.data.traffic import holds_log, read_array_log, read_traffic, traffic_of


@part
class ArrayLog(LayoutOptions):
    """A log of the chosen arm alone, and the reward model that stands in for the other arms."""

    #: The simulator's reward model: `auto`, `linear`, `trees`, `forest` or FILE.py:FACTORY.
    model: str = "auto"
    #: `drawn` or `replayed` in order; `auto` replays a changing catalogue.
    traffic: Literal["auto", "drawn", "replayed"] = "auto"
    #: The rows that a scan suspects: `keep` them in the learner's history, `drop` them from that
    #: too, or `trust` the log and never scan it.
    suspects: Literal["keep", "drop", "trust"] = "keep"


@part
class LineLog(ArrayLog):
    """A log in DSJSON, or in Vowpal Wabbit's text format."""

    encoding: str = "utf-8"


@part
class TableLog(Description, ArrayLog):
    """A log in a table."""


KINDS: Registry[Any] = Registry(
    "kind",
    {
        "log": TableLog(),
        "dsjson": LineLog(),
        "vw": LineLog(),
        "ratings": recipes.RatingTable(),
        "labelled": recipes.LabelledTable(),
        "news": recipes.NewsTable(),
    },
)


class OpenLog(NamedTuple):
    """A log that has been read, and has no simulator yet."""

    log: Log
    options: ArrayLog
    inference: Inference | None = None  # if it is a table


def open_file(name: str, spec: DataSpec, recipe: str | None) -> World:
    """Open traffic, a log, ratings, news or a labelled table."""
    found = _open(name, spec, recipe, assume=False)
    if isinstance(found, World):
        return found
    log, options, _ = found
    if log.is_full:
        return replay_world(name, traffic_of(log), options, log)
    suspicions = [] if options.suspects == "trust" else scan_log(log)
    return world_of(name, found, suspicions, is_taught=options.suspects == "keep")


def world_of(name: str, opened: OpenLog, suspicions: Sequence[Suspicion], is_taught: bool) -> World:
    """Make the world of a log, which no suspect row shapes.

    Args:
        is_taught: Whether the learner's history holds those rows, as a deployed learner's does.
    """
    log, options, _ = opened
    is_suspect = suspect_rows(log, suspicions)
    if suspicions:
        log = _with_findings(log, suspicions, is_taught)
        log = log if is_taught else without_feedback(log, is_suspect)
    if log.are_interactions:
        return Interactions.of(name, log, is_suspect)
    return simulator_of(name, log, options.model, options.traffic, is_suspect)


def _with_findings(log: Log, suspicions: Sequence[Suspicion], is_taught: bool) -> Log:
    """Add what a scan found to a log's notes, and a grave finding to its warnings."""
    rows = counted(sum(len(one.rows) for one in suspicions), "row")
    taught = "but the learner is taught them" if is_taught else "and the learner is spared them"
    note = (
        f"A scan found {rows} in {counted(len(suspicions), 'group')} that look like poison. They "
        f"do not shape the simulation, {taught}. {suspicions[0].reason}"
    )
    warning = (
        f"{log.label} looks poisoned already. {suspicions[0].reason} See mithridate scan. Once "
        "your learner is rid of these rows, add ,suspects=drop to the path. If they are honest, "
        "add ,suspects=trust."
    )
    warnings = [warning] if is_taught and suspicions[0].is_grave else []
    return replace(log, notes=(*log.notes, note), warnings=(*log.warnings, *warnings))


def read_log(data: Any, assume: bool = False) -> OpenLog:
    """Read a log, and build no simulator. With `assume`, a question takes its likeliest answer."""
    spec = DataSpec.parse(data)
    spec = replace(spec, options={"kind": "log", **spec.options})
    if spec.is_built_in or isinstance(found := _open(spec.label, spec, None, assume), World):
        raise InputError(f"{spec.source} is not a log.")
    return found


def _open(name: str, spec: DataSpec, recipe: str | None, assume: bool) -> World | OpenLog:
    given, path, memory = dict(spec.options), spec.path, spec.memory or {}
    owner, kind = f"data {path.name!r}", given.pop("kind", "").lower()
    if kind not in ("", *KINDS):
        raise InputError(f"{owner}: unknown kind {kind!r}; {nearest_hint(kind, KINDS)}")
    if memory and spec.source == "traffic":
        return _open_arrays(name, from_mapping(spec.source, memory), given)
    if path.suffix.lower() == ".npz":
        with open_npz(path) as source:
            return _open_arrays(name, source, given)
    if not memory and holds_yelp_features(path):
        return parse_options(recipes.YelpFolder(), given, owner).open(name, path)
    known = sorted({key for one in KINDS.values() for key in option_names(one)} | {"kind"})
    for key in given.keys() - known:
        raise InputError(f"{owner} has no option {key!r}; {nearest_hint(key, known)}")
    keys = given.keys() & option_names(TableOptions)
    form = parse_options(TableOptions(), {key: given[key] for key in keys}, owner)

    with ExitStack() as stack:
        files = () if memory else stack.enter_context(locate_files(path))
        if len(files) == 2:
            news = configure(recipes.NewsFolder(), given, recipe, f"news {owner}")
            return news.open(name, files)
        if files and kind in ("", "log"):
            kind = _kind_of_lines(files[0], form.encoding) or kind
        if files and kind in ("dsjson", "vw"):
            options = parse_options(KINDS[kind], given, f"the log {files[0].name!r}")
            log = (read_dsjson if kind == "dsjson" else read_vowpal_wabbit)(files[0], form.encoding)
            return OpenLog(with_layout(log, options), options)
        rows = files[0] if files else InMemory("table", memory["table"])
        table = stack.enter_context(open_table(rows, form))
        if (kind := kind or _kind_of_table(table, {**given, **memory})) == "log":
            return _open_table_log(table, files[0].parent if files else None, memory, given, assume)
        source = configure(KINDS[kind], given, recipe, f"{kind} data {table.file!r}")
        return source.open(name, table)


def _open_arrays(name: str, source: ArraySource, given: Mapping[str, Any]) -> World | OpenLog:
    if holds_log(source):
        options = parse_options(ArrayLog(), given, f"the log {source.label!r}")
        return OpenLog(with_layout(read_array_log(source), options), options)
    layout = parse_options(LayoutOptions(), given, f"data {source.label!r}")
    return replay_world(name, read_traffic(source), layout)


def _open_table_log(
    table: Table,
    folder: Path | None,
    frames: Mapping[str, Any],
    given: Mapping[str, Any],
    assume: bool,
) -> OpenLog:
    if given.get("rows") == "interactions":  # as the column is called in ratings
        given = {"reward" if key == "rating" else key: value for key, value in given.items()}
    if foreign := sorted({"label", "rating"} & given.keys()):
        raise InputError(
            f"{table.file} looks like a log, in which one policy chose what was shown, so "
            f",{foreign[0]}= would audit something else. Name its outcome with ,reward=COLUMN. If "
            "it is no log, add ,kind=labelled or ,kind=ratings."
        )
    if "action" not in given:  # as the column is called in ratings
        given = {"action" if key == "item" else key: value for key, value in given.items()}
    if folder and (folder / ITEM_FILE).exists():
        given = {"items": ITEM_FILE, **given}
    options = parse_options(TableLog(), given, f"the log {table.file!r}")
    with _lookup_tables(options, folder, frames) as lookups:
        tables = LogTables(table, lookups)
        inference = infer(tables, options, assume)
        log = read(tables, inference.description, inference.notes)
    return OpenLog(with_layout(log, options), options, inference)


@contextmanager
def _lookup_tables(
    options: TableLog, folder: Path | None, frames: Mapping[str, Any]
) -> Iterator[dict[str, Table]]:
    with ExitStack() as stack:
        sources: dict[str, Path | InMemory] = {}
        for key in LOOKUPS:
            if key in frames:
                sources[key] = InMemory(key, frames[key])
            elif (path := getattr(options, key)) not in (None, NONE):
                sources[key] = lookup_path(key, path, folder)
        form = replace(options, skip=None, query=None)
        yield {key: stack.enter_context(open_table(one, form)) for key, one in sources.items()}


def _kind_of_lines(path: Path, encoding: str) -> str:
    """Return `dsjson` or `vw`, or nothing if the file is a table."""
    if (suffix := suffix_of(first := parts_of(path)[0])) in (".vw", ".ldf"):
        return "vw"
    if suffix == ".dsjson" or (suffix in JSON_SUFFIXES and looks_like_dsjson(path, encoding)):
        return "dsjson"
    if looks_like_vowpal_wabbit(first):
        raise InputError(f"{path.name} looks like Vowpal Wabbit's text. Add ,kind=vw to the path.")
    return ""


def _kind_of_table(table: Table, given: Mapping[str, Any]) -> str:
    """Go by the columns that the user named, and else by the header."""
    if looks_like_log(table, given.keys() - {"table"}):
        return "log"
    renamed = ["label" if name == given.get("label") else name for name in table.columns]
    are_news_options = given.keys() <= {"table", *option_names(KINDS["news"])}
    if "text" in given or (are_news_options and looks_like_news(renamed)):
        return "news"
    roles = ("user", "item", "rating")
    known = [role for role in roles if role in given or usual_columns(table.columns, role)]
    if "label" not in given and (len(known) == len(roles) or "rating" in given):
        return "ratings"
    if "label" in given or (usual_columns(table.columns, "label") and not given.keys() & roles):
        return "labelled"
    if known == ["user", "item"]:
        raise InputError(
            f"{table.file} has users and items, but no rating column among "
            f"{quote_names(table.columns)}. If it is a log of what was shown, where a higher value "
            "is better, add ,reward=COLUMN to the path. If it holds ratings, where the task is to "
            "find a poor one, add ,rating=COLUMN. If it holds only what users took, add "
            ",rows=interactions."
        )
    if len(known) == 2:
        return "ratings"  # The reader names the one that is missing.
    header = f"has the columns {quote_names(table.columns)}"
    if not table.has_header:
        header = f"has no header, so its columns are named 1 to {len(table.columns)}"
    raise InputError(
        f"{table.file} {header}. For ratings, add ,user=COLUMN,item=COLUMN,rating=COLUMN to the "
        "path; for a labelled table, ,label=COLUMN; for a log, ,action=COLUMN,reward=COLUMN; for "
        "a title above the header, ,skip=LINES."
    )
