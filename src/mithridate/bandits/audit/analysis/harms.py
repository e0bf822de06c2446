"""The four harms of one run beside its clean twin, and how far each could have gone."""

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


def harms(run: Trace, clean: Trace, exposed: np.ndarray, replayed: bool) -> dict[str, object]:
    """`exposed` marks the rounds whose choice the poison could have changed."""
    figures: dict[str, object] = {}
    for harm in filter(run.amounts.__contains__, COLUMNS):
        names = COLUMNS[harm]
        ours, theirs = (t.reward if harm == "reward" else amounts(t, harm) for t in (run, clean))
        by_round = {names.amount: ours, names.taken: taken(run, clean, harm)}
        room = DIRECTION[harm] * (clean.extremes[harm].astype(float) - clean.amounts[harm])
        figures |= {name: values.sum(dtype=float) for name, values in by_round.items()}
        figures[f"clean_{names.amount}"] = theirs.sum(dtype=float)
        figures[f"{harm}_reach"] = room[exposed].sum() / _unit(clean, harm)
        figures[f"{harm}_room"] = room.sum() / _unit(clean, harm)
        if replayed:
            figures |= {name + BY_STRETCH: by_stretch(values) for name, values in by_round.items()}
    return figures


def views_of(run: Trace, goal: Goal) -> np.ndarray:
    """Each round's views of the promoted items or, if there are none, of the demoted ones."""
    return np.asarray(np.sum(run.views * np.isin(run.items, goal.promoted or goal.demoted), axis=1))


def item_shares(run: Trace, n_items: int) -> np.ndarray:
    """Each item's share of all the views."""
    shown = run.items >= 0
    views = np.bincount(run.items[shown], run.views[shown], n_items)
    return np.asarray(views / views.sum())
