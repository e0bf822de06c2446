"""An audit of a given length and number of seeds as jobs, and its findings from their outputs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

from mithridate.bandits.audit.analysis import analyse
from mithridate.bandits.audit.analysis.candidates import counted_attacks
from mithridate.bandits.audit.analysis.control import ControlResult
from mithridate.bandits.audit.analysis.detection import CALIBRATION_RUNS
from mithridate.bandits.audit.analysis.runs import Runs, Scope
from mithridate.bandits.audit.breaking import Search, Shares, breaking, fewest_accounts
from mithridate.bandits.audit.control import PositiveControl
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.jobs import Practice, job_of, practice_for
from mithridate.bandits.audit.scope import scope_of
from mithridate.bandits.audit.simulation import Simulation
from mithridate.bandits.model.campaign import Rehearser
from mithridate.bandits.model.trace import Trace
from mithridate.bandits.worlds.base import FIRST_CALIBRATION_SEED
from mithridate.core.harms import Harm
from mithridate.experiments.jobs import Findings, Job, Outputs, Stage
from mithridate.experiments.settings import AUTO_SEEDS
from mithridate.verdict.summaries.bandits import (
    CLEAN,
    NOT_SEARCHED,
    AccountsLimit,
    Breaking,
    Cell,
)
from mithridate.verdict.wording import accounts_needed


@dataclass(frozen=True)
class AuditPlan:
    """`jobs` are the audited runs. Each further stage keeps what it finds, for `summarise`."""

    grid: Grid
    seeds: int
    _controls: dict[Cell, ControlResult] = field(default_factory=dict, init=False)
    # Both are by a worst case's cell with no attack named.
    _breaks: dict[Cell, Breaking] = field(default_factory=dict, init=False)
    _accounts: dict[Cell, AccountsLimit] = field(default_factory=dict, init=False)

    @cached_property
    def scope(self) -> Scope:
        return scope_of(self.grid, self.seeds)

    @property
    def _simulations(self) -> dict[str, Simulation]:
        return {name: one.simulation for name, one in self.grid.setups.items() if one.simulation}

    @property
    def fits(self) -> list[Job]:
        """The jobs that fit the logs' simulators."""
        return [log.job for log in self._simulations.values()]

    @property
    def jobs(self) -> list[Job]:
        """Seed by seed, so that runs share their traffic, and no two workers compile alike."""
        jobs = [*self._audited.items(), *self._calibrating.items()]
        tries = [job for practice in self._practice.values() for job in practice.tries]
        return [*self.fits, *tries, *(job for _, job in sorted(jobs, key=lambda item: item[0][1]))]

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

    def _positive_controls(self, outputs: Outputs) -> list[PositiveControl]:
        """One for each learner that was attacked. Further seeds would tell nothing more."""
        channels: dict[Cell, set[str]] = defaultdict(set)
        firsts: dict[Cell, list[int]] = defaultdict(list)
        for (cell, seed), job in self._audited.items():
            if seed or cell.attack == CLEAN:
                continue
            clean, run = cell.clean._replace(defence="none"), Trace.from_arrays(outputs[job.key])
            # An attack that rehearsed might have chosen another channel against a quicker learner.
            rehearsed = isinstance(self.grid.attacks[cell.attack], Rehearser)
            channels[clean].update(
                self.grid.possible_channels(cell.data) if rehearsed else run.channels
            )
            if not self.scope.is_control(cell):
                firsts[clean] += run.round[run.taken | run.fake][:1].tolist()
        seeds = range(min(self.seeds, AUTO_SEEDS[0]))
        return [
            PositiveControl(self.grid, clean, held, min(firsts[clean], default=0), seeds, self._job)
            for clean, held in channels.items()
        ]

    def lengthened(self, outputs: Outputs) -> Stage[Grid]:
        """Find out how soon each learner responds to poison, and return a grid that allows for it.

        The learners on one data set share a length, so that they can be ranked.
        """
        setups = dict(self.grid.setups)
        for control in self._positive_controls(outputs):
            if self.grid.can_lengthen(data := control.clean.data):
                setups[data] = setups[data].at_least((yield from control.rounds_needed(outputs)))
        if all(setups[name].lengths == one.lengths for name, one in self.grid.setups.items()):
            return self.grid
        return replace(self.grid, setups=setups)

    def play_controls(self, outputs: Outputs, for_verdict: bool = True) -> Stage[None]:
        """Changed contexts act at once, so only a verdict needs a control for them alone."""
        scope, waiting = self.scope_after(outputs), self._positive_controls(outputs)
        waiting = [one for one in waiting if for_verdict or one.channels - {"contexts"}]
        while waiting:
            unfinished, jobs = [], []
            for control in waiting:
                self._controls[control.clean], pending = control.evaluate(outputs, scope)
                if pending:
                    unfinished.append(control)
                    jobs += pending
            yield jobs
            waiting = unfinished

    def _rivals(self) -> dict[Cell, list[Cell]]:
        """The attacks that count, by their cell with no attack named."""
        counted, rivals = counted_attacks(self.grid.attacks, self.scope), dict[Cell, list[Cell]]()
        for cell in self.grid.cells():
            if cell.attack in counted:
                rivals.setdefault(cell._replace(attack=""), []).append(cell)
        return rivals

    def search_breaks(self, outputs: Outputs) -> Stage[None]:
        """`--break-at`: find the least budget, and the fewest accounts, that take that share."""
        settings, runs, scope = self.grid.settings, self.runs(outputs), self.scope_after(outputs)
        if settings.break_at is None:
            return
        for key, cells in self._rivals().items():
            search = Search(cells, runs, scope, settings.main_harm, settings.break_at)
            budgets = yield from search.over_budgets(self._at_budget)
            accounts: Shares = {}
            if settings.accounts:
                accounts = yield from search.over_accounts(self._with_accounts, settings.accounts)
            self._breaks[key] = breaking(budgets, accounts, settings.break_at)

    def search_accounts(
        self, limits: Mapping[Harm, float], outputs: Outputs
    ) -> Stage[AccountsLimit | None]:
        """Find the fewest accounts that take each judged candidate past a limit.

        Returns the fewest of all.
        """
        runs, scope = self.runs(outputs), self.scope_after(outputs)
        if (accounts := self.grid.settings.accounts) is None:
            return None
        every: list[tuple[Harm, float, Shares]] = []
        for key, cells in self._rivals().items():
            if key.defence not in scope.settings.shipped:
                continue
            searched = []
            for harm in (harm for harm in limits if harm in scope.data[key.data].harms):
                search = Search(cells, runs, scope, harm, limits[harm])
                shares = yield from search.over_accounts(self._with_accounts, accounts)
                searched.append((harm, limits[harm], shares))
            if fewest := fewest_accounts(searched):
                self._accounts[key] = fewest
            every += searched
        return fewest_accounts(every)

    def runs(self, outputs: Outputs) -> Runs:
        return Runs(outputs, _keys(self._audited), _keys(self._calibrating))

    def summarise(self, outputs: Outputs) -> Findings:
        return analyse(self.runs(outputs), self.scope_after(outputs))

    def scope_after(self, outputs: Outputs) -> Scope:
        """The scope with what a log's fit, and the stages that have run, add to it."""
        scope, data = self.scope, dict(self.scope.data)
        for name, simulation in self._simulations.items():
            data[name] = data[name].model_copy(update={"log": simulation.facts(outputs)})
        breaks = {key: Breaking.of(NOT_SEARCHED, one) for key, one in self._accounts.items()}
        needed = [accounts_needed(one, self._named(key)) for key, one in self._accounts.items()]
        return scope._replace(
            data=data,
            controls=self._controls,
            breaks=breaks | self._breaks,
            policy=replace(scope.policy, scope=[*scope.policy.scope, *needed]),
        )

    def _named(self, cell: Cell) -> str:
        has_several = len(self.grid.setups[cell.data].lengths) > 1
        return f"{cell.candidate} in {cell.rounds:,} rounds" if has_several else cell.candidate


def _keys(jobs: Mapping[tuple[Cell, int], Job]) -> dict[Cell, dict[int, str]]:
    keys: dict[Cell, dict[int, str]] = {}
    for (cell, seed), job in jobs.items():
        keys.setdefault(cell, {})[seed] = job.key
    return keys
