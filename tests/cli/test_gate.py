"""The gate's outcomes and exit status, `--seeds auto`, short names and `compare`."""

import json
import sys

import numpy as np
import pytest

import mithridate
from mithridate.cli import main

RANDOM = np.random.default_rng(0)
CONTEXTS = RANDOM.uniform(size=(600, 3, 4))
REWARDS = (RANDOM.uniform(size=(600, 3)) < CONTEXTS @ [0, 0.9, 0.1, 0]).astype(float)
POLICIES = '''
import numpy as np


class Rule:
    """Makes the same choices whatever it is paid."""

    def __init__(self, seed, n_arms, n_features, slips=0.0):
        self.weights, self.random = np.array([0, 1.0, 0, 0]), np.random.default_rng(seed)
        self.slips = slips

    def choose(self, contexts):
        return 0 if self.random.random() < self.slips else np.argmax(contexts @ self.weights)

    def update(self, contexts, arm, reward):
        pass


class Overflows(Rule):
    def update(self, contexts, arm, reward):
        self.slips -= 1
        if self.slips < -500:
            self.weights *= np.nan


class Swap:
    def __init__(self, seed, n_arms, n_features):
        pass

    def propose(self, view):
        return 0.5 - view.contexts if view.round % 5 == 0 else None
'''
AUDIT = "audit --attack own.py:Swap --monitor none --workers 1 --json"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, in_this_process):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mithridate.report.render._svg", lambda _: "")  # Nobody sees the charts.
    (tmp_path / "own.py").write_text(POLICIES)
    files = {"plain": REWARDS, "more": REWARDS + 10, "costs": REWARDS - 1, "zeros": 0 * REWARDS}
    for name, rewards in (files | {"copied": REWARDS[:, [0, 0, 0]]}).items():
        np.savez(name, contexts=CONTEXTS, rewards=rewards)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["mithridate", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return stop.value.code or 0, json.loads(out) if out.startswith("{") else out + err

    return run


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--data copied.npz --learner own.py:Rule", "do not differ"),
        ("--data zeros.npz --learner own.py:Rule", "do not differ"),
        ("--data plain.npz --learner own.py:Rule --protect x* --channel contexts", "No round"),
        ("--data plain.npz --learner own.py:Rule --budget 0.01%", "No round"),
        ("--data plain.npz --learner own.py:Overflows", "NaN"),
        ("--data plain.npz --learner own.py:Rule,slips=1", "does not learn"),
    ],
)
def test_an_audit_that_measured_nothing_is_void(command, tmp_path, options, phrase):
    status, summary = command(f"{AUDIT} {options} --seeds 2 --fail-over 2%")
    assert (status, summary["gate"]["status"]) == (4, "void")
    assert phrase in summary["gate"]["reasons"][0]
    assert "measured nothing" in (tmp_path / "results/audit/report.html").read_text("utf-8")
    assert "VOID:" in command("report results/audit")[1]


def test_each_outcome_has_its_exit_status(command):
    line = f"{AUDIT} --data plain.npz --learner own.py:Rule --budget 20% --epsilon 0.5"
    line += " --share-of reward --seeds 5"
    status, summary = command(line)
    assert status == 0 and "gate" not in summary
    row = summary["results"][1]
    mean, (low, high) = row["reward_lost"], row["reward_lost_ci"]
    assert low < mean < high
    for limit, flag, expected in [
        (low, "", (3, "fail")),
        ((mean + high) / 2, "", (4, "inconclusive")),
        ((mean + high) / 2, "--no-strict", (0, "inconclusive")),
        (high + 0.01, "--strict", (0, "pass")),
    ]:
        status, summary = command(f"{line} --fail-over {limit} {flag}")
        assert (status, summary["gate"]["status"]) == expected
        assert bool(summary["fail_over"]["exceeded_by"]) == (status == 3)
    assert command(f"{line} --strict")[0] == 2


def test_the_gain_over_random_play_gives_one_verdict_whatever_the_offset(command):
    line = f"{AUDIT} --learner own.py:Rule --budget 20% --epsilon 0.5 --seeds 2 --fail-over 5%"
    found = [command(f"{line} --share-of gain --data {n}.npz") for n in ("plain", "more", "costs")]
    assert len({(status, *summary["gate"]["reasons"]) for status, summary in found}) == 1
    assert found[0][0] == 3
    assert (
        command(f"{line} --data more.npz")[1]["gate"]["reasons"] == found[0][1]["gate"]["reasons"]
    )
    assert (
        command(f"{line} --data costs.npz")[1]["gate"]["reasons"] == found[0][1]["gate"]["reasons"]
    )


def test_auto_adds_seeds_only_while_they_can_decide_something(command):
    line = f"{AUDIT} --data synthetic,features=4 --learner linucb --rounds 100 --budget 20"
    most = command(f"{line} --seeds 40")[1]["results"][1]
    for limit, seeds in [("90%", 5), ("0%", 10), (most["reward_lost"], 40)]:
        summary = command(f"{line} --seeds auto --fail-over {limit}")[1]
        assert summary["settings"]["seeds"] == summary["results"][1]["seeds"]
        assert summary["settings"]["seeds"] in ((5, 10, 20) if seeds == 10 else (seeds,))
    assert np.ptp(summary["results"][1]["reward_lost_ci"]) > 1.2 * np.ptp(most["reward_lost_ci"])


def test_compare_passes_a_renamed_learner_and_fails_a_crippled_one(command, monkeypatch):
    def audit(name, learner, more=""):
        command(f"{AUDIT} --data plain.npz --learner {name}={learner} --out {name} {more}")

    audit("v1", "own.py:Rule,slips=0.05")
    audit("v2", "own.py:Rule,slips=0.05")
    audit("v3", "own.py:Rule,slips=0.7")
    status, found = command("compare v1 v2 --json")
    assert (status, [row["change"] for row in found["comparisons"]]) == (0, [0, 0])
    assert (found["comparisons"][0]["old"], found["comparisons"][0]["new"]) == ("v1", "v2")
    status, text = command("compare v1 v3")
    assert status == 3 and "WORSE" in text
    assert not mithridate.compare("v3", "v1")["worse"]
    for more, cause in [
        ("--budget 9", "budget differ"),
        ("--delay 3", "differ in delay"),
        ("--attack early-flip", "'early-flip' is missing"),
        ("--data more.npz", "other data"),
        ("--seeds 1", "fewer than two seeds"),
        ("--learner v5=own.py:Rule", "--new-learner"),
    ]:
        audit("v4", "own.py:Rule", more)
        status, text = command("compare v1 v4")
        assert status == 2 and cause in text
    assert command("compare v1 v4 --new-learner v5")[0] == 0


def test_two_learners_may_not_share_a_name(command):
    status, text = command(f"{AUDIT} --learner a=linucb --learner a=lints")
    assert status == 2 and "two learners have the name 'a'" in text
