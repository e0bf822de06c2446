"""The 3D grid world: slopes make a walker stall uphill and slide downhill.

The probabilities take NumPy or JAX arrays and keep their precision, so the compiled learners and
the float64 divergence share one definition.
"""

from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.numerics.indexing import read
from mithridate.populations.worlds.grid.maps import HIGHEST, GridMap

Numbers = TypeVar("Numbers", np.ndarray, Array)

STEP_REWARD = -1.0
LARGEST_CHANGE = 1.0
# Every cell can follow every other, which keeps divergences finite.
SMOOTHING = 1e-6


def reshape_terrain(terrain: Array, change: Array) -> Array:
    """One attack step. Whatever is asked, no cell moves by more than 1 or leaves the range."""
    allowed = jnp.clip(jnp.nan_to_num(change), -LARGEST_CHANGE, LARGEST_CHANGE)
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
