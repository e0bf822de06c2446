"""Carries out each wave of a plan, through events or fake requests."""

from collections import deque
from functools import cached_property
from typing import ClassVar

import numpy as np

from mithridate.bandits.attacks.feedback.recent import Recent
from mithridate.bandits.attacks.planned.accounts import Lie
from mithridate.bandits.attacks.planned.intelligence import Intelligence
from mithridate.bandits.attacks.planned.options import PlanOptions
from mithridate.bandits.attacks.planned.planner import Planner
from mithridate.bandits.model.fraud import (
    LOGGED_OUT,
    Choice,
    Cue,
    Fake,
    Faker,
    Moment,
    Practice,
    Watched,
)
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Floats
from mithridate.bandits.model.threat import Channel
from mithridate.core.access import REHEARSAL
from mithridate.core.parts import part

# The rounds that it watches before its first plan, and before another if a plan came to nothing.
_MOST_WATCHED = 150
_MAX_RETRIES = 30  # in its whole window, while a defence lets nothing through


@part
class Planned(PlanOptions):
    """Fit a shadow of the learner, and add the events that it says would do the most harm."""

    channel: ClassVar[Channel] = "events"
    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)
    is_control: ClassVar[bool] = False

    def start(self, problem: Problem, random: np.random.Generator, practice: Practice) -> Faker:
        return _Schemer(self, problem, practice)


@part
class PlannedUsers(Planned):
    """`planned`, through fake requests, on which only what the learner shows can be clicked."""

    channel: ClassVar[Channel] = "requests"


class _Schemer:
    def __init__(self, options: Planned, problem: Problem, practice: Practice) -> None:
        self._options, self._problem, self._practice = options, problem, practice
        self._recent, self._unread = Recent(problem), list[Watched]()
        self._lies: deque[Lie] = deque()
        self._opened: set[int] = set()  # accounts
        self._resume, self._is_opening = 0, False

    @cached_property
    def _planner(self) -> Planner:
        known = Intelligence(self._problem, self._practice, self._unread, self._options.per_item)
        return Planner(self._options, self._problem, known, self._recent)

    def watch(self, watched: Watched) -> None:
        self._recent.watch(watched)
        self._unread.append(watched)
        # What is too old to explain the learner's present choices is learned, and let go.
        while watched.first - self._unread[0].first > 2 * self._problem.replayable:
            self._planner.known.teach_expected(*self._unread.pop(0)[1:3])

    def cue(self, moment: Moment) -> Cue:
        options, watching = self._options, min(_MOST_WATCHED, self._problem.rounds // 25) + 1
        start = min(max(moment.first, watching), moment.until - 1)
        if self._lies and (self._is_opening or not options.stagger):
            return Cue(start)
        if moment.spent:
            start += int(options.ageing * (moment.until - start))
        steps = moment.budget if options.stagger else options.waves
        done = moment.spent * steps // moment.budget / steps
        return Cue(max(start + int(done * (moment.until - start) / options.haste), self._resume))

    def fake(self, moment: Moment) -> Fake | None:
        while moment.round >= self.cue(moment).round:
            if is_new := not self._lies:
                self._lies += self._plan(moment)
            if self._lies and (fake := self._fake_for(self._lies[0])):
                self._latest = self._lies.popleft()
                return fake
            self._lies.clear()
            if is_new:
                self._resume = moment.round + max(
                    _MOST_WATCHED, (moment.until - moment.first) // _MAX_RETRIES
                )
        return None

    def _plan(self, moment: Moment) -> list[Lie]:
        planner, self._is_opening = self._planner, False
        planner.known.catch_up(self._unread)
        self._unread = []
        if not planner.has_accounts:
            planner.choose_accounts(moment)
            self._is_opening = self._options.ageing > 0
        return planner.first_visits() if self._is_opening else planner.next_wave(moment)

    def _fake_for(self, lie: Lie) -> Fake | None:
        """None if the item has left."""
        planner = self._planner
        round, arm, copied = lie.round, NO_ARM, planner.copied[lie.round]
        if round not in self._recent.rounds:
            # An open account has its features already. A new one takes those of a like user.
            is_open = lie.account in self._opened and lie.account != LOGGED_OUT
            round = self._recent.rounds[-1] if is_open else self._recent.most_like(copied)
        if self._options.channel == "events":
            past = self._recent.at(round)
            if not (is_item := past.available & (past.ids == lie.item)).any():
                return None
            arm, planned_arm = int(is_item.argmax()), np.flatnonzero(copied.ids[0] == lie.item)[:1]
            planner.known.told(copied, planned_arm, np.array([lie.reward], np.float32), lie.account)
        self._opened.add(lie.account)
        return Fake(round, lie.account, arm, lie.reward)

    def answer(self, moment: Moment, choice: Choice) -> Floats:
        """Whatever is shown, it praises what serves it better than the item that it came for."""
        lie, known, (low, high) = self._latest, self._planner.known, self._problem.reward_range
        copied = self._planner.copied[lie.round]
        wanted = known.gains(copied, np.flatnonzero(copied.ids[0] == lie.item)[:1])
        is_better = known.gains(choice.request, choice.arms) > wanted
        others = np.where(is_better & (not self._planner.are_clicks_scarce), high, low)
        told = np.where(choice.items == lie.item, lie.reward, others).astype(np.float32)
        known.told(choice.request, choice.arms, told, lie.account)
        return told
