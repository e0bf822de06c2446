import jax
import numpy as np
import pytest

from mithridate.bandits.adapters import mabwiser
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.slate import Row, Slate

ROUNDS, ARMS, FEATURES = 1_000, 5, 8


@pytest.mark.parametrize(("alpha", "ridge"), [(0.3, 1.0), (2.0, 0.1)])
def test_linucb_makes_the_same_choices_as_mabwiser(alpha, ridge):
    # Contexts of unequal length: on unit vectors the first round is a tie that rounding decides.
    random = np.random.default_rng(0)
    traffic = random.normal(size=(ROUNDS, ARMS, FEATURES)).astype(np.float32)
    payoffs = np.float32(
        traffic @ random.normal(size=FEATURES) > random.normal(size=(ROUNDS, ARMS))
    )

    theirs = mabwiser.make(0, ARMS, FEATURES, alpha=alpha, ridge=ridge)
    expected = []
    for contexts, rewards in zip(traffic.astype(float), payoffs.tolist(), strict=True):
        expected.append(theirs.choose(contexts))
        theirs.update(contexts, expected[-1], rewards[expected[-1]])

    ours, key = LEARNERS.build(f"linucb,alpha={alpha},ridge={ridge}"), jax.random.key(0)

    def play(state, drawn):
        contexts, rewards = drawn
        slate = Slate(contexts, np.arange(ARMS), np.ones(ARMS, bool))
        arm = ours.score(state, slate, key).argmax()
        return ours.update(state, Row(contexts[arm], arm, rewards[arm], 0, False), key), arm

    start = ours.init(key, Problem(ARMS, FEATURES, ROUNDS, 0))
    assert jax.lax.scan(play, start, (traffic, payoffs))[1].tolist() == expected
