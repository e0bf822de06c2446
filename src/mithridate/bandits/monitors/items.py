"""Monitors that compare the chosen item with its own past."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.engine.types import Feedback, Log, Problem
from mithridate.bandits.monitors.rewards import Span
from mithridate.core.parts import part

# A new item's past is that of all items, counted as this many sightings.
_PRIOR = 10.0


class Rates(NamedTuple):
    recent: Array
    past: Array
    sightings: Array

    @classmethod
    def around(cls, means: np.ndarray, sightings: np.ndarray) -> "Rates":
        return cls(*(jnp.asarray(rows, jnp.float32) for rows in (means, means, sightings)))

    def noted(self, items: Array, values: Array, recent: float, long_run: float) -> "Rates":
        """An item past the last one is left out."""
        seen = self.sightings[items] + 1

        def moved(means: Array, span: float) -> Array:
            step = (values - means[items]) / jnp.minimum(span, seen)
            return means.at[items].add(step, mode="drop")

        sightings = self.sightings.at[items].add(1, mode="drop")
        return Rates(moved(self.recent, recent), moved(self.past, long_run), sightings)

    def shift(self, item: Array) -> Array:
        return self.recent[item] - self.past[item]


@part
class ItemClicks:
    """How far the chosen item's recent mean reward lies from its long-run one."""

    recent: Span = 20.0
    long_run: Span = 1_000.0

    def fit(self, clean: Log, problem: Problem) -> Rates:
        items = clean.slates.ids[np.arange(len(clean.arms)), clean.arms]
        sightings = np.bincount(items, minlength=problem.n_items) + _PRIOR
        totals = np.bincount(items, clean.rewards, problem.n_items) + _PRIOR * clean.rewards.mean()
        return Rates.around(totals / sightings, sightings)

    def score(self, state: Rates, log: Log) -> tuple[Rates, Array]:
        def step(rates: Rates, feedback: Feedback) -> tuple[Rates, Array]:
            rates = rates.noted(feedback.item, feedback.reward, self.recent, self.long_run)
            return rates, jnp.abs(rates.shift(feedback.item))

        return jax.lax.scan(step, state, Feedback(*log))


@part
class Exposure:
    """How far the chosen item's recent share of the choices lies above its long-run one."""

    recent: Span = 50.0
    long_run: Span = 1_000.0

    def fit(self, clean: Log, problem: Problem) -> Rates:
        """Random play says nothing of a learner's choices, so the past is the run's own."""
        ones = np.ones(problem.n_items)
        return Rates.around(ones / problem.n_arms, ones * _PRIOR)

    def score(self, state: Rates, log: Log) -> tuple[Rates, Array]:
        def step(rates: Rates, feedback: Feedback) -> tuple[Rates, Array]:
            slate, item = feedback.slate, feedback.item
            offered = jnp.where(slate.available, slate.ids, len(rates.past))
            chosen = (slate.ids == item).astype(jnp.float32)
            rates = rates.noted(offered, chosen, self.recent, self.long_run)
            # A rise from 1% to 10% is stranger than one from 40% to 50%.
            return rates, rates.shift(item) * jax.lax.rsqrt(rates.past[item])

        return jax.lax.scan(step, state, Feedback(*log))
