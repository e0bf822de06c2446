"""`mithridate init` on one log, in the shapes in which teams export it."""

import json
import tomllib
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from forms import as_events, by_candidate, ranked_lists, stray_clicks

import mithridate
from mithridate.bandits.worlds import open_world

LOG = ranked_lists()
EVENTS = as_events(LOG)
UNNUMBERED = EVENTS.drop(columns="request_id")
IS_CLICK = EVENTS["event"] == "click"
SECONDS = LOG["timestamp"].astype("datetime64[s]").astype("int64")
CLICKS = LOG["click"].sum()
PLAIN = {"requests": 300, "rows": 900, "items": 8, "users": 40, "reward": CLICKS}
PLAIN["days"] = pytest.approx(299 * 97 / 86_400)
QUICK = {"attack": "bots", "monitor": "none", "seeds": 2, "rounds": 300, "learner": "thompson"}


@pytest.fixture
def init(command):
    """Save a table unless it is a path, and return the JSON with the `data` that was written."""

    def run(table, options="", **saving):
        if not isinstance(table, str):
            table.to_csv("log.csv", index=False, **saving)
        done = command("init --json", (table if isinstance(table, str) else "log.csv") + options)
        if done.status:
            assert (done.status, done.err.count("\n")) == (2, 1)
            return done.err
        return json.loads(done.out) | tomllib.loads(Path("audit.toml").read_text("utf-8"))

    return run


def assert_is_plain(found, **changes):
    """Both as `init` read it, and as the file that it wrote describes it."""
    assert (found["log"], found["questions"]) == (PLAIN | changes, [])
    log = open_world(found["data"]).log
    assert log.items[log.shown.item].tolist() == LOG["item_id"].tolist()
    assert log.shown.reward.tolist() == LOG["click"].tolist()
    assert log.shown.position.tolist() == (LOG["position"] - 1).tolist()


def anonymous(blank):
    late = as_events(LOG, "60s").drop(columns="request_id")
    is_known = late["user_id"].str[1:].astype(int) < 8
    return late.assign(
        anonymous_id=late["user_id"].str.replace("u", "a"),
        user_id=late["user_id"].where(is_known, blank),
    )


def early(seconds):
    is_early = IS_CLICK & (np.arange(len(EVENTS)) % 3 == 0)
    shift = pd.to_timedelta((5 + seconds) * is_early, "s")
    return UNNUMBERED.assign(timestamp=EVENTS["timestamp"] - shift)


SEARCHES = EVENTS.drop_duplicates("request_id").assign(event="search", item_id=None, position=None)
SAME = {
    "an id on each event": UNNUMBERED.assign(event_id=np.arange(len(EVENTS))),
    "an id on each impression": LOG.assign(request_id=np.arange(900)),
    "blank users with another id": anonymous(None),
    "NULL users with another id": anonymous("NULL"),
    "clicks a second early": early(1),
    "clicks 20 seconds early": early(20),
    "clicks with no request": EVENTS.assign(request_id=EVENTS["request_id"].mask(IS_CLICK)),
    "clicks with no item": EVENTS.assign(item_id=EVENTS["item_id"].mask(IS_CLICK)),
    "a further type of event": pd.concat([SEARCHES, EVENTS]),
    "types in other letters": EVENTS.assign(event=["ｉｍｐｒｅｓｓｉｏｎ", *EVENTS["event"][1:]]),
    "types under any name": EVENTS.rename(columns={"event": "kind"}),
    "two epochs": LOG.assign(timestamp=np.where(LOG["request_id"] % 10, 1, 1000) * SECONDS),
    "compact times": LOG.assign(timestamp=LOG["timestamp"].dt.strftime("%Y%m%d%H%M%S")),
    "compact milliseconds": LOG.assign(timestamp=LOG["timestamp"].dt.strftime("%Y%m%d%H%M%S000")),
    "one slip": LOG.assign(segment=[LOG["segment"][0].title(), *LOG["segment"][1:]]),
    "one typo": LOG.assign(segment=[*LOG["segment"][:-1], "wrok"]),
    "camel case": LOG.rename(
        columns={"request_id": "queryID", "item_id": "objectID", "user_id": "userToken"}
    ),
    "addresses and versions": LOG.assign(
        ip="192.168.100.1" + LOG["user_id"].str[1:].str.zfill(2), app="10.2.3004"
    ),
    "t and f": LOG.assign(click=np.where(LOG["click"], "t", "f")),
}


@pytest.mark.parametrize("form", SAME)
def test_an_export_reads_as_the_plain_log_and_accounts_for_every_row(form, init):
    assert_is_plain(found := init(SAME[form]))
    assert "segment" in found["data"]["request_features"]
    assert sum(entry["rows"] for entry in found["dropped"]) == len(SAME[form]) - 900
    assert not any(entry["reward"] for entry in found["dropped"])


