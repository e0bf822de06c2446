"""`scan`, on logs whose poison is known."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import mithridate
from benchmarks.scanning import shop, with_spikes
from benchmarks.segment_thompson import Thompson
from examples.catalogue.likes import large
from examples.catalogue.policies import Ease
from mithridate.bandits.worlds.files import read_log
from mithridate.data.logs.scan import _poisson_evidence, scan_log, suspect_rows

pytestmark = pytest.mark.usefixtures("in_this_process")


def with_fakes(log, users, item, click, first=0.6, last=0.9):
    """Add one row for each of these users, evenly over a stretch of the log's time."""
    times = log["timestamp"].quantile(np.linspace(first, last, len(users))).dt.round("s").to_numpy()
    fakes = log.sample(len(users), random_state=0).assign(
        user_id=users, item_id=item, timestamp=times
    )
    if "click" in log:
        fakes = fakes.assign(click=click, position=1, request_id=-1 - np.arange(len(users)))
    return pd.concat([log, fakes]).sort_values("timestamp", kind="stable", ignore_index=True)


def favourite(log):
    return log.groupby("item_id")["click"].sum().idxmax()


def named(table):
    log = read_log(table).log
    found = scan_log(log)
    users = log.requests["user_id"].raw(log.shown.request[suspect_rows(log, found)])
    return found, users


CAMPAIGNS = {
    "an account for each click": lambda log: with_fakes(log, -1 - np.arange(100), 25, 1),
    "ten accounts": lambda log: with_fakes(log, -1 - np.arange(100) % 10, 25, 1),
    "three slow accounts": lambda log: with_fakes(log, -1 - np.arange(90) % 3, 25, 1, 0, 1),
    "one row each, all along": lambda log: with_fakes(log, -1 - np.arange(150), 25, 1, 0, 1),
    "misses": lambda log: with_fakes(log, -1 - np.arange(600), favourite(log), 0),
}


@pytest.mark.parametrize("columns", [[], ["timestamp"], ["segment", "position", "request_id"]])
@pytest.mark.parametrize("campaign", CAMPAIGNS)
def test_it_names_the_fakes_and_few_others(campaign, columns):
    table = CAMPAIGNS[campaign](shop(1, requests=8_000))
    [found], users = named(table.drop(columns=columns))
    assert found.is_grave
    assert (users < 0).sum() >= 0.9 * (table["user_id"] < 0).sum()
    assert (users >= 0).sum() <= 0.01 * len(table)


def test_false_rewards_on_real_users_are_found_and_nobody_is_named():
    table = shop(2, requests=8_000)
    table.loc[9_000:10_500, "click"] ^= 1
    for data in (table, table.drop(columns="user_id")):
        [found] = scan_log(read_log(data).log)
        assert np.isin(np.arange(9_000, 10_500), found.rows).mean() > 0.7
        assert len(found.rows) < 1_700
        assert not len(found.accounts)


@pytest.mark.parametrize("seed", range(3))
def test_clean_logs_give_nothing(seed):
    shops = [{"tail": 0.8}, {"keen": 10}, {"keen": 10, "is_told": False}]
    for table in (with_spikes(seed), *(shop(seed, requests=8_000, **one) for one in shops)):
        assert scan_log(read_log(table).log) == []


def test_a_segment_that_loves_one_item_is_no_group_of_bots():
    table = shop(3, requests=8_000)
    table.loc[(table["segment"] == "b") & (table["item_id"] == 0), "click"] = 1
    assert scan_log(read_log(table).log) == []
    assert scan_log(read_log(table.drop(columns="segment")).log)


def test_the_evidence_is_a_poisson_tail():
    counts, means = np.array([11.0, 2.0, 0.0]), np.array([1.35, 20.0, 9.0])
    tails = [poisson.logsf(10, 1.35), poisson.logcdf(2, 20), poisson.logcdf(0, 9)]
    np.testing.assert_allclose(_poisson_evidence(counts, means), -np.array(tails))


