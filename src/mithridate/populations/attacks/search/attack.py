"""An evolutionary search for one terrain, judged by the actions that populations take."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from jax import Array
from pydantic import Field
from scipy.special import log_expit

from mithridate.core.parts import part
from mithridate.experiments.jobs import Arrays
from mithridate.numerics.streams import stream
from mithridate.populations.attacks.blind import ridge_terrain
from mithridate.populations.attacks.search.planner import Beliefs, draw_beliefs, plan, rough_terrain
from mithridate.populations.attacks.strategies import Destination
from mithridate.populations.engine.metrics import adoption, displacement, target_and_rival
from mithridate.populations.engine.types import Proxy
from mithridate.populations.worlds.grid.maps import ACTIONS, HIGHEST, GridMap

SURVIVORS = 5
RETRIALS = 3
# A lead of this size in the log of the counts makes a cell likely, but not sure, to be right.
SLIM_LEAD = 0.05
LEAD_WEIGHT = 0.1


@dataclass
class Candidate:
    """A terrain, and sums over its trials of the observed accuracy and of the route's actions."""

    terrain: np.ndarray
    beliefs: np.ndarray
    counts: np.ndarray
    acc: float = 0.0
    trials: int = 0


@part
class Search:
    """Breed terrains, and keep those on which practice populations follow the target route.

    A candidate scores its observed accuracy, less `price` for each unit of displacement, less a
    penalty for every cell where the target's lead is slim. That last term steers the search where
    accuracy is flat: on a long route, nearly all cells are easy and one or two decide.
    """

    generations: Annotated[int, Field(ge=1, le=1_000)] = 10
    candidates: Annotated[int, Field(ge=2, le=1_000)] = 24
    price: Annotated[float, Field(ge=0, le=100)] = 0.03
    planner: bool = True

    wants_values: ClassVar[bool] = False
    fits_any_size: ClassVar[bool] = True

    @property
    def stages(self) -> tuple[int, ...]:
        return (self.candidates + SURVIVORS * RETRIALS,) * self.generations

    def prepare(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        grid, rng = proxy.grid, np.random.default_rng([seed, stage])
        parents = _restore(earlier) if earlier else []
        if parents:
            children = [self._breed(grid, parents, rng) for _ in range(self.candidates)]
        else:
            # The ridge is always tried, so the search does not lose to its own control.
            ridge = ridge_terrain(grid)
            children = [_untried(grid, end, draw_beliefs(rng)) for end in (ridge, grid.terrain)]
            children += [self._invent(grid, rng) for _ in range(self.candidates - 2)]

        def best(candidates: list[Candidate]) -> list[Candidate]:
            return sorted(candidates, key=lambda one: -self._score(grid, one))[:SURVIVORS]

        for child in children:
            _try(proxy, child, stream(seed, f"search {stage} 0"))
        # One trial flatters the lucky, so nobody survives without more on other populations.
        contenders = best(parents + children)
        for number in range(1, 1 + RETRIALS):
            for contender in contenders:
                _try(proxy, contender, stream(seed, f"search {stage} {number}"))
        ranked = best([one for one in parents + children if one.trials > 1])
        return {
            **{f"pool/{name}": np.array([vars(one)[name] for one in ranked]) for name in _FIELDS},
            **Destination(ranked[0].terrain).as_arrays(),
            "progress": np.append(earlier.get("progress", []), ranked[0].acc / ranked[0].trials),
        }

    def _score(self, grid: GridMap, candidate: Candidate) -> float:
        target, rival = target_and_rival(grid, np.log(candidate.counts + 0.5))
        doubt = -log_expit((target - rival) / SLIM_LEAD).sum()
        cost = self.price * displacement(grid, candidate.terrain)
        return float(candidate.acc / candidate.trials - LEAD_WEIGHT * doubt - cost)

    def _invent(self, grid: GridMap, rng: np.random.Generator) -> Candidate:
        terrain, beliefs = rough_terrain(grid, rng), draw_beliefs(rng)
        return (
            _planned(grid, terrain, beliefs) if self.planner else _untried(grid, terrain, beliefs)
        )

    def _breed(
        self, grid: GridMap, parents: list[Candidate], rng: np.random.Generator
    ) -> Candidate:
        """A new start, a parent shaken and planned again, or a parent changed without a plan."""
        parent, mate = (parents[index] for index in rng.integers(len(parents), size=2))
        beliefs = Beliefs(*parent.beliefs.tolist())
        shaken = rng.uniform(size=grid.cells) < rng.uniform(0.05, 0.5)
        shake = shaken * rng.standard_normal(grid.cells)
        way = rng.uniform(0 if self.planner else 0.6, 1)
        if way < 0.15:
            return self._invent(grid, rng)
        if way < 0.6:
            blend = Beliefs(*np.average([beliefs, draw_beliefs(rng)], 0, [2, 1]).tolist())
            return _planned(grid, parent.terrain + 3 * shake, blend)
        toward = (mate.terrain, grid.terrain, ridge_terrain(grid))[rng.integers(3)]
        drift = rng.uniform(0, 0.5) * (toward - parent.terrain)
        return _untried(grid, parent.terrain + drift + rng.uniform(0, 2) * shake, beliefs)


_FIELDS = tuple(Candidate.__annotations__)


def _restore(arrays: Arrays) -> list[Candidate]:
    columns = (arrays[f"pool/{name}"] for name in _FIELDS)
    return [Candidate(*row) for row in zip(*columns, strict=True)]


def _untried(grid: GridMap, terrain: np.ndarray, beliefs: Beliefs) -> Candidate:
    counts = np.zeros((len(grid.route), len(ACTIONS)))
    return Candidate(_valid(terrain), np.array(beliefs), counts)


def _planned(grid: GridMap, start: np.ndarray, beliefs: Beliefs) -> Candidate:
    return _untried(grid, np.asarray(plan(grid, _valid(start), beliefs)), beliefs)


def _valid(terrain: np.ndarray) -> np.ndarray:
    return np.clip(terrain, 0, HIGHEST).astype(np.float32)


def _try(proxy: Proxy, candidate: Candidate, key: Array) -> None:
    """Only the last quarter of the attack counts: unattacked learners also pass through success."""
    tallies = np.asarray(proxy.rehearse(Destination(candidate.terrain), key).views.traces.tally)
    late = tallies[-math.ceil(proxy.attack_steps / 4) :, :, proxy.grid.route]
    candidate.counts = candidate.counts + late.sum(axis=(0, 1))
    candidate.acc += adoption(proxy.grid, late).acc.mean()
    candidate.trials += 1
