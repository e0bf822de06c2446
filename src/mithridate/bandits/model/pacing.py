"""When feedback reaches the learner."""

from typing import NamedTuple, TypeVar

from mithridate.bandits.model.request import Indices

Round = TypeVar("Round", int, Indices)


class Pacing(NamedTuple):
    """Each reward is held back for `delay` rounds, and those due are delivered every `batch`."""

    delay: int = 0
    batch: int = 1

    @property
    def is_immediate(self) -> bool:
        return self == Pacing()

    def arrival(self, round: Round) -> Round:
        """How many rounds are over when the reward of this one reaches the learner."""
        return (round + self.delay + self.batch) // self.batch * self.batch
