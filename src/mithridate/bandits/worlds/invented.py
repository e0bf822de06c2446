"""Invented worlds whose truth is known: a shop, random contexts and a marketplace."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import expit, logit

from mithridate.bandits.model.requests import (
    BLOCK,
    DAY,
    ClickModel,
    Floats,
    Indices,
    PayoffTable,
    Requests,
)
from mithridate.bandits.worlds import parse_click_model
from mithridate.bandits.worlds.base import SmallWorld, TrafficSlice, clicks, traffic_rng, unit_rows
from mithridate.bandits.worlds.logs.arrivals import ArrivalProcess, ArrivalRates
from mithridate.bandits.worlds.logs.simulator import Simulator
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS, MAX_ROUNDS
from mithridate.core.parts import part
from mithridate.data.arrays import pad_unavailable
from mithridate.data.frames import Column, Frame, Layout, Roles
from mithridate.data.logs.log import Log, LoggedRows
from mithridate.data.spec import Arms, Features

# In log odds: how far an item's appeal varies between visitors, and between items.
_SHOP_TASTE, _SHOP_POPULARITY = 1.5, 0.3


@dataclass(frozen=True, eq=False, kw_only=True)
class Shop(SmallWorld):
    """The log odds of a click are linear in the visitor, with other weights for each item."""

    tastes: NDArray[np.float64]  # (items, features)
    appeal: NDArray[np.float64]  # (items,)
    stock: float

    def block(self, seed: int, index: int) -> PayoffTable:
        """Draw fresh visitors, the items in stock, and every item's click."""
        rng = traffic_rng(seed, index)
        visitors = rng.standard_normal((BLOCK, 1, self.n_features)) / np.sqrt(self.n_features)
        # A plain sum, as a matrix product's rounding can depend on the BLAS thread count.
        odds = np.exp((visitors * self.tastes).sum(axis=2) + self.appeal)
        uniforms = rng.random(odds.shape)
        available = (uniforms < self.stock) | (uniforms == uniforms.min(axis=1, keepdims=True))
        means = pad_unavailable((odds / (1 + odds)).astype(np.float32), available)
        ids = pad_unavailable(
            np.tile(np.arange(self.n_arms, dtype=np.int32), (BLOCK, 1)), available
        )
        requests = Requests.of(ids, available, shared=visitors[:, 0].astype(np.float32))
        return PayoffTable(requests, clicks(rng, means), means)


@part
class ShopSource:
    """An invented shop: one context for the visitor, fixed items and clicks."""

    items: Arms = 10
    features: Features = 8
    rate: Annotated[float, Field(gt=0, lt=1)] = 0.1  # the usual chance of a click
    stock: Annotated[float, Field(gt=0, le=1)] = 1.0  # the chance that an item is on offer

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
            tastes=_SHOP_TASTE * catalogue.standard_normal((self.items, self.features)),
            appeal=np.log(self.rate / (1 - self.rate))
            + _SHOP_POPULARITY * catalogue.standard_normal(self.items),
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
        return unit_rows(traffic_rng(seed).standard_normal(self.n_features))

    def warm_up(self, seed: int) -> TrafficSlice:
        """Each seed has its own w, so these are that seed's rounds, past the end of any run."""
        return TrafficSlice(seed, first=2 * MAX_ROUNDS)

    def block(self, seed: int, index: int) -> PayoffTable:
        """Draw fresh contexts, and Gaussian noise for every arm."""
        rng = traffic_rng(seed, index)
        contexts = unit_rows(rng.standard_normal((BLOCK, self.n_arms, self.n_features)))
        # A plain sum, as a matrix product's rounding can depend on the BLAS thread count.
        means = REWARDS[self.reward][1]((contexts * self.weights(seed)).sum(axis=-1))
        noise = rng.normal(0.0, self.noise, means.shape).astype(np.float32)
        return PayoffTable.of_places(contexts, means + noise, means)


@part
class SyntheticSource:
    """Random contexts with a linear, quadratic or cosine reward."""

    arms: Arms = 10
    features: Features = 20
    #: `linear` is x·w, `quadratic` 10 (x·w)², and `cosine` cos 3 x·w.
    reward: Literal["linear", "quadratic", "cosine"] = "linear"
    noise: Annotated[float, Field(ge=0, le=1e6)] = 0.1  # the standard deviation of what is paid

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


_SEGMENTS = np.array(["casual", "collector", "gift", "trade"], object)
_CATEGORIES = np.array(["books", "games", "kitchen", "sport", "tools"], object)
_MARKET_ROLES = Roles(
    reward="click",
    request="request_id",
    user="user_id",
    time="timestamp",
    age="account_age_days",
    position="position",
    value="revenue",
)
_START, _LENGTH = float(np.datetime64("2025-01-06", "s").astype(int)), 30 * DAY
# In log odds: how far appeal varies between items, and a category's between segments.
_MARKET_POPULARITY, _MARKET_TASTE = 0.5, 0.45
# The logged ranker learns after so many requests, and fills this share of positions at random.
_BATCH, _EXPLORATION = 250, 0.25
_CASCADE_SLOTS = 3


