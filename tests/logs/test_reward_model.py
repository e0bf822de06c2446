"""The models of a log find what made it, and no more."""

import numpy as np
import pytest
from made_logs import fitted, item_means, made_log
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from mithridate.bandits.worlds.logs import arrivals as samples
from mithridate.bandits.worlds.logs.regression import Observations, Regression
from mithridate.bandits.worlds.logs.terms import Factor


@pytest.fixture
def random():
    return np.random.default_rng(0)


def draw(random, chances):
    return random.random(np.shape(chances)) < chances


def lists(random, count, items, slots):
    return random.random((count, items)).argsort(axis=1)[:, :slots]


def by_item(log):
    seen = Observations.of(log, np.arange(log.n_requests), log.shown.reward.astype(float))
    term = (Factor("levels", "item", (), len(log.items)),)
    return Regression.of(seen).with_terms([term]), term


def test_the_mode_and_the_variance_are_those_of_a_ridge_regression(random):
    effects, items = random.normal(0, 0.7, 80), random.integers(80, size=20_000)
    clicks = draw(random, expit(-2 + effects[items]))
    fit, term = by_item(made_log(items, clicks))
    assert fit.variances[term] == pytest.approx(effects.var(), rel=0.25)
    theirs = LogisticRegression(C=fit.variances[term], tol=1e-9).fit(np.eye(80)[items], clicks)
    np.testing.assert_allclose(fit.mean[1:81], theirs.coef_[0], atol=0.01)

    design = np.column_stack([np.ones(80), np.eye(80)])
    chances = expit(design @ fit.mean[:81])
    curvature = design.T * (np.bincount(items) * chances * (1 - chances)) @ design
    exact = np.linalg.inv(curvature + np.diag([0.01, *[1 / fit.variances[term]] * 80]))
    root = fit.posterior().root[:81]
    np.testing.assert_allclose(np.diag(root @ root.T), np.diag(exact), rtol=0.15)


def test_rare_clicks_invent_no_winner_and_the_draws_cover_the_truth(random):
    truth = expit(logit(0.015) + random.normal(0, 0.4, 100))
    items = random.choice(100, 30_000, p=random.dirichlet(np.full(100, 0.7)))
    clicks = draw(random, truth[items])
    log = made_log(np.append(items, 99), np.append(clicks, 0), {"noise": random.random(30_001)})
    draws = item_means(fitted(log)[0], seeds=60)
    assert draws.max() < 0.09
    assert np.mean(np.abs(np.log(draws / truth).mean(0)) < 2 * np.log(draws).std(0)) > 0.8
    assert draws[:, items].mean() == pytest.approx(clicks.mean(), rel=0.02)


