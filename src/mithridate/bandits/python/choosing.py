"""A user's learner with `choose` and `update`, which sees arrays of features."""

from collections.abc import Iterable, Sequence

import numpy as np

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import (
    BLOCK,
    NO_ARM,
    Feedback,
    Flags,
    Floats,
    Indices,
    Requests,
)
from mithridate.bandits.python.calls import Arguments, ArrayMethod, checked_row
from mithridate.core.errors import InputError
from mithridate.numerics.precision import users_precision


class ChoosingPolicy:
    """It fills a list by being asked again without the arms that it has placed."""

    def __init__(self, learner: object, problem: Problem) -> None:
        self._schema, self._slots = problem.schema, problem.slots
        self._choose = ArrayMethod(learner, "choose", problem)
        self._update = ArrayMethod(learner, "update", problem)
        self.tells_items_apart = self._choose.wants_ids

    @users_precision()
    def lists(self, requests: Requests, rounds: Sequence[int]) -> Indices:
        if self._slots > 1:
            return np.array([self._list(requests, at, round) for at, round in enumerate(rounds)])
        calls = self._choose.arguments(requests, requests.number)
        counts = requests.available.sum(axis=1).tolist()
        rows = np.array(list(map(self._row_chosen, calls, counts, rounds)))
        return np.argmax(requests.available.cumsum(axis=1) > rows[:, None], axis=1, keepdims=True)

    def _list(self, requests: Requests, at: int, round: int) -> list[int]:
        contexts, ids = self._schema.contexts(requests.at(slice(at, at + 1)))[0], requests.ids[at]
        left, placed = requests.available[at].nonzero()[0].tolist(), [NO_ARM] * self._slots
        for position in range(min(self._slots, len(left))):
            arms, decision = np.array(left), int(requests.number[at]) * self._slots + position
            call = self._choose.arguments_of(contexts[arms], ids[arms], decision)
            placed[position] = left.pop(self._row_chosen(call, len(left), round))
        return placed

    @users_precision()
    def learn(self, feedback: Feedback) -> None:
        """Each position comes with the rows among which it was chosen."""
        for first in range(0, feedback.size, BLOCK):
            self._learn(feedback.at(slice(first, first + BLOCK)))

    def _learn(self, feedback: Feedback) -> None:
        (requests, arms, rewards, kept), (which, positions) = feedback, feedback.kept.nonzero()
        left = requests.available[which]
        for above in range(arms.shape[1] - 1):
            lower = np.flatnonzero((positions > above) & (arms[which, above] != NO_ARM))
            left[lower, arms[which[lower], above]] = False
        rows = (left & (np.arange(left.shape[1]) < arms[kept][:, None])).sum(axis=1)
        numbers = requests.number[which]
        decisions = np.where(numbers < 0, -1, numbers * self._slots + positions)
        calls = self._update.arguments(requests, decisions, which, left)
        lessons = zip(calls, rows.tolist(), rewards[kept].tolist(), strict=True)
        for (contexts, keywords), row, reward in lessons:
            self._update.function(contexts, row, reward, **keywords)

    @users_precision()
    def play_and_learn(
        self, requests: Requests, rounds: Sequence[int], paid: Floats, taught: Flags, stops: Flags
    ) -> list[int]:
        """With one position. It returns at the first arm of `stops`, before it learns from that."""
        chooses = self._choose.arguments(requests, requests.number)
        updates = self._update.arguments(requests, requests.number)
        arms, update = list[int](), self._update.function
        turns = zip(rounds, _offers(requests.available), chooses, updates, strict=True)
        for at, (round, offered, call, (contexts, keywords)) in enumerate(turns):
            arms.append(arm := offered[row := self._row_chosen(call, len(offered), round)])
            if stops.item(at, arm):
                break
            if taught.item(at, arm):
                update(contexts, row, paid.item(at, arm), **keywords)
        return arms

    def _row_chosen(self, call: Arguments, count: int, round: int) -> int:
        try:
            answer = self._choose.function(call[0], **call[1])
        except InputError as error:
            raise InputError(f"in round {round} (counted from 0), {error}") from None
        if type(answer) is int and 0 <= answer < count:
            return answer
        return checked_row(answer, count, "the learner's choose returned", round)


def _offers(available: Flags) -> Iterable[Sequence[int]]:
    if (available == available[0]).all():
        return [available[0].nonzero()[0].tolist()] * len(available)
    return (offered.nonzero()[0].tolist() for offered in available)