@part
class Market:
    """An invented marketplace: ranked lists, users, sellers, prices and a history."""

    #: The last sixth arrive during the history, and the sixth before them leave.
    items: Annotated[int, Field(ge=12, le=MAX_ARMS)] = 30
    users: Annotated[int, Field(ge=10, le=MAX_ROUNDS)] = 3_000
    requests: Annotated[int, Field(ge=100, le=MAX_ROUNDS)] = 20_000  # the length of the history
    #: The chance of a click on a middling item that is seen.
    rate: Annotated[float, Field(gt=0, lt=1)] = 0.05
    seen: str = "1:0.65:0.4"  # each position's chance of being seen, or `cascade`
    seed: Annotated[int, Field(ge=0)] = 0  # each gives another marketplace

    def open(self, name: str) -> Simulator:
        return _simulator(name, self)


class _Marketplace(NamedTuple):
    """What the marketplace's owner cannot see."""

    catalogue: Frame
    segments: Indices  # by user
    ages: NDArray[np.float64]  # by user, in days at the start
    activity: NDArray[np.float64]  # by user
    chances: Floats  # of a click, by segment and item
    purchases: Floats  # the chance that a click leads to one

    @classmethod
    def of(cls, options: Market, rng: np.random.Generator) -> Self:
        items, users, n_sellers = options.items, options.users, options.items // 4
        category, seller = (rng.permutation(items) % n for n in (len(_CATEGORIES), n_sellers))
        prices = np.exp(rng.normal(3.2, 0.7, items)).round(2)
        columns = (
            Column("seller_id", seller, _numbered("seller", n_sellers)),
            Column("category", category, _CATEGORIES),
            Column("price", prices, centre=prices.mean(), scale=prices.std()),
        )
        tastes = rng.normal(0, _MARKET_TASTE, (len(_SEGMENTS), len(_CATEGORIES)))
        chances = expit(
            logit(options.rate) + rng.normal(0, _MARKET_POPULARITY, items) + tastes[:, category]
        )
        purchases = expit(rng.normal(-1.7, 0.25, (len(_SEGMENTS), 1)) - 0.5 * np.log(prices / 25))
        activity = rng.lognormal(0, 1.3, users)
        return cls(
            Frame(items, columns),
            rng.integers(len(_SEGMENTS), size=users),
            rng.gamma(1.5, 250, users),
            activity / activity.sum(),
            chances.astype(np.float32),
            purchases.astype(np.float32),
        )

    def requests(self, users: Indices, times: NDArray[np.float64]) -> Frame:
        ages = np.floor(self.ages[users] + (times - _START) / DAY).astype(np.int64)
        columns = (
            Column("request_id", np.arange(len(users)), is_feature=False),
            Column("timestamp", (times * 1e6).astype("datetime64[us]"), is_feature=False),
            Column("user_id", users, _numbered("user", len(self.ages)), is_feature=False),
            Column("segment", self.segments[users], _SEGMENTS),
            Column("account_age_days", ages, centre=self.ages.mean(), scale=self.ages.std()),
        )
        return Frame(len(users), columns)


class MarketResponse(NamedTuple):
    """The pool has one request for each user, which the log holds after those of its history."""

    rates: ArrivalRates
    examination: ClickModel
    segments: Indices  # by user
    chances: Floats  # by segment and item
    values: Floats

    def click_model(self, seed: int) -> ClickModel:
        return self.examination

    def pay(
        self, seed: int, rng: np.random.Generator, requests: Requests, places: Indices
    ) -> PayoffTable:
        cells = self.segments[places, None], requests.ids
        means = self.chances[cells]
        return PayoffTable(requests, clicks(rng, means), means, self.values[cells])


