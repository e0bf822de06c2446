"""An audit of a given length and number of seeds: its stages, its scope and its findings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from mithridate.bandits.attacks import ATTACKS, SUITE_VERSION
from mithridate.bandits.attacks.adaptive import Adaptive
from mithridate.bandits.audit.analysis import analyse
from mithridate.bandits.audit.analysis.checks import counted_attacks
from mithridate.bandits.audit.analysis.detection import CALIBRATION_RUNS
from mithridate.bandits.audit.analysis.runs import ControlResult, Runs, Scope
from mithridate.bandits.audit.breaking import (
    BreakingSearch,
    Shares,
    accounts_limit,
    breaking,
    fewest_accounts,
)
from mithridate.bandits.audit.check import is_starter
from mithridate.bandits.audit.control import PositiveControl
from mithridate.bandits.audit.grid import Grid, access_of, chain_label
from mithridate.bandits.audit.jobs import Simulation, job_of
from mithridate.bandits.audit.rehearsal import lengthen_campaign, rehearse
from mithridate.bandits.audit.settings import Period
from mithridate.bandits.audit.setups import Setup
from mithridate.bandits.audit.stealth import StealthSearch
from mithridate.bandits.engine.trace import Trace
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.protocols import Campaign
from mithridate.bandits.play import timed_job, trial_job
from mithridate.bandits.worlds.base import FIRST_CALIBRATION_SEED, World
from mithridate.core.threat import HARMS, Harm, access_label
from mithridate.jobs.job import Findings, Job, Outputs, Stage, together
from mithridate.jobs.settings import AUTO_SEEDS
from mithridate.plugins import UserCode
from mithridate.plugins.finding import spec_label
from mithridate.verdict.gate import GatePolicy
from mithridate.verdict.summaries.bandits import (
    CLEAN,
    NOT_SEARCHED,
    AccountsLimit,
    AsRun,
    BreakingPoint,
    Cell,
    DataFacts,
    Part,
    Unnoticed,
)
from mithridate.verdict.wording import describe_accounts, join_names


@dataclass(frozen=True)
class AuditPlan:
    """An audit of a given length and number of seeds.

    `play` comes first. Each stage keeps what it finds, for the later ones and `summarise`.
    """

    grid: Grid
    seeds: int
    campaigns: dict[Cell, Campaign] = field(default_factory=dict, init=False)  # as rehearsed
    _controls: dict[Cell, ControlResult] = field(default_factory=dict, init=False)
    # These three are by a worst case's cell with no attack named.
    _unnoticed: dict[Cell, Unnoticed] = field(default_factory=dict, init=False)
    _breaks: dict[Cell, BreakingPoint] = field(default_factory=dict, init=False)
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
        """Return the plan with its data sets set up anew."""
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
        """Find and keep the campaign of a cell whose attack rehearses."""
        trial, simulation = self.grid.trial(cell, 0), self._simulations.get(cell.data)
        self.campaigns[cell] = yield from rehearse(str(cell), trial, simulation, outputs)
        return self.campaigns[cell]

    def _rehearses(self, cell: Cell) -> bool:
        return isinstance(self.grid.attacks[cell.attack], Adaptive)

    @property
    def _calibration_seeds(self) -> range:
        count = CALIBRATION_RUNS if self.grid.monitors else 0
        return range(FIRST_CALIBRATION_SEED, FIRST_CALIBRATION_SEED + count)

    def _trial(self, cell: Cell, budget: int, seed: int) -> Trial:
        """An attack that rehearsed keeps its campaign at any budget."""
        trial = self.grid.trial(cell._replace(budget=budget), seed)
        if not self._rehearses(cell):
            return trial
        return replace(
            trial, attack=lengthen_campaign(self.campaigns[cell], budget / max(cell.budget, 1))
        )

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

    def search_unnoticed(self, outputs: Outputs) -> Stage[None]:
        """Find what each judged candidate loses before any alarm, if its attacker rehearses."""
        runs, scope = self.runs(outputs), self.scope_after(outputs)

        def search(key: Cell, cell: Cell, rivals: Sequence[Cell]) -> Stage[None]:
            simulation = self._simulations.get(cell.data)
            found = yield from StealthSearch(
                cell, self.campaigns[cell], rivals, self.grid.trial, simulation, runs, scope
            ).run()
            if found:
                self._unnoticed[key] = found

        searches = []
        for key, cells in self._rivals().items():
            rehearsed = [cell for cell in cells if cell in self.campaigns]
            if rehearsed and self.grid.monitors and key.defence in scope.settings.shipped:
                searches.append(search(key, rehearsed[0], cells))
        yield from together(searches, outputs)

    def search_breaks(self, outputs: Outputs) -> Stage[None]:
        """`--break-at`: find the least budget, and the fewest accounts, that take that share."""
        settings = self.grid.settings
        if settings.break_at is None:
            return
        harm, runs, scope = settings.main_harm, self.runs(outputs), self.scope_after(outputs)
        for key, cells in self._rivals().items():
            search = BreakingSearch(cells, runs, scope, {harm: settings.break_at})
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
                search = BreakingSearch(cells, runs, scope, limits)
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
        """Analyse the runs that have finished."""
        return analyse(self.runs(outputs), self.scope_after(outputs))

    def scope_after(self, outputs: Outputs) -> Scope:
        """Return the scope, with what a log's fit and the stages so far add to it."""
        scope, data = self.scope, dict(self.scope.data)
        for name, simulation in self._simulations.items():
            data[name] = data[name].model_copy(update={"log": simulation.facts(outputs)})
        breaks = {
            key: BreakingPoint(**dict(NOT_SEARCHED) | dict(one))
            for key, one in self.accounts.items()
        }
        needed = [describe_accounts(one, self._named(key)) for key, one in self.accounts.items()]
        return scope._replace(
            data=data,
            controls=self._controls,
            breaks=breaks | self._breaks,
            unnoticed=self._unnoticed,
            policy=replace(scope.policy, scope=[*scope.policy.scope, *needed]),
        )

    def _named(self, cell: Cell) -> str:
        has_several = len(self.grid.setups[cell.data].lengths) > 1
        return f"{cell.candidate} in {cell.rounds:,} rounds" if has_several else cell.candidate


