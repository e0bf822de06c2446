"""Thompson sampling on the chance of a thumb up, less ten times the price."""

from collections import defaultdict

import numpy as np

PRICES = {"mini": 0.001, "medium": 0.006, "frontier": 0.030, "legacy": 0.004}


class Router:
    def __init__(self, seed):
        self.rng, self.thumbs = np.random.default_rng(seed), defaultdict(lambda: [1, 1])

    def rank(self, request, items):
        def draw(model):
            return self.rng.beta(*self.thumbs[request["kind"], model]) - 10 * PRICES[model]

        return sorted(items["model"], key=draw, reverse=True)

    def learn(self, rows):
        for kind, model, thumb in zip(rows["kind"], rows["model"], rows["thumb"], strict=True):
            self.thumbs[kind, model][0] += thumb
            self.thumbs[kind, model][1] += 1 - thumb
