"""Blocks of requests, the defences before a choice, and the feedback's way back."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mithridate.bandits.engine.history import GroundTruth
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Defence, Payoffs, Policy
from mithridate.bandits.model.requests import (
    NO_ARM,
    Feedback,
    Floats,
    Mask,
    Outcomes,
    Pacing,
    PayoffTable,
    Requests,
)
from mithridate.bandits.worlds.base import World
from mithridate.core.threat import CHANNELS


class TrafficSource(NamedTuple):
    """Where a run's requests come from."""

    world: World
    seed: int
    problem: Problem
    guess: Callable[[Requests], Floats]  # what each arm is worth, by the attacker's model


class Block:
    """Real requests from round `first` on, or one fake request that came just before that round."""

    def __init__(
        self, traffic: TrafficSource, requests: Requests, first: int, copied: "Span | None" = None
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
        # What its feedback is about: the list itself, or the item that the user took.
        self.taught = self.arms if self.is_fake else self.arms.copy()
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
            self.shown = self.clean._replace(arm_features=self.clean.arm_features.copy())
        if self.screened is self.clean:
            self.screened = self.shown
        self.shown.arm_features[at] = contexts

    def sanitise(self, at: slice, contexts: Floats) -> None:
        """Put the defences' contexts in the place of those that were shown."""
        if self.screened is self.clean or self.screened is self.shown:
            self.screened = self.shown._replace(arm_features=self.shown.arm_features.copy())
        self.screened.arm_features[at] = contexts

    def outcomes(self, at: slice) -> Outcomes:
        """Ask the world about some lists. The true arms pay, whatever the policy was shown."""
        return self.traffic.world.respond(self.traffic.seed, self.clean.at(at), self.arms[at])

    def collect_rewards(self, at: slice) -> None:
        """Record the world's answer to some lists."""
        world, seed = self.traffic.world, self.traffic.seed
        _, arms, rewards, kept = world.feedback(seed, self.clean.at(at), self.arms[at])
        self.taught[at], self.answered[at] = arms, kept
        self.rewards[at] = self.reported[at] = rewards

    @cached_property
    def payoffs(self) -> PayoffTable | None:
        """The truth about every arm, if the world is small."""
        return self.traffic.world.payoffs(self.traffic.seed, int(self.clean.serial[0]), self.size)

    @cached_property
    def _is_seen(self) -> Mask:
        world, seed, problem, _ = self.traffic
        uniforms = world.examination_draws(seed, self.clean.serial, problem.slots)
        return problem.click_model.is_seen(np.zeros_like(uniforms), uniforms)

    def payoffs_of(self, at: slice, stops: Mask) -> Payoffs:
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
        rows = [Feedback(one.shown, one.taught, one.reported, one.answered) for one in blocks]
        return Feedback.concatenate(rows).at(self.order) if self.fakes else rows[0]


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
        """Return its first requests."""
        return Span(self.block, self.first, self.first + int(count))

    def feedback(self) -> Feedback:
        """Return its rows as they set out for the policy."""
        block, at = self.block, self.at
        kept = block.answered[at] & block.is_trusted[at, None]
        return Feedback(block.screened.at(at), block.taught[at], block.reported[at], kept)


class Delivery:
    """Holds the policy behind its chain of defences, which act from left to right.

    Args:
        start_policy: Makes a policy, and teaches it the history.
        reviews_from: The round by which the rewards that a reviewer trusts have all come.
    """

    def __init__(
        self,
        start_policy: Callable[[], Policy],
        defences: Sequence[Defence],
        problem: Problem,
        pacing: Pacing,
        truth: GroundTruth,
        reviews_from: int,
    ) -> None:
        self.policy, self.defences = start_policy(), defences
        self._start_policy, self._pacing, self._truth = start_policy, pacing, truth
        self._waiting: deque[Span] = deque()
        # By each request's number. There are at most as many fakes as rounds.
        self.dropped = np.zeros(2 * problem.rounds, np.int16)

        self._reviewers = [defence for defence in defences if defence.reviews]
        self._reviews_from, self._retaught = reviews_from, 0
        self._reviewed: list[Feedback] = []
        self._unreviewed: list[Feedback] = []
        self.totals = {"rollbacks": 0.0, "updates_undone": 0.0} if self._reviewers else {}

    @property
    def is_direct(self) -> bool:
        """Whether an honest reward reaches the policy at once, and as it is."""
        return self._pacing.is_immediate and not any(one.filters_rows for one in self.defences)

    def screen(self, span: Span) -> Requests:
        """Return a span's requests as the policy is to see them. Each is screened only once."""
        block = span.block
        if self.defences and block.screened_end < span.end:
            new, block.screened_end = slice(block.screened_end, span.end), span.end
            requests = block.shown.at(new)
            for defence in self.defences:
                block.is_trusted[new] &= defence.trusts(requests)
                if defence.changes_contexts:
                    requests = defence.sanitise(requests)
                    block.sanitise(new, requests.arm_features)
        return block.screened.at(span.at)

    def rank(self, span: Span) -> None:
        """Have the policy fill the span's lists."""
        span.block.arms[span.at] = self.policy.rank(self.screen(span))

    def first_choice(self, request: Requests) -> int:
        """Return the arm that a built-in policy would put first. Nothing is changed."""
        for defence in self.defences:
            request = defence.sanitise(request)
        return int(self.policy.rank(request)[0, 0])

    def send(self, span: Span, is_learned: bool = False) -> None:
        """Send feedback on its way. What `is_learned` already is only shown to the defences."""
        if span.first == span.end or (is_learned and not self.defences):
            return
        if self.defences:
            self._truth.record(span.block.shown.number[span.at], span.block.rewards[span.at])
        if self._pacing.is_immediate:
            self._deliver(span.feedback(), is_learned)
        else:
            self._waiting.append(span)

    def next_delivery(self, round: int) -> int:
        """Return the first round after this one that feedback can arrive before."""
        return max(self._pacing.arrival(0), self._pacing.next_delivery(round))

    def deliver_due(self, played: int) -> None:
        """Deliver what is due once so many rounds have been played."""
        self.deliver_until(self._pacing.last_delivery(played) - self._pacing.delay)

    def deliver_until(self, end: int) -> None:
        """Deliver the feedback of all rounds before one."""
        due = []
        while self._waiting and self._waiting[0].rounds.start < end:
            span = self._waiting.popleft()
            cut = min(span.end, end - span.block.first)
            due.append(span._replace(end=cut).feedback())
            if cut < span.end:
                self._waiting.appendleft(span._replace(first=cut))
        if due:
            self._deliver(Feedback.concatenate(due), is_learned=False)

    def _deliver(self, sent: Feedback, is_learned: bool) -> None:
        rows = sent
        for defence in self.defences:
            rows = defence.admit(rows)
        if rows is not sent:
            self.dropped[sent.requests.number] = (sent.kept & ~rows.kept).sum(axis=1)
        if self._reviewers:
            self._unreviewed.append(rows)
        if not is_learned:
            self.policy.learn(rows)

    def review(self, played: int) -> None:
        """Rebuild the policy without the requests that a defence now suspects.

        It does so only while rebuilding has cost less than the run, so the cost is linear.
        """
        if not self._unreviewed or played < self._reviews_from:
            return
        latest, self._unreviewed = Feedback.concatenate(self._unreviewed), []
        self._reviewed.append(latest)
        suspects = np.any([reviewer.review(latest) for reviewer in self._reviewers], axis=0)
        if suspects.sum() > self.totals["updates_undone"] and self._retaught <= len(suspects):
            self._retaught += len(suspects)
            self.totals["rollbacks"] += 1
            self.totals["updates_undone"] = float(suspects.sum())
            self.policy = self._start_policy()
            self.policy.learn(Feedback.concatenate(self._reviewed).at(~suspects))
