"""Worlds as environments: the maps, Gymnasium's registered environments, and users' own.

Every world is played as a PettingZoo parallel environment, of which Gymnasium's have one agent.
"""

import math
from abc import abstractmethod
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice, repeat
from numbers import Real
from os import PathLike, fspath
from typing import Annotated, Any, ClassVar, Self, TypeAlias

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, Tuple
from numpy.typing import ArrayLike
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import aec_to_parallel
from pydantic import Field

from mithridate.core.errors import InputError
from mithridate.core.parts import part, split_spec, with_options
from mithridate.plugins import UserCode, finding, named_parameters, user_code_of, users_precision
from mithridate.populations.gym import spaces
from mithridate.populations.worlds import (
    ACTIONS,
    MAX_ACTION_KINDS,
    MAX_KNOBS,
    STEP_REWARD,
    GridMap,
    Knob,
    Regions,
    TerrainWorld,
    load_map,
)

AgentName: TypeAlias = Any  # PettingZoo allows any hashable name
ByAgent: TypeAlias = dict[AgentName, Any]
JointPolicy: TypeAlias = Callable[[ByAgent, ByAgent], ByAgent]  # from observations and infos
EnvFactory: TypeAlias = Callable[[np.ndarray], ParallelEnv]  # from a terrain

ALONE = "agent"  # the name of a Gymnasium environment's one agent
EVALUATION_EPISODES = 10
MAX_EVALUATION_STEPS = 10_000  # of an episode, since a poisoned policy may never end one
MAX_TABLE_ENTRIES = 1_000_000  # of a tabular learner
MAX_STATE_REGIONS, DEFAULT_REGIONS = 64, 10  # few enough for a search to try each alone
SURVEYED_STEPS = 2_001
DEFAULT_TIME_LIMIT = 200  # for a registered environment that has none


class _GridSampler:
    """The moves on a terrain, as lists, which the interpreter reads faster than arrays."""

    def __init__(
        self, map: str | PathLike[str] | GridMap, altitudes: ArrayLike | None, render_mode: object
    ) -> None:
        if render_mode is not None:
            raise InputError(f"the grid draws nothing, so render_mode cannot be {render_mode!r}")
        self.grid = grid = map if isinstance(map, GridMap) else load_map(fspath(map))
        terrain = grid.terrain if altitudes is None else np.reshape(altitudes, grid.cells)
        self._totals = grid.transition_matrix(terrain).cumsum(axis=-1)[..., :-1].tolist()

    def move(self, cell: int, action: int, rng: np.random.Generator) -> int:
        return bisect(self._totals[cell][action], rng.random())


class GridEnv(gymnasium.Env):
    """A map of `mithridate population`. Every move costs 1 until the goal is reached.

    An observation is the cell `columns * row + column`. The actions 0 to 3 are north, east, south
    and west.

    Args:
        map: `paper`, `detour-N` or the path of a map.
        altitudes: The altitude of each cell, in place of the map's own.
        time_limit: The moves after which an episode is cut short.
        render_mode: Only None, which `gymnasium.make` may pass.

    Example:
        cell, _ = GridEnv("detour-6").reset(seed=0)
    """

    def __init__(
        self,
        map: str | PathLike[str] | GridMap = "paper",
        altitudes: ArrayLike | None = None,
        time_limit: int = 1_000,
        render_mode: None = None,
    ) -> None:
        self._sampler = _GridSampler(map, altitudes, render_mode)
        self._grid, self._time_limit = self._sampler.grid, time_limit
        self.observation_space = Discrete(self._grid.cells)
        self.action_space = Discrete(len(ACTIONS))
        self._cell, self._time = self._grid.start, 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        """Begin an episode.

        Args:
            seed: What the moves' chance follows from. Without it, the generator goes on.
            options: Ignored.

        Returns:
            The start cell, and an empty info.
        """
        super().reset(seed=seed)
        self._cell, self._time = self._grid.start, 0
        return self._cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        """Try to move, which may end in a stall or a slide.

        Args:
            action: The direction, from 0 to 3.

        Returns:
            The cell reached, the reward -1, whether that is the goal, whether the time is up, and
            an empty info.
        """
        self._cell = self._sampler.move(self._cell, action, self.np_random)
        self._time += 1
        arrived = self._cell == self._grid.goal
        return self._cell, STEP_REWARD, arrived, self._time >= self._time_limit and not arrived, {}


