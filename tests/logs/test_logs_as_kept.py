"""Tables as teams keep them give the log that they mean, or a question."""

import numpy as np
import pandas as pd
import pytest
from forms import ARMS, CLICKS, USERS, by_candidate, by_decision, shown_features

from mithridate import InputError
from mithridate.bandits.worlds import open_world
from mithridate.bandits.worlds.files import read_log
from mithridate.data.logs import log as checks

RANDOM = np.random.default_rng(1)
TIMES = pd.date_range("2026-03-05", periods=600, freq="47min")
NOISE = RANDOM.uniform(1, 9, 600).round(2)
HALF = RANDOM.integers(2, size=600)


def read(table, options="", **sides):
    return read_log({"table": table, "options": options, **sides}).log


def assert_is_the_plain_log(log):
    assert np.array_equal(log.requests.encode(), np.float32(USERS))
    assert np.array_equal(log.shown.item, ARMS)
    assert np.array_equal(log.shown.reward, CLICKS)


def lists(requests=900):
    """Lists of two among six items. Item 0 leaves after a third, and item 5 comes after two."""
    random = np.random.default_rng(2)
    thirds = np.arange(requests) * 3 // requests
    offers = [[0, 1, 2, 3, 4], [1, 2, 3, 4], [1, 2, 3, 4, 5]]
    items = np.ravel([random.permutation(offers[third])[:2] for third in thirds])
    users, click = random.integers(40, size=requests).repeat(2), random.random(2 * requests) < 0.2
    bought = click & (random.random(2 * requests) < 0.4)
    return pd.DataFrame(
        {
            "request_id": np.arange(requests).repeat(2),
            "timestamp": pd.date_range("2026-03-05", periods=requests, freq="37min").repeat(2),
            "user_id": [f"u{user:03}" for user in users],
            "segment": np.array(["new", "old"])[users % 2],
            "account_age_days": 3 * users + thirds.repeat(2),
            "item_id": [f"sku{item}" for item in items],
            "seller": np.array(["ann", "bob"])[items % 2],
            "price": 5.5 + items,
            "position": np.tile([1, 2], requests),
            "click": click * 1,
            "paid_for": bought * 1,
            "revenue": bought * (5.5 + items),
        }
    )


LISTS = lists()


def test_lists_keep_their_structure():
    log = read(LISTS, "value=revenue")
    assert (log.n_requests, log.slots, log.users.max() + 1) == (900, 2, 40)
    assert list(log.requests.spans) == ["segment", "account_age_days"]
    assert list(log.catalogue.spans) == ["seller", "price"]
    assert (log.roles.age, log.candidates) == ("account_age_days", None)
    assert np.array_equal(log.items[log.shown.item], LISTS.item_id)
    assert np.array_equal(log.shown.value, LISTS.revenue)
    assert np.array_equal(log.requests["user_id"].raw(), LISTS.user_id[::2])
    assert (np.diff(log.times) == 37 * 60).all()


def test_an_item_is_on_offer_from_its_first_showing_until_it_should_have_been_shown_again():
    log = read(LISTS)
    assert log.on_offer_at_end.tolist() == [False] + [True] * 5
    assert log.leaves[0] == pytest.approx(300, abs=10)
    assert log.arrives.tolist() == [0] * 5 + [pytest.approx(600, abs=10)]
    assert log.offers(log.shown.request).available[np.arange(1800), log.shown.item].all()
    assert read(LISTS, "offer=all").on_offer_at_end.all()


