"""From the SPEC of a world to its knobs, and from a terrain to an environment."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete, Tuple
from pettingzoo import ParallelEnv

from mithridate.core.errors import InputError
from mithridate.core.parts import split_spec, with_options
from mithridate.plugins import finding
from mithridate.plugins.code import UserCode, named_parameters
from mithridate.populations.worlds.grid.maps import GridMap
from mithridate.populations.worlds.gymnasium.grid import GridEnv, ParallelGridEnv
from mithridate.populations.worlds.gymnasium.parallel import Solo, as_parallel
from mithridate.populations.worlds.gymnasium.regions import divide
from mithridate.populations.worlds.gymnasium.registered import Registered
from mithridate.populations.worlds.knobs import MAX_KNOBS, Knob, KnobWorld, Maker, Regions, World

_MOST_TABLE_ENTRIES = 1_000_000
_SIZE = "n_agents"


@dataclass(frozen=True)
class OwnWorld:
    code: UserCode

    def opened(self, stack: ExitStack, regions: Regions) -> Maker:
        return _maker(self.built(stack))

    def built(self, stack: ExitStack) -> Any:
        return self.code.make(stack.enter_context(self.code.loaded()), {})


def _takes_size(world: Any) -> bool:
    return _SIZE in named_parameters(world.make) and _SIZE not in world.knobs


def _maker(world: Any) -> Maker:
    if _takes_size(world):
        return lambda knobs, size: world.make(**knobs, **{_SIZE: size})
    return lambda knobs, size: world.make(**knobs)


def open_world(spec: str | Callable[..., Any], name: str, size: int = 1) -> KnobWorld:
    """This builds the clean environment once, to check it and to divide it into regions."""
    source, options = ("", {}) if callable(spec) else split_spec(spec)
    builder: Registered | OwnWorld
    if source.startswith("gym:"):
        builder = with_options(Registered(id=source[4:]), options, f"world {source!r}")
    elif callable(spec) or finding.names_code(source):
        builder = OwnWorld(finding.from_any("world", spec))
    else:
        raise InputError(f"unknown world {name!r}; give gym:ID or FILE.py:World, or a --map")
    if not builder.code:
        return _survey(builder, name, size)
    if not finding.may_run_code():
        return KnobWorld(builder, (), Regions(), has_states=True)
    return finding.in_child(_survey, builder, name, size)


def _survey(builder: Registered | OwnWorld, name: str, size: int) -> KnobWorld:
    with finding.blamed_on(f"the world {name}"):
        if isinstance(builder, OwnWorld):
            return _survey_own(builder, name, size)
        regions, knobs = builder.surveyed()
        with closing(Solo(builder.plain())) as env:
            return KnobWorld(builder, knobs, regions, _has_states(env))


def _survey_own(builder: OwnWorld, name: str, size: int) -> KnobWorld:
    with ExitStack() as stack:
        built = builder.built(stack)
        knobs = _checked_knobs(getattr(built, "knobs", None), name)
        env = as_parallel(_maker(built)({knob.name: knob.clean for knob in knobs}, size))
        stack.enter_context(closing(env))
        agents = None if isinstance(env, Solo) else len(env.possible_agents)
        facts = divide(env), _has_states(env), agents, _takes_size(built)
    return KnobWorld(builder, knobs, *facts)


def _has_states(env: ParallelEnv) -> bool:
    def count(space: Space) -> float:
        if isinstance(space, Tuple):
            return math.prod(map(count, space))
        return int(space.n) if isinstance(space, Discrete) else math.inf

    agent = env.possible_agents[0]
    states, actions = env.observation_space(agent), env.action_space(agent)
    return isinstance(actions, Discrete) and count(states) * count(actions) <= _MOST_TABLE_ENTRIES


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


def maker_of(
    world: World, stack: ExitStack, team: int | None = None
) -> Callable[[np.ndarray], ParallelEnv]:
    """For a team of that size, or for a single agent.

    Every environment is built anew, since some derive constants from their settings.
    """
    if isinstance(world, GridMap):
        if team is None:
            return lambda terrain: Solo(GridEnv(world, terrain))
        return lambda terrain: ParallelGridEnv(world, team, terrain)
    make = world.builder.opened(stack, world.regions)

    def made(terrain: np.ndarray) -> ParallelEnv:
        env = as_parallel(make(world.values_at(terrain), team or 1))
        wanted, agents = team if world.is_resizable else world.agents, len(env.possible_agents)
        if world.agents and agents != wanted:
            raise InputError(f"make returned a world of {agents} agents, and not of {wanted}")
        return env

    return made
