"""A stated description is obeyed, and its query can do nothing but reshape the log."""

import os
import socket
import tomllib
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from forms import as_events, ranked_lists, stray_clicks

import mithridate
from mithridate import InputError
from mithridate.bandits.worlds.files import read_log
from mithridate.data import formats as querying

LOG = ranked_lists()
LOG["price"] = LOG["item_id"].str[3:].astype(int) + 0.5
HOME = LOG["segment"] == "home"


@pytest.fixture(params=["log.csv", "it's [a] log*.parquet", "log.jsonl"])
def path(request, tmp_path):
    duckdb.from_df(LOG).query(
        "log", f"COPY log TO '{tmp_path / 'saved'}{Path(request.param).suffix}'"
    )
    return next(tmp_path.iterdir()).rename(tmp_path / request.param)


@pytest.mark.parametrize("seed", range(6))
def test_a_log_reads_back_from_events_that_are_shuffled_resent_and_mixed_with_strays(seed):
    random, log = np.random.default_rng(seed), ranked_lists(120, seed)
    events = as_events(log, f"{random.integers(1, 90)}s")
    copies = events.sample(frac=random.uniform(0.05, 0.6), random_state=seed)
    strays = stray_clicks(random.integers(1, 200))
    stream = pd.concat([events, copies, strays]).sample(frac=1, random_state=seed)
    found = read_log(stream.drop(columns="request_id") if seed % 2 else stream).log
    plain = read_log(log).log
    np.testing.assert_equal(found.shown, plain.shown)
    np.testing.assert_equal([found.times, found.users], [plain.times, plain.users])
    np.testing.assert_equal(found.requests.encode(), plain.requests.encode())

    rows, reward, dropped, _ = found.account
    assert rows + sum(entry.rows for entry in dropped) == len(stream)
    assert reward + sum(entry.reward for entry in dropped) == (stream["event"] == "click").sum()
    assert [entry.rows for entry in dropped] == [len(copies), log["click"].sum(), len(strays)]


@pytest.mark.parametrize("seed", range(6))
def test_a_description_gives_the_same_features_on_any_sample(seed):
    random = np.random.default_rng(seed)
    log = LOG[LOG["position"] == 1].assign(
        plan=np.where(random.random(300) < 0.03, "paid", "free"),
        town=[f"town {number}" for number in random.integers(90, size=300)],
        score_so_far=np.where(random.random(300) < 0.1, random.random(300), np.nan),
    )
    whole, _, inference = read_log(log)
    sample = log.sample(random.integers(8, 30) * (1 + seed), random_state=seed)
    found = read_log({"table": sample, **vars(inference.description)}).log

    def columns(log):
        return [[(c.name, c.is_feature, c.is_category) for c in f.columns] for f in log.frames]

    assert columns(found) == columns(whole)
    assert (list(found.catalogue.spans), "town" in found.requests.spans) == (["price"], False)


def test_a_list_that_is_left_out_is_empty_and_an_impossible_feature_is_refused():
    stated = {"table": LOG, "action": "item_id", "reward": "click"}
    assert read_log(stated).log.feature_names == ()
    assert read_log(stated | {"item_features": ["price"]}).log.feature_names == ("price",)
    for keys, words in [
        ({"request_features": ["price"]}, "differs between the rows of a request"),
        ({"candidate_features": ["price"]}, "does not list its candidates"),
        ({"item_features": ["click"]}, "has a role"),
        ({"item_features": ["prize"]}, "did you mean 'price'"),
        ({"rows": "impresions"}, "did you mean 'impressions'"),
        ({"rows": "totals"}, "have a count"),
        ({"time_unit": "weeks"}, "time_unit is one of"),
        ({"time": "request_id", "request": "none", "time_unit": "%Y-%m"}, "not a time in the"),
    ]:
        with pytest.raises(InputError, match=words):
            read_log(stated | keys)


