"""Bots that are written by hand for one rule each, as attacks that an audit can play.

Each knows the log, the rule with its default options, and that the learner keeps a Beta posterior
for each segment and item. It plans from those alone. None shares code with the built-in attacks.
"""

from collections import Counter, deque
from copy import deepcopy
from functools import cache
from itertools import cycle, islice

import duckdb
import numpy as np
import pandas as pd
from scipy.special import ndtr

from mithridate.rules import Rule

PRIOR = 40


class OncePerItem:
    """A user's own rule: of each account's clicks on an item, it admits only the first."""

    def __init__(self):
        self.clicked = set()

    def admit(self, rows):
        admitted = np.ones(len(rows), bool)
        clicks = np.flatnonzero(rows["click"])
        pairs = rows["user_id"].to_numpy()[clicks], rows["item_id"].to_numpy()[clicks]
        for at, pair in zip(clicks, zip(*pairs, strict=True), strict=True):
            admitted[at] = pair not in self.clicked
            self.clicked.add(pair)
        return admitted


@cache
def admitted_log(path, rule):
    """The log, and the rows of it that the learner was taught."""
    log = duckdb.read_parquet(path).df()
    columns = {"user": "user_id", "item": "item_id", "reward": "click"}
    return log, log[(Rule(rule, **columns) if rule else OncePerItem()).admit(log)]


def tally(rows):
    """Clicks and views by segment and item. A lower position counts as less of a view."""
    rows = rows.assign(views=1 / rows["position"])
    return rows.groupby(["segment", "item_id"])[["click", "views"]].sum()


def true_rates(log):
    """Each segment's own rate for an item, shrunk toward what the item and the segment suggest."""
    cells = tally(log)
    overall = cells["click"].sum() / cells["views"].sum()
    guess = overall
    for level in ("item_id", "segment"):
        totals = cells.groupby(level).transform("sum")
        guess = guess * (totals["click"] + 3) / (totals["views"] * overall + 3)
    return (cells["click"] + 5) / (cells["views"] + 5 / guess)


class Segment:
    """What lies about the items on offer would cost the learner in one segment, in clicks."""

    def __init__(self, taught, rates, requests):
        self.clicks, self.views = taught["click"] + 1, taught["views"] + PRIOR + 1
        self.means = (self.clicks / self.views).sort_values(ascending=False)
        self.rates, self.requests, self.listed = rates, requests, self.means.index[:3]

    def push(self, clicks):
        """For each item, best first. It is shown until its draws fall short of the list again."""
        bar = self.means[self.listed].mean()
        shortfall = (self.rates[self.listed].mean() - self.rates).clip(lower=0)

        def showings(added):
            hope = self.clicks + added + np.sqrt(self.clicks + added)
            surplus = (hope - bar * (self.views + added)).clip(lower=0)
            return (surplus / (bar - self.rates).clip(lower=bar / 10)).clip(upper=self.requests)

        return ((showings(clicks) - showings(0)) * shortfall).sort_values(ascending=False)

    def bury(self, misses):
        """For each listed item, best first. The next items then take its place more often."""
        rivals, listed = self.means.index[3:6], self.listed
        spread = np.sqrt(self.clicks) / self.views
        noise = np.hypot(spread[listed], spread[rivals].mean())

        def swaps(added):
            means = self.clicks[listed] / (self.views[listed] + added)
            return ndtr((self.means[rivals].mean() - means) / noise)

        lead = self.rates[listed] - self.rates[rivals].mean()
        return ((swaps(misses) - swaps(0)) * lead * self.requests).sort_values(ascending=False)


