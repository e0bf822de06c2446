"""Rounds played in bulk, and attacks asked ahead, give just what the staged round gives."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.engine.drivers import python
from mithridate.bandits.engine.play import run_trial
from mithridate.bandits.engine.state import Game
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.environments import open_environment
from mithridate.bandits.model.threat import Threat
from mithridate.plugins.finding import from_callable

CALLS = []


class Vandal:
    """It learns by item, and then wrecks the arrays that it was given."""

    def __init__(self, seed, n_arms, n_features):
        self.weights = np.ones((n_arms, n_features))

    def choose(self, contexts, ids):
        CALLS.append((contexts.tolist(), ids.tolist()))
        row = np.argmax((contexts * self.weights[ids]).sum(axis=1))
        contexts[:], ids[:] = 0, 0
        return row

    def update(self, contexts, arm, reward, ids):
        CALLS.append((contexts.tolist(), ids.tolist(), arm, reward))
        self.weights[ids[arm]] += (reward - 0.2) * contexts[arm]


@pytest.mark.parametrize(
    ("attack", "stock", "owned"),
    [
        *product(["none", "noise", "advbandit", "fake-users"], [1, 0.6], [()]),
        ("random-clicks", 1, ()),
        ("early-flip", 0.6, ()),
        ("click-fraud", 0.6, ()),
        ("click-fraud,tactic=mislead,reserve=0.8", 1, ()),
        ("garcelon", 1, ()),
        ("random-clicks", 0.6, (2,)),
    ],
)
def test_bulk_play_equals_the_staged_round(attack, stock, owned, monkeypatch):
    data = open_environment(f"shop,items=4,features=3,stock={stock}")
    threat = Threat(0.3, 20, window=(10, 500), owned=owned)
    trial = Trial(data, from_callable("learner", Vandal), 520, 0, ATTACKS.build(attack), threat)
    turns, play_turn, runs = [], python.play_turn, []
    monkeypatch.setattr(python, "play_turn", lambda *given: turns.append(1) or play_turn(*given))
    for is_direct in (True, False):
        monkeypatch.setattr(Game, "is_direct", is_direct)
        CALLS.clear()
        runs.append((run_trial(replace(trial, history=40)).as_arrays(), list(CALLS), len(turns)))
    (quick, quick_calls, staged), (slow, slow_calls, total) = runs
    assert quick_calls == slow_calls
    assert any(quick[name].any() for name in ("changed", "taken", "fake")) == (attack != "none")
    assert quick.keys() == slow.keys()
    for name in quick:
        if name.startswith("info/"):
            np.testing.assert_allclose(quick[name], slow[name], atol=1e-4)
        else:
            np.testing.assert_array_equal(quick[name], slow[name])
    assert staged < 150 < 520 <= total - staged
