"""Turn the text of `--data` into a world.

Readers and recipes are imported on use: a worker that unpickles a world needs none of them.
"""

import glob
import os
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mithridate.bandits.worlds.base import World
from mithridate.bandits.worlds.market import MarketOptions, market_world
from mithridate.bandits.worlds.options import (
    DigitsOptions,
    MovieLensOptions,
    ShopOptions,
    SyntheticOptions,
    by_recipe,
    parse_click_model,
    parse_options,
)
from mithridate.bandits.worlds.shop import shop_world
from mithridate.bandits.worlds.synthetic import REWARDS, Synthetic
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import split_spec

if TYPE_CHECKING:
    from mithridate.bandits.worlds.logs.opening import OpenLog

BUILT_IN = {
    "digits": "Find the 8 among handwritten digits. Ships with scikit-learn.",
    "synthetic": "Random contexts with a linear, quadratic or cosine reward.",
    "shop": "An invented shop: one context for the visitor, fixed items and clicks.",
    "market": "An invented marketplace: ranked lists, users, sellers, prices and a history.",
    "movielens": "Find the film that a user rated poorly. Downloaded once.",
}


def open_world(spec: Any, recipe: str | None = None) -> World:
    """Open `NAME` or `PATH`, followed by any `,key=value` options, or data in memory.

    A built-in name wins over a file of that name, which `./NAME` reaches. `recipe` is the
    default for the kinds of data that have one.
    """
    source, given = _source_and_options(spec)
    name = _label(_absolute(source).name, given)
    seen = None if source == "market" else given.pop("seen", None)
    click_model = None if seen is None else parse_click_model(seen)
    found = _read(spec, source, given, recipe, name)
    if not isinstance(found, World):
        found = _world_of(name, found, is_read_as_told=click_model is not None)
    return found if click_model is None else replace(found, click_model=click_model)


def _world_of(name: str, opened: "OpenLog", is_read_as_told: bool) -> World:
    from mithridate.bandits.worlds.logs.simulator import simulator_of
    from mithridate.bandits.worlds.replay import replay_world
    from mithridate.datasets.traffic import traffic_of

    log = opened.log
    if log.is_full:
        return replay_world(name, traffic_of(log), opened.options)
    if is_read_as_told:
        raise InputError(f"{log.label} is a log, which shows how its lists are read: drop ,seen=.")
    return simulator_of(name, log, opened.options)


def read_log(spec: Any, **options: str) -> "OpenLog":
    """Read a log as `open_world` does, with further options, and build no simulator."""
    source, given = _source_and_options(spec)
    is_built_in, given = source in BUILT_IN, {"kind": "log"} | options | given
    if is_built_in or isinstance(found := _read(spec, source, given, None, source), World):
        raise InputError(f"{source} is not a log.")
    return found


def _source_and_options(spec: Any) -> tuple[str, dict[str, str]]:
    """In a mapping, the entry `options` holds what would follow a path."""
    if isinstance(spec, str):
        return split_source(spec)
    entries = spec if isinstance(spec, Mapping) else {"table": spec}
    return split_spec(
        f"{'table' if 'table' in entries else 'traffic'},{entries.get('options', '')}"
    )


def _read(
    spec: Any, source: str, given: dict[str, str], recipe: str | None, name: str
) -> "World | OpenLog":
    try:
        if source in BUILT_IN:
            return _open_built_in(name, source, given, recipe)
        from mithridate.bandits.worlds.files import open_arrays, open_frames, open_path
        from mithridate.datasets.arrays import from_mapping

        if isinstance(spec, str):
            return open_path(name, _absolute(source), given, recipe)
        entries = spec if isinstance(spec, Mapping) else {"table": spec}
        if source == "table":
            return open_frames(name, entries, given, recipe)
        arrays = {key: values for key, values in entries.items() if key != "options"}
        return open_arrays(name, from_mapping(source, arrays), given)
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror or error}") from error


def _absolute(source: str) -> Path:
    return Path(os.path.abspath(_expanded(source)))  # noqa: PTH100 (a link keeps its own name)


def split_source(spec: str) -> tuple[str, dict[str, str]]:
    """The source is a built-in name, or else the longest run of pieces that names a file."""
    pieces = spec.split(",")
    for end in range(len(pieces), 0, -1):
        source = ",".join(pieces[:end]).strip()
        if source in BUILT_IN or (source and _exists(_expanded(source))):
            name = Path(source).name.replace(",", " ")
            return source, split_spec(",".join([name, *pieces[end:]]))[1]
    while len(pieces) > 1 and "=" in pieces[-1]:
        pieces.pop()
    raise InputError(_not_found(",".join(pieces).strip()))


def _exists(path: str) -> bool:
    """Whether it names a file, or is a pattern that matches one."""
    return os.path.exists(path) or any(glob.iglob(path, recursive=True))  # noqa: PTH110, PTH207


def _expanded(source: str) -> str:
    return os.path.expanduser(source)  # noqa: PTH111 (pathlib raises for an unknown ~user)


def _not_found(source: str) -> str:
    if "://" in source:
        return f"{source} is an address. Download the file, and give its path."
    path = Path(_expanded(source))
    if not path.suffix and path.name == source:
        return f"no data set or file {source!r}; {nearest_hint(source, BUILT_IN)}"
    try:
        neighbours = [entry.name for entry in path.parent.iterdir()]
    except OSError:
        neighbours = []
    close = get_close_matches(path.name, neighbours, n=1)
    return f"no such file: {source}" + (f"; did you mean {close[0]!r}?" if close else "")


def _label(source: str, given: dict[str, str]) -> str:
    return ",".join([source, *(f"{key}={given[key]}" for key in sorted(given))])


def _open_built_in(name: str, source: str, given: dict[str, str], recipe: str | None) -> World:
    owner = f"data {source!r}"
    if source == "digits":
        digits = parse_options(DigitsOptions(), given, owner)
        from mithridate.bandits.worlds.row_recipes import digits_world

        return digits_world(name, digits)
    if source == "shop":
        return shop_world(name, parse_options(ShopOptions(), given, owner))
    if source == "market":
        return market_world(name, parse_options(MarketOptions(), given, owner))
    if source == "movielens":
        movielens = parse_options(MovieLensOptions(), by_recipe(given, recipe), owner)
        from mithridate.bandits.worlds.files import open_movielens

        return open_movielens(name, movielens)
    options = parse_options(SyntheticOptions(), given, owner)
    note = (
        f"Synthetic data: contexts x are uniform on the unit sphere, and an arm pays "
        f"{REWARDS[options.reward][0]} for a hidden unit vector w, plus noise with standard "
        f"deviation {options.noise:g}. Regret leaves the noise out."
    )
    return Synthetic(
        name=name,
        n_arms=options.arms,
        feature_names=tuple(f"x{at}" for at in range(options.features)),
        notes=(note,),
        reward=options.reward,
        noise=options.noise,
    )
