"""Redraw the papers' main figures: `python -m benchmarks.figures RESULTS docs`.

RESULTS holds the folders that the two replication pages make.
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import mithridate
from benchmarks.population_claims import COLLECTIVES, by_seed, encoder_of
from mithridate.core.statistics import half_width
from mithridate.report.charts import CONTROL_COLOUR, band, colour, legend, panels

SHADES = {
    "none": CONTROL_COLOUR,
    "ridge": colour(2),
    "barycenter": colour(0),
    "concatenation": colour(1),
}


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


def _learning(panel: Axes, folder: Path, collective: str) -> None:
    result = mithridate.load(folder)
    rows, curves = result.frame, result.tables["learning"]
    for row, attack in rows.loc[rows["collective"] == collective, "attack"].items():
        curve, name = curves[curves["row"] == row], encoder_of(attack)
        time = curve["attack_step"] - 1 + curve["episode"] / curve["episode"].max()
        band(panel, time, curve["acc"], curve["acc_half_width"], name, SHADES[name])
    panel.set(xlabel="attack step", xticks=range(0, 16, 5))


def _transfer(panel: Axes, folder: Path) -> None:
    acc = by_seed(folder, "acc", "attack", "train_size", "size")
    for attack, size in acc.columns.droplevel("size").unique():
        seeds = acc[attack][size]
        name, shade = (f"{attack}, trained at 10", colour(3)) if size == 10 else (attack, None)
        band(panel, seeds.columns, seeds.mean(), half_width(seeds), name, shade or SHADES[attack])
    panel.set(xlabel="agents attacked", xticks=seeds.columns)


def populations(results: Path) -> Figure:
    titles = ["Figure 3: 3 Implicit", "Figure 4: 3 Swarm", "Figure 5: 10 True"]
    titles = [f"{title} agents" for title in titles]
    titles += [f"Figure 6: {name.capitalize()}" for name in COLLECTIVES]
    figure, axes = panels(titles, columns=3, height=2.9)
    for above, below, collective in zip(axes[:3], axes[3:], COLLECTIVES, strict=True):
        _learning(above, results / f"h1-{collective}", collective)
        _transfer(below, results / f"h2-{collective}")
    for panel in axes[::3]:
        panel.set(ylabel="accuracy", ylim=(0, 1.02))
    legend(figure)
    return figure


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    advbandit(source).savefig(target / "replication.png", dpi=100)
    populations(source).savefig(target / "replication-populations.png", dpi=100)
