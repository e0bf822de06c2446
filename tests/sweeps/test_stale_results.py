"""What a job's key holds, and so which changes have it run again."""

import subprocess
import sys

import numpy as np
import pytest

import mithridate
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.audit.study import plan_audit as plan
from mithridate.jobs import job as identity
from mithridate.jobs.workers import worker_environment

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

class Fixed2(Fixed): ...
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


def test_an_edited_file_is_run_anew_even_on_resuming(sweep, folder, in_this_process, no_report):
    def reward():
        result = mithridate.audit(**SMALL, learner="fixed.py:Fixed", out="out", resume=True)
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


@pytest.mark.parametrize(
    "script",
    [
        "import fixed\nclass Make(fixed.Fixed): ...",
        "import fixed\nMake = lambda **sizes: fixed.Fixed(**sizes)",
        "import fixed\nclass Make(fixed.Fixed):\n  def choose(self, x): return super().choose(x)",
        "def Make(**sizes):\n    from fixed import Fixed\n    return Fixed(**sizes)",
    ],
)
def test_a_scripts_factory_resumes_until_it_is_edited(script, folder, monkeypatch):
    def run_script(script):
        namespace = {"__name__": "__main__"}
        exec(script, namespace)
        return keys(learner=namespace["Make"])

    monkeypatch.syspath_prepend(folder)
    before = run_script(script)
    assert run_script(script) == before
    assert set(run_script(script.replace("Fixed", "Fixed2"))).isdisjoint(before)


@pytest.mark.parametrize(
    ("name", "value", "is_kept"),
    [
        ("JAX_THREEFRY_PARTITIONABLE", "0", False),
        ("JAX_PLATFORMS", "cuda", False),
        ("JAX_COMPILATION_CACHE_DIR", "elsewhere", True),
    ],
)
def test_the_setup_of_jax_is_in_the_key_if_it_can_change_numbers(name, value, is_kept, monkeypatch):
    before = keys()
    monkeypatch.setenv(name, value)
    assert (keys() == before) == is_kept


def test_a_new_file_counts_in_a_jobs_key_unless_no_job_can_run_it(tmp_path, monkeypatch):
    names = ["bandits/new/one.py", "new/two.py", "populations/three.py", "report/four.py"]
    for file in (tmp_path / "package" / name for name in names):
        file.parent.mkdir(parents=True)
        file.touch()
    monkeypatch.setattr(identity, "_PACKAGE", tmp_path / "package")
    assert [file.stem for file in identity.job_sources("bandits")] == ["one", "two"]


def test_the_compile_cache_recovers_from_entries_cut_short_and_spares_the_users(
    tmp_path, monkeypatch
):
    script = (
        "from mithridate.jobs import workers; workers.repair_compile_cache();"
        "import jax; jax.jit(lambda x: x + 1)(1); jax.jit(abs)(1)"
    )
    (theirs := tmp_path / "theirs" / "jit_f-1-cache").parent.mkdir()
    theirs.touch()
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(theirs.parent))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    monkeypatch.setenv("MITHRIDATE_CACHE", str(tmp_path))
    environment = worker_environment()

    def compile_():
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        return sorted((tmp_path / "compiled").glob("*-cache"))

    first, second = entries = compile_()
    first.with_name(first.name.replace("-cache", "-atime")).unlink()
    for entry in (first, second):
        entry.write_bytes(entry.read_bytes()[:20])
    compile_()
    assert compile_() == entries
    assert all(entry.stat().st_size > 20 for entry in entries)
    assert list(theirs.parent.iterdir()) == [theirs]
