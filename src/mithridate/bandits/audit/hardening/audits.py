"""The runs of `harden`: ordinary audits of the start and the winner, and the search's own runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from mithridate.bandits.attacks.adaptive import Adaptive
from mithridate.bandits.audit.analysis.runs import Scope, table_of_runs
from mithridate.bandits.audit.analysis.summary import (
    attempts_of,
    candidates,
    judged_denominators,
    segment_cost,
)
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.hardening.search import Configuration, Play, Score, SearchSetup
from mithridate.bandits.audit.jobs import job_of, totals_job
from mithridate.bandits.audit.plan import AuditPlan, scope_of
from mithridate.bandits.audit.rehearsal import rehearse
from mithridate.bandits.audit.setups import Setup
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.protocols import Campaign
from mithridate.bandits.worlds.base import FIRST_REHEARSAL_SEED
from mithridate.core.threat import HARMS, Harm
from mithridate.jobs.job import Arrays, Job, Outputs, Stage
from mithridate.verdict import candidates as verdict
from mithridate.verdict.candidates import Denominator, Evidence
from mithridate.verdict.estimates import Samples
from mithridate.verdict.summaries.bandits import CLEAN, Cell, RunTables, SegmentCost
from mithridate.verdict.summaries.common import WorstCase

# Both are added to the first seed of an audit's rehearsal, and lie far past its last.
_FIRST_RACE_SEED, _FIRST_ANSWER_SEED = 100_000, 200_000


@dataclass(frozen=True)
class _Pairs(Grid):
    """Of all the learners with all the defences, only these."""

    pairs: Sequence[tuple[str, str]]

    def cells(self) -> Iterator[Cell]:
        return (cell for cell in super().cells() if (cell.learner, cell.defence) in self.pairs)


@dataclass(frozen=True)
class Losses:
    """What the attacks take from one candidate, measured against some candidate's clean runs."""

    by_length: Sequence[verdict.Candidate[Cell]]  # as the gate takes it, the shortest run first

    @property
    def evidence(self) -> list[Evidence]:
        return [one.evidence for one in self.by_length if one.evidence]

    def worst_case(self, harm: Harm) -> WorstCase:
        """Return the worst loss of a harm, over all attacks and lengths."""
        cases = (one.worst_case(harm) for one in self.by_length)
        return max(cases, key=lambda case: case.share.mean)

    def shares(self, harm: Harm) -> dict[tuple[int, str], Samples]:
        """Return the share that was taken of a harm, by the run's length and the attack."""
        return {
            (one.key.rounds, one.key.attack): one.taken[harm].times(
                1 / judged.denominators[harm].amount
            )
            for judged in self.by_length
            for one in judged.attempts
        }


@dataclass(frozen=True)
class HardeningAudit(AuditPlan):
    """An audit of some configurations, of which the first is the start.

    Its jobs are those that `audit` runs for the same SPECs.
    """

    search_setup: SearchSetup
    candidates: Sequence[Configuration]

    @classmethod
    def planned(
        cls,
        search_setup: SearchSetup,
        setups: Mapping[str, Setup],
        seeds: int,
        *candidates: Configuration,
    ) -> Self:
        """Plan the audit of some configurations."""
        whole = search_setup.grid
        learners = {str(one.learner): search_setup.learner(one) for one in candidates}
        defences = {"none": (), **{one.defence: search_setup.defences(one) for one in candidates}}
        pairs = [(str(one.learner), one.defence) for one in candidates]
        settings = whole.settings.model_copy(update={"defence": []})
        grid = _Pairs(settings, setups, learners, whole.attacks, defences, whole.monitors, pairs)
        return cls(grid, seeds, search_setup, candidates)

    def of(self, *candidates: Configuration) -> Self:
        """Plan the same audit for other configurations."""
        return self.planned(self.search_setup, self.grid.setups, self.seeds, *candidates)

    def for_search(self) -> Self:
        """Return it with one run of the usual length, which is enough to choose among fixes."""
        [(name, setup)] = self.grid.setups.items()
        return self.with_setups({name: replace(setup, lengths=[setup.usual_length])})

    @cached_property
    def scope(self) -> Scope:
        scope = scope_of(self.grid, self.seeds)
        settings = scope.settings.model_copy(update={"shipped": [self.candidates[-1].defence]})
        advice = "Try more --trials, a larger --max-cost, other --tune ranges or another learner."
        if self.grid.settings.accounts is None and self.setup.world.schema.roles.user:
            advice += (
                " This attacker has any number of accounts, which gets past every rule on them. If "
                "you can hold it to a number, give --accounts."
            )
        return scope._replace(settings=settings, policy=replace(scope.policy, after_failure=advice))

    @property
    def setup(self) -> Setup:
        return next(iter(self.grid.setups.values()))

    def cell(self, candidate: Configuration, attack: str) -> Cell:
        """Return a configuration's cell under an attack, in the shortest run."""
        return next(cell for cell in self._cells(candidate) if cell.attack == attack)

    def _cells(self, candidate: Configuration) -> list[Cell]:
        names = str(candidate.learner), candidate.defence
        return [cell for cell in self.grid.cells() if (cell.learner, cell.defence) == names]

    def _beside(
        self, baseline: Configuration, cells: Sequence[Cell], outputs: Outputs
    ) -> RunTables:
        """The figures of these cells' runs, with the baseline's clean runs as their twins."""
        runs, scope, tables = self.runs(outputs), self.scope_after(outputs), {}
        for cell in cells:
            twin = cell.clean._replace(learner=str(baseline.learner), defence=baseline.defence)
            twins = dict(runs.finished(twin))
            tables[cell] = table_of_runs(runs.finished(cell), twins, cell.data, scope)
        return tables

    def losses(self, candidate: Configuration, outputs: Outputs) -> Losses:
        """Measure a configuration against its own clean runs, as `audit` does."""
        seeds = self._beside(candidate, self._cells(candidate), outputs)
        found = candidates(seeds, dict.fromkeys(seeds, self.seeds), self.scope_after(outputs))
        return Losses(list(found.values()))

    def net_losses(self, candidate: Configuration, outputs: Outputs) -> Losses:
        """Measure a configuration against the start's clean runs, which counts the fix's cost.

        An attacker may also do nothing, and leave that cost alone.
        """
        seeds = self._beside(self.candidates[0], self._cells(candidate), outputs)
        scope, by_length = self.scope_after(outputs), []
        for key, one in candidates(seeds, dict.fromkeys(seeds, self.seeds), scope).items():
            idle = attempts_of([key.clean], seeds, scope)
            by_length.append(replace(one, attempts=[*one.attempts, *idle]))
        return Losses(by_length)

    def _clean_runs(self, candidate: Configuration, outputs: Outputs) -> RunTables:
        cells = [cell for cell in self._cells(candidate) if cell.attack == CLEAN]
        return self._beside(self.candidates[0], cells, outputs)

    def clean_reward(self, outputs: Outputs) -> Denominator:
        """Return what a clean cost is a share of, in the shortest run."""
        cell, runs = next(iter(self._clean_runs(self.candidates[0], outputs).items()))
        return judged_denominators(cell, runs, self.scope_after(outputs), None)["reward"]

    def clean_cost(self, candidate: Configuration, outputs: Outputs) -> tuple[Samples, SegmentCost]:
        """Return the share of the start's reward that it gives up, and who pays most of that.

        Both are from the run in which the share is largest.
        """
        scope, costs = self.scope_after(outputs), []
        before, after = (self._clean_runs(one, outputs) for one in (self.candidates[0], candidate))
        for (cell, ours), theirs in zip(after.items(), before.values(), strict=True):
            whole = judged_denominators(cell, theirs, scope, None)["reward"]
            share = Samples.of(ours, "excess_regret").times(1 / whole.amount)
            costs.append((share, segment_cost(ours, theirs, cell.data, scope)))
        return max(costs, key=lambda cost: cost[0].mean)


