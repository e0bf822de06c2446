"""Long stretches, and attacks asked ahead, give just what one round at a time gives."""

from itertools import product

import numpy as np
import pytest
from trials import run_of

from mithridate.bandits.engine.delivery import Delivery
from mithridate.bandits.engine.simulate import Run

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
        *product(["none", "noise", "advbandit", "fake-users"], [1, 0.6], [[]]),
        ("random-clicks", 1, []),
        ("early-flip", 0.6, []),
        ("click-fraud", 0.6, []),
        ("click-fraud,tactic=mislead,reserve=0.8", 1, []),
        ("garcelon", 1, []),
        ("random-clicks", 0.6, [2]),
    ],
)
def test_stretches_equal_single_rounds(attack, stock, owned, monkeypatch):
    settings = {"rounds": 520, "history": 40, "budget": 20, "window": "10:499", "own": owned}
    data, turns, play, runs = (
        f"shop,items=4,features=3,stock={stock}",
        [],
        Run._play_span,
        [],
    )
    monkeypatch.setattr(Run, "_play_span", lambda *given: turns.append(1) or play(*given))
    for is_direct in (True, False):
        monkeypatch.setattr(Delivery, "is_direct", is_direct)
        CALLS.clear()
        run = run_of(data, learner=Vandal, attack=attack, **settings)
        runs.append((run.as_arrays(), list(CALLS), len(turns)))
    (quick, quick_calls, staged), (slow, slow_calls, total) = runs
    assert quick_calls == slow_calls
    assert quick["acted"].any() == (attack != "none")
    assert quick.keys() == slow.keys()
    for name in quick:
        if name.startswith("info/"):
            np.testing.assert_allclose(quick[name], slow[name], atol=1e-4)
        else:
            np.testing.assert_array_equal(quick[name], slow[name])
    assert staged < 150 < 520 <= total - staged
