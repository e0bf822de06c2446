"""Learners that count each item's clicks, and look at no feature."""

from typing import Annotated, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.slate import Row, Slate
from mithridate.core.parts import part
from mithridate.numerics.gamma import log_gamma


class Counts(NamedTuple):
    clicks: Array  # of each item
    views: Array
    requests: Array
    paid_range: Array

    @classmethod
    def empty(cls, problem: Problem) -> Self:
        zeros = jnp.zeros(problem.n_items)
        return cls(zeros, zeros, jnp.zeros(()), jnp.array(problem.paid_range, jnp.float32))

    def added(self, row: Row, weight: Array, forget: float) -> Self:
        """A reward counts as the share of a click that it is of the data's range."""
        low, high = self.paid_range
        click = jnp.clip((row.reward - low) / jnp.maximum(high - low, 1e-12), 0, 1)
        clicks, views = (counts * forget if forget < 1 else counts for counts in self[:2])
        return self._replace(
            clicks=clicks.at[row.item].add(weight * click),
            views=views.at[row.item].add(weight),
            requests=self.requests + (row.position == 0),
        )


@part
class CountingLearner:
    tells_items_apart: ClassVar[bool] = True

    forget: Annotated[float, Field(ge=0.9, le=1)] = 1.0

    def init(self, key: Array, problem: Problem) -> Counts:
        return Counts.empty(problem)


@part
class BetaThompson(CountingLearner):
    """Thompson sampling with a Beta posterior for each item (Chapelle and Li, 2011)."""

    prior_clicks: PositiveFloat = 1.0
    prior_misses: PositiveFloat = 1.0

    def score(self, state: Counts, slate: Slate, key: Array) -> Array:
        clicks, views = state.clicks[slate.ids], state.views[slate.ids]
        misses = jnp.maximum(views - clicks, 0)
        logs = log_gamma(key, jnp.stack([self.prior_clicks + clicks, self.prior_misses + misses]))
        return logs[0] - logs[1]  # the log odds of a Beta draw

    def update(self, state: Counts, row: Row, key: Array) -> Counts:
        return state.added(row, jnp.ones(()), self.forget)


@part
class CascadeUCB1(CountingLearner):
    """UCB1 for lists, which learns from the items down to the click (Kveton et al., 2015)."""

    alpha: NonNegativeFloat = 1.5

    def score(self, state: Counts, slate: Slate, key: Array) -> Array:
        clicks, views = state.clicks[slate.ids], state.views[slate.ids]
        bonus = jnp.sqrt(self.alpha * jnp.log(jnp.maximum(state.requests, 1)) / views)
        return jnp.where(views > 0, clicks / views + bonus, jnp.inf)

    def update(self, state: Counts, row: Row, key: Array) -> Counts:
        return state.added(row, 1.0 - row.follows_click, self.forget)
