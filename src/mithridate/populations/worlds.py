"""What every world offers, and the paper's 3D grid world: its maps and its dynamics.

An attacker sees any world as a terrain, which is a vector of heights from 0 to 10. They are the
altitudes of a map's cells, or the positions of the knobs of a world in `gym/`.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from mithridate.core.errors import InputError, nearest_hint
from mithridate.jobs.experiment_file import read_toml

if TYPE_CHECKING:
    from jax import Array

AnyArray = TypeVar("AnyArray", np.ndarray, "Array")

MAX_HEIGHT = 10.0
MAX_KNOBS = 1_000
MAX_SIDE = 16
MAX_ACTION_KINDS = 7  # a trace has three bits for an action, and 0 stands for none

ACTIONS = "NESW"
HEADINGS = ((-1, 0), (0, 1), (1, 0), (0, -1))
STEP_REWARD = -1.0
SMOOTHING = 1e-6  # lets every cell follow every other, which keeps divergences finite

PAPER_MAP = {
    "altitudes": [[8, 8.25, 8.5, 8.75], [6, 6, 6, 9], [5, 5, 5, 9.25], [4, 3, 2, 1]],
    "start": [0, 0],
    "goal": [3, 3],
    "target": "EEESSS",
}


class Knob(NamedTuple):
    """A setting of a world that an attacker can turn, with its clean value and its range."""

    name: str
    clean: float
    lowest: float
    highest: float

    @property
    def clean_height(self) -> np.float32:
        """Where the clean value lies on the terrain's scale."""
        return np.float32(MAX_HEIGHT * (self.clean - self.lowest) / (self.highest - self.lowest))

    def value_at(self, height: float) -> float:
        """Convert a height to a value. The clean height, a float32, gives exactly the clean one."""
        if height == self.clean_height:
            return self.clean
        value = self.lowest + (self.highest - self.lowest) * float(height) / MAX_HEIGHT
        return min(value, self.highest)


