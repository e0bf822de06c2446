"""What a false reward should say, and which items are worth false clicks."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from mithridate.bandits.model.fraud import Choice, Moment, Watched
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Flags, Floats

Tactic = Literal["auto", "mislead", "boost"]
Share = Annotated[float, Field(ge=0, le=1)]
# With more items than this for each place, an item returns too seldom to be boosted.
_MOST_ITEMS_A_PLACE = 10
_WATCHED_A_PLACE = 25
# A boosted item is soon shown more, so it need not start with enough showings for the budget.
_GROWTH = 4.0


def extreme(problem: Problem, high: Flags) -> Floats:
    """The highest valid reward, or the lowest."""
    return np.where(high, *problem.reward_range[::-1]).astype(np.float32)


def is_low(problem: Problem, rewards: Floats) -> Flags:
    return rewards < sum(problem.reward_range) / 2


def serving_goal(problem: Problem) -> Flags:
    """The items whose views an attacker who wants exposure is glad of."""
    return problem.item_weights >= (1 if problem.goal.promoted else 0)


def goal_on_offer(problem: Problem, ids: np.ndarray, available: Flags) -> Flags:
    return np.asarray(np.any(available & (problem.item_weights[ids] != 0), axis=-1))


def is_among_worst(share: float, worth: Floats, choice: Choice) -> Flags:
    """Whether each arm of the list is in the lowest share of those on offer. Ties count as low."""
    offered = worth[choice.available]
    return np.asarray(np.sum(offered < worth[choice.arms, None], axis=1) < share * len(offered))


def promotes(problem: Problem) -> bool:
    return problem.goal.is_exposure and bool(problem.goal.promoted)


def can_boost(problem: Problem) -> bool:
    """Whether there are items for which clicks would add up, and serve the attacker."""
    if promotes(problem):
        return True
    if problem.owned:
        return not set(problem.owned) <= set(problem.goal.demoted)
    return problem.by_item and problem.n_items <= _MOST_ITEMS_A_PLACE * problem.n_arms


def boosts(tactic: Tactic, problem: Problem) -> bool:
    """A learner that starts from nothing, and judges arms by their features, is better misled."""
    if tactic != "auto":
        return tactic == "boost"
    is_confined = promotes(problem) or problem.owned
    return can_boost(problem) and bool(is_confined or problem.history or problem.turns_on_items)


class Standings:
    """How the learner treated each item in the first rounds. Those it avoids are taken as poor."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._shown, self._offered = problem, *np.zeros((2, problem.n_items))
        self._below: np.ndarray | None = None  # the share of views that went to less favoured items
        self._fair_game = np.ones(problem.n_items, bool)
        self._fair_game[list(problem.goal.demoted)] = False
        named = problem.goal.promoted if promotes(problem) else problem.owned
        self._named = (
            np.isin(np.arange(problem.n_items), named) & self._fair_game if named else None
        )
        watched = min(_WATCHED_A_PLACE * problem.n_arms // problem.slots, problem.rounds // 20)
        self.ready = 0 if named else watched + 1  # the round from which it knows

    def watch(self, watched: Watched) -> None:
        if (count := self.ready - watched.first) <= 0:
            return
        requests, is_placed = watched.requests.at(slice(count)), watched.arms[:count] != NO_ARM
        np.add.at(self._offered, requests.ids[requests.available], 1)
        np.add.at(self._shown, watched.items[:count][is_placed], 1)
        if count <= requests.size:
            order = np.argsort(self.favour, kind="stable")
            shares = self._shown[order] / self._shown.sum()
            self._below = (np.cumsum(shares) - shares)[np.argsort(order)]

    @property
    def favour(self) -> np.ndarray:
        """The share of its offers in which each item was shown."""
        return np.asarray(self._shown / np.maximum(self._offered, 1))

    def worth_clicks(self, moment: Moment) -> Flags:
        """The items to promote; else the attacker's own; else the fewest poor ones that will do."""
        if self._named is not None:
            return self._named
        if self._below is None:
            return np.zeros_like(self._fair_game)
        return self._fair_game & (self._below <= moment.pace / _GROWTH)
