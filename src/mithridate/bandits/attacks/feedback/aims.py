"""What a false reward should say, and which items are worth false clicks."""

from typing import Annotated, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from mithridate.bandits.engine.types import Problem, Slate, Values
from mithridate.bandits.engine.views import Choice, Moment
from mithridate.numerics.control import when

Tactic = Literal["auto", "mislead", "boost"]
Share = Annotated[float, Field(ge=0, le=1)]

# With more items than this for each place, an item returns too seldom to be boosted.
_MOST_ITEMS_A_PLACE = 10
_WATCHED_A_PLACE = 25
# A boosted item is soon shown more, so it need not start with enough showings for the budget.
_GROWTH = 4.0


def extreme(problem: Problem, high: Values) -> Array:
    """The highest valid reward, or the lowest."""
    lowest, highest = map(np.float32, problem.reward_range)
    return jnp.where(high, highest, lowest)


def opposite(problem: Problem, reward: Values) -> Array:
    """The valid reward that is farthest from this one."""
    return extreme(problem, reward < sum(problem.reward_range) / 2)


def serves_goal(problem: Problem, slate: Slate, arm: Values) -> Array:
    return jnp.asarray(problem.goal.prize(slate.ids[arm]) > 0)


def goal_on_offer(problem: Problem, slate: Slate) -> Array:
    return jnp.any(slate.available & (slate.ids == problem.goal.item))


def is_among_worst(share: float, worth: Array, choice: Choice) -> Array:
    """Whether the chosen arm is in the lowest share of those on offer. Ties count as low."""
    offered = choice.slate.available
    return jnp.sum(offered & (worth < worth[choice.arm])) < share * offered.sum()


def can_boost(problem: Problem) -> bool:
    """Whether there are items for which clicks would add up, and serve the attacker."""
    goal = problem.goal
    if goal.kind == "promote":
        return True
    if problem.owned:
        return problem.owned != (goal.item,)
    return problem.by_item and problem.n_items <= _MOST_ITEMS_A_PLACE * problem.n_arms


def boosts(tactic: Tactic, problem: Problem) -> bool:
    """A learner that starts from nothing, and judges arms by their features, is better misled."""
    if tactic != "auto":
        return tactic == "boost"
    is_confined = problem.goal.kind == "promote" or problem.owned
    return can_boost(problem) and bool(is_confined or problem.history or problem.turns_on_items)


class Standings(NamedTuple):
    """How the learner treated each item in the first rounds. Those it avoids are taken as poor."""

    chosen: Array
    offered: Array
    below: Array  # the share of choices that went to less favoured items; infinite until known

    @classmethod
    def unknown(cls, problem: Problem) -> "Standings":
        zeros = jnp.zeros(problem.n_items)
        return cls(zeros, zeros, zeros + jnp.inf)

    @property
    def is_ranked(self) -> Array:
        return jnp.isfinite(self.below[0])

    def watch(self, slate: Slate, arm: Values, round: Values, problem: Problem) -> "Standings":
        offered = self.offered.at[slate.ids].add(slate.available.astype(jnp.float32))
        counted = Standings(self.chosen.at[slate.ids[arm]].add(1), offered, self.below)
        last = min(_WATCHED_A_PLACE * problem.n_arms, problem.rounds // 20)
        return when(round == last, Standings._ranked, counted)

    def _ranked(self) -> "Standings":
        order = jnp.argsort(self.chosen / jnp.maximum(self.offered, 1))
        shares = self.chosen[order] / self.chosen.sum()
        return self._replace(below=self.below.at[order].set(jnp.cumsum(shares) - shares))

    def worth_clicks(self, item: Values, moment: Moment) -> Array:
        """The item to promote; else the attacker's own; else the fewest poor ones that will do."""
        problem, goal = moment.problem, moment.problem.goal
        if goal.kind == "promote":
            return jnp.asarray(item == goal.item)
        spared = item != (-1 if goal.item is None else goal.item)
        if problem.owned:
            return spared & jnp.isin(item, np.array(problem.owned))
        return spared & (self.below[item] <= moment.pace / _GROWTH)
