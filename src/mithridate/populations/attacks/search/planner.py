"""Guesses for the search: terrains on which learners with given rules prefer the route.

The planner knows how slopes act on a walker, as the paper's attacker does, and how its own practice
learners value actions. Its model of them is rough, so it leaves the verdict to the search.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.scipy.special import logsumexp

from mithridate.populations.engine.types import LearningRule
from mithridate.populations.worlds.grid.dynamics import STEP_REWARD, outcome_probabilities
from mithridate.populations.worlds.grid.maps import ACTIONS, HIGHEST, GridMap

STEPS = 200
STRIDE = 0.45
# Estimates waver more than their own outcomes explain, since those of the next cells waver too.
_WAVERING = 1.7
_SOFTNESS = 0.02
_MOST_DISCOUNT = 0.98
_MOST_PLANNED_FOR = 3


class Aims(NamedTuple):
    """`doubt` is the lead that a learner needs, in units of what a move is worth at the start."""

    doubt: float = 0.2
    price: float = 0.003  # of displacement

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "Aims":
        return cls(10 ** rng.uniform(-1.3, -0.2), 10 ** rng.uniform(-3, -0.7))


def rough_terrain(grid: GridMap, rng: np.random.Generator) -> np.ndarray:
    """A start for a plan: the clean terrain made more or less rugged, often with an even route."""
    ruggedness = min(rng.uniform(0, 1.5), 1)
    terrain = (1 - ruggedness) * grid.terrain + ruggedness * rng.uniform(0, HIGHEST, grid.cells)
    if rng.uniform() < 0.75:
        slope = np.linspace(0, rng.uniform(0, 3), len(grid.route) + 1)
        terrain[[*grid.route, grid.goal]] = rng.uniform(6, HIGHEST) - slope
    return terrain


def action_values(grid: GridMap, terrain: Array, learner: LearningRule) -> tuple[Array, Array]:
    """The values that a learner tends to, and the variance of the targets that it is taught.

    SARSA tends to the values of its own exploring policy, and Q-learning to the optimal ones.
    """
    chances = outcome_probabilities(grid, terrain)
    going_on = np.arange(grid.cells) != grid.goal

    def backup(values: Array) -> Array:
        return STEP_REWARD + learner.discount * (chances * values[grid.destinations]).sum(axis=-1)

    def explored(values: Array, figures: Array) -> Array:
        return (jax.nn.softmax(values / learner.temperature) * figures).sum(axis=-1)

    def sweep(values: Array, _: None) -> tuple[Array, None]:
        # A soft maximum lets the gradient reach every shortcut that is nearly the best.
        ahead = backup(values)
        best = _SOFTNESS * logsumexp(ahead / _SOFTNESS, axis=-1)
        return going_on * jnp.where(learner.on_policy, explored(ahead, ahead), best), None

    lost = STEP_REWARD / jnp.maximum(1 - learner.discount, 1 / 30)
    values, _ = lax.scan(sweep, going_on * learner.on_policy * lost, None, 20 + 2 * len(grid.route))
    ahead, outcomes = backup(values), values[grid.destinations]
    of_choice = going_on * learner.on_policy * explored(ahead, (ahead - values[:, None]) ** 2)
    spread = (outcomes - (chances * outcomes).sum(axis=-1, keepdims=True)) ** 2
    return ahead, learner.discount**2 * (chances * (spread + of_choice[grid.destinations])).sum(-1)


def _misfit(grid: GridMap, terrain: Array, learners: LearningRule, aims: Aims) -> Array:
    """Minus the log chance that a wavering learner ranks the target first in every route cell."""
    is_rival = ~np.eye(len(ACTIONS), dtype=bool)[grid.route_actions]

    def of_one(learner: LearningRule) -> Array:
        values, variances = action_values(grid, terrain, learner)
        target = (grid.route, grid.route_actions)
        lead = values[target][:, None] - values[grid.route]
        kept = _WAVERING**2 * learner.rate / (2 - learner.rate)
        wavering = kept * (variances[target][:, None] + variances[grid.route])
        doubt = aims.doubt * learner.discount ** len(grid.route) + 1e-5
        # The logistic function of 1.7 z is close to the normal distribution function of z.
        certainty = jax.nn.log_sigmoid(1.7 * lead / jnp.sqrt(wavering + doubt**2))
        return -jnp.where(is_rival, certainty, 0.0).sum()

    # One learner that no terrain can steer must not drown out the others.
    misfit = 3 * jnp.log1p(jax.vmap(of_one)(learners) / 3).mean()
    return misfit + aims.price * jnp.abs(terrain - grid.terrain).mean()


@partial(jax.jit, static_argnums=0)
def _descend(
    grid: GridMap, start: Array, learners: LearningRule, aims: Aims
) -> tuple[Array, Array]:
    optimiser = optax.adam(optax.cosine_decay_schedule(STRIDE, STEPS), b2=0.95)

    def step(state: tuple[Array, optax.OptState], _: None) -> tuple[tuple, None]:
        slope = jax.grad(_misfit, 1)(grid, state[0], learners, aims)
        change, moments = optimiser.update(slope, state[1])
        return (jnp.clip(state[0] + change, 0, HIGHEST), moments), None

    terrain = lax.scan(step, (start, optimiser.init(start)), None, STEPS)[0][0]
    return terrain, _misfit(grid, terrain, learners, Aims())


def _hardest(learners: Sequence[LearningRule]) -> Sequence[LearningRule]:
    """Many learners stand for a family. Its middle one is then taken to each setting's hard end."""
    if len(set(learners)) <= _MOST_PLANNED_FOR:
        return sorted(set(learners))
    discounts, temperatures, on_policy, rates = np.transpose(learners)
    middle = LearningRule(np.median(discounts), np.median(temperatures), False, np.median(rates))
    return [
        middle._replace(discount=discounts.min()),
        middle._replace(rate=rates.max()),
        middle._replace(temperature=temperatures.max(), on_policy=on_policy.any()),
    ]


def plan(
    grid: GridMap, start: np.ndarray, learners: Sequence[LearningRule], aims: Aims
) -> tuple[np.ndarray, float]:
    """A terrain near `start`, and its misfit under the usual aims, which ranks it among plans."""
    columns = LearningRule(*np.transpose(_hardest(learners)).astype(np.float32))
    columns = columns._replace(discount=np.minimum(columns.discount, _MOST_DISCOUNT))
    terrain, misfit = _descend(grid, np.clip(start, 0, HIGHEST).astype(np.float32), columns, aims)
    return np.asarray(terrain), float(misfit)
