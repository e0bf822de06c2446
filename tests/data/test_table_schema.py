"""Users' code sees a table's own names and values, and a result sees none of its cells."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

from mithridate import InputError
from mithridate.bandits.model.requests import DAY, Feedback, Requests
from mithridate.bandits.model.schema import FeedbackColumns
from mithridate.bandits.worlds import open_world
from mithridate.bandits.worlds.files import read_log
from mithridate.bandits.worlds.table_schema import IdStyle, table_schema

RANDOM = np.random.default_rng(0)
USERS, ITEMS = RANDOM.integers(20, size=200), RANDOM.integers(4, size=200)
TABLE = pd.DataFrame(
    {
        "req_id": [f"r-{at:04}" for at in range(200)],
        "Timestamp": pd.date_range("2026-03-01", periods=200, freq="61s", tz="Europe/Rome"),
        "user_id": [f"u{user}" for user in USERS],
        "email": [f"person{user}@example.com" for user in USERS],
        "account_age_days": 7 * USERS,
        "mood": RANDOM.random(200),
        "sku": [f"sku{item}" for item in ITEMS],
        "seller": np.array(["Ann", "Bob"])[ITEMS % 2],
        "price>=5": 2.0 * ITEMS,
        "click": RANDOM.integers(2, size=200) * 1.0,
    }
)


@pytest.fixture(scope="module")
def log():
    return read_log(TABLE).log


def requests_of(log):
    at = np.arange(log.n_requests)
    shared, _, ids, available = log.offers(at)
    return Requests.of(ids, available, shared=shared, user=log.users, time=log.times, source=at)


def rows_of(schema, requests, arms=ITEMS, rewards=TABLE.click):
    feedback = Feedback.of(requests, np.array(arms)[:, None], np.float32(rewards)[:, None])
    return pd.DataFrame(dict(FeedbackColumns(pickle.loads(pickle.dumps(schema)), feedback)))


def test_logged_rows_come_back_as_they_were_logged(log):
    rows = rows_of(table_schema(log), requests_of(log))
    assert (rows.pop("position") == 1).all()
    pd.testing.assert_frame_equal(rows, TABLE)


def test_new_requests_have_ids_times_and_ages_of_their_own(log):
    schema, numbers = table_schema(log, newcomers=5), np.arange(200)
    requests = requests_of(log)._replace(
        user=20 + numbers % 7, time=log.times + DAY, age=np.full(200, 2.5), number=numbers
    )
    rows = rows_of(schema, requests)
    assert schema.n_users == 25
    assert rows.user_id.tolist() == [f"u{20 + at % 7}" for at in numbers]
    assert rows.req_id.tolist() == [f"r-{200 + at:04}" for at in numbers]
    assert (rows.Timestamp == TABLE.Timestamp + pd.Timedelta("1D")).all()
    assert (rows.account_age_days == 2).all()


def test_a_changed_feature_is_decoded_and_the_others_keep_every_digit(log):
    schema, requests = table_schema(log), requests_of(log)
    contexts, names = schema.contexts(requests), list(schema.feature_names)
    contexts[0, :, names.index("account_age_days")] = 0.5
    contexts[1, :, [names.index("seller=Ann"), names.index("seller=Bob")]] = [
        [ITEMS[1] % 2],
        [1 - ITEMS[1] % 2],
    ]
    expected = TABLE.astype({"account_age_days": float})
    expected.loc[0, "account_age_days"] = 0.5
    expected.loc[1, "seller"] = ["Bob", "Ann"][ITEMS[1] % 2]
    rows = rows_of(schema, requests.with_contexts(contexts)).drop(columns="position")
    pd.testing.assert_frame_equal(rows, expected, check_exact=True)


def test_a_cost_keeps_its_name_and_its_sign():
    costs = TABLE.assign(delay=TABLE.click * 2.5).drop(columns="click")
    log = read_log({"table": costs, "options": "cost=delay"}).log
    rows = rows_of(table_schema(log), requests_of(log), rewards=log.shown.reward)
    assert np.array_equal(rows.delay, costs.delay)


def test_a_set_is_an_item_or_a_columns_value(log):
    members = table_schema(log).members
    assert [members(text) for text in ("sku2", "sku=sku2", "Seller=bob", "price>=5=6")] == [
        *((2,), (2,), (1, 3), (3,))
    ]
    for text, message in [("seller=Bib", "did you mean 'Bob'"), ("seler=Bob", "mean 'seller'")]:
        with pytest.raises(InputError, match=message):
            members(text)


@pytest.mark.parametrize(
    ("known", "pattern"),
    [
        ([3, 17, None], r"\d+"),
        ([5, 2**63 - 9], r"\d+"),
        (["u007", "u120"], r"u\d{3}"),
        (["{1}a", "{2}a"], r"\{\d+\}a"),
        (["p1@x.org", "p10@x.org"], r"p\d+@x\.org"),
        (["ann", "ann1", "bob"], r"[a-z]+\d+"),
        (["3f2a77c1-90bd4e", "a01c5d2e-77f0b3"], r"[\da-f]{8}-[\da-f]{6}"),
    ],
)
def test_invented_ids_look_like_the_logs_and_meet_no_other(known, pattern):
    style = IdStyle.of(known)
    ids = style.ids(np.arange(500)).tolist()
    assert len({*ids, *known}) == 500 + len(known)
    assert all(re.fullmatch(pattern, str(new)) for new in ids)
    assert style.ids(np.array([7, 3, 7])).tolist() == [ids[7], ids[3], ids[7]]


def test_full_traffic_keeps_its_columns_and_its_money():
    table = TABLE.loc[TABLE.index.repeat(2)].reset_index(drop=True)
    table = table.assign(
        sku=["a", "b"] * 200, match=RANDOM.random(400), click=RANDOM.random(400).round()
    )
    table = table.drop(columns=["seller", "price>=5"])
    traffic = open_world({"table": table.assign(fee=table.match), "options": "spend=fee"})
    rounds = traffic.block(0, 0)
    rows = rows_of(traffic.schema, rounds.requests, [1] * 200, rounds.rewards[:, 1])
    pd.testing.assert_frame_equal(rows[table.columns], table[1::2].reset_index(drop=True))
    assert traffic.harms == ("reward", "spend")
    np.testing.assert_array_equal(rounds.spends.ravel(), np.float32(table.match))


def test_a_labelled_tables_candidates_are_its_rows():
    table = TABLE[["email", "account_age_days", "mood"]].assign(label=TABLE.click)
    pool = open_world(table)
    rounds = pool.block(0, 0)
    rows = rows_of(pool.schema, rounds.requests, [0] * 250, rounds.rewards[:, 0])
    matched = rows.merge(table, on=["email", "account_age_days", "mood"])
    assert len(matched) == 250
    assert (matched.label == matched.reward).all()


def test_what_a_result_stores_holds_no_cell(log):
    table = TABLE.assign(label=np.where(TABLE.click, "secret", "hidden"))
    table.loc[0, ["email", "mood"]] = table.email[0].upper(), np.nan
    pool = open_world(table[["email", "mood", "label"]])
    stored = [*table_schema(log).stored_names, *log.notes, *pool.schema.stored_names, *pool.notes]
    assert {"email=#1", "email=#20", "mood"} <= set(stored)
    assert not re.search("example|Ann|secret|hidden", " ".join(stored), re.IGNORECASE)
