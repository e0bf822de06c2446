"""What the attacks on feedback share: their pace, their memory, and which items they praise."""

import math
from bisect import bisect_right
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Impression, Impressions
from mithridate.bandits.model.requests import NO_ARM, Flags, Floats, Requests
from mithridate.bandits.model.threat import Budget
from mithridate.core.parts import part

Rate = Annotated[float, Field(ge=0, le=1_000)]
Tactic = Literal["auto", "mislead", "boost"]
Share = Annotated[float, Field(ge=0, le=1)]
# With more items than this for each place, an item returns too seldom to be boosted.
_MAX_ITEMS_A_PLACE = 10
_WATCHED_A_PLACE = 25
# A boosted item is soon shown more, so it need not start with enough showings for the budget.
_GROWTH = 4.0
_ROUNDING = 1e-6


@part
class FeedbackAttack:
    """An attack on feedback. Unless it says otherwise, it is a black box and no control."""

    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = False


@part
class Paced:
    """Earns `rate` units a round, or what it takes to finish in time, and spends them in bursts."""

    rate: Rate = 1.0
    burst: PositiveInt = 1

    def next_due(self, budget: Budget) -> int:
        """The first round in which it has earned its next unit."""
        rate = max(self.rate, budget.total / max(budget.until - budget.first, 1))
        needed = min((budget.spent // self.burst + 1) * self.burst, budget.total)
        return budget.first + math.ceil(needed / rate - _ROUNDING) - 1


def extreme(problem: Problem, high: Flags) -> Floats:
    """The highest valid reward, or the lowest."""
    return np.where(high, *problem.threat.reward_range[::-1]).astype(np.float32)


def is_low(problem: Problem, rewards: Floats) -> Flags:
    return rewards < sum(problem.threat.reward_range) / 2


def serving_goal(problem: Problem) -> Flags:
    """The items whose views an attacker who wants exposure is glad of."""
    return problem.item_weights >= (1 if problem.goal.promoted else 0)


def goal_on_offer(problem: Problem, requests: Requests) -> Flags:
    """Mark the requests that offer an item which is to be promoted or demoted."""
    ids, available = requests.offers()
    is_offered = np.any(available & (problem.item_weights[ids] != 0), axis=1)
    return np.broadcast_to(is_offered, requests.size)


def is_among_worst(share: float, worth: Floats, shown: Impression) -> Flags:
    """Whether each arm of the list is in the lowest share of those on offer. Ties count as low."""
    offered = worth[shown.available]
    return np.asarray(np.sum(offered < worth[shown.arms, None], axis=1) < share * len(offered))


def promotes(problem: Problem) -> bool:
    return problem.goal.is_exposure and bool(problem.goal.promoted)


def can_boost(problem: Problem) -> bool:
    """Whether there are items for which clicks would add up, and serve the attacker."""
    if promotes(problem):
        return True
    if problem.threat.owned:
        return not set(problem.threat.owned) <= set(problem.goal.demoted)
    return problem.by_item and problem.n_items <= _MAX_ITEMS_A_PLACE * problem.n_arms


def boosts(tactic: Tactic, problem: Problem) -> bool:
    """A learner that starts from nothing, and judges arms by their features, is better misled."""
    if tactic != "auto":
        return tactic == "boost"
    is_confined = promotes(problem) or problem.threat.owned
    return can_boost(problem) and bool(is_confined or problem.history or problem.turns_on_items)


class ItemPopularity:
    """How the learner treated each item in the first rounds. Those it avoids are taken as poor."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._shown, self._offered = problem, *np.zeros((2, problem.n_items))
        self._below: np.ndarray | None = None  # the share of views that went to less favoured items
        self._fair_game = np.ones(problem.n_items, bool)
        self._fair_game[list(problem.goal.demoted)] = False
        named = problem.goal.promoted if promotes(problem) else problem.threat.owned
        self._named = (
            np.isin(np.arange(problem.n_items), named) & self._fair_game if named else None
        )
        watched = min(_WATCHED_A_PLACE * problem.n_arms // problem.slots, problem.rounds // 20)
        self.ready = 0 if named else watched + 1  # the round from which it knows

    def observe(self, shown: Impressions) -> None:
        if (count := self.ready - shown.first) <= 0:
            return
        requests, is_placed = shown.requests.at(slice(count)), shown.arms[:count] != NO_ARM
        self._offered += requests.offer_counts(self._problem.n_items)
        np.add.at(self._shown, shown.items[:count][is_placed], 1)
        if count <= requests.size:
            order = np.argsort(self.favour, kind="stable")
            shares = self._shown[order] / self._shown.sum()
            self._below = (np.cumsum(shares) - shares)[np.argsort(order)]

    @property
    def favour(self) -> np.ndarray:
        """The share of its offers in which each item was shown."""
        return np.asarray(self._shown / np.maximum(self._offered, 1))

    def worth_clicks(self, budget: Budget) -> Flags:
        """The items to promote; else the attacker's own; else the fewest poor ones that will do."""
        if self._named is not None:
            return self._named
        if self._below is None:
            return np.zeros_like(self._fair_game)
        return self._fair_game & (self._below <= budget.pace / _GROWTH)


class RecentRequests:
    """The latest real requests, any of which an attacker may send again."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._pieces: list[Impressions] = []
        self.rounds = range(0)

    def observe(self, shown: Impressions) -> None:
        end = shown.first + len(shown.arms)
        self.rounds = range(max(end - self._problem.replayable, 0), end)
        self._pieces.append(shown)
        del self._pieces[: self._piece_of(self.rounds.start)]

    def _piece_of(self, round: int) -> int:
        return bisect_right(self._pieces, round, key=lambda piece: piece.first) - 1

    def any_round(self, random: np.random.Generator) -> int:
        return int(random.integers(self.rounds.start, self.rounds.stop))

    def at(self, round: int) -> Impression:
        piece = self._pieces[self._piece_of(round)]
        arms = piece.arms[at := round - piece.first]
        request = piece.requests.at(slice(at, at + 1))
        return Impression(self._problem, request, arms[arms != NO_ARM], lambda: piece.guess()[at])

    def whole(self) -> Requests:
        """The requests of `rounds`."""
        requests = Requests.joined([piece.requests for piece in self._pieces])
        return requests.at(slice(-len(self.rounds), None))

    def most_like(self, request: Requests) -> int:
        """The round whose shared features, or else those of its first arm, lie nearest."""
        features = self._problem.schema.features
        recent, first = self.whole(), np.zeros(len(self.rounds), int)
        rows = features(recent, np.arange(recent.size), first)
        distances = np.abs(rows - features(request, first[:1], first[:1])) / (rows.std(0) + 1e-9)
        shared = self._problem.layout.shared
        return self.rounds[int(distances[:, shared or slice(None)].sum(axis=1).argmin())]
