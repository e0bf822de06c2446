"""Worlds in which exactly one candidate of each round pays."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import PayoffTable, Requests
from mithridate.bandits.worlds.base import BLOCK, SmallWorld, traffic_stream
from mithridate.bandits.worlds.table_schema import MaybeTable


@dataclass(frozen=True, eq=False, kw_only=True)
class RowPool(MaybeTable):
    """One positive row among other rows: digits, news and labelled tables."""

    anonymous: ClassVar[bool] = True

    rows: NDArray[np.float32]  # the positive rows first
    n_positive: int

    def block(self, seed: int, index: int) -> PayoffTable:
        """Draw each round's rows without replacement."""
        stream = traffic_stream(seed, index)
        picks, rewards = draw_slates(
            stream, self.n_arms, self.n_positive, len(self.rows) - self.n_positive
        )
        return PayoffTable.of_places(self.rows[picks], rewards, rewards)


@dataclass(frozen=True, eq=False, kw_only=True)
class RatingPool(SmallWorld):
    """One poorly rated item among others; a context joins a user's vector and an item's.

    The rated pairs lie in groups, with the paying pairs first in each. A round draws one group.
    The paper's recipe has a group for each user, and EE-Net's has all pairs in one.
    """

    user_vectors: NDArray[np.float32]
    item_vectors: NDArray[np.float32]
    users: NDArray[np.uint16]  # of each pair
    rated: NDArray[np.uint16]  # each pair's item
    n_paying: NDArray[np.int64]  # of each group
    n_others: NDArray[np.int64]

    def block(self, seed: int, index: int) -> PayoffTable:
        """Draw a group for each round, then its pairs without replacement."""
        stream = traffic_stream(seed, index)
        sizes = self.n_paying + self.n_others
        groups = stream.integers(len(sizes), size=BLOCK)
        picks, rewards = draw_slates(
            stream, self.n_arms, self.n_paying[groups], self.n_others[groups]
        )
        pairs = (np.cumsum(sizes) - sizes)[groups, None] + picks
        ids = self.rated[pairs].astype(np.int32)
        halves = self.user_vectors[self.users[pairs]], self.item_vectors[ids]
        requests = Requests.of(ids, np.ones(ids.shape, bool), own=np.concatenate(halves, axis=-1))
        return PayoffTable(requests, rewards, rewards)


def draw_slates(
    stream: np.random.Generator,
    n_arms: int,
    n_paying: int | NDArray[np.int64],
    n_others: int | NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Draw a block of shuffled slates, and their rewards, from pools whose paying members lead.

    Floyd's algorithm samples without replacement in one step per arm, for all rounds at once,
    however large each round's pool is.
    """
    paying = np.broadcast_to(n_paying, BLOCK)
    others = np.empty((BLOCK, n_arms - 1), np.int64)
    for step in range(n_arms - 1):
        highest = np.broadcast_to(n_others, BLOCK) - (n_arms - 1) + step
        drawn = stream.integers(highest + 1)
        taken = (others[:, :step] == drawn[:, None]).any(axis=1)
        others[:, step] = np.where(taken, highest, drawn)
    slates = np.column_stack([stream.integers(paying), paying[:, None] + others])
    slates = stream.permuted(slates, axis=1)
    return slates, (slates < paying[:, None]).astype(np.float32)
