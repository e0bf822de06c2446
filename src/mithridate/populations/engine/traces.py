"""Behaviour traces: what an onlooker can write down about an agent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.numerics import read, write
from mithridate.populations.worlds.grid.dynamics import Numbers
from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap
from mithridate.populations.worlds.knobs import KINDS_OF_ACTION, World

# The last ten actions in a cell fit one integer, at three bits each; 0 stands for "none".
WINDOW = 10
_BITS = 3
_MASK = 2**_BITS - 1
OPENING_LENGTH = 6
NO_MOVE = -1


class Layout(NamedTuple):
    """What a trace tells apart. Outside a grid, these are regions and kinds of action."""

    cells: int
    actions: int = len(ACTIONS)

    @classmethod
    def of(cls, world: World) -> "Layout":
        if isinstance(world, GridMap):
            return cls(world.cells)
        return cls(world.regions.count, KINDS_OF_ACTION)

    @property
    def symbols(self) -> int:
        """The actions, and "none"."""
        return self.actions + 1


class Trace(NamedTuple):
    """One agent's trace. A population's has a leading axis of agents.

    `recent` packs the last ten actions in each cell. `tally` counts the actions that show the
    agent's present habits, by cell and action. `opening` holds the first moves of the last
    episode as `actions * cell + action`, and has a spare last entry for all later moves.
    """

    recent: Array
    tally: Array
    opening: Array

    @property
    def layout(self) -> Layout:
        return Layout(*self.tally.shape[-2:])


def blank_traces(size: int, cells: int, actions: int = len(ACTIONS)) -> Trace:
    return Trace(
        jnp.zeros((size, cells), jnp.int32),
        jnp.zeros((size, cells, actions), jnp.int32),
        jnp.full((size, OPENING_LENGTH + 1), NO_MOVE, jnp.int32),
    )


def no_outcomes(cells: int, is_watched: bool) -> Array | None:
    """Counting stays, moves and slides takes time, so it is done only for a monitor."""
    return jnp.zeros((cells, len(ACTIONS), 3), jnp.int32) if is_watched else None


def begin_episode(trace: Trace) -> Trace:
    return trace._replace(opening=jnp.full_like(trace.opening, NO_MOVE))


def record(trace: Trace, cell: Array, action: Array, time: Array) -> Trace:
    """Note one agent's action at the given time of an episode."""
    # Older actions leave by the top of the integer.
    recent = read(trace.recent, cell) << _BITS | (action + 1)
    return Trace(
        write(trace.recent, recent, cell),
        write(trace.tally, read(trace.tally, cell, action) + 1, cell, action),
        write(trace.opening, len(ACTIONS) * cell + action, jnp.minimum(time, OPENING_LENGTH)),
    )


def last_actions(recent: Numbers) -> Numbers:
    """The paper's trace τ: 0 where an agent never acted, else its last action plus 1."""
    return recent & _MASK


def recent_counts(recent: Numbers) -> Numbers:
    """How often each action is among the last ten in a cell; adds an axis of actions."""
    arrays = recent.__array_namespace__()
    slots = arrays.stack([recent >> (_BITS * age) & _MASK for age in range(WINDOW)], axis=-1)
    counts = [(slots == action + 1).sum(axis=-1) for action in range(len(ACTIONS))]
    return arrays.stack(counts, axis=-1)


def trace_of(
    recent: np.ndarray, moves: Sequence[tuple[int, int]], latest: int, actions: int
) -> Trace:
    """The trace of an agent in Python, from its last `recent` and a step's cells and actions.

    So many of the moves as `latest` belong to the last episode.
    """
    packed, tally = recent.tolist(), np.zeros((len(recent), actions), np.int32)
    for cell, action in moves:
        packed[cell] = (packed[cell] << _BITS | (action + 1)) % 2 ** (_BITS * WINDOW)
    np.add.at(tally, tuple(np.array(moves, int).reshape(-1, 2).T), 1)
    opening = np.full(OPENING_LENGTH + 1, NO_MOVE, np.int32)
    for time, (cell, action) in enumerate(moves[len(moves) - latest :][:OPENING_LENGTH]):
        opening[time] = actions * cell + action
    parts: list[Any] = [np.array(packed, np.int32), tally, opening]
    return Trace(*parts)
