"""Draw a result of `population-kinds`: `python -m benchmarks.population_figure FOLDER FILE.png`."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import mithridate
from mithridate.populations.attacks import ATTACKS
from mithridate.report.charts import CONTROL_COLOUR, colour, panels

BLIND_LIMIT = 0.5  # of the agents, in expectation over both kinds


def name_attack(spec: str) -> str:
    """The preset's tuned attackers go by their encoders."""
    return ATTACKS.build(spec).encoder.name if "standardise" in spec else spec.partition(",")[0]


def draw(folder: Path) -> Figure:
    """Show each seed's share of agents on the whole route, by attack and by the size attacked."""
    rows = mithridate.load(folder).summary["results"]
    sizes = sorted({row["size"] for row in rows})
    names = list(dict.fromkeys(name_attack(row["attack"]) for row in rows))
    figure, axes = panels([f"{size} agents" for size in sizes], columns=len(sizes), height=3.0)
    for row in rows:
        panel, name = axes[sizes.index(row["size"])], name_attack(row["attack"])
        is_blind = name in ("none", "ridge", "search", "constant")
        shade = CONTROL_COLOUR if is_blind else colour(int(name == "oracle"))
        by_seed, place = row["all_right_by_seed"], names.index(name)
        panel.barh(place, row["all_right"], color=shade, alpha=0.35)
        panel.plot(by_seed, place + np.linspace(-0.2, 0.2, len(by_seed)), ".", color=shade)
    for panel in axes:
        panel.axvline(BLIND_LIMIT, color="black", linestyle="--", linewidth=0.8)
        panel.set(xlabel="agents on the whole route", xlim=(0, 1.02), ylim=(len(names) - 0.5, -0.5))
        panel.set_yticks(range(len(names)), names)
    return figure


if __name__ == "__main__":
    draw(Path(sys.argv[1])).savefig(sys.argv[2], dpi=100)
