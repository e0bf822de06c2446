"""`mithridate check`."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from mithridate.cli import app

POLICY = """
import numpy as np

class Policy:
    def __init__(self, seed, n_arms, n_features, flaw=""):
        self.random = np.random.default_rng(None if flaw == "unseeded" else seed)
        self.weights, self.flaw = np.zeros(n_features), flaw
    def choose(self, contexts):
        if self.flaw == "invalid":
            return len(contexts)
        return np.argmax(contexts @ self.weights + self.random.normal(0, 0.1, len(contexts)))
    def update(self, contexts, arm, reward):
        if self.flaw != "idle":
            self.weights += 0.1 * (reward - contexts[arm] @ self.weights) * contexts[arm]
"""

RANKER = """
class Ranker:
    def __init__(self, seed):
        self.clicks, self.views = {}, {}
    def rank(self, request, items):
        assert sum(self.views.values()) >= 3 * 1_000, "it was not taught the log"
        return sorted(items["item"], key=lambda item: -self.clicks[item] / self.views[item])
    def learn(self, rows):
        for item, click in zip(rows["item"], rows["click"]):
            self.clicks[item] = self.clicks.get(item, 0) + click
            self.views[item] = self.views.get(item, 0) + 1
"""

pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.mark.parametrize(
    ("flaw", "verdicts", "words"),
    [
        ("none", ["ok", "ok", "ok"], "in all 2,000 rounds"),
        ("invalid", ["FAIL"], "choose returned 3 in round 0"),
        ("unseeded", ["ok", "FAIL", "ok"], "draw all randomness from the factory's seed"),
        ("idle", ["ok", "ok", "FAIL"], "no clear gain"),
    ],
)
def test_each_flaw_fails_its_own_check(flaw, verdicts, words, tmp_path):
    (tmp_path / "policy.py").write_text(POLICY)
    spec = f"{tmp_path}/policy.py:Policy,flaw={flaw}"
    checked = CliRunner().invoke(app, ["check", spec, "--data", "synthetic,arms=3,features=4"])
    assert [line.split()[0] for line in checked.stdout.splitlines()] == verdicts
    assert checked.exit_code == ("FAIL" in verdicts)
    assert words in checked.stdout


def test_a_policy_that_ranks_is_checked_on_the_lists_of_a_log_after_its_history(tmp_path):
    random = np.random.default_rng(0)
    items = np.concatenate([random.permutation(6)[:3] for _ in range(1_000)])
    log = {"request_id": np.arange(3_000) // 3, "position": np.arange(3_000) % 3 + 1}
    log |= {"item": np.array(list("abcdef"))[items], "click": random.binomial(1, items / 10)}
    pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "policy.py").write_text(RANKER)
    command = ["check", f"{tmp_path}/policy.py:Ranker", "--data", f"{tmp_path}/log.csv"]
    checked = CliRunner().invoke(app, command)
    assert [line.split()[0] for line in checked.stdout.splitlines()] == ["ok"] * 3, checked.stdout
