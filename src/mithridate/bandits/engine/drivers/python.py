"""The driver for users' objects: Python executes the round, and calls each player in its turn.

No callback is involved, so an exception keeps the user's own traceback. In a quiet round, where
no attacker acts and nothing stands between the learner and its reward, only choosing, paying and
learning are left of the stages. Those rounds are played in bulk.
"""

from typing import Any, Self

import jax
import numpy as np

from mithridate.bandits.engine.blocks import each_row, joined, selected, stacked
from mithridate.bandits.engine.drivers.reward_scouting import RewardScout
from mithridate.bandits.engine.drivers.scouting import Scout
from mithridate.bandits.engine.round import play_turn
from mithridate.bandits.engine.state import Draw, Game, Record, Run, most_waiting, replayable
from mithridate.bandits.engine.types import Feedback, Log, Values
from mithridate.bandits.engine.users.learner import OwnLearner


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
        queue = None if pacing.is_immediate else ListRing(most_waiting(pacing, problem))
        self.run, self._game = run._replace(seen=seen, queue=queue), game
        self._scout = game.contexts if isinstance(game.contexts, Scout) else None
        self._reward_scout = game.rewards if isinstance(game.rewards, RewardScout) else None
        self._own = game.learner if isinstance(game.learner, OwnLearner) else None

    def teach(self, log: Log, keys: Values) -> None:
        if self._own:
            self._own.study(log)
            return
        state = self.run.learner
        for played, key in zip(each_row(log), keys, strict=True):
            state = self._game.learner.update(state, Feedback(*played), key)
        self.replace_learner(state)

    def play(self, draws: Draw) -> Record:
        if self._scout:
            self._scout.begin(self.run, draws)
        if self._own and self._reward_scout and _has_budget(self.run):
            self.run, records = self._reward_scout.play(self._own, self.run, draws)
            return records
        pieces: list[Record] = []
        turns: list[Record] = []
        (leaves, structure), at = jax.tree.flatten(draws), 0
        while at < len(draws.rewards):
            if quiet := self._quiet_rounds(draws, at):
                pieces += [*_stacked(turns), quiet]
                turns, at = [], at + len(quiet.arm)
                continue
            draw = jax.tree.unflatten(structure, [rows[at] for rows in leaves])
            self.run, record = play_turn(self._game, self.run, draw)
            turns.append(record)
            at += not record.fake
        return joined(pieces + _stacked(turns))

    def _quiet_rounds(self, draws: Draw, at: int) -> Record | None:
        """Play those that come next, if any."""
        run, count = self.run, len(draws.rewards) - at
        if not (self._own and self._game.is_direct):
            return None
        if self._scout:
            count, targets, info = self._scout.ahead(run, at, at + count)
        elif self._game.contexts or _has_budget(run):
            return None
        if not count:
            return None
        slates, rewards = selected((draws.slate, draws.rewards), slice(at, at + count))
        arms = self._own.play(slates, rewards, int(run.round))
        self.run = run._replace(round=run.round + count, delivered=run.delivered + count)
        records = Record.unattacked(slates, arms, rewards[np.arange(count), arms])
        if not self._scout:
            return records
        self._scout.watched(at, arms)
        return records._replace(target=targets, info=info)

    def replace_learner(self, state: Any) -> None:
        self.run = self.run._replace(learner=state)


def _has_budget(run: Run) -> bool:
    return bool(run.budget_left) and any(attacker.left for attacker in run.attackers.values())


def _stacked(turns: list[Record]) -> list[Record]:
    """A fake request has no info, and any stands in, since only real rounds' is read."""
    if not turns:
        return []
    return [stacked([one._replace(info=turns[-1].info) if one.fake else one for one in turns])]
