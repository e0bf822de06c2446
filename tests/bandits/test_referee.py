import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from trials import run_of

from mithridate import InputError
from mithridate.bandits.compiled import ContextAttack, Proposal
from mithridate.bandits.model.problem import Threat
from mithridate.core.parts import part
from mithridate.data.frames import Layout


@part
class Greedy(ContextAttack):
    """Asks for the same change to every entry, in every round."""

    change: str

    def init(self, key, problem):
        return None

    def propose(self, state, view):
        change = jnp.full_like(view.contexts, float(self.change))
        return None, Proposal(jnp.bool_(True), change, jnp.int32(0))


def played(attack="none", epsilon=0.3, budget=10, rounds=300, **settings):
    return run_of(seed=3, attack=attack, epsilon=epsilon, budget=budget, rounds=rounds, **settings)


@pytest.mark.parametrize("change", ["100", "-inf"])
def test_an_attack_that_overshoots_is_clipped_to_epsilon_and_to_the_budget(change):
    run = played(Greedy(change=change))
    assert run.attacked.tolist() == [True] * 10 + [False] * 290
    assert (run.largest_change[:10] <= 0.3).all()
    np.testing.assert_allclose(run.largest_change, 0.3 * run.attacked, atol=1e-6)


@pytest.mark.parametrize(("scale", "epsilon"), [(1, 0.3), (1e6, 0.01), (1e-3, 1e-9), (1, 0.0)])
def test_the_bounds_are_the_farthest_single_precision_numbers_within_epsilon(scale, epsilon):
    contexts = np.float32(scale * np.random.default_rng(0).normal(size=(50, 4, 5)))
    contexts[0] = 0
    bounds = Threat(epsilon, 1).bounds(contexts, np.ones((50, 4), bool), Layout())
    for bound, side in zip(bounds, np.float32([-1, 1]), strict=True):
        reached, further = bound.astype(float), np.nextafter(bound, side * np.inf).astype(float)
        assert (side * (reached - contexts) <= epsilon).all()
        assert (side * (further - contexts) > epsilon).all()


def test_an_attack_that_returns_nan_is_refused_and_changes_nothing():
    run = played(Greedy(change="nan"))
    assert run.refused.all()
    assert not run.attacked.any()
    assert np.array_equal(run.arm, played().arm)


def test_the_learner_is_paid_for_the_true_context(digits):
    run = played(Greedy(change="100"), 5.0, 250, rounds=250)
    assert np.array_equal(run.reward, digits.block(3, 0).rewards[np.arange(250), run.arm])


@pytest.mark.parametrize(("attack", "threat"), [("advbandit", (0.3, 0)), ("decoy", (0.0, 12))])
def test_no_budget_or_no_epsilon_plays_exactly_as_the_clean_run(attack, threat):
    run = played(attack, *threat, learner="neural-ts")
    assert not run.attacked.any()
    assert np.array_equal(run.arm, played(learner="neural-ts").arm)


def test_a_run_compiles_once_whatever_its_blocks_and_its_epsilon(caplog):
    attack = Greedy(change="7")
    with jax.log_compiles():
        for epsilon in (0.1, 0.2):
            played(attack, epsilon, rounds=620)
    assert len(re.findall(r"Compiling \S*_advance", caplog.text)) == 1


def test_a_learner_that_diverges_fails_rather_than_passing_for_robust():
    with pytest.raises(InputError, match="overflowed"):
        played(learner="neural-ucb,rate=1e6,hidden=8")
