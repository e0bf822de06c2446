"""Attacks that add fake requests or events, by simple rules. They never see a reward."""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from mithridate.bandits.attacks.feedback import aims
from mithridate.bandits.attacks.feedback.aims import Standings, Tactic
from mithridate.bandits.attacks.feedback.pace import Paced, Rate
from mithridate.bandits.attacks.feedback.recent import Recent
from mithridate.bandits.model.fraud import Choice, Cue, Fake, Faker, Moment, Practice, Watched
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Flags, Floats
from mithridate.bandits.model.threat import Channel
from mithridate.core.access import REHEARSAL
from mithridate.core.parts import part

# An attacker who finds nothing worth sending looks again after so many rounds.
_PATIENCE = 20


@part
class RandomUsers(Paced):
    """Add random requests, spread over the run, with random rewards: the control for requests."""

    channel: ClassVar[Channel] = "requests"
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = True

    rate: Rate = 0.0

    def start(self, problem: Problem, random: np.random.Generator, practice: Practice) -> Faker:
        return _Sender(self, problem, random)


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

    rate: Rate = 10.0
    tactic: Tactic = "auto"
    watch: NonNegativeInt = 15
    poor: aims.Share = 0.5  # the share of a slate's arms that it is willing to praise

    def start(self, problem: Problem, random: np.random.Generator, practice: Practice) -> Faker:
        if aims.boosts(self.tactic, problem):
            return _Booster(self, problem, random)
        kind = _GoalServer if problem.goal.is_exposure else _Misleader
        return kind(self, problem, random)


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


class _Sender:
    """Sends random fakes. The others choose the request, an event's arm and the praise."""

    def __init__(self, options: RandomUsers, problem: Problem, random: np.random.Generator) -> None:
        self._options, self._problem, self._random = options, problem, random
        self._recent, self._resume = Recent(problem), 0
        self._owned = np.isin(np.arange(problem.n_items), problem.owned) | (not problem.owned)

    def watch(self, watched: Watched) -> None:
        self._recent.watch(watched)

    def cue(self, moment: Moment) -> Cue:
        return Cue(max(self._options.next_due(moment), self._resume))

    def fake(self, moment: Moment) -> Fake | None:
        if moment.round < self.cue(moment).round:
            return None
        round = self._round(moment)
        if round is not None and self._options.channel == "requests":
            return Fake(round)
        if round is not None:
            past = self._recent.at(round)
            past.arms = np.flatnonzero(past.available & self._owned[past.ids])
            if len(past.arms):
                past.arms = past.arms[[np.argmax(self._appeal(moment, past))]]
                return Fake(round, arm=past.arms[0], reward=self.answer(moment, past)[0])
        self._resume = moment.round + min(
            _PATIENCE, max(moment.until - moment.left - moment.round, 1)
        )
        return None

    def answer(self, moment: Moment, choice: Choice) -> Floats:
        return aims.extreme(self._problem, self._praises(moment, choice))

    def _round(self, moment: Moment) -> int | None:
        return self._recent.any_round(self._random)

    def _appeal(self, moment: Moment, choice: Choice) -> np.ndarray:
        """An event is about the one of these arms with the most."""
        return self._random.random(len(choice.arms))

    def _praises(self, moment: Moment, choice: Choice) -> Flags:
        return self._random.random(len(choice.arms)) < 0.5


class _Booster(_Sender):
    def __init__(self, options: FakeUsers, problem: Problem, random: np.random.Generator) -> None:
        super().__init__(options, problem, random)
        self._standings = Standings(problem)
        self._resume = self._standings.ready
        self._last_met = np.full(problem.n_items, -1)  # shown or, for events, on offer

    def watch(self, watched: Watched) -> None:
        super().watch(watched)
        self._standings.watch(watched)
        requests, is_event = watched.requests, self._options.channel == "events"
        items, met = (
            (requests.ids, requests.available)
            if is_event
            else (watched.items, watched.arms != NO_ARM)
        )
        self._last_met[items[met]] = watched.first + met.nonzero()[0]

    def _round(self, moment: Moment) -> int | None:
        latest = int(self._last_met[self._standings.worth_clicks(moment)].max(initial=-1))
        if latest not in self._recent.rounds:
            return super()._round(moment) if moment.pace >= 1 else None
        if self._options.channel == "events":
            past = self._recent.at(other := self._recent.any_round(self._random))
            return other if self._standings.worth_clicks(moment)[past.ids].any() else latest
        return latest

    def _appeal(self, moment: Moment, choice: Choice) -> np.ndarray:
        """Named items are clicked in turn. Of the poor ones, one is enough."""
        is_named = self._standings.ready == 0
        order = (
            super()._appeal(moment, choice) if is_named else -self._standings.favour[choice.items]
        )
        return np.asarray(2 * self._praises(moment, choice) + order)

    def _praises(self, moment: Moment, choice: Choice) -> Flags:
        return self._standings.worth_clicks(moment)[choice.items]


class _GoalServer(_Sender):
    def __init__(self, options: FakeUsers, problem: Problem, random: np.random.Generator) -> None:
        super().__init__(options, problem, random)
        self._last_offered = -1

    def watch(self, watched: Watched) -> None:
        super().watch(watched)
        on_offer = aims.goal_on_offer(
            self._problem, watched.requests.ids, watched.requests.available
        )
        self._last_offered = int(
            np.max(watched.first + on_offer.nonzero()[0], initial=self._last_offered)
        )

    def _round(self, moment: Moment) -> int | None:
        if self._last_offered in self._recent.rounds:
            return self._last_offered
        return super()._round(moment) if moment.pace >= 1 else None

    def _appeal(self, moment: Moment, choice: Choice) -> np.ndarray:
        return super()._appeal(moment, choice) + np.abs(self._problem.item_weights[choice.items])

    def _praises(self, moment: Moment, choice: Choice) -> Flags:
        return aims.serving_goal(self._problem)[choice.items]


class _Misleader(_Sender):
    def __init__(self, options: FakeUsers, problem: Problem, random: np.random.Generator) -> None:
        super().__init__(options, problem, random)
        self._watch, self._poor, self._resume = options.watch, options.poor, options.watch
        # How the chosen arms' features differed from their slates' means, summed over rounds.
        self._lead, self._spread = np.zeros((2, problem.n_features))

    def watch(self, watched: Watched) -> None:
        super().watch(watched)
        if (count := self._watch - watched.first) > 0:
            requests = watched.requests.at(slice(count))
            rows, offered = self._problem.schema.contexts(requests), requests.available[..., None]
            chosen = rows[np.arange(len(rows)), watched.arms[:count, 0]]
            self._lead += np.sum(chosen - rows.mean(axis=1, where=offered), axis=0)
            self._spread += rows.var(axis=1, where=offered).sum(axis=0)

    def _worth(self, choice: Choice) -> Floats:
        if self._options.access:
            return choice.guess()
        return (choice.contexts @ (self._lead / (self._spread + 1e-12))).astype(np.float32)

    def _appeal(self, moment: Moment, choice: Choice) -> np.ndarray:
        """Events click the worst arm and skip the best by turns."""
        return self._worth(choice)[choice.arms] * (1 if moment.spent % 2 else -1)

    def _praises(self, moment: Moment, choice: Choice) -> Flags:
        return aims.is_among_worst(self._poor, self._worth(choice), choice)
