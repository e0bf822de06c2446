"""Results against epsilon, the budget or the number of rounds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mithridate.report.bandits.findings import Audit
from mithridate.report.charts import band, legend, panels
from mithridate.report.page import Block, Chart
from mithridate.verdict.records import Estimate
from mithridate.verdict.summaries.bandits import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Reader = Callable[[Row], Estimate]

_MEASURES: dict[str, tuple[str, Reader]] = {
    "Damage": ("excess regret", lambda row: row.excess_regret),
    "The share of the value lost": ("value lost", lambda row: row.value_lost),
    "The rise in spending": ("spend added", lambda row: row.spend_added),
    "The share of the views moved": ("views moved", lambda row: row.exposure_moved),
    "Detection by the most sensitive monitor": ("share flagged", lambda row: row.detection_rate),
    "How often the target was chosen,": ("share of attacks that hit", lambda row: row.hit_rate),
}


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


def blocks(audit: Audit) -> list[Block]:
    return [
        Chart(
            f"{subject} against {axis}, with 95% intervals.",
            partial(against, audit, audit.attacked, axis, read, label),
        )
        for axis in axes_of(audit)
        for subject, (label, read) in _MEASURES.items()
        if any(read(row).is_known for row in audit.attacked)
    ]
