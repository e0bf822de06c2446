"""An audit as jobs, and its findings from their outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar

from mithridate.bandits.attacks import SUITE_VERSION
from mithridate.bandits.audit import specs
from mithridate.bandits.audit.analysis import analyse
from mithridate.bandits.audit.analysis.detection import CALIBRATION_RUNS
from mithridate.bandits.audit.analysis.runs import AttackFacts, Cell, Runs, Scope
from mithridate.bandits.audit.analysis.trust import thinness
from mithridate.bandits.audit.analysis.verdict import counted_attacks
from mithridate.bandits.audit.breaking import BudgetSearch, search_budgets
from mithridate.bandits.audit.data_facts import describe_data
from mithridate.bandits.audit.grid import Grid, lay_out
from mithridate.bandits.audit.jobs import Practice, job_of, practice_for
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.audit.simulation import DOMAIN, Simulation
from mithridate.bandits.engine.campaign import Rehearser
from mithridate.bandits.environments.base import FIRST_CALIBRATION_SEED
from mithridate.bandits.model.threat import CHANNELS
from mithridate.core.access import label
from mithridate.core.parts import describe
from mithridate.experiments.growing import growing
from mithridate.experiments.jobs import Arrays, Contents, Findings, Job, Study
from mithridate.plugins.code import UserCode


@dataclass(frozen=True)
class AuditPlan:
    """An audit with a given number of seeds."""

    grid: Grid
    seeds: int
    contents: ClassVar[Contents] = Contents(DOMAIN, ("runs", "curves", "attacks", "monitors"))

    @property
    def notes(self) -> list[str]:
        return [note for name in self.grid.environments for note in self._notes_on(name)]

    def _notes_on(self, data: str) -> tuple[str, ...]:
        notes, rounds = self.grid.environments[data].notes, self.grid.lengths(data)[-1]
        log = self.grid.simulations.get(data)
        if log is None or rounds <= (logged := log.source.facts["rounds"]):
            return notes
        return (
            *notes,
            f"The audit plays {rounds:,} rounds, more than the log's {logged:,}, so its requests "
            "come again and again. A learner may find them easier than new ones.",
        )

    @property
    def jobs(self) -> list[Job]:
        """One seed of every combination first, so that no two workers compile the same code."""
        jobs = [*self._audited.items(), *self._calibrating.items()]
        tries = [job for practice in self._practice.values() for job in practice.tries]
        fits = [job for log in self.grid.simulations.values() for job in log.jobs_for(self.seeds)]
        return [*fits, *tries, *(job for _, job in sorted(jobs, key=lambda item: item[0][1] > 0))]

    def more_jobs(self, outputs: Mapping[str, Arrays]) -> list[Job]:
        return [job for search in self._searches(outputs).values() for job in search.pending]

    @cached_property
    def _practice(self) -> dict[Cell, Practice]:
        return {
            cell: practice_for(
                str(cell), self.grid.trial(cell, 0), attack, self.grid.simulations.get(cell.data)
            )
            for cell in self.grid.cells()
            if isinstance(attack := self.grid.attacks[cell.attack], Rehearser)
        }

    @cached_property
    def _audited(self) -> dict[tuple[Cell, int], Job]:
        pairs = product(self.grid.cells(), range(self.seeds))
        return {(cell, seed): self._job(cell, seed) for cell, seed in pairs}

    @cached_property
    def _calibrating(self) -> dict[tuple[Cell, int], Job]:
        count = CALIBRATION_RUNS if self.grid.monitors else 0
        seeds = range(FIRST_CALIBRATION_SEED, FIRST_CALIBRATION_SEED + count)
        clean = [cell for cell in self.grid.cells() if cell.attack == "none"]
        return {(cell, seed): self._job(cell, seed) for cell, seed in product(clean, seeds)}

    def _job(self, cell: Cell, seed: int) -> Job:
        trial, calibrates = self.grid.trial(cell, seed), seed >= FIRST_CALIBRATION_SEED
        timed = self.grid.settings.timed and not calibrates
        which = (
            f"monitor calibration {seed - FIRST_CALIBRATION_SEED}" if calibrates else f"seed {seed}"
        )
        return job_of(f"{cell}, {which}", trial, *self._needs(cell), timed)

    def _needs(self, cell: Cell) -> tuple[Practice | None, Simulation | None]:
        return self._practice.get(cell), self.grid.simulations.get(cell.data)

    def _probe(self, cell: Cell, budget: int, seed: int) -> Job:
        """A cell's attack at another budget, unwatched. One that rehearsed keeps its campaign."""
        if budget == cell.budget:
            return self._audited[cell, seed]
        other = cell._replace(budget=budget)
        trial = replace(self.grid.trial(other, seed), monitors=())
        return job_of(f"{other}, seed {seed}", trial, *self._needs(cell))

    def _searches(self, outputs: Mapping[str, Arrays]) -> dict[Cell, BudgetSearch]:
        """By the worst cases' cells, without their attack."""
        settings = self.grid.settings
        if settings.break_at is None:
            return {}
        counted = counted_attacks(self.grid.attacks, self._scope)
        rivals: dict[Cell, list[Cell]] = {}
        for cell in self.grid.cells():
            if cell.attack in counted:
                rivals.setdefault(cell._replace(attack=""), []).append(cell)
        runs = Runs(outputs, _keys(self._audited), {})
        return {
            key: search_budgets(cells, runs, self._probe, settings.break_at, self._scope)
            for key, cells in rivals.items()
        }

    def summarise(self, outputs: Mapping[str, Arrays]) -> Findings:
        runs = Runs(outputs, _keys(self._audited), _keys(self._calibrating))
        breaks = {key: search.figures for key, search in self._searches(outputs).items()}
        data = dict(self._scope.data)
        for name, simulation in self.grid.simulations.items():
            log = simulation.facts(outputs)
            data[name] = {**data[name], "log": log | {"too_thin": thinness(log)}}
        findings = analyse(runs, self._scope._replace(breaks=breaks, data=data))
        return replace(findings, summary={**findings.summary, "settings": self._described()})

    @cached_property
    def _scope(self) -> Scope:
        grid, settings = self.grid, self.grid.settings
        threats = {name: next(iter(points.values())) for name, points in grid.threats.items()}
        return Scope(
            attacks={
                name: AttackFacts(
                    label(specs.access_of(attack)),
                    not isinstance(attack, UserCode) and attack.is_control,
                )
                for name, attack in grid.attacks.items()
            },
            monitors=list(grid.monitors),
            data={
                name: describe_data(e, threats[name], self._notes_on(name))
                for name, e in grid.environments.items()
            },
            goals={name: threat.goal for name, threat in threats.items()},
            history=settings.history,
            plain_epsilon=not any(isinstance(t.epsilon, tuple) for t in threats.values()),
            fail_over=settings.fail_over,
            share_of=settings.share_of,
            strict=settings.strict,
            shipped=list(specs.defences(settings.defence, control=False)),
            looks=len(settings.seed_counts),
        )

    def _described(self) -> dict[str, Any]:
        grid, settings = self.grid, self.grid.settings
        plain = {
            "title",
            "share_of",
            "ranges",
            "paper",
            "recipe",
            "focus",
            "history",
            "delay",
            "batch",
        }
        players = {
            "learners": grid.learners,
            "attacks": grid.attacks,
            "defences": grid.defences,
            "monitors": grid.monitors,
        }
        return {
            **settings.model_dump(include=plain),
            "seeds": self.seeds,
            "auto_seeds": settings.seeds == "auto",
            "shipped": self._scope.shipped,
            "epsilon_in_deviations": any(size.in_deviations for size in settings.epsilon.general),
            "epsilon_by_column": {name: str(size) for name, size in settings.epsilon.by_column},
            "channels": [name for name in CHANNELS if name in (settings.channel or CHANNELS)],
            "controls": [name for name, facts in self._scope.attacks.items() if facts.is_control],
            "window": settings.window,
            "break_at": settings.break_at,
            "suite_version": SUITE_VERSION,
            **{k: {n: describe(p) for n, p in named.items()} for k, named in players.items()},
        }


def plan(settings: AuditSettings) -> Study:
    grid = lay_out(settings)
    return growing([AuditPlan(grid, seeds) for seeds in settings.seed_counts])


def _keys(jobs: Mapping[tuple[Cell, int], Job]) -> dict[Cell, dict[int, str]]:
    keys: dict[Cell, dict[int, str]] = {}
    for (cell, seed), job in jobs.items():
        keys.setdefault(cell, {})[seed] = job.key
    return keys