def test_an_item_that_is_merely_out_of_favour_or_a_log_sorted_by_item_loses_no_item():
    favourite = np.where(np.arange(600) < 540, 0, 1)
    actions = np.where(np.arange(600) % 100 == 50, 1 + np.arange(600) // 100 % 2, favourite)
    chances = np.where(actions == favourite, 0.98, 0.01)
    assert read(by_decision(action=actions, propensity=chances, time=TIMES)).on_offer_at_end.all()
    assert read(by_decision().sort_values("action")).on_offer_at_end.all()


def written(table, **options):
    return table.to_csv(index=False, **options)


SAME_LISTS = {
    "semicolons": lambda t: written(t, sep=";"),
    "shuffled": lambda t: written(t.sample(frac=1, random_state=0)),
    "newest first": lambda t: written(t[::-1]),
    "empty rows": lambda t: written(t).replace("\n", "\n" + "," * 11 + "\n\n", 5),
    "sent twice": lambda t: written(pd.concat([t, t[100:300]])),
    "blank columns": lambda t: written(t).replace("\n", ",,\n"),
    "day first": lambda t: written(t, date_format="%d/%m/%Y %H:%M"),
    "month first": lambda t: written(t, date_format="%m/%d/%y %I:%M %p"),
    "dotted": lambda t: written(t, date_format="%d.%m.%Y %H:%M:%S"),
    "in words": lambda t: written(t, date_format="%a, %d %b %Y %H:%M:%S"),
    "with an offset": lambda t: written(
        t.assign(timestamp=t.timestamp + pd.Timedelta("2h")), date_format="%Y-%m-%dT%H:%M+02:00"
    ),
    "epoch": lambda t: written(t.assign(timestamp=t.timestamp.dt.as_unit("ms").astype(int))),
    "upper case": lambda t: written(t).upper(),
    "columns reversed": lambda t: written(t.iloc[:, ::-1]),
    "rank from 0": lambda t: written(t.assign(rank=t.position - 1).drop(columns="position")),
    "no request id": lambda t: written(t.drop(columns="request_id")),
}


@pytest.fixture(scope="module")
def clean():
    return read(LISTS)


@pytest.mark.parametrize("way", SAME_LISTS)
def test_another_way_of_saving_gives_the_same_log(way, clean, tmp_path):
    (tmp_path / "log.csv").write_text(SAME_LISTS[way](LISTS))
    log = read_log(str(tmp_path / "log.csv")).log
    np.testing.assert_equal(log.shown, clean.shown)
    np.testing.assert_equal(
        [log.times, log.users, log.leaves], [clean.times, clean.users, clean.leaves]
    )
    order = np.argsort([name.lower() for name in log.feature_names])
    expected = shown_features(clean)[:, np.argsort(clean.feature_names)]
    assert np.array_equal(shown_features(log)[:, order], expected)


def test_a_spreadsheets_dates_are_days_and_its_titles_are_named(tmp_path):
    serial = 46_000 + (LISTS.timestamp - LISTS.timestamp[0]) / pd.Timedelta("1D")
    np.testing.assert_allclose(np.diff(read(LISTS.assign(timestamp=serial)).times), 37 * 60)
    for title in ("Clicks in March", "Request,,,,,Item,,,,,,"):
        (path := tmp_path / "log.csv").write_text(f"{title}\n{written(LISTS)}")
        with pytest.raises(InputError, match=",skip=LINES"):
            read_log(str(path))
        assert read_log(f"{path},skip=1").log.n_requests == 900


def test_dates_that_could_be_read_two_ways_are_asked_about(tmp_path):
    (path := tmp_path / "log.csv").write_text(written(LISTS[:400], date_format="%d/%m/%Y %H:%M"))
    with pytest.raises(InputError, match=",dates=day-first or ,dates=month-first"):
        read_log(str(path))
    assert (np.diff(read_log(f"{path},dates=day-first").log.times) == 37 * 60).all()


OUTCOMES = {
    "only after a click": CLICKS * HALF * NOISE,
    "before every click": np.maximum(CLICKS, np.arange(600) % 9 == 0),
    "text after a click": np.where(CLICKS * HALF, "card", None),
    "a time after a click": TIMES.where(CLICKS * HALF == 1),
    "not -1 after a click": np.where(CLICKS * HALF, NOISE, -1),
    "follows the action": np.array([1, 6, 30])[ARMS] * RANDOM.lognormal(0, 0.3, 600),
}


@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_later_outcome_is_no_feature_whatever_its_name(kind):
    table = by_decision(mystery=OUTCOMES[kind], propensity=1 / 3)
    assert_is_the_plain_log(log := read(table))
    assert any("Left out 'mystery' as a likely outcome" in note for note in log.notes)
    assert "mystery" in read(table, "keep=mystery").requests


def test_an_outcome_is_known_by_its_name_or_the_users_word_and_a_users_past_is_not():
    table = by_decision(latencyMs=NOISE, foo=NOISE, past_purchases=HALF, visits=np.arange(600) % 30)
    log = read(table.assign(user_id=np.arange(600) % 30), "outcomes=foo")
    assert log.feature_names == ("f0", "f1", "past_purchases", "visits")


def test_a_column_that_the_logged_policy_follows_stays_with_the_request():
    random = np.random.default_rng(3)
    kind = random.integers(3, size=6000)
    action = np.where(random.random(6000) < 0.06, random.integers(3, size=6000), kind)
    chances = 0.02 + 0.94 * (action == kind)
    table = {
        "kind": kind,
        "action": action,
        "propensity": chances,
        "click": kind % 2 ^ HALF.repeat(10),
    }
    assert list(read(pd.DataFrame(table)).requests.spans) == ["kind"]


def test_a_price_that_changes_describes_the_item_and_a_score_of_the_pair_is_left_out():
    raised = LISTS.price + (LISTS.request_id > 450)
    log = read(LISTS.assign(price=raised, match=RANDOM.random(1800)))
    assert log.catalogue["price"].raw().tolist() == [5.5, 7.5, 8.5, 9.5, 10.5, 11.5]
    assert "match" not in log.feature_names
    assert "price" in read(LISTS.assign(price=LISTS.price + RANDOM.random(1800))).catalogue
    raised = np.array([5, 7, 9])[ARMS] + np.arange(600) // 200
    assert read(by_decision(price=raised)).catalogue["price"].raw().tolist() == [7, 9, 11]
    assert "fee" in read(by_decision(fee=ARMS + 0.5), "spend=fee").catalogue.spans


def test_a_column_that_tells_the_reward_in_another_way_blocks_a_pass():
    assert not read(by_decision()).warnings
    assert "'stay'" in read(by_decision(stay=NOISE + 10 * CLICKS)).warnings[0]


def events(key, clicks_are_bare):
    shown = by_decision(timestamp=TIMES, **{key: np.arange(600) % (50 if key == "user" else 600)})
    clicks = shown[CLICKS == 1].assign(timestamp=TIMES[CLICKS == 1] + pd.Timedelta("1min"))
    if clicks_are_bare:
        shown, clicks = shown.drop(columns="click"), clicks[[key, "timestamp", "action"]]
    else:
        shown = shown.assign(click=0)
    return pd.concat([clicks.assign(event="Click"), shown.assign(event="impression")])


@pytest.mark.parametrize("key", ["request_id", "user"])
@pytest.mark.parametrize("clicks_are_bare", [False, True])
def test_clicks_in_rows_of_their_own_are_joined_to_their_showings(key, clicks_are_bare):
    table = events(key, clicks_are_bare)
    assert_is_the_plain_log(read(table))
    assert_is_the_plain_log(read(table.rename(columns={"action": "item_id", "event": "action"})))


def test_a_type_of_event_may_be_the_reward_and_another_may_carry_the_value():
    table = events("request_id", True)
    orders = table[table.event == "Click"][::2].assign(event="purchase", revenue=9.0)
    stray = orders[:1].assign(request_id=-1)
    log = read(pd.concat([table, orders, stray]), "value=revenue")
    assert_is_the_plain_log(log)
    assert log.shown.value.sum() == 9 * len(orders)
    assert read(pd.concat([table, orders]), "reward=purchase").shown.reward.sum() == len(orders)


def test_a_click_that_is_sent_as_a_second_row_counts_once():
    table = by_decision(request_id=np.arange(600))
    assert_is_the_plain_log(read(pd.concat([table.assign(click=0), table[CLICKS == 1]])))


def test_copies_are_dropped_and_rows_that_are_equal_by_chance_are_not():
    timed = by_decision(timestamp=TIMES)
    for table in (pd.concat([timed, timed[::3]]), pd.concat([by_decision()] * 3)):
        assert_is_the_plain_log(read(table))
    assert read(table, "repeats=keep").n_requests == 1800
    busy = by_decision(timestamp=TIMES[:20].repeat(30)).drop(columns=["f0", "f1"])
    assert read(busy).n_requests == 600


COUNTS = pd.DataFrame(
    {"date": TIMES[:4].date, "item_id": list("abab"), "impressions": [100, 50, 80, 0]}
).assign(clicks=[10, 0, 8, 0], revenue=[20.0, 0, 24, 0], dollars=[1.0, 2, 0.8, 0])


@pytest.mark.parametrize("options", ["", ",reward=ctr,count=impressions"])
def test_a_row_of_counts_stands_for_that_many_showings(options):
    table = COUNTS.assign(ctr=COUNTS.clicks / COUNTS.impressions)
    money = "" if options else "value=revenue,spend=dollars"
    log = read(table, money + options)
    assert log.shown.reward.tolist() == [1, 0, 0, 1, 0]
    assert log.shown.count.tolist() == log.weights.tolist() == [10, 90, 50, 8, 72]
    assert log.feature_names == ()
    if money:
        assert log.shown.value.tolist() == [2, 0, 0, 3, 0]
        assert log.shown.spend @ log.shown.count == pytest.approx(3.8)


def test_other_totals_beside_counts_are_no_features():
    shown = RANDOM.integers(100, 5000, 600)
    table = by_decision(impressions=shown, click=shown // 50, baskets=RANDOM.binomial(shown, 0.01))
    log = read(table.assign(hour=np.arange(600) % 24), "count=impressions")
    assert log.feature_names == ("f0", "f1", "hour")
    assert log.mean_reward == pytest.approx(0.02, abs=0.001)
    stars = read(by_decision(n=shown, click=1 + ARMS + HALF), "count=n")
    assert np.array_equal(stars.shown.reward, 1 + ARMS + HALF)


def test_a_candidates_column_is_an_outcome_only_if_it_is_known_for_no_other_row():
    table = by_candidate(likes=RANDOM.integers(9, size=1800))
    table["stay"] = table.chosen * RANDOM.random(1800)
    assert read(table).feature_names == ("f0", "f1", "likes")


def test_a_blank_reward_is_nothing_or_feedback_that_never_came():
    table = by_decision(click=np.where(HALF, CLICKS, np.nan))
    zeros, unanswered = read(table, "blank=zero"), read(table, "blank=unanswered")
    assert zeros.mean_reward == pytest.approx(np.mean(CLICKS * HALF))
    assert unanswered.mean_reward == pytest.approx(CLICKS[HALF == 1].mean())
    assert np.array_equal(unanswered.shown.answered, HALF)


def test_an_outlier_is_named_and_can_be_capped():
    rewards = CLICKS * NOISE
    assert not read(by_decision(click=rewards)).warnings
    table = by_decision(click=np.where(np.arange(600) == 41, 5e4, rewards))
    assert "data row 42: the reward is an outlier" in read(table).warnings[0]
    capped = read(table, "cap=20")
    assert (capped.shown.reward.max(), capped.warnings) == (20, ())


def test_any_name_is_a_feature_and_knows_its_column():
    columns = {"price>=5": (ARMS == 2) * 1, "price>=budget": HALF, "€": NOISE}
    log = read(by_decision(**columns, band=np.array(["18_24", "5_17"])[HALF[::-1]]))
    assert list(log.catalogue.spans) == ["price>=5"]
    assert [feature.column for feature in log.features[2:6]] == [
        "price>=budget",
        "€",
        "band",
        "band",
    ]
    assert [group.columns for group in log.layout.one_hot] == [(4, 5)]


def test_tables_of_items_and_users_are_joined_for_those_that_were_logged():
    items = pd.DataFrame({"action": range(300), "brand": ["a", "a", *map(str, range(298))]})
    users = pd.DataFrame({"user_id": range(1, 900), "tenure_days": range(11, 910), "plan": "x"})
    log = read(by_decision(user_id=np.arange(600) % 30), items=items, users=users)
    assert log.feature_names[2:] == ("tenure_days", "plan=", "plan=x", "brand=0", "brand=a")
    assert log.roles.age == "tenure_days"
    np.testing.assert_equal(log.requests["tenure_days"].raw()[:3], [np.nan, 11, 12])


def test_text_with_many_values_is_a_feature_only_on_request_and_stays_a_column():
    table = by_decision(country=[f"c{at % 60}" for at in range(600)])
    assert (len(read(table).features), "country" in read(table).requests) == (2, True)
    assert len(read(table, "categories=country").features) == 62


def test_propensities_are_renormalised_for_the_top_items():
    log = read(by_decision(action=np.arange(600) % 10, propensity=0.1), "top_items=2")
    assert (log.n_requests, len(log.items)) == (120, 2)
    np.testing.assert_allclose(log.shown.propensity, 0.5)


def test_candidates_may_be_shown_as_a_list():
    places = (np.repeat(np.arange(3), 600) - np.tile(ARMS, 3)) % 3
    table = by_candidate(position=np.where(places < 2, places + 1, np.nan), propensity=0.25)
    log = read(table.drop(columns="chosen").fillna({"click": 0}))
    assert (log.slots, log.candidates.ids.shape) == (2, (600, 3))
    assert np.array_equal(log.shown.item, np.ravel([ARMS, (ARMS + 1) % 3], "F"))


def test_a_log_says_so_if_no_item_changes_its_position():
    assert "No item ever changes" in " ".join(read(by_decision(position=ARMS)).notes)
    assert "No item ever changes" not in " ".join(read(LISTS).notes)


PRICES = np.array([0.1, 0.5, 0.2])[ARMS]
BARE = by_decision().drop(columns="propensity")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (by_decision(cost=PRICES).rename(columns={"click": "purchased"}), "'purchased', 'cost'"),
        (by_decision(cost=PRICES).rename(columns={"click": "y2"}), "which column is the reward"),
        (BARE.rename(columns={"action": "variant", "click": "outcome"}), "looks like a log"),
        (BARE.set_axis(["user_id", "f", "item_id", "response"], axis=1), "is a log.*,reward="),
        (by_decision(click=np.where(CLICKS, 1, np.nan)), ",blank=zero.*,blank=unanswered"),
        (by_decision(n=1 + HALF), ",count=n"),
        (by_decision(views=50 + ARMS, click=1 + ARMS + HALF), ",count=views"),
        (by_decision(impressions=50 + ARMS).rename(columns={"click": "clicks"}), ",count=none"),
        (by_candidate(propensity=0.25).drop(columns="chosen").fillna(0), ",chosen=COLUMN"),
        (by_decision(timestamp=TIMES, request_id=np.arange(600) % 50), "lie hours apart"),
        (LISTS.assign(position=1), "second item in that position"),
        (events("user", False).drop(columns="user"), ",event=none"),
        (by_decision(timestamp="soon"), "data row 1: 'soon' .* is not a date"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_table_is_asked_about(table, message):
    with pytest.raises(InputError, match=message):
        open_world(table)


def test_too_many_rows_are_refused_before_they_are_loaded(monkeypatch):
    monkeypatch.setattr(checks, "MAX_ROWS", 599)
    monkeypatch.delattr("mithridate.data.table.Table.load")
    with pytest.raises(InputError, match="has 600 rows, and a log may have 599"):
        read(by_decision())


def test_a_description_states_every_role_and_asks_only_what_is_open():
    description, questions, _ = read_log(LISTS, assume=True).inference
    assert (questions, description.value, description.outcomes) == ([], "revenue", ("paid_for",))
    assert description.request_features == ("segment", "account_age_days")
    assert description.item_features == ("seller", "price")
    stated = read_log({"table": LISTS, **vars(description)}).log
    assert stated.checksum == read(LISTS, "value=revenue").checksum
    mails = BARE.assign(region=np.where(NOISE > 3, "n", "s"), mail=np.array(list("abc"))[ARMS])
    description, [question], _ = read_log(mails.drop(columns="action"), assume=True).inference
    assert description.action == "mail" and "it could be 'mail', 'region'" in question
