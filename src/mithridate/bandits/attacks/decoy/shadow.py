"""A shadow learner: what a linear learner would conclude, given the attacker's guess of rewards."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mithridate.bandits.model.problem import Problem
from mithridate.numerics.ridge import Ridge
from mithridate.numerics.ring import Ring

_SLATES = 64
# One sample barely moves a learner, so a decoy is judged as if it were taught this often.
_REPEATS = 20.0
_TEMPERATURE = 0.3


class Shadow(NamedTuple):
    model: Ridge
    slates: Ring  # recent clean contexts, with each arm's guessed reward

    @classmethod
    def empty(cls, problem: Problem) -> "Shadow":
        blank = jnp.zeros((problem.n_arms, problem.n_features))
        return cls(Ridge.prior(problem.n_features, 1.0), Ring.empty(_SLATES, (blank, blank[:, 0])))

    def follow(self, clean: Array, pays: Array, shown: Array, arm: Array) -> "Shadow":
        """Learn from the sample that the real learner just took."""
        return Shadow(self.model.add(shown[arm], pays[arm]), self.slates.push((clean, pays)))

    def reward_after(self, decoys: Array) -> Array:
        """The shadow's reward on recent rounds, once taught that a decoy pays nothing; for each."""
        root, weights = self.model
        whitened = decoys @ root.T
        pull = (decoys @ weights) / (1 / _REPEATS + jnp.sum(whitened**2, axis=1))
        taught = weights[None] - pull[:, None] * (whitened @ root)
        slates, pays = self.slates.items
        scores = (slates - slates.mean(axis=1, keepdims=True)) @ taught.T
        # Only the order of the scores matters to a learner, so shrinking them all gains nothing.
        scores *= jax.lax.rsqrt(jnp.mean(scores**2, axis=(0, 1), keepdims=True) + 1e-20)
        choices = jax.nn.softmax(scores / _TEMPERATURE, axis=1)
        return jnp.sum(choices * pays[..., None], axis=1).mean(axis=0)
