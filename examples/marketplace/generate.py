"""A marketplace whose truth is known. `python generate.py` writes its log to market.parquet."""

import duckdb
import numpy as np
import pandas as pd

SEGMENTS = np.array(["bargain", "family", "premium", "tech"])
CATEGORIES = np.array(["home", "toys", "audio", "beauty", "garden"])
START, DAYS, BATCH = pd.Timestamp("2026-03-01"), 28, 100


class Market:
    """Items come and go, a few users are very active, and lower positions are seen less."""

    def __init__(self, seed=0, items=60, users=12_000, seen=(1.0, 0.6, 0.35), log_odds=-3.6):
        rng, numbers = np.random.default_rng(seed), np.arange(items)
        self.seen, category = np.array(seen), rng.integers(5, size=items)
        self.items = pd.DataFrame(
            {
                "item_id": [f"sku{at:02}" for at in numbers],
                "seller_id": [f"seller{at:02}" for at in rng.integers(12, size=items)],
                "category": CATEGORIES[category],
                "price": rng.lognormal(3.4, 0.6, items).round(2),
            }
        )
        self.arrives = np.where(numbers >= 0.75 * items, rng.uniform(3, 22, items), 0)
        self.leaves = np.where(numbers < 0.25 * items, rng.uniform(4, 24, items), np.inf)
        odds = log_odds + rng.normal(0, 0.45, items) + rng.normal(0, 0.4, (4, 5))[:, category]
        self.clicks = 1 / (1 + np.exp(-odds))  # by segment and item, in the first position
        cheapness = (30 / self.items["price"].to_numpy()) ** 0.4
        self.buys = 0.15 * cheapness * np.array([[0.8], [1], [1.5], [1.1]])
        self.segment = rng.choice(4, users, p=[0.35, 0.3, 0.15, 0.2])
        self.age = rng.exponential(400, users)
        self.activity = np.minimum(rng.pareto(1.3, users) + 1, 200)
        self.activity /= self.activity.sum()

    def on_offer(self, day):
        return np.flatnonzero((self.arrives <= day) & (day < self.leaves))

    def rows(self, users, days, shown, draws):
        """Return a row for each item shown. `shown` and `draws` have a column for each position."""
        slots, segments = len(self.seen), self.segment[users]
        clicks = draws < self.clicks[segments[:, None], shown] * self.seen
        bought = draws < (self.clicks * self.buys)[segments[:, None], shown] * self.seen
        requests = pd.DataFrame(
            {
                "request_id": np.arange(len(users)),
                "timestamp": START + pd.to_timedelta(days, unit="D").round("s"),
                "user_id": np.char.add("u", users.astype(str)),
                "segment": SEGMENTS[segments],
                "account_age_days": (self.age[users] + days).astype(int),
            }
        )
        asked = requests.loc[requests.index.repeat(slots)].reset_index(drop=True)
        rows = asked.join(self.items.iloc[shown.ravel()].reset_index(drop=True))
        return rows.assign(
            position=np.tile(np.arange(slots) + 1, len(users)),
            click=clicks.ravel().astype(int),
            purchase=bought.ravel().astype(int),
            revenue=bought.ravel() * rows["price"],
        )

    def log(self, requests=100_000, explore=0.2):
        """A greedy ranker fills each position at random with the chance `explore`."""
        rng, lists = np.random.default_rng(1), (requests, len(self.seen))
        users = rng.choice(len(self.age), requests, p=self.activity)
        days, draws = np.sort(rng.uniform(0, DAYS, requests)), rng.random(lists)
        shown, chances = np.zeros(lists, int), np.zeros(lists)
        clicks, views = np.zeros((2, *self.clicks.shape))
        for first in range(0, requests, BATCH):
            span, offer = slice(first, first + BATCH), self.on_offer(days[first])
            segments = self.segment[users[span]]
            scores = ((clicks + 1) / (views + 30))[segments][:, offer]
            for position in range(len(self.seen)):
                best, other = scores.argmax(1), (rng.random(scores.shape) * (scores >= 0)).argmax(1)
                pick = np.where(rng.random(len(segments)) < explore, other, best)
                shown[span, position] = offer[pick]
                by_chance = explore / (len(offer) - position)
                chances[span, position] = by_chance + (1 - explore) * (pick == best)
                scores[np.arange(len(segments)), pick] = -1
            cells = segments[:, None], shown[span]
            np.add.at(clicks, cells, draws[span] < self.clicks[cells] * self.seen)
            np.add.at(views, cells, np.broadcast_to(self.seen, shown[span].shape))
        return self.rows(users, days, shown, draws).assign(propensity=chances.ravel())


if __name__ == "__main__":
    log = Market(items=16, users=1_000, log_odds=-2.2).log(4_000)
    duckdb.from_df(log).write_parquet("market.parquet")
