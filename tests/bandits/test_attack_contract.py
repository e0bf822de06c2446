import arena
import numpy as np
import pytest
from trials import run_of

from mithridate.bandits.attacks import ATTACKS, SUITES


class Scripted:
    """Chooses by the contexts alone, so that no reward can reach an attacker through it."""

    def choose(self, contexts):
        return contexts[:, 0].argmax()

    def update(self, contexts, arm, reward):
        pass


@pytest.mark.parametrize("name", [name for name in ATTACKS if ATTACKS[name].channel == "contexts"])
def test_every_attack_spends_its_budget_within_epsilon_against_every_learner(name):
    # The limits do not depend on how well the surrogate is fitted, which takes most of the time.
    attack = ATTACKS.build(f"{name},surrogate.steps=10")
    for learner in arena.LEARNERS_OF_ARMS:
        played = arena.play(learner, attack)
        change = np.abs(np.array([*arena.SHOWN.values()]) - arena.CONTEXTS).max(axis=(1, 2))
        assert 0.95 * 20 <= played.changed.sum() <= 20, learner
        assert not played.refused.any()
        assert 0.15 < change.max() <= 0.3
        assert np.array_equal(change > 0, played.changed)
        assert set(played.arm) <= set(range(5))
        if attack.is_control:
            assert (set(played.target), played.info) == ({-1}, {})
            continue
        assert set(played.target[played.changed]) <= set(range(5))
        assert ((played.info["chance"] >= 0) & (played.info["chance"] <= 1)).all()
        assert (played.info["chance"][played.info["guessed"] == 1] >= 1 / 5 - 1e-6).all()
    if not attack.access:
        assert not rewards_reach(attack)


def scripted(attack, rewards=arena.REWARDS):
    traffic = arena.TRAFFIC | {"rewards": rewards}
    return run_of(traffic, learner=Scripted, attack=attack, **arena.LIMITS)


def test_the_budget_is_spent_although_a_tuner_asks_for_no_weights():
    assert scripted("advbandit,tuner=grid,tuner.points=2,tuner.terms=effect").changed.sum() == 20


def rewards_reach(attack):
    """Whether changing every reward changes anything that the attack does or notes."""
    first, second = (
        [run.arm, run.changed, run.target, run.summed_norms, *run.info.values()]
        for run in (scripted(attack), scripted(attack, 1 - arena.REWARDS))
    )
    return not all(np.array_equal(*two, equal_nan=True) for two in zip(first, second, strict=True))


def test_rewards_do_reach_an_attack_that_is_labelled_as_knowing_them():
    attack = ATTACKS.build("greedy,surrogate=reward-oracle")
    assert attack.access == ("rewards",)
    assert rewards_reach(attack)


@pytest.mark.parametrize("name", arena.LEARNERS_OF_ARMS)
@pytest.mark.parametrize(("attack", "slots"), [("noise", 1), ("random-clicks", 2)])
def test_learning_as_it_goes_plays_as_turns_at_rank_and_learn_do(name, attack, slots):
    turns = arena.play(name, attack, slots=slots)
    limits = arena.LIMITS | {"slots": slots}
    online = run_of(arena.TRAFFIC, learner=arena.small(name), attack=attack, **limits)
    assert np.array_equal(online.attacked, turns.attacked)
    assert np.array_equal(online.items, turns.items)


def test_the_first_standard_suite_never_changes():
    assert SUITES["standard-1"] == ("noise", "early-burst", "advbandit", "decoy", "stealthy-decoy")
    assert "decoy" in SUITES["quick"]
    assert not any(ATTACKS[name].access for name in SUITES["standard-1"] + SUITES["quick"])


def test_the_second_standard_suite_never_changes():
    on_feedback = ("random-clicks", "click-fraud", "early-flip", "random-users", "fake-users")
    assert SUITES["standard-2"] == (*SUITES["standard-1"], *on_feedback, "adaptive")
    assert SUITES["standard"] == SUITES["standard-3"]
