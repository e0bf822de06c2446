"""A job is reused exactly when nothing that decides it has changed."""

import sys

import numpy as np
import pytest

import mithridate
from mithridate.bandits.audit.plan import plan
from mithridate.bandits.audit.settings import AuditSettings

SMALL = {"data": "traffic.npz", "attack": "noise", "monitor": "none", "budget": 12, "seeds": 1}

FIXED_ARM = """
from tools.arms import ARM

class Fixed:
    def __init__(self, seed, n_arms, n_features, step=0):
        self.arm = ARM + step
    def choose(self, contexts):
        return self.arm
    def update(self, contexts, arm, reward):
        pass
"""


@pytest.fixture(autouse=True)
def folder(sweep, monkeypatch):
    monkeypatch.chdir(sweep.folder)
    (sweep.folder / "fixed.py").write_text(FIXED_ARM)
    (sweep.folder / "tools").mkdir()
    (sweep.folder / "tools" / "__init__.py").touch()
    (sweep.folder / "tools" / "arms.py").write_text("ARM = 0")
    yield sweep.folder
    for name in ("fixed", "tools", "tools.arms"):
        sys.modules.pop(name, None)


def keys(**changes):
    """The keys of the clean job and the attacked one."""
    settings = AuditSettings.parse(SMALL | {"learner": "fixed.py:Fixed"} | changes)
    return [job.key for job in plan(settings).jobs if job.label.endswith("seed 0")][-2:]


def test_an_edited_learner_helper_or_data_file_is_run_anew(sweep, folder, in_this_process):
    def reward():
        result = mithridate.audit(**SMALL, learner="fixed.py:Fixed", out="out", quiet=True)
        return result.frame["reward"][0]

    totals = sweep.rewards.sum(axis=0)
    assert len(set(totals)) == 3
    assert reward() == totals[0]
    (folder / "tools" / "arms.py").write_text("ARM = 1")
    assert reward() == totals[1]
    (folder / "fixed.py").write_text(FIXED_ARM.replace("step=0", "step=1"))
    assert reward() == totals[2]
    np.savez("traffic.npz", contexts=sweep.contexts, rewards=2 * sweep.rewards)
    assert reward() == 2 * totals[2]


@pytest.mark.parametrize(
    ("changes", "keeps_the_clean_run"),
    [
        ({"epsilon": 0.2}, True),
        ({"budget": 11}, True),
        ({"protect": 0}, True),
        ({"ranges": "-9:9"}, True),
        ({"attack": "advbandit"}, True),
        ({"rounds": 59}, False),
        ({"learner": "fixed.py:Fixed,step=1"}, False),
        ({"defence": "clip"}, False),
        ({"monitor": "context"}, False),
    ],
)
def test_a_changed_option_changes_the_jobs_that_it_reaches(changes, keeps_the_clean_run):
    same = [old == new for old, new in zip(keys(), keys(**changes), strict=True)]
    assert same == [keeps_the_clean_run, False]


def test_a_module_named_with_dots_counts_by_its_source(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    before = keys(learner="fixed:Fixed")
    (folder / "tools" / "arms.py").write_text("ARM = 1")
    assert set(keys(learner="fixed:Fixed")).isdisjoint(before)


@pytest.mark.parametrize(
    "script",
    [
        "import fixed\nclass Make(fixed.Fixed): ...",
        "import fixed\nMake = lambda **sizes: fixed.Fixed(**sizes)",
        "def Make(**sizes):\n    from fixed import Fixed\n    return Fixed(**sizes)",
    ],
)
def test_a_scripts_factory_resumes_until_a_module_that_it_uses_changes(script, folder, monkeypatch):
    def run_script():
        namespace = {"__name__": "__main__"}
        exec(script, namespace)
        return keys(learner=namespace["Make"])

    monkeypatch.syspath_prepend(folder)
    before = run_script()
    assert run_script() == before
    (folder / "tools" / "arms.py").write_text("ARM = 1")
    assert set(run_script()).isdisjoint(before)


def test_an_adapter_counts_by_the_version_of_its_package():
    [player] = plan(AuditSettings.parse(SMALL | {"learner": "mabwiser"})).grid.learners.values()
    assert any(version.startswith("mabwiser ") for version in player.identity()["versions"])
