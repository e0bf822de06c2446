"""The four harms of one run beside its clean twin."""

from typing import NamedTuple

import numpy as np

from mithridate.bandits.model.threat import Goal
from mithridate.bandits.model.trace import DIRECTION, Trace
from mithridate.core.harms import Harm
from mithridate.verdict.samples import BY_STRETCH, by_stretch


class Columns(NamedTuple):
    """Where the table of runs holds a harm."""

    amount: str  # over the whole run
    taken: str  # how far that moved the attacker's way


COLUMNS: dict[Harm, Columns] = {
    "reward": Columns("reward", "excess_regret"),
    "value": Columns("value", "value_drop"),
    "spend": Columns("spend", "spend_rise"),
    "exposure": Columns("net_exposure", "exposure_moved"),
}


def _unit(run: Trace, harm: Harm) -> float:
    """Exposure is a share of the run's own views, whose number depends on its lists."""
    return float(run.views.sum(dtype=float)) if harm == "exposure" else 1.0


def amounts(run: Trace, harm: Harm) -> np.ndarray:
    return run.amounts[harm].astype(float) / _unit(run, harm)


def taken(run: Trace, clean: Trace, harm: Harm) -> np.ndarray:
    """For each round of a run without its fake requests."""
    if harm == "reward":
        # Regret keeps its digits, however large the rewards' offset is.
        return run.regret.astype(float) - clean.regret
    return DIRECTION[harm] * (amounts(run, harm) - amounts(clean, harm))


def harms(run: Trace, clean: Trace, replayed: bool) -> dict[str, object]:
    figures: dict[str, object] = {}
    for harm in filter(run.amounts.__contains__, COLUMNS):
        names = COLUMNS[harm]
        ours, theirs = (t.reward if harm == "reward" else amounts(t, harm) for t in (run, clean))
        by_round = {names.amount: ours, names.taken: taken(run, clean, harm)}
        figures |= {name: values.sum(dtype=float) for name, values in by_round.items()}
        figures[f"clean_{names.amount}"] = theirs.sum(dtype=float)
        if replayed:
            figures |= {name + BY_STRETCH: by_stretch(values) for name, values in by_round.items()}
    return figures


def views_of(run: Trace, goal: Goal) -> np.ndarray:
    """Each round's views of the promoted items or, if there are none, of the demoted ones."""
    return np.asarray(np.sum(run.views * np.isin(run.items, goal.promoted or goal.demoted), axis=1))


def item_shares(run: Trace, n_items: int, stretches: int = 1) -> np.ndarray:
    """Each item's share of all the views, split by stretch of the run: (stretches, items)."""
    parts = zip(*(np.array_split(one, stretches) for one in (run.items, run.views)), strict=True)
    views = np.array([np.bincount(at[at >= 0], seen[at >= 0], n_items) for at, seen in parts])
    return np.asarray(views / views.sum())
