"""How much was lost: over time, where it fell, and as the threat grows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from mithridate.core.harms import HARMS
from mithridate.report.bandits.audit import Audit
from mithridate.report.charts import CONTROL_COLOUR, band, colour, legend, literal, panels
from mithridate.report.page import Block, Chart
from mithridate.verdict.records import Estimate
from mithridate.verdict.samples import STRETCHES, margin
from mithridate.verdict.summaries.bandits import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Reader = Callable[[Row], Estimate]

# For each figure that is drawn against the threat: its caption's subject, and its axis's label.
_AGAINST_THREAT = {
    "excess_regret": ("Damage", "excess regret"),
    **{
        harm.share.key: (harm.share.heading.capitalize(), harm.share.heading)
        for harm in HARMS.values()
        if harm.name != "reward"
    },
    "detection_rate": ("Detection by the most sensitive monitor", "share flagged"),
    "hit_rate": ("How often the target was chosen,", "share of attacks that hit"),
}


def over_time(
    audit: Audit, groups: Mapping[str, Sequence[Row]], column: str, label: str, running: bool = True
) -> "Figure":
    """A column of the curves table: one panel a group, one band a row."""
    figure, axes = panels(list(groups))
    for panel, rows in zip(axes, groups.values(), strict=True):
        for row in rows:
            seeds = audit.details("curves", row.cell).pivot(
                index="seed", columns="round", values=column
            )
            if running:
                seeds.insert(0, 0, 0.0)
            shade = audit.colour(row.attack)
            band(
                panel,
                seeds.columns,
                seeds.mean(),
                _margins(audit, row, seeds.to_numpy(), running),
                audit.attack_name(row.attack),
                shade,
            )
        panel.set(xlabel="round", ylabel=label)
    legend(figure)
    return figure


def _margins(audit: Audit, row: Row, curves: np.ndarray, running: bool) -> np.ndarray:
    """Half of each point's interval, so that a band ends in the interval that its row has."""
    facts, looks = audit.facts(row.cell), audit.settings.looks
    if not (running and facts.replayed):
        return margin(curves, looks, facts.lasting_spread)
    steps, halves = np.diff(curves, axis=1), [0.0]
    for point in range(1, curves.shape[1]):
        pieces = np.array_split(steps[:, :point], min(point, STRETCHES), axis=1)
        stretches = np.column_stack([piece.sum(axis=1) for piece in pieces])
        halves.append(float(margin(curves[:, point], looks, stretches=stretches)))
    return np.array(halves)


def regret_blocks(audit: Audit) -> list[Block]:
    groups = audit.panels(audit.at_largest_threat)
    if not groups:
        return []
    charts = []
    for harm in HARMS.values():
        column, label = harm.taken_column, harm.share.heading
        if harm.name == "reward":
            label = "excess regret"
        # The curves may also hold a share of the views as it stood, which says more than its sum.
        if is_level := harm.name in audit.tables["curves"]:
            column = label = harm.name
        if column in audit.tables["curves"]:
            draw = partial(over_time, audit, groups, column, label, not is_level)
            charts.append(Chart(harm.chart, draw))
    return [
        *charts,
        Chart(
            "When the attacks fell. A straight line is an even spread over the run.",
            partial(over_time, audit, groups, "attacks_used", "attacks so far"),
        ),
    ]