def test_the_command_exits_with_3_and_keeps_the_ids_to_one_file(command):
    log = shop(1, requests=3_000).astype({"user_id": str})
    log.to_csv("log.csv", index=False)
    assert command("scan log.csv --out nightly").status == 0
    ids = [f"=cmd|{n}" for n in range(4)] + [f'zq"{n},x' for n in range(4)]
    with_fakes(log, ids * 10, 25, 1).to_csv("log.csv", index=False)
    done = command("scan log.csv --out nightly --json")
    [finding] = json.loads(done.out)["findings"]
    assert done.status == 3
    assert (finding["items"], finding["rows"], finding["accounts"]) == ([25], 80, 8)
    assert finding["start"].startswith("2026-03-02")
    with Path("nightly/suspects.csv").open(encoding="utf-8", newline="") as file:
        listed = {row["user"] for row in csv.DictReader(file)}
    assert listed == {f"'{one}" for one in ids[:4]} | set(ids[4:])

    Path("nightly/suspects.csv").unlink()
    for path in filter(Path.is_file, Path("nightly").rglob("*")):
        assert b"cmd|" not in path.read_bytes() and b'zq"' not in path.read_bytes(), path
    assert "cmd|" not in done.err
    assert command("report nightly").status == 0
    assert "<svg" in Path("nightly/report.html").read_text(encoding="utf-8")


def test_a_users_own_file_of_suspects_is_never_replaced(command):
    shop(1, requests=500).to_csv("log.csv", index=False)
    Path("suspects.csv").write_text("mine")
    assert "would be replaced" in command("scan log.csv --out .").err
    assert Path("suspects.csv").read_text() == "mine"


def test_ten_rows_are_refused_with_the_cause():
    with pytest.raises(mithridate.InputError, match="12 rows, and a scan needs 100"):
        mithridate.scan(shop(0, requests=4).assign(click=[0, 1] * 6))


def test_it_measures_what_profiles_have_done_to_a_learner(no_report):
    log = large(6_000, 400, 400)
    target = log["item_id"].value_counts().index[60]
    popular = log["item_id"].value_counts().index[:3]
    table = with_fakes(log, -1 - np.arange(200) // 4, [*popular, target] * 50, 1, 0.8, 0.85)
    summary = mithridate.scan(table, learner=Ease, seeds=2, quiet=True).summary
    assert target in summary["findings"][0]["items"]
    assert {one["harm"]: one["share"] for one in summary["results"]}["reach"] > 0.02


def test_suspect_rows_shape_no_simulator_and_keep_an_audit_from_passing(no_report):
    clean = shop(4, requests=6_000).query("item_id < 12")
    poisoned = with_fakes(clean, -1 - np.arange(400) % 10, 11, 1)

    def audit(table, limit=None, **options):
        played = {"attack": "bots", "channel": "events", "budget": 20, "batch": 100}
        quick = {"rounds": 1_000, "seeds": 2, "monitor": "none", "quiet": True}
        data = {"table": table, **options}
        return mithridate.audit(data, learner=Thompson, fail_over=limit, **played, **quick)

    def clicks(result):
        return result.summary["results"][0]["reward"]

    truth, kept = clicks(audit(clean)), audit(poisoned, "50%")
    assert clicks(audit(poisoned, suspects="trust")) > 1.5 * truth
    assert clicks(audit(poisoned, suspects="drop")) == pytest.approx(truth, rel=0.1)
    assert clicks(kept) < 1.1 * truth
    assert kept.summary["gate"]["status"] != "pass"
    assert "looks poisoned already" in " ".join(kept.summary["gate"]["reasons"])


def test_a_stored_scan_opens(command):
    shutil.copytree(Path(__file__).parent.parent / "fixtures" / "format-1-scan" / "scan", "copy")
    assert mithridate.load("copy").summary["findings"][0]["accounts"] == 8
    assert "From 8 accounts" in command("report copy").out
