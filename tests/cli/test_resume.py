"""Jobs that ran a user's code are reused from an earlier command only with `--resume`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mithridate
from mithridate.jobs import runner
from mithridate.jobs.job import Contents, Findings
from mithridate.jobs.workers import Processes
from mithridate.result import run_study

pytestmark = pytest.mark.usefixtures("in_this_process", "no_report")

# Nothing in its source tells what it does.
OWN = """
import os
from sklearn.dummy import DummyRegressor

class Fixed:
    def __init__(self, seed):
        if os.environ.get("FAILING_SEED") == str(seed):
            raise KeyError
    def choose(self, contexts):
        return int(os.environ["CHOICE"])
    def update(self, contexts, arm, reward):
        pass

class Agent:
    def act(self, observation):
        return int(os.environ["CHOICE"])
    def learn(self, env, steps):
        env.reset()
        env.step(0)

def model():
    return DummyRegressor()
"""
AUDIT = "audit --data traffic.npz --attack early-flip --monitor none --seeds 2 --out out --json"
FIXED = f"{AUDIT} --learner own.py:Fixed"


@pytest.fixture(autouse=True)
def started(tmp_path, monkeypatch):
    """The labels of the jobs that were started."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHOICE", "0")
    Path("own.py").write_text(OWN)
    contexts = np.random.default_rng(0).normal(size=(50, 3, 2))
    np.savez("traffic.npz", contexts=contexts, rewards=np.tile([1, 2, 3], (50, 1)))
    labels = []
    start = runner.JobProgress.start
    monkeypatch.setattr(
        runner.JobProgress, "start", lambda self, job: labels.append(job.label) or start(self, job)
    )
    return labels


def reward(done):
    return json.loads(done.out)["results"][0]["reward"]


def test_a_learner_is_played_again_unless_it_is_resumed(command, monkeypatch):
    assert reward(command(FIXED)) == 50
    monkeypatch.setenv("CHOICE", "1")
    resumed = command(FIXED, "--resume")
    assert (reward(resumed), "4 of 4 jobs are already done" in resumed.err) == (50, True)
    assert "resume" not in resumed.out + Path("out/experiment.toml").read_text()
    again = command(FIXED)
    assert (reward(again), "already done" in again.err) == (100, False)


def test_resume_is_a_keyword_a_key_and_a_flag_of_run(command, monkeypatch):
    command(FIXED)
    monkeypatch.setenv("CHOICE", "2")
    Path("out/key.toml").write_text("resume = true\n" + Path("out/experiment.toml").read_text())
    assert mithridate.run("out/experiment.toml", out="out", resume=True).frame["reward"][0] == 50
    assert reward(command("run out/experiment.toml --out out --json --resume")) == 50
    assert reward(command("run out/key.toml --out out --json")) == 50
    assert reward(command("run out/key.toml --out out --json --no-resume")) == 150


@pytest.mark.parametrize("name", ["audit", "harden", "population", "benchmark", "run"])
def test_every_command_that_stores_jobs_has_the_flag(name, command):
    assert "--resume" in command(f"{name} --help").out


def test_resuming_never_finds_jobs_from_before_the_failed_command(command, monkeypatch, started):
    assert "--resume" not in command(FIXED).err
    monkeypatch.setenv("CHOICE", "1")
    monkeypatch.setenv("FAILING_SEED", "1")
    failed = command(FIXED)
    assert (failed.status, "with --resume" in failed.err) == (1, True)
    monkeypatch.delenv("FAILING_SEED")
    started.clear()
    assert reward(command(FIXED, "--resume")) == 100
    assert [label[-6:] for label in started if "control" not in label] == ["seed 1", "seed 1"]


def test_built_in_jobs_are_reused_beside_those_of_a_users_learner(command, started):
    for _ in range(2):
        started.clear()
        assert command(FIXED, "--learner", "linucb").status == 0
    assert len(started) == 6
    assert all(label.startswith("own.py") for label in started)


def save_a_log():
    random = np.random.default_rng(0)
    item = random.integers(3, size=600)
    log = pd.DataFrame({"item": item, "click": random.binomial(1, 0.1 + 0.2 * item)})
    log.to_csv("log.csv", index=False)


@pytest.mark.parametrize(
    "line",
    [
        "audit --data log.csv,model=own.py:model --learner thompson --attack bots --rounds 50",
        "population --collective own.py:Agent --size 1 --attack random --attack-steps 1 "
        "--populations 1",
    ],
    ids=["a reward model", "a population"],
)
def test_jobs_that_depend_on_a_users_code_are_run_again_too(line, command, started):
    def jobs_run(*more):
        started.clear()
        assert command(f"{line} --monitor none --seeds 1 --out out", *more).status == 0
        return len(started)

    save_a_log()
    assert jobs_run() == jobs_run() > jobs_run("--resume") == 0


def test_a_study_with_no_jobs_starts_no_worker(monkeypatch):
    class Empty:
        contents, jobs, notes = Contents("bandits", ()), (), ()

        def waves(self, outputs):
            yield self.jobs

        def summarise(self, outputs):
            return Findings({"domain": "bandits", "results": []}, {})

    monkeypatch.delattr(Processes, "run")
    assert run_study(Empty()).summary["failures"] == []
