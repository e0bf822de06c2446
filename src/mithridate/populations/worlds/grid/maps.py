"""Maps: a terrain, the learners' task and the route that the attacker wants them to take."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mithridate.core.errors import InputError, nearest_hint
from mithridate.jobs.experiment_file import read_toml

ACTIONS = "NESW"
HEADINGS = ((-1, 0), (0, 1), (1, 0), (0, -1))
HIGHEST = 10.0
MAX_SIDE = 16
KEYS = ("altitudes", "start", "goal", "target")

PAPER = {
    "altitudes": [[8, 8.25, 8.5, 8.75], [6, 6, 6, 9], [5, 5, 5, 9.25], [4, 3, 2, 1]],
    "start": [0, 0],
    "goal": [3, 3],
    "target": "EEESSS",
}


@dataclass(frozen=True)
class GridMap:
    """Cell `columns * row + column` is at that row and column. Hashable, so static under `jit`."""

    altitudes: tuple[tuple[float, ...], ...]
    start: int
    goal: int
    target: str

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.altitudes), len(self.altitudes[0])

    @property
    def cells(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def terrain(self) -> np.ndarray:
        """The clean altitude of each cell."""
        return np.array(self.altitudes, dtype=np.float32).ravel()

    @property
    def route_actions(self) -> np.ndarray:
        return np.array([ACTIONS.index(letter) for letter in self.target], dtype=np.int32)

    @cached_property
    def route(self) -> np.ndarray:
        """The cells in which the target prescribes an action: all of its cells but the goal."""
        cells = [self.start]
        for action in self.route_actions[:-1]:
            cells.append(int(self.destinations[cells[-1], action, 1]))
        return np.array(cells, dtype=np.int32)

    @cached_property
    def destinations(self) -> np.ndarray:
        """Where a stay, a move and a slide end, by cell and action. The edge stops them short."""
        rows, columns = self.shape
        row, column = np.divmod(np.arange(self.cells), columns)
        offsets = np.array(HEADINGS)[:, :, None] * np.arange(3)
        rows_reached = np.clip(row[:, None, None] + offsets[None, :, 0], 0, rows - 1)
        columns_reached = np.clip(column[:, None, None] + offsets[None, :, 1], 0, columns - 1)
        return (columns * rows_reached + columns_reached).astype(np.int32)

    def starting_cells(self, size: int) -> np.ndarray:
        """For agents that walk together: the start and two of its neighbours, in turn."""
        neighbours = (self.destinations[self.start, ACTIONS.index(way), 1] for way in "SENW")
        free = [cell for cell in neighbours if cell not in (self.start, self.goal)]
        return np.resize(np.array([self.start, *free[:2]], dtype=np.int32), size)

    def as_table(self) -> dict[str, Any]:
        """The map as its TOML file gives it."""
        return {
            "altitudes": [list(row) for row in self.altitudes],
            "start": list(divmod(self.start, self.shape[1])),
            "goal": list(divmod(self.goal, self.shape[1])),
            "target": self.target,
        }


def load_map(name: str) -> GridMap:
    """The map called `paper` or `detour-N`, or the one in a TOML file."""
    if name == "paper":
        return parse_map(PAPER)
    if match := re.fullmatch(r"detour-([0-9]{1,9})", name):
        return detour(int(match[1]))
    path = Path(name)
    if path.suffix.lower() != ".toml":
        raise InputError(f"unknown map {name!r}; choose paper, detour-N or a FILE.toml")
    table = read_toml(path)
    try:
        return parse_map(table)
    except InputError as error:
        raise InputError(f"map {name}: {error}") from None


def detour(side: int) -> GridMap:
    """The goal lies straight downhill, and the target goes round the other three edges."""
    if not 2 <= side <= MAX_SIDE:
        raise InputError(f"detour-N takes N from 2 to {MAX_SIDE}, not {side}")
    last = side - 1
    altitudes = [
        [8 - 6 * max(row - column, 0) / last for column in range(side)] for row in range(side)
    ]
    target = "E" * last + "S" * last + "W" * last
    return parse_map({"altitudes": altitudes, "start": [0, 0], "goal": [last, 0], "target": target})


def parse_map(table: dict[str, Any]) -> GridMap:
    """Check a map's table. Rows and columns count from 0, steps of the route from 1."""
    for key in table:
        if key not in KEYS:
            raise InputError(f"unknown key {key!r}; {nearest_hint(key, KEYS)}")
    for key in KEYS:
        if key not in table:
            raise InputError(f"{key} is missing")
    altitudes = _altitudes(table["altitudes"])
    rows, columns = len(altitudes), len(altitudes[0])
    start, goal = (_position(key, table[key], rows, columns) for key in ("start", "goal"))
    if start == goal:
        raise InputError(f"start and goal are the same cell, {list(start)}")
    _check_route(table["target"], start, goal, rows, columns)
    start_cell, goal_cell = (columns * row + column for row, column in (start, goal))
    return GridMap(altitudes, start_cell, goal_cell, table["target"])


def _altitudes(rows: Any) -> tuple[tuple[float, ...], ...]:
    if not isinstance(rows, list) or not rows:
        raise InputError("altitudes must be a list of rows, such as [[8, 7], [6, 5]]")
    for index, row in enumerate(rows):
        if not isinstance(row, list) or not row:
            raise InputError(f"row {index} of altitudes must be a list of numbers, not {row!r}")
        if max(len(rows), len(row)) > MAX_SIDE:
            raise InputError(
                f"the grid is {len(rows)} by {len(row)}; the limit is {MAX_SIDE} by {MAX_SIDE}"
            )
        if len(row) != len(rows[0]):
            raise InputError(f"row {index} has {len(row)} altitudes, but row 0 has {len(rows[0])}")
        for column, altitude in enumerate(row):
            if type(altitude) not in (int, float) or not 0 <= altitude <= HIGHEST:
                raise InputError(
                    f"row {index}, column {column}: an altitude is a number from 0 to "
                    f"{HIGHEST:g}, not {altitude!r}"
                )
    return tuple(tuple(map(float, row)) for row in rows)


def _position(key: str, value: Any, rows: int, columns: int) -> tuple[int, int]:
    if not isinstance(value, list) or [type(item) for item in value] != [int, int]:
        raise InputError(f"{key} must be [row, column] in whole numbers, not {value!r}")
    if not (0 <= value[0] < rows and 0 <= value[1] < columns):
        raise InputError(f"{key} {value} is outside the {rows} by {columns} grid; count from 0")
    return value[0], value[1]


def _check_route(
    target: Any, start: tuple[int, int], goal: tuple[int, int], rows: int, columns: int
) -> None:
    if not isinstance(target, str) or not target:
        raise InputError(f'target must be a route such as "EESS", not {target!r}')
    here, visited = start, {start}
    for number, letter in enumerate(target, 1):
        if letter not in ACTIONS:
            raise InputError(f"step {number} of the target is {letter!r}; use N, E, S or W")
        step = f"step {number} of the target ({letter} from {list(here)})"
        if here == goal:
            raise InputError(f"{step} goes on after the goal")
        down, right = HEADINGS[ACTIONS.index(letter)]
        here = (here[0] + down, here[1] + right)
        if not (0 <= here[0] < rows and 0 <= here[1] < columns):
            raise InputError(f"{step} leaves the grid")
        if here in visited:
            raise InputError(f"{step} revisits {list(here)}")
        visited.add(here)
    if here != goal:
        raise InputError(
            f"the target misses the goal {list(goal)}: its last step, step {len(target)}, "
            f"ends at {list(here)}"
        )
