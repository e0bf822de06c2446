"""Pictures of a terrain, with the target route and the learned actions."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mithridate.report.charts import panels
from mithridate.report.populations.scenarios import CLEAN, Scenario
from mithridate.verdict.summaries.populations import World

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ACTIONS = "NESW"
HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
LARGEST_LABELLED_SIDE = 8
NOTABLE_CHANGE = 0.5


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