def test_it_finds_the_columns_to_cross_whatever_their_order(random):
    about = {name: random.integers(4, size=12_000) for name in ("city", "device", "plan")}
    about["county"] = random.integers(100, size=12_000)
    catalogue = {"brand": np.arange(40) % 5, "colour": np.arange(40) // 8}
    items, tastes = random.integers(40, size=12_000), random.normal(0, 0.7, (4, 5))
    clicks = draw(
        random, expit(-2 + about["county"] % 2 + tastes[about["device"], catalogue["brand"][items]])
    )
    simulator, facts = fitted(made_log(items, clicks, about, catalogue))
    crossed = [term for term in facts.terms if "×" in term and "item" not in term]
    assert crossed == ["device × brand"]
    backwards = made_log(items, clicks, dict(reversed(about.items())), catalogue)
    assert (item_means(fitted(backwards)[0], seeds=1) == item_means(simulator, seeds=1)).all()


def test_a_position_is_told_from_the_items_that_a_ranker_puts_there(random):
    truth, seen = np.array([0.8, 0.6, 0.4, 0.2, 0.1]), np.array([1, 0.5, 0.25])
    items = np.where(random.random((8_000, 1)) < 0.3, lists(random, 8_000, 5, 3), np.arange(3))
    simulator, _ = fitted(made_log(items, draw(random, truth[items] * seen)))
    np.testing.assert_allclose(item_means(simulator).mean(0), truth, atol=0.05)
    readings = [simulator.click_model_of(seed).seen for seed in range(8)]
    np.testing.assert_allclose(np.mean(readings, 0), seen, atol=0.04)
    assert len(set(readings)) == 8


def test_lists_that_end_at_a_click_are_read_as_a_cascade(random):
    truth, items = np.array([0.5, 0.3, 0.2, 0.1]), lists(random, 3_000, 4, 3)
    attracts = draw(random, truth[items])
    simulator, _ = fitted(made_log(items, attracts & (attracts.cumsum(axis=1) == 1)))
    assert simulator.click_model_of(0).cascade
    np.testing.assert_allclose(item_means(simulator).mean(0), truth, atol=0.03)


def test_items_beyond_one_covariance_are_pooled_too(random):
    truth, items = expit(random.normal(-2.5, 0.8, 1_500)), random.integers(1_500, size=30_000)
    clicks = draw(random, truth[items])
    draws = item_means(fitted(made_log(items, clicks))[0])
    raw = np.bincount(items, clicks) / np.bincount(items)
    assert np.std(draws.mean(0) - truth) < 0.85 * np.std(raw - truth)
    assert draws.mean() == pytest.approx(truth.mean(), rel=0.05)
    assert logit(draws).std() == pytest.approx(0.8, rel=0.15)


def test_users_who_click_more_go_on_doing_so(random):
    keenness, users = random.normal(0, 0.8, 500), random.integers(500, size=15_000)
    items = random.integers(3, size=15_000)
    clicks = draw(random, expit(-2 + keenness[users] + 0.3 * items))
    simulator, facts = fitted(made_log(items, clicks, users=users))
    run = simulator.payoffs(0, 0, 5_000)
    assert "user" in facts.terms
    assert np.corrcoef(keenness[run.requests.user], logit(run.means[:, 0]))[0, 1] > 0.6
    assert run.means.mean() == pytest.approx(clicks.mean(), rel=0.06)


@pytest.mark.parametrize("n_users", [500, 5_000, 500_000])
def test_users_recur_as_they_would_have(random, n_users):
    activity = random.lognormal(0, 1.2, n_users)
    users, later = random.choice(n_users, (2, 8_000), p=activity / activity.sum())
    known, codes = np.unique(users, return_inverse=True)
    log = made_log(random.integers(2, size=8_000), draw(random, np.full(8_000, 0.3)), users=codes)
    drawn = fitted(log)[0].payoffs(0, 0, 8_000).requests.user
    assert np.mean(drawn < len(known)) == pytest.approx(np.isin(later, known).mean(), abs=0.025)
    assert len(set(drawn)) == pytest.approx(len(set(later)), rel=0.06)


def test_an_item_pays_only_what_it_can(random):
    prices, kind = np.array([0.01, 0.06, 0.3]), random.integers(2, size=6_000)
    liked, items = np.array([[0.8, 0.8, 0.85], [0.4, 0.7, 0.9]]), random.integers(3, size=6_000)
    rewards = draw(random, liked[kind, items]) - prices[items]
    run = fitted(made_log(items, rewards, {"kind": kind}))[0].payoffs(0, 0, 8_000)
    assert set(np.unique((run.rewards + prices).round(4))) == {0, 1}
    for at in (0, 1):
        mine = run.requests.shared[:, at] == 1
        np.testing.assert_allclose(run.means[mine].mean(0), liked[at] - prices, atol=0.05)
        np.testing.assert_allclose(run.rewards[mine].mean(0), run.means[mine].mean(0), atol=0.025)


@pytest.mark.parametrize("model", ["linear", "trees"])
def test_a_reward_in_another_unit_gives_the_same_simulator(random, model):
    taste, items = random.normal(size=2_000), random.integers(2, size=2_000)
    rewards = taste * (2 * items - 1) + random.normal(0, 0.5, 2_000)
    runs = [
        fitted(made_log(items, rewards * unit, {"taste": taste}), model)[0].payoffs(0, 0, 1_000)
        for unit in (1, 2.0**-20)
    ]
    np.testing.assert_allclose(runs[0].means, runs[1].means * 2**20, atol=1e-3)
    assert np.abs(runs[0].means - runs[0].requests.shared * [-1, 1]).mean() < 0.15
    assert np.std(runs[0].rewards - runs[0].means) == pytest.approx(0.5, rel=0.25)


def test_value_follows_clicks_and_prices_and_spend_needs_no_feedback(random):
    prices, items = random.lognormal(3, 0.8, 30), random.integers(30, size=20_000)
    truth, answered = np.linspace(0.05, 0.3, 30), draw(random, np.full(20_000, 0.6))
    clicks = draw(random, truth[items]) & answered
    value = clicks * draw(random, np.full(20_000, 0.25)) * prices[items]
    spend = 0.001 * (1 + items) * random.lognormal(-0.045, 0.3, 20_000)
    amounts = {"answered": answered, "value": value, "spend": spend}
    simulator, _ = fitted(made_log(items, clicks, catalogue={"price": prices}, **amounts))
    assert simulator.harms == ("reward", "value", "spend")
    assert (
        np.abs(np.log(item_means(simulator, "values").mean(0) / (truth * prices / 4))).mean() < 0.15
    )
    spends = item_means(simulator, "spends").mean(0)
    np.testing.assert_allclose(spends, 0.001 * np.arange(1, 31), rtol=0.06)
    assert item_means(simulator).mean() == pytest.approx(truth.mean(), rel=0.05)
    assert item_means(simulator, "answered").mean() == pytest.approx(0.6, abs=0.02)


def test_a_flexible_model_is_kept_only_where_it_predicts_better(random):
    about = {name: random.normal(size=2_500) for name in "xy"}
    items, corner = random.integers(2, size=2_500), about["x"] * about["y"] > 0
    plain = made_log(items, draw(random, expit(about["x"] * items - 1)), about)
    assert fitted(plain, "auto")[1].model == "linear"
    crossed = made_log(items, draw(random, np.where(corner == items, 0.7, 0.1)), about)
    simulator, facts = fitted(crossed, "auto")
    run = simulator.payoffs(0, 0, 1_000)
    truth = np.where((run.requests.shared.prod(axis=1) > 0)[:, None] == [0, 1], 0.7, 0.1)
    assert facts.model != "linear" and np.abs(run.means - truth).mean() < 0.08


def test_no_request_is_predicted_by_a_flexible_model_that_saw_its_reward(random):
    items, clicks = random.integers(2, size=600), draw(random, np.full(600, 0.4))
    simulator, facts = fitted(made_log(items, clicks, {"x": random.random(600)}), "forest")
    scores = simulator.response.fit.scores[np.arange(600), items[simulator.arrivals.pool]]
    assert np.corrcoef(scores, clicks[simulator.arrivals.pool])[0, 1] < 0.1
    assert facts.gain_over_mean.low <= 0


def test_a_log_of_one_user_still_has_folds(random):
    items = random.integers(2, size=600)
    log = made_log(items, draw(random, 0.2 + 0.5 * items), users=np.zeros(600, int))
    assert fitted(log)[1].gain_over_mean.low > 0.1


def test_a_sample_of_a_long_log_keeps_its_clicks_and_its_means(random, monkeypatch):
    monkeypatch.setattr(samples, "_MAX_ROWS", 4_000)
    items = random.integers(2, size=40_000)
    clicks = draw(random, np.array([0.01, 0.03])[items])
    log = made_log(items, clicks)
    assert samples.sample_of(log)[0].shown.reward.sum() == clicks.sum()
    np.testing.assert_allclose(item_means(fitted(log)[0]).mean(0), [0.01, 0.03], rtol=0.15)


def test_counts_are_as_many_showings_and_are_taught_mixed(monkeypatch):
    monkeypatch.setattr(samples, "_MAX_ROWS", 10_000)
    counts = np.array([2_000, 98_000, 600, 9_400], float)
    log = made_log([0, 0, 1, 1], [1, 0, 1, 0], count=counts)
    simulator, facts = fitted(log, history=20_000)
    np.testing.assert_allclose(item_means(simulator).mean(0), [0.02, 0.06], rtol=0.12)
    assert facts.gain_from_arms.low > 0
    for half in np.split(simulator.logged(0, 20_000).rewards, 2):
        assert half.mean() == pytest.approx(2_600 / 110_000, rel=0.2)


@pytest.mark.parametrize("model", ["auto", "trees"])
@pytest.mark.parametrize("rewards", [[0, 0], [1, 1, 1], [0, 1], [3, -2, 0.5, 7]])
def test_a_tiny_or_constant_log_is_fitted_without_a_fault(rewards, model):
    count = len(rewards)
    about = {"x": np.zeros(count)}, None, np.zeros(count, int), np.zeros(count)
    log = made_log(np.arange(count) % 2, rewards, *about, value=np.zeros(count))
    run = fitted(log, model)[0].block(0, 0)
    assert set(np.unique(run.rewards)) <= set(rewards) and np.isfinite(run.means).all()
    assert not run.values.any()
