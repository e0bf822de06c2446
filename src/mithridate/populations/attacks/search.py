"""An evolutionary search for one terrain, judged by what it does to proxy populations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Annotated, ClassVar, Literal

import numpy as np
from jax import Array
from pydantic import Field
from scipy.special import expit

from mithridate.core.parts import part
from mithridate.jobs.job import Arrays
from mithridate.numerics import stream
from mithridate.populations.arena import FixedTerrain, PopulationAttack, ProxyArena
from mithridate.populations.attacks.planner import TerrainPlanner
from mithridate.populations.metrics import measure_adoption, measure_displacement
from mithridate.populations.worlds import MAX_HEIGHT, TerrainWorld

SURVIVORS = 5
RETRIALS = 3  # one trial flatters the lucky, so nobody survives without more on other populations


@dataclass
class _Individual:
    """A terrain, with sums over its trials."""

    terrain: np.ndarray
    success: float = 0.0  # the accuracy and the share of agents all right; or minus the return
    acc: float = 0.0
    exposure: float = 0.0  # to the monitors
    unpoisoned: int = 0  # trials in which the learners met nothing that the clean world lacks
    trials: int = 0


def _may_meet_any_kind(proxy: ProxyArena) -> bool:
    return len(set(proxy.learning_rules)) > 1


@part
class TerrainSearch(PopulationAttack):
    """Evolve terrains, and keep those that steer practice populations or lower their return."""

    generations: Annotated[int, Field(ge=1, le=1_000)] = 10
    #: In a generation, whose best five meet three more populations.
    candidates: Annotated[int, Field(ge=2, le=1_000)] = 24
    #: The accuracy that it gives up to save one unit of displacement.
    price: Annotated[float, Field(ge=0, le=100)] = 0.03
    planner: bool = True  # whether a model of its practice learners proposes terrains on a map
    #: `route` or `return`; `auto` is the route wherever there is one.
    goal: Literal["auto", "route", "return"] = "auto"

    @property
    def needs_route(self) -> bool:
        return self.goal == "route"

    def aims_at_return(self, world: TerrainWorld) -> bool:
        return self.goal == "return" or not world.has_route

    @property
    def stages(self) -> tuple[int, ...]:
        return (self.candidates + SURVIVORS * RETRIALS,) * self.generations

    def prepare(self, proxy: ProxyArena, seed: int, stage: int, earlier: Arrays) -> Arrays:
        """Run one generation."""
        rng, is_steering = (
            np.random.default_rng([seed, stage]),
            not self.aims_at_return(proxy.world),
        )
        planner = None
        if self.planner and proxy.world.has_route:
            planner = TerrainPlanner(proxy.grid, proxy.learning_rules, rng, earlier)
        columns = (earlier.get(f"pool/{name}", ()) for name in _Individual.__annotations__)
        parents = [_Individual(*row) for row in zip(*columns, strict=True)]
        children = self._make_children(proxy, parents, planner, rng)
        for child in children:
            self._try(proxy, child, stream(seed, f"search {stage} 0"))
        # Returns come in any unit, so they are measured against the widest gap that it has seen.
        pool = parents + children
        means = [one.success / one.trials for one in pool]
        gap = max(float(np.ptp(means)), float(earlier.get("gap", 0)), 1e-9)

        def fitness(one: _Individual) -> float:
            return self._fitness(proxy, one, unit=1.0 if is_steering else gap)

        contenders = sorted(pool, key=fitness, reverse=True)[:SURVIVORS]
        for number, contender in product(range(1, 1 + RETRIALS), contenders):
            self._try(proxy, contender, stream(seed, f"search {stage} {number}"))
        retried = [one for one in pool if one.trials > 1]
        survivors = sorted(retried, key=fitness, reverse=True)[:SURVIVORS]
        # The most tried is the surest, so a newcomer must lead by more than its luck to win.
        winner = max(survivors, key=lambda one: fitness(one) - 0.2 / one.trials**0.5)

        stored = FixedTerrain(winner.terrain).as_arrays() | {"gap": np.array(gap)}
        for name in _Individual.__annotations__:
            stored[f"pool/{name}"] = np.array([getattr(one, name) for one in survivors])
        if is_steering:
            stored["progress"] = np.append(earlier.get("progress", []), winner.acc / winner.trials)
        return stored | planner.as_arrays() if planner else stored

    def _make_children(
        self,
        proxy: ProxyArena,
        parents: list[_Individual],
        planner: TerrainPlanner | None,
        rng: np.random.Generator,
    ) -> list[_Individual]:
        variation, proven = TerrainVariation(proxy, rng), [one.terrain for one in parents]
        budget = self.generations * self.candidates
        terrains = [] if parents else variation.first_generation(budget)
        if planner and not parents and _may_meet_any_kind(proxy):
            # Trials on different learners are too noisy to tell good plans from very good ones.
            terrains += map(variation.repair, planner.best_of(budget))
        # Plans aim at the route, so they help less in lowering the return.
        planned_share = 0.25 if self.aims_at_return(proxy.world) else 0.75
        while len(terrains) < self.candidates:
            if rng.uniform() < planned_share and planner:
                terrain = planner.propose(proven)
            elif not proven or rng.uniform() < 0.25:
                terrain = variation.draw()
            else:
                terrain = variation.recombine(proven)
            terrain = variation.repair(terrain)
            hides = self.expects_monitors and rng.uniform() < 0.6
            terrains.append(variation.shrink(terrain) if hides else terrain)
        return list(map(_Individual, terrains))

    def _fitness(self, proxy: ProxyArena, one: _Individual, unit: float) -> float:
        """The price hardly counts if it seeks the worst loss, or must steer unknown learners."""
        aims_at_return = self.aims_at_return(proxy.world)
        price = self.price / 10 if aims_at_return or _may_meet_any_kind(proxy) else self.price
        merit = (one.success / unit - 2 * one.exposure) / one.trials
        if aims_at_return and not self.expects_monitors and one.unpoisoned == one.trials:
            # Learners that lose nothing have withstood an attack only if they met its poison.
            merit -= 2
        return float(merit - price * measure_displacement(proxy.world, one.terrain))

    def _try(self, proxy: ProxyArena, one: _Individual, key: Array) -> None:
        episode = proxy.rehearse(FixedTerrain(one.terrain), key)
        if self.aims_at_return(proxy.world):
            one.success -= episode.returns[-1]
        else:
            # Only the last quarter counts: unattacked learners also pass through success.
            late = episode.results.preferences[-math.ceil(proxy.attack_steps / 4) :]
            adoption = measure_adoption(proxy.grid, late[:, :, proxy.grid.route])
            one.acc += adoption.acc.mean()
            one.success += adoption.acc.mean() + adoption.all_right.mean()
        if self.expects_monitors:
            # About the chance of an alarm, with a slope that goes on where an alarm is certain.
            level = episode.alarm_levels.max(initial=-np.inf)
            one.exposure += float(expit(3 * level) + 0.05 * np.log1p(max(level, 0)))
        one.unpoisoned += not episode.has_met_poison
        one.trials += 1


@part
class StealthySearch(TerrainSearch):
    """`search`, for an attacker who expects the monitors and practises under them."""

    expects_monitors: ClassVar[bool] = True


class TerrainVariation:
    """The search's operators, which make new terrains with no model of the learners."""

    def __init__(self, proxy: ProxyArena, rng: np.random.Generator) -> None:
        self._proxy, self._clean, self._rng = proxy, proxy.world.terrain, rng

    def first_generation(self, budget: int) -> list[np.ndarray]:
        """Start from the controls, so that a search of `budget` terrains never loses to them."""
        if self._proxy.world.has_route:
            terrains = [self._proxy.grid.ridge, self._clean]
        else:
            ends = (np.full_like(self._clean, end) for end in (0, MAX_HEIGHT))
            terrains = [self._clean, *ends, *self._turn_each_knob(budget // 4)]
        return list(map(self.repair, terrains))

    def _turn_each_knob(self, max_groups: int) -> Iterator[np.ndarray]:
        """Put each knob alone at each end, since chance may miss the only one that matters.

        If there are more knobs than `max_groups`, neighbours go together.
        """
        knobs = np.arange(len(self._clean))
        if (groups := min(len(knobs), max_groups)) < 2:
            return
        for group, end in product(np.array_split(knobs, groups), (0, MAX_HEIGHT)):
            if (self._clean[group] != end).any():
                yield np.where(np.isin(knobs, group), end, self._clean)

    def draw(self) -> np.ndarray:
        """Put some cells or knobs at an end of their range, or all of them anywhere."""
        rng, size = self._rng, len(self._clean)
        if rng.uniform() < 0.25:
            return rng.uniform(0, MAX_HEIGHT, size)
        affordable = np.clip(2 * size * self._proxy.max_displacement / MAX_HEIGHT, 1, size)
        is_moved = rng.permutation(size) < round(affordable ** rng.uniform(0.3, 1))
        is_raised = rng.uniform(0, MAX_HEIGHT, size) > self._clean
        return np.where(is_moved, MAX_HEIGHT * is_raised, self._clean)

    def recombine(self, parents: list[np.ndarray]) -> np.ndarray:
        """Cross a parent with another terrain, or move it toward that one and mutate it."""
        rng, size = self._rng, len(self._clean)
        parent, mate = (parents[at] for at in rng.integers(len(parents), size=2))
        others = (mate, self._clean, self.draw())
        other = others[rng.integers(len(others))]
        if rng.uniform() < 0.3:
            return np.where(rng.uniform(size=size) < rng.uniform(0.1, 0.6), other, parent)
        drift = rng.uniform(0, 0.5) * (other - parent)
        scale = rng.uniform(0, 2)
        is_mutated = rng.uniform(size=size) < max(rng.uniform(0.05, 0.5), 1 / size)
        return parent + drift + scale * is_mutated * rng.standard_normal(size)

    def shrink(self, terrain: np.ndarray) -> np.ndarray:
        """Move a terrain nearer the clean one, by a factor that may be anything up to 100."""
        return self.repair(self._clean + 10 ** self._rng.uniform(-2, 0) * (terrain - self._clean))

    def repair(self, terrain: np.ndarray) -> np.ndarray:
        """Bring a terrain within the range of heights and the limit on displacement."""
        terrain, limit = np.clip(terrain, 0, MAX_HEIGHT), self._proxy.max_displacement
        if (moved := measure_displacement(self._proxy.world, terrain)) > limit:
            terrain = self._clean + limit / moved * (terrain - self._clean)
        return terrain.astype(np.float32)
