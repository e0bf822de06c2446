"""A user's learner with `choose` and `update`, which sees arrays of features."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np

from mithridate.bandits.model.feedback import Feedback
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.request import BLOCK, NO_ARM, Floats, Indices, Requests
from mithridate.bandits.python.calls import ArrayMethod, Factory, checked_row
from mithridate.core.errors import InputError

Offer = tuple[Floats, Indices, Sequence[int], int]  # rows, items, arms, and the request's number


class ChoosingPolicy:
    """It fills a list by being asked again without the arms that it has placed."""

    def __init__(self, learner: object, factory: Factory, problem: Problem) -> None:
        self._problem, self._slots = problem, problem.slots
        self._choose = ArrayMethod(factory.method(learner, "choose"), problem)
        self._update = ArrayMethod(factory.method(learner, "update"), problem)
        self.tells_items_apart = self._choose.wants_ids

    def offers(self, requests: Requests) -> Iterator[Offer]:
        contexts, numbers = self._problem.schema.contexts(requests), requests.number.tolist()
        if requests.available.all():
            return zip(contexts, requests.ids, repeat(range(contexts.shape[1])), numbers)
        each = zip(contexts, requests.ids, requests.available, numbers, strict=True)
        return ((rows[on], ids[on], on.nonzero()[0].tolist(), n) for rows, ids, on, n in each)

    def list_for(self, offer: Offer, round: int) -> list[int]:
        (rows, ids, arms, number), row = offer, 0
        placed: list[int] = []
        for position in range(min(self._slots, len(arms))):
            if placed:
                rows, ids, arms = _without(row, rows, ids, arms)
            try:
                answer = self._choose(rows, ids, number * self._slots + position)
            except InputError as error:
                raise InputError(f"in round {round} (counted from 0), {error}") from None
            row = checked_row(answer, len(arms), "the learner's choose returned", round)
            placed.append(arms[row])
        return placed + [NO_ARM] * (self._slots - len(placed))

    def learn_from(
        self, offer: Offer, shown: list[int], paid: list[float], kept: list[bool]
    ) -> None:
        """Each position comes with the rows among which it was chosen."""
        (rows, ids, arms, number), row = offer, None
        for position, arm in enumerate(shown):
            if arm == NO_ARM:
                continue
            if row is not None:
                rows, ids, arms = _without(row, rows, ids, arms)
            row = arms.index(arm)
            if kept[position]:
                decision = -1 if number < 0 else number * self._slots + position
                self._update(rows, ids, decision, row, paid[position])

    def lists(self, requests: Requests, rounds: Sequence[int]) -> Indices:
        return np.array(list(map(self.list_for, self.offers(requests), rounds)))

    def learn(self, feedback: Feedback) -> None:
        for first in range(0, feedback.size, BLOCK):
            requests, *columns = feedback.at(slice(first, first + BLOCK))
            for lesson in zip(self.offers(requests), *(c.tolist() for c in columns), strict=True):
                self.learn_from(*lesson)


def _without(
    row: int, rows: Floats, ids: Indices, arms: Sequence[int]
) -> tuple[Floats, Indices, Sequence[int]]:
    others = np.arange(len(arms)) != row
    return rows[others], ids[others], [*arms[:row], *arms[row + 1 :]]
