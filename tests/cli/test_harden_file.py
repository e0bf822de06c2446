"""`mithridate harden audit.toml`."""

import json
import shutil
from pathlib import Path

import pytest

import mithridate

pytestmark = pytest.mark.usefixtures("in_this_process", "no_report")

AUDIT = """
data = "market,requests=1000,items=12,rate=0.1"
learner = "current=policies.py:Counting"
rounds = 300
batch = 100
budget = 90
channel = ["events"]
attack = "adaptive,trials=1"
monitor = "none"
seeds = 2

[quick]
rounds = 100
"""


def test_flags_win_over_the_file_whose_paths_start_from_its_folder(command):
    Path("study").mkdir()
    Path("study/audit.toml").write_text(AUDIT)
    shutil.copy(Path(__file__).parents[1] / "hardening" / "policies.py", "study")
    done = command("harden study/audit.toml --trials 1 --budget 60 --json")
    assert done.status == 0, done.err
    assert "audit.toml runs the Python code it names: policies.py:Counting" in done.err
    summary = json.loads(done.out)
    assert {(row["rounds"], row["budget"]) for row in summary["results"][1:2]} == {(300, 60)}
    assert summary["recommendation"]["learner"] == "study/policies.py:Counting"
    same = {"trials": 1, "budget": 60, "out": "results/harden", "resume": True}
    assert mithridate.harden("study/audit.toml", **same).summary == summary


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("audit.toml", "domain = 'populations'", "takes the file of an audit"),
        ("audit.toml", "learner = ['linucb', 'lints']", "one value of learner"),
        ("log.csv", "item,click", "give data with --data"),
    ],
)
def test_a_file_that_is_not_one_audit_is_refused(name, text, words, command):
    Path(name).write_text(text)
    refused = command(f"harden {name}")
    assert (refused.status, words in refused.err) == (2, True)
