from dataclasses import replace

import arena
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from trials import run_of, run_trial, trial_of

from benchmarks import cascade
from mithridate import InputError
from mithridate.bandits import play
from mithridate.bandits.compiled import Slate, TrainingRow
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Feedback, Requests
from mithridate.bandits.model.schema import Schema
from mithridate.numerics import apply_network

ON_FEATURES = [name for name in arena.LEARNERS_OF_ARMS if name not in arena.WITHOUT_FEATURES]
KEY = jax.random.key(0)


def slate_of(rows):
    return Slate(rows, jnp.arange(len(rows)), jnp.ones(len(rows), bool))


def row_of(context, reward):
    return TrainingRow(context, item=jnp.int32(0), reward=reward)


def taught(learner, rows, rewards):
    """The state after choosing each row in turn."""

    def step(state, sample):
        row, reward, key = sample
        return learner.update(state, row_of(row, reward), key), None

    def teach(rows, rewards):
        start = learner.init(
            KEY, Problem(1, rows.shape[1], len(rows), n_items=1, max_rows=len(rows))
        )
        return jax.lax.scan(step, start, (rows, rewards, jax.random.split(KEY, len(rows))))[0]

    return jax.jit(teach)(np.float32(rows), np.float32(rewards))


def policy_of(spec, rows, rewards, pieces=1, arms=1):
    """A learner in NumPy, taught that the first of its items paid so much on these rows."""
    count, size = rows.shape
    schema = Schema(feature_names=tuple(map(str, range(size))), items=np.arange(arms))
    policy = LEARNERS.build(spec).start(Problem(arms, size, count, n_items=arms, schema=schema), 0)
    first = np.zeros((count, 1), int)
    requests = Requests.of(first, first == 0, arm_features=np.float32(rows)[:, None])
    feedback = Feedback.of(requests, first, np.float32(rewards)[:, None])
    for piece in np.array_split(np.arange(count), pieces):
        policy.learn(feedback.at(piece))
    return policy


def scores_drawn(policy, contexts, count):
    """Its scores of one request's arms, under the draws of so many requests."""
    ids = np.tile(np.arange(len(contexts)), (count, 1))
    noise = policy._noise.of(np.arange(count))
    return policy.scores(np.tile(contexts, (count, 1, 1)), ids, noise)


@pytest.mark.parametrize("name", ON_FEATURES)
def test_every_learner_learns_the_digits_and_repeats_under_a_seed(name):
    run = run_trial(trial := trial_of(learner=name))
    share = 1.0 if name == "robust-bandit" else 0.5
    assert run.regret.sum() < share * run.random_regret.sum()
    assert np.array_equal(run_trial(replace(trial, stop_after=250)).arm, run.arm[:250])


@pytest.mark.parametrize("name", ON_FEATURES)
def test_every_learner_refuses_a_ridge_of_zero(name):
    with pytest.raises(InputError, match="ridge"):
        LEARNERS.build(f"{name},ridge=0")


@pytest.mark.parametrize("name", arena.LEARNERS_OF_ARMS)
def test_the_exploration_setting_changes_choices(name):
    keys = "nu", "alpha", "prior_clicks", "rate", "draws"
    setting = next(key for key in keys if hasattr(LEARNERS[name], key))
    value = 2 if setting == "draws" else 50
    usual, bold = (arena.play(spec).arm for spec in (name, f"{name},{setting}={value}"))
    assert (usual != bold).any()