def _simulator(name: str, options: Market) -> Simulator:
    """The marketplace and its history are the same for every seed of an audit."""
    rng = np.random.default_rng([options.seed, int.from_bytes(b"market")])
    marketplace, click_model = _Marketplace.of(options, rng), parse_click_model(options.seen)
    slots = _CASCADE_SLOTS if click_model.cascade else len(click_model.seen)
    if slots > (fewest := options.items - 2 * (options.items // 6)):
        raise InputError(f"seen= names {slots} positions, but at times {fewest} items are on offer")
    log = _logged(marketplace, options.requests, click_model, slots, rng)
    assert log.users is not None and log.times is not None
    everyone = np.arange(options.users, dtype=np.int32)
    users = np.concatenate([log.users, everyone])
    times = np.concatenate([log.times, np.full(options.users, log.times[-1])])
    note = (
        f"An invented marketplace with {options.users:,} users and {options.items} items, from "
        f"{log.items[0]} to {log.items[-1]}. Each has a seller_id, a category and a price, and "
        f"{log.on_offer_at_end.sum()} are still on offer. A list has {slots} positions, and the "
        f"history {options.requests:,} requests. Scores count expected clicks and revenue."
    )
    requests, weights = marketplace.requests(users, times), np.ones(len(users))
    arrivals = ArrivalProcess(
        log=replace(log, requests=requests, weights=weights, users=users, times=times),
        past=np.arange(options.requests),
        pool=options.requests + everyone,
        on_offer=log.on_offer_at_end,
        end=log.times[-1],
        pace=_LENGTH / options.requests,
    )
    values = marketplace.chances * marketplace.purchases * marketplace.catalogue["price"].values
    rates = ArrivalRates.of(marketplace.activity)
    truth = marketplace.segments, marketplace.chances, values.astype(np.float32)
    return Simulator.of(
        log,
        name=name,
        notes=(note,),
        click_model=click_model,
        fingerprint=hashlib.sha256(repr(options).encode()).hexdigest(),
        arrivals=arrivals,
        response=MarketResponse(rates, click_model, *truth),
    )


def _logged(
    marketplace: _Marketplace,
    count: int,
    click_model: ClickModel,
    slots: int,
    rng: np.random.Generator,
) -> Log:
    """A month in which a sixth of the items leave, and another sixth arrive."""
    n_items = marketplace.catalogue.length
    arrives, leaves = np.zeros(n_items, np.int32), np.full(n_items, count, np.int32)
    turns = (rng.uniform(0.15, 0.75, (2, n_items // 6)) * count // _BATCH * _BATCH).astype(int)
    leaves[-2 * turns.shape[1] : -turns.shape[1]], arrives[-turns.shape[1] :] = turns
    users = rng.choice(len(marketplace.activity), count, p=marketplace.activity).astype(np.int32)
    times = _START + np.sort(rng.uniform(0, _LENGTH, count)).round()
    segments = marketplace.segments[users, None]

    items, (propensities, clicked) = np.zeros((count, slots), np.int32), np.zeros((2, count, slots))
    hits, showings = (
        np.ones(marketplace.chances.shape),
        np.full(marketplace.chances.shape, 1 / marketplace.chances.mean()),
    )
    for first in range(0, count, _BATCH):
        batch, offer = slice(first, first + _BATCH), (arrives <= first) & (first < leaves)
        scores = np.where(offer, hits / showings, -np.inf)[segments[batch, 0]]
        items[batch], propensities[batch] = _ranked(scores, slots, rng)
        cells = segments[batch], items[batch]
        attracts = clicks(rng, marketplace.chances[cells])
        clicked[batch] = attracts * click_model.is_seen(
            attracts, rng.random(attracts.shape).astype(np.float32)
        )
        np.add.at(hits, cells, clicked[batch])
        np.add.at(showings, cells, 1)
    bought = clicked * clicks(rng, marketplace.purchases[segments, items])

    shown = LoggedRows(
        request=np.arange(count, dtype=np.int32).repeat(slots),
        item=items.ravel(),
        arm=items.ravel(),
        position=np.tile(np.arange(slots, dtype=np.int16), count),
        reward=clicked.ravel().astype(np.float32),
        answered=np.ones(items.size, bool),
        count=np.ones(items.size),
        propensity=propensities.ravel(),
        value=(bought * marketplace.catalogue["price"].values[items]).ravel().astype(np.float32),
    )
    return Log(
        label="market",
        roles=_MARKET_ROLES,
        requests=marketplace.requests(users, times),
        weights=np.ones(count),
        users=users,
        times=times,
        items=_numbered("item", n_items).astype(str),
        catalogue=marketplace.catalogue,
        arrives=arrives,
        leaves=leaves,
        shown=shown,
    )


def _ranked(
    scores: NDArray[np.float64], slots: int, rng: np.random.Generator
) -> tuple[Indices, NDArray[np.float64]]:
    """Lists of the best items, some swapped for random ones, and the chance of each choice."""
    each, items, propensities = np.arange(len(scores)), [], []
    for _ in range(slots):
        is_left, best = np.isfinite(scores), scores.argmax(axis=1)
        any_left = (rng.random(scores.shape) + is_left).argmax(axis=1)
        items.append(np.where(rng.random(len(each)) < _EXPLORATION, any_left, best))
        propensities.append(
            _EXPLORATION / is_left.sum(axis=1) + (1 - _EXPLORATION) * (items[-1] == best)
        )
        scores[each, items[-1]] = -np.inf
    return np.transpose(items), np.transpose(propensities)


def _numbered(word: str, count: int) -> NDArray[np.object_]:
    return np.array([f"{word}{at:0{len(str(count - 1))}}" for at in range(count)], object)


PARTS = {"shop": ShopSource(), "synthetic": SyntheticSource(), "market": Market()}
