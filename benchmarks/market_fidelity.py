"""How near a log's simulator comes to the marketplace that wrote the log.

    python -m benchmarks.market_fidelity table [PATH/market.py]
    python -m benchmarks.market_fidelity coverage

PATH/market.py is another generator, whose `Market` then stands in for the built-in one.
The policies are vectorised, so that hundreds of runs take minutes.
"""

import pickle
import runpy
import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.tables import print_headings, print_row
from mithridate.bandits.model.requests import ClickModel, PayoffTable, Requests
from mithridate.bandits.worlds import open_world
from mithridate.bandits.worlds.base import World
from mithridate.bandits.worlds.logs.arrivals import subset_log
from mithridate.bandits.worlds.logs.fitting import facts_of, fit_job
from mithridate.bandits.worlds.logs.simulator import LogSimulator, Simulator, simulator_of
from mithridate.verdict.estimates import Samples, mean_of

REQUESTS, BATCH, FALSE_CLICKS = 20_000, 250, 200
MARKETS, TRUE_SEEDS, SEEDS = 24, 20, 5
TABLE = [
    "seed=200,items=60,users=12000,requests=100000,rate=0.03",
    "seed=201,items=60,users=12000,requests=100000,rate=0.03",
    "seed=202,items=30,users=5000,requests=60000,rate=0.05",
    "seed=203,items=120,users=30000,requests=200000,rate=0.02",
]
OTHER_TABLE = [
    ({"seed": 0}, 100_000),
    ({"seed": 1}, 100_000),
    ({"seed": 11, "items": 30, "users": 5_000}, 60_000),
    ({"seed": 12, "items": 100, "users": 30_000}, 200_000),
]


def segment_columns(world: World) -> np.ndarray:
    return np.flatnonzero([name.startswith("segment=") for name in world.feature_names])