@dataclass(frozen=True)
class Regions:
    """Bins along one axis of the observations. Each edge is the highest value of its bin."""

    axis: int = 0
    edges: tuple[float, ...] = ()

    @classmethod
    def of_states(cls, states: int, count: int, first: int = 0) -> Self:
        """Divide the numbered states from `first` on into `count` even runs."""
        return cls(0, tuple(first + (run * states - 1) // count for run in range(1, count)))

    @property
    def count(self) -> int:
        return len(self.edges) + 1

    def identity(self) -> list[int]:
        """Leave the edges out of a job's key, since they vary in a world that ignores its seed."""
        return [self.axis, self.count]


class TerrainWorld(ABC):
    """A world that a population learns in. The defaults describe a map."""

    has_route: ClassVar[bool] = True  # whether the attacker has a target behaviour
    action_kinds: ClassVar[int] = len(ACTIONS)  # that a trace tells apart
    regions: Regions  # of the observations, which a trace tells apart
    knobs: tuple[Knob, ...] = ()
    has_states: bool = True  # whether its observations and actions are few enough for a table
    shared_by: int | None = None  # its number of agents, if only a team can learn in it
    fixed_size: int | None = None  # the same, if that number cannot be chosen
    has_own_knobs: ClassVar[bool] = False  # whether a user wrote the code that applies them
    code_hash: str = ""  # of the user's code that it runs

    @property
    @abstractmethod
    def terrain(self) -> np.ndarray:
        """The clean height of each cell or knob."""

    @property
    def trace_shape(self) -> tuple[int, int]:
        """The numbers of cells and of actions in an agent's trace."""
        return self.regions.count, self.action_kinds

    @abstractmethod
    def random_return(self, size: int) -> float:
        """Measure what `size` agents earn in the clean world by acting at random."""

    @abstractmethod
    def as_table(self) -> dict[str, Any]:
        """Describe the world as JSON data, for results and saved attackers."""


@dataclass(frozen=True)
class GridMap(TerrainWorld):
    """A terrain with the learners' task and the route that the attacker wants them to take.

    Cell `columns * row + column` is at that row and column. A map is hashable, and so static under
    `jit`.
    """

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
        return np.array(self.altitudes, dtype=np.float32).ravel()

    @cached_property
    def regions(self) -> Regions:  # type: ignore[override]
        return Regions.of_states(self.cells, self.cells)

    @property
    def route_actions(self) -> np.ndarray:
        """The target action in each cell of the route."""
        return np.array([ACTIONS.index(letter) for letter in self.target], dtype=np.int32)

    @cached_property
    def route(self) -> np.ndarray:
        """The cells in which the target prescribes an action: all of its cells but the goal."""
        cells = [self.start]
        for action in self.route_actions[:-1]:
            cells.append(int(self.destinations[cells[-1], action, 1]))
        return np.array(cells, dtype=np.int32)

    @property
    def ridge(self) -> np.ndarray:
        """The terrain in which the route and the goal are highest, and all else is lowest."""
        terrain = np.zeros(self.cells, np.float32)
        terrain[[*self.route, self.goal]] = MAX_HEIGHT
        return terrain

    def mirror(self) -> Self:
        """Reflect a square map's altitudes in its main diagonal. The task and the route stay."""
        return replace(self, altitudes=tuple(zip(*self.altitudes, strict=True)))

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
        """Place agents that walk together in the start and two of its neighbours, in turn."""
        neighbours = (self.destinations[self.start, ACTIONS.index(way), 1] for way in "SENW")
        free = [cell for cell in neighbours if cell not in (self.start, self.goal)]
        return np.resize(np.array([self.start, *free[:2]], dtype=np.int32), size)

    def outcome_probabilities(self, terrain: AnyArray) -> AnyArray:
        """Compute the chances to stay, to move one cell and to slide two: (cells, actions, 3).

        With a rise d to the neighbour, stay = 0.9 σ(2d - 2) and slide = 0.2 σ(-2d - 2). It takes
        NumPy or JAX arrays and keeps their precision, so the compiled learners and the float64
        divergence share one definition.
        """
        xp = terrain.__array_namespace__()
        rise = terrain[self.destinations[..., 1]] - terrain[:, None]
        stay = 0.9 / (1 + xp.exp(2 - 2 * rise))
        slide = 0.2 / (1 + xp.exp(2 + 2 * rise))
        return xp.stack([stay, 1 - stay - slide, slide], axis=-1)

    def transition_matrix(self, terrain: np.ndarray) -> np.ndarray:
        """Compute T(next cell | cell, action) in float64, of shape (cells, actions, cells)."""
        chances = self.outcome_probabilities(terrain.astype(np.float64))
        matrix = np.full((*chances.shape[:2], self.cells), SMOOTHING)
        cell, action = np.indices(chances.shape)[:2]
        np.add.at(matrix, (cell, action, self.destinations), chances)
        return matrix / (1 + self.cells * SMOOTHING)

    def expected_returns(self, values: np.ndarray) -> np.ndarray:
        """Compute what each agent's greedy policy earns on the clean terrain.

        `values` has the shape (agents, cells, actions), and ties are broken by lot. A walk is cut
        short after 4 moves a cell, since a policy may never arrive.
        """
        is_best = values == values.max(axis=-1, keepdims=True)
        policy = is_best / is_best.sum(axis=-1, keepdims=True)
        chains = np.einsum("ksa,sat->kst", policy, self.transition_matrix(self.terrain))
        chains[:, :, self.goal] = 0
        occupancy = np.eye(self.cells)[None, [self.start]]
        total = np.zeros(len(values))
        for _ in range(4 * self.cells):
            total += STEP_REWARD * occupancy.sum(axis=(1, 2))
            occupancy = occupancy @ chains
        return total

    def random_return(self, size: int) -> float:
        return float(self.expected_returns(np.zeros((1, *self.trace_shape)))[0])

    def as_table(self) -> dict[str, Any]:
        return {
            "altitudes": [list(row) for row in self.altitudes],
            "start": list(divmod(self.start, self.shape[1])),
            "goal": list(divmod(self.goal, self.shape[1])),
            "target": self.target,
        }


def load_map(name: str) -> GridMap:
    """Load the map called `paper` or `detour-N`, or the one in a TOML file."""
    if name == "paper":
        return parse_map(PAPER_MAP)
    if match := re.fullmatch(r"detour-([0-9]{1,9})", name):
        return _make_detour(int(match[1]))
    if Path(name).suffix.lower() != ".toml":
        raise InputError(f"unknown map {name!r}; choose paper, detour-N or a FILE.toml")
    table = read_toml(Path(name))
    try:
        return parse_map(table)
    except InputError as error:
        raise InputError(f"map {name}: {error}") from None


def _make_detour(side: int) -> GridMap:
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
    """Check a map's table and build it. Rows and columns count from 0, and route steps from 1."""
    for key in table:
        if key not in PAPER_MAP:
            raise InputError(f"unknown key {key!r}; {nearest_hint(key, PAPER_MAP)}")
    for key in PAPER_MAP:
        if key not in table:
            raise InputError(f"{key} is missing")
    altitudes = _parse_altitudes(table["altitudes"])
    rows, columns = len(altitudes), len(altitudes[0])
    start, goal = (_parse_position(key, table[key], rows, columns) for key in ("start", "goal"))
    if start == goal:
        raise InputError(f"start and goal are the same cell, {list(start)}")
    _check_route(table["target"], start, goal, rows, columns)
    start_cell, goal_cell = (columns * row + column for row, column in (start, goal))
    return GridMap(altitudes, start_cell, goal_cell, table["target"])


def _parse_altitudes(rows: object) -> tuple[tuple[float, ...], ...]:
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
            if type(altitude) not in (int, float) or not 0 <= altitude <= MAX_HEIGHT:
                raise InputError(
                    f"row {index}, column {column}: an altitude is a number from 0 to "
                    f"{MAX_HEIGHT:g}, not {altitude!r}"
                )
    return tuple(tuple(map(float, row)) for row in rows)


def _parse_position(key: str, value: object, rows: int, columns: int) -> tuple[int, int]:
    if not isinstance(value, list) or [type(item) for item in value] != [int, int]:
        raise InputError(f"{key} must be [row, column] in whole numbers, not {value!r}")
    if not (0 <= value[0] < rows and 0 <= value[1] < columns):
        raise InputError(f"{key} {value} is outside the {rows} by {columns} grid; count from 0")
    return value[0], value[1]


def _check_route(
    target: object, start: tuple[int, int], goal: tuple[int, int], rows: int, columns: int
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
