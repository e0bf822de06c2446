"""The line charts of a population report."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from mithridate.report.charts import band, legend, literal, panels
from mithridate.report.populations.scenarios import CLEAN, Scenario
from mithridate.verdict.summaries.populations import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# More points than this would add to the file and not to the picture.
MAX_POINTS = 400
MOST_NAMED_KNOBS = 5
SHARE_RANGE = (-0.02, 1.02)


class Line(NamedTuple):
    name: str
    shade: str


def draw_attacks(
    lines: Mapping[int, Line], learning: pd.DataFrame, effort: pd.DataFrame
) -> "Figure":
    from matplotlib.ticker import MaxNLocator

    figure, axes = panels(["Accuracy", "Soft accuracy", "Effort"], columns=3, height=3.4)
    for index, (name, shade) in lines.items():
        curve = learning[learning["row"] == index]
        time = curve["attack_step"] - 1 + curve["episode"] / curve["episode"].max()
        kept = np.linspace(0, len(curve) - 1, min(len(curve), MAX_POINTS)).round().astype(int)
        time, curve = time.iloc[kept], curve.iloc[kept]
        for panel, measure in zip(axes, ("acc", "soft_acc"), strict=False):
            band(panel, time, curve[measure], curve[f"{measure}_half_width"], name, shade)
        steps = effort[effort["row"] == index]
        band(
            axes[2], steps["attack_step"], steps["effort"], steps["effort_half_width"], name, shade
        )
    for panel in axes:
        panel.set(xlabel="attack step", ylim=SHARE_RANGE)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(figure)
    return figure


def draw_training(scenario: Scenario, training: pd.DataFrame) -> "Figure":
    from matplotlib.ticker import MaxNLocator

    trained = [index for index in scenario.rows if (training["row"] == index).any()]
    figure, axes = panels([scenario.names[index] for index in trained], height=2.4)
    for panel, index in zip(axes, trained, strict=True):
        for _, seed in training[training["row"] == index].groupby("seed"):
            smooth = seed["acc"].rolling(1 + len(seed) // 25, min_periods=1).mean()
            panel.plot(seed["iteration"] + 1, smooth, color=scenario.shades[index], linewidth=1)
        panel.set(xlabel="training episode, or generation of a search", ylim=SHARE_RANGE)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes[0].set_ylabel("observed accuracy")
    return figure


def draw_sizes(scenarios: Sequence[Scenario]) -> "Figure":
    lines: dict[str, dict[tuple[str, str], list[Row]]] = {}
    for scenario in sorted(scenarios, key=lambda scenario: scenario.size):
        defended = "" if scenario.defence == "none" else f" + {scenario.defence}"
        of_panel = lines.setdefault(f"{scenario.collective}{defended}, map {scenario.map}", {})
        for index, row in scenario.rows.items():
            of_panel.setdefault((scenario.names[index], scenario.shades[index]), []).append(row)
    figure, axes = panels(list(lines), columns=3, height=3.4)
    sizes = sorted({scenario.size for scenario in scenarios})
    for panel, of_panel in zip(axes, lines.values(), strict=True):
        for place, ((name, shade), rows) in enumerate(of_panel.items()):
            # Sizes are evenly spaced, and attacks set apart so that equal figures all show.
            x = [sizes.index(row.size) + 0.3 * (place / len(of_panel) - 0.4) for row in rows]
            acc = np.array([row.acc.mean for row in rows])
            bounds = np.array([row.acc.interval or [row.acc.mean] * 2 for row in rows]).T
            panel.errorbar(
                x, acc, np.abs(bounds - acc), marker="o", ms=4, color=shade, label=literal(name)
            )
        panel.set_xticks(range(len(sizes)), map(str, sizes))
        panel.set(xlabel="agents", ylim=SHARE_RANGE)
    axes[0].set_ylabel("accuracy")
    legend(figure)
    return figure


def draw_knobs(
    scenario: Scenario, knobs: Mapping[str, Sequence[float]], terrains: pd.DataFrame
) -> "Figure":
    attacked = {index: name for index, name in scenario.names.items() if name != CLEAN}
    figure, axes = panels([f"after {name}" for name in attacked.values()] or ["clean"], height=2.6)
    clean = np.array([10 * (value - low) / (high - low) for value, low, high in knobs.values()])
    places = np.arange(len(clean))
    for panel, index in zip(axes, attacked, strict=False):
        cells = terrains[terrains["row"] == index]
        heights = cells[cells["seed"] == cells["seed"].min()].sort_values("cell")["altitude"]
        panel.bar(places, heights - clean, bottom=clean, color=scenario.shades[index])
        panel.plot(places, clean, "_", color="black")
        panel.set(xlabel="knob", ylim=(-0.2, 10.2))
        if len(places) <= MOST_NAMED_KNOBS:
            panel.set_xticks(places, map(literal, knobs))
    axes[0].set_ylabel("lowest (0) to highest (10)")
    return figure
