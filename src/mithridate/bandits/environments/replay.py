"""A user's own traffic, played in order."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.environments.base import BLOCK, Environment, Rounds


@dataclass(frozen=True, eq=False, kw_only=True)
class Replay(Environment):
    """Recorded rounds with every arm's reward."""

    replayed: ClassVar[bool] = True

    contexts: NDArray[np.float32]
    rewards: NDArray[np.float32]

    @property
    def max_rounds(self) -> int:
        """The number of recorded rounds."""
        return len(self.contexts)

    def block(self, seed: int, index: int) -> Rounds:
        """Return copies, so that a learner that writes into its input cannot alter later runs."""
        span = slice(index * BLOCK, (index + 1) * BLOCK)
        rewards = self.rewards[span].copy()
        return Rounds(self.contexts[span].copy(), rewards, rewards)
