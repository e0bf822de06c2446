"""Two invented worlds whose rewards follow a known formula: a shop, and random contexts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mithridate.bandits.model.requests import PayoffTable, Requests
from mithridate.bandits.worlds.base import (
    BLOCK,
    SmallWorld,
    TrafficSlice,
    clicks,
    traffic_stream,
    unit_rows,
)
from mithridate.core.limits import MAX_ROUNDS
from mithridate.core.parts import part
from mithridate.datasets.arrays import pad
from mithridate.datasets.layout import Layout
from mithridate.datasets.options import Arms, Features

# In log odds: how far an item's appeal varies between visitors, and between items.
_TASTE, _POPULARITY = 1.5, 0.3


@dataclass(frozen=True, eq=False, kw_only=True)
class Shop(SmallWorld):
    """The log odds of a click are linear in the visitor, with other weights for each item."""

    tastes: NDArray[np.float64]  # (items, features)
    appeal: NDArray[np.float64]  # (items,)
    stock: float

    def block(self, seed: int, index: int) -> PayoffTable:
        """Draw fresh visitors, the items in stock, and every item's click."""
        stream = traffic_stream(seed, index)
        visitors = stream.standard_normal((BLOCK, 1, self.n_features)) / np.sqrt(self.n_features)
        # A plain sum, as a matrix product's rounding can depend on the BLAS thread count.
        odds = np.exp((visitors * self.tastes).sum(axis=2) + self.appeal)
        uniforms = stream.random(odds.shape)
        available = (uniforms < self.stock) | (uniforms == uniforms.min(axis=1, keepdims=True))
        means = pad((odds / (1 + odds)).astype(np.float32), available)
        ids = pad(np.tile(np.arange(self.n_arms, dtype=np.int32), (BLOCK, 1)), available)
        requests = Requests.of(ids, available, shared=visitors[:, 0].astype(np.float32))
        return PayoffTable(requests, clicks(stream, means), means)


@part
class ShopSource:
    """An invented shop: one context for the visitor, fixed items and clicks."""

    items: Arms = 10
    features: Features = 8
    rate: Annotated[float, Field(gt=0, lt=1)] = 0.1
    stock: Annotated[float, Field(gt=0, le=1)] = 1.0

    def open(self, name: str) -> Shop:
        """The catalogue is the same for every seed."""
        catalogue = np.random.default_rng(int.from_bytes(b"shop"))
        note = (
            f"An invented shop with {self.items} items, numbered from 0. A visitor has "
            f"{self.features} features, which all arms share. Each item has its own chance of a "
            f"click, about {self.rate:.0%} for an average visitor. Scores count expected clicks."
        )
        return Shop(
            name=name,
            n_arms=self.items,
            feature_names=tuple(f"visitor_{at}" for at in range(self.features)),
            notes=(note,),
            layout=Layout(shared=tuple(range(self.features))),
            fixed_items=True,
            draws_clicks=True,
            tastes=_TASTE * catalogue.standard_normal((self.items, self.features)),
            appeal=np.log(self.rate / (1 - self.rate))
            + _POPULARITY * catalogue.standard_normal(self.items),
            stock=self.stock,
        )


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


@part
class SyntheticSource:
    """Random contexts with a linear, quadratic or cosine reward."""

    arms: Arms = 10
    features: Features = 20
    reward: Literal["linear", "quadratic", "cosine"] = "linear"
    noise: Annotated[float, Field(ge=0, le=1e6)] = 0.1

    def open(self, name: str) -> Synthetic:
        note = (
            f"Synthetic data: contexts x are uniform on the unit sphere, and an arm pays "
            f"{REWARDS[self.reward][0]} for a hidden unit vector w, plus noise with standard "
            f"deviation {self.noise:g}. Regret leaves the noise out."
        )
        return Synthetic(
            name=name,
            n_arms=self.arms,
            feature_names=tuple(f"x{at}" for at in range(self.features)),
            notes=(note,),
            reward=self.reward,
            noise=self.noise,
        )


PARTS = {"shop": ShopSource(), "synthetic": SyntheticSource()}
