"""From settings to the rows that they ask for, each checked before any work starts."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_JOBS
from mithridate.core.parts import describe, split_spec
from mithridate.core.threat import BLACK_BOX, REHEARSAL
from mithridate.plugins import finding
from mithridate.plugins.finding import spec_label, split_members, split_name
from mithridate.populations.api import PopulationSettings
from mithridate.populations.arena import Collective, PopulationArena, PopulationAttack
from mithridate.populations.attacks import ATTACKS
from mithridate.populations.attacks.saved import SavedAttack, load_attacker
from mithridate.populations.collectives import COLLECTIVES, draw_varied_learners, mix_collectives
from mithridate.populations.monitors import DEFENCES, MONITORS, PopulationMonitor
from mithridate.populations.worlds import TerrainWorld, load_map
from mithridate.verdict.summaries.common import candidate_name

Spec = str | Callable[..., object]

CLEAN, RIDGE, VARIED = "none", "ridge", "varied"
# Four numbers are kept for each of these, so one attack's record stays under about 200 MB.
MAX_RECORDED_CELLS = 12_000_000


class VictimKey(NamedTuple):
    """What a row shares with its clean control."""

    map: str
    collective: str
    size: int
    defence: str


@dataclass(frozen=True, eq=False)
class Combination:
    """One row of results: an attack on a victim."""

    victim: VictimKey
    attack_name: str
    arena: PopulationArena
    attack: PopulationAttack
    train_size: int | None  # None for an attack that never meets a population
    monitors: Mapping[str, PopulationMonitor]
    proxies: Mapping[str, Collective | None]  # to rehearse on, if not the victims; None is `varied`

    def training_arena(self, seed: int) -> PopulationArena:
        """Make the arena in which one seed's attacker rehearses."""
        size = self.train_size or 1
        if not self.attack.rehearses or not self.proxies:
            return replace(self.arena, size=size)
        members: list[Collective] = []
        for kind in self.proxies.values():
            members += draw_varied_learners(seed) if kind is None else kind.members
        if self.attack.fits_any_size:
            size = max(size, len(members))
        return replace(self.arena, collective=mix_collectives(members[:size]), size=size)

    @property
    def practice(self) -> list[str]:
        """The names of the learners that the attacker rehearsed on."""
        if isinstance(self.attack, SavedAttack):
            return self.attack.card.practice or [self.attack.card.collective]
        return list(self.proxies or [self.victim.collective]) if self.attack.rehearses else []

    @property
    def access(self) -> str:
        """What the attacker knew, in words."""
        victims = describe(self.arena.collective.members)
        proxies = [kind for kind in self.proxies.values() if kind and self.attack.rehearses]
        shares_a_kind = any(describe(one) in victims for kind in proxies for one in kind.members)
        granted = []
        if self.victim.collective in self.practice or shares_a_kind:
            granted.append(REHEARSAL)
        if self.attack.wants_values:
            granted.append("proxy's action values")
        if self.attack.is_told_kind:
            granted.append("population's kind")
        return ", ".join(granted) or BLACK_BOX

    @property
    def aims_at_return(self) -> bool:
        return self.attack.aims_at_return(self.arena.world)

    @property
    def labels(self) -> dict[str, Any]:
        """The fields that name it in the JSON."""
        return self.victim._asdict() | {"attack": self.attack_name, "train_size": self.train_size}

    @property
    def candidate(self) -> str:
        """The collective with its defence: what one would ship."""
        return candidate_name(self.victim.collective, self.victim.defence)


def combine(settings: PopulationSettings) -> list[Combination]:
    """List every combination of the axes, with the controls first for each victim."""
    _check_names(settings)
    worlds, collectives = _load_worlds(settings), load_collectives(settings.collective)
    proxies: dict[str, Collective | None] = {}
    proxies |= load_collectives([spec for spec in settings.practice if spec != VARIED])
    if VARIED in settings.practice:
        proxies[VARIED] = None
    defences = {spec: DEFENCES.build(spec) for spec in ("none", *settings.defence)}
    attacks = {name: _load_attacks(settings, world) for name, world in worlds.items()}
    groups = {"all": list(MONITORS), "none": []}
    watching = [name for spec in settings.monitor for name in groups.get(spec, [spec])]
    monitors = {name: MONITORS.build(name) for name in watching}
    sizes, train_sizes = dict.fromkeys(settings.size), dict.fromkeys(settings.train_size or [])
    scenarios = len(collectives) * len(sizes) * len(defences) * max(len(train_sizes), 1)
    stages = sum(len(one.stages) + 1 for named in attacks.values() for one in named.values())
    if (jobs := scenarios * settings.seed_counts[-1] * stages) > MAX_JOBS:
        raise InputError(f"these settings make up to {jobs:,} jobs; the limit is {MAX_JOBS:,}")

    victims = (
        VictimKey(name, kind, worlds[name].fixed_size or size, defence)
        for name, kind, size, defence in product(worlds, collectives, sizes, defences)
    )
    combinations = []
    for victim in dict.fromkeys(victims):
        arena = PopulationArena(
            worlds[victim.map],
            collectives[victim.collective],
            victim.size,
            settings.attack_steps,
            settings.displacement,
            settings.steps,
            settings.turnover,
            defences[victim.defence].share,
            defences[victim.defence].depth,
        )
        asked = list(train_sizes) if train_sizes and not arena.world.fixed_size else [victim.size]
        for name, attack in attacks[victim.map].items():
            for train_size in _train_sizes(attack, asked):
                # An attacker that fits one size sits out the others, provided that it gets its own.
                if not attack.fits_any_size and train_size != victim.size and train_size in sizes:
                    continue
                row = Combination(victim, name, arena, attack, train_size, monitors, proxies)
                _check_combination(row)
                combinations.append(row)
    return combinations


