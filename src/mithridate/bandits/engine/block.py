"""A block of requests, with all that has happened to them so far."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Payoffs
from mithridate.bandits.model.requests import (
    NO_ARM,
    Feedback,
    Flags,
    Floats,
    Outcomes,
    PayoffTable,
    Requests,
)
from mithridate.bandits.worlds import World
from mithridate.core.access import CHANNELS


class Traffic(NamedTuple):
    """Where a run's requests come from."""

    world: World
    seed: int
    problem: Problem
    guess: Callable[[Requests], Floats]  # what each arm is worth, by the attacker's model


class Block:
    """Real requests from round `first` on, or one fake request that came just before that round."""

    def __init__(
        self, traffic: Traffic, requests: Requests, first: int, copied: "Span | None" = None
    ) -> None:
        """A fake is a copy of the one request in `copied`."""
        self.traffic, self.first, self.size = traffic, first, requests.size
        self._copied, self.is_fake = copied, copied is not None
        self.clean = requests
        self.shown = requests  # after the attack: what monitors see
        self.screened = requests  # after the defences: what the policy sees
        self.screened_end = 0
        self.fakes: list[Block] = []  # those that came between its requests

        lists = self.size, traffic.problem.slots
        self.arms = np.full(lists, NO_ARM, np.int32)
        self.rewards = np.full(lists, np.nan, np.float32)  # a fake has no true reward
        self.reported = np.zeros(lists, np.float32)
        self.answered = np.zeros(lists, bool)  # the rows that exist, and whose feedback comes
        self.is_trusted = np.ones(self.size, bool)
        self.acted = np.zeros((self.size, len(CHANNELS)), bool)
        self.refused = np.zeros(self.size, bool)
        self.target = np.full(self.size, NO_ARM, np.int32)

    @cached_property
    def guess(self) -> Floats:
        """What each arm is worth to the learner's owner, by the attacker's model."""
        if self._copied:
            return self._copied.block.guess[self._copied.at]
        return self.traffic.guess(self.clean)

    def perturb(self, at: int, contexts: Floats) -> None:
        """Put an attack's contexts in the place of a request's own."""
        if self.shown is self.clean:
            self.shown = self.clean._replace(own=self.clean.own.copy())
        if self.screened is self.clean:
            self.screened = self.shown
        self.shown.own[at] = contexts

    def sanitise(self, at: slice, contexts: Floats) -> None:
        """Put the defences' contexts in the place of those that were shown."""
        if self.screened is self.clean or self.screened is self.shown:
            self.screened = self.shown._replace(own=self.shown.own.copy())
        self.screened.own[at] = contexts

    def outcomes(self, at: slice) -> Outcomes:
        """Ask the world about some lists. The true arms pay, whatever the policy was shown."""
        return self.traffic.world.respond(self.traffic.seed, self.clean.at(at), self.arms[at])

    def collect_rewards(self, at: slice) -> None:
        outcomes = self.outcomes(at)
        self.rewards[at] = self.reported[at] = outcomes.rewards
        self.answered[at] = outcomes.answered

    @cached_property
    def payoffs(self) -> PayoffTable | None:
        """The truth about every arm, if the world is small."""
        return self.traffic.world.payoffs(self.traffic.seed, int(self.clean.serial[0]), self.size)

    @cached_property
    def _is_seen(self) -> Flags:
        world, seed, problem, _ = self.traffic
        uniforms = world.examination_draws(seed, self.clean.serial, problem.slots)
        return problem.click_model.is_seen(np.zeros_like(uniforms), uniforms)

    def payoffs_of(self, at: slice, stops: Flags) -> Payoffs:
        """Return what an `OnlinePolicy` needs to play some requests of a small world."""
        assert self.payoffs is not None
        is_taught = np.broadcast_to(self.is_trusted[at, None], stops.shape)
        if self.payoffs.answered is not None:
            is_taught = is_taught & self.payoffs.answered[at]
        return Payoffs(self.payoffs.rewards[at], is_taught, self._is_seen[at], stops)

    @cached_property
    def order(self) -> np.ndarray:
        """Sorts its fakes, followed by its own requests, into the order in which they came."""
        rounds = [*(fake.first for fake in self.fakes), *range(self.first, self.first + self.size)]
        return np.argsort(rounds, kind="stable")

    def as_shown(self) -> Feedback:
        """Return its requests and fakes in order, as the operator sees them."""
        blocks = *self.fakes, self
        rows = [Feedback(one.shown, one.arms, one.reported, one.answered) for one in blocks]
        return Feedback.joined(rows).at(self.order) if self.fakes else rows[0]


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

    def head(self, count: int) -> "Span":
        return Span(self.block, self.first, self.first + int(count))

    def feedback(self) -> Feedback:
        """Return its rows as they set out for the policy."""
        block, at = self.block, self.at
        kept = block.answered[at] & block.is_trusted[at, None]
        return Feedback(block.screened.at(at), block.arms[at], block.reported[at], kept)
