"""One request and one row of feedback, as compiled parts see them."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Requests


class Slate(NamedTuple):
    """A request's arms, with every feature spelt out. It may have a leading axis of requests."""

    contexts: Array  # (arms, features), with the shared features repeated in every row
    ids: Array  # (arms,)
    available: Array  # (arms,)

    @classmethod
    def of(cls, requests: Requests, problem: Problem) -> Self:
        """In NumPy's arrays, which compiled code takes as its own."""
        return cls._make([problem.schema.contexts(requests), requests.ids, requests.available])

    @classmethod
    def blank(cls, problem: Problem) -> Self:
        arms = problem.n_arms
        contexts = jnp.zeros((arms, problem.n_features))
        return cls(contexts, jnp.zeros(arms, jnp.int32), jnp.ones(arms, bool))

    def moved(self, change: Array) -> Self:
        return self._replace(contexts=self.contexts + change)


class Row(NamedTuple):
    """One position of a list, with the reward that was reported for it."""

    context: Array
    item: Array
    reward: Array
    position: Array  # from 0
    follows_click: Array  # whether a position above it paid
