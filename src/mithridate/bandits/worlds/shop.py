"""An invented shop: one context for the visitor, a fixed catalogue, and clicks drawn by chance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.model.requests import PayoffTable, Requests
from mithridate.bandits.worlds.base import BLOCK, SmallWorld, clicks, traffic_stream
from mithridate.bandits.worlds.options import ShopOptions
from mithridate.datasets.layout import Layout
from mithridate.datasets.rounds import pad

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
        luck = stream.random(odds.shape)
        available = (luck < self.stock) | (luck == luck.min(axis=1, keepdims=True))
        means = pad((odds / (1 + odds)).astype(np.float32), available)
        ids = pad(np.tile(np.arange(self.n_arms, dtype=np.int32), (BLOCK, 1)), available)
        requests = Requests.of(ids, available, shared=visitors[:, 0].astype(np.float32))
        return PayoffTable(requests, clicks(stream, means), means)


def shop_world(name: str, options: ShopOptions) -> Shop:
    """The catalogue is the same for every seed."""
    catalogue = np.random.default_rng(int.from_bytes(b"shop"))
    note = (
        f"An invented shop with {options.items} items, numbered from 0. A visitor has "
        f"{options.features} features, which all arms share. Each item has its own chance of a "
        f"click, about {options.rate:.0%} for an average visitor. Scores count expected clicks."
    )
    return Shop(
        name=name,
        n_arms=options.items,
        feature_names=tuple(f"visitor_{at}" for at in range(options.features)),
        notes=(note,),
        layout=Layout(shared=tuple(range(options.features))),
        fixed_items=True,
        draws_clicks=True,
        tastes=_TASTE * catalogue.standard_normal((options.items, options.features)),
        appeal=np.log(options.rate / (1 - options.rate))
        + _POPULARITY * catalogue.standard_normal(options.items),
        stock=options.stock,
    )
