"""The adapters on one context a round and fixed items, beside the packages used directly."""

import numpy as np
import pytest
from mabwiser.mab import MAB, LearningPolicy
from river.bandit import LinUCBDisjoint
from vowpalwabbit import Workspace

from mithridate import InputError
from mithridate.bandits.adapters import mabwiser, river, vowpal_wabbit

RANDOM = np.random.default_rng(0)
USERS, IDS = RANDOM.normal(size=(300, 3)), np.array(["hat", "mug", "pen"])
PAYS = (USERS.max(axis=1, keepdims=True) == USERS).astype(float)
SHOP = {"seed": 0, "n_arms": 3, "n_features": 3, "shared_columns": (0, 1, 2)}


def play(choose, update):
    arms = []
    for user, pays in zip(USERS, PAYS, strict=True):
        arms.append(choose(user))
        update(user, arms[-1], pays[arms[-1]])
    assert PAYS[np.arange(300), arms].mean() > 0.6
    return arms


def through(learner, **facts):
    return play(
        lambda user: learner.choose(np.tile(user, (3, 1)), ids=IDS, **facts),
        lambda user, arm, paid: learner.update(np.tile(user, (3, 1)), arm, paid, ids=IDS, **facts),
    )


def test_mabwiser_plays_as_its_users_run_it():
    bandit = MAB([0, 1, 2], LearningPolicy.LinUCB(alpha=0.3))
    bandit.fit([0], [0.0], np.zeros((1, 3)))
    direct = play(
        lambda user: bandit.predict(user[None]),
        lambda user, arm, paid: bandit.partial_fit([arm], [paid], user[None]),
    )
    assert through(mabwiser.make(**SHOP)) == direct


def test_river_plays_as_its_users_run_it():
    policy = LinUCBDisjoint(seed=0)
    direct = play(
        lambda user: policy.pull([0, 1, 2], dict(enumerate(user))),
        lambda user, arm, paid: policy.update(arm, dict(enumerate(user)), paid),
    )
    assert through(river.make(**SHOP)) == direct
    assert through(river.make(**SHOP, exploration=0.1)) != direct


def test_vowpal_wabbit_learns_only_by_crossing_the_user_with_the_item():
    through(vowpal_wabbit.make(0, 3, 3), shared_columns=(0, 1, 2))
    with pytest.raises(AssertionError):
        through(vowpal_wabbit.make(0, 3, 3, cross="none"), shared_columns=(0, 1, 2))


class Scripted:
    def __init__(self, *predictions):
        self.predictions, self.learned = list(predictions), []

    def predict(self, lines):
        return self.predictions.pop(0)

    def learn(self, lines):
        self.learned.append(lines)


def test_a_late_reward_carries_the_probability_of_its_own_decision():
    chances = [[0.1, 0.9], [0.3, 0.7], [0.4, 0.6]]
    learner = vowpal_wabbit.VowpalWabbit(workspace := Scripted(*chances), seed=0)
    slates = [np.array([[at, 0.0], [at, 1.0]]) for at in range(4)]
    learner.update(slates[3], 0, 1.0)  # history
    arms = [learner.choose(slate) for slate in slates[:3]]
    for at in (1, 2):  # the first reward is never delivered
        learner.update(slates[at], arms[at], 1.0)
    labels = [line.split()[0] for lines in workspace.learned for line in lines if line[0] == "0"]
    assert labels == ["0:-1:0.5", f"0:-1:{chances[1][arms[1]]}", f"0:-1:{chances[2][arms[2]]}"]


def test_shared_features_have_their_own_line_and_an_id_stays_one_feature():
    learner = vowpal_wabbit.VowpalWabbit(workspace := Scripted(), seed=0)
    learner.update(np.array([[7.0, 1], [7, 2]]), 1, 1.0, np.array(["a |b:3", "c"]), (0,))
    [lines] = workspace.learned
    assert lines == ["shared |s 0:7", "|x 1:1 |i item=a%20%7Cb%3A3", "0:-1:0.5 |x 1:2 |i item=c"]
    Workspace("--cb_explore_adf --quiet").learn(lines)


@pytest.mark.parametrize("prediction", [[-0.5, 1.5], [1.0], [0.0, 0.0], 1])
def test_what_is_no_distribution_over_the_arms_is_refused(prediction):
    with pytest.raises(InputError, match="not a probability for each"):
        vowpal_wabbit.VowpalWabbit(Scripted(prediction), seed=0).choose(np.eye(2))


def test_numbered_decisions_keep_their_probabilities_when_equal_offers_recur():
    chances = [[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]]
    learner, offer = vowpal_wabbit.VowpalWabbit(workspace := Scripted(*chances), seed=4), np.eye(2)
    assert [learner.choose(offer, decision=number) for number in (0, 1, 3)] == [1, 1, 1]
    for number in (1, 2, 3):  # a defence dropped the first, and an event came third
        learner.update(offer, 1, 1.0, decision=number)
    assert [lines[1].split()[0] for lines in workspace.learned] == [
        f"0:-1:{chance}" for chance in (0.8, 0.5, 0.7)
    ]


def test_lints_on_a_shared_model_draws_its_weights_once_for_all_arms():
    # No single set of weights prefers the middle of three points on a line.
    learner, offer = mabwiser.make(0, 3, 1, policy="lints"), np.array([[1.0], [2.0], [3.0]])
    assert {learner.choose(offer) for _ in range(100)} == {0, 2}


@pytest.mark.parametrize("per_item", [False, True])
def test_river_breaks_ties_at_random(per_item):
    learner = river.make(0, 3, 3, per_item=per_item)
    facts = {"ids": IDS} if per_item else {}
    assert {learner.choose(np.ones((3, 3)), **facts) for _ in range(50)} == {0, 1, 2}
