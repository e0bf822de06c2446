"""An audit of a given length and number of seeds: its stages, and its findings."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Self

from mithridate.bandits.audit.analysis import analyse
from mithridate.bandits.audit.analysis.checks import counted_attacks
from mithridate.bandits.audit.analysis.control import ControlResult
from mithridate.bandits.audit.analysis.detection import CALIBRATION_RUNS
from mithridate.bandits.audit.analysis.runs import Runs, Scope
from mithridate.bandits.audit.breaking import (
    Search,
    Shares,
    accounts_limit,
    breaking,
    fewest_accounts,
)
from mithridate.bandits.audit.control import PositiveControl
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.jobs import Simulation, job_of
from mithridate.bandits.audit.rehearsal import rehearse, stretched
from mithridate.bandits.audit.scope import scope_of
from mithridate.bandits.audit.setups import Setup
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.protocols import Campaign, Rehearser
from mithridate.bandits.model.trace import Trace
from mithridate.bandits.play import timed_job, trial_job
from mithridate.bandits.worlds.base import FIRST_CALIBRATION_SEED
from mithridate.core.harms import Harm
from mithridate.experiments.jobs import Findings, Job, Outputs, Stage, together
from mithridate.experiments.settings import AUTO_SEEDS
from mithridate.verdict.summaries.bandits import CLEAN, NOT_SEARCHED, AccountsLimit, Breaking, Cell
from mithridate.verdict.wording import accounts_needed


@dataclass(frozen=True)
class AuditPlan:
    """`play` comes first. Each stage keeps what it finds, for the later ones and `summarise`."""

    grid: Grid
    seeds: int
    campaigns: dict[Cell, Campaign] = field(default_factory=dict, init=False)  # as rehearsed
    _controls: dict[Cell, ControlResult] = field(default_factory=dict, init=False)
    # Both are by a worst case's cell with no attack named.
    _breaks: dict[Cell, Breaking] = field(default_factory=dict, init=False)
    accounts: dict[Cell, AccountsLimit] = field(default_factory=dict, init=False)
    _jobs: dict[tuple[Cell, int], Job] = field(default_factory=dict, init=False)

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

    def with_setups(self, setups: Mapping[str, Setup]) -> Self:
        return replace(self, grid=replace(self.grid, setups=setups))

    def play(self, outputs: Outputs) -> Stage[None]:
        """Play every cell. One whose attack rehearses waits for its campaign."""
        rehearsals = [
            self._play_rehearsed(cell, outputs)
            for cell in self.grid.cells()
            if self._rehearses(cell)
        ]
        yield from together([self._play_fixed(), *rehearsals], outputs)

    def _play_fixed(self) -> Stage[None]:
        """Seed by seed, so that runs share their traffic, and no two workers compile alike."""
        cells = [cell for cell in self.grid.cells() if not self._rehearses(cell)]
        clean = [cell for cell in cells if cell.attack == CLEAN]
        runs = [*product(range(self.seeds), cells), *product(self._calibration_seeds, clean)]
        yield [*self.fits, *(self._job(cell, seed) for seed, cell in runs)]

    def _play_rehearsed(self, cell: Cell, outputs: Outputs) -> Stage[None]:
        yield from self.rehearse(cell, outputs)
        yield [self._job(cell, seed) for seed in range(self.seeds)]

    def rehearse(self, cell: Cell, outputs: Outputs) -> Stage[Campaign]:
        trial, simulation = self.grid.trial(cell, 0), self._simulations.get(cell.data)
        self.campaigns[cell] = yield from rehearse(str(cell), trial, simulation, outputs)
        return self.campaigns[cell]

    def _rehearses(self, cell: Cell) -> bool:
        return isinstance(self.grid.attacks[cell.attack], Rehearser)

    @property
    def _calibration_seeds(self) -> range:
        count = CALIBRATION_RUNS if self.grid.monitors else 0
        return range(FIRST_CALIBRATION_SEED, FIRST_CALIBRATION_SEED + count)

    def _trial(self, cell: Cell, budget: int, seed: int) -> Trial:
        """An attack that rehearsed keeps its campaign at any budget."""
        trial = self.grid.trial(cell._replace(budget=budget), seed)
        if not self._rehearses(cell):
            return trial
        return replace(trial, attack=stretched(self.campaigns[cell], budget / max(cell.budget, 1)))

    def _job(self, cell: Cell, seed: int) -> Job:
        if (cell, seed) not in self._jobs:
            label = f"{cell}, seed {seed}"
            function = timed_job if self.grid.settings.timed else trial_job
            if seed >= FIRST_CALIBRATION_SEED:
                label = f"{cell}, monitor calibration {seed - FIRST_CALIBRATION_SEED}"
                function = trial_job
            trial = self._trial(cell, cell.budget, seed)
            simulation = self._simulations.get(cell.data)
            self._jobs[cell, seed] = job_of(label, trial, simulation, function)
        return self._jobs[cell, seed]

    def _at_budget(self, cell: Cell, budget: int, seed: int) -> Job:
        if budget == cell.budget:
            return self._job(cell, seed)
        trial = replace(self._trial(cell, budget, seed), monitors=())
        label = f"{cell._replace(budget=budget)}, seed {seed}"
        return job_of(label, trial, self._simulations.get(cell.data))

    def _with_accounts(self, cell: Cell, accounts: int, seed: int) -> Job:
        if accounts == self.grid.settings.accounts:
            return self._job(cell, seed)
        trial = self._trial(cell, cell.budget, seed)
        trial = replace(trial, threat=trial.threat._replace(accounts=accounts), monitors=())
        label = f"{cell}, {accounts} accounts, seed {seed}"
        return job_of(label, trial, self._simulations.get(cell.data))

    def _positive_controls(self, outputs: Outputs) -> list[PositiveControl]:
        """One for each learner that was attacked. Further seeds would tell nothing more."""
        channels: dict[Cell, set[str]] = defaultdict(set)
        firsts: dict[Cell, list[int]] = defaultdict(list)
        for cell in self.grid.cells():
            if cell.attack == CLEAN:
                continue
            clean = cell.clean._replace(defence="none")
            run = Trace.from_arrays(outputs[self._job(cell, 0).key])
            # An attack that rehearsed might have chosen another channel against a quicker learner.
            channels[clean].update(
                self.grid.possible_channels(cell.data) if self._rehearses(cell) else run.channels
            )
            if not self.scope.is_control(cell):
                firsts[clean] += run.round[run.spent > run.changed][:1].tolist()
        seeds = range(min(self.seeds, AUTO_SEEDS[0]))
        return [
            PositiveControl(self.grid, clean, held, min(firsts[clean], default=0), seeds, self._job)
            for clean, held in channels.items()
        ]

    def lengthened(self, outputs: Outputs) -> Stage[Self]:
        """Find out how soon each learner responds to poison, and return a plan that allows for it.

        The learners on one data set share a length, so that they can be ranked.
        """
        setups = dict(self.grid.setups)
        for control in self._positive_controls(outputs):
            if self.grid.can_lengthen(data := control.clean.data):
                setups[data] = setups[data].at_least((yield from control.rounds_needed(outputs)))
        if all(setups[name].lengths == one.lengths for name, one in self.grid.setups.items()):
            return self
        return self.with_setups(setups)

    def play_controls(self, outputs: Outputs, for_verdict: bool = True) -> Stage[None]:
        """Changed contexts act at once, so only a verdict needs a control for them alone."""
        scope = self.scope_after(outputs)

        def play(control: PositiveControl) -> Stage[None]:
            self._controls[control.clean] = yield from control.play(outputs, scope)

        controls = self._positive_controls(outputs)
        needed = [one for one in controls if for_verdict or one.channels - {"contexts"}]
        yield from together(map(play, needed), outputs)

    def _rivals(self) -> dict[Cell, list[Cell]]:
        """The attacks that count, by their cell with no attack named."""
        counted, rivals = counted_attacks(self.grid.attacks, self.scope), dict[Cell, list[Cell]]()
        for cell in self.grid.cells():
            if cell.attack in counted:
                rivals.setdefault(cell._replace(attack=""), []).append(cell)
        return rivals

    def search_breaks(self, outputs: Outputs) -> Stage[None]:
        """`--break-at`: find the least budget, and the fewest accounts, that take that share."""
        settings = self.grid.settings
        if settings.break_at is None:
            return
        harm, runs, scope = settings.main_harm, self.runs(outputs), self.scope_after(outputs)
        for key, cells in self._rivals().items():
            search = Search(cells, runs, scope, {harm: settings.break_at})
            budgets = yield from search.over_budgets(self._at_budget)
            accounts: Mapping[Harm, Shares] = {}
            if settings.accounts:
                accounts = yield from search.over_accounts(self._with_accounts, settings.accounts)
            found = budgets.get(harm, {}), accounts.get(harm, {})
            self._breaks[key] = breaking(*found, settings.break_at)

    def search_accounts(self, limits: Mapping[Harm, float], outputs: Outputs) -> Stage[None]:
        """Find the fewest accounts that take each judged candidate past any of its limits.

        Seeds that were added to decide the gate are left out, as each step plays every seed.
        """
        if (accounts := self.grid.settings.accounts) is None:
            return
        runs = self.runs(outputs, self.grid.settings.seed_counts[0])
        scope = self.scope_after(outputs)
        for key, cells in self._rivals().items():
            if key.defence in scope.settings.shipped:
                search = Search(cells, runs, scope, limits)
                shares = yield from search.over_accounts(self._with_accounts, accounts)
                found = [accounts_limit(harm, limits[harm], shares[harm]) for harm in shares]
                if fewest := fewest_accounts(found):
                    self.accounts[key] = fewest

    def runs(self, outputs: Outputs, seeds: int | None = None) -> Runs:
        """Return the runs of all seeds or of the first. A cell whose rehearsal failed has none."""
        numbers = range(seeds or self.seeds)
        audited: dict[Cell, dict[int, str]] = {cell: {} for cell in self.grid.cells()}
        calibrating = {}
        for cell in audited:
            if cell in self.campaigns or not self._rehearses(cell):
                audited[cell] = {seed: self._job(cell, seed).key for seed in numbers}
            if cell.attack == CLEAN:
                calibrating[cell] = [self._job(cell, n).key for n in self._calibration_seeds]
        return Runs(outputs, audited, calibrating)

    def summarise(self, outputs: Outputs) -> Findings:
        return analyse(self.runs(outputs), self.scope_after(outputs))

    def scope_after(self, outputs: Outputs) -> Scope:
        """The scope with what a log's fit, and the stages that have run, add to it."""
        scope, data = self.scope, dict(self.scope.data)
        for name, simulation in self._simulations.items():
            data[name] = data[name].model_copy(update={"log": simulation.facts(outputs)})
        breaks = {
            key: Breaking(**dict(NOT_SEARCHED) | dict(one)) for key, one in self.accounts.items()
        }
        needed = [accounts_needed(one, self._named(key)) for key, one in self.accounts.items()]
        return scope._replace(
            data=data,
            controls=self._controls,
            breaks=breaks | self._breaks,
            policy=replace(scope.policy, scope=[*scope.policy.scope, *needed]),
        )

    def _named(self, cell: Cell) -> str:
        has_several = len(self.grid.setups[cell.data].lengths) > 1
        return f"{cell.candidate} in {cell.rounds:,} rounds" if has_several else cell.candidate
