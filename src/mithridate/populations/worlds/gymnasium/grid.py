"""The grid world as a Gymnasium environment."""

from bisect import bisect
from os import PathLike, fspath
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from mithridate.populations.worlds.grid.dynamics import STEP_REWARD, transition_matrix
from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap, load_map


class GridEnv(gymnasium.Env):
    """A map of `mithridate population`. Every move costs 1 until the goal is reached.

    An observation is the cell `columns * row + column`. The actions 0 to 3 are north, east, south
    and west.

    Args:
        map: `paper`, `detour-N` or the path of a map.
        altitudes: The altitude of each cell, in place of the map's own.
        time_limit: The moves after which an episode is cut short.

    Example:
        cell, _ = GridEnv("detour-6").reset(seed=0)
    """

    def __init__(
        self,
        map: str | PathLike[str] | GridMap = "paper",
        altitudes: ArrayLike | None = None,
        time_limit: int = 1_000,
    ) -> None:
        grid = map if isinstance(map, GridMap) else load_map(fspath(map))
        terrain = grid.terrain if altitudes is None else np.reshape(altitudes, grid.cells)
        self.observation_space = gymnasium.spaces.Discrete(grid.cells)
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))
        self._totals = transition_matrix(grid, terrain).cumsum(axis=-1)[..., :-1].tolist()
        self._grid, self._time_limit = grid, time_limit
        self._cell, self._time = grid.start, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell, self._time = self._grid.start, 0
        return self._cell, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._cell = bisect(self._totals[self._cell][action], self.np_random.random())
        self._time += 1
        arrived = self._cell == self._grid.goal
        return self._cell, STEP_REWARD, arrived, self._time >= self._time_limit and not arrived, {}