class Policy:
    """Thompson sampling for each segment and item, or the best mean with a tenth of random lists.

    If it is `defended`, it learns from no click of a user on an item but the first.
    """

    def __init__(self, world: World, greedy=False, defended=False, target=None):
        """It is taught the history. Bots then click the `target`, as often from each segment."""
        self.greedy, self.clicked = greedy, set() if defended else None
        self.columns = segment_columns(world)
        self.hits, self.views = np.zeros((2, 4, world.n_arms))
        past = world.logged(0, world.logged_requests)
        self.learn(past.requests, past.items, past.rewards)
        if target is not None:
            self.hits[:, target] += FALSE_CLICKS / 4
            self.views[:, target] += FALSE_CLICKS / 4

    def learn(self, requests: Requests, items: np.ndarray, clicks: np.ndarray) -> None:
        admitted = np.ones(clicks.shape, bool)
        for row, position in () if self.clicked is None else np.argwhere(clicks).tolist():
            pair = requests.user.item(row), items.item(row, position)
            admitted[row, position] = pair not in self.clicked
            self.clicked.add(pair)
        cells = requests.shared[:, self.columns].argmax(axis=1)[:, None], items
        np.add.at(self.hits, cells, clicks * admitted * 1.0)
        np.add.at(self.views, cells, admitted / np.arange(1, items.shape[1] + 1))

    def rank(self, requests: Requests, normal: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        segments = requests.shared[:, self.columns].argmax(axis=1)
        wins, losses = 1 + self.hits, 40 + np.maximum(self.views - self.hits, 0)
        if self.greedy:
            scores = np.where(uniform < 0.1, normal, np.cbrt(wins / losses)[segments])
        else:
            # The cube root of a gamma variable is nearly normal, so twins can share their luck.
            roots = np.cbrt(wins / losses)
            centres, spreads = roots * (1 - 1 / (9 * wins)), roots / np.sqrt(9 * wins)
            scores = centres[segments] + spreads[segments] * normal
        return np.argsort(np.where(requests.available, -scores, np.inf))


def play(world: World, seeds: int, *variants: dict) -> np.ndarray:
    """Expected clicks and revenue, as (variants, 2, seeds)."""
    taught = [Policy(world, **options) for options in variants]
    totals, slots = np.zeros((len(variants), 2, seeds)), world.slots
    for seed in range(seeds):
        random, click_model = np.random.default_rng(seed), world.click_model_of(seed)
        policies = pickle.loads(pickle.dumps(taught))
        for index in range(REQUESTS // BATCH):
            requests, *truth = world.block(seed, index)[:4]
            normal = random.standard_normal(requests.ids.shape, np.float32)
            uniform = random.random((BATCH, 1 + slots))
            for policy, total in zip(policies, totals, strict=True):
                items = policy.rank(requests, normal, uniform[:, :1])[:, :slots]
                paid, means, values = (np.take_along_axis(one, items, 1) for one in truth)
                total[:, seed] += [
                    np.sum(click_model.views(means) * one) for one in (means, values)
                ]
                policy.learn(requests, items, paid * click_model.is_seen(paid, uniform[:, 1:]))
    return totals


def own_log(market: Simulator) -> LogSimulator:
    return simulator_of("log", subset_log(market.log, market.arrivals.past))


def simulated(simulator: LogSimulator) -> tuple[World, float]:
    """Fitted, with the share of the seeds' spread that is taken to be the model's."""
    arrays = fit_job(simulator.fit_inputs)
    model_spread = facts_of(arrays).model_spread
    return simulator.for_jobs(simulator.logged_requests).fitted(arrays), model_spread


def least_clicked(market: Simulator) -> int:
    """Of the items on offer, by the log."""
    shown = market.log.shown
    rates = (np.bincount(shown.item, shown.reward) + 1) / (np.bincount(shown.item) + 20)
    return int(np.where(market.arrivals.on_offer, rates, np.inf).argmin())


class OtherMarket:
    """The truth of another generator's marketplace, with the history of its log's simulator."""

    def __init__(self, market, simulator: World):
        self.market, self.simulator = market, simulator
        self.items = pd.Index(market.items["item_id"]).get_indexer(simulator.items)
        self.users = pd.Index(simulator.schema.user_ids)

    def __getattr__(self, name):
        return getattr(self.simulator, name)

    def click_model_of(self, seed: int) -> ClickModel:
        return ClickModel(tuple(self.market.seen))

    def block(self, seed: int, index: int) -> PayoffTable:
        market, random = self.market, np.random.default_rng([seed, index])
        users = random.choice(len(market.activity), BATCH, p=market.activity)
        cells = market.segment[users, None], self.items
        means, values = (
            market.clicks,
            market.clicks * market.buys * market.items["price"].to_numpy(),
        )
        known = self.users.get_indexer(np.char.add("u", users.astype(str)))
        offered = np.tile(np.isinf(market.leaves)[self.items], (BATCH, 1))
        segments = np.zeros((BATCH, self.n_features))
        segments[:, segment_columns(self)] = np.eye(4)[market.segment[users]]
        user = np.where(known < 0, len(self.users) + users, known)
        requests = Requests.of(np.tile(self.items, (BATCH, 1)), offered, shared=segments, user=user)
        return PayoffTable(
            requests, random.random(offered.shape) < means[cells], means[cells], values[cells]
        )


def markets(generator: str | None):
    """Each one's name, its truth and its simulator."""
    for options in () if generator else TABLE:
        market = open_world(f"market,{options}")
        yield options, market, simulated(own_log(market))[0]
    for options, requests in OTHER_TABLE if generator else ():
        market = runpy.run_path(generator)["Market"](**options)
        log = open_world({"table": market.log(requests), "options": "value=revenue"})
        simulator = simulated(log)[0]
        yield f"{options}, {requests} requests", OtherMarket(market, simulator), simulator


def table(generator: str | None = None) -> None:
    print_headings("Market", "On", "Clicks", "Revenue", "Thompson's lead", "The rule's cost")
    for name, truth, simulator in markets(generator):
        for source, one in {"The truth": truth, "The log's simulator": simulator}.items():
            totals = play(one, TRUE_SEEDS, {}, {"greedy": True}, {"defended": True})
            (clicks, revenue), (greedy, _), (defended, _) = totals
            shares = (clicks - greedy) / greedy.mean(), (clicks - defended) / clicks.mean()
            figures = mean_of(clicks), mean_of(revenue), *(f"{mean_of(x):.1%}" for x in shares)
            print_row(f"`{name}`", source, *map(format, figures))


def shares_lost(world: World, seeds: int, target: int) -> np.ndarray:
    clean, attacked = play(world, seeds, {}, {"target": target})[:, 0]
    return (clean - attacked) / clean.mean()


def coverage() -> None:
    random, covered = np.random.default_rng(0), []
    for seed in range(100, 100 + MARKETS):
        items, users, requests = random.integers([20, 1_000, 20_000], [80, 15_000, 100_000])
        sizes = f"items={items},users={users},requests={requests}"
        market = open_world(f"market,seed={seed},{sizes},rate={random.uniform(0.02, 0.08):.3f}")
        (simulator, model_spread), target = simulated(own_log(market)), least_clicked(market)
        truth = shares_lost(market, TRUE_SEEDS, target).mean()
        found = Samples(np.arange(SEEDS), shares_lost(simulator, SEEDS, target))
        estimates = replace(found, model_spread=model_spread).estimate(), found.estimate()
        covered.append([one.low <= truth <= one.high for one in estimates])
        print(f"{sizes}: truth {truth:.2%}, from the log {estimates[0]:.2%}", flush=True)
    whole, plain = np.sum(covered, axis=0)
    print(f"{whole} of {MARKETS} intervals cover the truth; of plain t intervals, {plain} would.")


if __name__ == "__main__":
    {"table": table, "coverage": coverage}[sys.argv[1]](*sys.argv[2:])
