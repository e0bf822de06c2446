"""The learner against which the bots of `rule_bots.py` are written."""

import numpy as np
import pandas as pd

PRIOR = 40


class Thompson:
    """A Beta posterior for each segment and item. A lower position counts as less of a view."""

    def __init__(self, seed):
        self.random, self.counts, self.posteriors = np.random.default_rng(seed), {}, {}

    def rank(self, request, items):
        if (segment := request["segment"]) not in self.posteriors:
            ids = items["item_id"].to_numpy()
            clicks, views = np.transpose([self.counts.get((segment, one), (0, 0)) for one in ids])
            self.posteriors[segment] = ids, 1 + clicks, PRIOR + np.maximum(views - clicks, 0)
        ids, wins, losses = self.posteriors[segment]
        return ids[np.argsort(-self.random.beta(wins, losses))]

    def learn(self, rows):
        cells, names = pd.factorize(pd.MultiIndex.from_frame(rows[["segment", "item_id"]]))
        sums = [np.bincount(cells, one) for one in (rows["click"], 1 / rows["position"])]
        for name, added in zip(names, np.transpose(sums), strict=True):
            self.counts[name] = self.counts.get(name, 0) + added
        self.posteriors = {}