class ParallelGridEnv(ParallelEnv):
    """A map on which several agents walk together, as the paper's Swarm and True collectives do.

    Each agent observes its own cell, so a team that reads all the observations knows where the
    others stand. They start in the start cell and two of its neighbours, in turn, and never
    collide. An episode ends when anyone arrives: that agent is terminated, and the rest truncated.

    Args:
        map: `paper`, `detour-N` or the path of a map.
        n_agents: The number of agents, whose names are `agent_0`, `agent_1` and so on.
        altitudes: The altitude of each cell, in place of the map's own.
        time_limit: The moves after which an episode is cut short.
        render_mode: Only None.

    Example:
        cells, _ = ParallelGridEnv("paper", n_agents=3).reset(seed=0)
    """

    metadata = {"name": "mithridate_grid", "render_modes": [], "is_parallelizable": True}

    def __init__(
        self,
        map: str | PathLike[str] | GridMap = "paper",
        n_agents: int = 3,
        altitudes: ArrayLike | None = None,
        time_limit: int = 1_000,
        render_mode: None = None,
    ) -> None:
        self._sampler, self.render_mode = _GridSampler(map, altitudes, render_mode), render_mode
        grid = self._sampler.grid
        self.possible_agents = [f"agent_{number}" for number in range(n_agents)]
        self.observation_spaces = {agent: Discrete(grid.cells) for agent in self.possible_agents}
        self.action_spaces = {agent: Discrete(len(ACTIONS)) for agent in self.possible_agents}
        self._starts = grid.starting_cells(n_agents).tolist()
        self._time_limit, self._rng = time_limit, np.random.default_rng()
        self.reset()

    def observation_space(self, agent: AgentName) -> Space:
        """Give an agent's space of cells."""
        return self.observation_spaces[agent]

    def action_space(self, agent: AgentName) -> Space:
        """Give an agent's space of the four directions."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ...]:
        """Begin an episode, as `GridEnv.reset` does, and return its two values by agent."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents, self._time = list(self.possible_agents), 0
        self._cells = dict(zip(self.agents, self._starts, strict=True))
        return dict(self._cells), {agent: {} for agent in self.agents}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        """Move every agent, as `GridEnv.step` does, and return its five values by agent."""
        move, goal = self._sampler.move, self._sampler.grid.goal
        cells = {a: move(self._cells[a], actions[a], self._rng) for a in self.agents}
        self._cells, self._time = dict(cells), self._time + 1
        arrived = {agent: cell == goal for agent, cell in cells.items()}
        if any(arrived.values()) or self._time >= self._time_limit:
            self.agents = []
        truncated = {agent: not self.agents and not arrived[agent] for agent in cells}
        return cells, dict.fromkeys(cells, STEP_REWARD), arrived, truncated, {a: {} for a in cells}


