"""Feedback: the lists that some requests were shown, as a batch of rows with their rewards."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.model.request import NO_ARM, Flags, Floats, Indices, Requests, Selection


class Feedback(NamedTuple):
    """A row is one position of one request's list. The arrays are (requests, positions)."""

    requests: Requests
    arms: Indices  # NO_ARM in a position that was empty, or was not logged
    rewards: Floats  # as they were reported
    kept: Flags  # the rows that exist, were answered, and have been dropped by no defence

    @classmethod
    def of(cls, requests: Requests, arms: Indices, rewards: Floats) -> Self:
        return cls(requests, arms, rewards, arms != NO_ARM)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        requests, *columns = zip(*pieces, strict=True)
        return cls(Requests.joined(requests), *map(np.concatenate, columns))

    @property
    def size(self) -> int:
        """The number of requests."""
        return len(self.arms)

    @property
    def items(self) -> Indices:
        """The item in each position. An empty one holds any."""
        return np.take_along_axis(self.requests.ids, self.arms, axis=1)

    def at(self, which: Selection) -> Self:
        return type(self)._make([self.requests.at(which), *(column[which] for column in self[1:])])

    def keeping(self, admitted: Flags) -> Self:
        """`admitted` has one flag for each row that is kept so far, in order."""
        kept = self.kept.copy()
        kept[self.kept] = admitted
        return self._replace(kept=kept)