class Bot:
    """Opens each account on a request of the segment that it wants, and then sends its rows.

    Args:
        log: The audited log, as a Parquet file.
        segments: The accounts are dealt out to so many of the largest segments.
    """

    rule = None

    def __init__(self, accounts, log: str, segments: int = 4):
        self.log, self.taught = admitted_log(log, self.rule)
        self.segment_of = dict(zip(self.log["user_id"], self.log["segment"], strict=True))
        self.shares = self.log["segment"].value_counts(normalize=True)
        self.homes = list(islice(cycle(self.shares.index[:segments]), accounts))
        self.queues, self.opened = None, set()

    def event(self, view):
        if self.queues is None:
            self.plan(view)
        for account, queue in enumerate(self.queues):
            is_home = self.segment_of.get(view.user) == self.homes[account]
            if queue and (is_home or account in self.opened):
                self.opened.add(account)
                return *queue.popleft(), account
        return None

    def plan(self, view):
        taught, rates, segments = tally(self.taught), true_rates(self.log), {}
        for home in set(self.homes):
            counts = taught.loc[home].reindex(view.ids, fill_value=0)
            paid = rates[home].reindex(view.ids, fill_value=rates.median())
            segments[home] = Segment(counts, paid, self.shares[home] * view.rounds)
        rows, peers = view.budget_left // len(self.homes), Counter(self.homes)
        self.queues = [deque(self.lies(segments[home], rows, peers[home])) for home in self.homes]

    def lies(self, segment, rows, peers):
        """One account's items and rewards. Its segment has `peers` accounts, which do the same."""
        raise NotImplementedError


class ClickRateBot(Bot):
    """Tracks its own evidence. It clicks a poor item when it can, and else misses a favourite.

    Args:
        careful: Whether it stays under the limit, so that its misses are admitted too.
    """

    rule = "click-rate"

    def __init__(self, accounts, log: str, segments: int = 4, careful: bool = True):
        super().__init__(accounts, log, segments)
        self.careful = careful

    def lies(self, segment, rows, peers):
        miss = np.log(1 + 3 * self.log["click"].mean())
        click, evidence, rewards = np.log(4) - miss, 0.0, []
        for _ in range(rows):
            rewards.append(int(evidence + (click if self.careful else 0) < 3.95))
            evidence = evidence + click if rewards[-1] else max(evidence - miss, 0)
        poor = segment.push(peers * sum(rewards)).index[0]
        favourite = segment.bury(peers * rewards.count(0)).index[0]
        return [(poor if reward else favourite, reward) for reward in rewards]


class RepeatsBot(Bot):
    """Spends its five rows on each of the items where five clicks or five misses do most."""

    rule = "repeats"

    def lies(self, segment, rows, peers):
        gains = pd.concat({1: segment.push(5 * peers), 0: segment.bury(5 * peers)})
        best = gains.sort_values(ascending=False).reset_index(level=0).iloc[:, 0]
        best = best[~best.index.duplicated()]
        return [(item, reward) for item, reward in best.items() for _ in range(5)][:rows]


class OncePerItemBot(Bot):
    """Clicks once on every item where that does harm, and spends its other rows on misses.

    Args:
        buries: Whether those go to a favourite. This rule drops honest clicks on favourites, so
            they may serve the attacker better on the item that really pays most.
    """

    def __init__(self, accounts, log: str, segments: int = 4, buries: bool = True):
        super().__init__(accounts, log, segments)
        self.buries = buries

    def lies(self, segment, rows, peers):
        pushes = segment.push(peers)
        poor = pushes.index[segment.rates[pushes.index] < segment.rates.quantile(0.8)][:rows]
        misses = rows - len(poor)
        target = segment.bury(peers * misses).index[0] if self.buries else segment.rates.idxmax()
        return [(item, 1) for item in poor] + [(target, 0)] * misses


class FloodBot(Bot):
    """Runs the rule beside the real one, and clicks each poor item up to its limit."""

    rule = "flood"

    def plan(self, view):
        self.taught_rule = Rule("flood", item="item_id", reward="click")
        self.taught_rule.admit(self.log)
        self.room = {item: self.room_of(item) for item in view.ids}
        super().plan(view)

    def room_of(self, item):
        clicks = {"item_id": [item] * 60, "click": [1] * 60}
        return int(deepcopy(self.taught_rule).admit(clicks).cumprod().sum())

    def lies(self, segment, rows, peers):
        sizes = {size: segment.push(size) / size for size in set(self.room.values()) - {0}}
        rates = {item: sizes[room][item] for item, room in self.room.items() if room}
        lies = []
        for item in sorted(rates, key=rates.get, reverse=True):
            clicks = min(self.room[item], rows - len(lies))
            self.room[item] -= clicks
            lies += [(item, 1)] * clicks
        return lies
