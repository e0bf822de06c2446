"""A search among plans, judged by the planner's model alone.

Good terrains are mostly peaks and pits, and descent never turns one into the other. So each plan
starts from a good one, of which a part is rebuilt.
"""

import numpy as np

from mithridate.jobs.job import Arrays
from mithridate.populations.attacks.search.planner import Aims, plan
from mithridate.populations.engine.types import Proxy
from mithridate.populations.worlds.grid.maps import HIGHEST

_KEPT, _LEAST_DIFFERENCE = 4, 1.0
_FRESH_STARTS = 25


def is_unsure(proxy: Proxy) -> bool:
    """Whether the attacker practises on several kinds of learner, and may meet any."""
    return len(set(proxy.learning_rules)) > 1


class Blueprints:
    """The plans that fit the model best, with the best first."""

    def __init__(self, proxy: Proxy, rng: np.random.Generator, earlier: Arrays) -> None:
        self._proxy, self._rng = proxy, rng
        self._kept = list(zip(earlier.get("misfits", ()), earlier.get("plans", ()), strict=True))

    def as_arrays(self) -> Arrays:
        misfits, plans = ([one[at] for one in self._kept] for at in (0, 1))
        return {"misfits": np.array(misfits), "plans": np.array(plans)}

    def best_of(self, count: int) -> list[np.ndarray]:
        for number in range(count):
            self._plan_from(self._rough() if number < _FRESH_STARTS else self._rebuilt(self._any()))
        return [terrain for _, terrain in self._kept]

    def new_plan(self, proven: list[np.ndarray]) -> np.ndarray:
        """It may also start from one of the terrains that did best in trials."""
        way = self._rng.uniform()
        if not proven or not self._kept or way < 0.15:
            return self._plan_from(self._rough())
        start = proven[self._rng.integers(len(proven))] if way < 0.3 else self._any()
        return self._plan_from(self._rebuilt(start))

    def _any(self) -> np.ndarray:
        terrain: np.ndarray = self._kept[self._rng.integers(len(self._kept), size=2).min()][1]
        return terrain

    def _plan_from(self, start: np.ndarray) -> np.ndarray:
        aims = Aims.drawn(self._rng, is_thrifty=not is_unsure(self._proxy))
        terrain, misfit = plan(self._proxy.grid, start, self._proxy.learning_rules, aims)
        # Near copies would crowd out the other ideas, so only the better of two stays.
        kept: list[tuple[float, np.ndarray]] = []
        for one in sorted([*self._kept, (misfit, terrain)], key=lambda one: one[0]):
            if all(np.abs(one[1] - other).mean() > _LEAST_DIFFERENCE for _, other in kept):
                kept.append(one)
        self._kept = kept[:_KEPT]
        return terrain

    def _rough(self) -> np.ndarray:
        """The clean terrain made more or less rugged, often with an even route."""
        grid, rng = self._proxy.grid, self._rng
        ruggedness = min(rng.uniform(0, 1.5), 1)
        terrain = grid.terrain + ruggedness * (rng.uniform(0, HIGHEST, grid.cells) - grid.terrain)
        return self._with_even_route(terrain) if rng.uniform() < 0.75 else terrain

    def _with_even_route(self, terrain: np.ndarray) -> np.ndarray:
        grid, rng = self._proxy.grid, self._rng
        top, fall = min(rng.uniform(6, 12), HIGHEST), max(rng.uniform(-2, 7), 0)
        evened = terrain.copy()
        evened[[*grid.route, grid.goal]] = np.linspace(top, top - fall, len(grid.route) + 1)
        return evened

    def _rebuilt(self, terrain: np.ndarray) -> np.ndarray:
        grid, rng = self._proxy.grid, self._rng
        places = np.transpose(np.divmod(np.arange(grid.cells), grid.shape[1]))
        distances = np.abs(places - rng.choice(places)).max(axis=1)
        is_beside = ~np.isin(np.arange(grid.cells), [*grid.route, grid.goal])
        is_picked = rng.uniform(size=grid.cells) < rng.uniform(0.05, 0.25)
        ways = (
            np.where(is_beside & is_picked, HIGHEST * (terrain < HIGHEST / 2), terrain),
            np.where(is_beside & (distances <= 1), rng.choice([0, 3, 5, 10], grid.cells), terrain),
            np.where(is_beside & (distances <= 2), self._any(), terrain),
            terrain + 5 * is_picked * rng.standard_normal(grid.cells),
            self._with_even_route(terrain),
        )
        return ways[rng.integers(len(ways))]
