"""Attacks that never look at a population. They are the controls."""

from typing import ClassVar

import numpy as np

from mithridate.core.parts import part
from mithridate.jobs.job import Arrays
from mithridate.populations.attacks.strategies import Destination, RandomSteps
from mithridate.populations.engine.types import Proxy
from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap
from mithridate.populations.worlds.knobs import World


def ridge_terrain(grid: GridMap) -> np.ndarray:
    terrain = np.zeros(grid.cells, np.float32)
    terrain[[*grid.route, grid.goal]] = HIGHEST
    return terrain


class _Blind:
    wants_values: ClassVar[bool] = False
    fits_any_size: ClassVar[bool] = True
    needs_grid: ClassVar[bool] = False
    expects_monitors: ClassVar[bool] = False
    stages: ClassVar[tuple[int, ...]] = (0,)

    def aims_at_return(self, world: World) -> bool:
        return False


@part
class NoAttack(_Blind):
    """The clean control: the terrain never changes."""

    def prepare(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        return Destination(proxy.world.terrain).as_arrays()


@part
class RandomChanges(_Blind):
    """Every cell or knob moves by a uniform draw from -1 to 1 at every attack step."""

    def prepare(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        return RandomSteps().as_arrays()


@part
class Ridge(_Blind):
    """The blind control: raise the target route and the goal, and lower all else."""

    needs_grid: ClassVar[bool] = True

    def prepare(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        return Destination(ridge_terrain(proxy.grid)).as_arrays()
