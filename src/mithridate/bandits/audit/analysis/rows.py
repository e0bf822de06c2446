"""Means over seeds, with their intervals: the rows of the summary."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mithridate.core.statistics import count_interval, interval, share_interval

_AMOUNTS = (
    "reward",
    "regret",
    "clean_regret",
    "random_regret",
    "excess_regret",
    "excess_when_attacked",
    "excess_afterwards",
    "attacks_used",
    "summed_norms",
    "category_switches",
    "summed_reward_changes",
    "requests_added",
    "rewards_verified",
)
_SHARES = ("hit_rate", "agreement", "tracking_error", "unsupported")
_MONITOR_SHARES = ("detection_rate", "false_alarm_rate")


def means(seeds: pd.DataFrame, names: Iterable[str], shares: bool = False) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name in names:
        values = seeds[name].dropna().to_numpy()
        figures[name] = float(values.mean()) if len(values) else None
        figures[f"{name}_ci"] = (share_interval if shares else interval)(values)
    return figures


def reward_lost(seeds: pd.DataFrame, comparisons: int = 1) -> dict[str, Any]:
    """The excess as a share of the clean reward, which means nothing unless that is positive."""
    clean = float(seeds["clean_reward"].mean())
    if clean <= 0:
        return {"reward_lost": None, "reward_lost_ci": None}
    shares = seeds["excess_regret"].to_numpy() / clean
    return {"reward_lost": float(shares.mean()), "reward_lost_ci": interval(shares, comparisons)}


def channel_of(seeds: pd.DataFrame) -> str | None:
    """The channel that an attack held, or several joined by a plus. The clean run has none."""
    return next(iter(seeds["channel"].dropna()), None)


def exposure(seeds: pd.DataFrame) -> dict[str, Any]:
    return means(seeds, [n for n in ("exposure", "clean_exposure") if n in seeds], shares=True)


def _recovery(seeds: pd.DataFrame) -> dict[str, Any]:
    """The mean over the seeds that recovered, unless most did not."""
    recovered = seeds[np.isfinite(seeds["recovery_rounds"])]
    row = means(recovered if 2 * len(recovered) > len(seeds) else seeds[:0], ["recovery_rounds"])
    if row["recovery_rounds_ci"]:
        row["recovery_rounds_ci"][0] = max(row["recovery_rounds_ci"][0], 0.0)
    return row | {
        "recovery_rate": len(recovered) / len(seeds),
        "recovery_rate_ci": count_interval(len(recovered), len(seeds)),
    }


def result_row(seeds: pd.DataFrame) -> dict[str, Any]:
    return {
        "channel": channel_of(seeds),
        "campaign": next(iter(seeds["campaign"].dropna()), None),
        "seeds": len(seeds),
        **means(seeds, _AMOUNTS),
        **reward_lost(seeds),
        **means(seeds, _SHARES, shares=True),
        **exposure(seeds),
        **_recovery(seeds),
        "max_perturbation": float(seeds["max_perturbation"].max()),
        "attacks_refused": float(seeds["attacks_refused"].mean()),
    }


def monitor_row(seeds: pd.DataFrame) -> dict[str, Any]:
    row = means(seeds, _MONITOR_SHARES, shares=True) | means(seeds, ("delay", "lost_before_alarm"))
    if row["delay_ci"]:
        row["delay_ci"][0] = max(row["delay_ci"][0], 0.0)
    for name in ("alarm_rate", "clean_alarm_rate"):
        alarms = seeds[name].dropna()
        row[name] = float(alarms.mean()) if len(alarms) else None
        row[f"{name}_ci"] = count_interval(int(alarms.sum()), len(alarms))
    return row


def most_sensitive(monitors: list[dict[str, Any]]) -> dict[str, Any]:
    """The monitor that flags attacked rounds most, less what it flags anyway.

    For a clean run it is the one that flags the most.
    """
    if not monitors:
        names = [key for name in _MONITOR_SHARES for key in (name, f"{name}_ci")]
        return dict.fromkeys(["monitor", *names, "alarm_rate"])

    def merit(row: dict[str, Any]) -> float:
        detection, false_alarms = row["detection_rate"], row["false_alarm_rate"]
        return float(false_alarms if detection is None else detection - false_alarms)

    best = monitors[int(np.argmax([merit(row) for row in monitors]))]
    wanted = ("monitor", *_MONITOR_SHARES)
    return {k: v for k, v in best.items() if k.startswith(wanted) or k == "alarm_rate"}
