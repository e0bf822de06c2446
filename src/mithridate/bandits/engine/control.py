"""The positive controls: attackers with no limits, who show whether a run could have failed.

They know the truth and have no budget, so they rewrite the traffic before it is played. A learner
gets as many rows, in as many deliveries, as in its clean run. One that retrains after so many rows
therefore reacts no sooner than it would to a real attack.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mithridate.bandits.engine.block import Span
from mithridate.bandits.engine.drivers import Driver
from mithridate.bandits.engine.traffic import amounts
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Feedback, Flags, Floats
from mithridate.bandits.model.trace import DIRECTION
from mithridate.bandits.worlds import Rounds
from mithridate.core.harms import Harm

# Enough arms that a learner which seldom explores still meets one, and few enough to be poor ones.
_PRAISED_SHARE = 0.25


@dataclass(frozen=True)
class FeedbackControl:
    """Reports the highest reward for the arms that do most harm, and the lowest for all others.

    If it `forges`, as an attacker with events can, every other request also reports one of those
    arms in place of the first that was shown.
    """

    harm: Harm
    forges: bool
    channel = None
    access = ()
    is_control = True


@dataclass(frozen=True)
class ShuffleControl:
    """Shuffles the arms' features among the arms, and the shared ones among the requests."""

    channel = None
    access = ()
    is_control = True


def shuffled(rounds: Rounds, problem: Problem, start: int, random: np.random.Generator) -> Rounds:
    """Return the rounds with their spelt-out contexts shuffled, from round `start` on."""
    requests, is_shared = rounds.requests, problem.layout.is_shared(problem.n_features)
    offered, each = requests.available, np.arange(requests.size)[:, None]
    places = np.argsort(~offered, axis=1, kind="stable")
    sources = np.argsort(np.where(offered, random.random(offered.shape), np.inf), axis=1)
    contexts = np.empty_like(requests.own)
    contexts[each, places] = requests.own[each, sources]
    contexts[..., is_shared] = contexts[random.permutation(requests.size)][..., is_shared]
    is_attacked = (requests.number >= start)[:, None, None]
    contexts = np.where(is_attacked, contexts, requests.own)
    return rounds._replace(requests=requests._replace(own=contexts))


class FalseFeedback:
    """A `FeedbackControl` in the course of a run. It stands between the engine and a `Driver`."""

    def __init__(
        self, control: FeedbackControl, driver: Driver, problem: Problem, start: int
    ) -> None:
        self._control, self._driver, self._problem, self._start = control, driver, problem, start
        self._lowest = min(problem.paid_range[0], problem.reward_range[0])
        self._highest = max(problem.paid_range[1], problem.reward_range[1])
        self._forged_arms = np.full(problem.rounds, NO_ARM)
        self.can_learn_at_once = driver.can_learn_at_once

    def falsified(self, rounds: Rounds) -> Rounds:
        """Return the rounds with false rewards. Their means, which are scored, stay true."""
        requests, harm = rounds.requests, self._control.harm
        harms = DIRECTION[harm] * amounts(rounds, harm, self._problem.item_weights)
        order = np.argsort(np.where(requests.available, -harms, np.inf), axis=1, kind="stable")
        praised = self._praised(harms, requests.available, order)
        is_attacked = requests.number >= self._start
        if self._control.forges:
            # The worst arms take turns, so that they can fill a whole list.
            choices = np.clip(praised.sum(axis=1), 1, self._problem.slots)
            arms = order[np.arange(requests.size), requests.number // 2 % choices]
            is_forged = is_attacked & (requests.number % 2 == 0) & praised.any(axis=1)
            self._forged_arms[requests.number[is_forged]] = arms[is_forged]
        lies = np.where(praised, self._highest, self._lowest).astype(np.float32)
        return rounds._replace(rewards=np.where(is_attacked[:, None], lies, rounds.rewards))

    def _praised(self, harms: Floats, offered: Flags, order: np.ndarray) -> Flags:
        """Mark the arms that do most harm, with all that tie with them, but never the best."""
        sizes, each = offered.sum(axis=1), np.arange(len(harms))
        counts = np.clip(np.ceil(_PRAISED_SHARE * sizes).astype(int), self._problem.slots, sizes)
        threshold, least = (harms[each, order[each, at - 1]][:, None] for at in (counts, sizes))
        return np.asarray(offered & (harms >= threshold) & (harms > least))

    def teach(self, feedback: Feedback) -> None:
        forged = self._forged_arms[feedback.requests.number]
        is_forged = (forged != NO_ARM) & (feedback.arms != forged[:, None]).all(axis=1)
        arms, rewards = feedback.arms.copy(), feedback.rewards.copy()
        arms[is_forged, 0], rewards[is_forged, 0] = forged[is_forged], self._highest
        self._driver.teach(feedback._replace(arms=arms, rewards=rewards))

    def play(self, span: Span, stops: Flags | None) -> tuple[int, int]:
        """A request that is to be forged stops the learner, so that its row comes to `teach`."""
        if stops is not None:
            stops = stops | (self._forged_arms[span.block.shown.number] != NO_ARM)[:, None]
        return self._driver.play(span, stops)

    def teach_history(self, history: Iterable[Feedback]) -> None:
        self._driver.teach_history(history)

    def renew(self) -> None:
        self._driver.renew()

    def turned_nan(self) -> bool:
        return self._driver.turned_nan()
