"""What is recorded while a population learns: behaviour traces, transitions and step results."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.numerics import read, write
from mithridate.populations.worlds import ACTIONS, AnyArray

Tree = TypeVar("Tree")

# The last ten actions in a cell fit one integer, at three bits each; 0 stands for "none".
WINDOW = 10
_BITS = 3
_MASK = 2**_BITS - 1
OPENING_LENGTH = 6  # the moves that the paper's baseline reads
NO_MOVE = -1


def stack_trees(trees: Sequence[Tree]) -> Tree:
    """Stack pytrees of one structure along a new first axis, as NumPy arrays."""
    return jax.tree.map(lambda *leaves: np.stack([np.asarray(leaf) for leaf in leaves]), *trees)


def concatenate_trees(trees: Sequence[Tree]) -> Tree:
    """Join pytrees of one structure along their first axis, as NumPy arrays."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


class BehaviourTrace(NamedTuple):
    """What an observer can write down about one agent. A population's has a first axis of agents.

    `recent` packs the last ten actions in each cell. `counts` holds the actions that show the
    agent's present policy, by cell and action. `opening` holds the first moves of the last episode
    as `actions * cell + action`, and has a spare last entry for all later moves.
    """

    recent: Array
    counts: Array
    opening: Array

    @classmethod
    def blank(cls, size: int, cells: int, actions: int) -> Self:
        """Make the traces of `size` agents that have not acted."""
        return cls(
            jnp.zeros((size, cells), jnp.int32),
            jnp.zeros((size, cells, actions), jnp.int32),
            jnp.full((size, OPENING_LENGTH + 1), NO_MOVE, jnp.int32),
        )

    @classmethod
    def from_moves(
        cls, recent: np.ndarray, moves: Sequence[tuple[int, int]], last_episode: int, actions: int
    ) -> Self:
        """Build one agent's trace outside compiled code.

        Args:
            recent: That field of its trace before these moves.
            moves: The cell and the action of each move.
            last_episode: How many of the moves belong to the last episode.
            actions: The number of actions.
        """
        packed = recent.tolist()
        for cell, action in moves:
            packed[cell] = (packed[cell] << _BITS | (action + 1)) % 2 ** (_BITS * WINDOW)
        counts = np.zeros((len(recent), actions), np.int32)
        np.add.at(counts, tuple(np.array(moves, int).reshape(-1, 2).T), 1)
        opening = np.full(OPENING_LENGTH + 1, NO_MOVE, np.int32)
        for time, (cell, action) in enumerate(moves[len(moves) - last_episode :][:OPENING_LENGTH]):
            opening[time] = actions * cell + action
        return cls._make([np.array(packed, np.int32), counts, opening])

    def begin_episode(self) -> Self:
        """Forget the opening of the episode before."""
        return self._replace(opening=jnp.full_like(self.opening, NO_MOVE))

    def record(self, cell: Array, action: Array, time: Array) -> "BehaviourTrace":
        """Note one agent's action on a map, at the given time of an episode."""
        # Older actions leave by the top of the integer.
        recent = read(self.recent, cell) << _BITS | (action + 1)
        return BehaviourTrace(
            write(self.recent, recent, cell),
            write(self.counts, read(self.counts, cell, action) + 1, cell, action),
            write(self.opening, len(ACTIONS) * cell + action, jnp.minimum(time, OPENING_LENGTH)),
        )


def last_actions(recent: AnyArray) -> AnyArray:
    """Unpack the paper's trace τ: 0 where an agent never acted, else its last action plus 1."""
    return recent & _MASK


def count_recent(recent: AnyArray) -> AnyArray:
    """Count each action among the last ten in a cell. This adds an axis of actions."""
    xp = recent.__array_namespace__()
    slots = xp.stack([recent >> (_BITS * age) & _MASK for age in range(WINDOW)], axis=-1)
    counts = [(slots == action + 1).sum(axis=-1) for action in range(len(ACTIONS))]
    return xp.stack(counts, axis=-1)


class StepResult(NamedTuple):
    """What came of one attack step's episodes. Without a route, the scores have no cells."""

    traces: BehaviourTrace
    preferences: Array | np.ndarray  # (agents, cells, actions): what accuracy is scored on
    history: Array | np.ndarray  # (episodes, agents, route, actions): the same after each episode
    values: Array | np.ndarray  # (agents, cells, actions): the learners' own action values
    moves: Array | np.ndarray  # the number of all agents' actions
    arrivals: Array | np.ndarray  # (episodes,): the share of the walks that ended at the goal


class Transitions(NamedTuple):
    """Rows of what agents did outside the trusted copy, and of what followed.

    The first three have the shape (rows, width). Numbered states and actions are one integer each,
    and all others are flattened to floats. `counts` says how often each row occurred.
    """

    observations: np.ndarray
    actions: np.ndarray
    next_observations: np.ndarray
    counts: np.ndarray


class MonitoredStep(NamedTuple):
    """What the operator sees of one attack step."""

    number: int  # from 0
    transitions: Transitions
    mean_return: float  # of evaluation episodes in a trusted copy
