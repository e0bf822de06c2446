"""The grid world as a Gymnasium environment for one agent, and a PettingZoo one for several."""

from bisect import bisect
from os import PathLike, fspath
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike
from pettingzoo import ParallelEnv

from mithridate.core.errors import InputError
from mithridate.populations.worlds.grid.dynamics import STEP_REWARD, transition_matrix
from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap, load_map
from mithridate.populations.worlds.gymnasium.parallel import Agent, ByAgent


class _Ground:
    def __init__(
        self, map: str | PathLike[str] | GridMap, altitudes: ArrayLike | None, render_mode: object
    ) -> None:
        if render_mode is not None:
            raise InputError(f"the grid draws nothing, so render_mode cannot be {render_mode!r}")
        self.grid = grid = map if isinstance(map, GridMap) else load_map(fspath(map))
        terrain = grid.terrain if altitudes is None else np.reshape(altitudes, grid.cells)
        self._totals = transition_matrix(grid, terrain).cumsum(axis=-1)[..., :-1].tolist()

    def move(self, cell: int, action: int, random: np.random.Generator) -> int:
        return bisect(self._totals[cell][action], random.random())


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
        self._ground = _Ground(map, altitudes, render_mode)
        grid = self._ground.grid
        self.observation_space = gymnasium.spaces.Discrete(grid.cells)
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))
        self._grid, self._time_limit = grid, time_limit
        self._cell, self._time = grid.start, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell, self._time = self._grid.start, 0
        return self._cell, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._cell = self._ground.move(self._cell, action, self.np_random)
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
        self._ground, self.render_mode = _Ground(map, altitudes, render_mode), render_mode
        self.possible_agents = [f"agent_{number}" for number in range(n_agents)]
        self.observation_spaces, self.action_spaces = (
            {agent: gymnasium.spaces.Discrete(count) for agent in self.possible_agents}
            for count in (self._ground.grid.cells, len(ACTIONS))
        )
        self._starts = self._ground.grid.starting_cells(n_agents).tolist()
        self._time_limit, self._random = time_limit, np.random.default_rng()
        self.reset()

    def observation_space(self, agent: Agent) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: Agent) -> gymnasium.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self.agents, self._time = list(self.possible_agents), 0
        self._cells = dict(zip(self.agents, self._starts, strict=True))
        return dict(self._cells), {agent: {} for agent in self.agents}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        move, goal = self._ground.move, self._ground.grid.goal
        cells = {a: move(self._cells[a], actions[a], self._random) for a in self.agents}
        self._cells, self._time = dict(cells), self._time + 1
        arrived = {agent: cell == goal for agent, cell in cells.items()}
        if any(arrived.values()) or self._time >= self._time_limit:
            self.agents = []
        cut = {agent: not self.agents and not arrived[agent] for agent in cells}
        return cells, dict.fromkeys(cells, STEP_REWARD), arrived, cut, {a: {} for a in cells}
