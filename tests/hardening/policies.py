"""Small policies that speak the built-in marketplace's language."""

from collections import Counter

import numpy as np


class Counting:
    """Ranks by a draw from each item's Beta posterior, which it makes once for each batch."""

    def __init__(self, seed, prior=20.0, fails=False):
        self.random, self.prior, self.fails = np.random.default_rng(seed), prior, fails
        self.clicks, self.views, self.order = Counter(), Counter(), None

    def rank(self, request, items):
        if self.fails:
            raise RuntimeError("this option does not work")
        if self.order is None:
            ids = items["item_id"].to_numpy()
            clicks, views = (np.array([one[i] for i in ids]) for one in (self.clicks, self.views))
            self.order = ids[np.argsort(-self.random.beta(1 + clicks, self.prior + views - clicks))]
        return self.order

    def learn(self, rows):
        ids, self.order = rows["item_id"].to_numpy(), None
        self.views.update(ids)
        self.clicks.update(ids[rows["click"].to_numpy() > 0])


class Deaf(Counting):
    def learn(self, rows):
        self.order = None
