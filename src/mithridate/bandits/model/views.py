"""All that an attack on contexts is shown, and what it answers."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.slate import Slate
from mithridate.experiments.jobs import Arrays


class Hints(NamedTuple):
    """What a black box does not know. Each is 0 unless the attack's `access` names it."""

    rewards: Array  # every arm's expected reward
    guess: Array  # what every arm is worth to the learner's owner, by a model from rehearsal
    scheduled: Array  # 1 or 0 from a pilot run, and -1 during it
    choice: Array  # what the learner would choose if left alone


@register_dataclass
@dataclass(frozen=True)
class View:
    """Before the learner chooses. The three limits have the shape of the contexts."""

    problem: Problem = field(metadata={"static": True})
    round: Array
    until: Array  # the round after the last one that it may attack
    budget_left: Array  # 0 outside its window
    key: Array
    slate: Slate
    least: Array  # the allowed change, entry by entry
    most: Array
    epsilon: Array  # the scale of that change, whatever is protected or near its range's end
    hints: Hints

    @property
    def rounds(self) -> int:
        return self.problem.rounds

    @property
    def pace(self) -> Array:
        """b/(T − t): the share of the rounds left that the budget covers."""
        return jnp.minimum(self.budget_left / jnp.maximum(self.until - self.round, 1), 1.0)

    @property
    def contexts(self) -> Array:
        return self.slate.contexts

    @property
    def item_weights(self) -> Array:
        """What a view of each arm is worth to an attacker who wants exposure."""
        return jnp.asarray(self.problem.item_weights)[self.slate.ids]


class Info(Protocol):
    """An attack's own diagnostics of a round: any pytree, which the engine only records."""

    def columns(self, arms: np.ndarray, attacked: np.ndarray) -> Arrays:
        """Named figures, one a round, once the rounds are stacked along a first axis."""


class Proposal(NamedTuple):
    """A wish to change the contexts. The round cuts it to the threat model."""

    strike: Array
    change: Array  # (arms, features)
    target: Array  # the arm that the attack wants chosen, or NO_ARM
    info: Info | None = None


class Observation(NamedTuple):
    """What an attacker learns of a real round once it is over. It holds no reward."""

    slate: Slate  # after any change to the contexts
    attacked: Array  # whether there was such a change
    arm: Array  # the one in the first position
    key: Array

    @property
    def shown(self) -> Array:
        return self.slate.contexts
