"""The worlds from which requests come, and which answer for the lists that they are shown.

Each source is a part, whose fields are its options. Its module is imported on use, since a worker
that unpickles a world needs no reader.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mithridate.bandits.model.requests import ClickModel
from mithridate.bandits.worlds.base import World
from mithridate.core.errors import InputError
from mithridate.core.parts import Deferred, Registry
from mithridate.data.spec import DataSpec, option_names, parse_options

_RECIPES, _INVENTED = (Deferred(f"{__package__}.{name}") for name in ("recipes", "invented"))
# Each source is a part with a method `open(name) -> World`.
SOURCES: Registry[Any] = Registry(
    "data",
    {
        "digits": _RECIPES,
        "wine": _RECIPES,
        "synthetic": _INVENTED,
        "shop": _INVENTED,
        "market": _INVENTED,
        "likes": Deferred(f"{__package__}.interactions"),
        "movielens": _RECIPES,
    },
)


def open_world(data: Any, recipe: str | None = None) -> World:
    """Open anything that `DataSpec` parses. `recipe` is the default for data that has recipes."""
    spec = DataSpec.parse(data)
    given, name = dict(spec.options), spec.label
    source = SOURCES[spec.source] if spec.is_built_in else None
    seen = None if source and "seen" in option_names(source) else given.pop("seen", None)
    click_model = None if seen is None else parse_click_model(seen)
    with reading(spec):
        if source is None:
            from mithridate.bandits.worlds.files import open_file

            world = open_file(name, replace(spec, options=given), recipe)
        else:
            world = configure(source, given, recipe, f"data {spec.source!r}").open(name)
    if click_model is not None and world.logged_requests:
        raise InputError(
            f"{spec.path.name} is a log, which shows how its lists are read: drop ,seen=."
        )
    return world if click_model is None else replace(world, click_model=click_model)


def configure(source: Any, given: dict[str, Any], recipe: str | None, owner: str) -> Any:
    """Apply a user's options to a source, and an experiment's recipe unless they overrule it."""
    overruling = getattr(source, "overruling_recipe", None)
    if recipe is not None and overruling is not None and not given.keys() & overruling:
        given = {"recipe": recipe} | given
    return parse_options(source, given, owner)


@contextmanager
def reading(spec: DataSpec) -> Iterator[None]:
    """Give an error of reading one line, which advises in the form that the data was given in."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {spec.source}: {error.strerror or error}") from error
    except InputError as error:
        if spec.text is not None or spec.memory is not None:
            raise
        raise InputError(as_keys(str(error))) from None


def as_keys(advice: str) -> str:
    """Word advice on options after a path for the keys of the table `[data]`."""
    return re.sub(r"(?<= ),(?=\w+=)", "", advice).replace(" to the path", " to [data]")


def parse_click_model(text: str) -> ClickModel:
    """Parse the option `seen`, which says how users read a list."""
    if text.lower() == "cascade":
        return ClickModel(cascade=True)
    try:
        chances = tuple(map(float, text.split(":")))
    except ValueError:
        chances = ()
    if not (chances and all(0 <= chance <= 1 for chance in chances) and any(chances)):
        raise InputError(
            f"seen={text} must be 'cascade', or each position's chance of being seen, from 0 to 1, "
            "as in seen=1:0.6:0.35."
        )
    return ClickModel(chances)