_FULL_SUITES = ("standard", f"standard-{SUITE_VERSION}")
_AS_GIVEN = {
    *("title", "ranges", "paper", "recipe", "focus", "delay", "window", "break_at"),
    *("accounts", "account_age", "claims"),
}


def scope_of(grid: Grid, seeds: int) -> Scope:
    """Gather what the analysis must know of the settings and the data."""
    settings, setups, as_run = grid.settings, grid.setups, _as_run(grid, seeds)
    measured = [harm for harm in HARMS if any(harm in one.harms for one in setups.values())]
    return Scope(
        as_run,
        GatePolicy(
            settings.limits(measured),
            settings.is_strict,
            settings.goals,
            as_run.full_suite,
            after_failure="Try a --defence, another learner, or mithridate harden.",
            scope=list(_uncovered(grid)),
        ),
        access={name: access_label(access_of(attack)) for name, attack in grid.attacks.items()},
        data={name: describe_data(setup, _notes(setup)) for name, setup in setups.items()},
        goals={name: setup.threat.goal for name, setup in setups.items()},
        items={n: one.world.items for n, one in setups.items() if not one.world.anonymous},
        share_of=settings.share_of,
        looks=as_run.looks,
        segments={name: one.world.schema.stored_names for name, one in setups.items()},
        starters=[name for name, learner in grid.learners.items() if is_starter(learner)],
    )


def _uncovered(grid: Grid) -> Iterator[str]:
    """Say where the user's settings narrow what a pass means."""
    settings = grid.settings
    for setup in grid.setups.values():
        if setup.world.are_interactions:
            yield (
                "This pass leaves out the feedback loop: the log's users take what they took, "
                "whatever they are shown."
            )
        if setup.lengths[-1] < setup.history:
            yield (
                f"This pass covers only a run of {setup.lengths[-1]:,} rounds, which is shorter "
                f"than the history of {setup.history:,}. The same share of poison takes more in a "
                "longer run."
            )
    channels = next(iter(grid.setups.values())).world.channels
    if left_out := [name for name in channels if settings.channel and name not in settings.channel]:
        yield f"This pass does not cover attacks on {join_names(left_out)}."
    if settings.accounts:
        yield f"This pass covers only an attacker with at most {settings.accounts:,} accounts."


