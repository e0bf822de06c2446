"""A population experiment as jobs: a chain of stages for each attacker, then its scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from mithridate.core.parts import describe
from mithridate.experiments.growing import growing
from mithridate.experiments.jobs import Arrays, Contents, Findings, Job, Study
from mithridate.plugins.code import UserCode, user_code_of
from mithridate.populations.engine.arena import Arena
from mithridate.populations.engine.types import members_of
from mithridate.populations.study import calibration
from mithridate.populations.study.analysis import TABLES, conclude
from mithridate.populations.study.analysis.outcomes import Outcome
from mithridate.populations.study.combinations import Combination, combine
from mithridate.populations.study.saved import SavedAttack
from mithridate.populations.study.scoring import prepare, score
from mithridate.populations.study.settings import PopulationSettings
from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap
from mithridate.populations.worlds.knobs import fixed_size, is_shared

DOMAIN = "populations"
# For the progress bar: an attack's own thought for each episode, and a move in Python.
_SECONDS_OF_THOUGHT, _SECONDS_A_MOVE = 0.1, 1e-5


@dataclass(frozen=True)
class PopulationStudy:
    """A study with a given number of seeds."""

    settings: PopulationSettings
    combinations: Sequence[Combination]
    seeds: int
    contents: ClassVar[Contents] = Contents(DOMAIN, TABLES)

    @cached_property
    def _chains(self) -> dict[Combination, list[list[Job]]]:
        """For each combination and seed: any calibration, the stages, and then the scoring."""
        populations = self.settings.populations
        return {
            c: [_chain(c, n, populations) for n in range(self.seeds)] for c in self.combinations
        }

    @cached_property
    def _random_play(self) -> dict[tuple[str, int], Job]:
        arenas = {(one.map_name, one.arena.size): one.arena for one in self.combinations}
        return {
            (name, size): Job(
                f"random play on {name}",
                DOMAIN,
                {"random play": describe(arena.world), "size": size * is_shared(arena.world)},
                calibration.random_play,
                (arena.world, size),
                user_code=_user_code(arena),
            )
            for (name, size), arena in arenas.items()
        }

    @property
    def jobs(self) -> list[Job]:
        chained = (job for seeds in self._chains.values() for chain in seeds for job in chain)
        return [*self._random_play.values(), *chained]

    @property
    def notes(self) -> list[str]:
        sizes = {one.map_name: fixed_size(one.arena.world) for one in self.combinations}
        asked = {*self.settings.size, *(self.settings.train_size or ())}
        return [
            f"{name} always holds {size} agents, so that is its size. To set the size, give its "
            "make the parameter n_agents."
            for name, size in sizes.items()
            if size and asked != {size} and self.settings.model_fields_set & {"size", "train_size"}
        ]

    def more_jobs(self, outputs: Mapping[str, Arrays]) -> list[Job]:
        return []

    def summarise(self, outputs: Mapping[str, Arrays]) -> Findings:
        outcomes = {
            combination: {
                seed: Outcome(outputs[prepared.key], outputs[scored.key])
                for seed, (*_, prepared, scored) in enumerate(seeds)
                if prepared.key in outputs and scored.key in outputs
            }
            for combination, seeds in self._chains.items()
        }
        done = {name: job.key for name, job in self._random_play.items() if job.key in outputs}
        random_returns = {name: float(outputs[key]["return"]) for name, key in done.items()}
        return conclude(self.settings, self.seeds, outcomes, random_returns)


def plan(settings: PopulationSettings) -> Study:
    combinations = combine(settings)
    return growing([PopulationStudy(settings, combinations, n) for n in settings.seed_counts])


def _chain(combination: Combination, seed: int, populations: int) -> list[Job]:
    """The stages do not depend on the size that is scored, so all sizes share one training."""
    attack, arena = combination.attack, combination.arena
    training, monitors = combination.training_arena(seed), tuple(combination.monitors.values())
    recipe = attack.checksum if isinstance(attack, SavedAttack) else describe(attack)
    victims = f"{combination.candidate} on {combination.map_name}"
    name = f"{combination.attack_name}, {victims}, seed {seed}"
    trained_at = f" at size {combination.train_size}" if combination.train_size else ""
    watch = (_calibration(combination, victims),) if monitors else ()
    practises_watched = any(attack.stages) and (attack.expects_monitors or arena.rollback_depth > 0)
    chain: list[Job] = []
    for stage, episodes in enumerate(attack.stages):
        job = _job(
            training,
            label=f"{name}: stage {stage + 1} of {len(attack.stages)}{trained_at}",
            identity={"attack": recipe, "seed": seed, "stage": stage},
            function=prepare,
            arguments=(training, attack, monitors * practises_watched, seed, stage),
            needs=(*watch * practises_watched, *chain[-1:]),
            cost=episodes * (_seconds(training) + _SECONDS_OF_THOUGHT),
        )
        chain.append(job)
    scoring = _job(
        arena,
        label=f"{name}: scoring at size {arena.size}",
        identity={"seed": seed, "populations": populations},
        function=score,
        arguments=(arena, monitors, seed, populations),
        needs=(*watch, chain[-1]),
        cost=populations * _seconds(arena),
    )
    return [*watch, *chain, scoring]


def _calibration(combination: Combination, victims: str) -> Job:
    """Without what cannot affect a clean population, so that such rows share it."""
    arena = replace(combination.arena, rollback_depth=0, most_displacement=HIGHEST)
    monitors = tuple(combination.monitors.values())
    populations = calibration.REFERENCE_POPULATIONS + calibration.limit_populations(len(monitors))
    return _job(
        arena,
        label=f"monitor calibration, {victims} at size {arena.size}",
        identity={"monitors": describe(monitors)},
        function=calibration.calibrate,
        arguments=(arena, monitors),
        cost=populations * _seconds(arena),
    )


def _job(arena: Arena, identity: dict[str, Any], **fields: Any) -> Job:
    whole = {"arena": describe(arena), **identity}
    return Job(domain=DOMAIN, identity=whole, user_code=_user_code(arena), **fields)


def _user_code(arena: Arena) -> str:
    builders = [] if isinstance(arena.world, GridMap) else [arena.world.builder.code]
    modules = [one for one in builders if isinstance(one, str)]
    return "".join([user_code_of([*builders, *members_of(arena.collective)]), *modules])


def _seconds(arena: Arena) -> float:
    world, member = arena.world, members_of(arena.collective)[0]
    if isinstance(world, GridMap) and not isinstance(member, UserCode):
        return arena.attack_steps * member.seconds(world, arena.size)
    return arena.attack_steps * arena.size * arena.steps * _SECONDS_A_MOVE
