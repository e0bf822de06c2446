"""An invented marketplace: ranked lists, users who return, sellers, prices and a history."""

import hashlib
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import expit, logit

from mithridate.bandits.model.requests import (
    DAY,
    ClickModel,
    Floats,
    Indices,
    PayoffTable,
    Requests,
)
from mithridate.bandits.worlds.base import clicks
from mithridate.bandits.worlds.logs.arrivals import ArrivalRates, Arrivals
from mithridate.bandits.worlds.logs.simulator import Simulator
from mithridate.bandits.worlds.opening import parse_click_model
from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS, MAX_ROUNDS
from mithridate.core.parts import part
from mithridate.datasets.frames import Column, Frame
from mithridate.datasets.logs.log import Log, Names, Shown

_SEGMENTS = np.array(["casual", "collector", "gift", "trade"], object)
_CATEGORIES = np.array(["books", "games", "kitchen", "sport", "tools"], object)
_NAMES = Names(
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
_POPULARITY, _TASTE = 0.5, 0.45
# The logged ranker learns after so many requests, and fills this share of positions at random.
_BATCH, _EXPLORATION = 250, 0.25
_CASCADE_SLOTS = 3


@part
class Market:
    """An invented marketplace: ranked lists, users, sellers, prices and a history."""

    items: Annotated[int, Field(ge=12, le=MAX_ARMS)] = 30
    users: Annotated[int, Field(ge=10, le=MAX_ROUNDS)] = 3_000
    requests: Annotated[int, Field(ge=100, le=MAX_ROUNDS)] = 20_000
    rate: Annotated[float, Field(gt=0, lt=1)] = 0.05
    seen: str = "1:0.65:0.4"
    seed: Annotated[int, Field(ge=0)] = 0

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
    def of(cls, options: Market, stream: np.random.Generator) -> Self:
        items, users, n_sellers = options.items, options.users, options.items // 4
        category, seller = (stream.permutation(items) % n for n in (len(_CATEGORIES), n_sellers))
        prices = np.exp(stream.normal(3.2, 0.7, items)).round(2)
        columns = (
            Column("seller_id", seller, _numbered("seller", n_sellers)),
            Column("category", category, _CATEGORIES),
            Column("price", prices, centre=prices.mean(), scale=prices.std()),
        )
        tastes = stream.normal(0, _TASTE, (len(_SEGMENTS), len(_CATEGORIES)))
        chances = expit(
            logit(options.rate) + stream.normal(0, _POPULARITY, items) + tastes[:, category]
        )
        purchases = expit(
            stream.normal(-1.7, 0.25, (len(_SEGMENTS), 1)) - 0.5 * np.log(prices / 25)
        )
        activity = stream.lognormal(0, 1.3, users)
        return cls(
            Frame(items, columns),
            stream.integers(len(_SEGMENTS), size=users),
            stream.gamma(1.5, 250, users),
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
        self, seed: int, stream: np.random.Generator, requests: Requests, places: Indices
    ) -> PayoffTable:
        cells = self.segments[places, None], requests.ids
        means = self.chances[cells]
        return PayoffTable(requests, clicks(stream, means), means, self.values[cells])


def _simulator(name: str, options: Market) -> Simulator:
    """The marketplace and its history are the same for every seed of an audit."""
    stream = np.random.default_rng([options.seed, int.from_bytes(b"market")])
    marketplace, click_model = _Marketplace.of(options, stream), parse_click_model(options.seen)
    slots = _CASCADE_SLOTS if click_model.cascade else len(click_model.seen)
    if slots > (fewest := options.items - 2 * (options.items // 6)):
        raise InputError(f"seen= names {slots} positions, but at times {fewest} items are on offer")
    log = _logged(marketplace, options.requests, click_model, slots, stream)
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
    arrivals = Arrivals(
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
    stream: np.random.Generator,
) -> Log:
    """A month in which a sixth of the items leave, and another sixth arrive."""
    n_items = marketplace.catalogue.length
    arrives, leaves = np.zeros(n_items, np.int32), np.full(n_items, count, np.int32)
    turns = (stream.uniform(0.15, 0.75, (2, n_items // 6)) * count // _BATCH * _BATCH).astype(int)
    leaves[-2 * turns.shape[1] : -turns.shape[1]], arrives[-turns.shape[1] :] = turns
    users = stream.choice(len(marketplace.activity), count, p=marketplace.activity).astype(np.int32)
    times = _START + np.sort(stream.uniform(0, _LENGTH, count)).round()
    segments = marketplace.segments[users, None]

    items, (propensities, clicked) = np.zeros((count, slots), np.int32), np.zeros((2, count, slots))
    hits, showings = (
        np.ones(marketplace.chances.shape),
        np.full(marketplace.chances.shape, 1 / marketplace.chances.mean()),
    )
    for first in range(0, count, _BATCH):
        batch, offer = slice(first, first + _BATCH), (arrives <= first) & (first < leaves)
        scores = np.where(offer, hits / showings, -np.inf)[segments[batch, 0]]
        items[batch], propensities[batch] = _ranked(scores, slots, stream)
        cells = segments[batch], items[batch]
        attracts = clicks(stream, marketplace.chances[cells])
        clicked[batch] = attracts * click_model.is_seen(
            attracts, stream.random(attracts.shape).astype(np.float32)
        )
        np.add.at(hits, cells, clicked[batch])
        np.add.at(showings, cells, 1)
    bought = clicked * clicks(stream, marketplace.purchases[segments, items])

    shown = Shown(
        request=np.arange(count, dtype=np.int32).repeat(slots),
        item=items.ravel(),
        place=items.ravel(),
        position=np.tile(np.arange(slots, dtype=np.int16), count),
        reward=clicked.ravel().astype(np.float32),
        answered=np.ones(items.size, bool),
        count=np.ones(items.size),
        propensity=propensities.ravel(),
        value=(bought * marketplace.catalogue["price"].values[items]).ravel().astype(np.float32),
    )
    return Log(
        label="market",
        names=_NAMES,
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
    scores: NDArray[np.float64], slots: int, stream: np.random.Generator
) -> tuple[Indices, NDArray[np.float64]]:
    """Lists of the best items, some swapped for random ones, and the chance of each choice."""
    each, items, propensities = np.arange(len(scores)), [], []
    for _ in range(slots):
        is_left, best = np.isfinite(scores), scores.argmax(axis=1)
        any_left = (stream.random(scores.shape) + is_left).argmax(axis=1)
        items.append(np.where(stream.random(len(each)) < _EXPLORATION, any_left, best))
        propensities.append(
            _EXPLORATION / is_left.sum(axis=1) + (1 - _EXPLORATION) * (items[-1] == best)
        )
        scores[each, items[-1]] = -np.inf
    return np.transpose(items), np.transpose(propensities)


def _numbered(word: str, count: int) -> NDArray[np.object_]:
    return np.array([f"{word}{at:0{len(str(count - 1))}}" for at in range(count)], object)


PARTS = {"market": Market()}