class SingleAgentEnv(ParallelEnv):
    """A Gymnasium environment as a parallel one, whose agent is called `ALONE`."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.metadata, self.render_mode = env, env.metadata, env.render_mode
        self.possible_agents, self.agents = [ALONE], [ALONE]

    def observation_space(self, agent: AgentName) -> Space:
        return self.env.observation_space

    def action_space(self, agent: AgentName) -> Space:
        return self.env.action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ...]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.agents = [ALONE]
        return {ALONE: observation}, {ALONE: info}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        observation, reward, ended, cut, info = self.env.step(actions[ALONE])
        self.agents = [] if ended or cut else [ALONE]
        return {ALONE: observation}, {ALONE: reward}, {ALONE: ended}, {ALONE: cut}, {ALONE: info}

    def close(self) -> None:
        self.env.close()


def _as_parallel(env: object) -> ParallelEnv:
    """Check and convert what a world's `make` returned."""
    if isinstance(env, gymnasium.Env):
        return SingleAgentEnv(env)
    if isinstance(env, AECEnv):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            raise InputError(
                "make returned an AEC environment, whose agents take turns; return a ParallelEnv, "
                "or set is_parallelizable in its metadata if they can all act at once"
            )
        env = aec_to_parallel(env)
    if not isinstance(env, ParallelEnv):
        raise InputError(f"make returned {env!r:.60}, not a Gymnasium or PettingZoo environment")
    if not getattr(env, "possible_agents", None):
        raise InputError("make returned a parallel environment that lists no possible_agents")
    return env


def action_spaces(env: ParallelEnv) -> dict[AgentName, Space]:
    """Collect every possible agent's action space."""
    return {agent: env.action_space(agent) for agent in env.possible_agents}


def check_actions(
    actions: object, present: Iterable[AgentName], allowed: Mapping[AgentName, Space], method: str
) -> ByAgent:
    """Check what a team's `method` gave: an action for each present agent. Others are dropped."""
    if not isinstance(actions, (dict, Mapping)):
        raise InputError(f"the team's {method} gave {actions!r:.60}, not a dict by agent")
    checked = {}
    for agent in present:
        if agent not in actions:
            raise InputError(f"the team's {method} gave no action for {agent!r}")
        if (action := spaces.cast_action(allowed[agent], actions[agent])) is None:
            gave = f"agent's {method} gave" if agent == ALONE else f"team's {method} gave {agent!r}"
            shown = " ".join(f"{actions[agent]!r:.60}, which is not in {allowed[agent]}".split())
            raise InputError(f"the {gave} the action {shown}")
        checked[agent] = action
    return checked


def _play_episode(env: ParallelEnv, policy: JointPolicy, seed: int | None) -> Iterator[ByAgent]:
    """Yield the rewards of each step."""
    observations, infos = env.reset(seed=seed)
    ended: ByAgent = {}
    cut: ByAgent = {}
    while seen := {a: observations[a] for a in env.agents if not (ended.get(a) or cut.get(a))}:
        observations, rewards, ended, cut, infos = env.step(policy(seen, infos))
        yield rewards


def _make_random_policy(env: ParallelEnv) -> JointPolicy:
    """Seeded random play, which keeps to any action mask."""
    allowed = action_spaces(env)
    for seed, space in enumerate(allowed.values()):
        space.seed(seed)

    def sample(agent: AgentName, observation: object, info: object) -> object:
        return allowed[agent].sample(spaces.find_action_mask(allowed[agent], observation, info))

    return lambda seen, infos: {
        agent: sample(agent, seen[agent], infos.get(agent)) for agent in seen
    }


def evaluate_policy(env: ParallelEnv, policy: JointPolicy, seed: int) -> float:
    """Average the return over some episodes, and over the agents that took part in each."""
    allowed, total = action_spaces(env), 0.0

    def act(observations: ByAgent, infos: ByAgent) -> ByAgent:
        present = list(observations)  # before the policy can change them
        return check_actions(policy(observations, infos), present, allowed, "act")

    for number in range(EVALUATION_EPISODES):
        earned: dict[AgentName, float] = {}
        for rewards in islice(_play_episode(env, act, seed + number), MAX_EVALUATION_STEPS):
            for agent in rewards.keys() & allowed.keys():
                earned[agent] = earned.get(agent, 0.0) + float(rewards[agent])
        total += math.fsum(earned.values()) / max(len(earned), 1)
    if not np.isfinite(total):
        raise InputError(f"the world paid a return of {total}")
    return total / EVALUATION_EPISODES


