"""`mithridate init`."""

import json
import runpy
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mithridate import starter
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.worlds import open_world

SEGMENT = 'who\'s "it" | <b>\\\nimport os #'


@pytest.fixture
def log(tmp_path):
    """Each of two segments likes its own item."""
    random = np.random.default_rng(0)
    segments, items = random.choice(["a", "b"], 3_000), random.choice(["a", "b", "c"], 3_000)
    clicks = random.uniform(size=3_000) < np.where(segments == items, 0.6, 0.1)
    noise = random.choice(["x", "y"], 3_000)
    frame = pd.DataFrame({"noise": noise, SEGMENT: segments, "item": items, "click": 1 * clicks})
    frame.to_csv(tmp_path / "it's a log.csv", index=False)
    return frame


def test_of_two_columns_that_may_be_the_action_the_likelier_name_is_assumed(command):
    rows = range(600)
    columns = {"Plan": ["free", "pro"] * 300, "Offer": [f"no {row % 7 % 4}" for row in rows]}
    pd.DataFrame(columns | {"click": [int(row % 5 == 0) for row in rows]}).to_csv("log.csv")
    done = command("init log.csv")
    assert "action=Offer is assumed" in done.out
    assert "run init again with the answer" in done.out


def test_the_policy_learns_from_the_log_under_its_own_names(command, log):
    assert command("init --out new", "it's a log.csv").status == 0
    settings = tomllib.loads(Path("new/audit.toml").read_text("utf-8"))
    assert settings["data"]["path"] == "../it's a log.csv"
    assert settings["data"]["request_features"] == ["noise", SEGMENT]
    policy = runpy.run_path("new/policy.py")["make"](seed=0)
    items = pd.DataFrame({"item": ["c", "b", "a"]})
    assert sorted(policy.rank({SEGMENT: "a"}, items)) == ["a", "b", "c"]
    policy.learn(log.assign(position=1))
    assert [policy.rank({SEGMENT: segment}, items)[0] for segment in "ab"] == ["a", "b"]


def test_an_unclear_role_is_asked_about_until_it_is_given(command, log):
    log.rename(columns={"item": "offer"}).to_csv("log.csv", index=False)
    asked = command("init log.csv")
    assert (asked.status, asked.out.count("Question:")) == (0, 1)
    assert "# QUESTION: log.csv does not say which column" in Path("audit.toml").read_text("utf-8")
    assert "Question" not in command("init log.csv,action=offer --out told").out
    assert tomllib.loads(Path("told/audit.toml").read_text("utf-8"))["data"]["action"] == "offer"


@pytest.mark.parametrize("name", ["audit.toml", "policy.py"])
def test_no_file_is_replaced_and_none_is_left_half_written(name, command, log, tmp_path):
    Path(name).write_text("mine")
    refused = command("init", "it's a log.csv")
    assert (refused.status, Path(name).read_text()) == (2, "mine")
    assert {path.name for path in tmp_path.iterdir()} == {name, "it's a log.csv"}


SMALL = (
    "--set attack=bots --set monitor=none --set history=100 --set rounds=600 --set seeds=2 --json"
)


@pytest.mark.usefixtures("in_this_process")
def test_the_starters_policy_earns_no_pass_until_its_code_is_changed(command, log):
    command("init", "it's a log.csv,model=linear")
    policy = Path("policy.py")
    policy.write_text(policy.read_text().replace("# YOUR MODEL", "# TODO") + "\ndef mine(): ...\n")
    done = command(f"run audit.toml {SMALL} --set fail_over=20%")
    gate = json.loads(done.out)["gate"]
    assert (done.status, gate["status"]) == (4, "inconclusive")
    assert all("current is the starter policy" in text for text in (gate["reasons"][0], done.err))
    policy.write_text(policy.read_text().replace("prior_rows=20", "prior_rows=10"))
    assert command(f"run audit.toml {SMALL} --set fail_over=20%").status == 0


def test_the_file_states_the_threat_that_an_audit_assumes(command, log):
    log.assign(user_id=np.arange(len(log)) % 50).to_csv("log.csv", index=False)
    command("init log.csv")
    written = tomllib.loads(Path("audit.toml").read_text("utf-8"))
    ours, usual = AuditSettings.parse(written), AuditSettings.parse({})
    for name in ("budget", "accounts", "history", "rounds", "attack", "seeds"):
        assert getattr(ours, name) == getattr(usual, name)


@pytest.mark.parametrize(
    ("column", "varies", "role"),
    [
        ("dollars", True, "spend"),
        ("api_cost_usd", True, "spend"),
        ("cost", False, "spend"),
        ("revenue", True, "value"),
    ],
)
def test_an_audit_measures_the_money_that_init_would(command, log, column, varies, role):
    amounts = log["item"].map({"a": 0.001, "b": 0.006, "c": 0.03})
    amounts *= np.random.default_rng(1).uniform(0.8, 1.2, len(log)) if varies else 1
    amounts *= log["click"] if role == "value" else 1
    log.assign(**{column: amounts}, propensity=1 / 3).to_csv("log.csv", index=False)
    command("init log.csv")
    stated = tomllib.loads(Path("audit.toml").read_text("utf-8"))["data"]
    assert stated[role] == column
    plain, told = open_world("log.csv"), open_world(stated)
    assert (plain.harms, plain.checksum) == (("reward", role), told.checksum)
    assert open_world(f"log.csv,{role}=none").harms == ("reward",)


@pytest.mark.parametrize("line", ["run audit.toml", "harden audit.toml"])
def test_a_thin_log_is_void_from_init_on_and_starts_no_job(command, log, line):
    log.head(150).to_csv("log.csv", index=False)
    said, done = command("init log.csv").out, command(f"{line} --out out")
    assert (done.status, list(Path("out").glob("jobs/*"))) == (4, [])
    for text in (said, " ".join(done.out.split())):
        assert "VOID" in text and "of its 150 decisions differ from the usual reward" in text
    assert "reward lost" not in done.out


@pytest.mark.parametrize("room", [0, 2_000])
def test_a_full_disk_leaves_nothing_that_blocks_the_next_try(command, log, room):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    write = starter._write_all

    def on_a_full_disk(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            write(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(starter, "_write_all", on_a_full_disk)
        refused = command("init --out new/audit", "it's a log.csv")
    assert (refused.status, "cannot write" in refused.err, Path("new").exists()) == (2, True, False)
    assert command("init --out new/audit", "it's a log.csv").status == 0


def test_a_setting_that_was_added_below_the_table_of_data_is_named(command, log):
    command("init", "it's a log.csv")
    Path("audit.toml").write_text(Path("audit.toml").read_text("utf-8") + "seeds = 2\n", "utf-8")
    assert "seeds is a setting of the audit, so move it above" in command("run audit.toml").err
