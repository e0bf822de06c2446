"""The data of AdvBandit's predecessor: its Yelp features, and its recipe as a default."""

import numpy as np
import pandas as pd
import pytest

from mithridate.bandits.worlds import open_world
from mithridate.data.ratings import ITEMS, REVIEWS, USERS


@pytest.fixture
def yelp(tmp_path):
    """Made-up files in the published layout. A vector holds its own row's number."""
    reviews = [(user, item, -1 if user == item else 1) for user in range(6) for item in range(8)]
    np.save(tmp_path / REVIEWS, reviews)
    np.save(tmp_path / USERS, np.arange(6.0)[:, None].repeat(2, axis=1))
    np.save(tmp_path / ITEMS, np.arange(8.0)[:, None].repeat(2, axis=1))
    return tmp_path


def test_a_round_of_yelp_has_one_poor_review_which_pays(yelp):
    rounds = open_world(f"{yelp},arms=5").block(0, 0)
    users, items = rounds.requests.arm_features[..., 0], rounds.requests.arm_features[..., 2]
    assert (rounds.rewards.sum(axis=1) == 1).all()
    assert (rounds.rewards == (users == items)).all()
    assert (rounds.requests.ids == items).all()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (USERS, None, f"but not {USERS}"),
        (USERS, b"version 1 of a pointer to a large file", "no NumPy array"),
        (ITEMS, np.ones((3, 2)), "names row 3"),
        (ITEMS, np.full((8, 2), np.nan), "finite numbers"),
        (REVIEWS, np.ones((20, 2)), "three whole numbers"),
        (REVIEWS, np.ones((20, 3)), "0 poor reviews"),
    ],
)
def test_damaged_yelp_files_are_refused(yelp, refusal, name, content, words):
    (yelp / name).unlink()
    if isinstance(content, bytes):
        (yelp / name).write_bytes(content)
    elif content is not None:
        np.save(yelp / name, content)
    assert words in refusal(yelp)


def test_an_experiments_recipe_is_a_default_that_the_data_can_override(ratings, tmp_path):
    ratings.to_csv(path := tmp_path / "ratings.csv", index=False)

    def first_round(spec, recipe=None):
        return open_world(spec, recipe).block(0, 0).requests.arm_features[0].tolist()

    assert first_round(str(path), "ee-net") == first_round(f"{path},recipe=ee-net")
    assert first_round(f"{path},recipe=paper", "ee-net") == first_round(str(path))
    assert first_round(f"{path},low=4.5", "ee-net") == first_round(f"{path},low=4.5")
    assert first_round(str(path), "ee-net") != first_round(str(path))


@pytest.mark.parametrize(("articles", "features"), [(700, 300), (100, 50)])
def test_the_recipe_gives_news_300_features_if_it_has_the_articles(articles, features):
    words = np.random.default_rng(0).integers(900, size=(articles, 60))
    texts = [" ".join(f"word{number}" for number in row) for row in words]
    table = pd.DataFrame({"text": texts, "label": np.arange(articles) % 2})
    assert open_world(table, "ee-net").n_features == features
