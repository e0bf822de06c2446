"""What the attacks on rewards have in common."""

from collections import Counter
from typing import ClassVar

import numpy as np

from mithridate.bandits.model.fraud import Choice, Cue, Liar, Moment, Practice, Watched
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Floats
from mithridate.bandits.model.threat import Channel
from mithridate.core.parts import part

_MOST_WATCHED = 1_000


@part
class RewardAttack:
    channel: ClassVar[Channel] = "rewards"
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = False

    def liar(self, problem: Problem, random: np.random.Generator) -> Liar:
        raise NotImplementedError

    def start(self, problem: Problem, random: np.random.Generator, practice: Practice) -> Liar:
        liar, accounts = self.liar(problem, random), problem.accounts
        is_short = accounts is not None and accounts < problem.most_attacks
        return _AmongRegulars(liar, problem) if is_short else liar


class EagerLiar:
    """Takes every round that it is offered, and learns nothing by watching."""

    def watch(self, watched: Watched) -> None:
        pass

    def cue(self, moment: Moment) -> Cue:
        return Cue(moment.round)

    def take(self, moment: Moment, choice: Choice) -> bool:
        return True


class _AmongRegulars:
    """With few accounts, it first finds the most active users, and then takes only their rounds."""

    def __init__(self, liar: Liar, problem: Problem) -> None:
        self._liar, self._accounts = liar, problem.accounts
        self._ready = min(_MOST_WATCHED, problem.rounds // 10) + 1
        self._visits: Counter[int] = Counter()
        self._regulars = np.zeros(0, int)

    def watch(self, watched: Watched) -> None:
        self._liar.watch(watched)
        if (count := self._ready - watched.first) > 0:
            self._visits.update(watched.requests.user[:count].tolist())
            self._regulars = np.array(
                [user for user, _ in self._visits.most_common(self._accounts)]
            )

    def cue(self, moment: Moment) -> Cue:
        if moment.round < self._ready:
            return Cue(self._ready)
        return self._liar.cue(moment)._replace(users=self._regulars)

    def take(self, moment: Moment, choice: Choice) -> bool:
        is_regular = moment.round >= self._ready and choice.request.user[0] in self._regulars
        return is_regular and self._liar.take(moment, choice)

    def report(self, moment: Moment, choice: Choice, rewards: Floats) -> Floats:
        return self._liar.report(moment, choice, rewards)
