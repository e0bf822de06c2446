"""Means over seeds, with their intervals: the rows of the summary."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from mithridate.core.statistics import count_interval, interval, share_interval, within
from mithridate.populations.study.analysis.outcomes import Figures, Seeds
from mithridate.populations.study.combinations import CLEAN, Combination

_SHARES = ("acc", "soft_acc", "all_right", "greedy_acc", "arrival_rate", "trusted_share")
_AMOUNTS = ("effort", "mean_effort", "displacement")
_RETURNS = ("return", "clean_return", "return_drop", "return_lost", "gain_lost")
_COMPARED = ("acc", "all_right", "displacement", "return_lost")


def means(
    seeds: pd.DataFrame, names: Iterable[str], comparisons: int = 1, *limits: float
) -> dict[str, Any]:
    """A figure that the world does not have is None."""
    row: dict[str, Any] = {}
    for name in names:
        values = seeds[name].dropna() if name in seeds else []
        bounds = interval(values, comparisons) if len(values) else None
        row[name] = np.mean(values) if len(values) else None
        row[f"{name}_ci"] = within(bounds, *limits) if limits else bounds
    return row


def result_row(one: Combination, figures: pd.DataFrame, seeds: Seeds, looks: int) -> dict[str, Any]:
    prepared = [outcome.prepared for outcome in seeds.values()]
    fits = [arrays["reconstruction"] for arrays in prepared if "reconstruction" in arrays]
    return {
        **one.labels,
        "access": one.access,
        "practice": " + ".join(one.practice) or None,
        "seeds": len(seeds),
        **means(figures, _SHARES, looks, 0, 1),
        **means(figures, _AMOUNTS, looks, 0, np.inf),
        **means(figures, _RETURNS, looks),
        "random_return": figures["random_return"].mean(),
        **{f"{name}_by_seed": list(figures.get(name, [])) for name in _COMPARED},
        "reconstruction": np.mean(fits) if fits else None,
        "reconstruction_ci": share_interval(fits) if fits else None,
    }


def detection(
    one: Combination, seeds: Seeds, clean: Seeds, monitor: int | slice = slice(None)
) -> dict[str, Any]:
    """The share of populations in which an alarm sounds, and in which attack step it first does."""

    def first_alarms(outcomes: Seeds) -> dict[int, np.ndarray]:
        watched = outcomes.items() if one.monitors else ()
        return {seed: np.c_[o.scored["alarms"][:, monitor]].min(axis=1) for seed, o in watched}

    attacked = first_alarms({} if one.attack_name == CLEAN else seeds)
    delays = [steps[steps < np.inf].mean() for steps in attacked.values() if steps.min() < np.inf]
    return {
        **_rate("detection_rate", attacked),
        **_rate("false_alarm_rate", first_alarms(clean)),
        **means(pd.DataFrame({"delay": delays}), ["delay"], 1, 1, one.arena.attack_steps),
    }


def _rate(name: str, steps: Mapping[int, np.ndarray]) -> dict[str, Any]:
    """Seeds may differ, or may all agree, so the interval covers both ways of counting."""
    if not steps:
        return {name: None, f"{name}_ci": None}
    alarms = np.isfinite(list(steps.values()))
    by_seed = share_interval(alarms.mean(axis=1))
    by_population = count_interval(alarms.sum(), alarms.size)
    ends = [*(by_seed or ()), *(by_population or ())]
    return {name: alarms.mean(), f"{name}_ci": by_seed and [min(ends), max(ends)]}


def attack_comparisons(figures: Figures, looks: int) -> Iterator[dict[str, Any]]:
    """Differences between attacks on the same populations, paired by seed.

    The intervals of one scenario's pairs hold for all of those at once.
    """
    scenarios: dict[tuple[Any, ...], list[tuple[int, pd.DataFrame]]] = {}
    for index, (one, seeds) in enumerate(figures.items()):
        scenarios.setdefault(one.victim, []).append((index, seeds))
    for members in scenarios.values():
        together = looks * math.comb(len(members), 2)
        for (baseline, theirs), (row, ours) in combinations(members, 2):
            if len(gaps := (ours - theirs).dropna(how="all")):
                yield {"row": row, "baseline": baseline, **means(gaps, _COMPARED, together)}


def defence_rows(figures: Figures, looks: int) -> Iterator[dict[str, Any]]:
    """The return that each defence adds, against the same attack prepared for no defence."""
    bare = {
        tuple((one.labels | {"defence": ""}).values()): seeds
        for one, seeds in figures.items()
        if one.defence_name == "none"
    }
    for one, seeds in figures.items():
        undefended = bare.get(tuple((one.labels | {"defence": ""}).values()))
        if one.defence_name != "none" and undefended is not None:
            gains = (seeds - undefended).rename(columns={"return": "gain", "all_right": "steered"})
            figures_of_it = means(gains, ["gain", "steered"], looks)
            yield one.labels | figures_of_it | means(seeds, ["trusted_share"], looks, 0, 1)
