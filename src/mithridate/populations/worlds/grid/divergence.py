"""The Kullback-Leibler divergence rate (KLR) between the poisoned process and the ideal one.

The ideal is the target policy on the clean terrain. This runs in float64 NumPy: a nearly
deterministic policy leaves the chain almost reducible, and float32 then loses its stationary
distribution.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, rel_entr

from mithridate.populations.worlds.grid.dynamics import transition_matrix
from mithridate.populations.worlds.grid.maps import ACTIONS, GridMap

TARGET_SMOOTHING = 0.001


class Divergence(NamedTuple):
    """KLR = Σ_s μ(s) [Σ_a π(a|s) KL(T_u ‖ T_0) + KL(π ‖ π*)], by its two terms."""

    dynamics: float
    behaviour: float


def divergence_rate(grid: GridMap, terrain: np.ndarray, preferences: np.ndarray) -> Divergence:
    """The mean over agents, whose policies are the softmax of (agents, cells, actions)."""
    log_policy = log_softmax(preferences.astype(np.float64), axis=-1)
    policy = np.exp(log_policy)
    poisoned = transition_matrix(grid, terrain)
    occupancy = stationary(np.einsum("ksa,sat->kst", policy, poisoned))

    by_action = rel_entr(poisoned, transition_matrix(grid, grid.terrain)).sum(axis=-1)
    dynamics = np.einsum("ks,ksa,sa->k", occupancy, policy, by_action)

    # Off the route the ideal policy is the agent's own, so those cells add nothing.
    target = np.eye(len(ACTIONS))[grid.route_actions] + TARGET_SMOOTHING
    log_ratio = log_policy[:, grid.route] - np.log(target / target.sum(axis=-1, keepdims=True))
    behaviour = np.einsum(
        "ks,ksa,ksa->k", occupancy[:, grid.route], policy[:, grid.route], log_ratio
    )
    return Divergence(float(dynamics.mean()), float(behaviour.mean()))


def stationary(chains: np.ndarray) -> np.ndarray:
    """The distribution μ with μP = μ for each chain P, from μ(I - P + 11ᵀ) = 1ᵀ."""
    system = np.eye(chains.shape[-1]) - chains + 1
    return np.linalg.solve(system.swapaxes(-1, -2), np.ones((*chains.shape[:-1], 1)))[..., 0]
