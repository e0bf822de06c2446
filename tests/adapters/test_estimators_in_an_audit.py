"""Estimators as users write them, and policies that use their libraries, through `audit`."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import mithridate

pytestmark = pytest.mark.usefixtures("in_this_process", "no_report")

RANDOM = np.random.default_rng(0)
SEGMENT, ITEM = RANDOM.choice(["a", "b"], 800), RANDOM.choice(["a", "b", "c"], 800)
LOG = pd.DataFrame(
    {
        "timestamp": pd.date_range("2026-03-01", periods=800, freq="min", tz="UTC"),
        "segment": SEGMENT,
        "device": RANDOM.choice(["phone", "desk"], 800),
        "item_id": ITEM,
        "click": RANDOM.binomial(1, np.where(SEGMENT == ITEM, 0.7, 0.1)),
    }
)
SMALL = {"monitor": "none", "seeds": 1, "rounds": 300, "batch": 100, "attack": "none"}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One folder, so that a log's reward model is fitted once."""
    return tmp_path_factory.mktemp("out")


def audit(out, learner, log=LOG, **changes):
    data = (
        f"{log},model=linear"
        if isinstance(log, Path)
        else {"table": log, "options": "model=linear"}
    )
    result = mithridate.audit(data, learner=learner, **SMALL | changes, out=out, quiet=True)
    assert not result.summary["failures"], str(result)
    return result.frame


def one_hot(*names):
    return make_column_transformer((OneHotEncoder(sparse_output=False), list(names)))


def test_an_estimator_with_a_warm_start_goes_on_learning(out):
    def boosted(warm_start):
        model = GradientBoostingClassifier(n_estimators=5, warm_start=warm_start)
        return lambda: make_pipeline(one_hot("segment", "item_id"), model)

    bots = {"attack": "bots", "budget": 200, "history": 100}
    frame = audit(out, {"cold": boosted(False), "warm": boosted(True)}, **bots)
    cold, warm = frame.query("attack != 'none'")["reward_lost"]
    assert warm == cold > 0.1


def paired(rows):
    return rows.assign(pair=rows["segment"] + rows["item_id"])


def with_hour(rows):
    return rows.assign(hour=rows["timestamp"].dt.hour)


@pytest.mark.parametrize(
    "steps",
    [
        [FunctionTransformer(paired), one_hot("pair"), Ridge()],
        [
            FunctionTransformer(with_hour),
            one_hot("hour", "segment", "item_id"),
            DecisionTreeRegressor(max_depth=4, min_samples_leaf=60),
        ],
        [HistGradientBoostingClassifier(categorical_features=["segment", "item_id"], max_iter=9)],
        [FunctionTransformer(np.log1p), DecisionTreeRegressor()],
    ],
    ids=["a derived column", "a column that is no feature", "named categories", "numbers"],
)
def test_a_pipeline_is_given_the_columns_that_it_takes(steps, out):
    [row] = audit(out, lambda: make_pipeline(*steps)).itertuples()
    assert row.regret < 0.3 * row.random_regret


def test_a_fault_in_a_transformer_fails_the_job_with_its_own_error(out):
    faulty = make_pipeline(FunctionTransformer(lambda rows: rows["typo"]), Ridge())
    data = {"table": LOG, "options": "model=linear"}
    result = mithridate.audit(data, learner=lambda: faulty, **SMALL, out=out, quiet=True)
    assert result.summary["failures"][0]["error"].endswith("KeyError")
    assert "Given numbers instead" in str(result)


class Measured(Ridge):
    def fit(self, X, y):
        assert X.shape[1] == 2 + 3 + 4  # devices, items and the list's entries
        return super().fit(X, y)


def test_an_estimator_sees_a_column_of_lists(out):
    vectors = [[float(one == "a"), 1.0, at % 3, at % 2] for at, one in enumerate(SEGMENT)]
    log = LOG.drop(columns="segment").assign(user_vector=vectors)
    rest = make_column_transformer(
        (OneHotEncoder(), ["device", "item_id"]), remainder="passthrough"
    )
    assert len(audit(out, [lambda: Measured(), lambda: make_pipeline(rest, Measured())], log)) == 2


def noisy_scores(X, y):
    return np.random.random(X.shape[1])  # noqa: NPY002


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(
            make_pipeline(Ridge()),
            {"ridge": [ExtraTreeRegressor(max_depth=1)]},
            cv=KFold(2, shuffle=True),
        ),
        make_pipeline(SelectKBest(noisy_scores, k=2), Ridge()),
    ],
    ids=["in a grid", "from the global generator"],
)
def test_all_of_an_estimators_chance_comes_from_the_seed(estimator, out):
    # Two factories, since equal ones would share their jobs.
    frame = audit(out, {"a": lambda: estimator, "b": lambda seed: estimator}, rounds=600)
    assert frame["regret"].nunique() == 1


def zoned(hours):
    class Policy:
        def rank(self, request, items):
            assert request["timestamp"].utcoffset() == pd.Timedelta(hours=hours)
            return items["item_id"].to_numpy()

        def learn(self, rows):
            assert rows["timestamp"].iloc[0].utcoffset() == pd.Timedelta(hours=hours)
            assert rows["timestamp"].min() >= pd.Timestamp("2026-03-01", tz="UTC")

    return Policy


@pytest.mark.parametrize("zone", [tz.gettz("Asia/Tokyo"), tz.tzoffset(None, 9 * 3600), "+09:00"])
def test_the_times_of_a_frame_keep_their_zone(zone, out):
    log = LOG.assign(timestamp=LOG["timestamp"].dt.tz_convert(zone))
    assert len(audit(out, zoned(9), log, rounds=50)) == 1


def test_the_times_of_a_file_keep_their_zone(out, tmp_path):
    nanoseconds, noted, text = (tmp_path / name for name in ("a.parquet", "b.parquet", "c.csv"))
    log = duckdb.from_df(LOG)
    log.select("* REPLACE (timestamp::TIMESTAMPTZ_NS AS timestamp)").write_parquet(str(nanoseconds))
    note = '{"columns": [{"name": "timestamp", "metadata": {"timezone": "Asia/Tokyo"}}]}'
    log.query("t", f"COPY t TO '{noted}' (KV_METADATA {{pandas: '{note}'}})")
    LOG.assign(timestamp=LOG["timestamp"].dt.tz_convert("+09:00")).to_csv(text, index=False)
    for path, hours in {nanoseconds: 0, noted: 9, text: 9}.items():
        assert len(audit(out, zoned(hours), path, rounds=50)) == 1
