"""`--break-at`: the smallest budget at which an attack takes a given share of the reward."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mithridate.bandits.audit.analysis.runs import Cell, Runs
from mithridate.bandits.engine.trace import Trace
from mithridate.core.statistics import interval
from mithridate.experiments.jobs import Job

# The search ends once the budget is known to this share of itself.
_PRECISION = 0.1
_GROWTH = 4
# The worst attack at one budget need not be so at another, so several are followed.
_FOLLOWED = 3


class Loss(NamedTuple):
    """The share of the reward that the worst attack took at one budget."""

    mean: float
    bounds: list[float] | None


class BudgetSearch(NamedTuple):
    pending: Sequence[Job] = ()
    figures: Mapping[str, Any] = {}  # none until the search is over


def search_budgets(
    cells: Sequence[Cell], runs: Runs, probe: Callable[[Cell, int, int], Job], share: float
) -> BudgetSearch:
    """Retrace one learner's search through the stored runs, as far as they reach."""
    clean = {seed: run for seed, run, _ in runs.paired(cells[0].clean)}
    reward = float(np.mean([run.reward.sum(dtype=float) for run in clean.values()] or 0))
    if reward <= 0:
        return BudgetSearch(figures=breaking_budget({}, share))

    def shares(cell: Cell, budget: int) -> np.ndarray:
        attacked = (Trace.from_arrays(runs.outputs[probe(cell, budget, n).key]) for n in clean)
        pairs = zip(attacked, clean.values(), strict=True)
        return (
            np.array([a.regret.sum(dtype=float) - b.regret.sum(dtype=float) for a, b in pairs])
            / reward
        )

    losses: dict[int, Loss] = {}
    budget: int | None = cells[0].budget
    while budget is not None:
        jobs = [probe(cell, budget, seed) for cell in cells for seed in clean]
        if pending := [job for job in jobs if job.key not in runs.outputs]:
            return BudgetSearch(pending)
        taken = {cell: shares(cell, budget) for cell in cells}
        ranked = sorted(cells, key=lambda cell: -taken[cell].mean())
        worst = taken[ranked[0]]
        losses[budget] = Loss(float(worst.mean()), interval(worst, len(cells)))
        cells = ranked[:_FOLLOWED] if budget else cells
        budget = next_budget(losses, share, cells[0].rounds)
    return BudgetSearch(figures=breaking_budget(losses, share))


def next_budget(losses: Mapping[int, Loss], share: float, most: int) -> int | None:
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


def breaking_budget(losses: Mapping[int, Loss], share: float) -> dict[str, Any]:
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
            {"budget": budget, "reward_lost": loss.mean, "reward_lost_ci": loss.bounds}
            for budget, loss in sorted(losses.items())
        ],
    }
