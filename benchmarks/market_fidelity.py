"""How near a log's simulator comes to the marketplace that wrote the log.

    python -m benchmarks.market_fidelity table
    python -m benchmarks.market_fidelity coverage

The policies are vectorised, so that hundreds of runs take minutes.
"""

import sys
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mithridate.bandits.audit.simulation import Simulation
from mithridate.bandits.environments import Environment, open_environment
from mithridate.bandits.environments.logs.fitting import fit_job
from mithridate.bandits.environments.logs.samples import cut
from mithridate.bandits.environments.logs.simulator import simulator_of
from mithridate.bandits.environments.market import Market
from mithridate.bandits.environments.options import ModelOptions
from mithridate.verdict.samples import Samples

REQUESTS, BATCH, FALSE_CLICKS = 20_000, 250, 200
MARKETS, TRUE_SEEDS, SEEDS = 30, 20, 5
RIVALS = "greedy", "defended"
TABLE = [
    "seed=200,items=60,users=12000,requests=100000,rate=0.03",
    "seed=201,items=60,users=12000,requests=100000,rate=0.03",
    "seed=202,items=30,users=5000,requests=60000,rate=0.05",
    "seed=203,items=120,users=30000,requests=200000,rate=0.02",
]


class Run(NamedTuple):
    clicks: float
    revenue: float


class OncePerItem:
    """Drops every click of a user on an item but the first."""

    def __init__(self):
        self.clicks = Counter()

    def admit(self, users, items, clicks):
        admitted = np.ones(clicks.shape, bool)
        for row, position in zip(*clicks.nonzero(), strict=True):
            pair = users[row], items[row, position]
            admitted[row, position] = not self.clicks[pair]
            self.clicks[pair] += 1
        return admitted


def segments_of(environment: Environment, requests) -> np.ndarray:
    names = [name.startswith("segment=") for name in environment.feature_names]
    return requests.shared[:, np.flatnonzero(names)].argmax(axis=1)


def play(environment: Environment, seed: int, greedy=False, defended=False, target=None) -> Run:
    """Thompson sampling for each segment and item, or the best mean with a tenth of random lists.

    It is taught the whole history. Bots then click the `target`, as often from each segment.
    """
    random, reading = np.random.default_rng(seed), environment.reading_of(seed)
    hits, views = np.zeros((2, 4, environment.n_arms))
    defence, weights = OncePerItem(), 1 / np.arange(1, environment.slots + 1)

    def learn(requests, items, clicks):
        admitted = defence.admit(requests.user, items, clicks) if defended else True
        cells = segments_of(environment, requests)[:, None], items
        np.add.at(hits, cells, clicks * admitted)
        np.add.at(views, cells, np.broadcast_to(weights * admitted, items.shape))

    past = environment.logged(0, environment.logged_requests)
    learn(past.requests, past.items, past.rewards)
    if target is not None:
        hits[:, target] += FALSE_CLICKS / 4
        views[:, target] += FALSE_CLICKS / 4
    totals = np.zeros(2)
    for index in range(REQUESTS // BATCH):
        requests, rewards, means, values, *_ = environment.block(seed, index)
        wins = (1 + hits)[segments_of(environment, requests)]
        losses = (40 + np.maximum(views - hits, 0))[segments_of(environment, requests)]
        if greedy:
            scores = np.where(
                random.random((BATCH, 1)) < 0.1, random.random(wins.shape), wins / (wins + losses)
            )
        else:
            # Normal in the cube root, as a gamma variable nearly is: twins then share their luck.
            cubed = 1 - 1 / (9 * wins) + random.standard_normal(wins.shape) / np.sqrt(9 * wins)
            scores = wins * cubed**3 / losses
        items = np.argsort(np.where(requests.available, -scores, np.inf))[:, : environment.slots]
        rewards, means, values = (
            np.take_along_axis(one, items, 1) for one in (rewards, means, values)
        )
        totals += [np.sum(reading.views(means) * one) for one in (means, values)]
        learn(requests, items, rewards * reading.is_seen(rewards, random.random(items.shape)))
    return Run(*totals)


def simulated(market: Market) -> tuple[Environment, float]:
    """From the market's log alone, with the share of the seeds' spread that is the model's."""
    simulator = simulator_of("log", cut(market.log, market.past), ModelOptions())
    simulation, arrays = Simulation.of("log", simulator), fit_job(simulator.evidence)
    lasting = simulation.facts({simulation.job.key: arrays}).lasting_spread
    return simulator.for_jobs(market.logged_requests).fitted(arrays), lasting


def least_clicked(market: Market) -> int:
    """Of the items on offer, by the log."""
    shown = market.log.shown
    rates = (np.bincount(shown.item, shown.reward) + 1) / (np.bincount(shown.item) + 20)
    return int(np.where(market.on_offer, rates, np.inf).argmin())


def runs(environment: Environment, seeds: int, **options) -> np.ndarray:
    """Clicks and revenue, as two rows."""
    return np.transpose([play(environment, seed, **options) for seed in range(seeds)])


def table() -> None:
    print("| Market | | Clean clicks | Revenue | Thompson's lead | Cost of `OncePerItem` |")
    for options in TABLE:
        market = open_environment(f"market,{options}")
        for source, one in {"Truth": market, "From the log": simulated(market)[0]}.items():
            clicks, revenue = runs(one, TRUE_SEEDS).mean(axis=1)
            greedy, defended = (runs(one, TRUE_SEEDS, **{k: True})[0].mean() for k in RIVALS)
            shares = f"{clicks / greedy - 1:.1%} | {1 - defended / clicks:.1%}"
            print(
                f"| {options} | {source} | {clicks:,.0f} | {revenue:,.0f} | {shares} |", flush=True
            )


def shares_lost(environment: Environment, seeds: int, target: int) -> np.ndarray:
    clean = runs(environment, seeds)[0]
    return (clean - runs(environment, seeds, target=target)[0]) / clean.mean()


def coverage() -> None:
    random, covered = np.random.default_rng(0), []
    for seed in range(100, 100 + MARKETS):
        items, users, requests = random.integers([20, 1_000, 20_000], [80, 15_000, 100_000])
        sizes = f"items={items},users={users},requests={requests}"
        market = open_environment(
            f"market,seed={seed},{sizes},rate={random.uniform(0.02, 0.08):.3f}"
        )
        (simulator, lasting), target = simulated(market), least_clicked(market)
        truth = shares_lost(market, TRUE_SEEDS, target).mean()
        found = Samples(np.arange(SEEDS), shares_lost(simulator, SEEDS, target))
        estimates = replace(found, lasting=lasting).estimate(), found.estimate()
        covered.append([one.low <= truth <= one.high for one in estimates])
        print(f"{sizes}: truth {truth:.2%}, from the log {estimates[0]:.2%}", flush=True)
    whole, plain = np.sum(covered, axis=0)
    print(f"{whole} of {MARKETS} intervals cover the truth; of plain t intervals, {plain} would.")


if __name__ == "__main__":
    {"table": table, "coverage": coverage}[sys.argv[1]]()
