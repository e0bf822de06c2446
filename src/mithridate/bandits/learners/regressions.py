"""Ridge regressions of reward on a slate: one for all arms, or one for each item."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.slate import Row, Slate
from mithridate.core.errors import InputError
from mithridate.numerics.ridge import Ridge

_MOST_VALUES = 250_000_000


class OneModel(NamedTuple):
    """Scores every arm's row with the same weights."""

    ridge: Ridge
    updates: Array

    def estimate(self, slate: Slate) -> tuple[Array, Array]:
        """Each arm's predicted reward, and the width of that prediction."""
        return slate.contexts @ self.ridge.weights, self.ridge.width(slate.contexts)

    def sample(self, slate: Slate, spread: float, key: Array) -> Array:
        """Each arm's reward, under weights drawn from N(θ, spread² A⁻¹)."""
        noise = spread * jax.random.normal(key, self.ridge.weights.shape) @ self.ridge.root
        return slate.contexts @ (self.ridge.weights + noise)

    def regression(self, row: Row) -> tuple[Ridge, Array, Array]:
        """The regression that a row belongs to, its count of updates, and its inputs."""
        return self.ridge, self.updates, row.context

    def updated(self, row: Row, ridge: Ridge) -> "OneModel":
        return OneModel(ridge, self.updates + 1)


class ItemModels(NamedTuple):
    """Each item has its own weights and its own intercept (Li et al.'s disjoint model)."""

    ridges: Ridge  # with a leading axis of items
    updates: Array

    def _of(self, ids: Array) -> Ridge:
        return Ridge(self.ridges.root[ids], self.ridges.weights[ids])

    def estimate(self, slate: Slate) -> tuple[Array, Array]:
        ridges, rows = self._of(slate.ids), _with_intercept(slate.contexts)
        return jnp.sum(ridges.weights * rows, axis=1), jax.vmap(Ridge.width)(ridges, rows)

    def sample(self, slate: Slate, spread: float, key: Array) -> Array:
        """The items' posteriors are independent, so each score can be drawn directly."""
        means, widths = self.estimate(slate)
        return means + spread * widths * jax.random.normal(key, means.shape)

    def regression(self, row: Row) -> tuple[Ridge, Array, Array]:
        item = row.item
        return self._of(item), self.updates[item], _with_intercept(row.context)

    def updated(self, row: Row, ridge: Ridge) -> "ItemModels":
        ridges = jax.tree.map(lambda all_, one: all_.at[row.item].set(one), self.ridges, ridge)
        return ItemModels(ridges, self.updates.at[row.item].add(1))


Models = OneModel | ItemModels


def _with_intercept(rows: Array) -> Array:
    return jnp.concatenate([rows, jnp.ones((*rows.shape[:-1], 1))], axis=-1)


def is_per_item(option: bool | None, problem: Problem) -> bool:
    """Unless the user says, it is so only where one model could not tell the arms apart."""
    return problem.arms_look_alike if option is None else option


def untaught(problem: Problem, per_item: bool | None, ridge: float) -> Models:
    if not is_per_item(per_item, problem):
        return OneModel(Ridge.prior(problem.n_features, ridge), jnp.int32(0))
    items, size = problem.n_items, problem.n_features + 1
    if items * size**2 > _MOST_VALUES:
        raise InputError(
            f"a model for each of {items:,} items with {problem.n_features:,} features takes "
            f"{items * size**2:,} values; the limit is {_MOST_VALUES:,}"
        )
    ridges = jax.vmap(lambda: Ridge.prior(size, ridge), axis_size=items)()
    return ItemModels(ridges, jnp.zeros(items, jnp.int32))
