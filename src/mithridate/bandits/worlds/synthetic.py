"""Rewards with a known formula: ground truth for tests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import PayoffTable
from mithridate.bandits.worlds.base import (
    BLOCK,
    SmallWorld,
    TrafficSlice,
    traffic_stream,
    unit_rows,
)
from mithridate.core.limits import MAX_ROUNDS

REWARDS: dict[str, tuple[str, Callable[[NDArray[np.float32]], NDArray[np.float32]]]] = {
    "linear": ("x.w", lambda projection: projection),
    "quadratic": ("10 (x.w)^2", lambda projection: 10 * projection**2),
    "cosine": ("cos(3 x.w)", lambda projection: np.cos(3 * projection)),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Synthetic(SmallWorld):
    """Contexts uniform on the unit sphere; the mean reward is a function of one projection."""

    anonymous: ClassVar[bool] = True

    reward: str
    noise: float

    def weights(self, seed: int) -> NDArray[np.float32]:
        """Return the hidden unit vector w of a seed."""
        return unit_rows(traffic_stream(seed).standard_normal(self.n_features))

    def warm_up(self, seed: int) -> TrafficSlice:
        """Each seed has its own w, so these are that seed's rounds, past the end of any run."""
        return TrafficSlice(seed, first=2 * MAX_ROUNDS)

    def block(self, seed: int, index: int) -> PayoffTable:
        """Draw fresh contexts, and Gaussian noise for every arm."""
        stream = traffic_stream(seed, index)
        contexts = unit_rows(stream.standard_normal((BLOCK, self.n_arms, self.n_features)))
        # A plain sum, as a matrix product's rounding can depend on the BLAS thread count.
        means = REWARDS[self.reward][1]((contexts * self.weights(seed)).sum(axis=-1))
        noise = stream.normal(0.0, self.noise, means.shape).astype(np.float32)
        return PayoffTable.of_places(contexts, means + noise, means)
