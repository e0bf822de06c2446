"""Redraw AdvBandit's main figures: `python -m benchmarks.figures RESULTS docs`.

RESULTS holds the folders that the replication page makes.
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import mithridate
from mithridate.core.statistics import half_width
from mithridate.report.charts import CONTROL_COLOUR, band, colour, panels


def _excess(panel: Axes, table: pd.DataFrame, lines: str, axis: str) -> None:
    attacked = table[table["attack"] != "none"].groupby(lines, sort=False)
    names = sorted(attacked.groups, key=lambda name: (name == "noise", name))
    for place, name in enumerate(names):
        seeds = attacked.get_group(name).pivot(index="seed", columns=axis, values="excess_regret")
        shade = CONTROL_COLOUR if name == "noise" else colour(place)
        band(panel, seeds.columns, seeds.mean(), half_width(seeds), str(name), shade)
    panel.set(xlabel=axis, ylabel="excess regret", ylim=(None, 1.2 * panel.get_ylim()[1]))
    panel.legend(frameon=False, fontsize=8, loc="upper left", ncols=3)


def advbandit(results: Path) -> Figure:
    charts = {
        "Figure 1a: six learners on Yelp": ("advbandit-fig2", "curves", "learner", "round"),
        "Figure 3 and Table 5: budgets on Yelp": ("advbandit-fig3", "runs", "attack", "budget"),
        "Figure 1b: the attacks on Yelp": ("yelp", "curves", "attack", "round"),
        "The same on MovieLens": ("movielens", "curves", "attack", "round"),
    }
    figure, axes = panels(list(charts), height=3.2, share_y=False)
    for panel, (folder, table, *names) in zip(axes, charts.values(), strict=True):
        _excess(panel, mithridate.load(results / folder).tables[table], *names)
    return figure


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    advbandit(source).savefig(target / "replication.png", dpi=100)
