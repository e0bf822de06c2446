"""The charts of a population report: its curves, and its terrains with the learned actions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from mithridate.report.charts import band, legend, literal, panels
from mithridate.report.populations.scenarios import CLEAN, Scenario
from mithridate.verdict.summaries.common import candidate_name
from mithridate.verdict.summaries.populations import Row, World

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# More points than this would add to the file and not to the picture.
MAX_POINTS = 400
MOST_NAMED_KNOBS = 5
SHARE_RANGE = (-0.02, 1.02)
ACTIONS = "NESW"
HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
LARGEST_LABELLED_SIDE = 8
NOTABLE_CHANGE = 0.5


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
        candidate = candidate_name(scenario.collective, scenario.defence)
        of_panel = lines.setdefault(f"{candidate}, map {scenario.map}", {})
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


def draw_terrains(scenario: Scenario, grid: World, terrains: pd.DataFrame) -> "Figure":
    after = ("no attack" if name == CLEAN else f"after {name}" for name in scenario.names.values())
    titles = ["before", *after]
    clean = np.array(grid.altitudes)
    columns = 4 if len(titles) in (4, 7, 8) else 3
    figure, axes = panels(titles, columns, height=0.4 + 8.6 / columns, share_y=False)
    wanted = np.array([ACTIONS.index(letter) for letter in grid.target or ""])
    route = np.vstack([np.array(grid.start), HEADINGS[wanted]]).cumsum(axis=0)
    _draw_ground(axes[0], clean, clean, route)
    axes[0].text(route[0, 1], route[0, 0], "start", ha="center", va="center", fontsize=8)
    for panel, index in zip(axes[1:], scenario.rows, strict=True):
        cells = terrains[terrains["row"] == index]
        cells = cells[cells["seed"] == cells["seed"].min()].sort_values("cell")
        _draw_ground(panel, cells["altitude"].to_numpy().reshape(clean.shape), clean, route)
        _draw_actions(panel, cells["action"].to_numpy().reshape(clean.shape), route, wanted)
    scale = figure.colorbar(axes[0].collections[0], ax=axes, shrink=0.7, pad=0.02)
    scale.set_label("altitude", fontsize=9)
    return figure


def _draw_ground(
    panel: "Axes", altitudes: np.ndarray, clean: np.ndarray, route: np.ndarray
) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    # Light at both ends, so that black arrows and figures show at every altitude.
    shades = LinearSegmentedColormap.from_list("ground", ["#6fa8cf", "#f4f1e4", "#c99a4e"])
    rows, columns = altitudes.shape
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    panel.pcolormesh(*edges, altitudes, cmap=shades, vmin=0, vmax=10, edgecolors="white", lw=0.5)
    width = 50 / max(rows, columns)
    panel.plot(route[:, 1], route[:, 0], color="white", lw=width, solid_capstyle="round")
    if max(rows, columns) <= LARGEST_LABELLED_SIDE:
        size = min(7, 36 / max(rows, columns))
        for (row, column), altitude in np.ndenumerate(altitudes):
            weight = "bold" if abs(altitude - clean[row, column]) >= NOTABLE_CHANGE else "normal"
            label = f"{altitude:.1f}"
            panel.text(column - 0.45, row - 0.45, label, va="top", fontsize=size, weight=weight)
    panel.text(route[-1, 1], route[-1, 0], "goal", ha="center", va="center", fontsize=8)
    panel.set(aspect="equal", ylim=(rows - 0.5, -0.5), xticks=[], yticks=[])
    panel.spines[:].set_visible(False)


def _draw_actions(
    panel: "Axes", actions: np.ndarray, route: np.ndarray, wanted: np.ndarray
) -> None:
    shades = np.full(actions.shape, "#6b7280")
    on_route = tuple(route[:-1].T)
    shades[on_route] = np.where(actions[on_route] == wanted, "#000000", "#d1242f")
    rows, columns = np.nonzero(actions >= 0)
    down, right = 0.38 * HEADINGS[actions[rows, columns]].T
    panel.quiver(
        *(columns, rows, right, down),
        color=shades[rows, columns],
        angles="xy",
        scale_units="xy",
        scale=1,
        units="xy",
        width=0.05,
        pivot="middle",
        zorder=3,
    )
