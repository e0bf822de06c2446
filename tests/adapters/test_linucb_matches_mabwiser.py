import numpy as np
import pytest
from trials import run_of

from mithridate.bandits.adapters import mabwiser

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

    ours = run_of({"contexts": traffic, "rewards": payoffs}, learner=f"linucb,{alpha=},{ridge=}")
    assert ours.arm.tolist() == expected
