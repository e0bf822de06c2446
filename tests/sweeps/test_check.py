"""`mithridate check`."""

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
