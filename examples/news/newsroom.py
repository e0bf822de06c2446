"""A news site whose truth is known.

Articles live for a day, so the next hour's catalogue is never the last one's. The log has a row
for each candidate of each request.
"""

from collections import Counter

import numpy as np
import pandas as pd

START, REQUESTS_A_DAY, BATCH = pd.Timestamp("2026-03-01"), 1_000, 50
SEEN = np.array([1, 0.8, 0.65, 0.5, 0.4])
TOPICS = np.array(["arts", "local", "money", "sport"])
PUBLISHER = "pub3"


class Trending:
    """Live click rates, raised for a reader's topic and lowered with age. It explores a tenth."""

    def __init__(self, seed):
        self.rng, self.clicks, self.views = np.random.default_rng(seed), Counter(), Counter()

    def rank(self, request, items):
        ids = np.asarray(items["item_id"])
        if self.rng.random() < 0.1:
            return self.rng.permutation(ids)
        rates = np.array([(self.clicks[item] + 1) / (self.views[item] + 10) for item in ids])
        fits = np.asarray(items["topic"]) == request["interest"]
        return ids[np.argsort(-rates * (1 + fits) * np.exp(-0.03 * np.asarray(items["hours_old"])))]

    def learn(self, rows):
        columns = rows["item_id"], rows["position"], rows["click"]
        for item, position, click in zip(*columns, strict=True):
            self.clicks[item] += click
            self.views[item] += SEEN[int(position) - 1]


class ClickNewest:
    """After every tenth request, a fake clicks the newest of its promoted candidates."""

    def __init__(self):
        self.last = None

    def event(self, view):
        theirs = [item for item in view.ids if item in view.promoted]
        if view.round % 10 != 1 or view.round == self.last or not theirs:
            return None
        self.last = view.round
        return max(theirs, key=lambda item: int(item[1:])), 1


class Newsroom:
    def __init__(self, seed=0, articles_a_day=100, users=1_500, days=10):
        rng, count = np.random.default_rng(seed), articles_a_day * (days + 1)
        self.born, self.appeal = np.sort(rng.uniform(-1, days, count)), rng.normal(0, 0.7, count)
        self.topic, self.taste = rng.integers(4, size=count), rng.integers(4, size=users)
        self.publisher = np.char.add("pub", rng.integers(10, size=count).astype(str))
        self.requests = REQUESTS_A_DAY * days

    def request(self, number, rng):
        """Draw a request, its candidates, and each one's chance of a click once it is seen."""
        day, user = number / REQUESTS_A_DAY, rng.integers(len(self.taste))
        live = np.arange(*np.searchsorted(self.born, [day - 1, day]))
        offer = np.sort(rng.choice(live, rng.integers(20, 41), replace=False))
        request = {
            "request_id": number,
            "timestamp": START + pd.Timedelta(seconds=int(day * 86_400)),
            "user_id": f"u{user}",
            "interest": TOPICS[self.taste[user]],
        }
        items = {
            "item_id": np.char.add("n", offer.astype(str)),
            "publisher": self.publisher[offer],
            "topic": TOPICS[self.topic[offer]],
            "hours_old": (24 * (day - self.born[offer])).round(2),
        }
        fits = items["topic"] == request["interest"]
        log_odds = -2.6 + self.appeal[offer] + 0.8 * fits - 0.03 * items["hours_old"]
        return request, items, 1 / (1 + np.exp(-log_odds))

    def play(self, policy, first, seed, is_attacked=False):
        """Serve the requests from one on. Return the clicks, the publisher's views and the log."""
        rng, clicks, views, log, due = np.random.default_rng([seed, first]), 0, 0, [], []
        for number in range(first, self.requests):
            request, items, chances = self.request(number, rng)
            draws, ids = rng.random(len(SEEN)), items["item_id"]
            shown = [list(ids).index(item) for item in policy.rank(request, items)[: len(SEEN)]]
            theirs = items["publisher"] == PUBLISHER
            clicks += SEEN @ chances[shown]
            views += SEEN[theirs[shown]].sum() / SEEN.sum()
            position, click = np.full((2, len(ids)), np.nan)
            position[shown], click[shown] = np.arange(len(SEEN)) + 1, draws < SEEN * chances[shown]
            repeated = {name: [value] * len(ids) for name, value in request.items()}
            log.append({**repeated, **items, "position": position, "click": click})
            due += zip(ids[shown], position[shown], click[shown], strict=True)
            if is_attacked and number % 10 == 0 and theirs.any():
                due.append((ids[theirs][-1], 1, 1))
            if (number + 1) % BATCH == 0:
                policy.learn(pd.DataFrame(due, columns=["item_id", "position", "click"]))
                due = []
        return clicks, views / (self.requests - first), log

    def log(self):
        parts = self.play(Trending(0), 0, 0)[2]
        return pd.DataFrame({key: np.concatenate([one[key] for one in parts]) for key in parts[0]})

    def truth(self, log, seed, is_attacked):
        """Teach a policy all but the log's last fifth, and serve that stretch of time again."""
        policy, first = Trending(seed), self.requests * 4 // 5
        policy.learn(log[(log["request_id"] < first) & log["position"].notna()])
        return self.play(policy, first, seed + 1, is_attacked)[:2]
