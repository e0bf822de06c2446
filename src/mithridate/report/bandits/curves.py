"""Results against epsilon, the budget or the number of rounds."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mithridate.report.bandits.findings import Audit, Row, attack_name
from mithridate.report.charts import band, legend, panels
from mithridate.report.page import Block, Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEASURES = {
    "excess_regret": ("excess regret", "Damage"),
    "detection_rate": ("share of attacks flagged", "Detection by the most sensitive monitor"),
    "hit_rate": ("share of attacks that hit", "How often the target was chosen,"),
}


def against(audit: Audit, rows: Sequence[Row], axis: str, name: str, label: str) -> "Figure":
    # A budget given as a share moves with the rounds.
    one_budget = len({(row["rounds"], row["budget"]) for row in rows}) == len(
        audit.values("rounds")
    )
    groups = audit.panels(rows, without=[axis, "budget"] if one_budget else [axis])
    figure, axes = panels(list(groups))
    for panel, members in zip(axes, groups.values(), strict=True):
        for attack in dict.fromkeys(row["attack"] for row in members):
            line = [row for row in members if row["attack"] == attack]
            x, y = [row[axis] for row in line], np.array([row[name] for row in line], float)
            ends = np.array([row[f"{name}_ci"] or [np.nan] * 2 for row in line])
            band(panel, x, y, 0, attack_name(line[0]), audit.colour(attack))
            panel.fill_between(x, *ends.T, color=audit.colour(attack), alpha=0.15, linewidth=0)
            panel.plot(x, y, "o", color=audit.colour(attack), markersize=3)
        panel.set(xlabel=axis, ylabel=label)
    legend(figure)
    return figure


def axes_of(audit: Audit) -> list[str]:
    """The settings that vary while all others stay."""

    def count(*keys: str) -> int:
        return len({tuple(row[key] for key in keys) for row in audit.attacked})

    def varies(axis: str) -> bool:
        fixed = [key for key in ("data", "rounds") if key != axis]
        return count(*fixed, axis) > count(*fixed)

    return list(filter(varies, ("epsilon", "budget", "rounds")))


def blocks(audit: Audit) -> list[Block]:
    return [
        Chart(
            f"{subject} against {axis}, with 95% intervals.",
            partial(against, audit, audit.attacked, axis, name, label),
        )
        for axis in axes_of(audit)
        for name, (label, subject) in _MEASURES.items()
        if any(row[name] is not None for row in audit.attacked)
    ]
