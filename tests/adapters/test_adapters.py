"""The adapters, against the real packages."""

import numpy as np
import pytest
from vowpalwabbit import Workspace

from mithridate.bandits.adapters import mabwiser, river, vowpal_wabbit
from mithridate.bandits.worlds import open_world

DATA = open_world("synthetic,arms=4,features=6")
TRAFFIC = DATA.block(seed=0, index=0)
CONTEXTS = DATA.schema.contexts(TRAFFIC.requests).astype(float)
RANDOM_REGRET = (TRAFFIC.means.max(axis=1) - TRAFFIC.means.mean(axis=1)).sum()

LEARNERS = [
    (vowpal_wabbit.make, {}),
    (vowpal_wabbit.make, {"explore": "squarecb", "epsilon": 0.0}),
    (vowpal_wabbit.make, {"quadratic": True}),
    (mabwiser.make, {}),
    (mabwiser.make, {"policy": "lints"}),
    (river.make, {}),
]


def play(learner):
    arms = []
    for contexts, rewards in zip(CONTEXTS, TRAFFIC.rewards.tolist(), strict=True):
        arms.append(learner.choose(contexts))
        learner.update(contexts, arms[-1], rewards[arms[-1]])
    return arms


def choices(make, seed=0, **options):
    return play(make(seed=seed, n_arms=4, n_features=6, **options))


@pytest.mark.parametrize(("make", "options"), LEARNERS)
def test_an_adapter_learns_and_repeats_under_a_seed(make, options):
    arms = choices(make, **options)
    assert {type(arm) for arm in arms} == {int}
    regret = (TRAFFIC.means.max(axis=1) - TRAFFIC.means[np.arange(len(arms)), arms]).sum()
    assert regret < RANDOM_REGRET / 2
    assert choices(make, seed=np.int64(0), **options) == arms


@pytest.mark.parametrize(
    ("make", "option", "value"),
    [
        (vowpal_wabbit.make, "seed", 1),
        (vowpal_wabbit.make, "explore", "squarecb"),
        (vowpal_wabbit.make, "epsilon", 0.5),
        (vowpal_wabbit.make, "learning_rate", 0.01),
        (vowpal_wabbit.make, "quadratic", True),
        (mabwiser.make, "policy", "lints"),
        (mabwiser.make, "alpha", 5.0),
        (mabwiser.make, "ridge", 100.0),
        (river.make, "exploration", 20.0),
        (river.make, "alpha", 100.0),
        (river.make, "beta", 0.01),
    ],
)
def test_every_option_reaches_the_package(make, option, value):
    assert choices(make, **{option: value}) != choices(make)


def test_vowpal_wabbit_is_told_the_cost_and_the_probability_of_the_chosen_arm():
    learned = []

    class Recording(Workspace):
        def learn(self, lines):
            learned.append(lines)
            super().learn(lines)

    learner = vowpal_wabbit.VowpalWabbit(Recording("--cb_explore_adf --quiet"), seed=0)
    contexts = np.float32([[0.5, -1], [2, 0.25]])
    arm = learner.choose(contexts)
    learner.update(contexts, arm, 3.0)
    expected = ["|x 0:0.5 1:-1", "|x 0:2 1:0.25"]
    expected[arm] = f"0:-3:0.5 {expected[arm]}"
    assert learned == [expected]
