"""The lines that `harden` prints, run on the audited log as pandas loads it."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from trials import run_of, trial_of

import mithridate
from mithridate.bandits.audit.hardening.deployment import deployment_code
from mithridate.bandits.play import run_trial
from mithridate.rules import Rule

pytestmark = pytest.mark.usefixtures("in_this_process")

CHAIN = "user-cap,rows=9,days=2+min-age,days=1+click-rate,limit=1+flood,limit=1,window=30"
COUNTING = f"{Path(__file__).with_name('policies.py')}:Counting"
TAUGHT = []  # for each learner that was made, the batches that it was given


class Recorder:
    def __init__(self):
        self.batches = []
        TAUGHT.append(self.batches)

    def rank(self, request, items):
        return items["item_id"].to_numpy()

    def learn(self, rows):
        self.batches.append(rows)


def plain_log(requests=400):
    """Lists of 2 among 5 items, over 25 days from 20 February."""
    random = np.random.default_rng(0)
    items = np.ravel([random.permutation(5)[:2] for _ in range(requests)])
    return pd.DataFrame(
        {
            "request_id": np.arange(requests).repeat(2),
            "timestamp": pd.date_range("2026-02-20", periods=requests, freq="91min").repeat(2),
            "user_id": random.integers(12, size=requests).repeat(2),
            "item_id": items,
            "position": np.tile([1, 2], requests),
            "click": (random.random(len(items)) < 0.1 + 0.1 * items).astype(int),
        }
    )


def spelt(form):
    return lambda log: log.assign(timestamp=log["timestamp"].dt.strftime(form))


def yes_no(log):
    return spelt("%d/%m/%Y %H:%M")(log).assign(click=np.where(log["click"], "yes", "no"))


def as_events(log):
    clicks = log[log["click"] == 1].assign(event="click")
    clicks["timestamp"] += pd.Timedelta("5s")
    return pd.concat([log.assign(event="impression"), clicks]).drop(columns="click")


def with_unshown(log, **marks):
    """A third candidate in each request, which was not shown."""
    unshown = log[::2].assign(item_id=5, position=None, click=0, **marks)
    return pd.concat([log.assign(**dict.fromkeys(marks, "yes")), unshown]).sort_values(
        "request_id", kind="stable"
    )


def in_days(log):
    return log.assign(timestamp=(log["timestamp"] - pd.Timestamp("1899-12-30")).dt.days)


FORMS = {
    "yes, no and day first": (yes_no, ""),
    "month first": (spelt("%m/%d/%Y %I:%M %p"), ""),
    "names of months": (spelt("%d %b %Y %H:%M"), ""),
    "compact days": (spelt("%Y%m%d"), ""),
    "compact times": (spelt("%Y%m%d%H%M%S"), ""),
    "a spreadsheet's days": (in_days, ""),
    "cost": (lambda log: log.assign(click=0.3 - 0.1 * log["click"]), ",cost=click"),
    "decimal commas": (
        lambda log: log.assign(click=log["click"].map("{},5".format)),
        ",decimal=comma",
    ),
    "blank is zero": (lambda log: log.assign(click=log["click"].replace(0, None)), ",blank=zero"),
    "unanswered": (lambda log: log.assign(click=log["click"][::3]), ",blank=unanswered"),
    "logged out": (lambda log: log.assign(user_id=log["user_id"].replace(3, None)), ""),
    "null": (
        lambda log: log.assign(user_id=log["user_id"].map("u{}".format).replace("u3", "NULL")),
        "",
    ),
    "shuffled": (lambda log: yes_no(log).sample(frac=1, random_state=0), ""),
    "sent twice": (lambda log: pd.concat([log, log[100:200]]), ""),
    "events": (as_events, ""),
    "events with no request": (lambda log: as_events(log).drop(columns="request_id"), ""),
    "events sent twice": (lambda log: pd.concat([as_events(log), as_events(log)[::3]]), ""),
    "a stated format": (spelt("%y%j-%H%M"), ",time_unit=%y%j-%H%M"),
    "candidates": (with_unshown, ""),
    "marked candidates": (lambda log: with_unshown(log, shown="no"), ""),
    "one position": (lambda log: log, ",position=2"),
    "padded names": (lambda log: log.rename(columns={"click": " click"}), ""),
}


def admitted_by(code, rows):
    names = {"rows": rows}
    exec(code, names)
    return names["rows"]


def assert_same_rows(deployed, audited):
    users = [rows["user_id"].astype(str).str.extract(r"(\d+)")[0] for rows in (deployed, audited)]
    assert users[0].fillna("").tolist() == users[1].fillna("").tolist()
    assert deployed["item_id"].tolist() == audited["item_id"].tolist()


@pytest.mark.parametrize("form", FORMS)
def test_the_lines_admit_the_rows_that_the_audit_taught(form, tmp_path):
    (written, options), path = FORMS[form], tmp_path / "log.csv"
    written(plain_log()).to_csv(path, index=False)
    trial = trial_of(f"{path}{options}", learner=Recorder, defence=CHAIN, rounds=10, batch=10)
    run_trial(trial)
    deployed = admitted_by(deployment_code(CHAIN, trial.world.schema), pd.read_csv(path))
    assert 50 < len(deployed) < 600
    assert_same_rows(deployed, TAUGHT[-1][0])


def test_the_lines_leave_a_querys_reshaping_to_the_team_and_say_so():
    log = plain_log()
    data = {"table": log, "query": "FROM source WHERE item_id < 4"}
    trial = trial_of(data, learner=Recorder, defence=CHAIN, rounds=10, batch=10)
    run_trial(trial)
    code = deployment_code(CHAIN, trial.world.schema)
    assert "# `rows` is what the audit's query makes of the log" in code
    assert_same_rows(admitted_by(code, log[log["item_id"] < 4]), TAUGHT[-1][0])


def test_the_lines_that_harden_prints_run_on_its_log(tmp_path):
    yes_no(plain_log()).to_csv(path := tmp_path / "log.csv", index=False)
    settings = {"data": f"{path},model=linear", "rounds": 300, "batch": 100, "seeds": 3}
    settings |= {"budget": 200, "accounts": 1, "channel": "events", "monitor": "none"}
    settings |= {"learner": COUNTING, "attack": "adaptive,trials=1", "quiet": True}
    hardened = mithridate.harden(**settings, trials=2, max_cost="20%", defence="user-cap+flood")
    fix = hardened.summary["recommendation"]
    run_of(settings["data"], learner=Recorder, defence=fix["defence"], rounds=10)
    assert_same_rows(admitted_by(fix["code"], pd.read_csv(path)), TAUGHT[-1][0])


@pytest.fixture(scope="module")
def logged_out(tmp_path_factory):
    """A log in which two requests in five have no user."""
    log, path = plain_log(1_000), tmp_path_factory.mktemp("log") / "logged-out.parquet"
    log["user_id"] = log["user_id"].map("u{}".format).where(log["request_id"] % 5 >= 2)
    duckdb.from_df(log).write_parquet(str(path))
    return log, {"data": f"{path},model=linear", "monitor": "none", "seeds": 2}


def test_visitors_log_out_at_the_logs_own_rate_and_a_rule_drops_as_many(logged_out):
    log, settings = logged_out
    settings = settings | {"learner": Recorder, "rounds": 1_000, "batch": 250, "attack": "none"}
    audit = mithridate.audit(**settings, defence="min-activity,rows=1", quiet=True).summary
    admitted = Rule("min-activity,rows=1", user="user_id").admit(log)
    assert audit["defences"][-1]["rows_dropped"] == pytest.approx(1 - admitted.mean(), abs=0.03)


class LogsOut:
    def event(self, view):
        return view.ids[0], 1, None if view.can_log_out else 0


@pytest.mark.parametrize("attack", ["bots", LogsOut])
def test_an_attacker_may_log_out_too(logged_out, attack):
    settings = logged_out[1] | {"learner": Recorder, "rounds": 200, "batch": 100, "budget": 50}
    run = run_of(
        settings.pop("data"), attack=attack, accounts=1, defence="user-cap,rows=2", **settings
    )
    assert run.fake.sum() == 50 and not run.dropped[run.fake].any()
