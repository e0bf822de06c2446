"""How users' factories are checked and called."""

import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import mithridate
from mithridate import InputError
from mithridate.jobs.job import Job
from mithridate.jobs.runner import JobStore, run_jobs
from mithridate.jobs.workers import open_workers
from mithridate.plugins import finding, user_code_of
from mithridate.plugins.finding import split_name

FACTS = {"seed": 1, "n_arms": 2, "n_features": 3, "shared_columns": (), "accounts": 4}


@pytest.mark.parametrize(
    ("factory", "given"),
    [
        (lambda: {}, ""),
        (lambda n_arms, accounts: locals(), "accounts n_arms"),
        (lambda **keywords: keywords, "n_arms n_features seed"),
        (lambda accounts, **keywords: [*keywords, "accounts"], "accounts n_arms n_features seed"),
    ],
)
def test_a_factory_is_given_the_facts_that_it_names(factory, given):
    assert sorted(finding.from_callable("attack", factory).make(factory, FACTS)) == given.split()


UNRULY = """
import atexit, enum, os, pathlib, sys, threading
os.chdir("model")
sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "lib"))
from own_settings import SIGN
threading.Thread(target=threading.Event().wait).start()
LOG = open("log", "a")
atexit.register(LOG.close)

class Kind(enum.Enum):
    DOUBLE = "2"

def make(kind: Kind):
    LOG.write("made ")
    return SIGN * int(kind.value)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model", "lib"):
        Path(name).mkdir()
    return tmp_path


def made(*codes):
    """What two jobs of each factory give."""

    def make(code):
        with code.load_factory() as factory:
            return {"made": code.make(factory)}

    jobs = [
        Job("", "bandits", {"n": n}, make, (code,), user_code=user_code_of([code]))
        for code in codes
        for n in (1, 2)
    ]
    store = JobStore(Path("jobs"))
    with open_workers(1) as workers:
        assert not run_jobs(jobs, store, workers, quiet=True)
    return [store[job.key]["made"].item() for job in jobs]


def test_code_that_changes_its_process_leaves_the_commands_alone_and_still_runs(folder):
    Path("model/own.py").write_text(UNRULY)
    Path("lib/own_settings.py").write_text("SIGN = 1")
    before = Path.cwd(), list(sys.path), threading.active_count()
    code = finding.from_spec("attack", "model/own.py:make", {"kind": "2"})
    assert (Path.cwd(), sys.path) == before[:2]
    assert threading.active_count() <= before[2]
    assert made(code) == [2, 2]
    assert Path("model/log").read_text() == "made made "


def test_two_copies_of_one_file_each_read_their_own_weights():
    for sign, name in enumerate(["model", "lib"]):
        Path(name, "weights").write_text(str(sign))
        Path(name, "own.py").write_text("def make(): return open(__file__[:-6] + 'weights').read()")
    codes = [finding.from_any("attack", f"{name}/own.py:make") for name in ("model", "lib")]
    assert made(*codes) == ["0", "0", "1", "1"]


def test_code_that_ends_its_process_as_it_is_checked_is_refused():
    Path("own.py").write_text("import os; os._exit(7)")
    with pytest.raises(InputError, match="died with exit status 7"):
        finding.from_any("learner", "own.py:make")


def test_an_agent_that_names_the_spaces_of_several_is_a_team():
    assert finding.from_any("agent", lambda observation_spaces: None).kind == "team"


@pytest.mark.parametrize("name", ["Bob's", "नया मॉडल", "v2 (β)", '<b>|"', "50%&_"])
def test_a_short_name_may_be_any_text(name):
    assert split_name(f"{name}=own.py:make,rate=1") == (name, "own.py:make,rate=1")
    assert split_name("own.py:make,rate=1").name is None


def test_code_that_hangs_as_it_is_imported_fails_at_the_time_limit_of_a_job():
    Path("own.py").write_text("import threading; threading.Event().wait()")
    with pytest.raises(InputError, match=r"ran past --job-timeout 0.5 as it was imported"):
        mithridate.audit("synthetic", learner="own.py:make", job_timeout=0.5)
    with pytest.raises(InputError, match=r"ran past --job-timeout 0.5 as it was imported"):
        mithridate.population(world="own.py:World", job_timeout=0.5)


POOLED = """
import multiprocessing, pathlib
from joblib import Parallel, delayed

ARM = int(pathlib.Path(__file__).with_name("arm").read_text())

def arm():
    return ARM

class Policy:
    def __init__(self):
        [self.arm] = Parallel(2)([delayed(arm)()])
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(arm) == self.arm
    def choose(self, contexts):
        return self.arm
    def update(self, contexts, arm, reward):
        pass
"""


def test_the_processes_that_a_users_code_starts_can_import_its_file():
    Path("model/my-policy.py").write_text(POOLED)
    Path("model/arm").write_text("2")
    traffic = {"contexts": np.eye(3)[None].repeat(20, 0), "rewards": np.tile([1, 2, 3], (20, 1))}
    clean = {"attack": "none", "monitor": "none", "seeds": 1}
    result = mithridate.audit(traffic, learner="model/my-policy.py:Policy", **clean)
    assert result.frame["reward"].tolist() == [60]