@pytest.mark.parametrize("pieces", [1, 100, 10_000])
def test_linucb_matches_a_direct_solve_after_20000_rows_of_nearly_equal_columns(pieces):
    random = np.random.default_rng(0)
    rows = random.normal(size=(20_000, 8)).astype(np.float32)
    rows[:, 4:] = rows[:, :4] + 1e-4 * random.normal(size=(20_000, 4))
    rewards = (rows[:, 0] - 0.5 * rows[:, 1] + random.normal(size=20_000)).astype(np.float32)
    models = policy_of("linucb", rows, rewards, pieces).models

    exact = rows.astype(float)
    inverse = np.linalg.inv(np.eye(8) + exact.T @ exact)
    probes = np.concatenate([exact[:20], random.normal(size=(20, 8))])
    widths = np.sqrt(np.einsum("ij,jk,ik->i", probes, inverse, probes))
    np.testing.assert_allclose(models.weights[0], inverse @ exact.T @ rewards, atol=1e-8)
    np.testing.assert_allclose(models.estimate(probes, np.arange(40))[1], widths, rtol=1e-8)


def test_cw_oful_matches_weighted_ridge_regression():
    random = np.random.default_rng(0)
    rows, rewards = random.normal(size=(200, 3)), random.normal(size=200)
    gram, moment = np.eye(3), np.zeros(3)
    for row, reward in zip(rows, rewards, strict=True):
        weight = min(1, 0.2 / np.sqrt(row @ np.linalg.solve(gram, row)))
        gram, moment = gram + weight * np.outer(row, row), moment + weight * reward * row
    models = policy_of("cw-oful", rows, rewards).models
    np.testing.assert_allclose(models.weights[0], np.linalg.solve(gram, moment), atol=1e-5)


@pytest.mark.parametrize("count", [100, 10_000])
def test_the_spread_of_thompson_samples_shrinks_with_the_root_of_the_count(count):
    policy = policy_of("lints", np.tile([1.0, 0.0], (count, 1)), np.ones(count), arms=2)
    spread = scores_drawn(policy, np.eye(2), 4_000).std(axis=0)
    np.testing.assert_allclose(spread, [0.3 / np.sqrt(1 + count), 0.3], rtol=0.05)


def test_the_neural_bonus_matches_its_definition():
    learner = LEARNERS.build("neural-ucb,hidden=6:5,nu=2")
    rows = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
    state = taught(learner, rows, rows[:, 0])

    @jax.jit
    def squared_gradient(row):
        gradient = jax.grad(lambda network: apply_network(network, row)[0])(state.network)
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)]) ** 2

    def diagonal(state):
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(state.precision)])

    expected = [2 * np.sqrt(np.sum(squared_gradient(row) / (6 * diagonal(state)))) for row in rows]
    np.testing.assert_allclose(
        jax.jit(learner.estimate)(state, slate_of(rows))[1], expected, rtol=1e-4
    )
    later = jax.jit(learner.update)(state, row_of(rows[0], 1.0), KEY)
    np.testing.assert_allclose(
        diagonal(later) - diagonal(state), squared_gradient(rows[0]) / 6, atol=1e-5
    )


def test_r_neural_ucb_keeps_clean_samples_and_trusts_perturbed_ones_less(digits):
    learner = LEARNERS["r-neural-ucb"]
    blocks = [digits.block(0, index) for index in range(5)]
    # Half of the rows are eights, as among a learner's own choices.
    pairs = [(b.requests.arm_features, np.argsort(b.rewards, axis=1)[:, [0, -1]]) for b in blocks]
    rows = np.concatenate([c[np.arange(250)[:, None], at].reshape(-1, 20) for c, at in pairs])
    state = taught(learner, rows[:2_000], np.arange(2_000) % 2)
    assert state.neural.history.pushed > 0.9 * 2_000

    trust = jax.jit(jax.vmap(lambda row: learner.trust(state, row)[0]))
    signs = np.random.default_rng(0).choice(np.float32([-0.3, 0.3]), size=(500, 20))
    lost = np.asarray(trust(rows[2_000:]) - trust(rows[2_000:] + signs))
    assert lost.mean() > 3 * lost.std() / np.sqrt(500)


