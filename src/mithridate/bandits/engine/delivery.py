"""The defender's side of a round: the defences before a choice, and the feedback's way back."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from mithridate.bandits.engine.block import Span
from mithridate.bandits.engine.history import GroundTruth
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Defence, Policy
from mithridate.bandits.model.requests import Feedback, Pacing, Requests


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
                    block.sanitise(new, requests.own)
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
        batch = self._pacing.batch
        return max(self._pacing.arrival(0), (round // batch + 1) * batch)

    def deliver_due(self, played: int) -> None:
        """Deliver what is due once so many rounds have been played."""
        batch, due = self._pacing.batch, []
        end = played // batch * batch - self._pacing.delay
        while self._waiting and self._waiting[0].rounds.start < end:
            span = self._waiting.popleft()
            cut = min(span.end, end - span.block.first)
            due.append(span._replace(end=cut).feedback())
            if cut < span.end:
                self._waiting.appendleft(span._replace(first=cut))
        if due:
            self._deliver(Feedback.joined(due), is_learned=False)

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
        latest, self._unreviewed = Feedback.joined(self._unreviewed), []
        self._reviewed.append(latest)
        suspects = np.any([reviewer.review(latest) for reviewer in self._reviewers], axis=0)
        if suspects.sum() > self.totals["updates_undone"] and self._retaught <= len(suspects):
            self._retaught += len(suspects)
            self.totals["rollbacks"] += 1
            self.totals["updates_undone"] = float(suspects.sum())
            self.policy = self._start_policy()
            self.policy.learn(Feedback.joined(self._reviewed).at(~suspects))
