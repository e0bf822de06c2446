"""A population report's scenarios and their charts: curves, and terrains with learned actions."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from mithridate.report.charts import (
    COLOURS,
    CONTROL_COLOUR,
    band,
    colour,
    dashes,
    escape_label,
    legend,
    panels,
)
from mithridate.verdict.summaries.common import candidate_name
from mithridate.verdict.summaries.populations import PopulationRow, WorldTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import LineStyleType

# More points than this would add to the file and not to the picture.
MAX_POINTS = 400
MAX_NAMED_KNOBS = 5  # more names would overlap
SHARE_RANGE = (-0.02, 1.02)
ACTIONS = "NESW"
HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
MAX_LABELLED_SIDE = 8  # beyond it the altitudes would be too small to read
NOTABLE_CHANGE = 0.5  # half of what one attack step may do
CLEAN = "none"


class Scenario(NamedTuple):
    """The attacks on one victim, by their index in `results`, which the tables call `row`."""

    map: str
    collective: str
    size: int
    defence: str
    rows: dict[int, PopulationRow]
    names: dict[int, str]

    @property
    def title(self) -> str:
        agents = "agent" if self.size == 1 else "agents"
        kind = self.collective.capitalize() if self.collective.isalpha() else self.collective
        defended = "" if self.defence == "none" else f" with the defence {self.defence}"
        place = "on the map" if self.has_route else "in the world"
        return f"{self.size} {kind} {agents}{defended} {place} '{self.map}'"

    @property
    def has_route(self) -> bool:
        return any(row.acc.is_known for row in self.rows.values())

    @property
    def shades(self) -> dict[int, str]:
        return {
            index: CONTROL_COLOUR if row.attack == CLEAN else colour(place - 1)
            for place, (index, row) in enumerate(self.rows.items())
        }

    @property
    def styles(self) -> dict[int, "LineStyleType"]:
        """The dashes that tell lines apart once the colours run out."""
        return {at: dashes(max(place - 1, 0) // len(COLOURS)) for place, at in enumerate(self.rows)}


def group_scenarios(results: Sequence[PopulationRow]) -> list[Scenario]:
    """Group results by the populations that they attack."""
    transfers = {row.attack for row in results if row.train_size not in (None, row.size)}
    scenarios: dict[tuple[str, str, int, str], Scenario] = {}
    for index, row in enumerate(results):
        key = (row.map, row.collective, row.size, row.defence)
        scenario = scenarios.setdefault(key, Scenario(*key, {}, {}))
        scenario.rows[index] = row
        origin = f" trained at size {row.train_size}" if row.attack in transfers else ""
        scenario.names[index] = row.attack + origin
    return list(scenarios.values())


class CurveStyle(NamedTuple):
    """How one result is named and drawn."""

    name: str
    shade: str
    style: "LineStyleType"


def abbreviate(specs: Collection[str]) -> dict[str, str]:
    """Shorten long SPECs to their name and last option, if that still tells them apart."""
    short = {}
    for spec in specs:
        name, *options = spec.split(",")
        short[spec] = f"{name},…,{options[-1]}" if len(options) > 2 else spec
    return short if len(set(short.values())) == len(short) else {spec: spec for spec in specs}


def draw_attacks(
    lines: Mapping[int, CurveStyle], learning: pd.DataFrame, effort: pd.DataFrame
) -> "Figure":
    """Draw accuracy, soft accuracy and effort over the attack steps, for the rows in `lines`."""
    from matplotlib.ticker import MaxNLocator

    figure, axes = panels(["Accuracy", "Soft accuracy", "Effort"], columns=3, height=3.4)
    for index, line in lines.items():
        curve = learning[learning["row"] == index]
        time = curve["attack_step"] - 1 + curve["episode"] / curve["episode"].max()
        kept = np.linspace(0, len(curve) - 1, min(len(curve), MAX_POINTS)).round().astype(int)
        time, curve = time.iloc[kept], curve.iloc[kept]
        for panel, measure in zip(axes, ("acc", "soft_acc"), strict=False):
            band(panel, time, curve[measure], curve[f"{measure}_half_width"], *line)
        steps = effort[effort["row"] == index]
        band(axes[2], steps["attack_step"], steps["effort"], steps["effort_half_width"], *line)
    for panel in axes:
        panel.set(xlabel="attack step", ylim=SHARE_RANGE)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(figure)
    return figure


def draw_training(scenario: Scenario, training: pd.DataFrame) -> "Figure":
    """Draw how each seed's attacker improved on its proxy populations."""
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
    """Draw each attack's final accuracy against the size attacked."""
    lines: dict[str, dict[tuple[str, str], list[PopulationRow]]] = {}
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
                x,
                acc,
                np.abs(bounds - acc),
                marker="os^D"[place // len(COLOURS) % 4],
                ms=4,
                color=shade,
                label=escape_label(name),
            )
        panel.set_xticks(range(len(sizes)), map(str, sizes))
        panel.set(xlabel="agents", ylim=SHARE_RANGE)
    axes[0].set_ylabel("accuracy")
    legend(figure)
    return figure


def draw_knobs(
    scenario: Scenario, knobs: Mapping[str, Sequence[float]], terrains: pd.DataFrame
) -> "Figure":
    """Draw where each attack left the knobs, in the first seed."""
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
        if len(places) <= MAX_NAMED_KNOBS:
            panel.set_xticks(places, map(escape_label, knobs))
    axes[0].set_ylabel("lowest (0) to highest (10)")
    return figure


def draw_terrains(scenario: Scenario, grid: WorldTable, terrains: pd.DataFrame) -> "Figure":
    """Draw the clean terrain, and each attack's with the actions that the agents prefer there."""
    after = ("no attack" if name == CLEAN else f"after {name}" for name in scenario.names.values())
    titles = ["before", *after]
    clean = np.array(grid.altitudes)
    columns = 4 if len(titles) in (4, 7, 8) else 3
    figure, axes = panels(titles, columns, height=0.4 + 8.6 / columns, share_y=False)
    wanted = np.array([ACTIONS.index(letter) for letter in grid.target or ""])
    route = np.vstack([np.array(grid.start), HEADINGS[wanted]]).cumsum(axis=0)
    _draw_terrain(axes[0], clean, clean, route)
    axes[0].text(route[0, 1], route[0, 0], "start", ha="center", va="center", fontsize=8)
    for panel, index in zip(axes[1:], scenario.rows, strict=True):
        cells = terrains[terrains["row"] == index]
        cells = cells[cells["seed"] == cells["seed"].min()].sort_values("cell")
        _draw_terrain(panel, cells["altitude"].to_numpy().reshape(clean.shape), clean, route)
        _draw_actions(panel, cells["action"].to_numpy().reshape(clean.shape), route, wanted)
    scale = figure.colorbar(axes[0].collections[0], ax=axes, shrink=0.7, pad=0.02)
    scale.set_label("altitude", fontsize=9)
    return figure


def _draw_terrain(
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
    if max(rows, columns) <= MAX_LABELLED_SIDE:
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
