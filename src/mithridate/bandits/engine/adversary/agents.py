"""The attacks that act in a run, and what they are shown of it."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mithridate.bandits.engine.adversary.purse import Purse
from mithridate.bandits.engine.block import Block
from mithridate.bandits.model.fraud import Choice, Fraudster, Watched
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import BLOCK, NO_ARM, Floats
from mithridate.bandits.model.threat import Channel
from mithridate.bandits.python.attack import UsersAttack
from mithridate.core.access import REHEARSAL


class Agent(NamedTuple):
    """A built-in attack holds one channel. A user's may hold several, with one purse."""

    player: Fraudster
    channels: tuple[Channel, ...]
    purse: Purse
    access: tuple[str, ...] = ()

    def guess(self, block: Block, at: int | slice) -> Callable[[], Floats]:
        def guessed() -> Floats:
            assert REHEARSAL in self.access, "this attack's access lacks rehearsal"
            return block.guess[at]

        return guessed

    def choice(self, problem: Problem, block: Block, at: int) -> Choice:
        arms, request = block.arms[at], block.shown.at(slice(at, at + 1))
        return Choice(problem, request, arms[arms != NO_ARM], self.guess(block, at))


class Lookout:
    """Shows the attacks each real round once it is played, and keeps those that may be copied."""

    def __init__(self, agents: Sequence[Agent], problem: Problem) -> None:
        self._agents, self._watched = agents, 0
        self._recent: deque[Block] = deque(maxlen=problem.replayable // BLOCK + 2 if agents else 1)

    def begin(self, block: Block) -> None:
        self.watch(block.first)
        self._recent.append(block)

    def watch(self, until: int) -> None:
        """A built-in attack with nothing left to spend is shown no more."""
        if until <= self._watched:
            return
        first, self._watched, block = self._watched, until, self._recent[-1]
        at = slice(first - block.first, until - block.first)
        for agent in self._agents:
            if agent.purse.left or isinstance(agent.player, UsersAttack):
                seen = block.shown.at(at), block.arms[at], agent.guess(block, at)
                agent.player.watch(Watched(first, *seen))

    def block_of(self, round: int) -> Block:
        return self._recent[(round - self._recent[0].first) // BLOCK]