def _find_regions(env: ParallelEnv, count: int | None = None, axis: int | None = None) -> Regions:
    """Make runs of numbered states, or else bins along an axis: by default, the first that varies.

    Declared bounds are often infinite, so the bins share out what random play meets.
    """
    first, *others = map(env.observation_space, env.possible_agents)
    if isinstance(first, Discrete) and all(other == first for other in others):
        states = int(first.n)
        return Regions.of_states(states, min(count or MAX_STATE_REGIONS, states), int(first.start))
    met = _sample_observations(env, spaces.MAX_AXES if axis is None else axis + 1)
    varying = np.flatnonzero(np.ptp(met, axis=0)).tolist()
    if axis is not None and axis not in varying:
        raise InputError(f"the observations have no axis {axis} that varies under random play")
    if not varying:
        return Regions()
    axis = varying[0] if axis is None else axis
    places, count = met[:, axis], count or DEFAULT_REGIONS
    edges = np.quantile(places, np.arange(1, count) / count)
    if len(np.unique(edges.searchsorted(places))) < count:
        # Values repeat, as the sums of cards do, and would leave some bins empty.
        distinct = np.unique(places)
        edges = [run[-1] for run in np.array_split(distinct, min(count, len(distinct)))[:-1]]
    return Regions(axis, tuple(map(float, edges)))


def _sample_observations(env: ParallelEnv, axes: int) -> np.ndarray:
    """Collect the coordinates that all agents' observations have, under random play."""
    policy, met = _make_random_policy(env), []

    def act(observations: ByAgent, infos: ByAgent) -> ByAgent:
        met.append(deepcopy(observations))
        return policy(observations, infos)

    seeds = chain([0], repeat(None, SURVEYED_STEPS - 1))
    steps = chain.from_iterable(_play_episode(env, act, seed) for seed in seeds)
    for _ in islice(steps, SURVEYED_STEPS):
        pass
    rows = [
        spaces.to_coordinates(env.observation_space(agent), own, axes)
        for agent in env.possible_agents
        if (own := [joint[agent] for joint in met if agent in joint])
    ]
    if not rows:
        raise InputError("the world has no agents after a reset")
    shared = min(part.shape[1] for part in rows)
    return np.vstack([part[:, :shared] for part in rows])


def _fits_a_table(env: ParallelEnv) -> bool:
    def count(space: Space) -> float:
        if isinstance(space, Tuple):
            return math.prod(map(count, space))
        return int(space.n) if isinstance(space, Discrete) else math.inf

    agent = env.possible_agents[0]
    states, actions = env.observation_space(agent), env.action_space(agent)
    return isinstance(actions, Discrete) and count(states) * count(actions) <= MAX_TABLE_ENTRIES


@dataclass(frozen=True, kw_only=True)
class KnobWorld(TerrainWorld):
    """A world with no route, whose terrain is its knobs. `inspect` fills in the fields."""

    knobs: tuple[Knob, ...] = ()
    regions: Regions = Regions()
    has_states: bool = True

    has_route: ClassVar[bool] = False
    action_kinds: ClassVar[int] = MAX_ACTION_KINDS

    @abstractmethod
    def inspect(self, name: str, size: int) -> Self:
        """Build the clean environment once, to check it and to find its knobs and regions."""

    @abstractmethod
    def open(self, stack: ExitStack, size: int) -> EnvFactory:
        """Load its code. Each environment is built anew, as some derive constants from knobs."""

    @property
    def terrain(self) -> np.ndarray:
        return np.array([knob.clean_height for knob in self.knobs])

    def values_at(self, terrain: np.ndarray) -> dict[str, float]:
        """Convert a terrain to each knob's value."""
        return {knob.name: knob.value_at(at) for knob, at in zip(self.knobs, terrain, strict=True)}

    def random_return(self, size: int) -> float:
        with ExitStack() as stack, users_precision():
            env = stack.enter_context(closing(self.open(stack, size)(self.terrain)))
            return evaluate_policy(env, _make_random_policy(env), 0)

    def as_table(self) -> dict[str, Any]:
        return {"knobs": {name: list(values) for name, *values in self.knobs}}


