"""`--break-at`: the smallest budget, and the fewest accounts, that take a given share of a harm."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from mithridate.bandits.audit.analysis.candidates import judged_wholes
from mithridate.bandits.audit.analysis.harms import COLUMNS
from mithridate.bandits.audit.analysis.runs import Runs, Scope
from mithridate.bandits.audit.analysis.tables import run_figures
from mithridate.bandits.model.trace import Trace
from mithridate.core.harms import Harm
from mithridate.experiments.jobs import Job, Stage
from mithridate.verdict.candidates import Whole, largest
from mithridate.verdict.records import Estimate
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.bandits import (
    AccountsLimit,
    AccountsTried,
    Breaking,
    BudgetTried,
    Cell,
)

# A search ends once the amount is known to this share of itself.
_PRECISION = 0.1
_GROWTH = 4
# The worst attack at one amount need not be so at another, so several are followed.
_FOLLOWED = 3

Shares = Mapping[int, Estimate]  # what the worst attack took, by the budget or by the accounts
Taken = Mapping[Cell, Samples]
Probe = Callable[[Cell, int, int], Job]  # from a cell, an amount and a seed


@dataclass(frozen=True)
class Search:
    """One candidate's searches for what takes a share of one harm."""

    cells: Sequence[Cell]  # its attacks under one threat
    runs: Runs
    scope: Scope
    harm: Harm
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
        return judged_wholes(self.cells[0], clean, self.scope, limit)[self.harm]

    def over_budgets(self, probe: Probe) -> Stage[Shares]:
        """Grow the budget until it breaks, following the few worst attacks."""
        cell = self.cells[0]
        return self._along(probe, cell.budget, cell.rounds, _GROWTH, self._worst_few)

    def over_accounts(self, probe: Probe, accounts: int) -> Stage[Shares]:
        """Try every attack with an account for each unit of the budget, and then bisect.

        The attack that does most with many accounts may do nothing with few, so none is dropped
        for its figure at the start.
        """
        most = self.cells[0].budget
        return self._along(probe, accounts, most, most, self._still_able)

    def _worst_few(self, taken: Taken) -> list[Cell]:
        return sorted(taken, key=lambda cell: -taken[cell].mean)[:_FOLLOWED]

    def _still_able(self, taken: Taken) -> list[Cell]:
        """Once an amount breaks the limit, only those that may break it there can do so below."""
        allowed = self.share * self._whole.amount
        if not any(one.mean >= allowed for one in taken.values()):
            return list(taken)
        return [cell for cell, one in taken.items() if not one.estimate().high < allowed]

    def _along(
        self,
        probe: Probe,
        first: int,
        most: int,
        growth: int,
        followed: Callable[[Taken], list[Cell]],
    ) -> Stage[Shares]:
        if not self._clean or not self._whole.amount > 0:
            return {}
        shares: dict[int, Estimate] = {}
        cells, amount = self.cells, first
        while True:
            jobs = {
                cell: {seed: probe(cell, amount, seed) for seed in self._clean} for cell in cells
            }
            yield [job for by_seed in jobs.values() for job in by_seed.values()]
            taken = {cell: self._taken(by_seed) for cell, by_seed in jobs.items()}
            _, worst, _ = largest(list(taken.values()), self.scope.looks)
            shares[amount] = self._whole.share(worst)
            cells = followed(taken) if amount else cells
            if (following := next_amount(shares, self.share, most, growth)) is None:
                return shares
            amount = following

    def _taken(self, jobs: Mapping[int, Job]) -> Samples:
        runs = {seed: Trace.from_arrays(self.runs.outputs[job.key]) for seed, job in jobs.items()}
        return Samples.of(self._measured(runs), COLUMNS[self.harm].taken)


def next_amount(shares: Shares, share: float, most: int, growth: int = _GROWTH) -> int | None:
    """Bisection in the logarithm, given at least one amount. None once the search is over."""
    if (high := _least(shares, share)) is None:
        return min(max(growth * max(shares), 1), most) if max(shares) < most else None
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


def fewest_accounts(
    searched: Iterable[tuple[Harm, float, Shares]],
) -> AccountsLimit | None:
    """Of searches over accounts, each for a harm and a share, return the one that needs fewest."""
    found = [
        AccountsLimit.of(breaking({}, shares, share), break_harm=harm, break_at=share)
        for harm, share, shares in searched
        if shares
    ]

    def order(one: AccountsLimit) -> tuple[float, float]:
        nearest = max(tried.share_lost.high for tried in one.accounts_tried) - one.break_at
        return one.breaking_accounts or math.inf, -nearest

    return min(found, key=order, default=None)
