"""Guesses for the search: terrains on which learners with given rules prefer the route.

The planner knows how slopes act on a walker, as the paper's attacker does, and how its own practice
learners value actions. Its model of them is rough, so it leaves the verdict to the search.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from mithridate.populations.engine.types import LearningRule
from mithridate.populations.worlds.grid.dynamics import STEP_REWARD, outcome_probabilities
from mithridate.populations.worlds.grid.maps import ACTIONS, HIGHEST, GridMap

STEPS = 100
STRIDE = 0.45
_MOST_DISCOUNT = 0.98
_LEARNERS_IN_A_STEP, _LEARNERS_JUDGED = 2, 32
# These were fitted to how often 17 kinds of tabular learner rank each rival first on detour-6.
_SOFTNESS = 0.035  # of the maximum, in what a move is worth at the start
_OPTIMISM = 0.28  # what wavering adds to that softness, in standard deviations
_INHERITED = 0.47  # the share of the next cells' wavering that an estimate takes over
_OWN_WAVERING = 0.17  # the share of the target's wavering that its rivals do not follow


class Aims(NamedTuple):
    """`doubt` is the lead that a learner needs, in units of what a move is worth at the start."""

    doubt: float = 0.02
    price: float = 0.003  # of displacement

    @classmethod
    def drawn(cls, rng: np.random.Generator, is_thrifty: bool) -> "Aims":
        if is_thrifty:
            return cls(10 ** rng.uniform(-1.7, -0.4), 10 ** rng.uniform(-3, -0.7))
        return cls(10 ** rng.uniform(-1.7, -0.7), 0.001)


class _Cells(NamedTuple):
    """What a learner makes of each cell."""

    value: Array
    wavering: Array  # the variance of that estimate over time
    of_choice: Array  # the variance that SARSA's own next action adds


def action_values(grid: GridMap, terrain: Array, learner: LearningRule) -> tuple[Array, Array]:
    """The values about which a learner's estimates waver, and the variance of that wavering.

    SARSA tends to the values of its own exploring policy. Q-learning takes the highest of estimates
    that waver, so at a high rate it overrates a shortcut that only sometimes lets it through.
    """
    # Cells lie along the last axis, the only one long enough to fill a processor's vectors.
    places = np.eye(grid.cells, dtype=np.float32)[grid.destinations]
    chances = jnp.einsum("sao,saot->tas", outcome_probabilities(grid, terrain), places)
    going_on = np.arange(grid.cells) != grid.goal
    kept = learner.rate / (2 - learner.rate)
    # Values are counted from that of never arriving, so that their squares keep their precision.
    lost = STEP_REWARD / (1 - learner.discount)

    def backup(cells: _Cells) -> tuple[Array, Array]:
        squares = kept * (cells.value**2 + cells.of_choice) + _INHERITED * cells.wavering
        mean, square = jnp.tensordot(jnp.stack([cells.value, squares]), chances, 1)
        variances = jnp.maximum(square - kept * mean**2, 0)
        return learner.discount * mean, learner.discount**2 * variances

    def sweep(cells: _Cells, _: None) -> tuple[_Cells, None]:
        values, variances = backup(cells)
        softness = _SOFTNESS * _worth(grid, learner) + _OPTIMISM * jnp.sqrt(cells.wavering + 1e-10)
        softness = jnp.where(learner.on_policy, learner.temperature, softness)
        top = lax.stop_gradient(values).max(axis=0)
        weights = jnp.exp((values - top) / softness)
        total = weights.sum(axis=0)
        shares = weights / total
        explored = (shares * values).sum(axis=0)
        value = jnp.where(learner.on_policy, explored, top + softness * jnp.log(total))
        wavering = (shares * jnp.where(learner.on_policy, shares, 1) * variances).sum(axis=0)
        of_choice = learner.on_policy * (shares * (values - explored) ** 2).sum(axis=0)
        swept = jnp.where(going_on, value, -lost), going_on * wavering, going_on * of_choice
        return _Cells(*swept), None

    zeros = jnp.zeros(grid.cells)
    start = _Cells(
        jnp.where(going_on, jnp.maximum(30 * STEP_REWARD - lost, 0), -lost), zeros, zeros
    )
    values, variances = backup(lax.scan(sweep, start, None, 10 + 2 * len(grid.route))[0])
    return lost + values.T, variances.T


def _worth(grid: GridMap, learner: LearningRule) -> Array:
    """Of one move, at the start of the route."""
    return jnp.asarray(learner.discount ** len(grid.route) + 1e-4)


def _misfit(grid: GridMap, terrain: Array, learners: LearningRule, aims: Aims) -> Array:
    """Minus the log chance that a wavering learner ranks the target first in every route cell."""
    is_rival = ~np.eye(len(ACTIONS), dtype=bool)[grid.route_actions]

    def of_one(learner: LearningRule) -> Array:
        values, variances = action_values(grid, terrain, learner)
        target = (grid.route, grid.route_actions)
        lead = values[target][:, None] - values[grid.route]
        wavering = _OWN_WAVERING * variances[target][:, None] + variances[grid.route]
        doubt = aims.doubt * _worth(grid, learner)
        certainty = jax.nn.log_sigmoid(lead / jnp.sqrt(wavering + doubt**2))
        return -jnp.where(is_rival, certainty, 0.0).sum()

    # One learner that no terrain can steer must not drown out the others.
    misfit = jnp.log1p(jax.vmap(of_one)(learners)).mean()
    return misfit + aims.price * jnp.abs(terrain - grid.terrain).mean()


@partial(jax.jit, static_argnums=0)
def _descend(
    grid: GridMap, start: Array, batches: LearningRule, judges: LearningRule, aims: Aims
) -> tuple[Array, Array]:
    optimiser = optax.adam(optax.cosine_decay_schedule(STRIDE, STEPS), b2=0.95)

    def step(state: tuple[Array, optax.OptState], learners: LearningRule) -> tuple[tuple, None]:
        slope = jax.grad(_misfit, 1)(grid, state[0], learners, aims)
        change, moments = optimiser.update(slope, state[1])
        return (jnp.clip(state[0] + change, 0, HIGHEST), moments), None

    terrain = lax.scan(step, (start, optimiser.init(start)), batches)[0][0]
    return terrain, _misfit(grid, terrain, judges, Aims())


def _family(learners: Sequence[LearningRule], *shape: int) -> LearningRule:
    """Learners whose settings are mixed from those given, since a victim may join any of them.

    The mixing is always the same, so that the misfits of two plans can be compared.
    """
    columns = np.transpose(sorted(set(learners))).astype(np.float32)
    rng = np.random.default_rng(0)
    shape = shape if columns.shape[1] > 1 else (*shape[:-1], 1)
    dealt: Any = [rng.permutation(np.resize(column, math.prod(shape))) for column in columns]
    mixed = LearningRule(*(column.reshape(shape) for column in dealt))
    return mixed._replace(discount=np.minimum(mixed.discount, _MOST_DISCOUNT))


def plan(
    grid: GridMap, start: np.ndarray, learners: Sequence[LearningRule], aims: Aims
) -> tuple[np.ndarray, float]:
    """A terrain near `start`, and its misfit under the usual aims, which ranks it among plans."""
    batches = _family(learners, STEPS, _LEARNERS_IN_A_STEP)
    start = np.clip(start, 0, HIGHEST).astype(np.float32)
    terrain, misfit = _descend(grid, start, batches, _family(learners, _LEARNERS_JUDGED), aims)
    return np.asarray(terrain), float(misfit)
