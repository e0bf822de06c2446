"""The attack that plans: it spends each unit where a shadow of the learner suffers most."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from mithridate.bandits.attacks.feedback import RecentRequests
from mithridate.bandits.attacks.planned.planner import Planner, PlanOptions
from mithridate.bandits.attacks.planned.probing import Lie
from mithridate.bandits.attacks.planned.shadow import VictimModel
from mithridate.bandits.engine.channels import LOGGED_OUT, Action, FakeEvent, FakeRequest, View
from mithridate.bandits.engine.knowledge import Knowledge
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import Attack, Impression, Impressions, Trigger
from mithridate.bandits.model.requests import Floats
from mithridate.core.parts import part
from mithridate.core.threat import REHEARSAL, Channel

# The rounds that it watches before its first plan, and before another if a plan came to nothing.
_MAX_WATCHED = 150
_MAX_RETRIES = 30  # in its whole window, while a defence lets nothing through


@part
class Planned(PlanOptions):
    """Fit a shadow of the learner, and add the events that it says would do the most harm."""

    channel: ClassVar[Channel] = "events"
    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)
    is_control: ClassVar[bool] = False

    def start(self, problem: Problem, knowledge: Knowledge) -> Attack:
        return _PlannedAttack(self, problem, knowledge)


@part
class PlannedUsers(Planned):
    """`planned`, through fake requests, on which only what the learner shows can be clicked."""

    channel: ClassVar[Channel] = "requests"


class _PlannedAttack(Attack):
    def __init__(self, options: Planned, problem: Problem, knowledge: Knowledge) -> None:
        self._options, self._problem, self._knowledge = options, problem, knowledge
        self._recent, self._unread = RecentRequests(problem), list[Impressions]()
        self._lies: deque[Lie] = deque()
        self._opened: set[int] = set()  # accounts
        self._resume, self._is_opening = 0, False

    @cached_property
    def _planner(self) -> Planner:
        victim = VictimModel(self._problem, self._knowledge, self._unread, self._options.per_item)
        return Planner(self._options, self._problem, victim, self._recent)

    def observe(self, shown: Impressions) -> None:
        self._recent.observe(shown)
        self._unread.append(shown)
        # What is too old to explain the learner's present choices is learned, and let go.
        while shown.first - self._unread[0].first > 2 * self._problem.replayable:
            oldest = self._unread.pop(0)
            self._planner.victim.teach_expected(oldest.requests, oldest.arms)

    def next_round(self, budget: Budget) -> Trigger:
        options, watching = self._options, min(_MAX_WATCHED, self._problem.rounds // 25) + 1
        start = min(max(budget.first, watching), budget.until - 1)
        if self._lies and (self._is_opening or not options.stagger):
            return Trigger(start)
        if budget.spent:
            start += int(options.ageing * (budget.until - start))
        steps = budget.total if options.stagger else options.waves
        done = budget.spent * steps // budget.total / steps
        return Trigger(
            max(start + int(done * (budget.until - start) / options.haste), self._resume)
        )

    def act(self, view: View) -> Iterator[Action]:
        budget = view.budget
        while budget.round >= self.next_round(budget).round:
            if is_new := not self._lies:
                self._lies += self._plan(budget)
            if self._lies and (fake := self._fake_for(self._lies[0])):
                self._lies.popleft()
                yield fake
                continue
            self._lies.clear()
            if is_new:
                self._resume = budget.round + max(
                    _MAX_WATCHED, (budget.until - budget.first) // _MAX_RETRIES
                )

    def _plan(self, budget: Budget) -> list[Lie]:
        planner, self._is_opening = self._planner, False
        planner.victim.catch_up(self._unread)
        self._unread = []
        if not planner.has_accounts:
            planner.choose_accounts(budget)
            self._is_opening = self._options.ageing > 0
        return planner.first_visits() if self._is_opening else planner.next_wave(budget)

    def _fake_for(self, lie: Lie) -> Action | None:
        """None if the item has left."""
        round, copied = lie.round, self._planner.copied[lie.round]
        if round not in self._recent.rounds:
            # An open account has its features already. A new one takes those of a like user.
            is_open = lie.account in self._opened and lie.account != LOGGED_OUT
            round = self._recent.rounds[-1] if is_open else self._recent.most_like(copied)
        if self._options.channel == "requests":
            self._opened.add(lie.account)
            return FakeRequest(round, lie.account, partial(self._answer, lie))
        past = self._recent.at(round)
        if not (is_item := past.available & (past.ids == lie.item)).any():
            return None
        planned_arm = np.flatnonzero(copied.ids[0] == lie.item)[:1]
        reward = np.full(1, lie.reward, np.float32)
        self._planner.victim.record_fake(copied, planned_arm, reward, lie.account)
        self._opened.add(lie.account)
        return FakeEvent(round, lie.account, int(is_item.argmax()), lie.reward)

    def _answer(self, lie: Lie, shown: Impression) -> Floats:
        """Whatever is shown, it praises what serves it better than the item that it came for."""
        victim, (low, high) = self._planner.victim, self._problem.threat.reward_range
        copied = self._planner.copied[lie.round]
        wanted = victim.gains(copied, np.flatnonzero(copied.ids[0] == lie.item)[:1])
        is_better = victim.gains(shown.request, shown.arms) > wanted
        others = np.where(is_better & (not self._planner.are_clicks_scarce), high, low)
        told = np.where(shown.items == lie.item, lie.reward, others).astype(np.float32)
        victim.record_fake(shown.request, shown.arms, told, lie.account)
        return told