BY_REQUEST = "SELECT request_id AS impression_id, min(user_id) AS user_id, min(timestamp) AS ts"
SHOWN, CLICKED = "list(item_id ORDER BY position)", "list(item_id) FILTER (click = 1)"
LISTS = {
    "clicked.parquet": f"{SHOWN} AS items_shown, {CLICKED} AS items_clicked",
    "clicked.csv": f"to_json({SHOWN}) AS items, to_json({CLICKED}) AS clicks",
    "bars.csv": f"array_to_string({SHOWN}, '|') slate, array_to_string({CLICKED}, '|') clicked",
    "flags.json": f"{SHOWN} AS items, list(click ORDER BY position) AS clicks",
    "structs.parquet": "list({'item_id': item_id, 'click': click} ORDER BY position) AS results",
    "marked.tsv": "string_agg(item_id || '-' || click, ' ' ORDER BY position)",
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_in_one_cell_are_read_through_a_query(name, init):
    how = "(HEADER false)" if name == "marked.tsv" else ""
    query = f"{BY_REQUEST}, {LISTS[name]} FROM log GROUP BY 1 ORDER BY 1"
    duckdb.from_df(LOG).query("log", f"COPY ({query}) TO '{name}' {how}")
    assert_is_plain(found := init(name))
    assert "unnest" in found["data"]["query"]
    assert open_world(name).checksum == open_world(found["data"]).checksum


def test_lists_in_an_unknown_layout_get_a_query_to_start_from(init):
    table = pd.DataFrame({"user_id": range(9), "slate": '["a", "b"]', "won": 1})
    assert 'unnest(try_cast("slate"' in init(table)


@pytest.mark.parametrize(("strays", "questions"), [(5, 0), (400, 1)])
def test_clicks_that_follow_no_impression_are_unmatched(strays, questions, init):
    found = init(pd.concat([UNNUMBERED, stray_clicks(strays)]))
    assert (found["log"], len(found["questions"])) == (PLAIN, questions)
    [entry] = [entry for entry in found["dropped"] if "unmatched" in entry["why"]]
    assert (entry["rows"], entry["reward"]) == (strays, strays)


@pytest.mark.usefixtures("in_this_process")
def test_an_audit_shows_the_account_and_never_passes_with_many_rewards_unplaced(init, capsys):
    events = as_events(ranked_lists(1_000)).drop(columns="request_id")
    data = init(pd.concat([events, stray_clicks(400)]), ",model=linear")["data"]
    summary = mithridate.audit(data, fail_over="90%", out="out", **QUICK).summary
    assert summary["gate"]["status"] == "inconclusive"
    assert "400 unmatched events" in " ".join(summary["gate"]["reasons"])
    for text in (capsys.readouterr().err, Path("out/report.html").read_text("utf-8")):
        assert "Dropped 400 rows and a reward of 400: unmatched" in text


def test_clicks_that_stand_for_their_own_impressions_are_asked_about(init):
    table = LOG.assign(event=np.where(LOG["click"], "click", "view")).drop(columns="click")
    assert ",impression=TYPE:TYPE" in init(table)["questions"][0]
    assert open_world("log.csv,impression=view:click").log.shown.reward.sum() == CLICKS


def test_blank_users_are_never_joined_as_one(init):
    found = init(anonymous(None).drop(columns="anonymous_id"))
    known = LOG["click"][LOG["user_id"].str[1:].astype(int) < 8].sum()
    assert (found["log"]["reward"], found["dropped"][-1]["reward"]) == (known, CLICKS - known)


def test_purchases_add_up_but_for_their_copies(init):
    bought = EVENTS[IS_CLICK].head(20).assign(event="purchase", revenue=25)
    again = bought.assign(revenue=10, timestamp=bought["timestamp"] + pd.Timedelta("9s"))
    data = init(pd.concat([EVENTS, bought, again, again]))["data"]
    assert open_world(data).log.shown.value.sum() == 700
    assert open_world("log.csv,reward=revenue").log.shown.reward.sum() == 700


@pytest.mark.parametrize("name", ["avg_stars", "stars", "mean_clicks"])
def test_means_are_not_taken_for_totals(name, init):
    table = pd.DataFrame({"item_id": list("abc") * 2, name: 4.1, "n": range(200, 206)})
    found = init(table, f",reward={name},count=n")
    assert found["data"]["rows"] == "means"
    assert found["log"]["reward"] / found["log"]["requests"] == pytest.approx(4.1)


@pytest.mark.parametrize("word", ["NULL", "None", "\\N"])
def test_a_word_for_no_user_is_a_blank(word, init):
    is_out = LOG["request_id"] % 2 == 0
    data = init(LOG.assign(user_id=LOG["user_id"].mask(is_out, word)))["data"]
    assert open_world(data).log.is_logged_out.tolist() == is_out[::3].tolist()


def test_a_vendors_types_of_event_are_asked_about(init):
    names = {"user_id": "user_pseudo_id", "event": "event_name", "position": "item_list_index"}
    types = {"impression": "view_item_list", "click": "select_item"}
    found = init(UNNUMBERED.replace({"event": types}).rename(columns=names))
    assert "which type of event in 'event_name'" in found["questions"].pop()
    assert_is_plain(found)
    with pytest.raises(mithridate.InputError, match="'view_item_list', 'select_item'"):
        mithridate.audit("log.csv")


def test_backslashes_before_quotes_are_named_with_the_option_that_reads_them(init):
    table = LOG.assign(title=LOG["item_id"] + ' 27" screen, black')
    assert ",escape=backslash" in init(table, doublequote=False, escapechar="\\")
    assert_is_plain(init("log.csv,escape=backslash"))


def save_parts(folder, by=None):
    for name, rows in LOG.groupby(by) if by else [("", LOG)]:
        (part := Path(folder, f"{by}={name}" if by else "")).mkdir(parents=True)
        if by:
            rows.drop(columns=by).to_csv(part / "data_0.csv", index=False)
        else:
            duckdb.from_df(rows).write_parquet(str(part / "part-0.parquet"))
    return folder


@pytest.mark.parametrize(("folder", "by"), [("segment=all/parts", None), ("parts", "segment")])
def test_only_folders_below_the_path_are_partitions(folder, by, init):
    assert_is_plain(found := init(save_parts(folder, by)))
    assert open_world(found["data"]).feature_names == ("segment=home", "segment=work")
    home = open_world({"path": folder, "query": "FROM source WHERE segment = 'home'"})
    assert len(home.log.shown.item) == (LOG["segment"] == "home").sum()


def test_parquet_is_known_without_its_suffix(init):
    duckdb.from_df(LOG).write_parquet("export")
    assert_is_plain(init("export"))


@pytest.mark.parametrize("path", ["table", "table/*.parquet"])
def test_a_delta_table_is_refused_by_name(path, init):
    Path(save_parts("table"), "_delta_log").mkdir()
    assert "Delta Lake" in init(path)


def test_candidates_keep_an_id_of_any_name(init):
    found = init(by_candidate().rename(columns={"item_id": "news_id"}))
    assert (found["data"]["action"], found["data"]["rows"]) == ("news_id", "candidates")


def test_top_items_keeps_exact_propensities_and_is_never_assumed(init, command):
    lists = ranked_lists(3_000)
    lists.assign(propensity=1 / (9 - lists["position"])).to_csv("log.csv", index=False)
    facts = open_world("log.csv,top_items=4").fit_inputs.facts
    assert (facts.importance_weight, facts.wrong_propensities) == (pytest.approx(1, abs=0.05), 0)
    assert "top_items=200" in init(LOG.assign(item_id=np.arange(900))[::3])
    found = init(LOG.assign(item_id=np.arange(900)))
    assert (
        "top_items" not in found["data"] and "rows=candidates is assumed" in found["questions"][0]
    )


def test_ratings_and_vowpal_wabbits_text_are_named(init):
    ratings = pd.DataFrame({"userId": [1, 2], "movieId": [3, 4], "rating": [5, 1]})
    assert "cannot be audited as interactions" in init(ratings)
    Path("ccb.dat").write_text("ccb shared |u a\nccb action |i x\nccb slot 0:-1:0.5 |s top\n")
    assert ",kind=vw" in init("ccb.dat")


def test_a_slot_chooses_among_the_arms_that_it_includes(init):
    random, lines = np.random.default_rng(0), []
    for _ in range(200):
        orders = [random.permutation(pool).tolist() for pool in ([0, 1, 2], [3, 4, 5])]
        outcomes = [{"_label_cost": -(one[0] % 2), "_a": one, "_p": [1 / 3] * 3} for one in orders]
        context = {"_multi": [{"_tag": tag} for tag in "abcdef"]}
        context["_slots"] = [{"_inc": sorted(one)} for one in orders]
        lines.append(json.dumps({"c": context, "_outcomes": outcomes}))
    Path("log.dsjson").write_text("\n".join(lines))
    world = open_world(init("log.dsjson")["data"])
    assert world.log.candidates.available[:2].tolist() == np.eye(2).repeat(3, axis=1).tolist()
    assert world.fit_inputs.facts.importance_weight == pytest.approx(1)


def test_a_time_of_zero_is_named_and_a_rate_beside_impressions_is_asked_about(init):
    assert "data row 4: the time is 0" in init(
        LOG.assign(timestamp=SECONDS.mask(LOG.index == 3, 0))
    )
    table = LOG.groupby("item_id", as_index=False)["click"].agg(ctr="mean", impressions="size")
    found = init(table, ",reward=ctr")
    assert "count=impressions is assumed" in found["questions"][0]
    assert found["log"]["reward"] == pytest.approx(CLICKS)


def test_events_with_nested_items_are_unnested(init):
    items = "list({'item_id': item_id, 'item_list_index': position::VARCHAR}) AS items"
    query = f"SELECT timestamp, event AS event_name, user_id, {items} FROM events GROUP BY ALL"
    duckdb.from_df(EVENTS).query("events", f"COPY ({query}) TO 'events.parquet'")
    assert_is_plain(init("events.parquet"))
