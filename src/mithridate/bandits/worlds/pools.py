"""Worlds in which exactly one candidate of each round pays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import PayoffTable, Requests
from mithridate.bandits.worlds.base import BLOCK, traffic_stream
from mithridate.bandits.worlds.table_schema import MaybeTable


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(MaybeTable):
    """Candidates in groups, with those that pay first in each. A round draws from one group.

    A candidate is a row of `rows`: a digit, an article, a table's row, or a rated item. For a
    rating, the user's vector comes before it. The paper's recipe has a group for each user.
    """

    rows: NDArray[np.float32]
    members: NDArray[np.integer]  # each candidate's row
    n_paying: NDArray[np.int64]  # of each group
    n_others: NDArray[np.int64]
    user_vectors: NDArray[np.float32] | None = None
    users: NDArray[np.uint16] | None = None  # of each candidate

    @property
    def anonymous(self) -> bool:  # type: ignore[override]
        return self.item_ids is None

    def block(self, seed: int, index: int) -> PayoffTable:
        """Draw a group for each round, then its candidates without replacement."""
        stream = traffic_stream(seed, index)
        sizes = self.n_paying + self.n_others
        groups = stream.integers(len(sizes), size=BLOCK)
        picks, rewards = draw_slates(
            stream, self.n_arms, self.n_paying[groups], self.n_others[groups]
        )
        picks += (np.cumsum(sizes) - sizes)[groups, None]
        ids = self.members[picks].astype(np.int32)
        if self.user_vectors is None:
            return PayoffTable.of_places(self.rows[ids], rewards, rewards)
        assert self.users is not None
        own = np.concatenate([self.user_vectors[self.users[picks]], self.rows[ids]], axis=-1)
        return PayoffTable(Requests.of(ids, np.ones(ids.shape, bool), own=own), rewards, rewards)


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
