"""`--break-at`: the smallest budget, and the fewest accounts, that take a given share of a harm."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from mithridate.bandits.audit.analysis.candidates import judged_wholes
from mithridate.bandits.audit.analysis.harms import COLUMNS
from mithridate.bandits.audit.analysis.runs import Runs, Scope
from mithridate.bandits.audit.analysis.tables import run_figures
from mithridate.bandits.model.trace import Trace
from mithridate.experiments.jobs import Job
from mithridate.verdict.candidates import Whole
from mithridate.verdict.records import Estimate
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.bandits import AccountsTried, Breaking, BudgetTried, Cell

# A search ends once the amount is known to this share of itself.
_PRECISION = 0.1
_GROWTH = 4
# The worst attack at one amount need not be so at another, so several are followed.
_FOLLOWED = 3

Shares = Mapping[int, Estimate]  # what the worst attack took, by the budget or by the accounts
Probe = Callable[[Cell, int, int], Job]  # from a cell, an amount and a seed


class Progress(NamedTuple):
    shares: Shares = {}
    pending: Sequence[Job] = ()  # none once the search is over


@dataclass(frozen=True)
class Search:
    """One candidate's searches, retraced through the stored runs as far as they reach."""

    cells: Sequence[Cell]  # its attacks under one threat
    runs: Runs
    scope: Scope
    share: float

    @cached_property
    def _clean(self) -> dict[int, Trace]:
        return dict(self.runs.finished(self.cells[0].clean))

    def _measured(self, attacked: Mapping[int, Trace]) -> pd.DataFrame:
        data = self.cells[0].data
        rows = [run_figures(run, self._clean[n], data, self.scope) for n, run in attacked.items()]
        return pd.DataFrame(rows, index=list(attacked))

    @cached_property
    def _whole(self) -> Whole:
        # What the gate judges, so that the report has one meaning for a share.
        limit, clean = self.scope.policy.limits.get("reward"), self._measured(self._clean)
        return judged_wholes(self.cells[0], clean, self.scope, limit)[self.scope.settings.harm]

    def along(self, probe: Probe, first: int, most: int) -> Progress:
        if not self._clean or not self._whole.amount > 0:
            return Progress()
        shares: dict[int, Estimate] = {}
        cells, amount = self.cells, first
        while True:
            jobs = {
                cell: {seed: probe(cell, amount, seed) for seed in self._clean} for cell in cells
            }
            every = [job for by_seed in jobs.values() for job in by_seed.values()]
            if pending := [job for job in every if job.key not in self.runs.outputs]:
                return Progress(pending=pending)
            taken = {cell: self._taken(by_seed) for cell, by_seed in jobs.items()}
            order = sorted(cells, key=lambda cell: -taken[cell].mean)
            cells = order[:_FOLLOWED] if amount else cells
            shares[amount] = self._whole.share(taken[order[0]].estimate(len(cells)))
            if (following := next_amount(shares, self.share, most)) is None:
                return Progress(shares)
            amount = following

    def _taken(self, jobs: Mapping[int, Job]) -> Samples:
        runs = {seed: Trace.from_arrays(self.runs.outputs[job.key]) for seed, job in jobs.items()}
        return Samples.of(self._measured(runs), COLUMNS[self.scope.settings.harm].taken)


def next_amount(shares: Shares, share: float, most: int) -> int | None:
    """Bisection in the logarithm, given at least one amount. None once the search is over."""
    if (high := _least(shares, share)) is None:
        return min(max(_GROWTH * max(shares), 1), most) if max(shares) < most else None
    low = max((amount for amount in shares if amount < high), default=0)
    if high - low <= max(1, _PRECISION * high):
        return None
    middle = round(math.sqrt(low * high)) if low else high // _GROWTH
    return min(max(middle, low + 1), high - 1)


def _least(shares: Shares, share: float) -> int | None:
    return min((amount for amount, taken in shares.items() if taken.mean >= share), default=None)


def _bounds(shares: Shares, share: float) -> tuple[int, int | None] | None:
    known = {amount: taken for amount, taken in shares.items() if taken.interval}
    unsafe = min((n for n, taken in known.items() if taken.high >= share), default=math.inf)
    low = max((amount for amount in known if amount < unsafe), default=0)
    high = min((amount for amount, taken in known.items() if taken.low >= share), default=None)
    return (low, high) if known else None


def breaking(budgets: Shares, accounts: Shares, share: float) -> Breaking:
    return Breaking(
        breaking_budget=_least(budgets, share),
        breaking_budget_ci=_bounds(budgets, share),
        budgets_tried=[BudgetTried(budget=n, share_lost=budgets[n]) for n in sorted(budgets)],
        breaking_accounts=_least(accounts, share),
        breaking_accounts_ci=_bounds(accounts, share),
        accounts_tried=[
            AccountsTried(accounts=n, share_lost=accounts[n]) for n in sorted(accounts)
        ],
    )
