"""The actors worth keeping: the holder of the record for each quality criterion."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from mithridate.jobs.job import Arrays
from mithridate.numerics import Network
from mithridate.populations.engine.packing import pack, unpack_network

# Each criterion counts at the last attack step and as a mean. All episodes are equally long, so the
# paper's third summary, the sum, would keep the same actors as the mean.
_SHAPE = (2, 1)  # until the first offer says how many criteria there are


@dataclass
class Checkpoints:
    """`holders` has the episode that set each record, and `actors` the actor of each of those."""

    records: np.ndarray = field(default_factory=lambda: np.full(_SHAPE, -np.inf))
    holders: np.ndarray = field(default_factory=lambda: np.full(_SHAPE, -1))
    actors: dict[int, Network] = field(default_factory=dict)

    def offer(self, episode: int, actor: Network, criteria: ArrayLike) -> None:
        """Keep the actor if it equals or beats a record, and drop those that no longer hold one."""
        by_step = np.array(criteria)
        marks = np.stack([by_step[:, -1], by_step.mean(axis=1)])
        self.holders = np.where(marks >= self.records, episode, self.holders)
        self.records = np.fmax(marks, self.records)
        offered = self.actors | {episode: actor}
        self.actors = {number: kept for number, kept in offered.items() if number in self.holders}

    def as_arrays(self) -> Arrays:
        return {"records": self.records, "holders": self.holders, **pack("kept", self.actors)}

    @staticmethod
    def restore(arrays: Arrays) -> "Checkpoints":
        episodes = [episode for episode in np.unique(arrays["holders"]).tolist() if episode >= 0]
        actors = {episode: unpack_network(f"kept/{episode}", arrays) for episode in episodes}
        return Checkpoints(arrays["records"], arrays["holders"], actors)
