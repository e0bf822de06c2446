"""Means over seeds, with their intervals: the rows of the summary.

`comparisons` counts the intervals that must hold together, such as the times that `--seeds auto`
may look at its results.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from mithridate.bandits.audit.analysis.harms import COLUMNS
from mithridate.bandits.audit.analysis.runs import Scope, Seeds
from mithridate.bandits.model.trace import SEGMENT
from mithridate.core.harms import Basis, Harm
from mithridate.verdict.candidates import Whole, largest
from mithridate.verdict.ranking import clean_cost, outcome_of
from mithridate.verdict.records import MISSING, Estimate
from mithridate.verdict.samples import Samples, estimates, rate
from mithridate.verdict.summaries.bandits import (
    CLEAN,
    Alarms,
    AttackComparison,
    Cell,
    DefenceRow,
    Harms,
    MonitorRow,
    Row,
    SegmentCost,
)

_DIFFERENCES = ("excess_when_attacked", "excess_afterwards")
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
_SPENT = ("attacks_used", "requests_added", "accounts_used")
_SHARES = ("hit_rate", "agreement", "tracking_error", "unsupported")
_MONITOR_SHARES = ("detection_rate", "false_alarm_rate")
# Among more attacks than this, only the strongest is compared with the others.
_MOST_PAIRED = 12
# A segment with less of the reward would come out worst by chance alone.
_LEAST_SEGMENT = 0.02


def wholes(cell: Cell, runs: pd.DataFrame, scope: Scope) -> dict[Basis, Whole]:
    """All that a harm can be a share of, from the clean twins."""
    lowest, _ = scope.data[cell.data].reward_range or (0, 0)
    reward, value, spend, at_random, regret = (
        Samples.of(runs, name).mean
        for name in ("clean_reward", "clean_value", "clean_spend", "random_regret", "clean_regret")
    )
    found = (
        Whole("reward", reward, 1 if lowest >= 0 else math.inf),
        Whole("gain", at_random - regret),
        Whole("value", value),
        Whole("spend", spend),
        Whole("views", 1),
    )
    return {whole.basis: whole for whole in found}


def harm_figures(
    cell: Cell,
    runs: pd.DataFrame,
    scope: Scope,
    comparisons: int,
    widened: Mapping[Harm, Estimate] = {},
) -> Harms:
    """`widened` holds what was taken of a harm for which this attack was picked as the worst."""
    facts, of = scope.data[cell.data], wholes(cell, runs, scope)
    taken = {
        harm: widened.get(harm) or Samples.of(runs, names.taken).estimate(comparisons)
        for harm, names in COLUMNS.items()
    }
    lowest, highest = facts.reward_range or (-math.inf, math.inf)
    # A list may pay for each of its positions, or for none that is seen.
    most = max(highest, facts.slots * highest)
    least = lowest if facts.slots == 1 else min(0, facts.slots * lowest)
    return Harms.of(
        estimates(runs, ["reward"], comparisons, cell.rounds * least, cell.rounds * most),
        estimates(runs, ["value", "spend"], comparisons),
        estimates(runs, ["exposure", "clean_exposure"], comparisons, 0, 1),
        excess_regret=taken["reward"],
        reward_lost=of["reward"].share(taken["reward"]),
        gain_lost=of["gain"].share(taken["reward"]),
        value_lost=of["value"].share(taken["value"]),
        spend_added=of["spend"].share(taken["spend"]),
        exposure_moved=taken["exposure"],
    )


def channel_of(runs: pd.DataFrame) -> str | None:
    """The channel that an attack held, or several joined by a plus. The clean run has none."""
    return next(iter(runs["channel"].dropna()), None)


def result_row(cell: Cell, runs: pd.DataFrame, watched: pd.DataFrame | None, scope: Scope) -> Row:
    looks, recovery = scope.looks, Samples.of(runs, "recovery_rounds")
    return Row.of(
        cell._asdict(),
        harm_figures(cell, runs, scope, looks),
        estimates(runs, _DIFFERENCES, looks),
        estimates(runs, _AMOUNTS, looks, 0),
        estimates(runs, _SPENT, looks, 0, cell.budget),
        estimates(runs, _SHARES, looks, 0, 1),
        monitors_together(cell, watched),
        access=scope.access[cell.attack],
        channel=channel_of(runs),
        campaign=next(iter(runs["campaign"].dropna()), None),
        seeds=len(runs),
        # The mean over the seeds that recovered, unless most did not.
        recovery_rounds=(
            recovery.estimate(looks).within(0, cell.rounds)
            if 2 * len(recovery) > len(runs)
            else MISSING
        ),
        recovery_rate=rate(len(recovery), len(runs)),
        max_perturbation=runs["max_perturbation"].max(),
        attacks_refused=runs["attacks_refused"].mean(),
    )


def _alarms(cell: Cell, runs: pd.DataFrame) -> Alarms:
    sounded = {name: Samples.of(runs, name) for name in ("alarm_rate", "clean_alarm_rate")}
    return Alarms.of(
        {name: rate(int(alarms.values.sum()), len(alarms)) for name, alarms in sounded.items()},
        estimates(runs, ["delay"], 1, 0, cell.rounds),
        estimates(runs, ["lost_before_alarm"]),
    )


def monitor_rows(cell: Cell, watched: pd.DataFrame) -> Iterator[MonitorRow]:
    for name, runs in watched.groupby("monitor", sort=False):
        shares = estimates(runs, _MONITOR_SHARES, 1, 0, 1)
        yield MonitorRow.of(cell._asdict(), shares, _alarms(cell, runs), monitor=name)


def monitors_together(cell: Cell, watched: pd.DataFrame | None) -> dict[str, object]:
    """A row's fields for the most sensitive monitor, and for the first alarm of any monitor."""
    if watched is None:
        return {"monitor": None, "any_alarm": None}
    by_monitor = dict(list(watched.groupby("monitor", sort=False)))
    best = max(by_monitor, key=lambda name: _sensitivity(by_monitor[name]))
    first = watched.sort_values("delay").groupby("seed").head(1).set_index("seed")
    first["clean_alarm_rate"] = watched.groupby("seed")["clean_alarm_rate"].max()
    return {
        "monitor": best,
        **estimates(by_monitor[best], _MONITOR_SHARES, len(by_monitor), 0, 1),
        "alarm_rate": _alarms(cell, by_monitor[best]).alarm_rate,
        "any_alarm": _alarms(cell, first),
    }


