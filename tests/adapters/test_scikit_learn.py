"""An estimator or a pipeline as a policy."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeRegressor

from mithridate.bandits.adapters.scikit_learn import EstimatorRanker

ITEMS = pd.DataFrame({"sku": ["hat", "mug", "pen"], "price": [1.0, 2.0, 3.0]})
LIKED = {"new": "pen", "old": "hat"}
ASKED = pd.DataFrame({"segment": ["new", "old"], "user": ["a", "b"]})


def shown(count, pays=lambda rows: rows["sku"] == rows["segment"].map(LIKED)):
    random = np.random.default_rng(0)
    rows = ITEMS.iloc[random.integers(3, size=count)].reset_index(drop=True)
    rows = rows.assign(segment=random.choice(list(LIKED), count), user="a", position=1)
    return rows.assign(click=pays(rows) * 1.0)


def policy(estimator, seed=0, **options):
    return EstimatorRanker(estimator, seed, ["segment", "price"], "sku", "click", **options)


def raw_pipeline(*columns):
    encoder = make_column_transformer((OneHotEncoder(), ["segment", "sku", *columns]))
    return make_pipeline(encoder, PolynomialFeatures(), LogisticRegression())


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(),
        make_pipeline(StandardScaler(), PolynomialFeatures(), Ridge()),
        make_pipeline(PolynomialFeatures(), RidgeClassifier()),
        raw_pipeline(),
        raw_pipeline("position", "user"),
    ],
)
def test_it_learns_what_each_segment_likes_and_scores_an_item_that_it_never_saw(estimator):
    learner = policy(estimator, explore=0)
    learner.learn(shown(200))
    assert learner.rank_many(ASKED, ITEMS)[:, 0].tolist() == ["pen", "hat"]
    newer = pd.concat([ITEMS, pd.DataFrame({"sku": ["cup"], "price": [2.0]})])
    assert sorted(learner.rank({"segment": "new", "user": "c"}, newer)) == sorted(newer["sku"])


def test_a_classifier_of_grades_ranks_by_the_expected_grade():
    learner = policy(DecisionTreeClassifier(), explore=0)
    learner.learn(shown(200, lambda rows: rows["sku"].map({"hat": 0, "mug": 1, "pen": 2})))
    assert learner.rank_many(ASKED, ITEMS).tolist() == [["pen", "mug", "hat"]] * 2


def test_with_one_class_it_plays_at_random_and_otherwise_explores_at_its_rate():
    requests = ASKED.iloc[[0] * 3000]
    for pays, share in ((lambda rows: 0, 1 / 3), (lambda rows: rows["sku"] == "pen", 0.8)):
        learner = policy(LogisticRegression(), explore=0.3)
        learner.learn(shown(100, pays))
        firsts = learner.rank_many(requests, ITEMS)[:, 0]
        assert (firsts == "pen").mean() == pytest.approx(share, abs=0.03)


def test_it_forgets_what_has_left_its_window():
    learner = policy(Ridge(), explore=0, window=100)
    for best, count in (("hat", 1000), ("mug", 100)):
        learner.learn(shown(count, lambda rows, best=best: rows["sku"] == best))
        assert learner.rank_many(ASKED, ITEMS)[0, 0] == best


def test_a_batch_is_ranked_as_its_requests_are_one_by_one_under_the_same_seed():
    requests, twins = ASKED.iloc[[0, 1] * 5], [policy(ExtraTreeRegressor(), 7) for _ in range(2)]
    for twin in twins:
        twin.learn(shown(60, lambda rows: np.random.default_rng(1).random(60)))
    singly = [twins[0].rank(request, ITEMS) for request in requests.to_dict("records")]
    assert np.array_equal(twins[1].rank_many(requests, ITEMS), singly)


def test_it_is_refitted_for_each_batch_but_not_for_each_row(monkeypatch):
    sizes, fit = [], Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda *given: sizes.append(len(given[1])) or fit(*given))
    learner, rows = policy(Ridge(), explore=1), shown(3000)
    for batch in [rows, rows[:100], *[rows[:1]] * 250]:
        learner.learn(batch)
        learner.rank_many(ASKED, ITEMS)
    assert sizes == [3000, 3100, 3200, 3300]
