"""A column keeps the type that its format declares, and a table may come in parts."""

import json
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pytest

from mithridate.bandits.worlds import open_world
from mithridate.bandits.worlds.files import read_log

ROWS = np.arange(300)
LOG = pd.DataFrame({"taste": ROWS % 41 / 8, "action": ROWS % 3, "click": 1 * (ROWS % 7 == 0)})


def read(spec):
    return read_log(spec).log


def copied(query, path, how=""):
    with duckdb.connect() as database:
        database.register("log", LOG.assign(day=ROWS // 25))
        database.execute(f"COPY ({query}) TO '{path}' {how}")
    return str(path)


def test_a_folder_or_a_pattern_is_its_parts_in_order(tmp_path):
    expected = read(LOG.assign(day=ROWS // 25)).checksum
    folder = copied("FROM log", tmp_path / "hive", "(FORMAT parquet, PARTITION_BY day)")
    (tmp_path / "hive" / "_SUCCESS").touch()
    (tmp_path / "hive" / "day=0" / ".data_0.parquet").write_text("a checksum")
    assert read(folder).checksum == read(f"{folder}/*/*.parquet").checksum == expected
    for at, part in LOG.assign(day=ROWS // 25).groupby("day"):
        part.to_csv(tmp_path / f"log-{at}.csv", index=False)
    assert read(f"{tmp_path}/log-*.csv,reward=click").checksum == expected


@pytest.mark.parametrize("name", ["log.parquet", "log.json"])
def test_lists_and_structs_become_features(name, tmp_path):
    query = "SELECT [taste, -taste] AS vector, {'age': day, 'at': {'town': 'x' || day % 2}} AS who"
    log = read(copied(f"{query}, action, click FROM log", tmp_path / name))
    assert log.feature_names == (
        "vector_0",
        "vector_1",
        "who.age",
        "who.at.town=x0",
        "who.at.town=x1",
    )
    np.testing.assert_array_equal(log.requests.encode()[:, 1], -LOG.taste)


def test_lists_of_several_lengths_are_refused(tmp_path, refusal):
    path = copied("SELECT range(1 + day) AS basket, action, click FROM log", tmp_path / "a.parquet")
    assert ",ignore=basket" in refusal(path)


def test_declared_text_of_digits_is_no_quantity_and_nan_is_a_gap(tmp_path):
    query = (
        "SELECT (day % 2)::VARCHAR AS zip, IF(day = 0, 'NaN'::DOUBLE, taste) AS x, day % 3 AS tier"
    )
    described = json.dumps({"columns": [{"name": "tier", "pandas_type": "categorical"}]})
    how = f"(KV_METADATA {{pandas: '{described}'}})"
    log = read(copied(f"{query}, action, click FROM log", tmp_path / "log.parquet", how))
    assert log.feature_names == ("zip=0", "zip=1", "x", "tier=0", "tier=1", "tier=2")
    assert "Filled 25 gaps in 'x' with its median." in log.notes


def test_parquet_drops_its_empty_rows_and_names_a_bad_one(tmp_path, refusal):
    blank = "SELECT NULL AS taste, NULL AS action, NULL AS click"
    path = copied(f"{blank} UNION ALL SELECT taste, action, click FROM log", tmp_path / "a.parquet")
    assert read(path).checksum == read(LOG).checksum
    query = "SELECT IF(day = 1, 'inf'::DOUBLE, taste) AS x, action, click FROM log"
    assert "data row 26: 'inf' in column 'x'" in refusal(copied(query, tmp_path / "c.parquet"))


def test_a_dataframes_columns_keep_their_values():
    rows = np.arange(6_000)
    frame = pd.DataFrame(
        {
            "click": [Decimal("0.45") if row % 997 == 500 else Decimal(0) for row in rows],
            "user_id": pd.Series([2**64 + int(row) % 7 for row in rows], dtype=object),
            "band": pd.cut(rows % 11, 2),
            "tier": pd.Categorical(rows % 5),
            "action": rows // 2 % 3,
        }
    )
    log = read({"table": frame.set_index("action")[::2], "options": "repeats=keep"})
    assert log.shown.reward.sum() == pytest.approx(float(frame.click[::2].sum()))
    assert log.users.max() + 1 == 7
    assert np.array_equal(log.requests["tier"].raw(), frame.tier[::2])
    assert [feature.column for feature in log.features] == ["band"] * 2 + ["tier"] * 5


def test_json_keys_that_differ_in_case_keep_their_own_values(tmp_path):
    rows = LOG.assign(Taste=-LOG.taste).to_dict("records")
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    features = read(str(tmp_path / "log.jsonl")).requests.encode()
    np.testing.assert_array_equal(features, np.outer(LOG.taste, [1, -1]))


def test_a_header_may_end_in_blank_names(tmp_path):
    rows = [f"{row % 9},{'ab'[row % 2]},{row % 4 == 0:d},,," for row in ROWS]
    (tmp_path / "t.csv").write_text("\n".join(["taste,kind,label,,,", *rows, "NA,a,NA,,,"]))
    assert open_world(str(tmp_path / "t.csv")).feature_names == ("taste", "kind=a", "kind=b")


def test_a_table_that_is_too_wide_is_refused_before_all_its_columns_are_read(refusal, tmp_path):
    wide = pd.DataFrame({f"c{at}": [f"k{row % 50}" for row in ROWS] for at in range(60)})
    pd.concat([LOG, wide], axis=1).to_csv(tmp_path / "wide.csv", index=False)
    assert "at least 1,001 features" in refusal(tmp_path / "wide.csv")


def test_traffic_may_have_no_features_and_may_say_how_lists_are_read(refusal, tmp_path):
    np.savez(path := tmp_path / "arms.npz", probabilities=np.tile([0.2, 0.05, 0.05], (300, 1)))
    plain = open_world(f"{path},seen=cascade")
    assert (plain.n_features, plain.n_arms, plain.fixed_items) == (0, 3, True)
    assert plain.click_model.cascade
    assert open_world("shop,seen=1:0.6").click_model.seen == (1, 0.6)
    assert open_world("shop,seen=1:0.6").checksum != open_world("shop").checksum
    assert "from 0 to 1" in refusal("shop,seen=1:60")
    LOG.to_csv(tmp_path / "log.csv", index=False)
    assert "drop ,seen=" in refusal(f"{tmp_path / 'log.csv'},seen=cascade")