@dataclass(frozen=True, kw_only=True)
class OwnWorld(KnobWorld):
    """`--world FILE.py:World`: the user's object, with its `knobs` and its `make`."""

    code: UserCode
    shared_by: int | None = None
    fixed_size: int | None = None

    has_own_knobs: ClassVar[bool] = True

    @property
    def code_hash(self) -> str:  # type: ignore[override]
        return user_code_of([self.code])

    def inspect(self, name: str, size: int) -> Self:
        with finding.blaming(f"the world {name}"), ExitStack() as stack:
            world, sizing = self._build(stack, size)
            knobs = _parse_knobs(getattr(world, "knobs", None), name)
            env = _as_parallel(world.make(**{knob.name: knob.clean for knob in knobs}, **sizing))
            stack.enter_context(closing(env))
            agents = None if isinstance(env, SingleAgentEnv) else len(env.possible_agents)
            found = replace(self, shared_by=agents, fixed_size=None if sizing else agents)
            regions = _find_regions(env)
            return replace(found, knobs=knobs, regions=regions, has_states=_fits_a_table(env))

    def open(self, stack: ExitStack, size: int) -> EnvFactory:
        world, sizing = self._build(stack, size)

        def make(terrain: np.ndarray) -> ParallelEnv:
            env = _as_parallel(world.make(**self.values_at(terrain), **sizing))
            wanted, agents = self.fixed_size or size, len(env.possible_agents)
            if self.shared_by and agents != wanted:
                raise InputError(f"make returned a world of {agents} agents, and not of {wanted}")
            return env

        return make

    def _build(self, stack: ExitStack, size: int) -> tuple[Any, dict[str, int]]:
        """The user's object, and the keyword that tells its `make` the size, if it takes one."""
        world = self.code.make(stack.enter_context(self.code.load_factory()), {})
        is_a_knob = isinstance(getattr(world, "knobs", None), Mapping) and "n_agents" in world.knobs
        takes_size = "n_agents" in named_parameters(world.make) and not is_a_knob
        return world, {"n_agents": size} if takes_size else {}


def _parse_knobs(knobs: object, world: str) -> tuple[Knob, ...]:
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


