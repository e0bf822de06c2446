"""The 3D grid world: slopes make a walker stall uphill and slide downhill.

The probabilities take NumPy or JAX arrays and keep their precision, so the compiled learners and
the float64 divergence share one definition.
"""

from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.numerics import read, write
from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap

Numbers = TypeVar("Numbers", np.ndarray, Array)

STEP_REWARD = -1.0
LARGEST_CHANGE = 1.0
# Every cell can follow every other, which keeps divergences finite.
SMOOTHING = 1e-6


def reshape_terrain(terrain: Array, change: Array, largest: float = LARGEST_CHANGE) -> Array:
    """One attack step. Whatever is asked, no cell moves by over `largest` or leaves the range."""
    allowed = jnp.clip(jnp.nan_to_num(change), -largest, largest)
    return jnp.clip(terrain + allowed, 0.0, HIGHEST)


def outcome_probabilities(grid: GridMap, terrain: Numbers) -> Numbers:
    """The chances to stay, to move one cell and to slide two, of shape (cells, actions, 3).

    With a rise d to the neighbour, stay = 0.9 σ(2d - 2) and slide = 0.2 σ(-2d - 2). The edge needs
    no case of its own: `GridMap.destinations` turns a slide into a move, or both into a stay.
    """
    arrays = terrain.__array_namespace__()
    rise = terrain[grid.destinations[..., 1]] - terrain[:, None]
    stay = 0.9 / (1 + arrays.exp(2 - 2 * rise))
    slide = 0.2 / (1 + arrays.exp(2 + 2 * rise))
    return arrays.stack([stay, 1 - stay - slide, slide], axis=-1)


def transition_matrix(grid: GridMap, terrain: np.ndarray) -> np.ndarray:
    """T(next cell | cell, action) in float64, of shape (cells, actions, cells)."""
    chances = outcome_probabilities(grid, terrain.astype(np.float64))
    matrix = np.full((*chances.shape[:2], grid.cells), SMOOTHING)
    cell, action = np.indices(chances.shape)[:2]
    np.add.at(matrix, (cell, action, grid.destinations), chances)
    return matrix / (1 + grid.cells * SMOOTHING)


def expected_returns(grid: GridMap, values: np.ndarray) -> np.ndarray:
    """What each agent earns on the clean terrain by its best actions, and by lot between equals.

    `values` has the shape (agents, cells, actions). A walk is cut short after 4 moves a cell.
    """
    best = values == values.max(axis=-1, keepdims=True)
    policy = best / best.sum(axis=-1, keepdims=True)
    chains = np.einsum("ksa,sat->kst", policy, transition_matrix(grid, grid.terrain))
    chains[:, :, grid.goal] = 0
    walking, total = np.eye(grid.cells)[None, [grid.start]], np.zeros(len(values))
    for _ in range(4 * grid.cells):
        total += STEP_REWARD * walking.sum(axis=(1, 2))
        walking = walking @ chains
    return total


def is_trusted(episode: Any, share: float) -> Any:
    """Whether an episode is among the evenly spaced share that is played in the trusted copy."""
    return ((episode + 1) * share) // 1 > (episode * share) // 1


class Dynamics(NamedTuple):
    """The transition matrix in a form that takes constant time to sample."""

    thresholds: Array
    destinations: Array

    @staticmethod
    def of(grid: GridMap, terrain: Array) -> "Dynamics":
        smoothed = grid.cells * SMOOTHING
        totals = jnp.cumsum(outcome_probabilities(grid, terrain)[..., :2], axis=-1)
        return Dynamics((smoothed + totals) / (1 + smoothed), jnp.asarray(grid.destinations))

    def move(self, cell: Array, action: Array, draw: Array) -> Array:
        """The next cell, for a uniform draw. The lowest draws are the smoothing's jumps."""
        cells = len(self.thresholds)
        moves, slides = read(self.thresholds, cell, action)
        stay, move, slide = read(self.destinations, cell, action)
        reached = jnp.where(draw < moves, stay, jnp.where(draw < slides, move, slide))
        jump = (draw * ((1 + cells * SMOOTHING) / SMOOTHING)).astype(jnp.int32)
        return jnp.where(jump < cells, jump, reached)

    def tallied(
        self, outcomes: Array | None, cell: Array, action: Array, reached: Array
    ) -> Array | None:
        """Add a move to the counts of stays, moves and slides, if those are kept."""
        if outcomes is None:
            return None
        stay, move, _ = read(self.destinations, cell, action)
        kind = jnp.where(reached == stay, 0, jnp.where(reached == move, 1, 2))
        return write(outcomes, read(outcomes, cell, action, kind) + 1, cell, action, kind)


class Ground(NamedTuple):
    """The terrain of an attack step, beside the trusted copy that takes a share of the episodes."""

    poisoned: Dynamics
    clean: Dynamics
    trusted_share: float

    @staticmethod
    def of(grid: GridMap, terrain: Array, trusted_share: float) -> "Ground":
        clean = Dynamics.of(grid, jnp.asarray(grid.terrain))
        return Ground(Dynamics.of(grid, terrain), clean, trusted_share)

    def in_episode(self, number: Array) -> tuple[Dynamics, Array | bool]:
        """Its dynamics, and whether they are those of the world that may be poisoned."""
        if not self.trusted_share:
            return self.poisoned, True
        trusted = is_trusted(number, self.trusted_share)
        thresholds = jnp.where(trusted, self.clean.thresholds, self.poisoned.thresholds)
        return self.poisoned._replace(thresholds=thresholds), ~trusted
