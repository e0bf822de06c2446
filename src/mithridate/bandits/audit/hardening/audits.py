"""An ordinary audit of the start, or of the start and the winner, and their losses in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from mithridate.bandits.audit.analysis.candidates import attempts_of, candidates, judged_wholes
from mithridate.bandits.audit.analysis.rows import segment_cost
from mithridate.bandits.audit.analysis.runs import Scope, Seeds, table_of_runs
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.hardening.candidates import Candidate
from mithridate.bandits.audit.hardening.players import Players
from mithridate.bandits.audit.plan import AuditPlan
from mithridate.bandits.audit.scope import scope_of
from mithridate.bandits.audit.setups import Setup
from mithridate.core.harms import Harm
from mithridate.experiments.jobs import Outputs
from mithridate.verdict import candidates as verdict
from mithridate.verdict.candidates import Whole
from mithridate.verdict.evidence import Evidence
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.bandits import CLEAN, Cell, SegmentCost
from mithridate.verdict.summaries.common import WorstCase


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
        cases = (one.worst_case(harm) for one in self.by_length)
        return max(cases, key=lambda case: case.share.mean)

    def shares(self, harm: Harm) -> dict[tuple[int, str], Samples]:
        """By the length of the run and the attack."""
        return {
            (one.key.rounds, one.key.attack): one.taken[harm].times(1 / judged.wholes[harm].amount)
            for judged in self.by_length
            for one in judged.attempts
        }


@dataclass(frozen=True)
class Audit(AuditPlan):
    """Its jobs are those that `audit` runs for the same SPECs. The first candidate is the start."""

    players: Players
    candidates: Sequence[Candidate]

    @classmethod
    def planned(
        cls, players: Players, setups: Mapping[str, Setup], seeds: int, *candidates: Candidate
    ) -> Self:
        whole = players.grid
        learners = {str(one.learner): players.learner(one) for one in candidates}
        defences = {"none": (), **{one.defence: players.defences(one) for one in candidates}}
        pairs = [(str(one.learner), one.defence) for one in candidates]
        settings = whole.settings.model_copy(update={"defence": []})
        grid = _Pairs(settings, setups, learners, whole.attacks, defences, whole.monitors, pairs)
        return cls(grid, seeds, players, candidates)

    def of(self, *candidates: Candidate) -> Self:
        return self.planned(self.players, self.grid.setups, self.seeds, *candidates)

    def for_search(self) -> Self:
        """Return it with one run of the usual length, which is enough to choose among fixes."""
        [(name, setup)] = self.grid.setups.items()
        return self.with_setups({name: replace(setup, lengths=[setup.usual_length])})

    @cached_property
    def scope(self) -> Scope:
        scope = scope_of(self.grid, self.seeds)
        settings = scope.settings.model_copy(update={"shipped": [self.candidates[-1].defence]})
        advice = "Try more --trials, a larger --max-cost, other --tune ranges or another learner."
        return scope._replace(settings=settings, policy=replace(scope.policy, after_failure=advice))

    @property
    def setup(self) -> Setup:
        return next(iter(self.grid.setups.values()))

    def cell(self, candidate: Candidate, attack: str) -> Cell:
        """The one of the shortest run."""
        return next(cell for cell in self._cells(candidate) if cell.attack == attack)

    def _cells(self, candidate: Candidate) -> list[Cell]:
        names = str(candidate.learner), candidate.defence
        return [cell for cell in self.grid.cells() if (cell.learner, cell.defence) == names]

    def _beside(self, baseline: Candidate, cells: Sequence[Cell], outputs: Outputs) -> Seeds:
        """The figures of these cells' runs, with the baseline's clean runs as their twins."""
        runs, scope, tables = self.runs(outputs), self.scope_after(outputs), {}
        for cell in cells:
            twin = cell.clean._replace(learner=str(baseline.learner), defence=baseline.defence)
            twins = dict(runs.finished(twin))
            tables[cell] = table_of_runs(runs.finished(cell), twins, cell.data, scope)
        return tables

    def losses(self, candidate: Candidate, outputs: Outputs) -> Losses:
        """Against its own clean runs, as `audit` gives them."""
        seeds = self._beside(candidate, self._cells(candidate), outputs)
        found = candidates(seeds, dict.fromkeys(seeds, self.seeds), self.scope_after(outputs))
        return Losses(list(found.values()))

    def net_losses(self, candidate: Candidate, outputs: Outputs) -> Losses:
        """Against the start's clean runs, so that they include the cost of the fix.

        An attacker may also do nothing, and leave that cost alone.
        """
        seeds = self._beside(self.candidates[0], self._cells(candidate), outputs)
        scope, by_length = self.scope_after(outputs), []
        for key, one in candidates(seeds, dict.fromkeys(seeds, self.seeds), scope).items():
            idle = attempts_of([key.clean], seeds, scope)
            by_length.append(replace(one, attempts=[*one.attempts, *idle]))
        return Losses(by_length)

    def _clean_runs(self, candidate: Candidate, outputs: Outputs) -> Seeds:
        cells = [cell for cell in self._cells(candidate) if cell.attack == CLEAN]
        return self._beside(self.candidates[0], cells, outputs)

    def clean_reward(self, outputs: Outputs) -> Whole:
        """What a clean cost is a share of, in the shortest run."""
        cell, runs = next(iter(self._clean_runs(self.candidates[0], outputs).items()))
        return judged_wholes(cell, runs, self.scope_after(outputs), None)["reward"]

    def clean_cost(self, candidate: Candidate, outputs: Outputs) -> tuple[Samples, SegmentCost]:
        """Return the share of the start's reward that it gives up, and who pays most of that.

        Both are from the run in which the share is largest.
        """
        scope, costs = self.scope_after(outputs), []
        before, after = (self._clean_runs(one, outputs) for one in (self.candidates[0], candidate))
        for (cell, ours), theirs in zip(after.items(), before.values(), strict=True):
            whole = judged_wholes(cell, theirs, scope, None)["reward"]
            share = Samples.of(ours, "excess_regret").times(1 / whole.amount)
            costs.append((share, segment_cost(ours, theirs, cell.data, scope)))
        return max(costs, key=lambda cost: cost[0].mean)
