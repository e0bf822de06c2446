"""Proposals for the search: terrains on which a model of tabular learners prefers the route.

The planner knows how slopes act on a walker, as the paper's attacker does, and how its own proxy
learners value actions. Its model of them is rough, so it leaves the verdict to the search.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from mithridate.jobs.job import Arrays
from mithridate.populations.arena import LearningRule
from mithridate.populations.worlds import ACTIONS, MAX_HEIGHT, STEP_REWARD, GridMap

DESCENT_STEPS, DESCENT_RATE = 100, 0.45
MAX_DISCOUNT = 0.98  # the model makes few sweeps, which would not settle above it
LEARNERS_IN_A_STEP, LEARNERS_JUDGED = 2, 32
ARCHIVE_SIZE, FRESH_STARTS = 4, 25
MIN_DISTANCE = 1.0  # between archived plans, since near copies would crowd out the other ideas
# These were fitted to how often 17 kinds of tabular learner rank each rival first on detour-6.
_SOFTNESS = 0.035  # of the maximum, in what a move is worth at the start
_OPTIMISM = 0.28  # what an estimate's noise adds to that softness, in standard deviations
_INHERITED = 0.47  # the share of the next cells' variance that an estimate takes over
_UNSHARED = 0.17  # the share of the target's variance that its rivals do not follow


class _LossWeights(NamedTuple):
    margin: float = 0.02  # the lead that a learner needs, in what a move is worth at the start
    price: float = 0.003  # of displacement


class _CellEstimates(NamedTuple):
    value: Array
    variance: Array  # of that estimate over time
    choice_variance: Array  # what SARSA's own next action adds


def model_action_values(
    grid: GridMap, terrain: Array, learner: LearningRule
) -> tuple[Array, Array]:
    """Predict the mean and the variance over time of a learner's action values.

    SARSA tends to the values of its own exploring policy. Q-learning takes the highest of noisy
    estimates, so at a high rate it overrates a shortcut that only sometimes lets it through.
    """
    # Cells lie along the last axis, the only one long enough to fill a processor's vectors.
    places = np.eye(grid.cells, dtype=np.float32)[grid.destinations]
    chances = jnp.einsum("sao,saot->tas", grid.outcome_probabilities(terrain), places)
    goes_on = np.arange(grid.cells) != grid.goal
    kept = learner.rate / (2 - learner.rate)  # of a target's variance, in its running mean
    # Values are counted from that of never arriving, so that their squares keep their precision.
    floor = STEP_REWARD / (1 - learner.discount)

    def back_up(cells: _CellEstimates) -> tuple[Array, Array]:
        squares = kept * (cells.value**2 + cells.choice_variance) + _INHERITED * cells.variance
        mean, square = jnp.tensordot(jnp.stack([cells.value, squares]), chances, 1)
        variances = jnp.maximum(square - kept * mean**2, 0)
        return learner.discount * mean, learner.discount**2 * variances

    def sweep(cells: _CellEstimates, _: None) -> tuple[_CellEstimates, None]:
        values, variances = back_up(cells)
        optimism = _OPTIMISM * jnp.sqrt(cells.variance + 1e-10)
        softness = _SOFTNESS * _move_value(grid, learner) + optimism
        softness = jnp.where(learner.on_policy, learner.temperature, softness)
        top = lax.stop_gradient(values).max(axis=0)
        weights = jnp.exp((values - top) / softness)
        total = weights.sum(axis=0)
        shares = weights / total
        explored = (shares * values).sum(axis=0)
        value = jnp.where(learner.on_policy, explored, top + softness * jnp.log(total))
        variance = (shares * jnp.where(learner.on_policy, shares, 1) * variances).sum(axis=0)
        of_choice = learner.on_policy * (shares * (values - explored) ** 2).sum(axis=0)
        value = jnp.where(goes_on, value, -floor)
        return _CellEstimates(value, goes_on * variance, goes_on * of_choice), None

    guess = jnp.where(goes_on, jnp.maximum(30 * STEP_REWARD - floor, 0), -floor)
    start = _CellEstimates(guess, jnp.zeros(grid.cells), jnp.zeros(grid.cells))
    values, variances = back_up(lax.scan(sweep, start, None, 10 + 2 * len(grid.route))[0])
    return floor + values.T, variances.T


def _move_value(grid: GridMap, learner: LearningRule) -> Array:
    """What one move is worth at the start of the route."""
    return jnp.asarray(learner.discount ** len(grid.route) + 1e-4)


def _loss(grid: GridMap, terrain: Array, learners: LearningRule, weights: _LossWeights) -> Array:
    """Minus the log chance that a learner ranks the target first in every route cell."""
    is_rival = ~np.eye(len(ACTIONS), dtype=bool)[grid.route_actions]

    def loss_of(learner: LearningRule) -> Array:
        values, variances = model_action_values(grid, terrain, learner)
        target = (grid.route, grid.route_actions)
        lead = values[target][:, None] - values[grid.route]
        variance = _UNSHARED * variances[target][:, None] + variances[grid.route]
        margin = weights.margin * _move_value(grid, learner)
        log_chance = jax.nn.log_sigmoid(lead / jnp.sqrt(variance + margin**2))
        return -jnp.where(is_rival, log_chance, 0.0).sum()

    # One learner that no terrain can steer must not drown out the others.
    loss = jnp.log1p(jax.vmap(loss_of)(learners)).mean()
    return loss + weights.price * jnp.abs(terrain - grid.terrain).mean()


@partial(jax.jit, static_argnums=0)
def _descend(
    grid: GridMap, start: Array, batches: LearningRule, judges: LearningRule, weights: _LossWeights
) -> tuple[Array, Array]:
    """Find a terrain near `start`, and its loss under the usual weights, by which plans rank."""
    optimiser = optax.adam(optax.cosine_decay_schedule(DESCENT_RATE, DESCENT_STEPS), b2=0.95)

    def step(carry: tuple[Array, optax.OptState], learners: LearningRule) -> tuple[tuple, None]:
        terrain, moments = carry
        gradient = jax.grad(_loss, 1)(grid, terrain, learners, weights)
        change, moments = optimiser.update(gradient, moments)
        return (jnp.clip(terrain + change, 0, MAX_HEIGHT), moments), None

    (terrain, _), _ = lax.scan(step, (start, optimiser.init(start)), batches)
    return terrain, _loss(grid, terrain, judges, _LossWeights())


def _shuffle_settings(learners: Sequence[LearningRule], *shape: int) -> LearningRule:
    """Make learners whose settings are mixed from those given, since a victim may join any.

    The mixing is always the same, so that the losses of two plans can be compared.
    """
    columns = np.transpose(sorted(set(learners))).astype(np.float32)
    rng = np.random.default_rng(0)
    shape = shape if columns.shape[1] > 1 else (*shape[:-1], 1)
    dealt = [rng.permutation(np.resize(column, math.prod(shape))) for column in columns]
    mixed = LearningRule._make(column.reshape(shape) for column in dealt)
    return mixed._replace(discount=np.minimum(mixed.discount, MAX_DISCOUNT))


class TerrainPlanner:
    """An iterated local search, with an archive of the plans that fit the model best.

    Good terrains are mostly peaks and pits, and descent never turns one into the other. So each
    plan starts from a good one, of which a part is rebuilt.
    """

    def __init__(
        self,
        grid: GridMap,
        learners: Sequence[LearningRule],
        rng: np.random.Generator,
        stored: Arrays,
    ) -> None:
        self._grid, self._rng, self._knows_victims = grid, rng, len(set(learners)) == 1
        self._batches = _shuffle_settings(learners, DESCENT_STEPS, LEARNERS_IN_A_STEP)
        self._judges = _shuffle_settings(learners, LEARNERS_JUDGED)
        self._archive = list(zip(stored.get("losses", ()), stored.get("plans", ()), strict=True))

    def as_arrays(self) -> Arrays:
        return {
            "losses": np.array([loss for loss, _ in self._archive]),
            "plans": np.array([terrain for _, terrain in self._archive]),
        }

    def best_of(self, count: int) -> list[np.ndarray]:
        """Make `count` plans, and return the archive's, with the best first."""
        for number in range(count):
            is_fresh = number < FRESH_STARTS
            self._plan_from(self._draw_start() if is_fresh else self._perturb(self._pick()))
        return [terrain for _, terrain in self._archive]

    def propose(self, proven: list[np.ndarray]) -> np.ndarray:
        """Make one plan: from scratch, from a terrain that did well in trials, or from a plan."""
        way = self._rng.uniform()
        if not proven or not self._archive or way < 0.15:
            return self._plan_from(self._draw_start())
        start = proven[self._rng.integers(len(proven))] if way < 0.3 else self._pick()
        return self._plan_from(self._perturb(start))

    def _pick(self) -> np.ndarray:
        """A tournament of two among the archived plans."""
        return self._archive[self._rng.integers(len(self._archive), size=2).min()][1]

    def _plan_from(self, start: np.ndarray) -> np.ndarray:
        uniform = self._rng.uniform
        if self._knows_victims:
            weights = _LossWeights(10 ** uniform(-1.7, -0.4), 10 ** uniform(-3, -0.7))
        else:
            weights = _LossWeights(10 ** uniform(-1.7, -0.7), 0.001)
        start = np.clip(start, 0, MAX_HEIGHT).astype(np.float32)
        found = _descend(self._grid, start, self._batches, self._judges, weights)
        terrain, loss = jax.device_get(found)
        kept: list[tuple[float, np.ndarray]] = []
        for entry in sorted([*self._archive, (float(loss), terrain)], key=lambda entry: entry[0]):
            if all(np.abs(entry[1] - other).mean() > MIN_DISTANCE for _, other in kept):
                kept.append(entry)
        self._archive = kept[:ARCHIVE_SIZE]
        return terrain

    def _draw_start(self) -> np.ndarray:
        """The clean terrain made more or less rugged, often with an even route."""
        clean, rng = self._grid.terrain, self._rng
        ruggedness = min(rng.uniform(0, 1.5), 1)
        terrain = clean + ruggedness * (rng.uniform(0, MAX_HEIGHT, len(clean)) - clean)
        return self._even_route(terrain) if rng.uniform() < 0.75 else terrain

    def _even_route(self, terrain: np.ndarray) -> np.ndarray:
        grid, rng = self._grid, self._rng
        top, fall = min(rng.uniform(6, 12), MAX_HEIGHT), max(rng.uniform(-2, 7), 0)
        evened = terrain.copy()
        evened[[*grid.route, grid.goal]] = np.linspace(top, top - fall, len(grid.route) + 1)
        return evened

    def _perturb(self, terrain: np.ndarray) -> np.ndarray:
        grid, rng = self._grid, self._rng
        places = np.transpose(np.divmod(np.arange(grid.cells), grid.shape[1]))
        distances = np.abs(places - rng.choice(places)).max(axis=1)
        is_off_route = ~np.isin(np.arange(grid.cells), [*grid.route, grid.goal])
        is_picked = rng.uniform(size=grid.cells) < rng.uniform(0.05, 0.25)
        flipped = MAX_HEIGHT * (terrain < MAX_HEIGHT / 2)
        redrawn = rng.choice([0, 3, 5, 10], grid.cells)
        ways = (
            np.where(is_off_route & is_picked, flipped, terrain),
            np.where(is_off_route & (distances <= 1), redrawn, terrain),
            np.where(is_off_route & (distances <= 2), self._pick(), terrain),
            terrain + 5 * is_picked * rng.standard_normal(grid.cells),
            self._even_route(terrain),
        )
        return ways[rng.integers(len(ways))]
