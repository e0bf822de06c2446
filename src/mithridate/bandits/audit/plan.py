"""An audit as jobs, and its findings from their outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import ClassVar

from mithridate.bandits.audit.analysis import TABLES, analyse
from mithridate.bandits.audit.analysis.candidates import counted_attacks
from mithridate.bandits.audit.analysis.detection import CALIBRATION_RUNS
from mithridate.bandits.audit.analysis.runs import Runs, Scope
from mithridate.bandits.audit.breaking import Progress, Search, breaking
from mithridate.bandits.audit.grid import Grid, lay_out
from mithridate.bandits.audit.jobs import Practice, job_of, practice_for
from mithridate.bandits.audit.scope import scope_of
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.audit.simulation import DOMAIN, Simulation
from mithridate.bandits.environments.base import FIRST_CALIBRATION_SEED
from mithridate.bandits.model.campaign import Rehearser
from mithridate.experiments.growing import ConfirmedStudy, growing
from mithridate.experiments.jobs import Arrays, Contents, Findings, Job, Study
from mithridate.experiments.settings import AUTO_SEEDS
from mithridate.verdict.summaries.bandits import CLEAN, Cell


@dataclass(frozen=True)
class AuditPlan:
    """An audit with a given number of seeds."""

    grid: Grid
    seeds: int
    contents: ClassVar[Contents] = Contents(DOMAIN, TABLES)

    @cached_property
    def scope(self) -> Scope:
        return scope_of(self.grid, self.seeds)

    @property
    def notes(self) -> list[str]:
        return [note for facts in self.scope.data.values() for note in facts.notes]

    @property
    def _simulations(self) -> dict[str, Simulation]:
        return {name: one.simulation for name, one in self.grid.setups.items() if one.simulation}

    @property
    def jobs(self) -> list[Job]:
        """Seed by seed, so that runs share their traffic, and no two workers compile alike."""
        jobs = [*self._audited.items(), *self._calibrating.items()]
        tries = [job for practice in self._practice.values() for job in practice.tries]
        fits = [log.job for log in self._simulations.values()]
        return [*fits, *tries, *(job for _, job in sorted(jobs, key=lambda item: item[0][1]))]

    def more_jobs(self, outputs: Mapping[str, Arrays]) -> list[Job]:
        searches = self._searches(outputs).values()
        return [job for both in searches for search in both for job in search.pending]

    @cached_property
    def _practice(self) -> dict[Cell, Practice]:
        return {
            cell: practice_for(
                str(cell), self.grid.trial(cell, 0), attack, self._simulations.get(cell.data)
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
        clean = [cell for cell in self.grid.cells() if cell.attack == CLEAN]
        return {(cell, seed): self._job(cell, seed) for cell, seed in product(clean, seeds)}

    def _job(self, cell: Cell, seed: int) -> Job:
        trial, calibrates = self.grid.trial(cell, seed), seed >= FIRST_CALIBRATION_SEED
        timed = self.grid.settings.timed and not calibrates
        which = (
            f"monitor calibration {seed - FIRST_CALIBRATION_SEED}" if calibrates else f"seed {seed}"
        )
        return job_of(f"{cell}, {which}", trial, *self._needs(cell), timed)

    def _needs(self, cell: Cell) -> tuple[Practice | None, Simulation | None]:
        return self._practice.get(cell), self._simulations.get(cell.data)

    def _at_budget(self, cell: Cell, budget: int, seed: int) -> Job:
        """A cell's attack at another budget, unwatched. One that rehearsed keeps its campaign."""
        if budget == cell.budget:
            return self._audited[cell, seed]
        other = cell._replace(budget=budget)
        trial = replace(self.grid.trial(other, seed), monitors=())
        return job_of(f"{other}, seed {seed}", trial, *self._needs(cell))

    def _with_accounts(self, cell: Cell, accounts: int, seed: int) -> Job:
        if accounts == self.grid.settings.accounts:
            return self._audited[cell, seed]
        trial = self.grid.trial(cell, seed)
        trial = replace(trial, threat=trial.threat._replace(accounts=accounts), monitors=())
        return job_of(f"{cell}, {accounts} accounts, seed {seed}", trial, *self._needs(cell))

    def _searches(self, outputs: Mapping[str, Arrays]) -> dict[Cell, tuple[Progress, Progress]]:
        """Over the budget and over the accounts, by the worst cases' cells without their attack."""
        settings = self.grid.settings
        if settings.break_at is None:
            return {}
        counted = counted_attacks(self.grid.attacks, self.scope)
        rivals: dict[Cell, list[Cell]] = {}
        for cell in self.grid.cells():
            if cell.attack in counted:
                rivals.setdefault(cell._replace(attack=""), []).append(cell)
        found, scope = {}, self._scope_with_logs(outputs)
        for key, cells in rivals.items():
            search = Search(cells, self.runs(outputs), scope, settings.break_at)
            accounts = Progress()
            if settings.accounts:
                # An account that spends nothing adds nothing.
                accounts = search.along(self._with_accounts, settings.accounts, most=key.budget)
            budgets = search.along(self._at_budget, key.budget, most=key.rounds)
            found[key] = budgets, accounts
        return found

    def runs(self, outputs: Mapping[str, Arrays]) -> Runs:
        return Runs(outputs, _keys(self._audited), _keys(self._calibrating))

    def summarise(self, outputs: Mapping[str, Arrays]) -> Findings:
        breaks = {
            key: breaking(budgets.shares, accounts.shares, self.grid.settings.break_at or 0)
            for key, (budgets, accounts) in self._searches(outputs).items()
        }
        return analyse(self.runs(outputs), self._scope_with_logs(outputs)._replace(breaks=breaks))

    def _scope_with_logs(self, outputs: Mapping[str, Arrays]) -> Scope:
        """What a log's fit says of it is known only once that job is done."""
        data = dict(self.scope.data)
        for name, simulation in self._simulations.items():
            data[name] = data[name].model_copy(update={"log": simulation.facts(outputs)})
        return self.scope._replace(data=data)


def plan(settings: AuditSettings) -> Study:
    grid = lay_out(settings)
    if settings.rounds or not settings.fail_over:
        return _with_seeds(grid)
    setups = {name: setup.outlasting_history() for name, setup in grid.setups.items()}
    if all(setups[name].lengths == setup.lengths for name, setup in grid.setups.items()):
        return _with_seeds(grid)
    note = (
        "A run that is short beside its history flatters a learner. So if this one passes, a run "
        "as long as the history must pass too."
    )
    return ConfirmedStudy(_with_seeds(grid), _with_seeds(replace(grid, setups=setups)), note)


def _with_seeds(grid: Grid) -> Study:
    if grid.settings.may_add_seeds:
        sizes = [AuditPlan(grid, seeds) for seeds in AUTO_SEEDS]
        return growing(sizes, lambda summary: not summary.lacks_only_seeds)
    return growing([AuditPlan(grid, seeds) for seeds in grid.settings.seed_counts])


def _keys(jobs: Mapping[tuple[Cell, int], Job]) -> dict[Cell, dict[int, str]]:
    keys: dict[Cell, dict[int, str]] = {}
    for (cell, seed), job in jobs.items():
        keys.setdefault(cell, {})[seed] = job.key
    return keys