@dataclass(frozen=True)
class JobArena:
    """Plays the search's runs as jobs.

    An attack is a campaign, or the name of one of the audit's attacks that do not rehearse.
    """

    start: HardeningAudit
    attacker: str
    units: Mapping[Harm, float]  # in which each harm's loss is scored
    reward: float  # of which a clean cost is a share
    outputs: Outputs

    def play(self, plays: Sequence[Play]) -> Stage[list[Score | None]]:
        """Score some plays. None stands for a run that failed."""
        jobs = list(map(self._job, plays))
        seeds = sorted({play.seed for play in plays})
        twins = {seed: self._job(Play(self.start.candidates[0], None, seed)) for seed in seeds}
        yield [*twins.values(), *jobs]
        return [self._score(job, twins[play.seed]) for play, job in zip(plays, jobs, strict=True)]

    def answer(self, candidate: Configuration) -> Stage[Campaign]:
        """Find the best campaign of an attacker who rehearses against a configuration."""
        audit = self.start.of(candidate)
        cell = audit.cell(candidate, self.attacker)
        if candidate == self.start.candidates[0]:
            return audit.rehearse(cell, self.outputs)
        trial = audit.grid.trial(cell, _FIRST_ANSWER_SEED)
        return rehearse(f"search: {cell}", trial, audit.setup.simulation, self.outputs)

    def as_played(self, attack: str) -> Stage[Campaign | str]:
        """Return one of the audit's attacks as it plays against the start."""
        if not isinstance(self.start.grid.attacks[attack], Adaptive):
            return attack
        cell = self.start.cell(self.start.candidates[0], attack)
        return (yield from self.start.rehearse(cell, self.outputs))

    def _job(self, play: Play) -> Job:
        candidate, attack, seed = play
        audit = self.start.of(candidate)
        name = self.attacker if isinstance(attack, Campaign) else str(attack or CLEAN)
        cell = audit.cell(candidate, name)
        trial = audit.grid.trial(cell, FIRST_REHEARSAL_SEED + _FIRST_RACE_SEED + seed)
        if isinstance(attack, Campaign):
            trial = replace(trial, attack=attack)
        function = totals_job if candidate == self.start.candidates[0] else _totals_unless_it_fails
        label = f"search: {cell}, seed {seed}"
        return job_of(label, replace(trial, monitors=()), audit.setup.simulation, function)

    def _score(self, job: Job, twin: Job) -> Score | None:
        ours, theirs = self.outputs[job.key], self.outputs[twin.key]
        if not ours:
            return None

        def taken(harm: Harm) -> float:
            return HARMS[harm].direction * float(ours[harm] - theirs[harm])

        losses = [taken(harm) / unit for harm, unit in self.units.items()]
        return Score(losses, taken("reward") / self.reward)


def _totals_unless_it_fails(trial: Trial) -> Arrays:
    """A candidate that fails has no totals, and must not end the search."""
    try:
        return totals_job(trial)
    except (MemoryError, OSError):
        raise  # The machine's faults are no candidate's, and a second try may not meet them.
    except Exception:
        return {}
