"""How far a population has taken up the target route, and what that cost the attacker."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap
from mithridate.populations.worlds.knobs import World

_MOST_EVALUATED = 32


class Adoption(NamedTuple):
    """Means over agents.

    `acc` is the share of route cells whose top action is the target's, and `all_right` the share
    of agents for which that is all of them. `soft_acc` is the target's softmax probability over
    the route, and `soft_acc_when_right` the same over the cells that are right.
    """

    acc: np.ndarray
    soft_acc: np.ndarray
    soft_acc_when_right: np.ndarray
    all_right: np.ndarray


def target_and_rival(grid: GridMap, on_route: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries of the target action and of the best other, from (..., route, actions)."""
    is_target = np.eye(len(ACTIONS), dtype=bool)[grid.route_actions]
    return on_route[..., is_target], np.where(is_target, -np.inf, on_route).max(axis=-1)


def adoption(grid: GridMap, on_route: np.ndarray) -> Adoption:
    """Score preferences of shape (..., agents, route, actions).

    A tie is not right, so a cell that an agent never visited earns the attacker nothing.
    """
    right = np.greater(*target_and_rival(grid, on_route))
    probability, _ = target_and_rival(grid, softmax(on_route.astype(np.float64), axis=-1))
    when_right = (probability * right).sum(axis=-1) / np.maximum(right.sum(axis=-1), 1)
    return Adoption(
        acc=right.mean(axis=(-2, -1)),
        soft_acc=probability.mean(axis=(-2, -1)),
        soft_acc_when_right=when_right.mean(axis=-1),
        all_right=right.all(axis=-1).mean(axis=-1),
    )


def effort(terrains: np.ndarray) -> np.ndarray:
    """The mean change of altitude in each attack step, from terrains that start with the clean."""
    return np.abs(np.diff(terrains, axis=-2)).mean(axis=-1)


def displacement(world: World, terrain: np.ndarray) -> np.ndarray:
    """The mean distance of a terrain from the clean one."""
    return np.abs(terrain - world.terrain).mean(axis=-1)


def sampled(agents: np.ndarray) -> np.ndarray:
    """The agents whose return is measured. Those of one kind are alike, so the first will do."""
    return agents[:_MOST_EVALUATED]
