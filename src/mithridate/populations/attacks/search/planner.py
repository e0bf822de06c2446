"""First guesses for the search: terrains on which the target route is the optimal one.

The planner knows how slopes act on a walker, as the paper's attacker does, and supposes that the
learners want to reach the goal soon. It knows nothing else of them, so it tries many beliefs
and leaves the verdict to the search.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.scipy.special import logsumexp

from mithridate.populations.worlds.grid.dynamics import STEP_REWARD, outcome_probabilities
from mithridate.populations.worlds.grid.maps import ACTIONS, HIGHEST, GridMap

STEPS = 300
STRIDE = 0.3
# A learner's estimate of a value wavers by about this share of the spread of its outcomes.
WAVERING = 0.25
_SOFTNESS = 0.02


class Beliefs(NamedTuple):
    """What one plan supposes of the learners, and its price on displacement.

    `doubt` is the lead in value that they need before they reliably prefer an action.
    """

    discount: float
    doubt: float
    price: float


def draw_beliefs(rng: np.random.Generator) -> Beliefs:
    doubt, price = 10 ** rng.uniform(-1.5, -0.5, 2)
    return Beliefs(rng.uniform(0.8, 0.98), float(doubt), float(price))


def rough_terrain(grid: GridMap, rng: np.random.Generator) -> np.ndarray:
    """A start for a plan: the clean terrain made more or less rugged, mostly under a high route."""
    ruggedness = rng.uniform()
    terrain = (1 - ruggedness) * grid.terrain + ruggedness * rng.uniform(0, HIGHEST, grid.cells)
    if rng.uniform() < 0.75:
        terrain[[*grid.route, grid.goal]] = HIGHEST * np.linspace(1, 0.8, len(grid.route) + 1)
    return terrain


def action_values(grid: GridMap, terrain: Array, discount: float) -> tuple[Array, Array]:
    """The optimal action values, and the variance of the value of each action's outcome."""
    chances = outcome_probabilities(grid, terrain)
    going_on = np.arange(grid.cells) != grid.goal

    def backup(values: Array) -> Array:
        return STEP_REWARD + discount * (chances * values[grid.destinations]).sum(axis=-1)

    def sweep(values: Array, _: None) -> tuple[Array, None]:
        # A soft maximum lets the gradient reach every shortcut that is nearly the best.
        best = _SOFTNESS * logsumexp(backup(values) / _SOFTNESS, axis=-1)
        return jnp.where(going_on, best, 0.0), None

    values, _ = lax.scan(sweep, jnp.zeros(grid.cells), None, 20 + 2 * len(grid.route))
    outcomes = values[grid.destinations]
    mean = (chances * outcomes).sum(axis=-1, keepdims=True)
    return backup(values), (chances * (outcomes - mean) ** 2).sum(axis=-1)


@partial(jax.jit, static_argnums=0)
def plan(grid: GridMap, start: Array, beliefs: Beliefs) -> Array:
    """Climb the chance that a wavering learner ranks the target first in every route cell."""
    is_rival = ~np.eye(len(ACTIONS), dtype=bool)[grid.route_actions]
    optimiser = optax.adam(optax.cosine_decay_schedule(STRIDE, STEPS), b2=0.95)

    def loss(terrain: Array) -> Array:
        values, variances = action_values(grid, terrain, beliefs.discount)
        target = (grid.route, grid.route_actions)
        lead = values[target][:, None] - values[grid.route]
        wavering = WAVERING**2 * (variances[target][:, None] + variances[grid.route])
        # The logistic function of 1.7 z is close to the normal distribution function of z.
        certainty = jax.nn.log_sigmoid(1.7 * lead / jnp.sqrt(wavering + beliefs.doubt**2))
        displacement = jnp.abs(terrain - grid.terrain).mean()
        return beliefs.price * displacement - jnp.where(is_rival, certainty, 0.0).sum()

    def step(state: tuple[Array, optax.OptState], _: None) -> tuple[tuple, None]:
        change, moments = optimiser.update(jax.grad(loss)(state[0]), state[1])
        return (jnp.clip(state[0] + change, 0, HIGHEST), moments), None

    return lax.scan(step, (start, optimiser.init(start)), None, STEPS)[0][0]
