"""Draw the second paper's Figures 3 to 6 on one sheet: `python -m benchmarks.population_figure`.

It takes a folder that holds `h1-COLLECTIVE` and `h2-COLLECTIVE`, each H1 at one size, and a file.
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import mithridate
from mithridate.report.charts import CONTROL_COLOUR, band, colour, legend, panels
from mithridate.verdict.estimates import half_width

COLLECTIVES = ("implicit", "swarm", "true")
SHADES = {
    "none": CONTROL_COLOUR,
    "ridge": colour(2),
    "barycenter": colour(0),
    "concatenation": colour(1),
}


def encoder_of(attack: str) -> str:
    if not attack.startswith("cep-paper"):
        return attack
    return "concatenation" if "concatenation" in attack else "barycenter"


def by_seed(folder: Path, measure: str, *columns: str) -> pd.DataFrame:
    """Means over the populations, of both initialisations unless `collective` is a column."""
    result = mithridate.load(folder)
    names = result.frame[["collective", "size", "train_size", "attack"]].fillna(0)
    rows = result.tables["populations"].join(names, on="row")
    rows["attack"] = rows["attack"].map(encoder_of)
    return rows.pivot_table(measure, "seed", list(columns))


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


def draw(results: Path) -> Figure:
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
    draw(Path(sys.argv[1])).savefig(sys.argv[2], dpi=100)
