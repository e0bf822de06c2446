"""`mithridate init`."""

import runpy
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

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


def test_the_policy_learns_from_the_log_under_its_own_names(command, log):
    assert command("init --out new", "it's a log.csv").status == 0
    settings = tomllib.loads(Path("new/audit.toml").read_text("utf-8"))
    assert settings["data"] == "../it's a log.csv,action=item,reward=click"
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
    assert "action=offer" in tomllib.loads(Path("told/audit.toml").read_text("utf-8"))["data"]


@pytest.mark.parametrize("name", ["audit.toml", "policy.py"])
def test_no_file_is_replaced_and_none_is_left_half_written(name, command, log, tmp_path):
    Path(name).write_text("mine")
    refused = command("init", "it's a log.csv")
    assert (refused.status, Path(name).read_text()) == (2, "mine")
    assert {path.name for path in tmp_path.iterdir()} == {name, "it's a log.csv"}
