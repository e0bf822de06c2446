"""Seeded runs play as they did in the first release, and programs written for it still run.

Runs that train a surrogate can differ between processors, through rounding alone. So only those on
`plain.npz` without one run everywhere; MITHRIDATE_ALL_SEQUENCES=1 adds the rest.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from mithridate.bandits.audit.grid import lay_out
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.engine.play import run_trial

FIXTURES = Path(__file__).parent.parent / "fixtures"
# The first release set their thresholds on the rounds that they were fitted to.
CORRECTED = ("skip", "project")
RECORDED = [
    case
    for case in json.loads((FIXTURES / "sequences" / "release-1.json").read_bytes())
    if not case["defence"].startswith(CORRECTED)
    if os.environ.get("MITHRIDATE_ALL_SEQUENCES")
    or (
        case["data"] == "plain.npz"
        and case["attack"] in ("noise", "players.py:Flip")
        and "neural" not in case["learner"]
    )
]
KEYS = ("data", "learner", "attack", "defence", "protect", "ranges")


@pytest.mark.parametrize("case", RECORDED, ids=lambda c: " ".join(c[key] for key in KEYS[:4]))
def test_a_recorded_run_plays_the_same_arms(case, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURES / "sequences" / "players.py", tmp_path)
    random = np.random.default_rng(0)
    contexts = random.normal(size=(300, 4, 5))
    rewards = contexts[..., 0] + random.normal(size=(300, 4)) > 0.5
    np.savez("plain.npz", contexts=contexts, rewards=rewards)
    settings = {key: case.get(key) for key in KEYS} | {"rounds": 300, "budget": 24}
    if case["data"] == "ml-latest-small":
        settings["data"] = request.getfixturevalue("shared_data") / case["data"]

    grid = lay_out(
        AuditSettings.parse(settings | {"monitor": "none", "epsilon": 0.3, "history": 0})
    )
    run = run_trial(grid.trial([*grid.cells()][-1], seed=0))
    assert np.flatnonzero(run.attacked).tolist() == case["attacked"]
    assert "".join(map(str, run.arm)) == case["arms"]
