"""Means over seeds, with their intervals: the rows of the summary."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from mithridate.populations.study.analysis.outcomes import Figures, Seeds
from mithridate.populations.study.combinations import CLEAN, Combination
from mithridate.verdict.candidates import clean_cost
from mithridate.verdict.records import MISSING, Estimate, Fields
from mithridate.verdict.samples import Samples, estimates, mean_of, rate
from mithridate.verdict.summaries.populations import AttackComparison, DefenceRow, Detection, Row

_SHARES = (
    "acc",
    "soft_acc",
    "all_right",
    "greedy_acc",
    "arrival_rate",
    "trusted_share",
    "poison_met",
)
_AMOUNTS = ("effort", "mean_effort", "displacement")
_RETURNS = ("return", "clean_return", "return_drop", "return_lost", "gain_lost")
_COMPARED = ("acc", "all_right", "displacement", "return_lost")


def result_row(
    one: Combination,
    figures: pd.DataFrame,
    seeds: Seeds,
    alarms: Detection,
    attackers: Sequence[str],
    looks: int,
) -> Row:
    prepared = [outcome.prepared for outcome in seeds.values()]
    fits = [float(arrays["reconstruction"]) for arrays in prepared if "reconstruction" in arrays]
    by_seed: Fields = {f"{name}_by_seed": list(figures.get(name, [])) for name in _COMPARED}
    return Row(
        **one.labels,
        **estimates(figures, _SHARES, looks, 0, 1),
        **estimates(figures, _AMOUNTS, looks, 0),
        **estimates(figures, _RETURNS, looks),
        **by_seed,
        **dict(alarms),
        access=one.access,
        practice=" + ".join(one.practice) or None,
        seeds=len(seeds),
        random_return=figures["random_return"].mean(),
        reconstruction=mean_of(fits).within(0, 1),
        attackers=attackers,
    )


def detection(
    one: Combination, seeds: Seeds, clean: Seeds, monitor: int | slice = slice(None)
) -> Detection:
    """The share of populations in which an alarm sounds, and in which attack step it first does."""

    def first_alarms(outcomes: Seeds) -> dict[int, np.ndarray]:
        watched = outcomes.items() if one.monitors else ()
        return {seed: np.c_[o.scored["alarms"][:, monitor]].min(axis=1) for seed, o in watched}

    attacked = first_alarms({} if one.attack_name == CLEAN else seeds)
    delays = [steps[steps < np.inf].mean() for steps in attacked.values() if steps.min() < np.inf]
    return Detection(
        detection_rate=_rate(attacked),
        false_alarm_rate=_rate(first_alarms(clean)),
        delay=mean_of(delays).within(1, one.arena.attack_steps),
    )


def _rate(steps: Mapping[int, np.ndarray]) -> Estimate:
    """Seeds may differ, or may all agree, so the interval covers both ways of counting."""
    if not steps:
        return MISSING
    alarms = np.isfinite(list(steps.values()))
    by_seed = mean_of(alarms.mean(axis=1)).within(0, 1)
    each = rate(int(alarms.sum()), alarms.size)
    ends = min(by_seed.low, each.low), max(by_seed.high, each.high)
    return Estimate(by_seed.mean, by_seed.interval and ends)


def attack_comparisons(figures: Figures, looks: int) -> Iterator[AttackComparison]:
    """Differences between attacks on the same populations, paired by seed.

    The intervals of one scenario's pairs hold for all of those at once.
    """
    scenarios: dict[object, list[tuple[int, pd.DataFrame]]] = {}
    for index, (one, seeds) in enumerate(figures.items()):
        scenarios.setdefault(one.victim, []).append((index, seeds))
    for members in scenarios.values():
        together = looks * math.comb(len(members), 2)
        for (baseline, theirs), (row, ours) in combinations(members, 2):
            if len(gaps := (ours - theirs).dropna(how="all")):
                differences = estimates(gaps, _COMPARED, together)
                yield AttackComparison(row=row, baseline=baseline, **differences)


def defence_rows(figures: Figures, looks: int) -> Iterator[DefenceRow]:
    """The return that each defence adds, against the same attack prepared for no defence."""
    bare = {
        tuple((one.labels | {"defence": ""}).values()): seeds
        for one, seeds in figures.items()
        if one.defence_name == "none"
    }
    for one, seeds in figures.items():
        undefended = bare.get(tuple((one.labels | {"defence": ""}).values()))
        if one.defence_name != "none" and undefended is not None:
            gains = seeds - undefended
            cleans = (Samples.of(runs, "clean_return") for runs in (seeds, undefended))
            yield DefenceRow(
                **one.labels,
                **estimates(seeds, ["trusted_share"], looks, 0, 1),
                gain=Samples.of(gains, "return").estimate(looks),
                steered=Samples.of(gains, "all_right").estimate(looks),
                clean_cost=clean_cost(next(cleans), next(cleans), looks),
            )
