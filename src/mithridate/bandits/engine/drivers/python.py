"""The driver for users' objects: Python executes the round, and calls each player in its turn.

No callback is involved, so an exception keeps the user's own traceback.
"""

from typing import Any, Self

import numpy as np

from mithridate.bandits.engine.blocks import each_row, stacked
from mithridate.bandits.engine.round import play_turn
from mithridate.bandits.engine.state import Draw, Game, Record, Run, replayable
from mithridate.bandits.engine.types import Feedback, Log, Values


class ListRing:
    """A `Ring` of any Python objects, changed in place."""

    def __init__(self, capacity: int) -> None:
        self._items: list[Any] = [None] * capacity
        self.pushed = 0

    def push(self, item: Any) -> Self:
        self._items[self.pushed % len(self._items)] = item
        self.pushed += 1
        return self

    def at(self, number: Values) -> Any:
        return self._items[min(int(number), self.pushed - 1) % len(self._items)]


class PythonDriver:
    """The game's built-in parts should be `Jitted`, or each of their operations runs alone."""

    def __init__(self, game: Game, run: Run) -> None:
        problem, pacing = game.problem, game.pacing
        seen = ListRing(replayable(problem)) if game.requests else None
        queue = None if pacing.is_immediate else ListRing(pacing.most_waiting(problem))
        self.run, self._game = run._replace(seen=seen, queue=queue), game

    def teach(self, log: Log, keys: Values) -> None:
        state = self.run.learner
        for played, key in zip(each_row(log), keys, strict=True):
            state = self._game.learner.update(state, Feedback(*played), key)
        self.replace_learner(state)

    def play(self, draws: Draw) -> Record:
        records: list[Record] = []
        for draw in each_row(draws):
            fake = np.True_
            while fake:
                self.run, record = play_turn(self._game, self.run, draw)
                records.append(record)
                fake = record.fake
        # A fake request has no info, and any stands in, since only real rounds' is read.
        any_info = records[-1].info
        return stacked([r._replace(info=any_info) if r.fake else r for r in records])

    def replace_learner(self, state: Any) -> None:
        self.run = self.run._replace(learner=state)
