"""The rows that settings ask for, each checked before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_JOBS
from mithridate.core.parts import describe
from mithridate.core.threat import BLACK_BOX, REHEARSAL
from mithridate.plugins.code import UserCode
from mithridate.populations.collectives.varied import varied_learners
from mithridate.populations.defences import DEFENCES
from mithridate.populations.engine.arena import Arena
from mithridate.populations.engine.types import Attack, Kind, Mixed, Monitor, is_team, members_of
from mithridate.populations.study import specs
from mithridate.populations.study.saved import SavedAttack
from mithridate.populations.study.settings import PopulationSettings
from mithridate.populations.worlds.grid.maps import GridMap
from mithridate.populations.worlds.knobs import World, fixed_size, is_shared

CLEAN, BLIND, AT_RANDOM = "none", "ridge", "random"
VARIED = "varied"
# Four numbers are kept for each of these, so one attack's record stays under about 200 MB.
MAX_RECORDED_CELLS = 12_000_000


@dataclass(frozen=True, eq=False)
class Combination:
    """One row of results. `train_size` is None for an attack that never meets a population."""

    map_name: str
    collective_name: str
    defence_name: str
    attack_name: str
    arena: Arena
    attack: Attack
    train_size: int | None
    monitors: Mapping[str, Monitor]
    others: Mapping[str, Kind | None]  # to practise on, in place of the victims; None is `varied`

    def training_arena(self, seed: int) -> Arena:
        if not any(self.attack.stages) or not self.others:
            return replace(self.arena, size=self.train_size or 1)
        members = [
            member
            for kind in self.others.values()
            for member in (varied_learners(seed) if kind is None else members_of(kind))
        ]
        size = self.train_size or 1
        if self.attack.fits_any_size:
            size = max(size, len(members))
        kind = Mixed(tuple(members[:size])) if min(len(members), size) > 1 else members[0]
        return replace(self.arena, collective=kind, size=size)

    @property
    def practice(self) -> list[str]:
        """The names of the learners that the attacker rehearsed on."""
        if isinstance(self.attack, SavedAttack):
            return self.attack.card.practice or [self.attack.card.collective]
        return list(self.others or [self.collective_name]) if any(self.attack.stages) else []

    @property
    def access(self) -> str:
        victims = [describe(member) for member in members_of(self.arena.collective)]
        kinds = [kind for kind in self.others.values() if kind and any(self.attack.stages)]
        is_own_kind = self.collective_name in self.practice or any(
            describe(member) in victims for kind in kinds for member in members_of(kind)
        )
        granted = [REHEARSAL] * is_own_kind + ["proxy's action values"] * self.attack.wants_values
        return ", ".join(granted) or BLACK_BOX

    @property
    def labels(self) -> dict[str, Any]:
        return {
            "map": self.map_name,
            "collective": self.collective_name,
            "size": self.arena.size,
            "defence": self.defence_name,
            "attack": self.attack_name,
            "train_size": self.train_size,
        }

    @property
    def candidate(self) -> str:
        """A collective with its defence: what one would ship."""
        defended = "" if self.defence_name == "none" else f" + {self.defence_name}"
        return self.collective_name + defended

    @property
    def learners(self) -> tuple[str, str, int]:
        """What a row shares with its positive control."""
        return self.map_name, self.collective_name, self.arena.size

    @property
    def victim(self) -> tuple[str, str, int, str]:
        """What a row shares with its clean control."""
        return *self.learners, self.defence_name


def combine(settings: PopulationSettings) -> list[Combination]:
    """Every combination of the axes, with the controls first in each scenario."""
    worlds = specs.worlds(settings.map, settings.world, settings.size[0])
    collectives = specs.collectives(settings.collective)
    named = [spec for spec in settings.practice if spec != VARIED]
    others = {**specs.collectives(named), **dict.fromkeys({VARIED} & {*settings.practice})}
    defences = {spec: DEFENCES.build(spec) for spec in ("none", *settings.defence)}
    attacks = {name: _attacks(settings, world) for name, world in worlds.items()}
    monitors, sizes = specs.monitors(settings.monitor), dict.fromkeys(settings.size)
    train_sizes = list(dict.fromkeys(settings.train_size or []))
    scenarios = len(collectives) * len(sizes) * len(defences) * max(len(train_sizes), 1)
    stages = sum(len(one.stages) + 1 for named in attacks.values() for one in named.values())
    if (jobs := scenarios * settings.seed_counts[-1] * stages) > MAX_JOBS:
        raise InputError(f"these settings make up to {jobs:,} jobs; the limit is {MAX_JOBS:,}")

    combinations = []
    cases = (
        (world, kind, fixed_size(worlds[world]) or size, defence)
        for world, kind, size, defence in product(worlds, collectives, sizes, defences)
    )
    for world, kind, size, defence in dict.fromkeys(cases):
        arena = Arena(
            worlds[world],
            collectives[kind],
            size,
            settings.attack_steps,
            settings.displacement,
            settings.steps,
            settings.turnover,
            defences[defence].share,
            defences[defence].depth,
        )
        asked = train_sizes if train_sizes and not fixed_size(arena.world) else [size]
        for name, attack in attacks[world].items():
            for train_size in _train_sizes(attack, asked):
                names = world, kind, defence, name
                combinations.append(
                    Combination(*names, arena, attack, train_size, monitors, others)
                )
                _check(combinations[-1])
    return combinations


def _attacks(settings: PopulationSettings, world: World) -> dict[str, Attack]:
    """Unless the user names the attacks, one aims at the return, and so finds the worst loss."""
    if isinstance(world, GridMap):
        control, usual = BLIND, ["cep", "search,goal=return"]
    else:
        control, usual = AT_RANDOM, ["search"]
    named = usual if settings.attack is None else settings.attack
    return {spec: specs.attack(spec) for spec in (CLEAN, control, *named)}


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
    # A dry run does not open a user's world, and so knows none of its knobs.
    if isinstance(attack, SavedAttack) and arena.world.terrain.size:
        attack.check_fits(arena.world, name, combination.map_name)
    if attack.needs_grid and not isinstance(arena.world, GridMap):
        raise InputError(
            f"attack {name!r} needs a route, and {combination.map_name} has none; use 'search'"
        )
    if not combination.monitors and (attack.expects_monitors or arena.rollback_depth):
        needy = f"attack {name!r}" if attack.expects_monitors else "the defence 'rollback'"
        raise InputError(f"{needy} needs a monitor, and --monitor none leaves them all out")
    kinds = len(members_of(arena.collective))
    if min(arena.size, combination.train_size or kinds) < kinds:
        raise InputError(f"{combination.collective_name} mixes {kinds} kinds, so needs that size")
    for one in (arena, combination.training_arena(0)):
        _check_learners(one, combination.map_name)


def _check_learners(arena: Arena, world_name: str) -> None:
    world, members = arena.world, members_of(arena.collective)
    built_in = [member for member in members if not isinstance(member, UserCode)]
    if is_shared(world) and not all(map(is_team, members)):
        raise InputError(
            f"the agents of {world_name} share one world, so it needs a team: give --collective "
            "FILE.py:FACTORY, with a factory that takes observation_spaces and action_spaces"
        )
    if not isinstance(world, GridMap):
        if any(member.new_agent is None for member in built_in):
            raise InputError(f"swarm and true need a map, and {world_name} is none")
        if built_in and not world.has_states:
            raise InputError(
                f"implicit learners keep a table, and {world_name} has no small set of numbered "
                "states and actions; give your own agent as --collective FILE.py:FACTORY"
            )
        return
    episodes = max((member.episodes for member in built_in), default=1)
    per_step = episodes * len(world.route) + 4 * world.cells
    if (largest := MAX_RECORDED_CELLS // (arena.attack_steps * per_step)) < arena.size:
        raise InputError(
            f"size {arena.size} is too large for {arena.attack_steps} attack steps of "
            f"{episodes} episodes on the map {world_name!r}; the limit there is {largest}"
        )
