"""The way from a reward to the learner: the wait, then the chain of defences."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from mithridate.bandits.engine.admission import admitted, introduce
from mithridate.bandits.engine.block import Span
from mithridate.bandits.engine.drivers import Driver
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Admitter, Checker, Guard, Reviewer
from mithridate.bandits.model.requests import Feedback, Pacing, Requests


class Delivery:
    def __init__(
        self,
        driver: Driver,
        defences: Sequence[Guard],
        history: Callable[[], Iterator[Feedback]],
        problem: Problem,
        pacing: Pacing,
    ) -> None:
        self._driver, self._history, self._problem, self._pacing = driver, history, problem, pacing
        self._rules = [one for one in defences if isinstance(one, Admitter)]
        self._chain = [
            partial(self._admitted, one)
            if isinstance(one, Admitter)
            else partial(self._checked, one)
            for one in defences
            if not isinstance(one, Reviewer)
        ]
        self._reviewers = [one for one in defences if isinstance(one, Reviewer)]
        self._waiting: deque[Span] = deque()
        self._taught: list[Feedback] = []
        self._unreviewed: list[Feedback] = []
        self._retaught = 0
        # By each request's number. There are at most as many fakes as rounds.
        self.dropped, self.verified = np.zeros((2, 2 * problem.rounds), np.int16)
        self.totals = {"rollbacks": 0.0, "updates_undone": 0.0} if self._reviewers else {}

    @property
    def is_direct(self) -> bool:
        """Whether an honest reward reaches the learner at once, and as it is."""
        return self._pacing.is_immediate and not self._rules

    def teach_history(self) -> None:
        self._driver.teach_history(self._history())

    def introduce(self, request: Requests) -> None:
        """Tell the rules when an old account was opened."""
        introduce(self._rules, request, self._problem)

    def send(self, span: Span, is_taught: bool = False) -> None:
        """What the learner was taught at once is only shown to the defences that keep count."""
        if span.first == span.end:
            return
        if self._pacing.is_immediate:
            self._deliver([span], is_taught)
        else:
            self._waiting.append(span)

    def next_delivery(self, round: int) -> int:
        batch = self._pacing.batch
        return max(self._pacing.arrival(0), (round // batch + 1) * batch)

    def deliver_due(self, over: int) -> None:
        """`over` rounds have been played."""
        batch, due = self._pacing.batch, []
        end = over // batch * batch - self._pacing.delay
        while self._waiting and self._waiting[0].rounds.start < end:
            span = self._waiting.popleft()
            cut = min(span.end, end - span.block.first)
            due.append(span._replace(end=cut))
            if cut < span.end:
                self._waiting.appendleft(span._replace(first=cut))
        if due:
            self._deliver(due, is_taught=False)

    def _deliver(self, spans: list[Span], is_taught: bool) -> None:
        if is_taught and not (self._chain or self._reviewers):
            return
        sent = feedback = Feedback.joined([span.feedback() for span in spans])
        for link in self._chain:
            feedback = link(feedback, spans)
        if self._chain:
            self.dropped[sent.requests.number] = (sent.kept & ~feedback.kept).sum(axis=1)
        if self._reviewers:
            self._unreviewed.append(feedback)
        if not is_taught:
            self._driver.teach(feedback)

    def _admitted(self, rule: Admitter, feedback: Feedback, spans: list[Span]) -> Feedback:
        return admitted(rule, feedback, self._problem)

    def _checked(self, checker: Checker, feedback: Feedback, spans: list[Span]) -> Feedback:
        """A reward that is checked becomes the true one, or is dropped if it is fake."""
        truth = np.concatenate([span.block.paid[span.at] for span in spans])
        checked = feedback.keeping(checker.checks((feedback.rewards != truth)[feedback.kept])).kept
        self.verified[feedback.requests.number] += checked.sum(axis=1, dtype=np.int16)
        is_fake = np.isnan(truth)
        rewards = np.where(checked & ~is_fake, truth, feedback.rewards)
        return feedback._replace(rewards=rewards, kept=feedback.kept & ~(checked & is_fake))

    def review(self) -> None:
        """It rebuilds only while rebuilding has cost less than the run, so the cost is linear."""
        if not self._unreviewed:
            return
        latest, self._unreviewed = Feedback.joined(self._unreviewed), []
        self._taught.append(latest)
        suspects = np.any([reviewer.review(latest) for reviewer in self._reviewers], axis=0)
        if suspects.sum() > self.totals["updates_undone"] and self._retaught <= len(suspects):
            self._retaught += len(suspects)
            self.totals["rollbacks"] += 1
            self.totals["updates_undone"] = float(suspects.sum())
            self._driver.renew()
            self.teach_history()
            self._driver.teach(Feedback.joined(self._taught).at(~suspects))