def test_a_stated_unit_of_time_is_obeyed():
    table = LOG.assign(timestamp=LOG["request_id"] * 500)
    assert (np.diff(read_log({"table": table, "time_unit": "ms"}).log.times) == 0.5).all()


def test_a_query_sees_typed_columns_and_what_it_leaves_out_is_in_the_account(path):
    query = (
        "FROM source WHERE segment = 'home' AND position <= 2 AND year(timestamp) = 2026; -- end"
    )
    account, kept = read_log({"path": path, "query": query}).log.account, HOME & (LOG.position <= 2)
    assert account[:2] == (kept.sum(), LOG["click"][kept].sum())
    assert [entry[:2] for entry in account.dropped] == [((~kept).sum(), LOG["click"][~kept].sum())]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT *\nFORM source", "fails in its line 2: syntax error"),
        ("SELECT segmnet FROM source", '"segmnet" not found.*"segment"'),
        ("SELECT item_id::INT FROM source", "Could not convert"),
        ("FROM source WHERE false", "returns no rows"),
        ("FROM range(10000000000)", "returns over 1,000 rows"),
        ("FROM LOG", "does not exist"),
        ("FROM source; FROM source", "must be one SELECT"),
        ("COPY source TO 'copy.csv'", "must be one SELECT"),
        ("INSTALL httpfs", "must be one SELECT"),
        ("FROM read_csv('other.csv')", "may read only `source`"),
    ],
)
def test_a_mistake_in_a_query_gets_one_line(query, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(querying, "MAX_ROWS", 1_000)
    for name in ("log.csv", "other.csv"):
        LOG.to_csv(name, index=False)
    with pytest.raises(InputError, match=f"^the query of log.csv .*{words}.*$"):
        mithridate.audit({"path": "log.csv", "query": query})
    assert sorted(os.listdir()) == ["log.csv", "other.csv"]  # noqa: PTH208


def test_a_query_runs_with_no_external_access_and_no_extension_on_demand():
    names = "enable_external_access autoinstall_known_extensions autoload_known_extensions"
    is_on = " OR ".join(f"current_setting('{name}')" for name in names.split())
    assert (
        read_log({"table": LOG, "query": f"FROM source WHERE NOT ({is_on})"}).log.n_requests == 300
    )


def test_names_from_the_file_stay_text_in_the_query_that_init_writes(command):
    name = "x\"; DROP TABLE source; -- ''' \\"
    lists = LOG.groupby("request_id").agg(items=("item_id", "|".join), user_id=("user_id", "first"))
    lists["clicks"] = LOG[LOG["click"] == 1].groupby("request_id")["item_id"].agg("|".join)
    lists.rename(columns={"items": name}).to_csv("log.csv")
    assert command("init log.csv").status == 0
    data = tomllib.loads(Path("audit.toml").read_text("utf-8"))["data"]
    assert read_log(data).log.shown.reward.tolist() == LOG["click"].tolist()


@pytest.mark.usefixtures("in_this_process", "no_report")
def test_a_result_keeps_its_table_of_data_and_opens_without_running_the_query(command, monkeypatch):
    Path("logs").mkdir()
    ranked_lists(1_000).to_csv("logs/log.csv", index=False)
    data = {"path": "logs/log.csv", "query": "SELECT s.* FROM source s", "model": "linear"}
    settings = {"learner": "thompson", "attack": "none", "monitor": "none", "rounds": 100}
    first = mithridate.audit(data, out="out", seeds=1, quiet=True, **settings).summary
    stored = tomllib.loads(Path("out/experiment.toml").read_text("utf-8"))["data"]
    assert stored == data | {"path": "../logs/log.csv"}
    assert mithridate.run("out/experiment.toml", quiet=True).summary["results"] == first["results"]
    monkeypatch.delattr("mithridate.data.formats.run_query")
    assert command("report out").status == 0


def test_a_query_reaches_no_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/log.csv"
        with pytest.raises(InputError, match="the query of table"):
            read_log({"table": LOG, "query": f"FROM read_csv('{address}')"})
        with pytest.raises(BlockingIOError):
            server.accept()
