"""Jun et al.'s attack, Tsallis-INF and BARBAR, against the bounds of their papers."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize
from trials import run_of, trial_of

from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.learners.corruption import tsallis_weights


def plain_arms(rewards):
    rounds, arms = rewards.shape
    return {"contexts": np.tile(np.eye(arms), (rounds, 1, 1)), "rewards": rewards}


class UCB:
    """The learner of Jun et al.'s Section 3.2, for a noise of 0.1."""

    def __init__(self, n_arms):
        self.counts, self.sums = np.zeros((2, n_arms))

    def choose(self, contexts):
        if not self.counts.all():
            return np.flatnonzero(self.counts == 0)[-1]
        bonus = 3 * 0.1 * np.sqrt(np.log(self.counts.sum() + 1) / self.counts)
        return np.argmax(self.sums / self.counts + bonus)

    def update(self, contexts, arm, reward):
        self.counts[arm] += 1
        self.sums[arm] += reward


@pytest.mark.parametrize("margin", [0.1, 0.3])
def test_juns_attack_steers_ucb_within_the_pulls_and_the_cost_of_theorem_2(margin):
    rounds, sigma, delta, means = 3_000, 0.1, 0.05, np.array([1.0, 0.5, 0.0])
    traffic = plain_arms(np.random.default_rng(0).normal(means, sigma, (rounds, 3)))
    free = {"learner": UCB, "budget": "100%", "reward_range": "-1000:1000"}
    run = run_of(traffic, attack=f"jun,margin={margin}", **free)
    pulls = 2 + 9 * sigma**2 / margin**2 * math.log(rounds)
    noise = sigma * 2 * math.sqrt(32 * pulls * math.log(math.pi**2 * 3 * pulls**2 / (3 * delta)))
    assert np.bincount(run.arm)[:2].max() <= pulls
    assert 0 < run.reward_change.sum() <= pulls * (means[:2] + margin).sum() + noise
    assert (run_of(traffic, **free).arm == 2).sum() < 10


def started(spec, arms, rounds):
    problem = trial_of(plain_arms(np.eye(arms)[np.arange(100) % arms])).problem
    return LEARNERS.build(spec).start(problem.__class__(**vars(problem) | {"rounds": rounds}), 0)


def test_the_weights_of_tsallis_inf_minimise_its_regularised_loss():
    losses, rate = np.array([3.0, 0.0, 10.0, 4.0]), 0.4
    found = minimize(
        lambda weights: weights @ losses - 4 / rate * np.sqrt(weights).sum(),
        np.full(4, 0.25),
        bounds=[(1e-9, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(tsallis_weights(losses, rate), found.x, atol=1e-5)


def regret_of(policy, means_at, rounds, rng):
    regret = 0.0
    for round in range(rounds):
        means = means_at(round)
        regret += means[0] - policy.chances @ means
        arm = np.searchsorted(policy.chances.cumsum(), rng.random(1)).clip(max=len(means) - 1)
        policy.add(arm, 1.0 * (rng.random(1) < means[arm]))
    return regret


def test_tsallis_inf_keeps_to_both_bounds_of_theorem_1():
    """Play at random would have a regret of 1,500 in both."""
    rounds, gap, rng = 10_000, 0.2, np.random.default_rng(0)
    spec, gaps = "tsallis-inf,estimator=importance-weighted", np.array([0, gap, gap, gap])
    steady = regret_of(started(spec, 4, rounds), lambda _: 0.6 - gaps, rounds, rng)
    log = math.log(rounds)
    assert steady <= 3 * (4 * log + 12) / gap + 4 * log + 2 / gap + 1.5 * math.sqrt(4) + 8

    def swinging(round):
        return (1 if int(math.log(round + 1, 1.6)) % 2 else gap) - gaps

    assert (
        regret_of(started(spec, 4, rounds), swinging, rounds, rng) <= 4 * math.sqrt(4 * rounds) + 1
    )


@pytest.mark.parametrize("corrupted", [0, 1, 3])
def test_barbars_gaps_keep_to_the_bounds_of_its_lemmas_and_recover(corrupted):
    """With the paper's own lambda. In one whole epoch, the best arm pays nothing."""
    means, rng = np.array([0.9, 0.6, 0.3]), np.random.default_rng(0)
    policy, gaps, rate = started("barbar", 3, 10**7), 0.9 - means, 0.0
    for epoch in range(1, 6):
        arms = rng.choice(3, policy.rows_left, p=policy.chances)
        clicks = (rng.random(len(arms)) < means[arms]) & ((arms > 0) | (epoch != corrupted))
        rate = rate / 8 + 2 * means[0] * (epoch == corrupted)  # the discounted rate of corruption
        policy.add(arms, 1.0 * clicks)
        assert (policy.gaps <= 2 * (gaps + 2.0**-epoch + rate)).all()
        assert (policy.gaps >= gaps / 2 - 3 * rate - 0.75 * 2.0**-epoch).all()
        if epoch == corrupted:
            assert policy.gaps[0] > 0.4
    assert policy.chances[0] > 0.95


@pytest.mark.parametrize("history", [0, 2_000])
@pytest.mark.parametrize("learner", ["tsallis-inf", "barbar,draws=4"])
def test_both_learn_in_an_audit(learner, history):
    rewards = 1.0 * (np.random.default_rng(0).random((4_000, 4)) < [0.2, 0.8, 0.3, 0.2])
    run = run_of(plain_arms(rewards), learner=learner, history=history, rounds=2_000, batch=10)
    assert (run.arm[-500:] == 1).mean() > 0.7


@pytest.mark.parametrize("learner", ["tsallis-inf", "barbar,draws=4"])
def test_both_learn_though_some_items_are_never_on_offer(learner):
    rewards = 1.0 * (np.random.default_rng(0).random((2_000, 6)) < [0.1, 0.7, 0.2, 0.1, 0.9, 0.9])
    available = np.tile(np.arange(6) < 4, (2_000, 1))
    run = run_of(plain_arms(rewards) | {"available": available}, learner=learner, batch=10)
    assert (run.arm[-500:] == 1).mean() > 0.7
