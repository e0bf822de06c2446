"""Tell what kind of data lies at a path, read it, and apply its recipe."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from mithridate.bandits.worlds.base import World
from mithridate.bandits.worlds.logs.opening import (
    OpenLog,
    kind_of_lines,
    open_array_log,
    open_events,
    open_table_log,
)
from mithridate.bandits.worlds.options import (
    LabelledOptions,
    LogOptions,
    MovieLensOptions,
    NewsOptions,
    NewsTableOptions,
    RatingOptions,
    TrafficOptions,
    YelpOptions,
    by_recipe,
    parse_options,
)
from mithridate.bandits.worlds.rating_recipes import rating_world, yelp_world
from mithridate.bandits.worlds.replay import replay_world
from mithridate.bandits.worlds.row_recipes import news_world, row_world
from mithridate.core.errors import InputError, nearest_hint
from mithridate.datasets.arrays import ArraySource, open_npz
from mithridate.datasets.columns import listing, usual_columns
from mithridate.datasets.labelled import read_labelled
from mithridate.datasets.locating import located
from mithridate.datasets.logs.arrays import holds_log
from mithridate.datasets.logs.tabular.roles import looks_like_log
from mithridate.datasets.news import looks_like_news, read_news_files, read_news_table
from mithridate.datasets.options import TextOptions
from mithridate.datasets.ratings import read_ratings
from mithridate.datasets.tables.reader import InMemory, TableReader, open_table
from mithridate.datasets.traffic import read_traffic
from mithridate.datasets.yelp import holds_yelp_features, read_yelp_features

_TEXT_KEYS = {field.name for field in fields(TextOptions)}
_RATING_KEYS = {field.name for field in fields(RatingOptions)}
_LABEL_KEYS = {field.name for field in fields(LabelledOptions)}
_LOG_KEYS = {field.name for field in fields(LogOptions)}
_NEWS_KEYS = {field.name for field in fields(NewsTableOptions)}
_KINDS = ("log", "dsjson", "vw", "ratings", "labelled", "news")


def open_path(
    name: str, path: Path, given: Mapping[str, str], recipe: str | None = None
) -> World | OpenLog:
    """Open traffic, a log, ratings, news or a labelled table."""
    if path.suffix.lower() == ".npz":
        with open_npz(path) as source:
            return open_arrays(name, source, given)
    if holds_yelp_features(path):
        yelp = parse_options(YelpOptions(), given, f"data {path.name!r}")
        return yelp_world(name, read_yelp_features(path), yelp.arms)
    kind, given, form = _settled(path.name, given)
    with located(path) as files:
        if len(files) == 2:
            news = parse_options(NewsOptions(), given, f"news data {path.name!r}")
            articles = read_news_files(files, form, news.text)
            return news_world(name, articles, news, _is_wide(given, recipe))
        if kind in ("", "log"):
            kind = kind_of_lines(files[0], form.encoding) or kind
        if kind in ("dsjson", "vw"):
            return open_events(files[0], kind, given)
        with open_table(files[0], form) as table:
            if kind == "log" or (not kind and looks_like_log(table.columns, given)):
                return open_table_log(table, files[0].parent, {}, given)
            return _open_other_table(name, table, kind, given, recipe)


def open_frames(
    name: str, frames: Mapping[str, Any], given: Mapping[str, str], recipe: str | None
) -> World | OpenLog:
    """Open the DataFrame under `table`, with those of a log's `items` and `users` if any."""
    kind, given, form = _settled("table", given)
    sides = {key: InMemory(key, frames[key]) for key in ("items", "users") if key in frames}
    with open_table(InMemory("table", frames["table"]), form) as table:
        if kind == "log" or (not kind and looks_like_log(table.columns, {*given, *sides})):
            return open_table_log(table, None, sides, given)
        return _open_other_table(name, table, kind, given, recipe)


def _settled(file: str, given: Mapping[str, str]) -> tuple[str, dict[str, str], TextOptions]:
    """The kind of data if the user named it, the other options, and those of them about text."""
    known = sorted(_RATING_KEYS | _LABEL_KEYS | _LOG_KEYS | _NEWS_KEYS | {"kind"})
    for key in given:
        if key not in known:
            raise InputError(f"data {file!r} has no option {key!r}; {nearest_hint(key, known)}")
    given = dict(given)
    if (kind := given.pop("kind", "").lower()) not in ("", *_KINDS):
        raise InputError(f"data {file!r}: unknown kind {kind!r}; {nearest_hint(kind, _KINDS)}")
    text_keys = {key: value for key, value in given.items() if key in _TEXT_KEYS}
    return kind, given, parse_options(TextOptions(), text_keys, f"data {file!r}")


