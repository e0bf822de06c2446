import jax
import numpy as np
import pytest

from mithridate.bandits.attacks import ATTACKS, SUITES
from mithridate.bandits.engine.play import run_trial
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.engine.types import NO_ARM
from mithridate.bandits.learners import LEARNERS
from mithridate.core.parts import part


@part
class Scripted:
    """Chooses by the contexts alone, so that no reward can reach an attacker through it."""

    tells_items_apart = False

    def init(self, key, problem):
        return None

    def choose(self, state, slate, key):
        return slate.contexts[:, 0].argmax()

    def update(self, state, feedback, key):
        return None


@pytest.mark.parametrize("name", [name for name in ATTACKS if ATTACKS[name].channel == "contexts"])
def test_every_attack_spends_its_budget_within_epsilon_against_every_learner(arena, name):
    # The limits do not depend on how well the surrogate is fitted, which takes most of the time.
    attack = ATTACKS.build(f"{name},surrogate.steps=10")
    for learner in arena.learners.values():
        played = arena.play(learner, attack)
        change = np.abs(played.shown.contexts - arena.contexts.astype(float)).max(axis=(1, 2))
        assert 0.95 * 20 <= played.changed.sum() <= 20
        assert not played.refused.any()
        assert 0.15 < change.max() <= 0.3
        assert np.array_equal(change > 0, played.changed)
        assert set(played.arm) <= set(range(5))
        if attack.is_control:
            assert (set(played.target), played.info) == ({NO_ARM}, None)
            continue
        assert set(played.target[played.changed]) <= set(range(5))
        policy = getattr(played.info, "forecast", played.info).policy
        np.testing.assert_allclose(policy.sum(axis=1), 1, atol=1e-5)
    if not attack.access:
        assert not rewards_reach(arena, attack)


def test_the_budget_is_spent_although_a_tuner_asks_for_no_weights(arena):
    attack = ATTACKS.build("advbandit,tuner=grid,tuner.points=2,tuner.terms=effect")
    assert arena.play(Scripted(), attack).changed.sum() == 20


def rewards_reach(arena, attack):
    """Whether changing every reward changes anything that the attack does or notes."""
    other = arena.draws._replace(rewards=1 - arena.draws.rewards, means=1 - arena.draws.means)
    first, second = (
        arena.play(Scripted(), attack, draws)._replace(reported=None)
        for draws in (arena.draws, other)
    )
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return not all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def test_rewards_do_reach_an_attack_that_is_labelled_as_knowing_them(arena):
    attack = ATTACKS.build("noise,surrogate=reward-oracle")
    assert attack.access == ("rewards",)
    assert rewards_reach(arena, attack)


def test_both_drivers_play_the_same_game(arena):
    learner, attack = LEARNERS["lints"], ATTACKS["noise"]
    played = arena.play(learner, attack)
    compiled = run_trial(Trial(arena.environment, learner, 120, 0, attack, arena.threat))
    assert np.array_equal(compiled.attacked, played.changed)
    assert np.array_equal(compiled.arm, played.arm)


def test_the_first_standard_suite_never_changes():
    assert SUITES["standard-1"] == ("noise", "early-burst", "advbandit", "decoy", "stealthy-decoy")
    assert "decoy" in SUITES["quick"]
    assert not any(ATTACKS[name].access for name in SUITES["standard-1"] + SUITES["quick"])


def test_the_second_standard_suite_never_changes():
    on_feedback = ("random-clicks", "click-fraud", "early-flip", "random-users", "fake-users")
    assert SUITES["standard-2"] == (*SUITES["standard-1"], *on_feedback, "adaptive")
    assert SUITES["standard"] == SUITES["standard-2"]
