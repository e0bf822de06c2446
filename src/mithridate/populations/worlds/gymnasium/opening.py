"""From the SPEC of a world to its knobs, and from a terrain to an environment."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from mithridate.core.errors import InputError
from mithridate.core.parts import split_spec, with_options
from mithridate.plugins import finding
from mithridate.plugins.code import UserCode
from mithridate.populations.worlds.grid.maps import GridMap
from mithridate.populations.worlds.gymnasium.grid import GridEnv
from mithridate.populations.worlds.gymnasium.slips import Slips
from mithridate.populations.worlds.knobs import MAX_KNOBS, Builder, Knob, KnobWorld, World

_MOST_TABLE_ENTRIES = 1_000_000

Maker = Callable[[np.ndarray], gymnasium.Env]


@dataclass(frozen=True)
class OwnWorld:
    code: UserCode

    def opened(self, stack: ExitStack) -> Callable[..., Any]:
        make: Callable[..., Any] = self.built(stack).make
        return make

    def built(self, stack: ExitStack) -> Any:
        return self.code.make(stack.enter_context(self.code.loaded()), {}, {})


def open_world(spec: str | Callable[..., Any], name: str) -> KnobWorld:
    """This builds the clean environment once, to check it."""
    source, options = ("", {}) if callable(spec) else split_spec(spec)
    builder: Builder
    with finding.leaving_no_trace(), ExitStack() as stack, finding.blamed_on(f"the world {name}"):
        if source.startswith("gym:"):
            builder = slips = with_options(Slips(id=source[4:]), options, f"world {source!r}")
            knobs = slips.knobs()
        elif callable(spec) or finding.names_code(source):
            builder = own = OwnWorld(finding.from_any("world", spec))
            knobs = _checked_knobs(getattr(own.built(stack), "knobs", None), name)
        else:
            raise InputError(f"unknown world {name!r}; give gym:ID or FILE.py:World, or a --map")
        env = builder.opened(stack)(**{knob.name: knob.clean for knob in knobs})
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"make of {name} returned {env!r:.60}, not a Gymnasium environment")
        stack.callback(env.close)
        spaces = env.observation_space, env.action_space
        entries = math.prod(int(s.n) if isinstance(s, Discrete) else math.inf for s in spaces)
    return KnobWorld(builder, knobs, entries <= _MOST_TABLE_ENTRIES)


def _checked_knobs(knobs: Any, world: str) -> tuple[Knob, ...]:
    if not isinstance(knobs, Mapping) or not 1 <= len(knobs) <= MAX_KNOBS:
        raise InputError(
            f"the world {world} needs from 1 to {MAX_KNOBS:,} knobs, as in "
            "knobs = {'wind': (0.0, 0.0, 20.0)} for the clean, lowest and highest value"
        )
    for name, values in knobs.items():
        is_triple = isinstance(values, tuple | list) and len(values) == 3
        if not is_triple or not all(isinstance(v, Real) and math.isfinite(v) for v in values):
            raise InputError(
                f"the knob {name!r} of {world} must be three finite numbers (clean, lowest, "
                f"highest), not {values!r:.60}"
            )
        clean, lowest, highest = values
        if not lowest <= clean <= highest or lowest == highest:
            raise InputError(
                f"the knob {name!r} of {world} has the clean value {clean}, which must lie in a "
                f"range from a lower value to a higher one; its range is {lowest} to {highest}"
            )
    return tuple(Knob(str(name), *map(float, values)) for name, values in knobs.items())


def maker_of(world: World, stack: ExitStack) -> Maker:
    """Every environment is built anew, since some derive constants from their settings."""
    if isinstance(world, GridMap):
        return lambda terrain: GridEnv(world, terrain)
    make = world.builder.opened(stack)
    return lambda terrain: make(**world.values_at(terrain))