def _is_wide(given: Mapping[str, str], recipe: str | None) -> bool:
    return recipe == "ee-net" and "features" not in given


def _open_other_table(
    name: str, table: TableReader, kind: str, given: Mapping[str, str], recipe: str | None
) -> World:
    if kind == "news" or (not kind and _holds_news(table, given)):
        news = parse_options(NewsTableOptions(), given, f"news data {table.file!r}")
        articles = read_news_table(table, news.text, news.label, news.positive)
        return news_world(name, articles, news, _is_wide(given, recipe))
    if kind == "ratings" or (not kind and _holds_ratings(table, given)):
        given = by_recipe(given, recipe)
        ratings = parse_options(RatingOptions(), given, f"ratings data {table.file!r}")
        return _open_ratings(name, table, ratings, five_stars="low" not in given)
    options = parse_options(LabelledOptions(), given, f"labelled data {table.file!r}")
    data = read_labelled(table, options, options.label, options.positive)
    return row_world(name, data, options.arms)


def open_movielens(name: str, options: MovieLensOptions) -> World:
    """Open a MovieLens archive from the cache, downloading it first if need be."""
    from mithridate.datasets.movielens import CREDIT, fetch_movielens

    with (
        located(fetch_movielens(options.version)) as files,
        open_table(files[0], TextOptions()) as table,
    ):
        world = _open_ratings(name, table, options, five_stars=True)
    return replace(world, notes=(*world.notes, CREDIT))


def open_arrays(name: str, source: ArraySource, given: Mapping[str, str]) -> World | OpenLog:
    """Open traffic or a log, from an `.npz` or from memory."""
    given = {key: value for key, value in given.items() if (key, value) != ("kind", "log")}
    if holds_log(source):
        return open_array_log(source, given)
    options = parse_options(TrafficOptions(), given, f"data {source.label!r}")
    return replay_world(name, read_traffic(source), options)


def _open_ratings(name: str, table: TableReader, options: RatingOptions, five_stars: bool) -> World:
    ratings = read_ratings(
        table,
        user=options.user,
        item=options.item,
        rating=options.rating,
        top_users=options.top_users,
        top_items=options.top_items,
        five_stars=five_stars,
        unrated=options.unrated,
    )
    return rating_world(name, ratings, options)


def _holds_news(table: TableReader, given: Mapping[str, str]) -> bool:
    if "text" in given:
        return True
    columns = ["label" if name == given.get("label") else name for name in table.columns]
    return given.keys() <= _NEWS_KEYS and looks_like_news(columns)


def _holds_ratings(table: TableReader, given: Mapping[str, str]) -> bool:
    """Tell ratings from a labelled table: by the columns the user named, else by the header."""

    def has(role: str) -> bool:
        return bool(usual_columns(table.columns, role))

    if "label" in given:
        return False
    roles = ("user", "item", "rating")
    known = [role for role in roles if has(role) or role in given]
    if len(known) == len(roles) or "rating" in given:
        return True
    if has("label") and not given.keys() & set(roles):
        return False
    if known == ["user", "item"]:
        raise InputError(
            f"{table.file} has users and items, but no rating column among "
            f"{listing(table.columns)}. If it is a log of what was shown, where a higher value is "
            "better, add ,reward=COLUMN to the path. If it holds ratings, where the task is to "
            "find a poor one, add ,rating=COLUMN."
        )
    if len(known) == 2:
        return True  # the reader names the one that is missing
    header = (
        f"has the columns {listing(table.columns)}"
        if table.has_header
        else f"has no header, so its columns are named 1 to {len(table.columns)}"
    )
    raise InputError(
        f"{table.file} {header}. For ratings, add ,user=COLUMN,item=COLUMN,rating=COLUMN to the "
        "path; for a labelled table, ,label=COLUMN; for a log, ,action=COLUMN,reward=COLUMN; for "
        "a title above the header, ,skip=LINES."
    )
