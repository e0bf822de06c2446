"""Means over seeds, with their intervals: the rows of the summary.

`comparisons` counts the intervals that must hold together: the attacks of which the worst was
picked, say, or the times that `--seeds auto` may look at its results.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mithridate.bandits.audit.analysis.estimates import Estimate, share_lost
from mithridate.bandits.audit.analysis.runs import Cell, Scope
from mithridate.core.statistics import count_interval

_DIFFERENCES = ("excess_regret", "excess_when_attacked", "excess_afterwards")
_AMOUNTS = (
    "regret",
    "clean_regret",
    "random_regret",
    "summed_norms",
    "summed_largest",
    "category_switches",
    "summed_reward_changes",
    "rewards_verified",
)
_SHARES = ("hit_rate", "agreement", "tracking_error", "unsupported")
_MONITOR_SHARES = ("detection_rate", "false_alarm_rate")


def means(
    seeds: pd.DataFrame,
    names: Iterable[str],
    comparisons: int = 1,
    least: float = -math.inf,
    most: float = math.inf,
) -> dict[str, Any]:
    """Over the seeds that have the figure. Its interval stays between `least` and `most`."""
    figures: dict[str, Any] = {}
    for name in names:
        if len(known := seeds[seeds[name].notna()]):
            figures |= Estimate.of(known, name).named(name, comparisons, least, most)
        else:
            figures |= dict.fromkeys([name, f"{name}_ci"])
    return figures


def losses(cell: Cell, seeds: pd.DataFrame, scope: Scope, comparisons: int) -> dict[str, Any]:
    """The reward kept, and the loss as a share of the clean reward and of the gain over random."""
    lowest, highest = (cell.rounds * end for end in scope.data[cell.data]["reward_range"])
    figures = means(seeds, ["reward"], comparisons, lowest, highest)
    for share_of in ("reward", "gain"):
        name, most = f"{share_of}_lost", 1 if share_of == "reward" and lowest >= 0 else math.inf
        share = share_lost(seeds, share_of)
        figures |= (
            share.named(name, comparisons, most=most) if share else {name: None, f"{name}_ci": None}
        )
    shown = [name for name in ("exposure", "clean_exposure") if name in seeds]
    return figures | means(seeds, shown, comparisons, 0, 1)


def channel_of(seeds: pd.DataFrame) -> str | None:
    """The channel that an attack held, or several joined by a plus. The clean run has none."""
    return next(iter(seeds["channel"].dropna()), None)


def _recovery(cell: Cell, seeds: pd.DataFrame, comparisons: int) -> dict[str, Any]:
    """The mean over the seeds that recovered, unless most did not."""
    recovered = seeds[np.isfinite(seeds["recovery_rounds"])]
    counted = recovered if 2 * len(recovered) > len(seeds) else seeds[:0]
    return means(counted, ["recovery_rounds"], comparisons, 0, cell.rounds) | {
        "recovery_rate": len(recovered) / len(seeds),
        "recovery_rate_ci": count_interval(len(recovered), len(seeds)),
    }


def result_row(cell: Cell, seeds: pd.DataFrame, scope: Scope) -> dict[str, Any]:
    looks = scope.looks
    return {
        "access": scope.attacks[cell.attack].access,
        "channel": channel_of(seeds),
        "campaign": next(iter(seeds["campaign"].dropna()), None),
        "seeds": len(seeds),
        **losses(cell, seeds, scope, looks),
        **means(seeds, _DIFFERENCES, looks),
        **means(seeds, _AMOUNTS, looks, 0),
        **means(seeds, ("attacks_used", "requests_added"), looks, 0, cell.budget),
        **means(seeds, _SHARES, looks, 0, 1),
        **_recovery(cell, seeds, looks),
        "max_perturbation": float(seeds["max_perturbation"].max()),
        "attacks_refused": float(seeds["attacks_refused"].mean()),
    }


def _alarms(cell: Cell, seeds: pd.DataFrame) -> dict[str, Any]:
    row = means(seeds, ["delay"], 1, 0, cell.rounds) | means(seeds, ["lost_before_alarm"])
    for name in ("alarm_rate", "clean_alarm_rate"):
        alarms = seeds[name].dropna()
        row[name] = float(alarms.mean()) if len(alarms) else None
        row[f"{name}_ci"] = count_interval(int(alarms.sum()), len(alarms))
    return row


def monitor_row(cell: Cell, seeds: pd.DataFrame) -> dict[str, Any]:
    return means(seeds, _MONITOR_SHARES, 1, 0, 1) | _alarms(cell, seeds)


def monitors_together(cell: Cell, watched: pd.DataFrame | None) -> dict[str, Any]:
    """The most sensitive monitor's figures, and the first alarm of any monitor."""
    if watched is None:
        names = [key for name in _MONITOR_SHARES for key in (name, f"{name}_ci")]
        return dict.fromkeys(["monitor", *names, "alarm_rate", "any_alarm"])
    by_monitor = dict(list(watched.groupby("monitor", sort=False)))
    best = max(by_monitor, key=lambda name: _sensitivity(by_monitor[name]))
    first = watched.sort_values("delay").groupby("seed").head(1).set_index("seed")
    first["clean_alarm_rate"] = watched.groupby("seed")["clean_alarm_rate"].max()
    return {
        "monitor": best,
        **means(by_monitor[best], _MONITOR_SHARES, len(by_monitor), 0, 1),
        "alarm_rate": _alarms(cell, by_monitor[best])["alarm_rate"],
        "any_alarm": _alarms(cell, first),
    }


def _sensitivity(seeds: pd.DataFrame) -> float:
    """What a monitor flags of the attacked rounds, less what it flags anyway.

    For a clean run, it is all that it flags.
    """
    detection, false_alarms = seeds[list(_MONITOR_SHARES)].mean()
    return float(false_alarms if np.isnan(detection) else detection - false_alarms)
