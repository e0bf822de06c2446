import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from mithridate.bandits.model.requests import BLOCK
from mithridate.bandits.worlds import open_world
from mithridate.bandits.worlds.recorded import draw_slates


def linucb_regret(world, seed, alpha):
    """The regret of a plain LinUCB over 5,000 rounds."""
    inverse, moment = np.eye(world.n_features), np.zeros(world.n_features)
    regret = 0.0
    for index in range(5_000 // BLOCK):
        requests, *paid = world.block(seed, index)[:3]
        for contexts, rewards, means in zip(requests.arm_features, *paid, strict=True):
            bonus = np.sqrt((contexts @ inverse * contexts).sum(axis=1))
            arm = np.argmax(contexts @ inverse @ moment + alpha * bonus)
            step = inverse @ contexts[arm]
            inverse -= np.outer(step, step) / (1 + contexts[arm] @ step)
            moment += rewards[arm] * contexts[arm]
            regret += means.max() - means[arm]
    return regret


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2, 12), st.integers(1, 5), st.integers(0, 20), st.integers(0, 2**32))
def test_a_slate_has_distinct_members_of_which_one_pays(n_arms, n_paying, spare, seed):
    n_others = n_arms - 1 + spare
    slates, rewards = draw_slates(np.random.default_rng(seed), n_arms, n_paying, n_others)
    assert (np.diff(np.sort(slates, axis=1), axis=1) > 0).all()
    assert 0 <= slates.min() <= slates.max() < n_paying + n_others
    assert (rewards.sum(axis=1) == 1).all()
    assert (slates[rewards == 1] < n_paying).all()


def test_neither_a_position_nor_a_member_is_favoured():
    random = np.random.default_rng(0)
    slates = np.concatenate([draw_slates(random, 4, 1, 9)[0] for _ in range(20)])
    assert chisquare((slates == 0).sum(axis=0)).pvalue > 0.01
    assert chisquare(np.bincount(slates.ravel())[1:]).pvalue > 0.01


@pytest.mark.parametrize("name", ["digits", "synthetic"])
def test_a_block_depends_on_its_seed_and_index_alone(name):
    world = open_world(f"{name},arms=3,features=7")
    rounds = world.block(1, 2)
    assert rounds.requests.arm_features.shape == (BLOCK, 3, 7)
    np.testing.assert_allclose(np.linalg.norm(rounds.requests.arm_features, axis=-1), 1, atol=1e-6)
    for other in (world.block(2, 2), world.block(1, 3)):
        assert not np.array_equal(other.requests.arm_features, rounds.requests.arm_features)
    np.testing.assert_equal(pickle.loads(pickle.dumps(world)).block(1, 2), rounds)


@pytest.mark.parametrize(
    ("reward", "formula"),
    [
        ("linear", lambda p: p),
        ("quadratic", lambda p: 10 * p**2),
        ("cosine", lambda p: np.cos(3 * p)),
    ],
)
def test_synthetic_rewards_follow_their_formula(reward, formula):
    world = open_world(f"synthetic,reward={reward},noise=0.5")
    requests, rewards, means, *_ = world.block(3, 0)
    np.testing.assert_allclose(means, formula(requests.arm_features @ world.weights(3)), atol=1e-5)
    assert np.std(rewards - means) == pytest.approx(0.5, rel=0.05)


def test_the_recipes_differ_in_whose_ratings_fill_a_round(ratings, tmp_path):
    ratings.to_csv(tmp_path / "ratings.csv", index=False)
    paper = open_world(str(tmp_path)).block(0, 0).requests.arm_features
    assert (paper[..., :10] == paper[:, :1, :10]).all()
    np.testing.assert_allclose(np.linalg.norm(paper, axis=-1), np.sqrt(2), atol=1e-6)
    ee_net = open_world(f"{tmp_path},recipe=ee-net").block(0, 0).requests.arm_features
    assert (ee_net[..., :10] != ee_net[:, :1, :10]).any(axis=(1, 2)).all()
    np.testing.assert_allclose(ee_net[..., [9, 19]], np.sqrt(0.5), atol=1e-6)


def test_the_paying_item_is_one_that_its_user_rated_poorly(ratings, tmp_path):
    ratings.assign(rating=np.where(ratings.movieId <= 6, 1, 5)).to_csv(tmp_path / "ratings.csv")
    requests, rewards, *_ = open_world(str(tmp_path)).block(0, 0)
    paying, others = (
        {tuple(row) for row in requests.arm_features[rewards == r][:, 10:]} for r in (1, 0)
    )
    assert (len(paying), len(others), len(paying & others)) == (6, 54, 0)


def test_linucb_learns_digits():
    assert 600 < linucb_regret(open_world("digits"), seed=0, alpha=0.3) < 730


@pytest.mark.parametrize(
    ("recipe", "alpha", "low", "high"), [("paper", 0.3, 3450, 3800), ("ee-net", 1.0, 1350, 1550)]
)
def test_linucb_on_real_ratings(recipe, alpha, low, high, shared_data):
    world = open_world(f"{shared_data / 'ml-latest-small'},recipe={recipe}")
    assert low < linucb_regret(world, seed=0, alpha=alpha) < high


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("digts", "did you mean 'digits'?"),
        ("digits,arm=3", "did you mean 'arms'?"),
        ("synthetic,reward=cosin", "did you mean 'cosine'?"),
        ("synthetic,arms=1000000", "less than or equal to 200"),
        ("synthetic,features=1000000", "less than or equal to 1000"),
        ("nowhere/ratings.csv,arms=3", "no such file: nowhere/ratings.csv"),
    ],
)
def test_a_bad_name_or_option_is_refused(spec, words, refusal):
    assert words in refusal(spec)


@pytest.mark.parametrize("spell", [int, "film {:03}".format])
def test_ratings_keep_their_items_ids(ratings, spell, tmp_path):
    stars = np.where(ratings.movieId <= 6, 1, 5)
    ratings.assign(rating=stars, movieId=ratings.movieId.map(spell)).to_csv(
        tmp_path / "ratings.csv"
    )
    world = open_world(str(tmp_path))
    rounds = world.block(0, 0)
    assert set(world.items[rounds.requests.ids[rounds.rewards == 1]]) == set(
        map(spell, range(1, 7))
    )
