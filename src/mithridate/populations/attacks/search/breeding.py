"""Where the search's new terrains come from."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from mithridate.jobs.job import Arrays
from mithridate.populations.attacks.blind import ridge_terrain
from mithridate.populations.attacks.search.blueprints import Blueprints, is_unsure
from mithridate.populations.engine.metrics import displacement
from mithridate.populations.engine.types import Proxy
from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap


class Breeder:
    """On a map, a share of the children are plans. The others are changed or invented blindly."""

    def __init__(
        self, proxy: Proxy, planned_share: float, rng: np.random.Generator, earlier: Arrays
    ) -> None:
        self._proxy, self._clean, self._rng = proxy, proxy.world.terrain, rng
        self._planned_share = planned_share
        self._blueprints = Blueprints(proxy, rng, earlier)

    def as_arrays(self) -> Arrays:
        return self._blueprints.as_arrays()

    def first(self, budget: int) -> list[np.ndarray]:
        """The clean terrain and the blind ones, so that the search never loses to its controls.

        Trials on different learners are too noisy to tell good plans from very good ones. So an
        attacker who is unsure of its victims first makes as many plans as its `budget` has
        candidates, and adds the best.
        """
        world = self._proxy.world
        if isinstance(world, GridMap):
            is_hard = self._planned_share and is_unsure(self._proxy)
            best = self._blueprints.best_of(budget) if is_hard else []
            return list(map(self._allowed, (ridge_terrain(world), self._clean, *best)))
        ends = (np.full_like(self._clean, end) for end in (0, HIGHEST))
        return list(map(self._allowed, (self._clean, *ends, *self._singled_out(budget // 4))))

    def _singled_out(self, most: int) -> Iterator[np.ndarray]:
        """Each knob alone at each end, since chance may miss the only one that matters.

        If there are more knobs than `most`, neighbours go together.
        """
        knobs = np.arange(len(self._clean))
        groups = np.array_split(knobs, min(len(knobs), most)) if min(len(knobs), most) > 1 else []
        for group, end in product(groups, (0, HIGHEST)):
            if (self._clean[group] != end).any():
                yield np.where(np.isin(knobs, group), end, self._clean)

    def child(self, parents: list[np.ndarray]) -> np.ndarray:
        if self._rng.uniform() < self._planned_share:
            return self._allowed(self._blueprints.new_plan(parents))
        is_new = not parents or self._rng.uniform() < 0.25
        return self._allowed(self._invented() if is_new else self._changed(parents))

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