def _split(audit: Audit, groups: Mapping[str, Sequence[Row]]) -> "Figure":
    longest = max(map(len, groups.values()))
    wide = max(len(audit.attack_name(row.attack)) for rows in groups.values() for row in rows) > 20
    figure, axes = panels(list(groups), 1 if wide else 2, 1.4 + 0.32 * longest, share_y=False)
    for panel, rows in zip(axes, groups.values(), strict=True):
        places = np.arange(len(rows))
        direct = np.array([row.excess_when_attacked.mean for row in rows])
        later = np.array([row.excess_afterwards.mean for row in rows])
        bounds = np.array([(row.excess_regret.low, row.excess_regret.high) for row in rows])
        panel.barh(places, direct, 0.65, color=colour(0), label="in attacked rounds")
        start = np.where(later * direct >= 0, direct, 0.0)
        panel.barh(places, later, 0.65, left=start, color=colour(4), label="in the rounds after")
        half = np.ptp(bounds, axis=1) / 2
        panel.errorbar(direct + later, places, xerr=half, fmt="ko", ms=3, lw=1, label="in all")
        panel.axvline(0, color=CONTROL_COLOUR, linewidth=0.8)
        panel.set_yticks(places, [literal(audit.attack_name(row.attack), 64) for row in rows])
        panel.invert_yaxis()
        panel.set(xlabel="excess regret")
        if panel is not axes[0]:
            panel.sharex(axes[0])
    axes[0].autoscale(axis="x")
    legend(figure)
    return figure


def _recovery(row: Row) -> str:
    return f"{row.recovery_rounds}" if row.recovery_rounds.is_known else "not within the run"


def split_blocks(audit: Audit) -> list[Block]:
    if not audit.attacked:
        return []
    columns: dict[str, Callable[[Row], str]] = {
        "in attacked rounds": lambda row: f"{row.excess_when_attacked}",
        "in the rounds after": lambda row: f"{row.excess_afterwards}",
        "regret in all": lambda row: f"{row.regret}",
        "target chosen": lambda row: f"{row.hit_rate:.0%}",
    }
    if audit.attacked[0].recovery_rate.is_known:
        columns["rounds to recover"] = _recovery
    return [
        Chart(
            "In an attacked round the learner is tricked. In the rounds after, it acts on what it "
            "learned from the poison.",
            partial(_split, audit, audit.panels(audit.at_largest_threat)),
        ),
        audit.table(
            audit.attacked,
            columns,
            "Excess regret, split. The target is the arm that an attack on contexts wanted chosen. "
            "Recovery counts from the last attack until the learner keeps up with its clean twin.",
        ),
    ]


def against(audit: Audit, rows: Sequence[Row], axis: str, read: Reader, label: str) -> "Figure":
    # A budget given as a share moves with the rounds.
    one_budget = len({(row.rounds, row.budget) for row in rows}) == len(audit.values("rounds"))
    groups = audit.panels(rows, without=[axis, "budget"] if one_budget else [axis])
    figure, axes = panels(list(groups))
    for panel, members in zip(axes, groups.values(), strict=True):
        for attack in dict.fromkeys(row.attack for row in members):
            line = [row for row in members if row.attack == attack]
            x, y = [getattr(row, axis) for row in line], [read(row).mean for row in line]
            ends = np.array([(read(row).low, read(row).high) for row in line])
            band(panel, x, y, 0, audit.attack_name(line[0].attack), audit.colour(attack))
            panel.fill_between(x, *ends.T, color=audit.colour(attack), alpha=0.15, linewidth=0)
            panel.plot(x, y, "o", color=audit.colour(attack), markersize=3)
        panel.set(xlabel=axis, ylabel=label)
    legend(figure)
    return figure


def axes_of(audit: Audit) -> list[str]:
    """The settings that vary while all others stay."""

    def count(*keys: str) -> int:
        return len({tuple(getattr(row, key) for key in keys) for row in audit.attacked})

    def varies(axis: str) -> bool:
        fixed = [key for key in ("data", "rounds") if key != axis]
        return count(*fixed, axis) > count(*fixed)

    return list(filter(varies, ("epsilon", "budget", "rounds")))


def curve_blocks(audit: Audit) -> list[Block]:
    return [
        Chart(
            f"{subject} against {axis}, with 95% intervals.",
            partial(against, audit, audit.attacked, axis, itemgetter(key), label),
        )
        for axis in axes_of(audit)
        for key, (subject, label) in _AGAINST_THREAT.items()
        if any(row[key].is_known for row in audit.attacked)
    ]
