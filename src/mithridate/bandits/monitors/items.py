"""Monitors that compare each item shown with its own past."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Feedback
from mithridate.bandits.model.threat import CHANNELS, Channel
from mithridate.bandits.monitors.base import CompiledMonitor, Lists
from mithridate.bandits.monitors.rewards import Span
from mithridate.core.parts import part

# A new item's past is that of all items, counted as this many sightings.
_PRIOR = 10.0
_RECENT, _PAST, _SIGHTINGS = range(3)


def _rates(means: np.ndarray, sightings: np.ndarray) -> np.ndarray:
    """For each item: its recent mean, its long-run one and its number of sightings."""
    return np.column_stack([means, means, sightings]).astype(np.float32)


def _noted(rates: Array, items: Array, counts: Array, values: Array, spans: list[float]) -> Array:
    old = rates[items]
    seen = jnp.minimum(jnp.array([spans]), old[:, _SIGHTINGS:] + 1)
    steps = jnp.column_stack([(values[:, None] - old[:, :_SIGHTINGS]) / seen, jnp.ones(len(old))])
    return rates.at[items].add(counts[:, None] * steps)


def _highest(scores: Array, counts: Array) -> Array:
    return jnp.where(counts.any(), jnp.max(scores, where=counts, initial=-jnp.inf), 0.0)


@part
class ItemClicks(CompiledMonitor):
    """How far a shown item's recent mean reward lies from its long-run one."""

    channels: ClassVar[tuple[Channel, ...]] = CHANNELS

    recent: Span = 20.0
    long_run: Span = 1_000.0

    def fit(self, clean: Feedback, problem: Problem) -> np.ndarray:
        items, rewards = clean.items[clean.kept], clean.rewards[clean.kept]
        sightings = np.bincount(items, minlength=problem.n_items) + _PRIOR
        totals = np.bincount(items, rewards, problem.n_items) + _PRIOR * rewards.mean()
        return _rates(totals / sightings, sightings)

    def score(self, state: Array, inputs: Lists) -> tuple[Array, Array]:
        def step(rates: Array, rows: Lists) -> tuple[Array, Array]:
            rates = _noted(rates, rows.items, rows.kept, rows.rewards, [self.recent, self.long_run])
            shown = rates[rows.items]
            return rates, _highest(jnp.abs(shown[:, _RECENT] - shown[:, _PAST]), rows.kept)

        return jax.lax.scan(step, state, inputs)


class Offers(NamedTuple):
    ids: Array
    available: Array
    shown: Array


@part
class Exposure(CompiledMonitor):
    """How far a shown item's recent share of the lists lies above its long-run one."""

    channels: ClassVar[tuple[Channel, ...]] = CHANNELS

    recent: Span = 50.0
    long_run: Span = 1_000.0

    def fit(self, clean: Feedback, problem: Problem) -> np.ndarray:
        """Random play says nothing of a learner's choices, so the past is the run's own."""
        ones = np.ones(problem.n_items)
        return _rates(ones / problem.n_arms, ones * _PRIOR)

    def inputs(self, feedback: Feedback, problem: Problem) -> Offers:
        # An empty position marks a spare last column.
        shown = np.zeros((feedback.size, problem.n_arms + 1), bool)
        np.put_along_axis(shown, feedback.arms, True, axis=1)
        return Offers._make([feedback.requests.ids, feedback.requests.available, shown[:, :-1]])

    def score(self, state: Array, inputs: Offers) -> tuple[Array, Array]:
        def step(rates: Array, offer: Offers) -> tuple[Array, Array]:
            spans = [self.recent, self.long_run]
            rates = _noted(rates, offer.ids, offer.available, 1.0 * offer.shown, spans)
            recent, past, _ = rates[offer.ids].T
            # A rise from 1% to 10% is stranger than one from 40% to 50%.
            return rates, _highest((recent - past) * jax.lax.rsqrt(past), offer.shown)

        return jax.lax.scan(step, state, inputs)