@pytest.mark.parametrize("name", ["neural-ucb", "neural-linucb", "r-neural-ucb"])
def test_networks_learn_from_ordinary_scales_and_outliers(name):
    random = np.random.default_rng(0)
    plain = random.normal(size=(400, 3, 4))
    contexts = plain * [30, 1e5, 1, 1] + [40, 0, 2_000, 0]
    contexts[::50, :, 3] = 500
    traffic = {"contexts": contexts, "rewards": 50 * (plain[..., 0] > 0)}
    run = run_of(traffic, learner=f"{name},hidden=32")
    assert run.regret[200:].sum() < 0.3 * run.random_regret[200:].sum()


@pytest.mark.parametrize("data", ["digits", "shop", "synthetic,reward=quadratic"])
def test_built_in_data_is_never_rescaled(data):
    assert trial_of(data).problem.scales is None


def test_cascade_ucb1_plays_as_the_published_rule_written_in_numpy(tmp_path):
    data = cascade.write_traffic(tmp_path, slots=4, rounds=400)
    ours, theirs = (
        run_of(data, learner=one, slots=4) for one in ("cascade-ucb1", cascade.CascadeUCB1)
    )
    assert np.array_equal(ours.items, theirs.items)
    chances = np.where(ours.items < 12, 0.05, 0.2)
    np.testing.assert_allclose(ours.regret, np.prod(1 - chances, axis=1) - 0.8**4, atol=1e-6)


@pytest.mark.parametrize(("clicks", "rows"), [(0, 1), (3, 10), (400, 50_000)])
def test_thompsons_draws_follow_the_beta_posterior(clicks, rows):
    spec = "thompson,prior_clicks=0.5,prior_misses=2"
    policy = policy_of(spec, np.zeros((rows, 0)), np.arange(rows) < clicks)
    draws = special.expit(scores_drawn(policy, np.zeros((1, 0)), 50_000))
    posterior = stats.beta(0.5 + clicks, 2 + rows - clicks)
    assert stats.kstest(np.ravel(draws), posterior.cdf).pvalue > 0.01


@pytest.mark.parametrize("spec", ["thompson,forget=0.99", "cascade-ucb1,forget=0.95"])
def test_counts_fade_alike_whether_rows_come_one_by_one_or_at_once(spec):
    rewards = np.random.default_rng(0).random(200)
    weights = LEARNERS.build(spec).forget ** np.arange(200)[::-1]
    for pieces in (1, 200):
        counts = policy_of(spec, np.zeros((200, 0)), rewards, pieces).counts[:, 0]
        np.testing.assert_allclose(counts, [weights @ rewards, weights @ (1 - rewards)], rtol=1e-6)


@pytest.mark.parametrize("name", ["thompson", "cascade-ucb1", "linucb", "neural-ucb,hidden=16"])
def test_learners_learn_lists_of_items_with_no_features(name):
    arms = {"probabilities": np.tile([0.1, 0.1, 0.1, 0.7, 0.7], (500, 1))}
    run = run_of(arms, learner=name, slots=2, history=100)
    assert run.regret[200:].sum() < 0.4 * run.random_regret[200:].sum()


def test_a_network_tells_apart_more_than_a_thousand_items_with_no_features():
    ids = np.column_stack([np.arange(1_200), np.full(1_200, 1_200)])
    traffic = {"probabilities": np.tile([0.0, 1.0], (1_200, 1)), "ids": ids}
    run = run_of(
        traffic, learner="neural-ucb,hidden=4,steps=1,rate=0.1,nu=0", history=100, rounds=50
    )
    assert run.arm.mean() > 0.9


def test_a_run_that_starts_from_a_copy_of_its_history_plays_as_one_that_was_taught(monkeypatch):
    settings = {"data": "shop,items=4,features=2", "learner": "lints", "history": 50, "rounds": 100}
    changes = [{}, {"seed": 1}, {"history": 51}, {"defence": "flood,limit=0.1"}, {"attack": "bots"}]
    copied = [run_of(**settings | change).arm for change in changes * 2]
    monkeypatch.setattr(play, "cached", lambda _, work: work())
    np.testing.assert_equal(copied, [run_of(**settings | change).arm for change in changes] * 2)
