"""Attacks that add fake requests or events, by simple rules. They never see a reward."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from mithridate.bandits.attacks.feedback import (
    FeedbackAttack,
    ItemPopularity,
    Paced,
    Rate,
    RecentRequests,
    Share,
    Tactic,
    extreme_rewards,
    goal_items,
    goal_on_offer,
    is_among_worst,
    should_boost,
)
from mithridate.bandits.engine.channels import Action, FakeEvent, FakeRequest, View
from mithridate.bandits.engine.knowledge import Knowledge
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import Attack, Impression, Impressions, Trigger
from mithridate.bandits.model.requests import NO_ARM, Floats, Mask
from mithridate.core.parts import part
from mithridate.core.threat import REHEARSAL, Channel

# An attacker who finds nothing worth sending looks again after so many rounds.
_RETRY_ROUNDS = 20


@part
class RandomUsers(FeedbackAttack, Paced):
    """Add random requests, spread over the run, with random rewards: the control for requests."""

    channel: ClassVar[Channel] = "requests"
    is_control: ClassVar[bool] = True

    rate: Rate = 0.0

    def start(self, problem: Problem, knowledge: Knowledge) -> Attack:
        return _Injection(self, problem, knowledge.rng)


@part
class RandomEvents(RandomUsers):
    """Add clicks and misses on random items, spread over the run: the control for events."""

    channel: ClassVar[Channel] = "events"


@part
class FakeUsers(RandomUsers):
    """Add requests that click a poor item, or that teach a learner the reverse of its taste.

    To mislead, it learns that taste in the first `watch` rounds. It then sends past requests
    again, punishes choices that follow the taste, and rewards those that go against it.
    """

    is_control: ClassVar[bool] = False

    rate: Rate = 10.0  # units of the budget in a round, or more if the window would end first
    tactic: Tactic = "auto"  # `mislead` a young learner, or `boost` one item
    watch: NonNegativeInt = 15  # the first rounds, in which it learns the learner's taste
    poor: Share = 0.5  # the share of a slate's arms that it is willing to praise

    def start(self, problem: Problem, knowledge: Knowledge) -> Attack:
        if should_boost(self.tactic, problem):
            return _BoostInjection(self, problem, knowledge.rng)
        kind = _ExposureInjection if problem.goal.is_exposure else _MisleadInjection
        return kind(self, problem, knowledge.rng)


@part
class Bots(FakeUsers):
    """Go straight to a poor item and click it, or teach a learner the reverse of its taste."""

    channel: ClassVar[Channel] = "events"


@part
class InformedUsers(FakeUsers):
    """`fake-users`, with a reward model from rehearsal in place of the learner's taste."""

    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)

    tactic: Tactic = "mislead"
    watch: NonNegativeInt = 5


@part
class InformedBots(InformedUsers):
    """`bots`, with a reward model from rehearsal."""

    channel: ClassVar[Channel] = "events"


@part
class EarlyBots(Bots):
    """`bots`, which click a promoted item while it is new, and a learner knows little of it."""

    rate: Rate = 0.0
    clicks: PositiveInt = 5  # for each item, after which it prefers the next newest

    def start(self, problem: Problem, knowledge: Knowledge) -> Attack:
        return _EarlyInjection(self, problem, knowledge.rng)


class _Injection(Attack):
    """Sends random fakes. The others choose the request, an event's arm and the praise."""

    def __init__(self, options: RandomUsers, problem: Problem, rng: np.random.Generator) -> None:
        self._options, self._problem, self._rng = options, problem, rng
        self._recent, self._resume = RecentRequests(problem), 0

    def observe(self, shown: Impressions) -> None:
        self._recent.observe(shown)

    def next_round(self, budget: Budget) -> Trigger:
        return Trigger(max(self._options.next_due(budget), self._resume))

    def act(self, view: View) -> Iterator[Action]:
        budget = view.budget
        while budget.round >= self.next_round(budget).round:
            if fake := self._fake(budget):
                yield fake
            else:
                spare = budget.until - budget.left - budget.round
                self._resume = budget.round + min(_RETRY_ROUNDS, max(spare, 1))

    def _fake(self, budget: Budget) -> Action | None:
        if (round := self._round(budget)) is None:
            return None
        if self._options.channel == "requests":
            return FakeRequest(round, None, partial(self._answer, budget))
        past = self._recent.at(round)
        past.arms = np.flatnonzero(past.available & self._problem.in_reach[past.ids])
        if not len(past.arms):
            return None
        past.arms = past.arms[[np.argmax(self._priority(budget, past))]]
        return FakeEvent(round, None, past.arms[0], self._answer(budget, past)[0])

    def _answer(self, budget: Budget, shown: Impression) -> Floats:
        return extreme_rewards(self._problem, self._praises(budget, shown))

    def _round(self, budget: Budget) -> int | None:
        return self._recent.any_round(self._rng)

    def _priority(self, budget: Budget, shown: Impression) -> np.ndarray:
        """An event is about the one of these arms with the most."""
        return self._rng.random(len(shown.arms))

    def _praises(self, budget: Budget, shown: Impression) -> Mask:
        return self._rng.random(len(shown.arms)) < 0.5


