"""Runs in one process share traffic, history and rules' memories. None may notice."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from cachetools import LRUCache
from trials import run_trial, trial_of

from mithridate.bandits.adapters.policies import RankingPolicy
from mithridate.bandits.worlds import base as cache

MARKET = {"data": "market,items=12,users=20,requests=300,rate=0.2", "rounds": 300, "budget": 15}
VARIANTS = [
    {},
    {"history": 100},
    {"slots": 1},
    {"promote": "item02"},
    {"demote": "item02"},
    {"defence": "repeats,rows=3"},
    {"defence": "repeats,rows=4+flood", "batch": 50},
    {"attack": "noise"},
    {"data": "shop,items=5,features=2", "history": 50},
    {"data": "shop,items=5,features=2", "history": 50, "slots": 2},
]


class Vandal:
    """It overwrites whatever it is handed, once it has learned from that."""

    def __init__(self):
        self.scores = {}

    def rank(self, request, items):
        return sorted(items["item_id"], key=lambda item: -self.scores.get(item, 0))

    def learn(self, rows):
        for item, reward in zip(rows["item_id"], rows.iloc[:, -1], strict=True):
            self.scores[item] = self.scores.get(item, 0) + 4 * reward - 1
        rows.iloc[:, -1].array[:] = 0


def test_a_run_plays_alike_whatever_ran_before_it():
    settings = MARKET | {"learner": Vandal, "attack": "bots"}
    trials = [trial_of(**settings | variant) for variant in VARIANTS]
    trials += [replace(trial, seed=1) for trial in trials]
    after_others = [run_trial(trial).as_arrays() for trial in trials * 2][len(trials) :]
    for trial, found in zip(trials, after_others, strict=True):
        cache._CACHE.clear()
        np.testing.assert_equal(found, run_trial(trial).as_arrays())


def test_a_list_in_a_cell_is_handed_over_as_a_copy():
    class Scaler(Vandal):
        def learn(self, rows):
            rows["taste"].iloc[0][:] *= 2
            seen.append(rows["taste"].iloc[0].tolist())

    shared, seen = pd.DataFrame({"taste": list(np.eye(2)), "click": [0.0, 1.0]}), []
    policy = RankingPolicy(Scaler(), trial_of().problem)
    for _ in range(2):
        policy.learn_copy(shared, np.array([False, True]))
    assert seen == [[0, 2], [0, 2]]


@pytest.mark.parametrize(("pieces", "made"), [(3, 3), (5, 10)])
def test_work_is_done_once_unless_its_results_are_too_large_to_keep(monkeypatch, pieces, made):
    monkeypatch.setattr(cache, "_CACHE", LRUCache(10_000, cache._weight))
    calls = []

    def piece(number):
        calls.append(number)
        return [np.full(2_000, number, np.uint8)]

    for number in [*range(pieces)] * 2:
        assert cache.cached(number, partial(piece, number))[0][0] == number
    assert len(calls) == made
