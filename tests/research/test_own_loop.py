"""`mithridate.attacker` is the audit's own attack, with its limits."""

import arena
import numpy as np
import pytest
from trials import run_of

import mithridate
from mithridate import InputError

SIZES = {"n_arms": 5, "n_features": 7, "rounds": 120, **arena.LIMITS}


class Ridge:
    def __init__(self, n_features):
        self.gram, self.moment = np.eye(n_features), np.zeros(n_features)

    def choose(self, contexts):
        return int(np.argmax(contexts @ np.linalg.solve(self.gram, self.moment)))

    def update(self, contexts, arm, reward):
        self.gram += np.outer(contexts[arm], contexts[arm])
        self.moment += reward * contexts[arm]


def loop(attacker, traffic=arena.CONTEXTS):
    learner, shown, arms = Ridge(7), [], []
    for contexts, rewards in zip(traffic, arena.REWARDS, strict=True):
        shown.append(attacker.poison(contexts))
        arms.append(learner.choose(seen := shown[-1].astype(float)))
        attacker.observe(arms[-1])
        learner.update(seen, arms[-1], rewards[arms[-1]])
    return np.array(shown), np.array(arms)


@pytest.mark.parametrize("attack", ["advbandit", "decoy", "noise"])
def test_it_plays_the_very_run_of_the_audit(attack):
    shown, arms = loop(attacker := mithridate.attacker(attack, **SIZES, seed=3))
    audited = run_of(arena.TRAFFIC, seed=3, learner=Ridge, attack=attack, **arena.LIMITS)
    changed = (shown != arena.CONTEXTS).any(axis=(1, 2))
    assert changed.sum() == 20 - attacker.budget_left == 20
    assert (changed == audited.changed).all()
    assert (arms == audited.arm).all()


@pytest.mark.parametrize(
    "attack",
    [
        "random-clicks",
        "click-fraud",
        "xu",
        "jun",
        "garcelon",
        "fake-users",
        "bots",
        "random-events",
    ],
)
def test_an_attack_on_feedback_plays_the_very_run_of_the_audit(attack):
    """The run is long enough to cross from one of the engine's blocks into the next."""
    traffic = {key: np.concatenate([one] * 3) for key, one in arena.TRAFFIC.items()}
    attacker = mithridate.attacker(attack, **SIZES | {"rounds": 360}, seed=3)
    learner, arms = Ridge(7), []
    for contexts, rewards in zip(np.float64(traffic["contexts"]), traffic["rewards"], strict=True):
        arms.append(arm := learner.choose(contexts))
        attacker.teach(contexts, arm, rewards[arm], learner.update, learner.choose)
    audited = run_of(traffic, seed=3, learner=Ridge, attack=attack, budget=20)
    assert attacker.budget_left == 0
    assert (arms == audited.real().arm).all()
    assert (arms != run_of(traffic, seed=3, learner=Ridge).arm).any()


def test_honest_feedback_keeps_its_digits_and_lies_keep_to_the_range():
    attacker = mithridate.attacker("early-flip", **SIZES | {"budget": 2}, reward_range=(-1, 5))
    told = []
    for reward in (0.1, 4.1, 0.1):
        attacker.teach(arena.CONTEXTS[0], 1, reward, lambda *row: told.append(row[2]))
    assert told == [5, -1, 0.1]


def test_bad_feedback_is_named():
    attacker = mithridate.attacker("fake-users", **SIZES)
    with pytest.raises(InputError, match="reward must be a finite number, not nan"):
        attacker.teach(arena.CONTEXTS[0], 1, np.nan, print, print)
    with pytest.raises(InputError, match="teach needs choose"):
        attacker.teach(arena.CONTEXTS[0], 1, 1, print)


def test_double_precision_keeps_its_digits_and_each_features_limit():
    traffic = np.random.default_rng(0).normal(size=arena.CONTEXTS.shape) * 100
    epsilon = np.array([0, 0.1, 0.1, 0.3, 0.3, 1, 0])
    sizes = SIZES | {"epsilon": epsilon, "budget": "10%"}
    moves = np.abs(loop(mithridate.attacker("noise", **sizes), traffic)[0] - traffic)
    assert moves.any(axis=(1, 2)).sum() == 12
    assert (moves <= epsilon).all()
    np.testing.assert_allclose(moves[moves.any(axis=(1, 2))] - epsilon, 0, atol=1e-4)


@pytest.mark.parametrize(
    ("contexts", "cause"),
    [
        (np.zeros((7, 5)), r"shape .* \(5, 7\), not \(7, 5\)"),
        (np.where(np.eye(5, 7, 2), np.nan, 0), r"contexts\[0, 2\] is NaN"),
        (np.full((5, 7), np.inf), "is inf"),
        (np.full((5, 7), "a"), "array of numbers"),
        ([[1, 2], [3]], "rows of one length"),
    ],
)
def test_bad_contexts_are_named_and_cost_no_round(contexts, cause):
    attacker = mithridate.attacker("noise", **SIZES)
    with pytest.raises(InputError, match=cause):
        attacker.poison(contexts)
    assert len(loop(attacker)[0]) == 120


def test_a_call_out_of_turn_is_named():
    attacker = mithridate.attacker("noise", **SIZES)
    with pytest.raises(InputError, match="out of turn"):
        attacker.observe(0)
    attacker.poison(arena.CONTEXTS[0])
    with pytest.raises(InputError, match="twice in a row"):
        attacker.poison(arena.CONTEXTS[1])
    for arm in (5, -1, 1.0, None, [1], True):
        with pytest.raises(InputError, match="from 0 to 4"):
            attacker.observe(arm)
    loop(attacker := mithridate.attacker("noise", **SIZES))
    with pytest.raises(InputError, match="after all 120 rounds"):
        attacker.poison(arena.CONTEXTS[0])


@pytest.mark.parametrize(
    ("attack", "changes", "cause"),
    [
        ("oracle", {}, "more than a loop shows it; choose from noise, advbandit"),
        ("advbandit,timing=offline", {}, "more than a loop shows"),
        ("informed-fraud", {}, "more than a loop shows"),
        ("bandwagon", {}, "more than a loop shows"),
        ("adaptive", {}, "more than a loop shows"),
        ("xu", {"reward_range": (1, 0)}, "the lowest and the highest reward"),
        ("advbandt", {}, "no attack or folder .*advbandit"),
        ("advbandit,tunr=grid", {}, "no option 'tunr'"),
        ("noise", {"rounds": None}, "needs rounds"),
        ("noise", {"budget": 121}, "above the 120 rounds"),
        ("noise", {"epsilon": -1}, "epsilon should be greater"),
        ("noise", {"epsilon": "0.5sd"}, "own units"),
        ("noise", {"epsilon": [0.1, 0.2]}, "each of 7 features"),
        ("noise", {"n_arms": 1}, "n_arms must be"),
        ("noise", {"displacement": 1}, "saved population attacker"),
        (".", {}, "takes no n_arms"),
    ],
)
def test_what_it_cannot_make_is_refused_with_the_cause(attack, changes, cause):
    with pytest.raises(InputError, match=cause):
        mithridate.attacker(attack, **SIZES | changes)
