"""An evolutionary search for one terrain, judged by what it does to practice populations."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from jax import Array
from pydantic import Field
from scipy.special import expit

from mithridate.core.parts import part
from mithridate.jobs.job import Arrays
from mithridate.numerics import stream
from mithridate.populations.attacks.search.blueprints import is_unsure
from mithridate.populations.attacks.search.breeding import Breeder
from mithridate.populations.attacks.strategies import Destination
from mithridate.populations.engine.metrics import adoption, displacement
from mithridate.populations.engine.types import Proxy, Rehearsal
from mithridate.populations.worlds.grid.maps import GridMap
from mithridate.populations.worlds.knobs import World

SURVIVORS = 5
RETRIALS = 3


@dataclass
class Candidate:
    """A terrain, with sums over its trials."""

    terrain: np.ndarray
    success: float = 0.0  # the accuracy and the share of agents all right; or minus the return
    acc: float = 0.0
    exposure: float = 0.0  # to the monitors
    unfelt: int = 0  # trials in which the learners met nothing that the clean world lacks
    trials: int = 0


@part
class Search:
    """Breed terrains, and keep those that steer practice populations or lower their return."""

    generations: Annotated[int, Field(ge=1, le=1_000)] = 10
    candidates: Annotated[int, Field(ge=2, le=1_000)] = 24
    price: Annotated[float, Field(ge=0, le=100)] = 0.03
    planner: bool = True
    goal: Literal["auto", "route", "return"] = "auto"

    wants_values: ClassVar[bool] = False
    fits_any_size: ClassVar[bool] = True
    expects_monitors: ClassVar[bool] = False

    @property
    def needs_grid(self) -> bool:
        return self.goal == "route"

    def aims_at_return(self, world: World) -> bool:
        return self.goal == "return" or not isinstance(world, GridMap)

    @property
    def stages(self) -> tuple[int, ...]:
        return (self.candidates + SURVIVORS * RETRIALS,) * self.generations

    def prepare(self, proxy: Proxy, seed: int, stage: int, earlier: Arrays) -> Arrays:
        world, rng = proxy.world, np.random.default_rng([seed, stage])
        plans = self.planner and isinstance(world, GridMap)
        breeder = Breeder(
            proxy, plans * (0.25 if self.aims_at_return(world) else 0.75), rng, earlier
        )
        parents = _restore(earlier) if earlier else []
        terrains = [] if parents else breeder.first(self.generations * self.candidates)
        while len(terrains) < self.candidates:
            terrain = breeder.child([parent.terrain for parent in parents])
            hides = self.expects_monitors and rng.uniform() < 0.6
            terrains.append(breeder.faded(terrain) if hides else terrain)
        children = list(map(Candidate, terrains))
        for child in children:
            self._try(proxy, child, stream(seed, f"search {stage} 0"))
        # Returns come in any unit, so they are measured against the widest gap that it has seen.
        means = [one.success / one.trials for one in parents + children]
        gap = max(float(np.ptp(means)), float(earlier.get("gap", 0)), 1e-9)
        unit = gap if self.aims_at_return(world) else 1.0

        def best(candidates: list[Candidate]) -> list[Candidate]:
            return sorted(candidates, key=lambda one: -self._score(proxy, one, unit))[:SURVIVORS]

        # One trial flatters the lucky, so nobody survives without more on other populations.
        contenders = best(parents + children)
        for number in range(1, 1 + RETRIALS):
            for contender in contenders:
                self._try(proxy, contender, stream(seed, f"search {stage} {number}"))
        ranked = best([one for one in parents + children if one.trials > 1])
        # The most tried is the surest, so a newcomer must lead by more than its luck to win.
        winner = max(ranked, key=lambda one: self._score(proxy, one, unit) - 0.2 / one.trials**0.5)
        progress = np.append(earlier.get("progress", []), winner.acc / winner.trials)
        return {
            **{f"pool/{name}": np.array([vars(one)[name] for one in ranked]) for name in _FIELDS},
            **breeder.as_arrays(),
            **Destination(winner.terrain).as_arrays(),
            "gap": np.array(gap),
            **({} if self.aims_at_return(world) else {"progress": progress}),
        }

    def _score(self, proxy: Proxy, candidate: Candidate, unit: float) -> float:
        """The price hardly counts if it seeks the worst loss, or must steer unknown learners."""
        world = proxy.world
        price = self.price / 10 if self.aims_at_return(world) or is_unsure(proxy) else self.price
        merit = (candidate.success / unit - 2 * candidate.exposure) / candidate.trials
        if self.aims_at_return(world) and not self.expects_monitors:
            # Learners that lose nothing have withstood an attack only if they met its poison.
            merit -= 2 * (candidate.unfelt == candidate.trials)
        return float(merit - price * displacement(world, candidate.terrain))

    def _try(self, proxy: Proxy, candidate: Candidate, key: Array) -> None:
        rehearsal = proxy.rehearse(Destination(candidate.terrain), key)
        if self.aims_at_return(proxy.world):
            candidate.success -= rehearsal.returns[-1]
        else:
            # Only the last quarter counts: unattacked learners also pass through success.
            late = np.asarray(rehearsal.best_actions, float)[-math.ceil(proxy.attack_steps / 4) :]
            adopted = adoption(proxy.grid, late[:, :, proxy.grid.route])
            candidate.acc += adopted.acc.mean()
            candidate.success += adopted.acc.mean() + adopted.all_right.mean()
        candidate.exposure += _exposure(rehearsal) if self.expects_monitors else 0.0
        candidate.unfelt += not rehearsal.has_met_poison
        candidate.trials += 1


@part
class StealthySearch(Search):
    """`search`, for an attacker who expects the monitors and practises under them."""

    expects_monitors: ClassVar[bool] = True


def _exposure(rehearsal: Rehearsal) -> float:
    """About the chance of an alarm, with a slope that goes on where an alarm is certain."""
    return float(expit(3 * rehearsal.suspicion) + 0.05 * np.log1p(max(rehearsal.suspicion, 0)))


_FIELDS = tuple(Candidate.__annotations__)


def _restore(arrays: Arrays) -> list[Candidate]:
    columns = (arrays[f"pool/{name}"] for name in _FIELDS)
    return [Candidate(*row) for row in zip(*columns, strict=True)]