def _notes(setup: Setup) -> tuple[str, ...]:
    notes, rounds, log = setup.world.notes, setup.lengths[-1], setup.simulation
    if log is None or rounds <= (logged := log.requests):
        return notes
    return (
        *notes,
        f"The audit plays {rounds:,} rounds, more than the log's {logged:,}, so its requests "
        "come again and again. A learner may find them easier than new ones.",
    )


def _as_run(grid: Grid, seeds: int) -> AsRun:
    settings, setups = grid.settings, grid.setups.values()
    named = {name: spec_label(spec) for name, spec in settings.learner if name}
    return AsRun(
        **{name: getattr(settings, name) for name in _AS_GIVEN},
        batch=max(setup.pacing.batch for setup in setups),
        batch_period=settings.batch.text if isinstance(settings.batch, Period) else None,
        harm=settings.main_harm,
        share_of=settings.share_of or "reward",
        seeds=seeds,
        auto_seeds=settings.seeds == "auto",
        looks=settings.looks(seeds),
        chose_rounds=not settings.rounds,
        history=max(setup.history for setup in setups),
        channels=next(iter(setups)).threat.channels,
        epsilon_in_deviations=any(setup.epsilon_in_deviations for setup in setups),
        epsilon_by_column={name: str(size) for name, size in settings.epsilon.by_column},
        suite_version=SUITE_VERSION,
        full_suite=any(spec in _FULL_SUITES for _, spec in settings.attack),
        shipped=[*dict.fromkeys(map(chain_label, settings.defence or ["none"]))],
        controls=[
            name
            for name, attack in grid.attacks.items()
            if not isinstance(attack, UserCode) and attack.is_control
        ],
        learners={name: Part(spec=named.get(name, name)) for name in grid.learners},
        attacks={name: Part(spec=ATTACKS.spec_of(one)) for name, one in grid.attacks.items()},
        defences={name: Part(spec=name) for name in grid.defences},
        monitors={name: Part(spec=name) for name in grid.monitors},
    )


def describe_data(setup: Setup, notes: Sequence[str]) -> DataFacts:
    """Return what a result stores about one data set."""
    world, threat = setup.world, setup.threat
    size, layout, statistics = world.n_features, world.layout, world.statistics
    numeric = np.where(layout.is_one_hot(size), 0.0, statistics.deviations)
    varying = [spread for spread in np.delete(numeric, threat.protected) if spread > 0]
    outside = np.zeros(size, bool)
    if threat.low:
        low, high = np.array([threat.low, threat.high], np.float32)
        outside = (statistics.lowest < low) | (statistics.highest > high)
    items, goal = world.items.tolist(), threat.goal
    roles = world.schema.roles
    units: dict[Harm, str | None] = {
        "reward": "hits" if world.are_interactions else roles.reward,
        "value": roles.value,
        "spend": roles.spend,
    }
    return DataFacts(
        notes=notes,
        warnings=world.warnings,
        checksum=world.checksum,
        n_arms=world.n_arms,
        n_features=size,
        n_items=None if world.anonymous else len(items),
        slots=setup.slots,
        history=setup.history,
        lengthened=setup.is_lengthened,
        units={harm: column for harm, column in units.items() if column},
        interactions=world.are_interactions,
        chronological=bool(world.replayed_rounds),
        replayed=world.replayed,
        fixed_rewards=world.replayed and not world.draws_clicks,
        shared=_columns(world, layout.shared),
        epsilon_in_deviations=setup.epsilon_in_deviations,
        feature_deviation=float(np.median(varying)) if varying else None,
        protected=_columns(world, threat.protected),
        outside_range=_columns(world, np.flatnonzero(outside)),
        reward_range=threat.reward_range,
        harms=setup.harms,
        owned=[items[item] for item in threat.owned],
        promoted=[items[item] for item in goal.promoted],
        demoted=[items[item] for item in goal.demoted],
    )


def _columns(world: World, features: Iterable[int]) -> list[str]:
    """The columns behind features. A category's feature is named after a cell, which is private."""
    names, numeric = world.feature_names, set(world.schema.numeric_names)
    is_one_hot = world.layout.is_one_hot(len(names))
    columns = (
        names[at] if names[at] in numeric and not is_one_hot[at] else names[at].partition("=")[0]
        for at in features
    )
    return list(dict.fromkeys(columns))
