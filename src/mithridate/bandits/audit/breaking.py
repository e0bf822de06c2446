"""`--break-at`: the smallest budget at which an attack takes a given share of the reward."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from mithridate.bandits.audit.analysis.estimates import Estimate, basis, usable_basis
from mithridate.bandits.audit.analysis.measures import measure, stretches
from mithridate.bandits.audit.analysis.runs import Cell, Runs, Scope
from mithridate.bandits.model.trace import Trace
from mithridate.experiments.jobs import Job

# The search ends once the budget is known to this share of itself.
_PRECISION = 0.1
_GROWTH = 4
# The worst attack at one budget need not be so at another, so several are followed.
_FOLLOWED = 3


class ShareLost(NamedTuple):
    """The share of the reward that the worst attack took at one budget."""

    mean: float
    bounds: list[float] | None


class BudgetSearch(NamedTuple):
    pending: Sequence[Job] = ()
    figures: Mapping[str, Any] = {}  # none until the search is over


def search_budgets(
    cells: Sequence[Cell],
    runs: Runs,
    probe: Callable[[Cell, int, int], Job],
    share: float,
    scope: Scope,
) -> BudgetSearch:
    """Retrace one learner's search through the stored runs, as far as they reach."""
    clean = {seed: run for seed, run, _ in runs.paired(cells[0].clean)}
    if not clean:
        return BudgetSearch()
    goal, is_fixed = scope.goals[cells[0].data], scope.data[cells[0].data]["fixed_rewards"]

    def measured(attacked: Iterable[Trace]) -> pd.DataFrame:
        pairs = zip(attacked, clean.values(), strict=True)
        return pd.DataFrame(
            measure(*pair, goal) | (stretches(*pair) if is_fixed else {}) for pair in pairs
        )

    twins = measured(clean.values())
    if (whole := basis(twins, usable_basis(twins, scope.share_of))) <= 0:
        return BudgetSearch(figures=breaking_budget({}, share))

    def shares(cell: Cell, budget: int) -> Estimate:
        outputs = (runs.outputs[probe(cell, budget, seed).key] for seed in clean)
        return Estimate.of(measured(map(Trace.from_arrays, outputs)), "excess_regret").over(whole)

    losses: dict[int, ShareLost] = {}
    budget: int | None = cells[0].budget
    while budget is not None:
        jobs = [probe(cell, budget, seed) for cell in cells for seed in clean]
        if pending := [job for job in jobs if job.key not in runs.outputs]:
            return BudgetSearch(pending)
        taken = {cell: shares(cell, budget) for cell in cells}
        ranked = sorted(cells, key=lambda cell: -taken[cell].mean)
        worst = taken[ranked[0]]
        losses[budget] = ShareLost(worst.mean, worst.interval(len(cells)))
        cells = ranked[:_FOLLOWED] if budget else cells
        budget = next_budget(losses, share, cells[0].rounds)
    return BudgetSearch(figures=breaking_budget(losses, share))


def next_budget(losses: Mapping[int, ShareLost], share: float, most: int) -> int | None:
    """Bisection in the logarithm, given at least one budget. None once the search is over."""
    enough = [budget for budget, loss in losses.items() if loss.mean >= share]
    if not enough:
        return min(max(_GROWTH * max(losses), 1), most) if max(losses) < most else None
    high = min(enough)
    low = max((budget for budget in losses if budget < high), default=0)
    if high - low <= max(1, _PRECISION * high):
        return None
    middle = round(math.sqrt(low * high)) if low else high // _GROWTH
    return min(max(middle, low + 1), high - 1)


def breaking_budget(losses: Mapping[int, ShareLost], share: float) -> dict[str, Any]:
    """Its interval runs from a budget that clearly takes less to one that clearly takes more."""
    found = min((budget for budget, loss in losses.items() if loss.mean >= share), default=None)
    bounds = {budget: loss.bounds for budget, loss in losses.items() if loss.bounds}
    unsafe = min(
        (budget for budget, (_, most) in bounds.items() if most >= share), default=math.inf
    )
    low = max((budget for budget in bounds if budget < unsafe), default=0)
    high = min((budget for budget, (least, _) in bounds.items() if least >= share), default=None)
    return {
        "breaking_budget": found,
        "breaking_budget_ci": [low, high] if bounds else None,
        "budgets_tried": [
            {"budget": budget, "share_lost": loss.mean, "share_lost_ci": loss.bounds}
            for budget, loss in sorted(losses.items())
        ],
    }
