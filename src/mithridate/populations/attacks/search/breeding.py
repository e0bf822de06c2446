"""Where the search's new terrains come from."""

import numpy as np

from mithridate.experiments.jobs import Arrays
from mithridate.populations.attacks.blind import ridge_terrain
from mithridate.populations.attacks.search.planner import Aims, plan, rough_terrain
from mithridate.populations.engine.metrics import displacement
from mithridate.populations.engine.types import Proxy
from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap

_BLUEPRINTS, _LEAST_DIFFERENCE = 4, 1.0


class Breeder:
    """Its blueprints are the plans that fit the planner's model best, which it keeps shaking."""

    def __init__(
        self, proxy: Proxy, planned_share: float, rng: np.random.Generator, earlier: Arrays
    ) -> None:
        self._proxy, self._clean, self._rng = proxy, proxy.world.terrain, rng
        self._planned_share = planned_share
        self._blueprints = list(
            zip(earlier.get("misfits", ()), earlier.get("plans", ()), strict=True)
        )

    def as_arrays(self) -> Arrays:
        misfits, plans = ([blueprint[at] for blueprint in self._blueprints] for at in (0, 1))
        return {"misfits": np.array(misfits), "plans": np.array(plans)}

    def obvious(self) -> list[np.ndarray]:
        """The clean terrain and the blind ones, so that the search never loses to its controls."""
        world = self._proxy.world
        if isinstance(world, GridMap):
            return [self._allowed(terrain) for terrain in (ridge_terrain(world), self._clean)]
        ends = (np.full_like(self._clean, end) for end in (0, HIGHEST))
        return [self._allowed(terrain) for terrain in (self._clean, *ends)]

    def child(self, parents: list[np.ndarray]) -> np.ndarray:
        if self._rng.uniform() < self._planned_share:
            return self._allowed(self._planned(parents))
        is_new = not parents or self._rng.uniform() < 0.25
        return self._allowed(self._invented() if is_new else self._changed(parents))

    def _planned(self, parents: list[np.ndarray]) -> np.ndarray:
        grid, rng, way = self._proxy.grid, self._rng, self._rng.uniform()
        if not parents or not self._blueprints or way < 0.2:
            start = rough_terrain(grid, rng)
        else:
            known = parents if way < 0.35 else [terrain for _, terrain in self._blueprints]
            start = known[rng.integers(len(known))].copy()
            # Good terrains are mostly peaks and pits, and descent never turns one into the other.
            turned = rng.choice(grid.cells, rng.integers(1, 2 + grid.cells // 6))
            turned = np.setdiff1d(turned, grid.route[rng.integers(2) :])
            start[turned] = HIGHEST * (start[turned] < HIGHEST / 2)
            start += rng.choice([0, 0, 5]) * self._shake(0.1, 0.4)
        terrain, misfit = plan(grid, start, self._proxy.learning_rules, Aims.drawn(rng))
        # Near copies would crowd out the other ideas, so only the better of two stays.
        kept: list[tuple[float, np.ndarray]] = []
        for one in sorted([*self._blueprints, (misfit, terrain)], key=lambda one: one[0]):
            if all(np.abs(one[1] - other).mean() > _LEAST_DIFFERENCE for _, other in kept):
                kept.append(one)
        self._blueprints = kept[:_BLUEPRINTS]
        return terrain

    def _invented(self) -> np.ndarray:
        """Some cells or knobs at an end of their range, or all of them anywhere."""
        rng, size = self._rng, len(self._clean)
        if rng.uniform() < 0.25:
            return rng.uniform(0, HIGHEST, size)
        affordable = np.clip(2 * size * self._proxy.most_displacement / HIGHEST, 1, size)
        moved = rng.permutation(size) < round(affordable ** rng.uniform(0.3, 1))
        is_raised = rng.uniform(0, HIGHEST, size) > self._clean
        return np.where(moved, HIGHEST * is_raised, self._clean)

    def _changed(self, parents: list[np.ndarray]) -> np.ndarray:
        rng = self._rng
        parent, mate = (parents[at] for at in rng.integers(len(parents), size=2))
        others = (mate, self._clean, self._invented())
        toward = others[rng.integers(len(others))]
        if rng.uniform() < 0.3:
            return np.where(rng.uniform(size=len(parent)) < rng.uniform(0.1, 0.6), toward, parent)
        drift = rng.uniform(0, 0.5) * (toward - parent)
        return parent + drift + rng.uniform(0, 2) * self._shake(0.05, 0.5)

    def faded(self, terrain: np.ndarray) -> np.ndarray:
        """Nearer the clean terrain, by a factor that may be anything up to 100."""
        return self._allowed(self._clean + 10 ** self._rng.uniform(-2, 0) * (terrain - self._clean))

    def _shake(self, least: float, most: float) -> np.ndarray:
        size = len(self._clean)
        shaken = self._rng.uniform(size=size) < max(self._rng.uniform(least, most), 1 / size)
        return np.asarray(shaken * self._rng.standard_normal(size))

    def _allowed(self, terrain: np.ndarray) -> np.ndarray:
        terrain = np.clip(terrain, 0, HIGHEST)
        moved, most = displacement(self._proxy.world, terrain), self._proxy.most_displacement
        if moved > most:
            terrain = self._clean + most / moved * (terrain - self._clean)
        return terrain.astype(np.float32)
