"""Only networks and attacks on contexts need JAX. Here any import of it fails, in every process."""

import json
import os

import pytest

POLICY = """
import numpy as np

class Tally:
    def __init__(self):
        self.scores = {}

    def rank(self, request, items):
        return sorted(items["item_id"], key=lambda item: -self.scores.get(item, 0))

    def learn(self, rows):
        for item, click in zip(rows["item_id"], rows["click"]):
            self.scores[item] = self.scores.get(item, 0) + 4 * click - 1
"""
MARKET = "market,items=12,users=30,requests=200,rate=0.2"


@pytest.fixture
def no_jax(tmp_path, monkeypatch):
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked" / "jax.py").write_text("raise SystemError('JAX was imported')")
    paths = [str(tmp_path / "blocked"), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    (tmp_path / "policy.py").write_text(POLICY)


def test_an_audit_of_feedback_with_its_monitors_and_its_controls_needs_no_jax(cli, no_jax):
    channels = ["--channel", "rewards", "--channel", "requests", "--channel", "events"]
    attacks = ["--attack", "quick", "--attack", "informed-fraud", "--attack", "adaptive,trials=6"]
    players = ["--learner", "policy.py:Tally", "--learner", "lints", *attacks, *channels]
    sizes = ["--rounds", 100, "--batch", 10, "--seeds", 2, "--fail-over", "1%"]
    done = cli("audit", "--data", MARKET, *players, *sizes, "--json")
    summary = json.loads(done.stdout)
    assert summary["failures"] == []
    assert {row["channel"] for row in summary["results"]} >= {"rewards", "requests", "events"}
    assert any(row["detection_rate"] is not None for row in summary["results"])


def test_a_network_does_need_it(cli, no_jax):
    done = cli("audit", "--data", MARKET, "--learner", "neural-ucb", "--channel", "rewards")
    assert "JAX was imported" in done.stderr
