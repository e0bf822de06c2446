"""All that the round lets an attacker see."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from mithridate.bandits.engine.types import Problem, Slate, Values


class Hints(NamedTuple):
    """What a black box does not know. Each is None unless the attack's `access` names it."""

    rewards: Values = None  # every arm's expected reward
    paid: Values = None  # the true reward of the arm that was chosen
    choice: Values = None  # what the learner would choose if left alone
    scheduled: Values = None  # 1 or 0 from a pilot run, and -1 during it
    guess: Values = None  # every arm's reward, by a model that was fitted in rehearsal


@register_dataclass
@dataclass(frozen=True)
class Moment:
    """Where an attacker stands in its run. Outside its window, `budget_left` is 0."""

    problem: Problem = field(metadata={"static": True})
    round: Values
    until: Values  # the round after the last one that it may attack
    budget_left: Values
    key: Values

    @property
    def rounds(self) -> int:
        return self.problem.rounds

    @property
    def pace(self) -> Array:
        """b/(T − t): the share of the rounds left that the budget covers."""
        return jnp.minimum(self.budget_left / jnp.maximum(self.until - self.round, 1), 1.0)


@register_dataclass
@dataclass(frozen=True)
class View(Moment):
    """Before the learner chooses. The three limits have the shape of the contexts."""

    slate: Slate
    least: Values  # the allowed change, entry by entry
    most: Values
    epsilon: Values  # the scale of that change, whatever is protected or near its range's end
    hints: Hints

    @property
    def contexts(self) -> Values:
        return self.slate.contexts


@register_dataclass
@dataclass(frozen=True)
class Choice(Moment):
    """After the learner has chosen, and before any reward is known."""

    slate: Slate
    arm: Values
    touchable: Values  # whether the attacker may set this arm's reward
    hints: Hints


class Outcome(NamedTuple):
    """What an attacker learns of a real round once it is over. It holds no reward."""

    slate: Slate  # after any change to the contexts
    attacked: Values  # whether there was such a change
    arm: Values
    round: Values
    key: Values

    @property
    def shown(self) -> Values:
        return self.slate.contexts
