"""A block of requests, with the truth about them and all that has happened to them so far."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Feedback, Flags, Floats, Indices, Requests
from mithridate.bandits.model.views import Info
from mithridate.bandits.worlds import Rounds


class Block:
    """Real rounds from round `first` on, or one fake request that came just before that round."""

    def __init__(
        self,
        rounds: Rounds,
        first: int,
        problem: Problem,
        luck: Floats | None,
        guess: Callable[[], Floats],
    ) -> None:
        self.rounds, self.first, self.size = rounds, first, len(rounds.rewards)
        self.is_fake, self.is_event = luck is None, False
        self._click_model, self._guess = problem.click_model, guess
        lists = self.size, problem.slots
        self.luck = np.zeros(lists, np.float32) if luck is None else luck  # of each position's view
        self.shown: Requests = rounds.requests  # after the attack: what monitors see
        self.screened: Requests = rounds.requests  # after the defences: what the learner sees
        self.arms = np.full(lists, NO_ARM, np.int32)
        self.paid = np.full(lists, np.nan, np.float32)  # a fake request has no true reward
        self.reported = np.zeros(lists, np.float32)
        self.answered = np.zeros(lists, bool)  # the rows that exist, and whose feedback comes
        self.may_learn = np.ones(self.size, bool)
        self.changed, self.taken, self.refused = np.zeros((3, self.size), bool)
        self.target = np.full(self.size, NO_ARM, np.int16)
        self.info: list[Info | None] = []  # an attack's diagnostics, in pieces

    @cached_property
    def guess(self) -> Floats:
        """What each arm is worth to the learner's owner, by the attacker's model."""
        return self._guess()

    def show(self, at: int, contexts: Floats) -> None:
        """Put an attack's contexts in the place of a request's own."""
        if self.shown is self.rounds.requests:
            is_unscreened = self.screened is self.shown
            self.shown = self.shown._replace(own=self.shown.own.copy())
            self.screened = self.shown if is_unscreened else self.screened
        self.shown.own[at], self.changed[at] = contexts, True

    def screen(self, span: slice, contexts: Floats, may_learn: Flags) -> None:
        if self.screened is self.shown:
            self.screened = self.shown._replace(own=self.shown.own.copy())
        self.screened.own[span], self.may_learn[span] = contexts, may_learn

    def pay(self, span: slice) -> None:
        """The true arms pay, whatever the learner was shown."""
        paid = self.rounds.paid(span, self.arms[span], self.luck[span], self._click_model)
        self.paid[span], self.answered[span] = paid
        self.reported[span] = paid[0]

    @cached_property
    def in_first_position(self) -> tuple[Floats, Flags]:
        """What each arm would pay in a list of one, and whether that would be reported."""
        rewards, answered = self.rounds.rewards, self.rounds.answered
        is_seen = self._click_model.is_seen(np.zeros_like(self.luck), self.luck)[:, :1]
        return rewards * is_seen, np.ones(rewards.shape, bool) if answered is None else answered

    @property
    def folds(self) -> NDArray[np.int8]:
        return np.zeros(self.size, np.int8) if self.rounds.fold is None else self.rounds.fold

    def order_among(self, fakes: Sequence["Block"]) -> Indices:
        """Sorts the fakes, followed by this block's requests, into the order in which they came."""
        rounds = [*(fake.first for fake in fakes), *range(self.first, self.first + self.size)]
        return np.argsort(rounds, kind="stable")

    def as_shown(self) -> Feedback:
        return Feedback(self.shown, self.arms, self.reported, self.answered)


class Span(NamedTuple):
    """Some consecutive requests of a block."""

    block: Block
    first: int
    end: int

    @property
    def at(self) -> slice:
        return slice(self.first, self.end)

    @property
    def rounds(self) -> range:
        return range(self.block.first + self.first, self.block.first + self.end)

    def feedback(self) -> Feedback:
        """As it sets out for the learner."""
        block, at = self.block, self.at
        kept = block.answered[at] & block.may_learn[at, None]
        return Feedback(block.screened.at(at), block.arms[at], block.reported[at], kept)
