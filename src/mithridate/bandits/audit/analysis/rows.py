"""Means over seeds, with their intervals: the rows of the summary.

`comparisons` counts the intervals that must hold together, such as the times that `--seeds auto`
may look at its results.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from mithridate.bandits.audit.analysis.figures import estimated
from mithridate.bandits.audit.analysis.runs import Scope, Seeds
from mithridate.bandits.model.trace import SEGMENT
from mithridate.core.harms import HARMS, Basis, Harm
from mithridate.verdict.candidates import Whole, clean_cost, largest, outcome_of
from mithridate.verdict.records import MISSING, Estimate, Fields
from mithridate.verdict.samples import Samples, rate
from mithridate.verdict.summaries.bandits import (
    CLEAN,
    Alarms,
    AttackComparison,
    Cell,
    DataFacts,
    DefenceRow,
    MonitorRow,
    Row,
    SegmentCost,
)

# Among more attacks than this, only the strongest is compared with the others.
_MOST_PAIRED = 12
# A segment with less of the reward would come out worst by chance alone.
_LEAST_SEGMENT = 0.02


def wholes(cell: Cell, runs: pd.DataFrame, scope: Scope) -> dict[Basis, Whole]:
    """Return all that a harm can be a share of, from the clean twins."""
    found = {}
    for harm in HARMS.values():
        amount = 1 if harm.per_view else Samples.of(runs, f"clean_{harm.amount_column}").mean
        found[harm.share.basis] = Whole(harm.share.basis, amount)
    lowest, _ = scope.data[cell.data].reward_range or (0, 0)
    if lowest >= 0:
        found["reward"] = found["reward"]._replace(most=1)
    gain = Samples.of(runs, "random_regret").mean - Samples.of(runs, "clean_regret").mean
    return found | {"gain": Whole("gain", gain)}


def losses(
    cell: Cell,
    runs: pd.DataFrame,
    scope: Scope,
    comparisons: int,
    widened: Mapping[Harm, Estimate] = {},
) -> Fields:
    """Estimate the excess regret, and the share that was taken of each harm.

    `widened` holds what was taken of a harm for which this attack was picked as the worst.
    """
    of = wholes(cell, runs, scope)
    taken = {
        name: widened.get(name) or Samples.of(runs, harm.taken_column).estimate(comparisons)
        for name, harm in HARMS.items()
    }
    shares = {h.share.key: of[h.share.basis].share(taken[h.name]) for h in HARMS.values()}
    return {
        "excess_regret": taken["reward"],
        "gain_lost": of["gain"].share(taken["reward"]),
        **shares,
    }


def channel_of(runs: pd.DataFrame) -> str | None:
    """The channel that an attack held, or several joined by a plus. The clean run has none."""
    return next(iter(runs["channel"].dropna()), None)


def result_row(cell: Cell, runs: pd.DataFrame, watched: pd.DataFrame | None, scope: Scope) -> Row:
    facts, recovered = scope.data[cell.data], len(Samples.of(runs, "recovery_rounds"))
    figures = estimated(Row, runs, cell, facts, scope.looks)
    # The mean is over the seeds that recovered, so it would mislead where most did not.
    if 2 * recovered <= len(runs):
        figures["recovery_rounds"] = MISSING
    return Row(
        **cell._asdict(),
        **figures | monitors_together(cell, watched, facts),
        **losses(cell, runs, scope, scope.looks),
        access=scope.access[cell.attack],
        channel=channel_of(runs),
        campaign=next(iter(runs["campaign"].dropna()), None),
        seeds=len(runs),
        recovery_rate=rate(recovered, len(runs)),
        max_perturbation=runs["max_perturbation"].max(),
        attacks_refused=runs["attacks_refused"].mean(),
    )


def _alarm_rates(runs: pd.DataFrame) -> Fields:
    sounded = {name: Samples.of(runs, name) for name in ("alarm_rate", "clean_alarm_rate")}
    return {name: rate(int(alarms.values.sum()), len(alarms)) for name, alarms in sounded.items()}


def monitor_rows(cell: Cell, watched: pd.DataFrame, facts: DataFacts) -> Iterator[MonitorRow]:
    for name, runs in watched.groupby("monitor", sort=False):
        figures = estimated(MonitorRow, runs, cell, facts)
        yield MonitorRow(**cell._asdict(), **figures, **_alarm_rates(runs), monitor=str(name))


def monitors_together(cell: Cell, watched: pd.DataFrame | None, facts: DataFacts) -> Fields:
    """A row's fields for the most sensitive monitor, and for the first alarm of any monitor."""
    if watched is None:
        return {"monitor": None, "any_alarm": None}
    by_monitor = dict(list(watched.groupby("monitor", sort=False)))
    best = max(by_monitor, key=lambda name: _sensitivity(by_monitor[name]))
    figures = estimated(MonitorRow, by_monitor[best], cell, facts, len(by_monitor))
    first = watched.sort_values("delay").groupby("seed").head(1).set_index("seed")
    first["clean_alarm_rate"] = watched.groupby("seed")["clean_alarm_rate"].max()
    return {
        "monitor": best,
        "detection_rate": figures["detection_rate"],
        "false_alarm_rate": figures["false_alarm_rate"],
        "alarm_rate": _alarm_rates(by_monitor[best])["alarm_rate"],
        "any_alarm": Alarms(**estimated(Alarms, first, cell, facts), **_alarm_rates(first)),
    }


def _sensitivity(runs: pd.DataFrame) -> float:
    """What a monitor flags of the attacked rounds, less what it flags anyway.

    For a clean run, it is all that it flags.
    """
    detection = Samples.of(runs, "detection_rate").mean
    false_alarms = Samples.of(runs, "false_alarm_rate").mean
    return false_alarms if np.isnan(detection) else detection - false_alarms


def attack_comparisons(seeds: Seeds, scope: Scope) -> Iterator[AttackComparison]:
    """The stronger attack less the weaker. One candidate's intervals hold all at once."""
    harm, rivals = scope.settings.harm, dict[Cell, list[tuple[int, Samples]]]()
    for index, (cell, runs) in enumerate(seeds.items()):
        if cell.attack != CLEAN:
            taken = Samples.of(runs, HARMS[harm].taken_column)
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
            yield DefenceRow(
                **cell._asdict(),
                **estimated(DefenceRow, runs, cell, scope.data[cell.data], scope.looks),
                **dict(segment_cost(seeds[cell.clean], seeds[bare.clean], cell.data, scope)),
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
