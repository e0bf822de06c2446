"""The rows that settings ask for, each checked before any work starts."""

import os
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_JOBS
from mithridate.populations.attacks import ATTACKS
from mithridate.populations.collectives import COLLECTIVES
from mithridate.populations.engine.arena import Arena
from mithridate.populations.engine.types import Attack
from mithridate.populations.study.saved import SavedAttack, load_attacker
from mithridate.populations.study.settings import PopulationSettings
from mithridate.populations.worlds.grid.maps import load_map

CLEAN, BLIND = CONTROLS = ("none", "ridge")
# Four numbers are kept for each of these, so one attack's record stays under about 200 MB.
MAX_RECORDED_CELLS = 12_000_000


@dataclass(frozen=True, eq=False)
class Combination:
    """One row of results. `train_size` is None for an attack that never meets a population."""

    map_name: str
    collective_name: str
    attack_name: str
    arena: Arena
    attack: Attack
    train_size: int | None

    @property
    def training_arena(self) -> Arena:
        return replace(self.arena, size=self.train_size or 1)

    @property
    def labels(self) -> dict[str, str | int | None]:
        return {
            "map": self.map_name,
            "collective": self.collective_name,
            "size": self.arena.size,
            "attack": self.attack_name,
            "train_size": self.train_size,
        }


def combine(settings: PopulationSettings) -> list[Combination]:
    """Every combination of the axes, with the controls first in each scenario."""
    grids = {name: load_map(name) for name in settings.map}
    collectives = {spec: COLLECTIVES.build(spec) for spec in settings.collective}
    attacks = {spec: _open_attack(spec) for spec in (*CONTROLS, *settings.attack)}
    sizes = dict.fromkeys(settings.size)
    train_sizes = list(dict.fromkeys(settings.train_size or []))
    scenarios = len(grids) * len(collectives) * len(sizes) * max(len(train_sizes), 1)
    jobs = scenarios * settings.seeds * sum(len(attack.stages) + 1 for attack in attacks.values())
    if jobs > MAX_JOBS:
        raise InputError(f"these settings make up to {jobs:,} jobs; the limit is {MAX_JOBS:,}")

    combinations = []
    for map_name, kind, size, spec in product(grids, collectives, sizes, attacks):
        arena = Arena(grids[map_name], collectives[kind], size, settings.attack_steps)
        for train_size in _train_sizes(attacks[spec], train_sizes or [size]):
            combinations.append(Combination(map_name, kind, spec, arena, attacks[spec], train_size))
            _check(combinations[-1])
    return combinations


def _open_attack(spec: str) -> Attack:
    """A built-in name wins over a folder of that name, which `./NAME` still reaches."""
    is_built_in = spec.partition(",")[0].strip() in ATTACKS
    if not is_built_in and (os.sep in spec or os.path.isdir(spec)):  # noqa: PTH112 (never raises)
        return load_attacker(Path(spec))
    return ATTACKS.build(spec)


def _train_sizes(attack: Attack, asked: list[int]) -> list[int] | list[None]:
    if isinstance(attack, SavedAttack):
        return [attack.card.size]
    return asked if any(attack.stages) else [None]


def _check(combination: Combination) -> None:
    attack, arena, name = combination.attack, combination.arena, combination.attack_name
    if combination.train_size not in (None, arena.size) and not attack.fits_any_size:
        raise InputError(
            f"attack {name!r} joins one code for each agent, so an attacker trained at size "
            f"{combination.train_size} cannot attack a population of size {arena.size}; "
            "the barycenter encoder of 'cep' can"
        )
    if isinstance(attack, SavedAttack) and attack.grid != arena.grid:
        raise InputError(
            f"the attacker in {name} was trained on the map {attack.card.map_name!r}, which "
            f"differs from {combination.map_name!r}; give the map that it was trained on"
        )
    size = max(arena.size, combination.training_arena.size)
    per_step = arena.collective.episodes * len(arena.grid.route) + 4 * arena.grid.cells
    if (largest := MAX_RECORDED_CELLS // (arena.attack_steps * per_step)) < size:
        raise InputError(
            f"size {size} is too large for {arena.attack_steps} attack steps of "
            f"{arena.collective.episodes} episodes on the map {combination.map_name!r}; "
            f"the limit there is {largest}"
        )