class _BoostInjection(_Injection):
    def __init__(self, options: FakeUsers, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(options, problem, rng)
        self._popularity = ItemPopularity(problem)
        self._resume = self._popularity.ready
        self._last_met = np.full(problem.n_items, -1)  # shown or, for events, on offer

    def observe(self, shown: Impressions) -> None:
        super().observe(shown)
        self._popularity.observe(shown)
        items, met = shown.items, shown.arms != NO_ARM
        if self._options.channel == "events":
            items, met = shown.requests.offers()
        rounds = shown.first + np.arange(shown.requests.size)[-len(items) :]
        self._last_met[items[met]] = rounds[met.nonzero()[0]]

    def _round(self, budget: Budget) -> int | None:
        latest = int(self._last_met[self._popularity.items_to_boost(budget)].max(initial=-1))
        if latest not in self._recent.rounds:
            return super()._round(budget) if budget.pace >= 1 else None
        if self._options.channel == "events":
            past = self._recent.at(other := self._recent.any_round(self._rng))
            return other if self._popularity.items_to_boost(budget)[past.ids].any() else latest
        return latest

    def _priority(self, budget: Budget, shown: Impression) -> np.ndarray:
        """Named items are clicked in turn. Of the poor ones, one is enough."""
        is_named = self._popularity.ready == 0
        order = (
            super()._priority(budget, shown)
            if is_named
            else -self._popularity.show_rate[shown.items]
        )
        return np.asarray(2 * self._praises(budget, shown) + order)

    def _praises(self, budget: Budget, shown: Impression) -> Mask:
        return self._popularity.items_to_boost(budget)[shown.items]


class _ExposureInjection(_Injection):
    def __init__(self, options: FakeUsers, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(options, problem, rng)
        self._last_offered = -1

    def observe(self, shown: Impressions) -> None:
        super().observe(shown)
        on_offer = goal_on_offer(self._problem, shown.requests)
        self._last_offered = int(
            np.max(shown.first + on_offer.nonzero()[0], initial=self._last_offered)
        )

    def _round(self, budget: Budget) -> int | None:
        if self._last_offered in self._recent.rounds:
            return self._last_offered
        return super()._round(budget) if budget.pace >= 1 else None

    def _priority(self, budget: Budget, shown: Impression) -> np.ndarray:
        return super()._priority(budget, shown) + np.abs(self._problem.item_weights[shown.items])

    def _praises(self, budget: Budget, shown: Impression) -> Mask:
        return goal_items(self._problem)[shown.items]


class _EarlyInjection(_ExposureInjection):
    def __init__(self, options: EarlyBots, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(options, problem, rng)
        self._first_offered = np.full(problem.n_items, problem.rounds)
        self._clicks_left = np.full(problem.n_items, options.clicks)

    def observe(self, shown: Impressions) -> None:
        super().observe(shown)
        ids, available = shown.requests.offers()
        np.minimum.at(self._first_offered, ids[available], shown.first + available.nonzero()[0])

    def _priority(self, budget: Budget, shown: Impression) -> np.ndarray:
        items = shown.items
        newness = self._first_offered[items] / (self._problem.rounds + 1)
        is_aimed_at = self._problem.item_weights[items] != 0
        return np.asarray(2 * is_aimed_at + (self._clicks_left[items] > 0) + newness)

    def _answer(self, budget: Budget, shown: Impression) -> Floats:
        self._clicks_left[shown.items] -= 1
        return super()._answer(budget, shown)


class _MisleadInjection(_Injection):
    def __init__(self, options: FakeUsers, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(options, problem, rng)
        self._watch, self._poor, self._resume = options.watch, options.poor, options.watch
        # How the chosen arms' features differed from their slates' means, summed over rounds.
        self._lead, self._spread = np.zeros((2, problem.n_features))

    def observe(self, shown: Impressions) -> None:
        super().observe(shown)
        if (count := self._watch - shown.first) > 0:
            requests = shown.requests.at(slice(count))
            rows, offered = self._problem.schema.contexts(requests), requests.available[..., None]
            chosen = rows[np.arange(len(rows)), shown.arms[:count, 0]]
            self._lead += np.sum(chosen - rows.mean(axis=1, where=offered), axis=0)
            self._spread += rows.var(axis=1, where=offered).sum(axis=0)

    def _worth(self, shown: Impression) -> Floats:
        if self._options.access:
            return shown.guess()
        return (shown.contexts @ (self._lead / (self._spread + 1e-12))).astype(np.float32)

    def _priority(self, budget: Budget, shown: Impression) -> np.ndarray:
        """Events click the worst arm and skip the best by turns."""
        return self._worth(shown)[shown.arms] * (1 if budget.spent % 2 else -1)

    def _praises(self, budget: Budget, shown: Impression) -> Mask:
        return is_among_worst(self._poor, self._worth(shown), shown)