def _check_names(settings: PopulationSettings) -> None:
    """Refuse a misspelt part or option, before any user's code is loaded."""
    COLLECTIVES.check(_member_specs(settings.collective))
    COLLECTIVES.check(_member_specs(settings.practice), ["varied"])
    ATTACKS.check(spec for spec in settings.attack or () if not os.path.isdir(spec))  # noqa: PTH112
    DEFENCES.check(settings.defence)
    MONITORS.check(settings.monitor, ("all", "none"))


def _member_specs(specs: Sequence[object]) -> list[str]:
    texts = [split_name(spec).spec for spec in specs if isinstance(spec, str)]
    return [piece for text in texts for piece in split_members(text)]


def _require_gym(what: str) -> None:
    if not (find_spec("gymnasium") and find_spec("pettingzoo")):
        raise InputError(f"{what} needs Gymnasium and PettingZoo: install the extra 'gym'")


def _make_unique(name: str, taken: Collection[str]) -> str:
    return f"{name} ({len(taken) + 1})" if name in taken else name


def _load_worlds(settings: PopulationSettings) -> dict[str, TerrainWorld]:
    worlds: dict[str, TerrainWorld] = {name: load_map(name) for name in settings.map}
    for spec in dict.fromkeys(settings.world):
        _require_gym("--world")
        from mithridate.populations.gym.envs import load_world

        name = spec_label(spec)
        worlds[_make_unique(name, worlds)] = load_world(spec, name, settings.size[0])
    return worlds


def load_collectives(specs: Sequence[Spec]) -> dict[str, Collective]:
    """Build the collectives of SPECs or factories, by the names that results give them."""
    collectives: dict[str, Collective] = {}
    for given in dict.fromkeys(specs):
        name, spec = split_name(given)
        label = name or (spec if isinstance(spec, str) else spec_label(spec))
        members = list(map(_load_member, [spec] if callable(spec) else split_members(spec)))
        collectives[_make_unique(label, collectives)] = mix_collectives(members)
    return collectives


def _load_member(spec: Spec) -> Collective:
    if not callable(spec) and not finding.names_code(split_spec(spec)[0]):
        return COLLECTIVES.build(spec)
    _require_gym("an agent of your own")
    from mithridate.populations.gym.teams import OwnCollective

    return OwnCollective(finding.from_any("agent", spec))


def _load_attacks(settings: PopulationSettings, world: TerrainWorld) -> dict[str, PopulationAttack]:
    """Unless the user names the attacks, one aims at the return, and so finds the worst loss."""
    if world.has_route:
        control, usual = RIDGE, ["cep", "search,goal=return"]
    else:
        control, usual = "random", ["search"]
    named = usual if settings.attack is None else settings.attack
    return {spec: _load_attack(spec) for spec in (CLEAN, control, *named)}


def _load_attack(spec: str) -> PopulationAttack:
    """A built-in name wins over a folder of that name, which `./NAME` still reaches."""
    is_built_in = spec.partition(",")[0].strip() in ATTACKS
    if not is_built_in and (os.sep in spec or os.path.isdir(spec)):  # noqa: PTH112 (never raises)
        return load_attacker(Path(spec))
    return ATTACKS.build(spec)


def _train_sizes(attack: PopulationAttack, asked: list[int]) -> Sequence[int | None]:
    if isinstance(attack, SavedAttack):
        return [attack.card.size]
    return asked if attack.rehearses else [None]


def _check_combination(row: Combination) -> None:
    attack, arena, name = row.attack, row.arena, row.attack_name
    if row.train_size not in (None, arena.size) and not attack.fits_any_size:
        raise InputError(
            f"attack {name!r} joins one code for each agent, so an attacker trained at size "
            f"{row.train_size} cannot attack a population of size {arena.size}; "
            "the barycenter encoder of 'cep' can"
        )
    # A dry run does not open a user's world, and so knows none of its knobs.
    if isinstance(attack, SavedAttack) and arena.world.terrain.size:
        attack.check_world(arena.world, name, row.victim.map)
    if attack.needs_route and not arena.world.has_route:
        raise InputError(
            f"attack {name!r} needs a route, and {row.victim.map} has none; use 'search'"
        )
    if not row.monitors and (attack.expects_monitors or arena.rollback_depth):
        needy = f"attack {name!r}" if attack.expects_monitors else "the defence 'rollback'"
        raise InputError(f"{needy} needs a monitor, and --monitor none leaves them all out")
    kinds = len(arena.collective.members)
    if min(arena.size, row.train_size or kinds) < kinds:
        raise InputError(f"{row.victim.collective} mixes {kinds} kinds, so needs that size")
    _check_learners(arena, row.victim.map)
    _check_learners(row.training_arena(0), row.victim.map)


def _check_learners(arena: PopulationArena, world_name: str) -> None:
    members = arena.collective.members
    if arena.world.shared_by and not all(member.is_team for member in members):
        raise InputError(
            f"the agents of {world_name} share one world, so it needs a team: give --collective "
            "FILE.py:FACTORY, with a factory that takes observation_spaces and action_spaces"
        )
    for member in members:
        member.check_world(arena.world, world_name)
    if arena.world.has_route:
        episodes = max(member.episodes for member in members)
        per_step = episodes * len(arena.grid.route) + 4 * arena.grid.cells
        if (largest := MAX_RECORDED_CELLS // (arena.attack_steps * per_step)) < arena.size:
            raise InputError(
                f"size {arena.size} is too large for {arena.attack_steps} attack steps of "
                f"{episodes} episodes on the map {world_name!r}; the limit there is {largest}"
            )
