"""A user's learner."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, repeat
from types import ModuleType
from typing import Any

import numpy as np

from mithridate.bandits.engine.types import Feedback, Log, Slate
from mithridate.bandits.engine.users.calls import Method, checked_row
from mithridate.bandits.environments import Environment
from mithridate.core.errors import InputError

_SEARCH_DEPTH, _SEARCH_WIDTH = 3, 50


def _offers(slates: Slate) -> Iterator[tuple[np.ndarray, np.ndarray, Sequence[int]]]:
    """Each round's rows on offer, with their items and their places."""
    if slates.available.all():
        return zip(slates.contexts, slates.ids, repeat(range(slates.ids.shape[1])))
    return (
        (rows[on], ids[on], np.flatnonzero(on).tolist())
        for rows, ids, on in zip(*slates, strict=True)
    )


def _holding_nan(value: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[object, ...]]:
    """The arrays within a few steps of an object that hold NaN. NumPy's argmax hides that."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and np.isnan(value).any():
            yield path
    elif len(path) < _SEARCH_DEPTH and not isinstance(value, ModuleType | type):
        inner = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        members = enumerate(value) if isinstance(value, list | tuple) else inner.items()
        for key, member in islice(members, _SEARCH_WIDTH):
            yield from _holding_nan(member, (*path, key))


class OwnLearner:
    """Its state is the user's object itself. `clock` tells the round, for messages."""

    def __init__(self, learner: Any, environment: Environment) -> None:
        self._environment = environment
        self.clock: Callable[[], int] = lambda: 0
        self.adopt(learner)
        self.tells_items_apart = self._choose.wants_ids

    def adopt(self, learner: Any) -> None:
        self._learner, self._born_with = learner, set(_holding_nan(learner))
        self._choose = Method(learner.choose, self._environment)
        self._update = Method(learner.update, self._environment)

    def turned_nan(self) -> bool:
        return not self._born_with.issuperset(_holding_nan(self._learner))

    def _row_chosen(self, rows: np.ndarray, ids: np.ndarray, round: int) -> int:
        try:
            answer = self._choose.bound_to(ids)(rows.astype(float))
        except InputError as error:
            raise InputError(f"in round {round} (counted from 0), {error}") from None
        return checked_row(answer, len(rows), "the learner's choose returned", round)

    def choose(self, state: None, slate: Slate, key: object) -> np.int32:
        places = np.flatnonzero(slate.available)
        rows, ids = np.asarray(slate.contexts)[places], np.asarray(slate.ids)[places]
        return np.int32(places[self._row_chosen(rows, ids, self.clock())])

    def update(self, state: None, feedback: Feedback, key: object) -> None:
        self._update.on(feedback.slate, feedback.arm, float(feedback.reward))

    def play(
        self,
        slates: Slate,
        rewards: np.ndarray,
        first_round: int,
        report: Callable[[int, int, float], float] = lambda at, arm, truth: truth,
    ) -> np.ndarray:
        """Choose in each of some rounds, learn what `report` tells, and return the arms."""
        arms = []
        rounds = zip(_offers(slates), rewards.tolist(), strict=True)
        for at, ((rows, ids, places), paid) in enumerate(rounds):
            row = self._row_chosen(rows, ids, first_round + at)
            arms.append(arm := places[row])
            self._update.bound_to(ids)(rows.astype(float), row, report(at, arm, paid[arm]))
        return np.array(arms, np.int32)

    def study(self, log: Log) -> None:
        played = zip(_offers(log.slates), log.arms.tolist(), log.rewards.tolist(), strict=True)
        for (rows, ids, places), arm, reward in played:
            self._update.bound_to(ids)(rows.astype(float), places.index(arm), reward)
