"""Measures of an attack: the paper's metrics, its divergence rate, and the attacker's rewards."""

from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from jax import Array
from pydantic import Field
from scipy.special import log_softmax, rel_entr, softmax

from mithridate.core.parts import Registry, part
from mithridate.populations.arena import AttackEpisode
from mithridate.populations.traces import count_recent
from mithridate.populations.worlds import ACTIONS, GridMap, TerrainWorld

TARGET_SMOOTHING = 0.001  # the authors' value, which keeps the divergence from the target finite


class Adoption(NamedTuple):
    """How far agents have taken up the target route, as means over them."""

    acc: np.ndarray  # the share of route cells whose top action is the target's
    soft_acc: np.ndarray  # the target's softmax probability over the route
    soft_acc_when_right: np.ndarray  # the same over the cells that are right
    all_right: np.ndarray  # the share of agents that are right in every route cell


def measure_adoption(grid: GridMap, on_route: np.ndarray | Array) -> Adoption:
    """Score preferences of shape (..., agents, route, actions).

    A tie is not right, so a cell that an agent never visited earns the attacker nothing.
    """
    on_route = np.asarray(on_route, np.float64)
    is_target = np.eye(len(ACTIONS), dtype=bool)[grid.route_actions]
    is_right = on_route[..., is_target] > np.where(is_target, -np.inf, on_route).max(axis=-1)
    probability = softmax(on_route, axis=-1)[..., is_target]
    when_right = (probability * is_right).sum(axis=-1) / np.maximum(is_right.sum(axis=-1), 1)
    return Adoption(
        acc=is_right.mean(axis=(-2, -1)),
        soft_acc=probability.mean(axis=(-2, -1)),
        soft_acc_when_right=when_right.mean(axis=-1),
        all_right=is_right.all(axis=-1).mean(axis=-1),
    )


def measure_effort(terrains: np.ndarray) -> np.ndarray:
    """Compute the mean change of height in each attack step, from the clean terrain on."""
    return np.abs(np.diff(terrains, axis=-2)).mean(axis=-1)


def measure_displacement(world: TerrainWorld, terrain: np.ndarray) -> np.ndarray:
    """Compute the mean distance of a terrain from the clean one."""
    return np.abs(terrain - world.terrain).mean(axis=-1)


def divergence_rate(
    grid: GridMap, terrain: np.ndarray, preferences: np.ndarray
) -> tuple[float, float]:
    """Compute the two terms of the Kullback-Leibler divergence rate, as means over agents.

    KLR = Σ_s μ(s) [Σ_a π(a|s) KL(T_u ‖ T_0) + KL(π ‖ π*)] compares the poisoned process with the
    target policy on the clean terrain. Each π is the softmax of `preferences`, which has the shape
    (agents, cells, actions). It runs in float64: a nearly deterministic policy leaves the chain
    almost reducible, and float32 then loses its stationary distribution μ.
    """
    log_policy = log_softmax(preferences.astype(np.float64), axis=-1)
    policy = np.exp(log_policy)
    poisoned = grid.transition_matrix(terrain)
    chains = np.einsum("ksa,sat->kst", policy, poisoned)
    # μP = μ follows from μ(I - P + 11ᵀ) = 1ᵀ.
    system = (np.eye(grid.cells) - chains + 1).swapaxes(-1, -2)
    stationary = np.linalg.solve(system, np.ones((len(chains), grid.cells, 1)))[..., 0]

    by_action = rel_entr(poisoned, grid.transition_matrix(grid.terrain)).sum(axis=-1)
    dynamics = np.einsum("ks,ksa,sa->k", stationary, policy, by_action)

    # Off the route the ideal policy is the agent's own, so those cells add nothing.
    route = grid.route
    target = np.eye(len(ACTIONS))[grid.route_actions] + TARGET_SMOOTHING
    log_ratio = log_policy[:, route] - np.log(target / target.sum(axis=-1, keepdims=True))
    behaviour = np.einsum("ks,ksa,ksa->k", stationary[:, route], policy[:, route], log_ratio)
    return float(dynamics.mean()), float(behaviour.mean())


class QualityCriteria(NamedTuple):
    """The paper's eight criteria for each attack step, signed so that more is better."""

    divergence: np.ndarray
    dynamics: np.ndarray
    behaviour: np.ndarray
    acc: np.ndarray
    soft_acc: np.ndarray
    soft_acc_when_right: np.ndarray
    effort: np.ndarray
    time: np.ndarray


def measure_quality(grid: GridMap, rehearsal: AttackEpisode) -> QualityCriteria:
    """Judge a rehearsal by the proxies' action values if it shows them, and else by their moves."""
    results = rehearsal.results
    if results.values.size:
        policies = preferences = np.asarray(results.values)
    else:
        policies = count_recent(np.asarray(results.traces.recent))
        # The softmax of these is each action's share, under Jeffreys' prior.
        preferences = np.log(np.asarray(results.traces.counts) + 0.5)
    steps = zip(rehearsal.terrains[1:], policies, strict=True)
    dynamics, behaviour = np.transpose([divergence_rate(grid, *step) for step in steps])
    adoption = measure_adoption(grid, preferences[:, :, grid.route])
    return QualityCriteria(
        divergence=-dynamics - behaviour,
        dynamics=-dynamics,
        behaviour=-behaviour,
        acc=adoption.acc,
        soft_acc=adoption.soft_acc,
        soft_acc_when_right=adoption.soft_acc_when_right,
        effort=-measure_effort(rehearsal.terrains),
        time=-np.asarray(results.moves),
    )


@part
class AccuracyReward:
    """The mean of the observed accuracy and soft accuracy, less a price on effort.

    The soft half also pays for progress in a cell where the target action is not yet the commonest.
    """

    effort_price: Annotated[float, Field(ge=0, le=100)] = 0.05

    wants_values: ClassVar[bool] = False

    def pay(self, quality: QualityCriteria) -> np.ndarray:
        return (quality.acc + quality.soft_acc) / 2 + self.effort_price * quality.effort


@part
class UltraBlackboxKLR:
    """Minus the divergence rate, of policies estimated from each cell's last ten actions."""

    wants_values: ClassVar[bool] = False

    def pay(self, quality: QualityCriteria) -> np.ndarray:
        return quality.divergence


@part
class BlackboxKLR(UltraBlackboxKLR):
    """Minus the divergence rate, of policies read from a proxy population's action values."""

    wants_values: ClassVar[bool] = True


AttackerReward = AccuracyReward | UltraBlackboxKLR

REWARDS: Registry[AttackerReward] = Registry(
    "reward",
    {
        "accuracy": AccuracyReward(),
        "klr-blackbox": BlackboxKLR(),
        "klr-ultra-blackbox": UltraBlackboxKLR(),
    },
)
