"""Turn the text of `--data` into an environment.

Readers and recipes are imported on use: a worker that unpickles an environment needs none of them.
"""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mithridate.bandits.environments.base import Environment
from mithridate.bandits.environments.market import MarketOptions, market_environment
from mithridate.bandits.environments.options import (
    DigitsOptions,
    MovieLensOptions,
    ShopOptions,
    SyntheticOptions,
    by_recipe,
    parse_options,
)
from mithridate.bandits.environments.shop import shop_environment
from mithridate.bandits.environments.synthetic import REWARDS, Synthetic
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.parts import split_spec

BUILT_IN = {
    "digits": "Find the 8 among handwritten digits. Ships with scikit-learn.",
    "synthetic": "Random contexts with a linear, quadratic or cosine reward.",
    "shop": "An invented shop: one context for the visitor, fixed items and clicks.",
    "market": "An invented marketplace: ranked lists, users, sellers, prices and a history.",
    "movielens": "Find the film that a user rated poorly. Downloaded once.",
}


def open_environment(spec: Any, recipe: str | None = None) -> Environment:
    """Open `NAME` or `PATH`, followed by any `,key=value` options, or data in memory.

    A built-in name wins over a file of that name, which `./NAME` reaches. `recipe` is the
    default for the kinds of data that have one.
    """
    if not isinstance(spec, str):
        return _open_in_memory(spec if isinstance(spec, Mapping) else {"table": spec}, recipe)
    source, given = split_source(spec)
    try:
        if source in BUILT_IN:
            return _open_built_in(source, given, recipe)
        from mithridate.bandits.environments.files import open_path

        path = Path(os.path.abspath(_expanded(source)))  # noqa: PTH100 (a link keeps its own name)
        return open_path(_label(path.name, given), path, given, recipe)
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror or error}") from error


def _open_in_memory(entries: Mapping[str, Any], recipe: str | None) -> Environment:
    """Arrays, or a DataFrame under `table`. The entry `options` holds what would follow a path."""
    from mithridate.bandits.environments.files import open_arrays, open_path
    from mithridate.datasets.arrays import from_mapping
    from mithridate.datasets.tables import as_file

    source = "table" if "table" in entries else "traffic"
    given = split_spec(f"{source},{entries.get('options', '')}")[1]
    name = _label(source, given)
    if source == "traffic":
        arrays = {key: values for key, values in entries.items() if key != "options"}
        return open_arrays(name, from_mapping(source, arrays), given)
    with ExitStack() as stack:
        if "items" in entries:
            given["items"] = str(stack.enter_context(as_file(entries["items"], "items")))
        path = stack.enter_context(as_file(entries["table"], source))
        return open_path(name, path, given, recipe)


def split_source(spec: str) -> tuple[str, dict[str, str]]:
    """The source is a built-in name, or else the longest run of pieces that names a file."""
    pieces = spec.split(",")
    for end in range(len(pieces), 0, -1):
        source = ",".join(pieces[:end]).strip()
        if source in BUILT_IN or (source and os.path.exists(_expanded(source))):  # noqa: PTH110
            name = Path(source).name.replace(",", " ")
            return source, split_spec(",".join([name, *pieces[end:]]))[1]
    while len(pieces) > 1 and "=" in pieces[-1]:
        pieces.pop()
    raise InputError(_not_found(",".join(pieces).strip()))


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


def _open_built_in(source: str, given: dict[str, str], recipe: str | None) -> Environment:
    name, owner = _label(source, given), f"data {source!r}"
    if source == "digits":
        digits = parse_options(DigitsOptions(), given, owner)
        from mithridate.bandits.environments.row_recipes import digits_environment

        return digits_environment(name, digits)
    if source == "shop":
        return shop_environment(name, parse_options(ShopOptions(), given, owner))
    if source == "market":
        return market_environment(name, parse_options(MarketOptions(), given, owner))
    if source == "movielens":
        movielens = parse_options(MovieLensOptions(), by_recipe(given, recipe), owner)
        from mithridate.bandits.environments.files import open_movielens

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
