"""A population experiment as jobs: a chain of stages for each attacker, then its scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from mithridate.core.parts import describe
from mithridate.jobs.job import Contents, Findings, Job, Outputs, Stage
from mithridate.plugins.code import UserCode, user_code_of
from mithridate.populations.engine.arena import Arena
from mithridate.populations.engine.types import members_of
from mithridate.populations.study import calibration
from mithridate.populations.study.analysis import TABLES, conclude
from mithridate.populations.study.analysis.outcomes import Control, Outcome
from mithridate.populations.study.combinations import CLEAN, Combination, combine
from mithridate.populations.study.control import find_inert_knobs, positive_control
from mithridate.populations.study.saved import SavedAttack
from mithridate.populations.study.scoring import prepare, score
from mithridate.populations.study.settings import PopulationSettings
from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap
from mithridate.populations.worlds.knobs import fixed_size, has_own_knobs, is_shared
from mithridate.verdict.summaries import typed

DOMAIN = "populations"
# For the progress bar: an attack's own thought for each episode, and a move in Python.
_SECONDS_OF_THOUGHT, _SECONDS_A_MOVE = 0.1, 1e-5


@dataclass(frozen=True)
class PopulationPlan:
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

    @cached_property
    def _undefended(self) -> list[Combination]:
        """The clean row of each world, collective and size."""
        return [c for c in self.combinations if (c.attack_name, c.defence_name) == (CLEAN, "none")]

    @cached_property
    def _controls(self) -> dict[Combination, list[Job]]:
        """With a gate: the stages of one search, and then its scoring for each seed."""
        controls = {}
        for clean in self._undefended if self.settings.fail_over else ():
            control, populations = positive_control(clean), self.settings.populations
            *stages, _ = _chain(control, 0, populations)
            scorings = (_scoring(control, n, populations, stages[-1]) for n in range(self.seeds))
            controls[clean] = [*stages, *scorings]
        return controls

    @cached_property
    def _knob_checks(self) -> dict[Combination, Job]:
        return {c: _knob_check(c) for c in self._undefended if has_own_knobs(c.arena.world)}

    @property
    def jobs(self) -> list[Job]:
        chained = (job for seeds in self._chains.values() for chain in seeds for job in chain)
        controls = (job for chain in self._controls.values() for job in chain)
        return [*self._random_play.values(), *self._knob_checks.values(), *chained, *controls]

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

    def summarise(self, outputs: Outputs) -> Findings:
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
        controls = {clean.learners: self._control(clean, outputs) for clean in self._undefended}
        return conclude(self.settings, self.seeds, outcomes, random_returns, controls)

    def _control(self, clean: Combination, outputs: Outputs) -> Control:
        scorings = enumerate(self._controls.get(clean, [])[-self.seeds :])
        scored = {seed: outputs[job.key] for seed, job in scorings if job.key in outputs}
        check = self._knob_checks.get(clean)
        return Control.of(clean.arena.world, scored, outputs.get(check.key) if check else None)


class PopulationStudy:
    """Adds seeds, with `--seeds auto`, until the verdict is decided."""

    def __init__(self, settings: PopulationSettings) -> None:
        self.settings = settings
        self._plan = PopulationPlan(settings, combine(settings), settings.seed_counts[0])
        self.contents, self.jobs, self.notes = (
            self._plan.contents,
            self._plan.jobs,
            self._plan.notes,
        )

    def waves(self, outputs: Outputs) -> Stage[None]:
        yield self.jobs
        for seeds in self.settings.seed_counts[1:]:
            if typed(self.summarise(outputs).summary).is_decided:
                return
            self._plan = replace(self._plan, seeds=seeds)
            yield self._plan.jobs

    def summarise(self, outputs: Outputs) -> Findings:
        return self._plan.summarise(outputs)


def _chain(combination: Combination, seed: int, populations: int) -> list[Job]:
    """The stages do not depend on the size that is scored, so all sizes share one training."""
    attack, arena = combination.attack, combination.arena
    training, monitors = combination.training_arena(seed), tuple(combination.monitors.values())
    recipe = attack.checksum if isinstance(attack, SavedAttack) else describe(attack)
    name = _name(combination, seed)
    trained_at = f" at size {combination.train_size}" if combination.train_size else ""
    watch = (_calibration(combination),) if monitors else ()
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
    return [*watch, *chain, _scoring(combination, seed, populations, *watch, chain[-1])]


def _scoring(combination: Combination, seed: int, populations: int, *needs: Job) -> Job:
    arena = combination.arena
    return _job(
        arena,
        label=f"{_name(combination, seed)}: scoring at size {arena.size}",
        identity={"seed": seed, "populations": populations},
        function=score,
        arguments=(arena, tuple(combination.monitors.values()), seed, populations),
        needs=needs,
        cost=populations * _seconds(arena),
    )


def _name(combination: Combination, seed: int) -> str:
    victims = f"{combination.candidate} on {combination.map_name}"
    return f"{combination.attack_name}, {victims}, seed {seed}"


def _knob_check(clean: Combination) -> Job:
    arena = clean.arena
    return _job(
        arena,
        label=f"the knobs of {clean.map_name}, for {clean.candidate} at size {arena.size}",
        identity={"check": "knobs"},
        function=find_inert_knobs,
        arguments=(arena,),
        cost=_seconds(arena),
    )


def _calibration(combination: Combination) -> Job:
    """Without what cannot affect a clean population, so that such rows share it."""
    arena = replace(combination.arena, rollback_depth=0, most_displacement=HIGHEST)
    monitors = tuple(combination.monitors.values())
    victims = f"{combination.candidate} on {combination.map_name}"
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
