"""What the built-in collectives share on a map, where an attack step is one compiled call."""

from abc import abstractmethod
from contextlib import ExitStack
from functools import partial
from typing import Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.numerics import read, write
from mithridate.populations.arena import (
    MAX_EVALUATED,
    Collective,
    Population,
    PopulationArena,
    is_trusted,
)
from mithridate.populations.traces import StepResult, Transitions
from mithridate.populations.worlds import SMOOTHING, GridMap

State = TypeVar("State")

_ROUNDING = 1e-5  # chances in float32 that differ by less are the same


def new_seed(key: Array) -> Array:
    """Draw the 64-bit seed that `uniform` takes."""
    return jax.random.bits(key, (2,), jnp.uint32)


def uniform(seed: Array, counter: Array) -> Array:
    """Draw from [0, 1) for each entry of `counter`, by an integer hash.

    One of JAX's own Threefry draws would cost more than a whole tabular step.
    """
    bits = _mix(_mix(counter.astype(jnp.uint32) + seed[0]) ^ seed[1])
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def _mix(bits: Array) -> Array:
    """A xorshift-multiply permutation of the 32-bit integers."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x21F0AAAD)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x735A2D97)
    return bits ^ (bits >> 15)


class GridDynamics(NamedTuple):
    """One attack step's transition matrix, in a form that takes constant time to sample."""

    grid: GridMap
    thresholds: Array  # (cells, actions, 2): the draws from which a walker moves, and slides
    trusted_share: float
    is_monitored: bool
    is_exposed: Array | bool = True  # whether this episode is outside the trusted copy

    @classmethod
    def of(
        cls, grid: GridMap, terrain: Array, trusted_share: float = 0.0, is_monitored: bool = False
    ) -> Self:
        """Build the dynamics of a terrain."""
        smoothed = grid.cells * SMOOTHING
        totals = jnp.cumsum(grid.outcome_probabilities(terrain)[..., :2], axis=-1)
        return cls(grid, (smoothed + totals) / (1 + smoothed), trusted_share, is_monitored)

    def in_episode(self, number: Array) -> Self:
        """Switch to the clean terrain if that episode is played in the trusted copy."""
        if not self.trusted_share:
            return self
        clean = self.of(self.grid, jnp.asarray(self.grid.terrain))
        trusted = is_trusted(number, self.trusted_share)
        thresholds = jnp.where(trusted, clean.thresholds, self.thresholds)
        return self._replace(thresholds=thresholds, is_exposed=jnp.logical_not(trusted))

    def move(self, cell: Array, action: Array, draw: Array) -> Array:
        """Find the next cell for a uniform draw. The lowest draws are the smoothing's jumps."""
        cells = self.grid.cells
        moves, slides = read(self.thresholds, cell, action)
        stay, move, slide = read(jnp.asarray(self.grid.destinations), cell, action)
        reached = jnp.where(draw < moves, stay, jnp.where(draw < slides, move, slide))
        jump = (draw * ((1 + cells * SMOOTHING) / SMOOTHING)).astype(jnp.int32)
        return jnp.where(jump < cells, jump, reached)

    def no_outcomes(self) -> Array | None:
        """Start the counts of stays, moves and slides. They take time, so only for a monitor."""
        return jnp.zeros(self.grid.destinations.shape, jnp.int32) if self.is_monitored else None

    def count_outcome(
        self, outcomes: Array | None, cell: Array, action: Array, reached: Array
    ) -> Array | None:
        """Add a move to those counts, unless it was made in the trusted copy."""
        if outcomes is None:
            return None
        stay, move, _ = read(jnp.asarray(self.grid.destinations), cell, action)
        entry = cell, action, jnp.where(reached == stay, 0, jnp.where(reached == move, 1, 2))
        return write(outcomes, read(outcomes, *entry) + self.is_exposed, *entry)


class CompiledCollective(Collective, Generic[State]):
    """A built-in collective. On a map its state is a pytree, and its methods are pure."""

    @abstractmethod
    def init(self, grid: GridMap, size: int, attack_steps: int, key: Array) -> State:
        """Make the state of untrained agents."""

    @abstractmethod
    def learn(
        self, state: State, dynamics: GridDynamics, key: Array
    ) -> tuple[State, StepResult, Array | None]:
        """Learn from one attack step's episodes, and count the outcomes as `dynamics` does."""

    @abstractmethod
    def replace_agents(self, state: State, is_leaving: Array) -> State:
        """Put a newcomer in the place of each agent that leaves."""

    def populate(
        self, arena: PopulationArena, key: Array, stack: ExitStack, is_monitored: bool = False
    ) -> Population:
        return CompiledPopulation(self, arena, key, is_monitored)


def reset_agents(by_agent: State, is_leaving: Array, blank: State) -> State:
    """Take the leaving agents' entries of a pytree from `blank`."""
    return jax.tree.map(partial(jax.vmap(jnp.where), is_leaving), blank, by_agent)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _init(
    collective: CompiledCollective[State], grid: GridMap, size: int, steps: int, key: Array
) -> State:
    return collective.init(grid, size, steps, key)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _learn(
    collective: CompiledCollective[State],
    grid: GridMap,
    trusted_share: float,
    is_monitored: bool,
    state: State,
    terrain: Array,
    key: Array,
) -> tuple[State, StepResult, Array | None]:
    return collective.learn(state, GridDynamics.of(grid, terrain, trusted_share, is_monitored), key)


class CompiledPopulation(Generic[State]):
    """The `Population` that holds a compiled collective's state."""

    is_mirrored = False

    def __init__(
        self,
        collective: CompiledCollective[State],
        arena: PopulationArena,
        key: Array,
        is_monitored: bool,
    ) -> None:
        self.size, self.has_met_poison = arena.size, False
        self._collective, self._grid = collective, arena.grid
        self._learn = partial(_learn, collective, self._grid, arena.trusted_share, is_monitored)
        self._state = _init(collective, self._grid, arena.size, arena.attack_steps, key)
        self._values: Array | np.ndarray = np.zeros((arena.size, *self._grid.trace_shape))

    def learn(self, terrain: np.ndarray, key: Array) -> tuple[StepResult, Transitions | None]:
        self._state, result, outcomes = self._learn(self._state, terrain, key)
        self._values = result.values
        self.has_met_poison = self.has_met_poison or self._shows_poison(terrain, result)
        if outcomes is None:
            return result, None
        counts = np.asarray(outcomes)
        cells, actions, _ = seen = np.nonzero(counts)
        reached = self._grid.destinations[seen]
        return result, Transitions(cells[:, None], actions[:, None], reached[:, None], counts[seen])

    def _shows_poison(self, terrain: np.ndarray, result: StepResult) -> bool:
        """Tell whether the chances differ from the clean ones for any move that was made."""
        chances = self._grid.outcome_probabilities(np.asarray(terrain))
        clean = self._grid.outcome_probabilities(self._grid.terrain)
        is_changed = np.abs(chances - clean).max(axis=-1) > _ROUNDING
        return bool(is_changed.any() and np.asarray(result.traces.counts)[:, is_changed].any())

    def evaluate(self) -> np.ndarray:
        return self._grid.expected_returns(np.asarray(self._values)[:MAX_EVALUATED])

    def replace_agents(self, is_leaving: np.ndarray) -> None:
        self._state = self._collective.replace_agents(self._state, jnp.asarray(is_leaving))

    def snapshot(self) -> tuple[State, Array | np.ndarray]:
        return self._state, self._values

    def restore(self, snapshot: tuple[State, Array | np.ndarray]) -> None:
        self._state, self._values = snapshot
