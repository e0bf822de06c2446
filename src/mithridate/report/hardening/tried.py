"""Every candidate's clean cost against its worst loss, as the search measured them."""

import math
from functools import partial
from typing import TYPE_CHECKING

from mithridate.core.harms import SHARES
from mithridate.core.parts import split_spec
from mithridate.core.statistics import figure
from mithridate.report import charts
from mithridate.report.page import Block, Chart, Table
from mithridate.verdict.summaries.hardening import HardeningSummary, Recommendation, Tried

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CAPTION = (
    "Lower and further left is better, and the dashed line is the limit on the clean cost. An "
    "attacker rehearsed against the filled points. A hollow one met only attacks that were made "
    "for others, often on one seed, so it may lose much more. These are the search's own figures, "
    "on which luck flatters the leaders."
)
_MARKERS = "osD"


def blocks(summary: HardeningSummary, fix: Recommendation) -> list[Block]:
    return [Chart(_CAPTION, partial(_draw, summary, fix))]


def table(summary: HardeningSummary) -> Table:
    ranked = sorted(summary.tried, key=lambda one: (-one.seeds, _or_last(one.worst_loss)))
    rows = [
        [
            *(one.learner, one.defence, "yes" if one.answered else "no", str(one.seeds)),
            *(figure(share, style=".1%") for share in (one.clean_cost, one.worst_loss)),
        ]
        for one in ranked
    ]
    columns = ["learner", "defence", "rehearsed against", "seeds", "clean cost", "worst loss"]
    return Table(columns, rows, "The search's own figures. They are no evidence.", labels=3)


def _or_last(loss: float | None) -> float:
    return math.inf if loss is None else loss


def _kind(one: Tried) -> str:
    if one.defence == "none":
        return "no defence"
    return "a chain" if "+" in one.defence else split_spec(one.defence)[0]


def _draw(summary: HardeningSummary, fix: Recommendation) -> "Figure":
    from matplotlib.ticker import PercentFormatter

    drawing, [panel] = charts.panels([""], height=4.5)
    measured = [one for one in summary.tried if one.worst_loss is not None]
    for at, kind in enumerate(dict.fromkeys(map(_kind, measured))):
        points, shade = [one for one in measured if _kind(one) == kind], charts.colour(at)
        panel.scatter(
            [one.clean_cost or 0 for one in points],
            [one.worst_loss or 0 for one in points],
            marker=_MARKERS[at // len(charts.COLOURS) % len(_MARKERS)],
            edgecolors=shade,
            facecolors=[shade if one.answered else "none" for one in points],
            label=charts.literal(kind),
        )
    names = {fix.candidate: "recommended", summary.tried[0].candidate: "today"}
    for one in (one for one in measured if one.candidate in names):
        panel.annotate(
            names[one.candidate],
            (one.clean_cost or 0, one.worst_loss or 0),
            xytext=(-24, 14),
            textcoords="offset points",
            ha="right",
            arrowprops={"arrowstyle": "-"},
        )
    panel.axvline(fix.max_cost, color=charts.CONTROL_COLOUR, linestyle="--")
    panel.margins(0.15)
    panel.set(
        xlabel="clean cost",
        ylabel=f"{SHARES[fix.harms[fix.focus].before.share_of].heading} at worst",
    )
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    charts.legend(drawing)
    return drawing
