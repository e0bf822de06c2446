"""How users read a ranked list."""

from typing import NamedTuple

import numpy as np

from mithridate.bandits.model.request import Flags, Floats


class Reading(NamedTuple):
    """Each position is seen with its own chance, or the list is read down to the first click.

    An arm's reward and mean are those that it has once it is seen. Past the chances that are
    given, a position is seen as often as the last of them.
    """

    seen: tuple[float, ...] = (1.0,)
    cascade: bool = False

    def _chances(self, positions: int) -> Floats:
        return np.array((self.seen + self.seen[-1:] * positions)[:positions], np.float32)

    def views(self, means: Floats) -> Floats:
        """The chance that each position is seen, given the means of what the lists hold."""
        if not self.cascade:
            return np.ones_like(means) * self._chances(means.shape[-1])
        passed = np.cumprod(1 - np.clip(means[..., :-1], 0, 1), axis=-1)
        return np.concatenate([np.ones_like(means[..., :1]), passed], axis=-1)

    def is_seen(self, rewards: Floats, luck: Floats) -> Flags:
        """Which positions users saw, given what those would pay and a uniform draw for each."""
        if not self.cascade:
            return luck < self._chances(luck.shape[-1])
        clicks = rewards > 0
        return clicks.cumsum(axis=-1) == clicks