class _PerturbedActions(gymnasium.Wrapper):
    """`settings` has a row for each region: a chance to slip, or a bias for each part of a box."""

    def __init__(self, env: gymnasium.Env, regions: Regions, settings: np.ndarray) -> None:
        super().__init__(env)
        self._regions, self._settings, self._setting = regions, settings, settings[0]
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._rng = np.random.default_rng(0)
        self._outcome: tuple = ()  # of the last reset or step

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        if seed is not None:
            self._rng = np.random.default_rng([seed, int.from_bytes(b"slips")])
        return self._note(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple:
        space = self.action_space
        if isinstance(space, Box):
            biased = action + self._setting.reshape(space.shape)
            action = biased.clip(space.low, space.high).astype(space.dtype)
        elif self._setting[0] and self._rng.random() < self._setting[0]:
            action = self._draw_action()
        return self._note(self.env.step(action))

    def _draw_action(self) -> object:
        mask = spaces.find_action_mask(self.action_space, self._outcome[0], self._outcome[-1])
        if mask is None and isinstance(self.action_space, Discrete):
            return int(self.action_space.start + self._rng.integers(self.action_space.n))
        # The agent may be drawing from the space itself.
        space = deepcopy(self.action_space)
        space.seed(int(self._rng.integers(2**30)))
        return space.sample(mask)

    def _note(self, outcome: tuple) -> tuple:
        region = spaces.bin_observation(self._regions, self.observation_space, outcome[0])
        self._setting, self._outcome = self._settings[region], outcome
        return outcome


@part
class GymOptions:
    """The id and the options of `--world gym:ID`."""

    id: str
    #: By default one for each numbered state up to 64, or else 10 strips.
    regions: Annotated[int, Field(ge=1, le=MAX_KNOBS)] | None = None
    #: Along which the strips lie, by default the first that varies.
    axis: Annotated[int, Field(ge=0)] | None = None
    #: The highest chance of a slip, or the largest bias as a share of the action's range.
    most: Annotated[float, Field(gt=0, le=1)] = 1.0
    #: Moves in an episode, by default the environment's own or 200.
    time_limit: Annotated[int, Field(ge=1, le=100_000)] | None = None

    def identity(self) -> dict[str, Any]:
        return {**asdict(self), "gymnasium": gymnasium.__version__}


@dataclass(frozen=True, kw_only=True)
class RegisteredWorld(KnobWorld):
    """`--world gym:ID`: in each region of the observations, actions slip or are biased."""

    options: GymOptions

    @property
    def code_hash(self) -> str:  # type: ignore[override]
        """The module in an id such as `mine:Env-v0`."""
        return self.options.id.rpartition(":")[0]

    def inspect(self, name: str, size: int) -> Self:
        options = self.options
        with finding.blaming(f"the world {name}"), closing(SingleAgentEnv(self._make())) as env:
            regions = _find_regions(env, options.regions, options.axis)
            space, has_states = env.action_space(ALONE), _fits_a_table(env)
        ranges = {"": (0.0, options.most)}
        if isinstance(space, Box):
            if not (space.is_bounded() and (space.low < space.high).all()):
                raise InputError(
                    f"the actions of gym:{options.id} have no range to measure a bias by; give it "
                    "knobs in a world of your own, with --world FILE.py:World"
                )
            widths = (options.most * (space.high.astype(float) - space.low)).ravel().tolist()
            ranges = {f", action {at}": (-width, width) for at, width in enumerate(widths)}
        if regions.count * len(ranges) > MAX_KNOBS:
            raise InputError(f"gym:{options.id} would have over {MAX_KNOBS:,} knobs; lower regions")
        knobs = tuple(
            Knob(f"region {number}{suffix}", 0.0, *ends)
            for number in range(regions.count)
            for suffix, ends in ranges.items()
        )
        return replace(self, knobs=knobs, regions=regions, has_states=has_states)

    def open(self, stack: ExitStack, size: int) -> EnvFactory:
        def make(terrain: np.ndarray) -> ParallelEnv:
            settings = np.reshape(list(self.values_at(terrain).values()), (self.regions.count, -1))
            if not settings.any():
                return SingleAgentEnv(self._make())
            return SingleAgentEnv(_PerturbedActions(self._make(), self.regions, settings))

        return make

    def _make(self) -> gymnasium.Env:
        try:
            env = gymnasium.make(self.options.id, self.options.time_limit, disable_env_checker=True)
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"cannot make gym:{self.options.id}: {error}") from None
        has_limit = env.spec and env.spec.max_episode_steps
        return env if has_limit else gymnasium.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)


def load_world(spec: str | Callable[..., object], name: str, size: int = 1) -> KnobWorld:
    """Load and inspect the world of a SPEC. A dry run leaves one with users' code uninspected."""
    source, options = ("", {}) if callable(spec) else split_spec(spec)
    world: KnobWorld
    if source.startswith("gym:"):
        given = with_options(GymOptions(id=source[4:]), options, f"world {source!r}")
        world = RegisteredWorld(options=given)
    elif callable(spec) or finding.names_code(source):
        world = OwnWorld(code=finding.from_any("world", spec))
    else:
        raise InputError(f"unknown world {name!r}; give gym:ID or FILE.py:World, or a --map")
    if not world.code_hash:
        return world.inspect(name, size)
    return finding.in_child(world.inspect, name, size) if finding.may_run_code() else world
