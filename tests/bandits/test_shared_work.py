"""Runs in one process share traffic, history and rules' memories. None may notice."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from trials import run_trial, trial_of

from mithridate.bandits.engine import shelf
from mithridate.bandits.python.ranking import RankingPolicy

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


def test_a_run_plays_alike_whatever_ran_before_it(monkeypatch):
    settings = MARKET | {"learner": Vandal, "attack": "bots"}
    trials = [trial_of(**settings | variant) for variant in VARIANTS]
    trials += [replace(trial, seed=1) for trial in trials]
    after_others = [run_trial(trial).as_arrays() for trial in trials * 2][len(trials) :]
    for trial, found in zip(trials, after_others, strict=True):
        monkeypatch.setattr(shelf, "_SHELF", {})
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


@pytest.mark.parametrize(("size", "made"), [(10, 3), (100, 6)])
def test_pieces_are_made_once_unless_they_are_too_large_to_keep(monkeypatch, size, made):
    monkeypatch.setattr(shelf, "_SHELF", {})
    monkeypatch.setattr(shelf, "_MOST_BYTES", 1_000)
    world, calls = trial_of().world, []

    def pieces():
        for number in range(3):
            calls.append(number)
            yield np.full(size, number, np.uint8)

    for _ in range(2):
        assert [one[0] for one in shelf.kept_pieces(world, "test", pieces())] == [0, 1, 2]
    assert len(calls) == made
