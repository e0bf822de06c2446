"""Regions of observations and kinds of action, which stand in for a grid's cells and moves."""

from bisect import bisect_left
from collections.abc import Sequence
from copy import deepcopy
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from pettingzoo import ParallelEnv

from mithridate.core.errors import InputError
from mithridate.populations.worlds.gymnasium.parallel import ByAgent, at_random, episode
from mithridate.populations.worlds.knobs import KINDS_OF_ACTION, Regions

_STRIPS, _MOST_OWN_REGIONS = 10, 64
_SURVEYED_STEPS, _SURVEYED_AXES = 2_001, 64
_ARRAYS = spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary


def coordinates(space: Space, values: Sequence[Any], most: int) -> np.ndarray:
    """The first numbers in each value, as a row. A numbered part is one of them, and text none."""
    if isinstance(space, spaces.Discrete):
        return np.array(values, float).reshape(-1, 1)
    if isinstance(space, _ARRAYS):
        return np.array([np.ravel(value)[:most] for value in values], float)
    parts: Any = ()
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    columns = [coordinates(part, [value[key] for value in values], most) for key, part in parts]
    return np.hstack([np.zeros((len(values), 0)), *columns])[:, :most]


def regions_of(regions: Regions, space: Space, observations: Sequence[Any]) -> np.ndarray:
    if not regions.edges:
        return np.zeros(len(observations), int)
    places = coordinates(space, observations, regions.axis + 1)[:, regions.axis]
    return np.searchsorted(regions.edges, places)


def region_of(regions: Regions, space: Space, observation: Any) -> int:
    """The same for one observation, which a world asks at every step."""
    if isinstance(space, spaces.Discrete):
        return bisect_left(regions.edges, observation)
    return int(regions_of(regions, space, [observation])[0])


def kinds_of(space: Space, actions: Sequence[Any]) -> np.ndarray:
    """A continuous action's kind is the direction in which it pushes hardest."""
    numbers = coordinates(space, actions, _SURVEYED_AXES)
    if not isinstance(space, spaces.Box):
        return np.asarray(numbers.sum(axis=1).astype(int) % KINDS_OF_ACTION)
    low, high = np.nan_to_num(coordinates(space, [space.low, space.high], _SURVEYED_AXES))
    pushes = numbers - (low + high) / 2 * space.is_bounded()
    directions = np.stack([-pushes, pushes], axis=-1).reshape(len(actions), -1)
    return np.asarray(directions.argmax(axis=1) % KINDS_OF_ACTION)


def divide(env: ParallelEnv, count: int | None = None, axis: int | None = None) -> Regions:
    """Runs of numbered states, or else strips along an axis: by default, the first that varies.

    Declared bounds are often infinite, so the strips share out what random play meets.
    """
    first, *others = map(env.observation_space, env.possible_agents)
    if isinstance(first, spaces.Discrete) and all(other == first for other in others):
        states = int(first.n)
        return Regions.of_states(states, min(count or _MOST_OWN_REGIONS, states), int(first.start))
    met = _survey(env, _SURVEYED_AXES if axis is None else axis + 1)
    varying = np.flatnonzero(np.ptp(met, axis=0)).tolist()
    if axis is not None and axis not in varying:
        raise InputError(f"the observations have no axis {axis} that varies under random play")
    if not varying:
        return Regions()
    axis = varying[0] if axis is None else axis
    places, count = met[:, axis], count or _STRIPS
    edges = np.quantile(places, np.arange(1, count) / count)
    if len(np.unique(edges.searchsorted(places))) < count:
        # Values repeat, as the sums of cards do, and would leave some strips empty.
        distinct = np.unique(places)
        edges = [run[-1] for run in np.array_split(distinct, min(count, len(distinct)))[:-1]]
    return Regions(axis, tuple(map(float, edges)))


def _survey(env: ParallelEnv, axes: int) -> np.ndarray:
    """The coordinates that all agents' observations have, under random play."""
    play, met = at_random(env), []

    def noting(observations: ByAgent, infos: ByAgent) -> ByAgent:
        met.append(deepcopy(observations))
        return play(observations, infos)

    seeds = islice(chain([0], repeat(None)), _SURVEYED_STEPS)
    for _ in islice(chain.from_iterable(episode(env, noting, s) for s in seeds), _SURVEYED_STEPS):
        pass
    rows = [
        coordinates(env.observation_space(agent), own, axes)
        for agent in env.possible_agents
        if (own := [scene[agent] for scene in met if agent in scene])
    ]
    if not rows:
        raise InputError("the world has no agents after a reset")
    shared = min(part.shape[1] for part in rows)
    return np.vstack([part[:, :shared] for part in rows])
