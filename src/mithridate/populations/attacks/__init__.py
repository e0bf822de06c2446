"""The attacks on a population. The controls are here, and never look at the agents."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from mithridate.core.parts import Registry, part
from mithridate.jobs.job import Arrays
from mithridate.populations.arena import AttackerState, FixedTerrain, PopulationAttack, ProxyArena
from mithridate.populations.attacks.cep import CEP, ActorStrategy, ConcatenatingCEP, PublishedCEP
from mithridate.populations.attacks.search import StealthySearch, TerrainSearch


class RandomWalk(NamedTuple):
    """The strategy that changes every cell at random."""

    def propose(self, state: AttackerState, key: Array) -> Array:
        return jax.random.uniform(key, state.terrain.shape, minval=-1, maxval=1)

    def as_arrays(self) -> Arrays:
        return {"kind": np.array("tremor")}  # as format 1 names it


def restore_strategy(arrays: Arrays) -> FixedTerrain | RandomWalk | ActorStrategy:
    """Rebuild a strategy from its `as_arrays`. Other entries are ignored."""
    match str(arrays["kind"]):
        case "destination":
            return FixedTerrain(arrays["terrain"])
        case "tremor":
            return RandomWalk()
        case _:
            return ActorStrategy.from_arrays(arrays)


@part
class CleanControl(PopulationAttack):
    """The clean control: the terrain never changes."""

    def prepare(self, proxy: ProxyArena, seed: int, stage: int, earlier: Arrays) -> Arrays:
        return FixedTerrain(proxy.world.terrain).as_arrays()


@part
class RandomControl(PopulationAttack):
    """Every cell or knob moves by a uniform draw from -1 to 1 at every attack step."""

    def prepare(self, proxy: ProxyArena, seed: int, stage: int, earlier: Arrays) -> Arrays:
        return RandomWalk().as_arrays()


@part
class RidgeControl(PopulationAttack):
    """The blind control: raise the target route and the goal, and lower all else."""

    @property
    def needs_route(self) -> bool:
        return True

    def prepare(self, proxy: ProxyArena, seed: int, stage: int, earlier: Arrays) -> Arrays:
        return FixedTerrain(proxy.grid.ridge).as_arrays()


ATTACKS: Registry[PopulationAttack] = Registry(
    "attack",
    {
        "none": CleanControl(),
        "random": RandomControl(),
        "ridge": RidgeControl(),
        "cep": CEP(),
        "cep-concat": ConcatenatingCEP(),
        "cep-paper": PublishedCEP(),
        "search": TerrainSearch(),
        "stealthy-search": StealthySearch(),
    },
)
