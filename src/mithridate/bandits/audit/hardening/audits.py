"""An ordinary audit of the start, or of the start and the winner, and their losses in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd

from mithridate.bandits.audit.analysis.candidates import counted_attacks, judged_wholes
from mithridate.bandits.audit.analysis.harms import COLUMNS
from mithridate.bandits.audit.analysis.measures import measure
from mithridate.bandits.audit.analysis.runs import Scope
from mithridate.bandits.audit.breaking import Progress, Search
from mithridate.bandits.audit.grid import Grid
from mithridate.bandits.audit.hardening.candidates import Candidate
from mithridate.bandits.audit.hardening.players import Players
from mithridate.bandits.audit.jobs import Practice
from mithridate.bandits.audit.plan import AuditPlan
from mithridate.bandits.audit.scope import scope_of
from mithridate.bandits.audit.setups import Setup
from mithridate.core.harms import Harm
from mithridate.experiments.jobs import Arrays
from mithridate.verdict.candidates import Whole
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.bandits import CLEAN, Cell


@dataclass(frozen=True)
class _Pairs(Grid):
    """Of all the learners with all the defences, only these."""

    pairs: Sequence[tuple[str, str]]

    def cells(self) -> Iterator[Cell]:
        return (cell for cell in super().cells() if (cell.learner, cell.defence) in self.pairs)


@dataclass(frozen=True)
class Audit(AuditPlan):
    """Its jobs are those that `audit` runs for the same SPECs."""

    players: Players
    candidates: Sequence[Candidate]

    @classmethod
    def planned(cls, players: Players, seeds: int, *candidates: Candidate) -> Self:
        whole = players.grid
        learners = {str(one.learner): players.learner(one) for one in candidates}
        defences = {one.defence: players.defences(one) for one in candidates}
        pairs = [(str(one.learner), one.defence) for one in candidates]
        settings = whole.settings.model_copy(update={"defence": []})
        grid = _Pairs(
            settings, whole.setups, learners, whole.attacks, defences, whole.monitors, pairs
        )
        return cls(grid, seeds, players, candidates)

    def of(self, *candidates: Candidate) -> Self:
        return self.planned(self.players, self.seeds, *candidates)

    @cached_property
    def scope(self) -> Scope:
        scope = scope_of(self.grid, self.seeds)
        settings = scope.settings.model_copy(update={"shipped": [self.candidates[-1].defence]})
        advice = "Try more --trials, a larger --max-cost, other --tune ranges or another learner."
        return scope._replace(settings=settings, policy=replace(scope.policy, after_failure=advice))

    @property
    def setup(self) -> Setup:
        return next(iter(self.grid.setups.values()))

    def practice(self, attack: str) -> Practice | None:
        """Its rehearsal against the first candidate, if it is an attack that rehearses."""
        return self._practice.get(self.cell(self.candidates[0], attack))

    def cell(self, candidate: Candidate, attack: str) -> Cell:
        names = str(candidate.learner), candidate.defence, attack
        return next(c for c in self.grid.cells() if (c.learner, c.defence, c.attack) == names)

    def _counted(self, candidate: Candidate) -> list[Cell]:
        counted = counted_attacks(self.grid.attacks, self.scope)
        return [self.cell(candidate, attack) for attack in self.grid.attacks if attack in counted]

    def _beside_start(self, cell: Cell, outputs: Mapping[str, Arrays]) -> pd.DataFrame:
        runs, scope = self.runs(outputs), self.scope
        twins = dict(runs.finished(self.cell(self.candidates[0], CLEAN)))
        facts = scope.goals[cell.data], scope.data[cell.data].replayed
        rows = {seed: measure(run, twins[seed], *facts) for seed, run in runs.finished(cell)}
        return pd.DataFrame(rows.values(), index=list(rows))

    def wholes(self, outputs: Mapping[str, Arrays]) -> dict[Harm, Whole]:
        """What the first candidate gets on clean traffic."""
        clean = self.cell(self.candidates[0], CLEAN)
        return judged_wholes(
            clean, self._beside_start(clean, outputs), self._scope_with_logs(outputs), None
        )

    def losses(self, candidate: Candidate, outputs: Mapping[str, Arrays]) -> dict[str, Samples]:
        """By attack, as shares of that. An attacker may also do nothing."""
        harm = self.grid.settings.main_harm
        cells = [*self._counted(candidate), self.cell(candidate, CLEAN)]
        return {cell.attack: self._shares(cell, harm, outputs) for cell in cells}

    def clean_cost(self, candidate: Candidate, outputs: Mapping[str, Arrays]) -> Samples:
        return self._shares(self.cell(candidate, CLEAN), "reward", outputs)

    def _shares(self, cell: Cell, harm: Harm, outputs: Mapping[str, Arrays]) -> Samples:
        taken = Samples.of(self._beside_start(cell, outputs), COLUMNS[harm].taken)
        return taken.times(1 / self.wholes(outputs)[harm].amount)

    def accounts_to_break(self, share: float, outputs: Mapping[str, Arrays]) -> Progress:
        """The search of `--break-at` over accounts alone, for the last candidate."""
        cells, accounts = self._counted(self.candidates[-1]), self.grid.settings.accounts
        if accounts is None:
            return Progress()
        search = Search(cells, self.runs(outputs), self._scope_with_logs(outputs), share)
        return search.along(self._with_accounts, accounts, most=cells[0].budget)