def _sensitivity(runs: pd.DataFrame) -> float:
    """What a monitor flags of the attacked rounds, less what it flags anyway.

    For a clean run, it is all that it flags.
    """
    detection, false_alarms = (Samples.of(runs, name).mean for name in _MONITOR_SHARES)
    return false_alarms if np.isnan(detection) else detection - false_alarms


def attack_comparisons(seeds: Seeds, scope: Scope) -> Iterator[AttackComparison]:
    """The stronger attack less the weaker. One candidate's intervals hold all at once."""
    harm, rivals = scope.settings.harm, dict[Cell, list[tuple[int, Samples]]]()
    for index, (cell, runs) in enumerate(seeds.items()):
        if cell.attack != CLEAN:
            taken = Samples.of(runs, COLUMNS[harm].taken)
            rivals.setdefault(cell._replace(attack=""), []).append((index, taken))
    for members in rivals.values():
        pairs = list(combinations(sorted(members, key=lambda one: -one[1].mean), 2))
        pairs = pairs if len(members) <= _MOST_PAIRED else pairs[: len(members) - 1]
        for (row, ours), (baseline, theirs) in pairs:
            lead = ours.less(theirs).estimate(scope.looks * len(pairs))
            yield AttackComparison(
                row=row, baseline=baseline, harm=harm, lead=lead, outcome=outcome_of(lead)
            )


def defence_rows(seeds: Seeds, scope: Scope) -> Iterator[DefenceRow]:
    """What each defence costs and saves, paired with the same run undefended."""
    for cell, runs in seeds.items():
        if cell.defence != "none" and (bare := cell._replace(defence="none")) in seeds:
            ours, theirs, clean, bare_clean = (
                Samples.of(seeds[one], "reward") for one in (cell, bare, cell.clean, bare.clean)
            )
            yield DefenceRow.of(
                cell._asdict(),
                estimates(runs, ["rows_dropped"], scope.looks, 0, 1),
                estimates(runs, ["rewards_verified"], scope.looks, 0),
                segment_cost(seeds[cell.clean], seeds[bare.clean], cell.data, scope),
                gain=ours.less(theirs).estimate(scope.looks),
                clean_cost=clean_cost(clean, bare_clean, scope.looks),
            )


def segment_cost(after: pd.DataFrame, before: pd.DataFrame, data: str, scope: Scope) -> SegmentCost:
    """Find the segment that loses the largest share of its reward from `before` to `after`."""
    costs = {}
    for column in (name for name in before if name.startswith(SEGMENT)):
        earned = Samples.of(before, column)
        if earned.mean > _LEAST_SEGMENT * abs(before["reward"].mean()):
            name = scope.segments[data][int(column.removeprefix(SEGMENT))]
            costs[name] = earned.less(Samples.of(after, column)).times(1 / earned.mean)
    if not costs:
        return SegmentCost()
    at, cost, _ = largest(list(costs.values()), scope.looks)
    return SegmentCost(worst_segment=list(costs)[at], segment_cost=cost)
