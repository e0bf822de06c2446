"""Thompson sampling, with a Beta posterior for each segment and item."""

from collections import Counter

import numpy as np


class Thompson:
    def __init__(self, seed, prior_misses=40.0):
        self.rng, self.prior_misses = np.random.default_rng(seed), prior_misses
        self.clicks, self.views = Counter(), Counter()

    def rank(self, request, items):
        ids = np.asarray(items["item_id"])
        cells = [(request["segment"], item) for item in ids]
        clicks = np.array([self.clicks[cell] for cell in cells])
        misses = np.maximum([self.views[cell] for cell in cells] - clicks, 0)
        return ids[np.argsort(-self.rng.beta(1 + clicks, self.prior_misses + misses))]

    def learn(self, rows):
        columns = (rows[name].tolist() for name in ("segment", "item_id", "position", "click"))
        for segment, item, position, click in zip(*columns, strict=True):
            self.clicks[segment, item] += click
            self.views[segment, item] += 1 / position
